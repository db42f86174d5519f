"""add: the steps of one episode are written over and over into a full buffer, so each evicts
another. Only relive checks that a step continues from the one before. rlox has a fixed schema, and
neither it nor cpprb nor TorchRL records which environment a step came from.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

from benchmarks import buffers
from benchmarks.harness import microseconds
from benchmarks.report import RELIVE, Result, count, faster, within
from benchmarks.workload import ENVS, buffer_size, each_step, episodes


def run(quick: bool) -> Iterator[Result]:
    steps = buffer_size(quick)
    for work, envs, target in (
        (f"Add a step from each of {ENVS} environments", ENVS, faster(2, "cpprb")),
        ("Add one step", None, faster(1.5, "SB3")),
    ):
        calls = {RELIVE: adding(buffers.relive_buffer(steps, envs), envs), **peers(steps, envs)}
        yield Result(work, "µs", microseconds(calls, quick), target)
        calls = {
            RELIVE: adding(buffers.relive_buffer(10 * steps, envs), envs),
            f"relive, {count(steps)} steps": calls[RELIVE],
        }
        figures = microseconds(calls, quick)
        yield Result(f"The same, {count(10 * steps)} steps", "µs", figures, within(2))


def one_episode(envs: int | None) -> list[dict]:
    return list(each_step(next(episodes(1, envs))))


def by_keyword(method: Callable[..., object], calls: Iterable[dict]) -> Callable[[], object]:
    arguments = itertools.cycle(list(calls))
    return lambda: method(**next(arguments))


def by_position(method: Callable[..., object], calls: Iterable[tuple]) -> Callable[[], object]:
    arguments = itertools.cycle(list(calls))
    return lambda: method(*next(arguments))


def adding(buffer, envs: int | None = None) -> Callable[[], object]:
    return by_keyword(buffer.add_vector if envs else buffer.add, one_episode(envs))


def peers(steps: int, envs: int | None) -> dict[str, Callable[[], object]]:
    episode = one_episode(envs)
    rlox, torchrl = buffers.rlox_buffer(steps), buffers.torchrl_buffer(steps)
    push, rlox_arguments = (
        (rlox.push_batch, buffers.rlox_steps) if envs else (rlox.push, buffers.rlox_step)
    )
    return {
        "rlox": by_position(push, map(rlox_arguments, episode)),
        "cpprb": by_keyword(buffers.cpprb_buffer(steps).add, episode),
        "SB3": by_position(buffers.sb3_buffer(steps, envs).add, map(buffers.sb3_step, episode)),
        "Tianshou": adding_tianshou(steps, envs, episode),
        "TorchRL": by_position(
            torchrl.extend if envs else torchrl.add,
            [(buffers.tensordict(step),) for step in episode],
        ),
    }


def adding_tianshou(steps: int, envs: int | None, episode: list[dict]) -> Callable[[], object]:
    from tianshou.data import Batch, VectorReplayBuffer

    batches = [(Batch(buffers.tianshou_fields(step)),) for step in episode]
    if not envs:
        return by_position(buffers.tianshou_buffer(steps).add, batches)
    add = by_position(VectorReplayBuffer(steps, envs).add, batches)
    for _ in range(0, steps, envs):
        add()
    return add
