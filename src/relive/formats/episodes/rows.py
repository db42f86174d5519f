"""The rows of a table, in CSV, Arrow or pandas' JSON, as the records of a log."""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, dropwhile, islice
from typing import Any

from relive._extras import require
from relive.errors import FormatError
from relive.formats.agents import parquet
from relive.formats.conversations.assembly import USUAL_KEYS
from relive.formats.conversations.chat import parsed
from relive.formats.conversations.entries import Json
from relive.formats.conversations.messages import holds_message
from relive.formats.files.sources import Source, blamed
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.steps.parquet import batches_of
from relive.formats.tables.dialect import SEPARATORS, long_cells
from relive.formats.tables.literals import is_totals
from relive.formats.tables.manifest import MANIFEST_COLUMN
from relive.formats.tables.mapping import is_index

_Rows = Generator[tuple[Json, str], None, None]

_ROWS_TO_TRY, _TITLE_LINES = 5, 10
_NAME = re.compile(r"[\w .:/()-]{0,80}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+([eE][+-]?[0-9]+)?|[eE][+-][0-9]+)?")
_MESSAGES = re.compile(r"""\[\{['"](role|content|from)['"]: """)
_MESSAGE_KEYS = re.compile(
    r"system|prompt|question|query|instruction|input|output|completion"
    r"|((chosen|rejected)_)?response|chosen|rejected",
    re.IGNORECASE,
)
_LABEL_KEYS = (*USUAL_KEYS["task"][0], *USUAL_KEYS["group"][0])
_OTHER_NAMES = {"messages", "reward", "score", "label", "step", "advantage", *USUAL_KEYS}


def is_table(probe: Probe) -> bool:
    """Whether this is an Arrow file, or has a line of column names."""
    return probe.carrier == "arrow" or (probe.carrier == "text" and bool(_header(probe.source)))


def first_rows(probe: Probe, message_keys: Collection[str]) -> list[Json]:
    """The first rows. A faulty table is left to the reader of steps, unless it holds speech."""
    first: list[Json] = []
    try:
        with closing(_rows(probe, message_keys)) as found:
            first.extend(row for row, _ in islice(found, _ROWS_TO_TRY))
    except FormatError:  # The rows so far may be notes above a table.
        return [row for row in first if any(_is_message_key(name, message_keys) for name in row)]
    return first


def _is_message_key(name: str, message_keys: Collection[str]) -> bool:
    return name in message_keys or _MESSAGE_KEYS.fullmatch(name) is not None


def of_columns(value: Any) -> list[Json]:
    """The rows of what pandas' `to_json` writes by default: an object of numbered columns."""
    if not (isinstance(value, dict) and all(isinstance(c, dict) for c in value.values())):
        return []
    first: Json = next(iter(value.values()), {})
    index = first.keys()
    if not all(map(str.isdigit, index)) or any(c.keys() != index for c in value.values()):
        return []
    return [{name: column[row] for name, column in value.items()} for row in index]


def with_usual_names(row: Json, given: Collection[str]) -> Json:
    """`row` with headings such as "Prompt" in lower case, unless `columns=` names them."""

    def usual(name: str) -> str:
        lower = name.lower()
        has_meaning = lower in _OTHER_NAMES or _MESSAGE_KEYS.fullmatch(lower)
        return lower if has_meaning and lower not in row and name not in given else name

    renamed = {usual(name): value for name, value in row.items()}
    return renamed if len(renamed) == len(row) else row


def records(probe: Probe, message_keys: Collection[str], report: Report) -> _Rows:
    """Each row with its place. The columns in `message_keys` hold text, even where it reads "4"."""
    for row, where in _rows(probe, message_keys):
        for name, value in row.items():
            if isinstance(value, str) and _MESSAGES.match(value) and parsed(value, list) is value:
                raise FormatError(
                    f"{where}: the messages in {name!r} are cut short, or are not JSON. Read the "
                    "log from which this table was made."
                )
        if _is_totals(row):
            report.leave_out("rows of totals")
        else:
            yield row, where


def _is_totals(row: Json) -> bool:
    """Whether a row has a label such as "Total", numbers, and nothing where speech should be."""
    cells = [cell for cell in row.values() if not isinstance(cell, int | float | None)]
    match [cell for cell in cells if cell != ""]:
        case [str(label)]:
            return len(cells) > 1 and is_totals(label, 1)
    return False


def _rows(probe: Probe, message_keys: Collection[str]) -> _Rows:
    source = probe.source
    header = None if probe.carrier == "arrow" else _header(source)
    return _arrow_rows(source) if header is None else _csv_rows(source, message_keys, *header)


def _arrow_rows(source: Source) -> _Rows:
    arrow, number = require("pyarrow", "parquet"), 0
    with (
        source.on_disk() as path,
        blamed(source, arrow.ArrowException),
        arrow.OSFile(str(path)) as file,
    ):
        schema, batches = batches_of(file)
        for batch in batches if parquet.has_text(schema) else ():
            for index in range(len(batch)):
                (row,), number = batch.slice(index, 1).to_pylist(), number + 1
                yield parquet.as_json(row, schema), f"{source}, row {number}"


def _header(source: Source) -> tuple[int, str] | None:
    """How many lines of titles are above the names of the columns, and the separator."""
    lines = re.split(r"\r\n?|\n", source.start, maxsplit=_TITLE_LINES)[:_TITLE_LINES]
    for number, line in enumerate(lines):
        separator = max(SEPARATORS, key=line.count)
        names = [name.strip('\ufeff\r\t "') for name in line.split(separator)]
        is_of_a_log = any(name == "messages" or _MESSAGE_KEYS.fullmatch(name) for name in names)
        if sum(map(bool, names)) > 1 and (is_of_a_log or all(map(_NAME.fullmatch, names))):
            return None if MANIFEST_COLUMN in names else (number, separator)
    return None


def _csv_rows(source: Source, message_keys: Collection[str], titles: int, separator: str) -> _Rows:
    header: list[str] = []
    for cells, where in _lines(source, titles, separator):
        names = [cell.strip().lstrip("\ufeff") for cell in cells]
        if not any(names) or names == header:
            continue
        if not header:
            header = names
            if twice := [name for name, count in Counter(header).items() if name and count > 1]:
                raise FormatError(f"{where}: two columns are called {twice[0]!r}. Rename one.")
            continue
        if len(cells) != len(header):
            raise FormatError(
                f"{where}: the row has {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotation marks around each cell that holds a {separator!r}."
            )
        record = {}
        for name, cell in zip(header, cells, strict=True):
            if _is_message_key(name, message_keys):
                record[name] = nested if holds_message(nested := _nested(cell)) else cell
            elif cell and not is_index(name):
                value = _value(cell, separator)
                is_label = name.lower() in _LABEL_KEYS and type(value) is float
                # The tasks 1.1 and 1.10 are two, but pandas writes the task 7 as 7.0.
                record[name] = cell if is_label and not cell.endswith((".0", ",0")) else value
        yield record, where


def _lines(source: Source, titles: int, separator: str) -> Iterator[tuple[list[str], str]]:
    with source.open_text() as file, long_cells():
        lines = dropwhile(lambda line: not line[1].strip(), enumerate(file, 1))
        first, header = next(islice(lines, titles, None), (1, ""))
        is_spaced = f"{separator} " in header  # Else a space is part of what was said.
        reader = csv.reader(
            chain([header], file), delimiter=separator, skipinitialspace=is_spaced, strict=True
        )
        where = f"{source}, line {first}"
        try:
            for cells in reader:
                yield cells, where
                where = f"{source}, line {first + reader.line_num}"
        except csv.Error as error:
            raise FormatError(f"{where}: a quotation mark is out of place ({error}).") from None


def _value(cell: str, separator: str) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    number = cell.replace(",", ".") if separator == ";" else cell
    return json.loads(number) if _NUMBER.fullmatch(number) else _nested(cell)


def _nested(cell: str) -> Any:
    """The list or dict that `cell` spells as JSON, or as pandas does; failing that, `cell`."""
    for parse in (json.loads, ast.literal_eval) if cell.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(cell), list | dict):
                return value
    return cell
