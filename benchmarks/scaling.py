"""scaling: the same call on SQLite stores of 100,000 and 1,000,000 episodes, both at full capacity.
Episodes have one step, so that decoding hides nothing. They come in groups of 8, over 1,000 tasks,
with a new version every 1,000 episodes. In the rows "by task" they have no `group`, so that a group
grows with the store, from 100 members to 1,000.

A run works on fresh copies of the files, which are in the system's cache: a draw that waits for
the disk takes several times as long. Draws are timed in 25 rounds of 3, and 125 episodes are added
before each round, so that bounds on the version move. Adds are timed in 7 rounds of 480. The topic
needs 6 GB of disk.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import NamedTuple

from benchmarks.harness import interleave, medians, seconds
from benchmarks.report import RELIVE, Result, at_most, count, within
from benchmarks.store import workload
from benchmarks.store.places import Contents, in_files
from relive import Best, EpisodeStore, F, Newest, Reservoir


def sample(store, **options):
    return store.sample(32, **options)


def groups(store, **options):
    return store.sample_groups(8, size=4, informative=True, **options)


# Each draw is a function of a store and its newest version.
DRAWS = {
    "Sample 32": lambda store, v: sample(store),
    "... `level == 2`": lambda store, v: sample(store, where=F.level == 2),
    "... `version >= newest - 4`": lambda store, v: sample(store, where=F.version >= v - 4),
    "... and `level == 2 and uses < 1`": lambda store, v: sample(
        store, where=(F.version >= v - 4) & (F.level == 2) & (F.uses < 1)
    ),
    "... of one task in 1,000": lambda store, v: sample(
        store, where=F.task == f"scenario-{v % workload.TASKS}"
    ),
    '... `weight="quality"`': lambda store, v: sample(store, weight="quality"),
    '... and `balance="topic"`': lambda store, v: sample(store, weight="quality", balance="topic"),
    "... `half_life=2`": lambda store, v: sample(store, half_life=2),
    "8 informative groups of 4": lambda store, v: groups(store),
    "... `version >= newest - 4 and uses < 1`": lambda store, v: groups(
        store, where=(F.version >= v - 4) & (F.uses < 1)
    ),
    '... `weight="reward_std"`': lambda store, v: groups(store, weight="reward_std"),
    "... `half_life=2`, groups": lambda store, v: groups(store, half_life=2),
}
DRAWS_BY_TASK = {
    "8 informative groups of 4, by task": lambda store, v: groups(store),
    "... `version >= newest - 20`": lambda store, v: groups(store, where=F.version >= v - 20),
    '... `weight="reward_std"`, by task': lambda store, v: groups(store, weight="reward_std"),
}
RULES = (Newest(), Reservoir(), Best("quality", per="topic"))


class Effort(NamedTuple):
    draw_rounds: int = 25
    add_rounds: int = 7
    adds: int = 480


QUICK = 1000, Effort(draw_rounds=3, add_rounds=3, adds=50)


def run(quick: bool) -> Iterator[Result]:
    return as_it_grows(in_files, *(QUICK if quick else (100_000, Effort())))


class FullStore:
    """A store at capacity, with the stream that feeds it. Its timings are in milliseconds."""

    def __init__(self, url: str, contents: Contents) -> None:
        self.store = EpisodeStore(url, seed=0, capacity=contents.size)
        self._url, self._stream = url, contents.following()

    def keep(self, rule) -> None:
        EpisodeStore(self._url, keep=rule).close()

    def draw(self, draw: Callable) -> float:
        arrivals = list(islice(self._stream, workload.PER_VERSION // 8))
        self.store.add_many(arrivals)
        return 1e3 * seconds(partial(draw, self.store, arrivals[-1]["version"]), 3) / 3

    def add(self, calls: int) -> float:
        episodes = iter(list(islice(self._stream, calls)))
        return 1e3 * seconds(lambda: self.store.add(next(episodes)), calls) / calls


def as_it_grows(place, smaller: int, effort: Effort) -> Iterator[Result]:
    """Each call on a store of ten times `smaller` episodes, beside the same on that many."""
    sizes = {RELIVE: 10 * smaller, f"a store of {count(smaller)}": smaller}
    for grouped, draws, rules in ((True, DRAWS, RULES), (False, DRAWS_BY_TASK, ())):
        contents = [Contents(EpisodeStore, size, grouped, steps=1) for size in sizes.values()]
        with place(*contents) as urls, ExitStack() as stack:
            stores = dict(zip(sizes, map(FullStore, urls, contents), strict=True))
            for full in stores.values():
                stack.enter_context(full.store)
            for work, figures in measure(stores, draws, rules, effort):
                size = "" if work.startswith("...") else f", at {count(sizes[RELIVE])}"
                may_grow = any(word in work for word in ("weight", "balance", "half_life"))
                target = at_most(100, "ms") if may_grow else within(2)
                yield Result(work + size, "ms", figures, target)


def measure(stores: dict, draws: dict, rules: tuple, effort: Effort) -> Iterator[tuple[str, dict]]:
    draw_rounds, add_rounds, adds = effort
    for work, draw in draws.items():
        turns = {name: partial(full.draw, draw) for name, full in stores.items()}
        interleave(turns, 1)  # to warm up
        yield work, medians(turns, draw_rounds)
    for rule in rules:
        for full in stores.values():
            full.keep(rule)
        turns = {name: partial(full.add, adds) for name, full in stores.items()}
        yield f"Add one at full capacity, `{type(rule).__name__}`", medians(turns, add_rounds)
