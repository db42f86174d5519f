"""Arrays shaped (episodes, time) or (time, environments), brought to a row for each step."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from relive.formats.report import Report
from relive.formats.tables.cells import unlabelled
from relive.formats.tables.columns import Array, Column, Table
from relive.formats.tables.mapping import FLAGS, key_of
from relive.formats.tables.options import Options

_LENGTHS = ("length", "lengths", "episodelength", "episodelengths", "trajlengths", "seqlens")
_MASKS = ("mask", "valid", "isvalid", "filled", "attentionmask")
_ROW_FOR_ROW = 'If each row is one step, pass format="table".'

_Arrays = dict[str | None, list[Array]]


def unfolded(table: Table, options: Options, report: Report) -> Table:
    """`table` itself, unless its actions, rewards and observations share a second axis."""
    roles = {name: options.mapping.role(name) for name in table.columns}
    arrays: _Arrays = defaultdict(list)
    for name, column in table.columns.items():
        role = "flag" if roles[name] in FLAGS else roles[name]
        arrays[role] += [leaf.values for leaf in column.leaves(name).values() if not leaf.fault]
    width = _shared_width(arrays)
    if width < 2 or options.format in ("table", "jsonl"):
        return table
    wide = [f.reshape(len(f), width) != 0 for f in arrays["flag"] if f.size == len(f) * width]
    flags = np.logical_or.reduce(wide) if wide else None
    has_final = bool(arrays["obs"]) and all(obs.shape[1] > width for obs in arrays["obs"])
    time_axis, is_certain = (1, arrays["obs"][0].ndim > 2) if has_final else _time(arrays, flags)
    shape = f"({len(table):,}, {width:,})"
    if flags is None:  # Then the second axis may as well be one of agents, or of objectives.
        marks = [*arrays["flag"], *arrays["step"], *(e for e in arrays["episode"] if _repeats(e))]
        has_marks = any(mark.size == len(mark) for mark in marks)
        if not arrays["obs"] or (has_marks and not is_certain) or (time_axis == 0 and is_certain):
            return table
        by_step = bool(arrays["reward"]) or all(action.ndim > 2 for action in arrays["action"])
        if has_marks and not (has_final and by_step):
            return table
        if not by_step and arrays["obs"][0].ndim == 2:
            return table  # These are plain vectors, which happen to be about equally long.
        if time_axis == 0 or not by_step:
            report.note(
                f"Each row of {table.name} was read as one step, though its arrays all begin with "
                f"the shape {shape}. If those are episodes and time, flatten them, with ids."
            )
            return table
    axes = "(episodes, time)" if time_axis else "(time, environments)"
    report.recognise(f"arrays shaped {axes}")
    if not is_certain:
        report.note(
            f"The arrays of {table.name}, which begin with the shape {shape}, were read as {axes}. "
            f"If it is the other way round, swap those axes. {_ROW_FOR_ROW}"
        )
    if time_axis:
        lengths = _lengths(table, arrays, flags, width, has_final)
        report.leave_out("steps of padding", len(table) * width - int(lengths.sum()))
        if flags is not None and _go_on_after_their_ends(flags, lengths):
            report.note(
                f"Steps follow the end flag in some rows of {table.name}, and were read as new "
                "episodes. If they are padding, add an array 'lengths' or 'mask'."
            )
    else:
        lengths = np.full(width, len(table))
    starts = np.append(0, np.cumsum(lengths)[:-1])
    group = np.repeat(np.arange(len(lengths)), lengths)
    time = np.arange(len(group)) - starts[group]
    rows, places = (group, time) if time_axis else (time, group)

    def unfold(column: Column, role: str | None, later: int = 0) -> Column:
        if column.children is not None:
            children = {key: unfold(child, role, later) for key, child in column.children.items()}
            return replace(Column.nested(children, len(rows)), missing=column.missing[rows])
        values = unlabelled(column).values  # An id for each step was taken for one id of the row.
        if values.shape[1:2] in ((width,), (width + 1,)):
            cells = values[rows, places + later]
            return Column(cells, column.missing[rows], has_nulls=column.has_nulls)
        result = column.repeated(rows)
        if role in FLAGS and time_axis:  # A whole episode's flag is that of its last step.
            result.values[time != (0 if role == "start" else lengths[group] - 1)] = 0
        return result

    columns = {name: unfold(column, roles[name]) for name, column in table.columns.items()}
    if has_final and options.transitions and not arrays["next_obs"]:
        observed = [name for name, role in roles.items() if role == "obs"]
        columns |= {f"next_{name}": unfold(table.columns[name], "obs", 1) for name in observed}
    files = [
        table.where(number) if time_axis else f"{table.name}, environment {number}"
        for number in range(len(lengths))
    ]
    return Table(columns, files, time, "step", starts.tolist(), by_episode=flags is None)


def _shared_width(arrays: _Arrays) -> int:
    """The length of the second axis, which observations may exceed by one; or else 0."""
    widths = {array.shape[1:2] for array in (*arrays["action"], *arrays["reward"])}
    if len(widths) != 1 or widths == {()}:
        return 0
    [(width,)] = widths
    fits = all(obs.shape[1:2] in ((width,), (width + 1,)) for obs in arrays["obs"])
    return int(width) if fits else 0


def _repeats(ids: Array) -> bool:
    return len(np.unique(ids)) < len(ids)


def _time(arrays: _Arrays, flags: Array | None) -> tuple[int, bool]:
    """Which of the first two axes is time, and whether the data proves it."""
    obs = arrays["obs"][0] if arrays["obs"] else np.zeros((1, 1))
    if arrays["next_obs"] and (following := arrays["next_obs"][0]).shape == obs.shape:
        down, across = following[:-1] == obs[1:], following[:, :-1] == obs[:, 1:]
        if down.size and down.mean() != across.mean():
            return int(across.mean() > down.mean()), True
    if flags is not None and flags[:, -1].all() != flags[-1].all():
        return int(flags[:, -1].all()), True
    corner = np.nan_to_num(obs[:64, :64].reshape(*obs[:64, :64].shape[:2], -1)[..., :256] * 1.0)
    if len(corner) == 1:
        return 1, False
    down, across = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    return int(2 * down >= across), False  # Observations change little from step to step.


def _lengths(
    table: Table, arrays: _Arrays, flags: Array | None, width: int, has_final: bool
) -> Array:
    """How many steps each episode has before its padding."""
    at_rest = _is_zero([*arrays["action"], *arrays["reward"]])
    for name, column in table.columns.items():
        given = column.values
        if key_of(name) in _LENGTHS and given.ndim == 1 and np.isin(given, range(width + 1)).all():
            return given.astype(np.int64)
        is_mask = key_of(name) in _MASKS and given.size == at_rest.size
        if is_mask and (_ending(masked := given.reshape(-1, width) == 0) == masked).all():
            return np.asarray(np.count_nonzero(~masked, axis=1))
    padding = np.zeros_like(at_rest)
    if arrays["obs"]:
        padding = _ending(at_rest & _is_zero([obs[:, int(has_final) :] for obs in arrays["obs"]]))
    if flags is not None:
        after = np.cumsum(flags, axis=1) > flags
        rest = _ending(flags) | _ending(at_rest & ~flags)
        padding = after & (rest | ~after).all(axis=1, keepdims=True) | padding & ~flags
    return np.asarray(np.count_nonzero(~_ending(padding), axis=1))


def _go_on_after_their_ends(flags: Array, lengths: Array) -> bool:
    """Whether no row has two ends, as environments would, yet some keep steps after their one."""
    ends = np.count_nonzero(flags & (np.arange(flags.shape[1]) < lengths[:, None]), axis=1)
    return bool(ends.max() == 1 and (flags.argmax(axis=1) + 1 < lengths)[ends == 1].any())


def _is_zero(arrays: list[Array]) -> Array:
    """The steps in which all of these hold nothing but 0 or NaN."""
    filled = [((a != 0) & (a == a)).reshape(*a.shape[:2], -1).any(axis=2) for a in arrays]
    empty: Array = ~np.logical_or.reduce(filled)
    return empty


def _ending(marks: Array) -> Array:
    """The marks in each row that run on to its end."""
    return np.logical_and.accumulate(marks[:, ::-1], axis=1)[:, ::-1]
