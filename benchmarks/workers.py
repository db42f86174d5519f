"""workers: a store between rollout workers and a learner. Eight writers, each a process, write the
episodes of the topic `store` for 4 seconds to a full store of 2,000 on PostgreSQL, through a relay
that delays each direction by 1 ms; the row gives the round trip that results. Commits do not wait
for the disk. The peer is relive 0.1, taken from git history, on the same server. `check()` must be
clean after each row.

A waiting learner's delay runs from the return of the write, in another process, that completes its
batch, to the return of its draw. Its CPU time is taken while nothing arrives. A claim's cost is the
time of a draw of 8 groups of 8 with a claim, beside one without; claims are released every 50.
"""

import asyncio
import itertools
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.harness import medians, seconds
from benchmarks.report import RELIVE, Result, at_most, faster, within
from benchmarks.store import workload
from relive import Best, EpisodeStore, F, NotEnoughData, Reservoir

RELEASE = "relive 0.1"
WRITERS, CAPACITY, DELAY = 8, 2000, 0.001
# The work, the store's limits, and the target.
WRITES = [
    ("add", {"capacity": CAPACITY}, faster(9, RELEASE)),
    ("add", {"capacity": CAPACITY, "keep": Best("quality", per="topic")}, None),
    ("add", {"capacity": CAPACITY, "keep": Reservoir()}, None),
    ("add", {"max_steps": 8 * CAPACITY}, None),
    ("append", {"capacity": CAPACITY}, None),
]


def run(quick: bool) -> Iterator[Result]:
    from tests.episodes.cluster import Cluster

    cluster = Cluster(fsync="off")
    try:
        yield from many_writers(cluster, WRITES[:1] if quick else WRITES)
        with tempfile.TemporaryDirectory() as folder:
            paths = (f"{folder}/{number}.db" for number in itertools.count())
            for name, new_url in (("SQLite", paths.__next__), ("PostgreSQL", cluster.new_url)):
                yield from waking(name, new_url(), 5 if quick else 20)
                yield claim_cost(name, new_url(), 2000 if quick else 20_000)
    finally:
        cluster.destroy()


def many_writers(cluster, writes: list) -> Iterator[Result]:
    from tests.compatibility import release

    with tempfile.TemporaryDirectory() as folder, delayed(cluster.port) as port:
        environments = {RELIVE: None, RELEASE: release.environment(Path(folder))}

        def far(url: str) -> str:
            return url.replace(f":{cluster.port}/", f":{port}/")

        trip = round_trip(far(cluster.url))
        for number, (call, limits, target) in enumerate(writes):
            figures = {}
            for name, environment in environments.items():
                url = cluster.new_url()
                command = [sys.executable, "-m", __name__, url, far(url), str(number)]
                output = subprocess.run(
                    command, env=environment, stdout=subprocess.PIPE, check=True
                )
                figures[name] = json.loads(output.stdout)
            rule = type(limits["keep"]).__name__ if "keep" in limits else next(iter(limits))
            work = f"{WRITERS} writers {trip:.1f} ms away, `{call}` under `{rule}`"
            yield Result(work, "calls/s", figures, target)


def writers_rate(near: str, far: str, call: str, limits: dict) -> float:
    """Runs under either version of relive."""
    with EpisodeStore(near, **limits) as store:
        store.add_many(itertools.islice(workload.episodes(), CAPACITY))
    fork = multiprocessing.get_context("fork")
    barrier, rates = fork.Barrier(WRITERS), fork.SimpleQueue()

    def write(worker: int) -> None:
        store = EpisodeStore(far)
        stream = calls(store, call, workload.episodes((worker + 1) * 10**6), worker)
        next(stream)
        barrier.wait()
        start, done = time.perf_counter(), 0
        while time.perf_counter() < start + 4:
            next(stream)
            done += 1
        rates.put(done / (time.perf_counter() - start))

    processes = [fork.Process(target=write, args=(worker,)) for worker in range(WRITERS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)
    with EpisodeStore(near) as store:
        assert store.check() == []
    return sum(rates.get() for _ in processes)


def calls(
    store: EpisodeStore, call: str, episodes: Iterator[dict], worker: int
) -> Iterator[object]:
    """Makes one call each time that it is advanced."""
    for number, episode in enumerate(episodes):
        if call == "add":
            yield store.add(episode)
            continue
        for step in episode.pop("steps"):
            yield store.append(f"{worker}-{number}", step)
        yield store.finish(f"{worker}-{number}", **episode)


def round_trip(url: str) -> float:
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        times = [seconds(lambda: connection.execute("SELECT 1")) for _ in range(50)]
    return 1e3 * statistics.median(times)


@contextmanager
def delayed(port: int) -> Iterator[int]:
    """A port that passes everything on to `port`, and back, `DELAY` later."""

    async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        with suppress(OSError):
            while data := await source.read(2**16):
                later(DELAY, sink.write, data)
        later(DELAY, sink.close)

    async def connect(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        replies, server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pass_on(requests, server), pass_on(replies, client))

    async def serve(listener: socket.socket) -> None:
        async with await asyncio.start_server(connect, sock=listener) as server:
            await server.serve_forever()

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        relay = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(serve(listener))
        )
        relay.start()
        stack.callback(relay.kill)
        yield listener.getsockname()[1]


def waking(database: str, url: str, rounds: int) -> Iterator[Result]:
    fork = multiprocessing.get_context("fork")
    written = fork.SimpleQueue()
    with EpisodeStore(url) as store:

        def write() -> None:
            episodes = workload.episodes()
            for number in range(rounds):
                time.sleep(0.2 + 0.007 * number)
                store.add_many(itertools.islice(episodes, workload.GROUP_SIZE))
                written.put(time.monotonic())

        def draw(wait: float) -> None:
            store.sample_groups(1, size=workload.GROUP_SIZE, where=F.uses < 1, wait=wait)

        writer, delays = fork.Process(target=write), []
        writer.start()
        for _ in range(rounds):
            draw(60)
            delays.append(1e3 * (time.monotonic() - written.get()))
        writer.join()
        start = time.process_time()
        with suppress(NotEnoughData):
            draw(3)
        share = 100 * (time.process_time() - start) / 3
    work = f"A waiting learner wakes, on {database}: the longest of {rounds}"
    yield Result(work, "ms", {RELIVE: max(delays)}, at_most(100, "ms"))
    yield Result("... its CPU time while it waits", "% of a core", {RELIVE: share})


def claim_cost(database: str, url: str, size: int) -> Result:
    with EpisodeStore(url, seed=0) as store:
        store.add_many(itertools.islice(workload.episodes(), size))
        keys = itertools.count()

        def draw(**options: int) -> float:
            return 1e3 * seconds(lambda: store.sample_groups(8, size=8, **options))

        def claim() -> float:
            key = next(keys)
            if key % 50 == 0:
                store.release(store.claims())
            return draw(claim=key)

        figures = medians({RELIVE: claim, "the draw without": draw}, 100)
    return Result(f"Draw 8 groups of 8 with a claim, on {database}", "ms", figures, within(1.5))


if __name__ == "__main__":
    near, far, number = sys.argv[1:]
    print(writers_rate(near, far, *WRITES[int(number)][:2]))
