"""The pages of an `EpisodeStore`. They look up, and never draw, so no use is counted."""

import json
from collections import Counter
from typing import Any

from flask import Blueprint, Response, abort, g, render_template, request

from relive.episodes import Episode, EpisodeStore
from relive.errors import ArgumentError, FilterError
from relive.formats import to_plain
from relive.viewer import _charts
from relive.viewer._store import comparison, groups, images, search, statistics, tools, transcript
from relive.viewer._urls import (
    Page,
    both,
    episodes_link,
    label,
    label_text,
    pinned,
    sorting,
    tag_name,
    value_link,
)

TABS = {"/": "Overview", "/episodes": "Episodes", "/groups": "Groups", "/tools": "Tools"}
ROWS_PER_PAGE = 50
VALUES_PER_PAGE = 12
TURNS_PER_PAGE = 200
ATTEMPTS_PER_PAGE = 32
MOST_TAG_COLUMNS = 4
_FIELDS = ("task", "version", "group", "success", "length", "uses")
_FIGURES = ("count", "success_rate", "mean_reward", "mean_length")

blueprint = Blueprint("store", __name__)


def _store() -> EpisodeStore:
    store: EpisodeStore = g.container
    return store


def _filter_box() -> str:
    return request.args.get("where", "").strip()


def _where() -> str:
    """The filter and the words to search for, as one filter."""
    return search.with_words(_filter_box(), request.args.get("q", ""))


@blueprint.context_processor
def shared_names() -> dict[str, Any]:
    where = _where()
    return {
        "where": where,
        "marks": search.marks(where),
        "tag_name": tag_name,
        "value_link": value_link,
        "group_link": _group_link,
        "narrowed": lambda test: episodes_link(both(where, f"({test})")),
    }


def _group_link(name: str, key: Any, where: str = "") -> str:
    return groups.address(_store(), name, key, where)


@blueprint.before_request
def explain_emptiness() -> str | None:
    if request.path in TABS and not len(_store()):
        return render_template("store_empty.html")
    return None


@blueprint.before_request
def explain_mistake_in_filter() -> tuple[str, int] | None:
    """A misspelt name is one too: the store's own warning would go to the terminal."""
    try:
        _store().iterate(_filter_box(), strict=True)
    except FilterError as mistake:
        return _render("store_page.html", mistake=str(mistake)), 400
    return None


@blueprint.errorhandler(ArgumentError)
@blueprint.errorhandler(FilterError)
def explain_mistake_in_address(error: Exception) -> tuple[str, int]:
    return render_template("error.html", title="Bad Request", message=str(error)), 400


def _render(template: str, **values: Any) -> str:
    return render_template(template, tags=list(map(tag_name, _store().tag_names())), **values)


@blueprint.get("/")
def overview() -> str:
    store, where, by = _store(), _where(), request.args.get("by") or "task"
    versions = store.stats("version", both(where, "finished"))
    totals = statistics.totals(store, where, versions)
    versions.pop(None, None)
    sort, problem = sorting(("value", *_FIGURES), "value"), None
    try:
        table = statistics.breakdown(store, by, where, totals)
    except ArgumentError as error:  # a tag that holds lists or dicts
        table, problem = {}, str(error)
    page, group_count = Page.requested(VALUES_PER_PAGE, len(table)), store.count_groups(where)
    return _render(
        "store_overview.html",
        totals=totals,
        tests=statistics,
        groups=group_count,
        informative=group_count and store.count_groups(where, informative=True),
        health=None if where else statistics.health(store),
        versions=list(versions),
        reward_chart=_by_version(versions, "mean_reward"),
        success_chart=_by_version(versions, "success_rate", shares=True),
        by=by,
        fields=_FIELDS,
        rows=statistics.in_order(table, sort)[page.rows],
        apart=[name for name in ("unrewarded", "open") if any(name in s for s in table.values())],
        page=page,
        sort=sort,
        problem=problem,
    )


def _by_version(
    versions: statistics.Table, figure: str, shares: bool = False
) -> _charts.Chart | None:
    values = [stats[figure] for stats in versions.values()]
    return _charts.lines(list(versions), [values], shares=shares)


@blueprint.get("/episodes")
def episodes() -> str:
    store, where, sort = _store(), _where(), request.args.get("sort") or "-created"
    page = Page.requested(ROWS_PER_PAGE, store.count(where))
    found = store.query(where, order_by=sort, limit=page.size, offset=page.start)
    optional = ("group", "version", "quality")
    tags = Counter(tag for e in found for tag, value in e.tags.items() if _is_short(value))
    return _render(
        "store_episodes.html",
        episodes=found,
        matches=search.matches(store, found, where),
        page=page,
        sort=sort,
        optional=[name for name in optional if any(getattr(e, name) is not None for e in found)],
        tag_columns=[tag for tag, _ in tags.most_common(MOST_TAG_COLUMNS)],
    )


def _episode(part: str = "id") -> Episode:
    episode = _store().get(label(part))
    if episode is None:
        abort(404, f"The store has no episode {label(part)!r:.80}. It may have been evicted.")
    return episode


@blueprint.get("/episode")
def episode() -> str:
    """The transcript, on the page that has the turn `at`."""
    episode, at = _episode(), request.args.get("at")
    turns, tags = transcript.of(episode), images.with_images(episode.tags, episode, "tags")
    keys = ([part.key for part in transcript.with_results([turn])] for turn in turns)
    place = next((place for place, found in enumerate(keys) if at in found), 0)
    page = Page.requested(TURNS_PER_PAGE, len(turns), showing=place)
    short = {name: value for name, value in tags.items() if _is_short(value)}
    return render_template(
        "store_episode.html",
        episode=episode,
        group=groups.identity(episode),
        short_tags=short,
        long_tags=[transcript.passage(name, tags[name]) for name in tags if name not in short],
        turns=turns[page.rows],
        page=page,
    )


def _is_short(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 80)


@blueprint.get("/episode.json")
def episode_as_json() -> Response:
    return Response(
        json.dumps(to_plain(_episode().to_dict()), indent=2),
        mimetype="application/json",
        headers={"Content-Disposition": "attachment; filename=episode.json"},
    )


@blueprint.get("/image")
def image() -> Response:
    found = images.file_at(_episode(), request.args.get("path", ""))
    if found is None:
        abort(404, "The episode holds no image there.")
    return Response(found[0], mimetype=found[1])


@blueprint.get("/tools")
def tool_table() -> str:
    store, where = _store(), _where()
    sort = sorting(("value", "calls", "count", "success_rate"), "-calls")
    every = request.args.get("scan") == "all"
    read, table = tools.usage(store.iterate(where) if every else tools.newest(store, where))
    page = Page.requested(ROWS_PER_PAGE, len(table))
    return _render(
        "store_tools.html",
        read=read,
        unread=not every and bool(store.query(where, limit=1, offset=tools.MOST_EPISODES)),
        rows=statistics.in_order(table, sort)[page.rows],
        page=page,
        sort=sort,
    )


@blueprint.get("/groups")
def group_table() -> str:
    informative = bool(request.args.get("informative"))
    found, page = groups.listed(_store(), _where(), informative)
    return _render("store_groups.html", groups=found, page=page, informative=informative)


@blueprint.get("/group")
def group() -> str:
    store, name = _store(), "task" if "task" in request.args else "group"
    name, key = groups.identity(_episode("of")) if "of" in request.args else (name, label(name))
    members = groups.members(name, key, _where())
    pair = _pair(members, (name, key))
    if not pair:
        abort(404, f"No episode is in the group {key!r:.80}. They may have been evicted.")
    pinned().update(zip("ab", (label_text(episode.id) for episode in pair), strict=False))
    summary = groups.summary(store, name, key, _where())
    page = Page.requested(ATTEMPTS_PER_PAGE, store.count(members))
    order = ["-finished", "-reward", "-success", "created"]
    attempts = store.query(members, order_by=order, limit=page.size, offset=page.start)
    left, right = transcript.of(pair[0]), transcript.of(pair[-1])
    shared, rows = comparison.compare(left, right)
    return render_template(
        "store_group.html",
        summary=summary,
        table=episodes_link(members),
        advantages=summary.advantages(),
        attempts=[(e, comparison.first_other_call(transcript.of(e), left)) for e in attempts],
        page=page,
        pair=pair,
        shared=shared,
        rows=rows,
        turn_page=Page.requested(TURNS_PER_PAGE, len(rows), "turns"),
    )


def _pair(members: str, group: tuple[str, Any]) -> list[Episode]:
    """The attempts `a` and `b`, which by default are the best and the worst."""
    picked = {side: _episode(side) for side in "ab" if request.args.get(side)}
    if any(groups.identity(episode) != group for episode in picked.values()):
        abort(404, "That attempt is not in this group.")
    if len(picked) == 2 and picked["a"].id != picked["b"].id:
        return list(picked.values())
    pair = groups.best_and_worst(_store(), members, next(iter(picked.values()), None))
    return pair[::-1] if picked.keys() == {"b"} else pair
