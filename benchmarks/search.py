"""search: scans and tables of the topic `store`'s 200,000 episodes, in SQLite. A scan is a `count`
whose filter no index can answer, with other text each time, so that nothing is remembered. Each
figure is the median of 3.

For the event loop, 256 coroutines each add 10 episodes to a new store while another sleeps 1 ms at
a time. A stall is the longest time by which it woke late, and the figure is the median of 3 runs.
"""

import asyncio
import gc
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import seconds
from benchmarks.report import RELIVE, Result, at_most, count
from benchmarks.store import workload
from benchmarks.store.places import Contents, in_files
from relive import EpisodeStore, F

WRITERS = 256
SCANS = {
    "Scan for text in every step, per episode": F.steps.contains,
    "... for two tests of one step": lambda text: F.steps.any(
        (F.reward > 0.5) & F.result.contains(text, ignore_case=True)
    ),
}


def run(quick: bool) -> Iterator[Result]:
    size = 4000 if quick else 200_000
    with in_files(Contents(EpisodeStore, size)) as (path,), EpisodeStore(path) as store:
        for work, where in SCANS.items():
            times = [seconds(lambda: store.count(where(f"#{n}"))) for n in range(3)]  # noqa: B023
            figures = {RELIVE: statistics.median(times) / size * 1e6}
            yield Result(work, "µs", figures, at_most(60, "µs"))
        figures = {RELIVE: statistics.median(seconds(store.table) for _ in range(3))}
        yield Result(f"`table()` of {count(size)}", "s", figures, at_most(2, "s"))
    with tempfile.TemporaryDirectory() as scratch:
        yield stalling(str(Path(scratch, "stalling.db")), 1 if quick else 3)


async def longest_stall(add: Callable) -> float:
    episodes = workload.episodes()

    async def write():
        for episode in itertools.islice(episodes, 10):
            await add(episode)

    longest, writers = 0.0, asyncio.gather(*(write() for _ in range(WRITERS)))
    while not writers.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start - 0.001)
    await writers
    return longest * 1e3


def stalling(url: str, rounds: int) -> Result:
    next(workload.episodes())  # which makes up the transcripts
    gc.collect()
    with EpisodeStore(url) as store:

        def stall(add):
            return statistics.median(asyncio.run(longest_stall(add)) for _ in range(rounds))

        figures = {
            RELIVE: stall(store.aio.add),
            "asyncio.to_thread": stall(lambda episode: asyncio.to_thread(store.add, episode)),
        }
    work = f"Longest stall of the event loop, with {WRITERS} coroutines writing"
    return Result(work, "ms", figures, at_most(20, "ms"))
