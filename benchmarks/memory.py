"""memory: the growth of a fresh process's resident size while a uniform buffer is made and filled,
over its steps. A small buffer is filled first, so that imports and compiled code do not count.
cpprb's `next_of` keeps an observation once, for one environment only.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import buffers
from benchmarks.harness import in_fresh_process, resident_growth
from benchmarks.report import RELIVE, Result, Target, at_most
from benchmarks.rings import TorchRing
from benchmarks.workload import BATCH, ENVS, EPISODE, buffer_size, each_step, episodes

BUILDERS = {
    RELIVE: buffers.relive_buffer,
    "rlox": buffers.rlox_buffer,
    "cpprb": buffers.cpprb_buffer,
    "cpprb, next_of": partial(buffers.cpprb_buffer, next_of="obs"),
    "SB3": buffers.sb3_buffer,
    "Tianshou": buffers.tianshou_buffer,
    "TorchRL": buffers.torchrl_buffer,
}


def run(quick: bool) -> Iterator[Result]:
    steps = buffer_size(quick)

    def per_step(build) -> float:
        return in_fresh_process(resident_growth, build, 2 * EPISODE, steps) / steps

    figures = {name: per_step(build) for name, build in BUILDERS.items()}
    yield Result("Memory per step", "bytes", figures, at_most(140, "bytes"))
    for work, options in (
        (f"The same, filled by {ENVS} environments", {"envs": ENVS}),
        ("The same, prioritized", {"prioritized": True}),
    ):
        yield Result(work, "bytes", {RELIVE: per_step(partial(buffers.relive_buffer, **options))})
    figures = {
        RELIVE: per_step(sampled_on_a_device),
        "relive, without": figures[RELIVE],
        "torch ring": per_step(torch_ring),
    }
    limit = Target("at most 1.2x", ratio=1 / 1.2, peer="relive, without")
    yield Result('The same, with device="cpu"', "bytes", figures, limit)


def sampled_on_a_device(steps: int):
    buffer = buffers.relive_buffer(steps, device="cpu")
    buffer.sample(BATCH)
    return buffer


def torch_ring(steps: int) -> TorchRing:
    return TorchRing(steps, next(each_step(next(episodes(1, ENVS, 1)))))
