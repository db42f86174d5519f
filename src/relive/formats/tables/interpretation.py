"""From a table of any origin to steps."""

import re
from collections import Counter
from typing import Any

import numpy as np

from relive._trees import leaves, nest
from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables import boundaries, checks, layouts
from relive.formats.tables.columns import Array, Table, take
from relive.formats.tables.fields import FieldReader, matched
from relive.formats.tables.loading import Steps
from relive.formats.tables.manifest import is_manifest
from relive.formats.tables.mapping import (
    ESSENTIAL,
    FLAGS,
    ORDERING,
    Selection,
    is_index,
    key_of,
    listed,
)
from relive.formats.tables.options import Options

_RLDS_LAST = "islast"


def steps_of(table: Table, options: Options, report: Report) -> Steps:
    rows = layouts.rows_of_data(table, report)
    if not len(rows):
        raise FormatError(f"{table.name} holds no rows.")
    chosen, last_marker = _choose(table, options, report)
    with checks.minding_totals(table, chosen, rows, report):
        checks.mention_halves(table, chosen, report)
        checks.mention_unfilled(table, chosen, report)
        return _steps(table, rows, chosen, last_marker, options, report)


def _steps(
    table: Table,
    rows: Array,
    chosen: dict[str, Selection],
    last_marker: str,
    options: Options,
    report: Report,
) -> Steps:
    fields = FieldReader(table, report)
    flags = _flags(fields, chosen, rows)
    by_file = options.episodic and "next_obs" not in chosen and layouts.named_as_episodes(table)
    if not (flags or last_marker or "episode" in chosen or table.by_episode or by_file):
        return _row_for_row(table, fields, chosen, rows, options, report)

    order = {
        role: fields.single(role, chosen.pop(role), rows if role != "step" else None)
        for role in ORDERING
        if role in chosen
    }
    idle = _idle(table, fields, chosen)
    last = fields.flag(last_marker, Selection([last_marker]), rows) if last_marker else None
    is_rlds = key_of(last_marker) == _RLDS_LAST
    if last is not None and is_rlds and "next_obs" not in chosen:
        idle |= last
    step = order.get("step")
    has_obs = "obs" in chosen and not all(table.columns[n].is_text for n in chosen["obs"].names)
    markers = boundaries.Markers(
        rows,
        order.get("episode"),
        order.get("stream"),
        None if step is None else _step_numbers(table, step.values, step.missing, idle, rows),
        flags,
        idle,
        last,
        by_order=(has_obs or not options.transitions) and "next_obs" not in chosen,
        needs_successor=has_obs and options.transitions and "next_obs" not in chosen,
    )
    segments = boundaries.segment(table, markers, options.time_limit, options.episodic, report)
    if not len(segments.rows):
        raise FormatError(
            f"{table.name} holds no step: every episode has one row, which gives only a final "
            'observation. If the rows are unrelated, pass columns={"episode": None}.'
        )
    ends = segments.ends
    dropped = segments.final_rows[segments.final_rows != segments.rows[ends]]
    remedy = f'columns={{"done": "{last_marker}"}} and ' * is_rlds + "transitions=False"
    checks.mention_dropped(table, chosen, dropped, remedy, report)
    checks.mention_outcomes(table, chosen, segments.rows, dropped, report)
    checks.mention_lagging(table, chosen, segments, report)
    if step is None:
        checks.mention_disorder(table, segments, report)
    values = _values(table, fields, chosen, segments, markers.needs_successor)
    checks.mention_resets(values, ends, report)
    checks.refuse_text(table, fields.texts, values, options)
    _count_ends(segments, flags if last is None else {**flags, last_marker: last}, report)
    values |= {"terminated": segments.terminated, "truncated": segments.truncated}
    return Steps(values, np.cumsum(ends) - ends, np.zeros(len(ends), bool), table.name)


def _flags(fields: FieldReader, chosen: dict[str, Selection], rows: Array) -> dict[str, Array]:
    """Take the flags out of `chosen`."""
    given = {role: chosen.pop(role) for role in FLAGS if role in chosen}
    flags = {role: fields.flag(role, selection, rows) for role, selection in given.items()}
    if {"done", "terminated"} <= given.keys():
        old, new = (~fields.absent(given[role]) for role in ("done", "terminated"))
        if old.any() and new.any() and not (old & new).any():  # The log changed names midway.
            flags["terminated"] |= flags.pop("done") & ~flags.get("truncated", new)
    return flags


def _choose(table: Table, options: Options, report: Report) -> tuple[dict[str, Selection], str]:
    """The columns of each field and role, and that which marks last rows, if there is one."""
    chosen, others = options.mapping.choose(table)
    if not options.mapping.given and not chosen.keys() & ESSENTIAL:
        raise FormatError(
            f"{table.name} has no column with a usual name for observations, actions or rewards. "
            f"Its columns are {listed(list(table.parts()))}. Say which is which, as in "
            'columns={"obs": "x_*", "action": "choice", "reward": "gain"}.'
            + f" {checks.AGENT_LOG}"
            * checks.has_messages(table)
        )
    last_marker = _last_marker(chosen, others, report)
    others = [name for name in others if name != last_marker and not is_manifest(table, name)]
    has_ends = bool(table.by_episode or last_marker or chosen.keys() & {*FLAGS, "episode"})
    checks.mention_look_alikes(table, others, chosen, has_ends, options, report)
    checks.mention_misnamed(chosen, options, report)
    recased = any(name != name.lower() for selection in chosen.values() for name in selection.names)
    for name in others:
        field = re.sub(r"\s+", "_", name.strip().lower()) if recased else name.strip()
        if field in chosen or field in (*ESSENTIAL, "next_obs", *FLAGS[:3]):
            report.note(f"Left out '{name}': another column gives the field '{field}'.")
        else:
            chosen[field if field not in (*ORDERING, "start") else f"{field}_"] = Selection([name])
    for place, (name, column) in enumerate(table.columns.items()):
        if is_index(name) and not column.missing.all():
            if place and not name.startswith("__"):
                report.leave_out("columns without a name")
            else:
                report.recognise("with an index column")
    first = [field for field in (*ESSENTIAL, "next_obs") if field in chosen]
    return {field: chosen[field] for field in (*first, *chosen)}, last_marker


def _last_marker(chosen: dict[str, Selection], others: list[str], report: Report) -> str:
    """The column by which d3rlpy 1 or RLDS ends episodes, or else ""."""
    flags = {key_of(chosen[role].names[0]) for role in FLAGS if role in chosen}
    for name in others:
        is_rlds = key_of(name) == _RLDS_LAST and flags & {"isfirst", "isterminal"}
        if is_rlds or key_of(name) == "episodeterminals":
            report.recognise("RLDS" if is_rlds else "d3rlpy 1")
            return name
    return ""


def _count_ends(segments: boundaries.Segments, flags: dict[str, Array], report: Report) -> None:
    ends = segments.ends
    terminated, unexplained = segments.terminated[ends], np.ones(len(segments.final_rows), bool)
    for role in sorted((role for role in flags if role != "start"), key=lambda r: r != "truncated"):
        is_set = flags[role][segments.rows[ends]] | flags[role][segments.final_rows]
        is_set &= unexplained & ~(terminated & (role == "truncated"))
        how = f"by {report.columns[role][-1]}"
        report.end(f"terminated {how}", np.count_nonzero(is_set & terminated))
        report.end(f"truncated {how}", np.count_nonzero(is_set & ~terminated))
        unexplained &= ~is_set
    report.end("terminated without a flag", np.count_nonzero(unexplained & terminated))
    report.end("truncated without a flag", np.count_nonzero(unexplained & ~terminated))


def _idle(table: Table, fields: FieldReader, chosen: dict[str, Selection]) -> Array:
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
    table: Table,
    fields: FieldReader,
    chosen: dict[str, Selection],
    segments: boundaries.Segments,
    shift: bool,
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    uses = Counter(name for selection in chosen.values() for name in selection.names)
    for field, selection in chosen.items():
        rows = segments.rows
        if field == "obs" and shift:
            rows = np.concatenate([rows, segments.final_rows])
        elif field.startswith("next_") and field[5:] in values:
            # An episode that has terminated needs no next value: the present one is repeated.
            blank = fields.absent(selection)[rows] & (segments.terminated | (field != "next_obs"))
            if (value := fields.read(field, selection, rows[~blank])) is not None:
                present, value = matched(values[field[5:]], take(value, rows))
                pairs = zip(leaves(present), leaves(value), strict=False)
                for (_, own), (_, following) in pairs:
                    if own.shape == following.shape:
                        following[blank] = own[blank]
                values[field[5:]], values[field] = present, value
            continue
        if (value := fields.read(field, selection, rows)) is not None:
            values[field] = take(value, segments.rows)
            if field == "obs" and shift:
                values["next_obs"] = _shifted(values[field], value, segments)
        for name in selection.names if field in ESSENTIAL else ():
            if uses[name] == 1:
                del table.columns[name]  # Its memory is needed for the next field.
    return values


def _shifted(obs: Any, every_row: Any, segments: boundaries.Segments) -> Any:
    """Each step's `next_obs`: the next step's `obs`, or its episode's final observation."""
    finals, following = leaves(take(every_row, segments.final_rows)), []
    for (path, own), (_, final) in zip(leaves(obs), finals, strict=True):
        shifted = np.roll(own, -1, axis=0)
        shifted[segments.ends] = final
        following.append((path, shifted))
    return nest(following)


def _row_for_row(
    table: Table,
    fields: FieldReader,
    chosen: dict[str, Selection],
    rows: Array,
    options: Options,
    report: Report,
) -> Steps:
    """Rows that no id or flag ties into episodes.

    Without `next_obs`, each is an episode of its own, as in a bandit log. With it, or unless
    `episodic`, they follow each other, and a file's end or a count begun anew is a cut.
    """
    if options.time_limit is not None:
        report.note(f"time_limit was not used: {table.name} has no episode ids and no flags.")
    cut = np.append(np.diff(table.file_of_each_row()[rows]) != 0, False)
    values: dict[str, Any] = {}
    is_counted = False
    for field, selection in chosen.items():
        if (value := fields.read(field, selection, rows)) is not None:
            ordering = field in ORDERING and selection.names[0].lower() not in chosen
            values[selection.names[0].lower() if ordering else field] = value = take(value, rows)
            if field == "step" and np.ndim(value) == 1:
                restarts = (value[1:] < value[:-1]) & (value[1:] == value.min())
                cut[:-1] |= restarts
                is_counted = restarts.any() and (cut[:-1] | (value[1:] > value[:-1])).all()
    checks.refuse_text(table, fields.texts, values, options)
    if not values:
        raise FormatError(f"{table.name} has no column of numbers.")
    for field in [field for field in values if f"next_{field}" in values]:
        values[field], values[f"next_{field}"] = matched(values[field], values[f"next_{field}"])
    if options.episodic and "next_obs" not in values:
        is_told = options.mapping.given.get("episode") == []
        if not is_told and (is_counted or checks.follow_each_other(values)):
            report.note(
                f"{table.name} has no episode ids and no end flags, so each row became an episode, "
                "though the rows seem to follow each other. Name the ids, as in "
                'columns={"episode": "run"}, or pass episodic=False for one stream. If the rows '
                'are unrelated, pass columns={"episode": None}.'
            )
        report.end("of one row each, as in a bandit log", len(rows))
        values |= {"terminated": np.ones_like(cut), "truncated": np.zeros_like(cut)}
        return Steps(values, np.arange(len(rows)), np.zeros_like(cut), table.name)
    report.end("cut where a file or a count ends", np.count_nonzero(cut))
    report.end("left open")
    return Steps(values, np.cumsum(cut) - cut, cut, table.name)
