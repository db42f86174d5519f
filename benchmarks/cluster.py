"""cluster: `ShardedBuffer` beside RLlib's step and episode buffers, on a local Ray cluster of two
nodes. Each contender has two actors, which hold 100k steps in all (20k with --quick) and are full.
One driver writes whole episodes, or draws batches of 256 and, if prioritized, updates their
priorities. RLlib gets its episodes ready-made and 8 to a call, draws 4 batches to a call, and
always has a call waiting at each actor. A turn lasts at least 2 s and ends when the actors have
done all its work. A figure is the median of 3 rounds (1 with --quick). CPU times are those of a
prioritized buffer: in its shards, in the driver, and in Ray's own processes.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import relive
from benchmarks import workload
from benchmarks.cluster_peers import EpisodeStore, Peer, StepStore
from benchmarks.harness import medians
from benchmarks.report import RELIVE, Result, faster
from benchmarks.workload import ALPHA, BATCH, BETA, EPISODE
from examples.apex_cluster import local_cluster

SHARDS, EPISODES_PER_CALL, TURN = 2, 8, 2.0
PEERS = {"RLlib, steps": StepStore, "RLlib, episodes": EpisodeStore}


def run(quick: bool) -> Iterator[Result]:
    with local_cluster(nodes=2):
        for prioritized in (False, True):
            yield from compare(prioritized, quick)


class Sharded:
    """relive with its default settings. Each method returns how many steps it moved."""

    def __init__(self, capacity: int, prioritized: bool, episodes: list) -> None:
        sampler = relive.Prioritized(ALPHA, BETA) if prioritized else None
        self.buffer = relive.integrations.ray.ShardedBuffer(capacity, SHARDS, sampler=sampler)
        self.finish, self.close = self.buffer.flush, self.buffer.close
        self.prioritized, self.episodes = prioritized, episodes
        self.errors = workload.td_errors(BATCH)
        self.steps = itertools.cycle(list(workload.each_step(episodes[0])))

    def write(self) -> int:
        for number, episode in enumerate(self.episodes):
            self.buffer.extend(episode, stream=number % SHARDS)
        return len(self.episodes) * EPISODE

    def add(self) -> int:
        self.buffer.add(**next(self.steps))
        return 1

    def add_and_flush(self) -> int:
        self.add()
        self.buffer.flush()
        return 1

    def sample(self) -> int:
        batch = self.buffer.sample(BATCH)
        if self.prioritized:
            self.buffer.update_priorities(batch.ids, self.errors)
        return BATCH


def take_turn(call: Callable[[], int], finish: Callable[[], None], seconds: float = TURN) -> int:
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += call()
    finish()
    return steps


def steps_per_second(contender: Sharded | Peer, method: str) -> float:
    start = time.perf_counter()
    return take_turn(getattr(contender, method), contender.finish) / (time.perf_counter() - start)


def compare(prioritized: bool, quick: bool) -> Iterator[Result]:
    capacity, rounds = (20_000, 1) if quick else (100_000, 3)
    episodes = list(workload.episodes(EPISODES_PER_CALL * EPISODE))
    contenders: dict[str, Sharded | Peer] = {
        name: Peer(store, capacity, SHARDS, prioritized, episodes) for name, store in PEERS.items()
    }
    contenders[RELIVE] = ours = Sharded(capacity, prioritized, episodes)
    for contender in contenders.values():
        written = 0
        while written < capacity + SHARDS * EPISODES_PER_CALL * EPISODE:
            written += contender.write()
        contender.sample()
        contender.finish()
    kind = "Prioritized" if prioritized else "Uniform"
    for method, work in (("write", "write"), ("sample", "sample" + " + update" * prioritized)):
        turns = {name: partial(steps_per_second, each, method) for name, each in contenders.items()}
        target = None if work == "write" else faster(5)
        yield Result(f"{kind} {work}", "steps/s", medians(turns, rounds), target)
    for name in PEERS:
        contenders[name].close()
    if prioritized:
        yield from cpu_costs(ours, TURN * rounds / 2)
    ours.close()


def cpu_costs(ours: Sharded, seconds: float) -> Iterator[Result]:
    import psutil

    shards = [psutil.Process(status["pid"]) for status in ours.buffer.status()]
    driver = psutil.Process()
    nodes = [child for child in driver.children() if child.name() in ("raylet", "gcs_server")]
    places = {"shard": shards, "handle": [driver], "Ray's own": nodes}

    def cpu() -> dict[str, float]:
        return {name: sum(sum(p.cpu_times()[:2]) for p in some) for name, some in places.items()}

    for work, call in {
        "a step written with extend": ours.write,
        "a step written with add": ours.add,
        "a step sampled and updated": ours.sample,
        "one call to a shard (add, flush)": ours.add_and_flush,
    }.items():
        take_turn(call, ours.finish, 0.1)  # The first use of a kind loads its kernels.
        before = cpu()
        count = take_turn(call, ours.finish, seconds)
        for place, after in cpu().items():
            cost = (after - before[place]) / count * 1e6
            yield Result(f"CPU time of {work}: {place}", "µs", {RELIVE: cost})
