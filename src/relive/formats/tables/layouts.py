"""Layouts that a table of any format can have, brought to a row for each step.

Columns may be nested, what follows a step may be under `next`, as TorchRL has it, and a
spreadsheet may have added rows of totals.
"""

import re

import numpy as np

from relive.formats.report import Report
from relive.formats.tables.columns import Array, Column, Table
from relive.formats.tables.literals import is_totals
from relive.formats.tables.mapping import (
    ESSENTIAL,
    FLAGS,
    ColumnMapping,
    is_index,
    listed,
    usual_role,
)
from relive.formats.tables.options import Options
from relive.formats.tables.unfolding import unfolded

_NEXT = re.compile(r"next([._/])(.+)", re.I)
_EPISODE_FILE = re.compile(
    r"(.*[\W_])?(episode|ep|demo|traj|trajectory)[\W_]?\d+(_\d+)?(\.\w+)*", re.I
)
_WRAPPER = re.compile(r"(steps|data)[./]", re.I)


def by_step(table: Table, options: Options, report: Report) -> Table:
    """One file's table with a row for each step, and a column for each thing with a meaning."""
    if not len(table):
        return table
    _unwrap(table, options.mapping, report)
    _use_next(table, options.mapping, report)
    _lift_named(table, options.mapping)
    return table if table.by_episode else unfolded(table, options, report)


def _unwrap(table: Table, mapping: ColumnMapping, report: Report) -> None:
    """Take the columns from under `steps` or `data`, unless `columns=` looks for them there."""
    patterns = [pattern for patterns in mapping.given.values() for pattern in patterns]
    if any(map(_WRAPPER.match, patterns)) or set(map(mapping.role, table.columns)) & {*ESSENTIAL}:
        return
    inner = {
        name: name[match.end() :]
        for name, (holder, key) in table.parts().items()
        if (match := _WRAPPER.match(name))
        and (holder is table.columns or name[match.end() :] == key)
    }
    names = [*inner.values(), *table.columns]
    if len(set(names)) == len(names) and set(map(mapping.role, names)) & {*ESSENTIAL}:
        report.recognise("within one group")
        for name, bare in inner.items():
            table.lift(name)
            table.columns[bare] = table.columns.pop(name)


def _lift_named(table: Table, mapping: ColumnMapping) -> None:
    """Make columns of the parts that `columns=` names. What leaves `obs` leaves `next_obs` too."""
    roots = {usual_role(name): name for name, column in table.columns.items() if column.children}
    named = mapping.nested_matches(list(table.columns), list(table.parts()))
    for name in named:
        table.lift(name)
    if "obs" not in roots or "next_obs" not in roots:
        return
    for name in (name for name in named if name.startswith(f"{roots['obs']}.")):
        following = roots["next_obs"] + name.removeprefix(roots["obs"])
        if following not in named and following in table.parts():
            table.lift(following)
            column, field = table.columns.pop(following), mapping.field_of(name)
            if field == "obs":
                table.columns[f"next_{name}"] = column
            elif field is not None and mapping.given[field] == [name]:
                table.columns[f"next_{field}"] = column


def _use_next(table: Table, mapping: ColumnMapping, report: Report) -> None:
    """Take the reward and the flags from under `next`. Those beside it are the previous step's."""
    nested = [f"next.{key}" for key in table.columns.get("next", Column.blank(0)).children or ()]
    if is_nested := any(map(usual_role, nested)):
        for name in nested:
            table.lift(name)
    found = {m[2]: m for name in table.columns if (m := _NEXT.fullmatch(name))}
    # With "_", `next_done` may be just `done` shifted, unless the reward too is only the next one.
    is_flattened = "reward" in found and "reward" not in table.columns
    twins = {
        name: match[0]
        for name, match in found.items()
        if name in table.columns and (match[1] != "_" or is_flattened)
    }
    stale = [n for n in twins if usual_role(n) in ("reward", *FLAGS) and not mapping.field_of(n)]
    if not stale and not is_nested:
        return
    report.recognise("TorchRL")
    for name, following in twins.items():
        if name in stale:
            del table.columns[name]
        elif usual_role(following) is None and not mapping.field_of(following):
            table.columns[f"next_{name}"] = table.columns.pop(following)
    if stale:
        report.note(f"Left out {listed(stale)}: TorchRL has each step's own under 'next'.")
    if "collector.traj_ids" in table.parts():
        table.lift("collector.traj_ids")


def named_as_episodes(table: Table) -> bool:
    """Whether each file has a name such as episode_7.npz."""
    return all(map(_EPISODE_FILE.fullmatch, table.files))


def rows_of_data(table: Table, report: Report) -> Array:
    """The rows that are neither blank nor have an id such as "Total"."""
    kept = np.zeros(len(table), bool)
    for name, column in table.columns.items():
        if not is_index(name):
            kept |= ~column.missing
    for column in table.columns.values():
        counts = np.bincount(column.values[~column.missing]) if column.labels else ()
        for code, (label, count) in enumerate(zip(column.labels or (), counts, strict=False)):
            if is_totals(label, count):
                kept &= (column.values != code) | column.missing
                report.leave_out("rows of totals", count)
    return np.flatnonzero(kept)
