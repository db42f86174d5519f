"""Groups of attempts, with figures that stay exact and cheap however large a group is."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from relive.episodes import Episode, EpisodeStore, F, Group
from relive.viewer._store.statistics import OPEN, UNREWARDED
from relive.viewer._urls import LONGEST_LINK, Page, both, equals, label_text, link

GROUPS_PER_PAGE = 25
# Above this mean size, counting rewards in the database beats fetching whole episodes.
_LARGE = 64


@dataclass(frozen=True)
class Summary:
    """A group: the episodes whose `name` ("group" or "task") is `key`, counted by reward."""

    name: str
    key: Any
    rewards: dict[float | None, int]
    tasks: list[Any]

    @property
    def size(self) -> int:
        return sum(self.rewards.values())

    @property
    def known(self) -> dict[float, int]:
        return dict(sorted((r, count) for r, count in self.rewards.items() if r is not None))

    @property
    def unrewarded(self) -> int:
        return self.rewards.get(None, 0)

    @property
    def informative(self) -> bool:
        return len(self.known) > 1

    @property
    def mean(self) -> float | None:
        count = sum(self.known.values())
        return sum(r * (n / count) for r, n in self.known.items()) if count else None

    def advantages(self) -> dict[float | None, float]:
        """The advantage that goes with each reward, as `Group` computes it."""
        stand_ins = {reward: Episode("", reward=reward) for reward in self.rewards}
        rewards = list(Counter(self.rewards).elements())
        group = Group(stand_ins[reward] for reward in rewards)
        return dict(zip(rewards, group.advantages.tolist(), strict=True))


def members(name: str, key: Any, where: str) -> str:
    """The filter that matches the members of a group, and the open episodes that will be."""
    ungrouped = " and group == None" if name == "task" else ""
    return both(where, f"{equals(name, key)}{ungrouped}")


def identity(episode: Episode) -> tuple[str, Any]:
    return ("task", episode.task) if episode.group is None else ("group", episode.group)


def address(store: EpisodeStore, name: str, key: Any, where: str = "") -> str:
    """The page of a group. One whose key is too long for an address goes by a member's id."""
    direct = link("/group", where=where, **{name: label_text(key)})
    if len(direct) <= LONGEST_LINK:
        return direct
    alike = F.group == key if name == "group" else (F.task == key) & F.group.is_null()
    ids = [episode.id for episode in store.query(alike, order_by=None, limit=1)]
    if not ids or ids[0] is None:
        return direct
    return link("/group", where=where, of=label_text(ids[0]))


def summary(store: EpisodeStore, name: str, key: Any, where: str) -> Summary:
    finished = both(members(name, key, where), "finished")
    rewards = {reward: stats["count"] for reward, stats in store.stats("reward", finished).items()}
    tasks = [key] if name == "task" else list(store.stats("task", finished))
    return Summary(name, key, rewards, tasks)


def best_and_worst(store: EpisodeStore, members: str, first: Episode | None) -> list[Episode]:
    """`first` or else the best attempt, and the worst of the others, if there is one."""

    def ranked(test: str, *order: str) -> list[Episode]:
        return store.query(both(members, test), order_by=[*order, "created"], limit=2)

    still_open = ranked(OPEN)
    best = [first] if first else [*ranked("finished", "-reward", "-success"), *still_open][:1]
    others = [*ranked("finished", "reward", "success"), *ranked(UNREWARDED, "success"), *still_open]
    others = [other for other in others if best and other.id != best[0].id]
    # Where all rewards are equal, a failure without one shows more.
    others.sort(key=lambda other: not other.finished or _outcome(other) == _outcome(best[0]))
    return best + others[:1]


def _outcome(episode: Episode) -> tuple[float | None, bool | None]:
    return episode.reward, episode.success


def listed(store: EpisodeStore, where: str, informative: bool) -> tuple[list[Summary], Page]:
    """The page of groups that the address asks for."""
    page = Page.requested(GROUPS_PER_PAGE, store.count_groups(where, informative=informative))
    if not page.total:
        return [], page
    # The first test is free, and mostly spares the two passes of the second.
    if len(store) > _LARGE * page.total and store.count(where) > _LARGE * store.count_groups(where):
        found = (summary(store, name, key, where) for name, key in _identities(store, where))
        wanted = (group for group in found if group.informative or not informative)
        return list(itertools.islice(wanted, page.start, page.stop)), page
    groups = store.groups(where, informative=informative, limit=page.size, offset=page.start)
    return [_summarised(group.episodes) for group in groups], page


def _summarised(episodes: list[Episode]) -> Summary:
    rewards = Counter(episode.reward for episode in episodes)
    tasks = list(dict.fromkeys(episode.task for episode in episodes))
    return Summary(*identity(episodes[0]), rewards, tasks)


def _identities(store: EpisodeStore, where: str) -> Iterator[tuple[str, Any]]:
    for name, condition in (("group", "group != None"), ("task", "group == None")):
        for key in store.stats(name, both(where, f"{condition} and finished")):
            yield name, key
