"""A table from named arrays, which may differ in length."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._trees import KeyPath, dotted, leaves, nest
from relive.errors import FormatError
from relive.formats.files.sources import blamed
from relive.formats.report import Report
from relive.formats.tables.cells import Use, from_array, from_values
from relive.formats.tables.columns import Column, Table
from relive.formats.tables.mapping import ESSENTIAL, ColumnMapping, key_of
from relive.formats.tables.options import Options

_EXTENTS = re.compile(r"(episode|ep|traj|trajectory|path)(len|length|end|start)s?")


def table_of(
    given: Mapping[Any, Any],
    origin: str,
    options: Options,
    report: Report,
    *,
    split: bool = True,
    is_episode: bool = False,
) -> Table:
    """The arrays that have a row for each step. Names such as "infos/qpos" become dicts.

    The observations of a single episode may have one more row, which is the final observation.
    """
    mapping, columns = options.mapping, dict[KeyPath, Column]()
    for path, value in leaves({str(name): value for name, value in given.items()}):
        path = tuple("/".join(map(str, path)).split("/")) if split else path
        use = mapping.use(dotted(path))
        if isinstance(value, Column):
            columns[path] = value
        elif isinstance(value, list):
            columns[path] = from_values(value, use)
        elif np.ndim(value):
            columns[path] = from_array(np.asarray(value), use)
        else:
            report.note(f"Left out '{dotted(path)}': it is a single value.")
    roles = {path: _role(path, mapping) for path in columns}
    counted = [path for path in columns if roles[path] in ("reward", "action")] or columns
    lengths = Counter(len(columns[path]) for path in counted)
    rows = lengths.most_common(1)[0][0] if lengths else 0
    by_episode = is_episode
    is_marked = "episode" in mapping.given or "episode" in roles.values()
    for path, column in list(columns.items()):
        if len(column) == rows:
            continue
        has_final = roles[path] == "obs" and len(column) == rows + 1 and not column.fault
        if has_final and (is_episode or _is_one_episode(columns, roles)):
            columns[path] = column.repeated(np.arange(rows))
            if options.transitions:
                columns[f"next_{path[0]}", *path[1:]] = column.repeated(np.arange(rows) + 1)
            by_episode |= not options.transitions
        elif roles[path] in (*ESSENTIAL, "next_obs", "done", "terminated", "truncated"):
            raise FormatError(
                f"{origin}: '{dotted(path)}' has {len(column):,} rows, and not {rows:,}. "
                "Give it a row for each step."
            )
        elif not is_marked and (ids := _episode_ids(str(path[-1]), column, rows)) is not None:
            report.recognise(f"episodes by {dotted(path)}")
            columns["episode",], is_marked = ids, True
            del columns[path]
        else:
            report.note(f"Left out '{dotted(path)}': it does not have a row for each step.")
            del columns[path]
    with blamed(origin):
        tree = nest(columns.items())
    table = Table.of_rows({name: _column(node, rows) for name, node in tree.items()}, origin, rows)
    table.by_episode = by_episode
    return table


def _role(path: KeyPath, mapping: ColumnMapping) -> str | None:
    """The field that `columns=` gives this array or a group above it, or else the usual one."""
    named = (mapping.field_of(dotted(path[:depth])) for depth in range(len(path), 1, -1))
    return next(filter(None, named), mapping.role(str(path[0])))


def _episode_ids(name: str, column: Column, rows: int) -> Column | None:
    """Each row's episode, if `column` has episodes' lengths, ends or starts that cover `rows`."""
    values, match = column.values, _EXTENTS.fullmatch(key_of(name))
    if not match or values.ndim != 1 or values.dtype.kind not in "iu":
        return None
    lengths = values = values.astype(int)
    if match[2] == "start":
        lengths = np.diff(values, append=rows)
    elif match[2] == "end":  # Each is either the last row, or the one after it.
        lengths = np.diff(values, prepend=0 if rows in values else -1)
    if lengths.sum() != rows or ((lengths < 0) | (lengths > rows)).any():
        return None
    return from_array(np.repeat(np.arange(len(lengths)), lengths), Use.LABEL)


def _is_one_episode(columns: dict[KeyPath, Column], roles: dict[Any, str | None]) -> bool:
    for path, role in roles.items():
        values = columns[path].values if path in columns else np.zeros(0)
        inner = values[1:] if role == "start" else values[:-1]
        if role in ("done", "terminated", "truncated", "start") and inner.any():
            return False
        if role in ("episode", "stream") and values.any():
            return False
    return "next_obs" not in roles.values()


def _column(node: Any, rows: int) -> Column:
    if isinstance(node, Column):
        return node
    return Column.nested({key: _column(child, rows) for key, child in node.items()}, rows)
