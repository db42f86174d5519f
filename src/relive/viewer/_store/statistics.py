"""The overview's figures, in few passes over the store, since each applies the filter again."""

import math
from typing import Any

from relive.episodes import EpisodeStore
from relive.viewer._urls import both

Stats = dict[str, Any]
Table = dict[Any, Stats]

_MEAN_OF = {"success_rate": "success", "mean_reward": "reward", "mean_length": None}


def totals(store: EpisodeStore, where: str, versions: Table) -> Stats:
    """What `store.stats(where=where)` gives, from the same by version."""
    found: Stats = {"count": sum(stats["count"] for stats in versions.values())}
    for figure, field in _MEAN_OF.items():
        means = {key: stats[figure] for key, stats in versions.items() if stats[figure] is not None}
        # A mean leaves out the episodes that lack the value. They are mostly few, and indexed.
        lacking = store.stats("version", both(where, f"{field} == None")) if field and means else {}
        counts = {
            key: max(1, versions[key]["count"] - lacking.get(key, {"count": 0})["count"])
            for key in means
        }
        total = math.fsum(means[key] * counts[key] for key in means)
        found[figure] = total / sum(counts.values()) if means else None
    return found


def groups_and_health(store: EpisodeStore, where: str) -> dict[str, Any]:
    groups = store.count_groups(where)
    return {
        "groups": groups,
        "informative": groups and store.count_groups(where, informative=True),
        "health": None if where else store.health(),
    }


def in_order(table: Table, sort: str) -> list[tuple[Any, Stats]]:
    """The rows by "value" or by a figure, descending after a "-". Those without it come last."""
    rows, figure = list(table.items()), sort.removeprefix("-")
    if figure == "value":
        return rows if sort == figure else rows[::-1]
    known = [row for row in rows if row[1][figure] is not None]
    known.sort(key=lambda row: row[1][figure], reverse=sort != figure)
    return known + [row for row in rows if row[1][figure] is None]
