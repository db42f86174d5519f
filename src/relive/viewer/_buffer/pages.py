"""The pages of a `ReplayBuffer`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flask import Blueprint, Response, abort, g, render_template, request
from werkzeug.exceptions import NotFound

from relive._tensors import Array
from relive.errors import IdError
from relive.steps import Field, ReplayBuffer
from relive.viewer import _charts, _text
from relive.viewer._buffer import scans
from relive.viewer._buffer.frames import ImageLayout, layout_of
from relive.viewer._buffer.scans import ENDINGS
from relive.viewer._urls import Page, whole

TABS = {"/": "Overview", "/episodes": "Episodes"}
ROWS_PER_PAGE = 50
MOST_STEPS_PLOTTED = 5000
MOST_BYTES_PLOTTED = 64 << 20
MOST_EXACT_POINTS = 1000
CHARTS_PER_PAGE = 12
_FLAGS = ("terminated", "truncated", "done")

blueprint = Blueprint("buffer", __name__)


def _buffer() -> ReplayBuffer:
    buffer: ReplayBuffer = g.container
    return buffer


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
        mean_length=lengths.mean() if len(x) else None,
        mean_return=mean_return,
        return_chart=None if returns is None else _charts.lines(x, [returns]),
        length_chart=_charts.lines(x, [lengths]),
        endings=dict(zip(ENDINGS, np.bincount(table.ending, minlength=4).tolist(), strict=True)),
        priorities=_spread_of(priorities),
        memory=buffer.nbytes_by_field,
        nbytes=buffer.nbytes,
        fields=_field_rows(buffer),
        metadata=_text.spelled_out(dict(buffer.metadata)) if buffer.metadata else None,
    )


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
    sort, ending = request.args.get("sort") or "-episode", request.args.get("ending")
    if sort.removeprefix("-") not in keys:
        abort(400, f"'sort' must be one of {', '.join(keys)}, not {sort!r:.60}.")
    if ending and ending not in ENDINGS:
        abort(400, f"'ending' must be one of {', '.join(ENDINGS)}, not {ending!r:.60}.")
    order = np.argsort(keys[sort.removeprefix("-")], kind="stable")[:: -1 if sort[0] == "-" else 1]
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
    buffer, step_id = _buffer(), whole("step")
    first_id, index, remaining = (int(part[0]) for part in buffer.locate([step_id]))
    held = scans.columns(buffer)
    pictures, names = _pictures_and_curves(held)
    page = Page.requested(CHARTS_PER_PAGE, len(names))
    tops = [top for top in held if held[top].keys() & names[page.rows]]
    row_bytes = sum(scans.step_bytes(held[top]) for top in tops)

    stretch = max(2, min(MOST_STEPS_PLOTTED, MOST_BYTES_PLOTTED // max(row_bytes, 1)))
    start, length = index - index % stretch, index + remaining + 1
    around = np.arange(start - 1, min(start + stretch, length) + 1)
    neighbours = buffer.shift(step_id, around - index)
    inner = neighbours[1:-1]
    ids, arrays = scans.read_whole(buffer, inner[inner >= 0], tops, row_bytes)
    if step_id not in ids:
        raise IdError(f"Step {step_id} has just left the buffer.")
    indexes = around[1:-1][np.isin(inner, ids)]
    return render_template(
        "buffer_episode.html",
        first_id=first_id,
        index=index,
        length=length,
        ids=ids.tolist(),
        indexes=indexes.tolist(),
        earlier=neighbours[0],
        later=neighbours[-1],
        beheaded=first_id not in buffer,
        pictures=pictures,
        planes={name: _plane(f"plane.{name}", picture) for name, picture in pictures.items()},
        plots=[_plot(name, indexes, arrays[name]) for name in names[page.rows]],
        page=page,
        **_values_of(buffer, step_id),
    )


def _pictures_and_curves(
    held: dict[str, dict[str, Field]],
) -> tuple[dict[str, ImageLayout], list[str]]:
    """The arrays to show as images, and those to plot. `next_x` and the end flags add nothing."""
    skipped = {*_FLAGS, *(f"next_{top}" for top in held)}
    fields = {name: held[top][name] for top in held if top not in skipped for name in held[top]}
    pictures = {name: picture for name in fields if (picture := layout_of(fields[name]))}
    filled = [name for name in fields if 0 not in (fields[name].shape or ())]
    return pictures, [name for name in filled if name not in pictures]


def _plane(name: str, picture: ImageLayout) -> int:
    """The frame of a stack that the address asks for, else the newest."""
    return min(whole(name, picture.planes), picture.planes - 1)


def _plot(name: str, indexes: Array, values: Array) -> Plot:
    values = values.reshape(len(indexes), -1)
    width = values.shape[1]
    first = min(whole(f"from.{name}", 0), width - 1)
    components = range(first, min(first + _charts.MOST_SERIES, width))
    series = [values[:, component] for component in components]
    chart = _charts.lines(indexes, series, most_points=MOST_EXACT_POINTS)
    return Plot(name, components, width, chart, int((~np.isfinite(values)).sum()))


@blueprint.get("/step")
def step() -> str:
    """The part of an episode's page that follows the slider."""
    return render_template("buffer_step.html", **_values_of(_buffer(), whole("id")))


def _values_of(buffer: ReplayBuffer, step_id: int) -> dict[str, Any]:
    arrays = scans.leaves(buffer.get([step_id]))
    values = [
        (name, _text.numbers(array[0]), not np.isfinite(array).all())
        for name, array in arrays.items()
    ]
    priority = buffer.priorities([step_id])[0] if scans.is_prioritized(buffer) else None
    return {"step_id": step_id, "values": values, "priority": priority}


@blueprint.get("/frame.png")
def frame() -> Response:
    buffer, name = _buffer(), request.args.get("field", "")
    for top, fields in scans.columns(buffer).items():
        if name in fields and (picture := layout_of(fields[name])):
            array = scans.leaves(buffer.get([whole("id")], fields=[top]))[name][0]
            return Response(picture.png(array, _plane("plane", picture)), mimetype="image/png")
    raise NotFound(f"The buffer has no image field named {name!r:.60}.")
