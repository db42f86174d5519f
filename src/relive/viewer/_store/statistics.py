"""The overview's figures. Means are over finished episodes, and the others are counted apart."""

import math
from collections.abc import Mapping
from typing import Any

from relive.episodes import EpisodeStore
from relive.viewer._urls import both

Stats = dict[str, Any]
Table = Mapping[Any, Mapping[str, Any]]

OPEN = "not finished"
UNREWARDED = "finished and reward == None"
UNJUDGED = "finished and success == None"
_NONE: Stats = {"count": 0, "success_rate": None, "mean_reward": None, "mean_length": None}


def totals(store: EpisodeStore, where: str, versions: Table) -> Stats:
    """The totals, from the finished episodes by version, since each pass applies the filter again.

    `counted` has, for each mean, the number of episodes in it.
    """
    finished = sum(stats["count"] for stats in versions.values())
    found: Stats = {"finished": finished, "open": store.stats(None, both(where, OPEN))}
    found["counted"] = {}
    lacks = {"success_rate": UNJUDGED, "mean_reward": UNREWARDED, "mean_length": None}
    for figure, lack in lacks.items():
        means = {key: stats[figure] for key, stats in versions.items() if stats[figure] is not None}
        # Those that lack the value are mostly few, and indexed.
        lacking = store.stats("version", both(where, lack)) if lack and means else {}
        counts = {
            key: max(1, versions[key]["count"] - lacking.get(key, _NONE)["count"]) for key in means
        }
        counted = found["counted"][figure] = sum(counts.values())
        total = math.fsum(means[key] * counts[key] for key in means)
        found[figure] = total / counted if means else None
    return found


def breakdown(store: EpisodeStore, by: str, where: str, totals: Stats) -> Table:
    """The finished episodes by a name, with the numbers of `open` and `unrewarded` ones."""
    table = {key: dict(row) for key, row in store.stats(by, both(where, "finished")).items()}
    some_unrewarded = 0 < totals["counted"]["mean_reward"] < totals["finished"]
    for name, test, needed in (
        ("open", OPEN, totals["open"]["count"]),
        ("unrewarded", UNREWARDED, some_unrewarded),
    ):
        for value, stats in store.stats(by, both(where, test)).items() if needed else ():
            table.setdefault(value, dict(_NONE))[name] = stats["count"]
    return table


def health(store: EpisodeStore) -> dict[str, float | None]:
    """`store.health()`, with None for a figure that no episode has a value for."""
    found: dict[str, float | None] = dict(store.health())
    for field, figures in (
        ("quality", ("mean_quality", "quality_variance", "score")),
        ("version", ("staleness", "score")),
    ):
        if not found[figures[0]] and not store.query(f"{field} != None", order_by=None, limit=1):
            found |= dict.fromkeys(figures)
    return found


def in_order(table: Table, sort: str) -> list[tuple[Any, Mapping[str, Any]]]:
    """The rows by "value" or by a figure, descending after a "-". Those without it come last."""
    rows, figure = list(table.items()), sort.removeprefix("-")
    if figure == "value":
        return rows if sort == figure else rows[::-1]
    known = [row for row in rows if row[1][figure] is not None]
    known.sort(key=lambda row: row[1][figure], reverse=sort != figure)
    return known + [row for row in rows if row[1][figure] is None]
