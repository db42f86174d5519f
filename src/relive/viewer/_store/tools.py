"""Which tools the episodes called, and how those episodes came out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from relive.episodes import Episode, EpisodeStore
from relive.viewer._store import transcript
from relive.viewer._urls import equals

MOST_EPISODES = 1000
_EPISODES_PER_READ = 100


@dataclass
class Usage:
    """Of one tool, or of none in particular. `tests` are the filters that find its calls."""

    calls: int = 0
    episodes: int = 0
    outcomes: Counter[bool] = field(default_factory=Counter)
    tests: set[str] = field(default_factory=set)

    def include(self, episode: Episode, calls: int) -> None:
        self.calls += calls
        self.episodes += 1
        if episode.finished and episode.success is not None:
            self.outcomes[episode.success] += 1

    def figures(self) -> dict[str, Any]:
        judged = self.outcomes.total()
        return {
            "calls": self.calls,
            "count": self.episodes,
            "judged": judged,
            "success_rate": self.outcomes[True] / judged if judged else None,
            "where": " or ".join(sorted(self.tests)),
        }


def usage(episodes: Iterable[Episode]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The figures of all the episodes, and those of each tool, by name."""
    everything, tools = Usage(), defaultdict[str, Usage](Usage)
    for episode in episodes:
        calls = [call for turn in transcript.turns_of(episode.steps) for call in turn.calls]
        everything.include(episode, len(calls))
        for name, count in Counter(call.name for call in calls).items():
            tools[name].include(episode, count)
        for call in calls:
            if call.path:
                tools[call.name].tests.add(equals(call.path, call.name))
    return everything.figures(), {name: tools[name].figures() for name in sorted(tools)}


def newest(store: EpisodeStore, where: str) -> Iterator[Episode]:
    """Up to `MOST_EPISODES`, a few in memory at a time. Arrivals shift the pages meanwhile."""
    seen = set()
    for offset in range(0, MOST_EPISODES, _EPISODES_PER_READ):
        limit = min(_EPISODES_PER_READ, MOST_EPISODES - offset)
        found = store.query(where, limit=limit, offset=offset)
        yield from (episode for episode in found if episode.id not in seen)
        seen |= {episode.id for episode in found}
        if len(found) < limit:
            return
