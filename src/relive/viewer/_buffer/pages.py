"""The pages of a `ReplayBuffer`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flask import Blueprint, abort, g, render_template, request

from relive._tensors import Array
from relive.errors import IdError
from relive.steps import Field, ReplayBuffer
from relive.viewer import _charts, _text
from relive.viewer._buffer import scans
from relive.viewer._buffer.frames import Frame, ImageLayout, frame_of, layout_of
from relive.viewer._buffer.scans import ENDINGS
from relive.viewer._urls import Page, pinned, sorting, whole

TABS = {"/": "Overview", "/episodes": "Episodes"}
ROWS_PER_PAGE = 50
MOST_STEPS_PLOTTED = 5000
MOST_BYTES_PLOTTED = 64 << 20
MOST_EXACT_POINTS = 1000
MOST_VALUES_SHOWN = 128
MOST_CHARACTERS_SHOWN = 10_000
CHARTS_PER_PAGE = 12
_CHARTED_FIRST = ("obs", "observation", "state", "action", "reward")
_FLAGS = ("terminated", "truncated", "done")

blueprint = Blueprint("buffer", __name__)


def _buffer() -> ReplayBuffer:
    buffer: ReplayBuffer = g.container
    return buffer


@blueprint.context_processor
def shared_names() -> dict[str, Any]:
    reward = _buffer().fields.get("reward")
    width = math.prod(reward.shape or ()) if reward else 1
    return {"reward_note": f"mean of {width} components" if width > 1 else ""}


@blueprint.before_request
def explain_emptiness() -> str | None:
    if request.path in TABS and not len(_buffer()):
        return render_template("buffer_empty.html")
    return None


@blueprint.errorhandler(IdError)
def explain_eviction(error: IdError) -> tuple[str, int]:
    return render_template("error.html", title="Not in the buffer", message=str(error)), 404


@blueprint.get("/")
def overview() -> str:
    buffer = _buffer()
    table, priorities = scans.episode_table(buffer), scans.priorities(buffer)
    x, lengths = table.first_id[table.whole], table.length[table.whole]
    returns = None if table.total_reward is None else table.total_reward[table.whole]
    with np.errstate(all="ignore"):
        mean_return = returns.mean() if returns is not None and len(x) else None
    return render_template(
        "buffer_overview.html",
        buffer=buffer,
        steps=len(buffer),
        episodes=len(x),
        parts=len(table.first_id) - len(x),
        mean_length=lengths.mean() if len(x) else None,
        mean_return=mean_return,
        return_chart=None if returns is None else _charts.lines(x, [returns]),
        length_chart=_charts.lines(x, [lengths]),
        endings=dict(zip(ENDINGS, np.bincount(table.ending, minlength=4).tolist(), strict=True)),
        time_outs=_likely_time_outs(lengths, table.ending[table.whole]),
        priorities=_spread_of(priorities),
        memory=buffer.nbytes_by_field,
        nbytes=buffer.nbytes,
        fields=_field_rows(buffer),
        metadata=_text.spelled_out(dict(buffer.metadata)) if buffer.metadata else None,
    )


def _likely_time_outs(lengths: Array, endings: Array) -> tuple[int, int] | None:
    """How many episodes terminate at what looks like a time limit, and that limit.

    Where nothing is truncated, it shows as far more episodes of the greatest length than the next.
    """
    values, counts = np.unique(lengths[endings == ENDINGS.index("terminated")], return_counts=True)
    if len(values) < 2 or ENDINGS.index("truncated") in endings or counts[-1] < 5 * counts[-2]:
        return None
    return int(counts[-1]), int(values[-1])


def _spread_of(priorities: Array | None) -> dict[str, Any] | None:
    if priorities is None or not len(priorities):
        return None
    ordered = np.sort(priorities)
    places = {"least": 0, "median": 0.5, "99th percentile": 0.99, "greatest": 1}
    quantiles = {name: ordered[round(q * (len(ordered) - 1))] for name, q in places.items()}
    return {"chart": _charts.histogram(ordered), "quantiles": quantiles}


def _field_rows(buffer: ReplayBuffer) -> list[tuple[str, Field, scans.Range]]:
    ranges = scans.ranges(buffer, every_step=request.args.get("scan") == "all")
    fields = buffer.fields
    return [(name, fields[name], found) for name, found in ranges.items()]


@blueprint.get("/episodes")
def episodes() -> str:
    table = scans.episode_table(_buffer())
    keys = {"episode": table.first_id, "length": table.length, "ending": table.ending}
    if table.total_reward is not None:
        keys["return"] = table.total_reward
    sort, ending = sorting(keys, "-episode"), request.args.get("ending")
    if ending and ending not in ENDINGS:
        abort(400, f"'ending' must be one of {', '.join(ENDINGS)}, not {ending!r:.60}.")
    order = np.argsort(keys[sort.removeprefix("-")], kind="stable")[:: -1 if sort[0] == "-" else 1]
    if sort.endswith("return"):  # The return of a part is no match for that of a whole.
        order = order[np.argsort(~table.whole[order], kind="stable")]
    if ending:
        order = order[table.ending[order] == ENDINGS.index(ending)]
    page = Page.requested(ROWS_PER_PAGE, len(order))
    return render_template(
        "buffer_episodes.html",
        table=table,
        rows=order[page.rows],
        page=page,
        sort=sort,
        endings=[(name, name) for name in ENDINGS],
        ending=ending or None,
    )


@dataclass(frozen=True)
class Plot:
    """The chart of some components of one array."""

    name: str
    components: range
    width: int
    chart: _charts.Chart | None
    not_finite: int


@blueprint.get("/episode")
def episode() -> str:
    """The episode around one step. A long one is shown a stretch at a time."""
    buffer, wanted = _buffer(), whole("step")
    fields = _shown_fields(buffer)
    layouts, names = _layouts(fields), _charted(fields)
    page = Page.requested(CHARTS_PER_PAGE, len(names))
    plotted = {name: fields[name] for name in names[page.rows]}
    most = MOST_BYTES_PLOTTED // max(scans.step_bytes(plotted.values()), 1)
    stretch = max(2, min(MOST_STEPS_PLOTTED, most))

    def surroundings(step_id: int) -> tuple["Step", Array, Array]:
        step = _step(buffer, step_id)
        start = step.index - step.index % stretch
        around = np.arange(start - 1, min(start + stretch, step.length) + 1)
        return step, around, buffer.shift(step_id, around - step.index)

    step, around, ids = scans.at_or_after(buffer, wanted, whole("episode", wanted), surroundings)
    pinned()["episode"] = step.episode
    held = np.flatnonzero(ids[1:-1] >= 0) + 1
    read, arrays = scans.read_whole(buffer, ids[held], plotted)
    indexes = around[np.isin(ids, read)]
    return render_template(
        "buffer_episode.html",
        step=step,
        wanted=wanted,
        ids=ids[held].tolist(),
        indexes=around[held].tolist(),
        earlier=ids[0],
        later=ids[-1],
        beheaded=step.episode not in buffer,
        stacks={
            name: (layout.planes, _plane(f"plane.{name}", layout))
            for name, layout in layouts.items()
            if layout.planes > 1
        },
        plots=[_plot(name, indexes, values) for name, values in arrays.items()],
        page=page,
        fps=buffer.metadata.get("fps"),
    )


def _shown_fields(buffer: ReplayBuffer) -> dict[str, Field]:
    """The arrays to play and to chart. `next_x` and the end flags add nothing there."""
    fields = buffer.fields
    skipped = {*_FLAGS, *(f"next_{name}" for name in fields)}
    return {name: field for name, field in fields.items() if name not in skipped}


def _layouts(fields: dict[str, Field]) -> dict[str, ImageLayout]:
    return {name: layout for name, field in fields.items() if (layout := layout_of(field))}


def _charted(fields: dict[str, Field]) -> list[str]:
    names = [
        name
        for name, field in fields.items()
        if not (layout_of(field) or scans.is_text(field) or 0 in (field.shape or ()))
    ]
    return sorted(names, key=lambda name: name.partition(".")[0] not in _CHARTED_FIRST)


def _plane(name: str, layout: ImageLayout) -> int:
    """The frame of a stack that the address asks for, else the newest."""
    return min(whole(name, layout.planes), layout.planes - 1)


def _plot(name: str, indexes: Array, values: Array) -> Plot:
    values = values.reshape(len(indexes), -1)
    width = values.shape[1]
    first = min(whole(f"from.{name}", 0), width - 1)
    components = range(first, min(first + _charts.MOST_SERIES, width))
    series = [values[:, component] for component in components]
    chart = _charts.lines(indexes, series, most_points=MOST_EXACT_POINTS)
    return Plot(name, components, width, chart, int((~np.isfinite(values)).sum()))


@dataclass(frozen=True)
class Step:
    """What the player shows of one step. Its frames come with it, and so outlast it."""

    id: int
    episode: int
    index: int
    length: int
    priority: float | None
    frames: dict[str, Frame]
    arrays: dict[str, Array]

    def texts(self) -> Iterator[tuple[str, str]]:
        for name, array in self.arrays.items():
            if array.dtype.kind == "O":
                yield name, _text.clipped("\n".join(array.flat), MOST_CHARACTERS_SHOWN)

    def values(self) -> Iterator[tuple[str, str, bool]]:
        for name, array in self.arrays.items():
            if array.dtype.kind != "O":
                yield name, _text.numbers(array, MOST_VALUES_SHOWN), not np.isfinite(array).all()


def _step(buffer: ReplayBuffer, step_id: int) -> Step:
    ids = np.array([step_id])
    episode, index, remaining = (int(part[0]) for part in buffer.locate(ids))
    priority = buffer.priorities(ids)[0] if scans.is_prioritized(buffer) else None
    frames = {
        name: frame_of(buffer, step_id, name, layout, _plane(f"plane.{name}", layout))
        for name, layout in _layouts(_shown_fields(buffer)).items()
    }
    names = [name for name, field in buffer.fields.items() if not layout_of(field)]
    arrays = {name: array[0, ...] for name, array in scans.read(buffer, ids, names).items()}
    return Step(step_id, episode, index, index + remaining + 1, priority, frames, arrays)


@blueprint.get("/step")
def step() -> str:
    """The part of an episode's page that follows the slider."""
    buffer, wanted = _buffer(), whole("id")
    found = scans.at_or_after(buffer, wanted, whole("episode", wanted), partial(_step, buffer))
    return render_template("buffer_step.html", step=found, wanted=wanted)
