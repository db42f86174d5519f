"""viewer: 200,000 episodes of 8 steps and 1,000 tasks in SQLite, and two mapped buffers of 1M steps
(a fiftieth with --quick). A page is timed from a request over loopback to its last byte, with its
charts and without the browser's drawing. The viewer caches no answer. A figure is the median of 5
rounds; that of a start, with its imports, and of the first overview after it, of 3 new processes.
The data is in the system's cache by then. A writer's wait is the time that its calls, in another
process, take beyond their median.
"""

import multiprocessing
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np

import relive
from benchmarks import atari
from benchmarks.harness import (
    data_folder,
    in_fresh_process,
    in_memory,
    interleave,
    medians,
    seconds,
)
from benchmarks.report import RELIVE, Result, count
from benchmarks.store.places import Contents, kept_file
from benchmarks.workload import episodes

EPISODE_STEPS = 200
ON_STEPS = "steps.error_type == 'timeout'"
Pages = dict[str, str]


def run(quick: bool) -> Iterator[Result]:
    steps, rounds = (20_000, 3) if quick else (1_000_000, 5)
    with data_folder("stores") as stores, data_folder("viewer") as folder:
        store = kept_file(stores, Contents(relive.EpisodeStore, steps // 5))
        vectors, pixels = (built(folder, build, steps) for build in (build_vectors, build_pixels))
        with in_memory(store):
            title = f"{count(steps // 5)} episodes"
            yield from time_pages(title, store, store_pages(store), rounds)
        pages = buffer_pages(steps // 2)
        yield from time_pages(f"{count(steps)} steps", vectors, pages, rounds)
        yield from time_pages(f"{count(steps)} steps of Breakout", pixels, pages, rounds)
        yield from writer_waits(vectors, rounds)


def build_vectors(path: Path, steps: int) -> None:
    buffer = relive.ReplayBuffer(steps, sampler=relive.Prioritized(), path=path)
    random = np.random.default_rng(0)
    for episode in episodes(steps, length=EPISODE_STEPS):
        buffer.extend(episode, priority=random.lognormal(size=EPISODE_STEPS))


def build_pixels(path: Path, steps: int) -> None:
    fields = {"obs": relive.Field(stack_axis=0, compress=True)}
    buffer = relive.ReplayBuffer(steps, fields=fields, path=path)
    for episode in atari.replay(atari.recording("breakout", 2000), steps):
        buffer.extend(episode)


def built(folder: Path, build: Callable[[Path, int], None], steps: int) -> Path:
    """The path of that data, which is built unless an earlier run finished it."""
    home = folder / f"{build.__name__.removeprefix('build_')}-{steps}"
    if not (home / "complete").exists():
        print(f"Building {home} ...", file=sys.stderr, flush=True)
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        build(home / "data", steps)
        (home / "complete").touch()
    return home / "data"


def store_pages(path: Path) -> Pages:
    with relive.EpisodeStore(path, read_only=True) as store:
        (newest,), middle = store.query(limit=1), len(store) // 100
    return {
        "overview": "",
        "overview by a tag": address("", by="topic"),
        "overview, filtered on a tag": address("", where="level >= 2"),
        "overview, filtered on steps": address("", where=ON_STEPS),
        "table": "episodes",
        "table, filtered and sorted": address("episodes", where="level >= 2", sort="-reward"),
        "table by task, middle page": address("episodes", sort="task", page=middle),
        "table, filtered on steps": address("episodes", where=ON_STEPS),
        "table, filtered on a range in steps": address("episodes", where="steps.reward > 0.99"),
        "search for a word": address("episodes", q="timeout"),
        "search for a word that is nowhere": address("episodes", q="zeppelin"),
        "tools": "tools",
        "one episode": address("episode", id=f'"{newest.id}"'),
        "informative groups": address("groups", informative=1),
        "one group": address("group", group=newest.group),
    }


def buffer_pages(step: int) -> Pages:
    return {
        "overview": "",
        "episodes by return": address("episodes", sort="-return"),
        "one episode": address("episode", step=step),
        "one step of the player": address("step", id=step),
    }


def address(page: str, /, **query: object) -> str:
    return f"{page}?{urlencode(query)}"


def start(path: Path):
    from relive.viewer import Viewer  # Here, so that a start's time has its imports.

    return Viewer(path)


def fetch_seconds(url: str) -> float:
    opener = build_opener(ProxyHandler({}))

    def fetch() -> None:
        with opener.open(url) as response:
            response.read()

    return seconds(fetch)


def start_and_first_overview(path: Path) -> tuple[float, float]:
    begun = time.perf_counter()
    with start(path) as viewer:
        return time.perf_counter() - begun, fetch_seconds(viewer.url)


def time_pages(title: str, path: Path, pages: Pages, rounds: int) -> Iterator[Result]:
    with start(path) as viewer:
        calls = {name: partial(fetch_seconds, viewer.url + page) for name, page in pages.items()}
        figures = medians(calls, rounds)
    firsts = [in_fresh_process(start_and_first_overview, path) for _ in range(3)]
    starting, first = np.median(firsts, axis=0)
    yield Result(f"{title}: start", "s", {RELIVE: starting})
    for name, figure in {"first overview": first, **figures}.items():
        yield Result(f"{title}: {name}", "s", {RELIVE: figure})


def writer_waits(path: Path, rounds: int) -> Iterator[Result]:
    """How long one overview keeps a writer waiting, beside as long a time without one."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=show_overviews, args=(path, theirs), daemon=True)
    process.start()
    theirs.close()
    buffer = relive.ReplayBuffer.open(path)

    def waits(viewed: bool) -> tuple[float, float]:
        ours.send(viewed)
        gaps = []
        while not ours.poll():
            # It takes the lock as `add` does, and leaves the data as it is for the next run.
            gaps += [seconds(lambda: buffer.update_priorities([-1], [1.0])) for _ in range(100)]
        ours.recv()
        return sum(gaps) - len(gaps) * statistics.median(gaps), max(gaps)

    try:
        ours.recv()
        turns = {RELIVE: partial(waits, True), "no viewer": partial(waits, False)}
        found = {name: np.median(each, axis=0) for name, each in interleave(turns, rounds).items()}
    finally:
        process.terminate()
    for index, work in enumerate(("in all", "at the longest")):
        figures = {name: 1e3 * pair[index] for name, pair in found.items()}
        yield Result(f"A busy writer waits during an overview, {work}", "ms", figures)


def show_overviews(path: Path, pipe) -> None:
    with start(path) as viewer:
        took = fetch_seconds(viewer.url)
        while True:
            pipe.send(None)
            if pipe.recv():
                fetch_seconds(viewer.url)
            else:
                time.sleep(took)
