"""vector: 1,024 environments write episodes of 200 steps, over and over, into a full buffer. The
plain rings copy each field into an array, and check nothing. Flashbax stores no next_obs, runs
compiled with its state donated, and is timed call by call and inside `lax.scan` over 200 steps.
`device="cpu"` runs the same torch operations as any other device would, and says nothing of a GPU.
"""

from collections.abc import Callable, Iterator
from itertools import cycle

import relive
from benchmarks import buffers
from benchmarks.add import by_keyword
from benchmarks.harness import microseconds
from benchmarks.report import RELIVE, Result, within
from benchmarks.rings import NumpyRing, TorchRing, flashbax_buffer
from benchmarks.workload import BATCH, Fields, buffer_size, each_step, episodes

ENVS, LENGTH = 1024, 200
SCANNED = "Flashbax, in lax.scan"


def run(quick: bool) -> Iterator[Result]:
    steps, rollout = buffer_size(quick), next(episodes(1, ENVS, LENGTH))
    yield from on_the_host(steps, rollout, quick)
    yield from on_a_device(steps, rollout, quick)


def filled(steps: int, rollout: Fields, **options):
    buffer = relive.ReplayBuffer(steps, seed=0, **options)
    while len(buffer) < steps:
        for step in each_step(rollout):
            buffer.add_vector(step)
    return buffer


def on_the_host(steps: int, rollout: Fields, quick: bool) -> Iterator[Result]:
    rows, buffer = list(each_step(rollout)), filled(steps, rollout)
    adds, draws = flashbax_calls(steps, rollout)
    plain = by_keyword(NumpyRing(steps, rows[0]).add, rows)
    calls = {RELIVE: by_keyword(buffer.add_vector, rows), "NumPy ring": plain, **adds}
    figures = microseconds(calls, quick)
    figures[SCANNED] /= LENGTH
    work = f"Add a step from each of {ENVS:,} environments"
    yield Result(work, "µs", figures, within(2, "NumPy ring"))

    calls = {RELIVE: lambda: buffer.extend_vector(rollout), SCANNED: adds[SCANNED]}
    figures = {name: time / LENGTH for name, time in microseconds(calls, quick).items()}
    yield Result(f"The same, {LENGTH} at a time with extend_vector", "µs", figures)

    figures = microseconds({RELIVE: lambda: buffer.sample(BATCH), **draws}, quick)
    figures[SCANNED] /= LENGTH
    yield Result(f"Uniform sample, {BATCH}", "µs", figures)


def flashbax_calls(steps: int, rollout: Fields) -> tuple[dict[str, Callable], dict[str, Callable]]:
    """Calls that add and calls that draw. Those in a scan do so `LENGTH` times."""
    import jax

    buffer, state = flashbax_buffer(steps, next(each_step(rollout)), BATCH)
    scanned = jax.device_put({name: rows for name, rows in rollout.items() if name != "next_obs"})
    rows = cycle([{name: rows[t] for name, rows in scanned.items()} for t in range(LENGTH)])
    keys = jax.random.split(jax.random.key(0), LENGTH)
    each_key = cycle(list(keys))

    def add_all(state, rows):
        return jax.lax.scan(lambda state, row: (buffer.add(state, row), None), state, rows)[0]

    def sample_all(state, keys):
        return jax.lax.scan(lambda _, key: (None, buffer.sample(state, key)), None, keys)[1]

    def adding(function: Callable, values: Callable) -> Callable[[], None]:
        compiled = jax.jit(function, donate_argnums=0)

        def call() -> None:
            nonlocal state
            state = jax.block_until_ready(compiled(state, values()))

        return call

    def drawing(function: Callable, key: Callable) -> Callable[[], object]:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(state, key()))

    return (
        {"Flashbax": adding(buffer.add, rows.__next__), SCANNED: adding(add_all, lambda: scanned)},
        {
            "Flashbax": drawing(buffer.sample, each_key.__next__),
            SCANNED: drawing(sample_all, lambda: keys),
        },
    )


def on_a_device(steps: int, rollout: Fields, quick: bool) -> Iterator[Result]:
    torch = buffers.load_torch()
    tensors = {name: torch.from_numpy(rows) for name, rows in rollout.items()}
    rows = list(each_step(tensors))
    buffer, ring = filled(steps, tensors, device="cpu"), TorchRing(steps, next(each_step(rollout)))
    adds = {RELIVE: by_keyword(buffer.add_vector, rows), "torch ring": by_keyword(ring.add, rows)}
    draws = {RELIVE: lambda: buffer.sample(BATCH), "torch ring": lambda: ring.sample(BATCH)}
    work = f'With device="cpu": add a step from each of {ENVS:,} environments'
    yield Result(work, "µs", microseconds(adds, quick), within(3))
    yield Result(f'With device="cpu": draw {BATCH}', "µs", microseconds(draws, quick), within(3))
