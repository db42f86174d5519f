"""From a table of any origin to steps."""

import re
from collections import Counter
from typing import Any

import numpy as np

from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables import boundaries, trees
from relive.formats.tables.columns import Array, Table
from relive.formats.tables.fields import Fields, matched
from relive.formats.tables.loading import Steps
from relive.formats.tables.names import ESSENTIAL, FLAGS, Choice, Names, is_index, listed

_ORDERING = ("episode", "stream", "step")


def steps_of(
    table: Table, names: Names, time_limit: int | None, episodic: bool, report: Report
) -> Steps:
    filled = {name: ~column.missing for name, column in table.columns.items() if not is_index(name)}
    rows = np.flatnonzero(np.logical_or.reduce([np.zeros(len(table), bool), *filled.values()]))
    if not len(rows):
        raise FormatError(f"{table.name} holds no rows.")
    chosen = _choose(table, names, report)
    fields = Fields(table, report)
    flags = {role: fields.flag(role, chosen.pop(role)) for role in FLAGS if role in chosen}
    if not flags and "episode" not in chosen:
        if time_limit is not None:
            report.note(f"time_limit was not used: {table.name} has no episode ids and no flags.")
        return _row_for_row(table, fields, chosen, rows, episodic)

    order = {
        role: fields.single(role, chosen.pop(role), rows if role != "step" else None)
        for role in _ORDERING
        if role in chosen
    }
    idle = _idle(table, fields, chosen)
    step = order.get("step")
    has_obs = "obs" in chosen and not all(table.columns[n].is_text for n in chosen["obs"].names)
    clues = boundaries.Clues(
        rows,
        order.get("episode"),
        order.get("stream"),
        None if step is None else _step_numbers(table, step.values, step.missing, idle, rows),
        flags,
        idle,
        needs_successor=has_obs and "next_obs" not in chosen,
    )
    plan = boundaries.plan(table, clues, time_limit, episodic, report)
    if not len(plan.rows):
        raise FormatError(
            f"{table.name} holds no step: every episode has one row, which gives only a final "
            'observation. If the rows are unrelated, pass columns={"episode": None}.'
        )
    values = _values(table, fields, chosen, plan, clues.needs_successor)
    ends = plan.ends
    values |= {"terminated": plan.terminated, "truncated": plan.truncated}
    return Steps(values, np.cumsum(ends) - ends, np.zeros(len(ends), bool), table.name)


def _choose(table: Table, names: Names, report: Report) -> dict[str, Choice]:
    chosen, others = names.choose(table.columns, table.name)
    if not names.wishes and not chosen.keys() & ESSENTIAL:
        raise FormatError(
            f"{table.name} has no column with a usual name for observations, actions or rewards. "
            f"Its columns are {listed(list(table.columns))}. Say which is which, as in "
            'columns={"obs": "x_*", "action": "choice", "reward": "gain"}.'
        )
    recased = any(name != name.lower() for choice in chosen.values() for name in choice.names)
    for name in others:
        field = re.sub(r"\s+", "_", name.strip().lower()) if recased else name.strip()
        if field in chosen or field in (*ESSENTIAL, "next_obs", *FLAGS[:3]):
            report.note(f"Left out '{name}': another column gives the field '{field}'.")
        else:
            chosen[field if field not in (*_ORDERING, "start") else f"{field}_"] = Choice([name])
    for name, column in list(table.columns.items())[1:]:
        if is_index(name) and not name.startswith("__") and not column.missing.all():
            report.leave_out("columns without a name")
    first = [field for field in (*ESSENTIAL, "next_obs") if field in chosen]
    return {field: chosen[field] for field in (*first, *chosen)}


def _idle(table: Table, fields: Fields, chosen: dict[str, Choice]) -> Array:
    """The rows that have no action, and no reward other than 0."""
    acted = chosen.get("action") or chosen.get("reward")
    idle = np.zeros(len(table), bool) if acted is None else fields.unknown(acted)
    for name in chosen["reward"].names if "reward" in chosen and idle.any() else ():
        rewards = table.columns[name].values.reshape(len(table), -1)
        idle[idle] = ~np.nan_to_num(rewards[idle]).any(axis=1)
    return idle


def _step_numbers(table: Table, step: Array, missing: Array, idle: Array, rows: Array) -> Array:
    """The step column, in which a final observation without a number comes last."""
    absent = (missing & ~idle) | (step != step)
    if absent.any() and len(unknown := rows[absent[rows]]):
        raise table.error(unknown[0], "the step's number is absent. Fill it in, or delete the row.")
    wide = step.astype(np.float64 if step.dtype.kind == "f" else np.int64)
    wide[missing] = boundaries.UNNUMBERED
    return wide


def _values(
    table: Table, fields: Fields, chosen: dict[str, Choice], plan: boundaries.Plan, shift: bool
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    uses = Counter(name for choice in chosen.values() for name in choice.names)
    as_they_are = boundaries.is_every_row(plan.rows, table)
    for field, choice in chosen.items():
        rows = plan.rows
        if field == "obs" and shift:
            rows = np.concatenate([rows, plan.final_rows])
        elif field.startswith("next_") and field[5:] in values:
            # An episode that has terminated needs no next value: the present one is repeated.
            blank = fields.absent(choice)[rows] & (plan.terminated | (field != "next_obs"))
            if (value := fields.read(field, choice, rows[~blank])) is not None:
                present, value = matched(values[field[5:]], trees.take(value, rows))
                pairs = zip(trees.leaves(present), trees.leaves(value), strict=False)
                for (_, own), (_, following) in pairs:
                    if own.shape == following.shape:
                        following[blank] = own[blank]
                values[field[5:]], values[field] = present, value
            continue
        if (value := fields.read(field, choice, rows)) is not None:
            values[field] = value if as_they_are else trees.take(value, plan.rows)
            if field == "obs" and shift:
                values["next_obs"] = _shifted(values[field], value, plan)
        for name in choice.names if field in ESSENTIAL else ():
            if uses[name] == 1:
                del table.columns[name]  # Its memory is needed for the next field.
    return values


def _shifted(obs: Any, every_row: Any, plan: boundaries.Plan) -> Any:
    """Each step's `next_obs`: the next step's `obs`, or its episode's final observation."""
    finals, following = trees.leaves(trees.take(every_row, plan.final_rows)), []
    for (path, own), (_, final) in zip(trees.leaves(obs), finals, strict=True):
        shifted = np.roll(own, -1, axis=0)
        shifted[plan.ends] = final
        following.append((path, shifted))
    return trees.nest(following)


def _row_for_row(
    table: Table, fields: Fields, chosen: dict[str, Choice], rows: Array, episodic: bool
) -> Steps:
    """Rows that no id or flag ties into episodes.

    Without `next_obs`, each is an episode of its own, as in a bandit log. With it, or unless
    `episodic`, they follow each other, and a file's end or a count begun anew is a cut.
    """
    cut = np.append(np.diff(table.file_of_each_row()[rows]) != 0, False)
    values: dict[str, Any] = {}
    for field, choice in chosen.items():
        if (value := fields.read(field, choice, rows)) is not None:
            ordering = field in _ORDERING and choice.names[0].lower() not in chosen
            values[choice.names[0].lower() if ordering else field] = value = trees.take(value, rows)
            if field == "step" and np.ndim(value) == 1:
                cut[:-1] |= (value[1:] < value[:-1]) & (value[1:] == value.min())
    if not values:
        raise FormatError(f"{table.name} has no column of numbers.")
    for field in [field for field in values if f"next_{field}" in values]:
        values[field], values[f"next_{field}"] = matched(values[field], values[f"next_{field}"])
    if episodic and "next_obs" not in values:
        values |= {"terminated": np.ones_like(cut), "truncated": np.zeros_like(cut)}
        return Steps(values, np.arange(len(rows)), np.zeros_like(cut), table.name)
    return Steps(values, np.cumsum(cut) - cut, cut, table.name)
