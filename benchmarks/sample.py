"""sample: every field of a batch is read. 3-step returns are summed when sampling, by relive and by
Stable-Baselines3's NStepReplayBuffer. A prioritized call draws a batch with its weights (alpha 0.6,
beta 0.4) and then updates its priorities, which are exponentially distributed. rlox has a fixed
schema. The torch ring checks nothing, and sums its returns a step at a time over the whole batch.
It indexes with brackets, as such rings do, and again with `index_select`, which is faster on a CPU.
The lines for 10M steps set relive beside itself.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import buffers, vector
from benchmarks.harness import microseconds
from benchmarks.report import RELIVE, Result, count, faster, within
from benchmarks.rings import TorchRing
from benchmarks.workload import (
    ALPHA,
    BATCH,
    BETA,
    ENVS,
    GAMMA,
    buffer_size,
    each_step,
    episodes,
    td_errors,
)

BATCHES, LARGE_BATCH = (BATCH, 32, 2048), 32_768
# Takes a batch size, and gives the call to time.
Contender = Callable[[int], Callable[[], object]]


def run(quick: bool) -> Iterator[Result]:
    steps = buffer_size(quick)
    for work, contenders, target in (
        ("Uniform sample", uniform, faster(2.5)),
        ("Sample with 3-step returns", three_step, faster(12)),
        ("Prioritized sample + update", prioritized, faster(6, "Tianshou")),
    ):
        built = contenders(steps)
        not_run = {name: why for name, why in built.items() if isinstance(why, str)}
        for size in BATCHES:
            calls = {name: built[name](size) for name in built if name not in not_run}
            figures = microseconds(calls, quick) | not_run
            yield Result(f"{work}, {size:,}", "µs", figures, target if size == BATCH else None)
    yield from from_many_environments(steps, quick)
    yield from one_large_batch(steps, quick)
    yield from ten_times_the_steps(steps, quick)


def sampling(buffer, **options) -> Contender:
    return lambda size: partial(buffer.sample, size, **options)


def sampling_rlox(buffer) -> Contender:
    seeds = itertools.count()
    return lambda size: lambda: buffer.sample(size, next(seeds))


def updating(step: Callable[[int, np.ndarray], object], dtype=np.float32) -> Contender:
    def contender(size: int) -> Callable[[], object]:
        errors = itertools.cycle(list(td_errors(16, size).astype(dtype)))
        return lambda: step(size, next(errors))

    return contender


def learning(buffer) -> Contender:
    return updating(lambda size, errors: buffer.update_priorities(buffer.sample(size).ids, errors))


def learning_cpprb(buffer) -> Contender:
    return updating(
        lambda size, errors: buffer.update_priorities(buffer.sample(size, BETA)["indexes"], errors)
    )


def uniform(steps: int) -> dict[str, Contender]:
    return {
        RELIVE: sampling(buffers.relive_buffer(steps)),
        "rlox": sampling_rlox(buffers.rlox_buffer(steps)),
        "cpprb": sampling(buffers.cpprb_buffer(steps)),
        "SB3": sampling(buffers.sb3_buffer(steps)),
        "Tianshou": sampling(buffers.tianshou_buffer(steps)),
        "TorchRL": sampling(buffers.torchrl_buffer(steps)),
    }


def three_step(steps: int, envs: int | None = None) -> dict[str, Contender]:
    sb3 = buffers.sb3_buffer(steps, envs, "NStepReplayBuffer", n_steps=3, gamma=GAMMA)
    return {
        RELIVE: sampling(buffers.relive_buffer(steps, envs), n_step=3, gamma=GAMMA),
        "SB3": sampling(sb3),
    }


def prioritized(steps: int) -> dict[str, Contender | str]:
    rlox, seeds = buffers.rlox_buffer(steps, prioritized=True), itertools.count()
    tianshou = buffers.tianshou_buffer(steps, prioritized=True)

    def rlox_step(size: int, errors: np.ndarray) -> None:
        rlox.update_priorities(rlox.sample(size, next(seeds))["indices"], errors)

    def tianshou_step(size: int, errors: np.ndarray) -> None:
        tianshou.update_weight(tianshou.sample(size)[1], errors)

    return {
        RELIVE: learning(buffers.relive_buffer(steps, prioritized=True)),
        "rlox": updating(rlox_step, np.float64),
        "cpprb": learning_cpprb(buffers.cpprb_buffer(steps, "PrioritizedReplayBuffer")),
        "Tianshou": updating(tianshou_step),
        "TorchRL": prioritized_torchrl(steps),
    }


def prioritized_torchrl(steps: int) -> Contender | str:
    try:
        sampler = buffers.load_torchrl().PrioritizedSampler(steps, ALPHA, BETA)
    except RuntimeError:
        return "not run: does not load"  # Its compiled tree is built for one version of torch.
    buffer, as_tensor = buffers.torchrl_buffer(steps, sampler), buffers.load_torch().as_tensor
    buffer.update_priority(as_tensor(np.arange(steps)), as_tensor(td_errors(steps)))

    def step(size: int, errors: np.ndarray) -> None:
        buffer.update_priority(buffer.sample(size, return_info=True)[1]["index"], as_tensor(errors))

    return updating(step)


def from_many_environments(steps: int, quick: bool) -> Iterator[Result]:
    """Here a step's successor is not the next row, which costs relive more cache misses."""
    plain = {
        RELIVE: sampling(buffers.relive_buffer(steps, ENVS)),
        "rlox": sampling_rlox(buffers.rlox_buffer(steps, ENVS)),
    }
    for work, built in (("Uniform sample", plain), ("3-step returns", three_step(steps, ENVS))):
        figures = microseconds({name: built[name](BATCH) for name in built}, quick)
        yield Result(f"{work}, {BATCH}, filled by {ENVS} environments", "µs", figures)


def one_large_batch(steps: int, quick: bool) -> Iterator[Result]:
    rollout = next(episodes(1, vector.ENVS, vector.LENGTH))
    buffer, ring = vector.filled(steps, rollout), TorchRing(steps, next(each_step(rollout)))
    tensors = {name: ring.torch.from_numpy(rows) for name, rows in rollout.items()}
    for step in itertools.islice(itertools.cycle(each_step(tensors)), ring.rows):
        ring.add(**step)
    returns = partial(ring.sample_returns, LARGE_BATCH, 3, GAMMA)
    calls = {
        RELIVE: partial(buffer.sample, LARGE_BATCH, n_step=3, gamma=GAMMA),
        "torch ring": returns,
        "torch ring, index_select": partial(returns, lambda rows, at: rows.index_select(0, at)),
    }
    work = f"3-step returns, {LARGE_BATCH:,}, filled by {vector.ENVS:,} environments"
    yield Result(work, "µs", microseconds(calls, quick), faster(5, "torch ring"))


def ten_times_the_steps(steps: int, quick: bool) -> Iterator[Result]:
    sizes = {RELIVE: 10 * steps, f"relive, {count(steps)} steps": steps}
    for with_priorities, works in (
        (False, {"Uniform sample": sampling, "3-step returns": partial(sampling, n_step=3)}),
        (True, {"Prioritized + update": learning}),
    ):
        built = {
            name: buffers.relive_buffer(size, prioritized=with_priorities)
            for name, size in sizes.items()
        }
        for work, contender in works.items():
            figures = microseconds({name: contender(built[name])(BATCH) for name in built}, quick)
            yield Result(f"{work}, {BATCH}, {count(10 * steps)} steps", "µs", figures, within(2))
