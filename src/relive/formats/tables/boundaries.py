"""Putting a table's rows in order, and deciding which are steps and where episodes end."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relive.formats.files.sources import natural_order
from relive.formats.report import Report
from relive.formats.tables.columns import Array, Column, Table, all_different

UNNUMBERED = np.iinfo(np.int64).max
"""The step number of a final observation that has none, so that it sorts last."""


@dataclass
class Markers:
    """What a table says about its episodes. Each array has an entry for every row of the table."""

    rows: Array
    """The rows that are not blank."""
    episode: Column | None
    stream: Column | None
    step: Array | None
    flags: dict[str, Array]
    idle: Array
    """Rows with no action, which can only hold an episode's final observation."""
    last: Array | None
    """Rows that a column marks as their episode's last, however it ended."""
    by_order: bool
    """Whether only the order of the rows shows which follows which, and no `next_obs` does."""
    needs_successor: bool
    """Whether a row's `next_obs` is to be the next row's `obs`."""


class Segments(NamedTuple):
    """Each step's row and flags, and for each episode the row of its final observation."""

    rows: Array
    terminated: Array
    truncated: Array
    final_rows: Array

    @property
    def ends(self) -> Array:
        return self.terminated | self.truncated


def segment(
    table: Table, markers: Markers, time_limit: int | None, episodic: bool, report: Report
) -> Segments:
    rows, last = _in_order(table, markers, report)
    flags, idle = {name: values[rows] for name, values in markers.flags.items()}, markers.idle[rows]
    nowhere = np.zeros(len(rows), bool)
    last |= _next(flags.pop("start", nowhere))
    if markers.last is not None:
        last |= markers.last[rows]
    gaps = nowhere

    done, truncated = flags.get("done", nowhere), flags.get("truncated", nowhere)
    terminated = flags.get("terminated", done & ~truncated)
    truncated = truncated | (done & ~terminated)
    if table.by_episode or markers.episode is not None or markers.last is not None:
        restarts = nowhere if markers.step is None else _restarts(markers.step[rows])
        ends = last | restarts | _next(idle) | idle
        early = _early_flags(table, rows, terminated | truncated, ends, report)
        terminated, truncated = terminated & ~early, truncated & ~early
    flagged = terminated | truncated
    if markers.step is not None:
        step = markers.step[rows]
        if markers.by_order and markers.episode is None:
            _refuse_interleaved(table, rows, step, last | flagged | idle)
        last |= _restarts(step)
        if markers.by_order:
            gaps = _gaps(table, rows, step, last | flagged, report)
            last |= gaps

    # A row with only the final observation may stand after the flag, or carry it.
    final = idle & (last | flagged | _previous(flagged & ~last))
    leads = _next(final) & ~last & ~final
    terminated = (terminated | _previous(terminated & leads)) & ~leads
    truncated = (truncated | _previous(truncated & leads)) & ~leads
    ends = (last | flagged | final) & ~leads

    if time_limit is not None and "truncated" not in flags:
        if flags and markers.episode is None:
            ends |= (_counts(ends) % time_limit == 0) & ~leads
        if "terminated" not in flags or "done" not in flags:
            terminated &= _counts(ends) - final < time_limit

    dropped = final | (ends & ~terminated & markers.needs_successor)
    if not flags:
        at_limit = nowhere if time_limit is None else _counts(ends) - dropped >= time_limit
        terminated = ends & ~gaps & ~at_limit & episodic
    truncated |= ends & ~terminated
    alone = dropped & np.append(True, ends[:-1])
    report.leave_out("episodes of one row", int(np.count_nonzero(alone)))

    inherits = _next(dropped) & ~ends
    terminated, truncated = (np.where(inherits, _next(f), f) for f in (terminated, truncated))
    kept = ~dropped
    return Segments(rows[kept], terminated[kept], truncated[kept], rows[ends & ~alone])


def _next(values: Array) -> Array:
    return np.append(values[1:], False)


def _previous(values: Array) -> Array:
    return np.append(False, values[:-1])


def _changes(values: Array) -> Array:
    """Where the next value is another, or there is none."""
    return np.append(values[1:] != values[:-1], True)


def _restarts(step: Array) -> Array:
    return np.append(step[1:] <= step[:-1], True)


def _early_flags(table: Table, rows: Array, flagged: Array, ends: Array, report: Report) -> Array:
    """The flags to pass over, among those that come before the `ends` that the file gives.

    Where each runs on to such an end, it is one flag that was repeated. Otherwise the ids may be
    those of something longer than an episode, and the flags count.
    """
    early = flagged & ~ends
    if not early.any():
        return early
    where = f"{np.count_nonzero(early):,} rows, first at {table.where(rows[early.argmax()])}"
    is_repeated = _next(flagged)[early].all() and not flagged.all()
    if is_repeated or table.by_episode:
        report.note(
            f"An end flag comes before its episode's last row in {where}. Each episode was kept "
            "whole, and ends as its last row says."
        )
        return early
    report.note(
        f"An end flag comes before its episode's last row in {where}. Each starts a new episode. "
        'If it should not, leave the flag out, as in columns={"done": None}.'
    )
    return np.zeros_like(early)


def _counts(ends: Array) -> Array:
    """Each row's place in its episode, from 1."""
    starts = np.append(0, np.flatnonzero(ends[:-1]) + 1)
    counts = np.arange(1, len(ends) + 1)
    counts -= np.repeat(starts, np.diff(starts, append=len(ends)))
    return counts


def _refuse_interleaved(table: Table, rows: Array, step: Array, ends: Array) -> None:
    """Without ids, a count that goes back, and not to its start, is another episode's."""
    back = (step[1:] <= step[:-1]) & (step[1:] > step.min()) & ~ends[:-1]
    if back.any():
        at = back.argmax()
        raise table.error(
            rows[at + 1],
            f"step {step[at + 1]} follows step {step[at]} with no end between them, so the rows of "
            'several episodes seem to be mixed. Name their ids, as in columns={"episode": "user"}.',
        )


def _gaps(table: Table, rows: Array, step: Array, ends: Array, report: Report) -> Array:
    """The rows after which some are absent, where steps are counted, and not merely ordered."""
    ends = ends | _next(step >= UNNUMBERED)
    with np.errstate(invalid="ignore"):
        strides = np.ediff1d(step, 0)
    within = strides[~ends]
    if not len(within) or within.min() == within.max() or (step != np.round(step)).any():
        return np.zeros(len(rows), bool)
    usual = within.min()
    counted = 2 * np.count_nonzero(within == usual) >= len(within) and not (within % usual).any()
    gaps: Array = (strides > usual) & ~ends & counted
    if gaps.any():
        report.note(
            f"Steps are absent in {np.count_nonzero(gaps):,} places, first after "
            f"{table.where(rows[gaps.argmax()])}. Each gap truncates its episode."
        )
    return gaps


def _in_order(table: Table, markers: Markers, report: Report) -> tuple[Array, Array]:
    """The rows episode by episode, and which of them is the last with its ids.

    Episodes keep the file's order where no row has to move, and else go by their ids.
    """
    rows = markers.rows
    files = table.file_of_each_row()
    ids = [column for column in (markers.episode, markers.stream) if column is not None]
    key = ids[0].values if ids else np.zeros(len(table), np.int64)
    for column in ids[1:]:
        key = key * len(column.labels or ()) + column.values
    apart = key if len(table.files) == 1 else _dense(key) * len(table.files) + files
    if len(table.files) > 1 and markers.episode is not None and _are_shards(markers, key, files):
        files, apart = files * 0, key

    given, step = apart[rows], markers.step
    changes = _changes(given)
    rising = step is None or (changes[:-1] | (step[rows][1:] > step[rows][:-1])).all()
    if rising and all_different(given[changes]):
        return rows, changes

    if step is None and markers.episode is not None and markers.stream is None:
        report.note(
            f"The episodes of {table.name} are mixed, and no column numbers their steps, so each "
            'keeps the order of the file. If that is wrong, pass columns={"step": "its_name"}.'
        )
    keys = [_ranks(column.labels or []).take(column.values) for column in ids]
    keys = [files, *keys] if apart is not key or not ids else keys
    moved = _sorted(rows, keys, step)
    last = _changes(apart.take(moved))
    if step is not None and (clashes := ~last & ~_changes(step.take(moved))).any():
        if markers.episode is not None:
            first, second = moved[clashes.argmax() :][:2]
            label = (markers.episode.labels or [])[markers.episode.values[first]]
            raise table.error(
                second,
                f"episode {label!r} has step "
                f"{step[first]} already, at {table.where(first)}. Delete one of the rows, or "
                "use columns= to choose the episode, the step, or a stream such as an agent's id.",
            )
        moved = _sorted(rows, keys, None)  # The count begins anew with each episode.
    return moved, last


def _are_shards(markers: Markers, key: Array, files: Array) -> bool:
    """Whether the files share their episodes. Separate logs reuse ids, from the first one on."""
    if markers.step is not None:
        rows = _sorted(markers.rows, [key], markers.step)
        return bool((_changes(key[rows]) | _changes(markers.step[rows])).all())
    key, files = key[markers.rows], files[markers.rows]
    begins_anew = ((key == key[0]) & (files != files[0])).any()
    return not begins_anew and all_different(key[_changes(key)])


def _dense(key: Array) -> Array:
    return np.unique(key, return_inverse=True)[1]


def _sorted(rows: Array, keys: list[Array], step: Array | None) -> Array:
    """Ascending `rows`, in the order of `keys` and then of `step`. Equal ones keep their order."""
    columns = keys if step is None else [*keys, step]
    return rows[np.lexsort([column[rows] for column in reversed(columns)])]


def _ranks(labels: list[str]) -> Array:
    try:
        order = np.argsort(np.array(labels, np.float64), kind="stable")
    except ValueError:
        order = np.array(sorted(range(len(labels)), key=lambda i: natural_order(labels[i])))
    return np.argsort(order)
