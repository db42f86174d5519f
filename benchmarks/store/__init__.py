"""store: 200,000 episodes of 8 steps and 5.9 KB as JSON, in SQLite. The baseline is the usual
hand-written store: SQLAlchemy ORM tables for episodes and steps, with an index on the filter's
column, that samples by listing the matching ids. The floor is raw SQLite with one JSON blob per
episode and the matching ids in a Python list. All three have the same journal and sync settings,
and checkpoint after as many bytes. Only relive checks its input, counts each draw in `uses`, and
can filter on any tag or step key. Each sample is decoded in full, and each add is committed.

A run works on fresh copies of the files, which are in the system's cache, and its own adds make
them about 5% larger. An add comes before each of the 200 samples. Adds are timed in 7 rounds of
750, and batches in 7 rounds of 4, so that a round pays its share of the log's checkpoints. Room is
the growth of a closed file by one episode of 200 turns that each carry the conversation so far,
over the final transcript as JSON. The topic needs 8 GB of disk.
"""

import json
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import interleave, medians, seconds
from benchmarks.report import RELIVE, Result, at_most, count, faster
from benchmarks.store import workload
from benchmarks.store.peers import Baseline, Floor
from benchmarks.store.places import Contents, in_files
from relive import EpisodeStore, F

BASELINE = "ORM baseline"
CONTENDERS = {RELIVE: EpisodeStore, BASELINE: Baseline, "raw SQLite floor": Floor}
BATCH = 256


class Effort(NamedTuple):
    """How many samples are timed, and how many rounds of how many adds or batches."""

    samples: int = 200
    rounds: int = 7
    adds: int = 750
    batches: int = 4


QUICK = 4000, Effort(samples=20, rounds=3, adds=100, batches=1)


def run(quick: bool) -> Iterator[Result]:
    yield from beside_peers(in_files, CONTENDERS, *(QUICK if quick else (200_000, Effort())))
    yield from room()


class Contender:
    """A store with the stream that feeds it. Each method gives milliseconds."""

    def __init__(self, store, stream):
        self._store, self._stream = store, stream

    def sample(self) -> float:
        self.add(1)
        if isinstance(self._store, EpisodeStore):
            return 1e3 * seconds(lambda: self._store.sample(32, where=F.level == 2))
        return 1e3 * seconds(lambda: self._store.sample(32, level=2))

    def add(self, calls: int) -> float:
        episodes = iter(list(islice(self._stream, calls)))
        return 1e3 * seconds(lambda: self._store.add(next(episodes)), calls) / calls

    def add_many(self, calls: int) -> float:
        batches = iter([list(islice(self._stream, BATCH)) for _ in range(calls)])
        return 1e3 * seconds(lambda: self._store.add_many(next(batches)), calls) / calls / BATCH


def beside_peers(place, kinds: dict, size: int, effort: Effort) -> Iterator[Result]:
    contents = [Contents(kind, size) for kind in kinds.values()]
    samples, rounds, adds, batches = effort
    with place(*contents) as urls, ExitStack() as stack:
        contenders = {
            name: Contender(stack.enter_context(closing(each.kind(url))), each.following())
            for name, each, url in zip(kinds, contents, urls, strict=True)
        }

        def turns(method, *arguments):
            return {name: partial(method, each, *arguments) for name, each in contenders.items()}

        interleave(turns(Contender.sample), 2)  # to warm up
        drawn = interleave(turns(Contender.sample), samples)
        add = medians(turns(Contender.add, adds), rounds)
        many = medians(turns(Contender.add_many, batches), rounds)
    for work, average in (
        (f"Sample 32 of {count(size)} under a filter, with adds between", statistics.median),
        ("... the mean, with checkpoints", statistics.mean),
    ):
        figures = {name: average(times) for name, times in drawn.items()}
        yield Result(work, "ms", figures, faster(25, BASELINE))
    yield Result("Add one, committed", "ms", add)
    singly = f"{BASELINE}, one at a time"
    figures = many | {singly: add[BASELINE]}
    yield Result(f"`add_many` of {BATCH}, per episode", "ms", figures)


def room() -> Iterator[Result]:
    turns, messages = workload.conversation(200)
    transcript = len(json.dumps(messages))

    def append(store):
        for turn in turns:
            store.append("episode", turn)

    ways = {
        f"Room of 200 turns over their transcript of {transcript // 1000} KB": (
            lambda store: store.add(task="chat", steps=turns)
        ),
        "... appended, still open": append,
        "... appended, then finished": lambda store: (append(store), store.finish("episode")),
    }
    for work, write in ways.items():
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "room.db")
            EpisodeStore(path).close()
            empty = path.stat().st_size
            with EpisodeStore(path) as store:
                write(store)
            figures = {RELIVE: (path.stat().st_size - empty) / transcript}
        yield Result(work, "times", figures, at_most(5, "times"))
