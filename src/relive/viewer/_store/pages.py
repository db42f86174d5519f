"""The pages of an `EpisodeStore`. They look up, and never draw, so no use is counted."""

import json
from collections import Counter
from typing import Any

from flask import Blueprint, Response, abort, g, render_template, request

from relive.episodes import Episode, EpisodeStore
from relive.errors import ArgumentError, FilterError
from relive.formats import to_plain
from relive.viewer import _charts
from relive.viewer._store import groups, statistics, transcript
from relive.viewer._urls import Page, episodes_link, label, tag_name, value_link

TABS = {"/": "Overview", "/episodes": "Episodes", "/groups": "Groups"}
ROWS_PER_PAGE = 50
VALUES_PER_PAGE = 12
TURNS_PER_PAGE = 200
ATTEMPTS_PER_PAGE = 8
TURNS_PER_ATTEMPT = 60
MOST_TAG_COLUMNS = 4
_FIELDS = ("task", "version", "group", "success", "length", "finished", "uses")
_FIGURES = ("count", "success_rate", "mean_reward", "mean_length")

blueprint = Blueprint("store", __name__)


def _store() -> EpisodeStore:
    store: EpisodeStore = g.container
    return store


def _where() -> str:
    return request.args.get("where", "").strip()


@blueprint.context_processor
def shared_names() -> dict[str, Any]:
    links = {"value_link": value_link, "group_link": _group_link}
    return {"where": _where(), "tag_name": tag_name, **links}


def _group_link(name: str, key: Any, where: str = "") -> str:
    return groups.address(_store(), name, key, where)


@blueprint.before_request
def explain_emptiness() -> str | None:
    if request.path in TABS and not len(_store()):
        return render_template("store_empty.html")
    return None


@blueprint.errorhandler(ArgumentError)
@blueprint.errorhandler(FilterError)
def explain_mistake(error: Exception) -> tuple[str, int]:
    try:
        _store().query(_where(), limit=0)
    except FilterError as mistake:
        return _render("store_page.html", mistake=str(mistake)), 400
    return render_template("error.html", title="Bad Request", message=str(error)), 400


def _render(template: str, **values: Any) -> str:
    return render_template(template, tags=list(map(tag_name, _store().tag_names())), **values)


@blueprint.get("/")
def overview() -> str:
    store, where, by = _store(), _where(), request.args.get("by") or "task"
    versions = store.stats("version", where)
    totals = statistics.totals(store, where, versions)
    breakdown = _breakdown(store, by, where, versions)
    versions = {version: stats for version, stats in versions.items() if version is not None}
    reward_chart = _by_version(versions, "mean_reward")
    success_chart = _by_version(versions, "success_rate", shares=True)
    return _render(
        "store_overview.html",
        totals=totals,
        versions=list(versions),
        reward_chart=reward_chart,
        success_chart=success_chart,
        by=by,
        fields=_FIELDS,
        **breakdown,
        **statistics.groups_and_health(store, where),
    )


def _by_version(
    versions: statistics.Table, figure: str, shares: bool = False
) -> _charts.Chart | None:
    values = [stats[figure] for stats in versions.values()]
    return _charts.lines(list(versions), [values], shares=shares)


def _breakdown(
    store: EpisodeStore, by: str, where: str, versions: statistics.Table
) -> dict[str, Any]:
    sort = request.args.get("sort") or "value"
    if sort.removeprefix("-") not in ("value", *_FIGURES):
        abort(400, f"'sort' must be one of value, {', '.join(_FIGURES)}, not {sort!r:.60}.")
    try:
        table, problem = versions if by == "version" else store.stats(by, where), None
    except ArgumentError as error:  # a tag that holds lists or dicts
        table, problem = {}, str(error)
    page = Page.requested(VALUES_PER_PAGE, len(table))
    rows = statistics.in_order(table, sort)[page.rows]
    return {"rows": rows, "page": page, "sort": sort, "problem": problem}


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
    episode = _episode()
    turns = transcript.turns_of(episode.steps)
    page = Page.requested(TURNS_PER_PAGE, len(turns))
    short = {k: v for k, v in episode.tags.items() if _is_short(v)}
    return render_template(
        "store_episode.html",
        episode=episode,
        group=groups.identity(episode),
        short_tags=short,
        long_tags=[transcript.passage(k, v) for k, v in episode.tags.items() if k not in short],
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


@blueprint.get("/groups")
def group_table() -> str:
    informative = bool(request.args.get("informative"))
    found, page = groups.listed(_store(), _where(), informative)
    return _render("store_groups.html", groups=found, page=page, informative=informative)


@blueprint.get("/group")
def group() -> str:
    store, name = _store(), "task" if "task" in request.args else "group"
    name, key = groups.identity(_episode("of")) if "of" in request.args else (name, label(name))
    summary = groups.summary(store, name, key, _where())
    if not summary.size:
        abort(404, f"No finished episode is in the group {key!r:.80}.")
    page = Page.requested(ATTEMPTS_PER_PAGE, summary.size)
    members = groups.members(name, key, _where())
    found = store.query(members, order_by="-reward", limit=page.size, offset=page.start)
    advantages = summary.advantages()
    return render_template(
        "store_group.html",
        summary=summary,
        table=episodes_link(members),
        attempts=[
            (episode, advantages.get(episode.reward, 0.0), transcript.turns_of(episode.steps))
            for episode in found
        ],
        widest=max(map(abs, advantages.values())) or 1.0,
        most_turns=TURNS_PER_ATTEMPT,
        page=page,
    )
