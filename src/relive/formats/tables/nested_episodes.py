"""Rows that are whole episodes, with a list for each column or with one list of steps."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from relive._trees import leaves
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Column, Table
from relive.formats.tables.mapping import ESSENTIAL, FLAGS, ColumnMapping
from relive.formats.tables.options import Options

Row = Mapping[str, Any]
"""A list in it is Python's, an array, or a `Column` of its items."""

_ROWS_TO_TRY = 100


def are_episodes(rows: Iterable[Row], options: Options) -> bool:
    """Whether each holds its steps, or lists that are as long as each other but not as the next's.

    Lists of one length throughout are arrays shaped (episodes, time), which are unfolded later.
    """
    mapping, seen = options.mapping, set()
    for row in islice(rows, _ROWS_TO_TRY):
        if _steps_key(row, mapping):
            return True
        lengths = {mapping.role(name): _length(value) for name, value in row.items()}
        main = [lengths[role] for role in ESSENTIAL if role in lengths]
        if len(main) < 2 or min(main) < 0 or max(main) > min(main) + 1 or lengths.get("step") == -1:
            return False
        seen.add(min(main))
        if len(seen) > 1:
            return options.format != "table"
    return False


def table_of_episode(row: Row, origin: str, options: Options, report: Report) -> Table:
    """An episode's steps. Each gets the row's single values, and only the last gets its flags."""
    mapping, arrays = options.mapping, dict(row)
    report.recognise("an episode in each row")
    if key := _steps_key(row, mapping):
        steps = _by_key(arrays.pop(key))
        for name in arrays.keys() & steps.keys():
            report.note(f"Left out the episodes' '{name}': their steps have one too.")
        arrays |= steps
    elif not any(mapping.role(name) in FLAGS and _length(row[name]) >= 0 for name in row):
        report.note("The rows hold lists that differ in length, so each was read as an episode.")
    lengths = [_length(value) for name, value in arrays.items() if mapping.role(name) in ESSENTIAL]
    count = min((length for length in lengths if length >= 0), default=0)
    for name, value in arrays.items():
        if _length(value) < 0 and (role := mapping.role(name)) not in (*ESSENTIAL, "start"):
            arrays[name] = [False if role in FLAGS else value] * (count - 1) + [value][:count]
    return table_of(arrays, origin, options, report, split=False, is_episode=True)


def _length(value: Any) -> int:
    """That of a list, or of the first list in a dict; -1 for a single value."""
    first: Any = next((leaf for _, leaf in leaves(value)), 0)
    return len(first) if isinstance(first, list | Column) or np.ndim(first) else -1


def _steps_key(row: Row, mapping: ColumnMapping) -> str | None:
    """The key of the row's list of steps, unless the row is itself a step."""
    if any(mapping.role(name) in ("obs", "action") for name in row):
        return None
    roles = {name: set(map(mapping.role, _by_key(value))) for name, value in row.items()}
    return next((name for name in row if roles[name] & {"obs", "action"}), None)


def _by_key(steps: Any) -> dict[str, Any]:
    """A list of dicts as a dict of lists. Anything else gives nothing."""
    if isinstance(steps, Column):
        return steps.children or {}
    if _length(steps) < 1 or isinstance(steps, Mapping):
        return {}
    keys = chain.from_iterable(steps) if all(isinstance(s, Mapping) for s in steps) else ()
    return {key: [step.get(key) for step in steps] for key in dict.fromkeys(keys)}
