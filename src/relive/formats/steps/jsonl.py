"""JSON with an object for each step, and the tables of pandas' `to_json`."""

from collections.abc import Iterator
from itertools import chain, islice, tee
from typing import Any

import numpy as np

from relive.errors import FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.records import Record, json_records
from relive.formats.files.sources import Source
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.cells import from_values
from relive.formats.tables.columns import MAX_KEYS, Table
from relive.formats.tables.mapping import ESSENTIAL, ColumnMapping, listed
from relive.formats.tables.nested_episodes import are_episodes, table_of_episode
from relive.formats.tables.options import Options

_ROWS_AT_ONCE = 4096


def claims(probe: Probe) -> bool:
    return probe.carrier == "json" and (
        probe.source.named or probe.describes_steps([*probe.record])
    )


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    tried, records = tee(_objects(probe.source, options.mapping, report))
    if are_episodes((record.value for record in tried), options):
        return (table_of_episode(record.value, record.where, options, report) for record in records)
    return _tables(records, probe.source, options.mapping)


def _objects(source: Source, mapping: ColumnMapping, report: Report) -> Iterator[Record]:
    """The file's records, or the rows within its only one."""
    records = json_records(source)
    first = list(islice(records, 2))
    if len(first) == 1:
        rows = enumerate(_rows_of(first[0], mapping, report))
        first = [first[0]._replace(value=row, item=item) for item, row in rows]
    for record in chain(first, records):
        if not isinstance(record.value, dict):
            raise FormatError(
                f"{record.where} is not a JSON object. Write each step as one, such as "
                '{"obs": [0.5], "action": 1, "reward": 0}.'
            )
        yield record


def _tables(records: Iterator[Record], source: Source, mapping: ColumnMapping) -> Iterator[Table]:
    rows: list[dict[str, Any]] = []
    lines: list[int] = []
    for record in records:
        rows.append(record.value)
        lines.append(record.line)
        if len(rows) >= _ROWS_AT_ONCE or (len(rows) % 16 == 0 and _is_heavy(rows)):
            yield _table(source, mapping, rows, lines)
            rows, lines = [], []
    yield _table(source, mapping, rows, lines)


def _is_heavy(rows: list[dict[str, Any]]) -> bool:
    """Whether the rows take tens of megabytes as Python objects, going by the newest."""
    return bool(rows) and len(rows) * _weight(rows[-1]) > 1 << 19


def _weight(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_weight, value.values()))
    if isinstance(value, list) and value:
        return len(value) * _weight(value[0])
    return 1 + len(value) // 32 if isinstance(value, str) else 1


def _rows_of(record: Record, mapping: ColumnMapping, report: Report) -> list[Any]:
    """The record itself, unless it is a whole table: a wrapped list, or a `to_json` of pandas."""
    value = record.value
    if not isinstance(value, dict) or not value or record.item is not None:
        return [value]
    if all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in value.values()):
        index = dict.fromkeys(chain.from_iterable(value.values()))
        return [{name: column.get(row) for name, column in value.items()} for row in index]
    if any(mapping.role(name) in ESSENTIAL for name in value):
        return [value]
    if all(key.isdigit() and isinstance(row, dict) for key, row in value.items()):
        return list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        header = list(map(str, value["columns"]))
        return [
            dict(zip(header, row, strict=True))
            if isinstance(row, list) and len(row) == len(header)
            else row
            for row in value["data"]
        ]
    lists = [
        key for key, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)
    ]
    if len(lists) != 1 or len(value) >= 16 or record.line != 1:
        return [value]
    if others := [key for key in value if key not in lists]:
        report.note(f"Left out {listed(others)}: the steps are in '{lists[0]}'.")
    return list(value[lists[0]])


def _table(
    source: Source, mapping: ColumnMapping, rows: list[dict[str, Any]], lines: list[int]
) -> Table:
    header = dict.fromkeys(chain.from_iterable(rows))
    if len(header) > MAX_KEYS and len(header) > 2 * len(rows[0]):
        raise FormatError(f"{source}, line {lines[0]} on: the records have no keys in common.")
    columns = {
        name: from_values([row.get(name) for row in rows], mapping.use(name)) for name in header
    }
    return Table(columns, [str(source)], np.array(lines, np.int64))


FORMAT = StepFormat("jsonl", claims, read)
