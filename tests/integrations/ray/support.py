"""Steps that name themselves, and ways to wait and to count."""

import multiprocessing
import os
import signal
import time
from contextlib import contextmanager

import numpy as np
from scipy import stats


def steps(start, count, *, ends=False):
    """Consecutive steps whose `obs` and `reward` count from `start`."""
    obs = np.arange(start, start + count)
    terminated = (obs == obs[-1]) & ends
    return {"obs": obs, "next_obs": obs + 1, "reward": obs * 1.0, "terminated": terminated}


def step(obs, **changes):
    return {"obs": obs, "next_obs": obs + 1, "reward": obs, "terminated": False, **changes}


def held(buffer, **options):
    """Every step, in order of `obs`."""
    batch = buffer.get(buffer.ids, **options)
    return batch[np.argsort(batch["obs"], kind="stable")]


def observations(buffer):
    return held(buffer)["obs"].tolist()


def assert_frequencies(drawn, masses):
    """`masses` has one entry for each value that may be drawn."""
    drawn, expected = np.ravel(drawn), np.array(list(masses.values()), float)
    counts = np.array([np.count_nonzero(drawn == value) for value in masses])
    assert counts.sum() == len(drawn)
    assert stats.chisquare(counts, expected / expected.sum() * len(drawn)).pvalue > 1e-6


def assert_same_steps(ours, theirs):
    assert ours == theirs
    for name in ("discount", "first", "last", "mask", "weights"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def write_at_random(buffers, seed, calls=40):
    """Make the same mixed writes, on five streams, to each buffer. No `obs` comes twice."""
    random, position = np.random.default_rng(seed), np.arange(5) * 1000
    for _ in range(calls):
        stream, kind = int(random.integers(5)), random.integers(6)
        if kind == 0:
            arguments = step(position[stream], terminated=random.random() < 0.3, stream=stream)
            method, position[stream] = "add", position[stream] + 1
        elif kind == 1:
            count = int(random.integers(1, 6))
            arguments = {**steps(position[stream], count), "stream": stream}
            method, position[stream] = "extend", position[stream] + count
        elif kind == 2:
            streams, mask = random.permutation(5)[:4], random.random(4) < 0.7
            arguments = step(position[streams], terminated=random.random(4) < 0.2)
            method, arguments = "add_vector", {**arguments, "streams": streams, "mask": mask}
            position[streams] += mask
        elif kind == 3:
            method, arguments = "end_episode", {"stream": stream}
        elif kind == 4:
            streams, mask = random.permutation(5)[:2], random.random((3, 2)) < 0.7
            obs = position[streams] + mask.cumsum(axis=0) - 1
            arguments = step(obs, terminated=random.random((3, 2)) < 0.2)
            method, arguments = "extend_vector", {**arguments, "streams": streams, "mask": mask}
            position[streams] += mask.sum(axis=0)
        else:
            position[stream] += 7  # A reset that no flag announces.
            continue
        for buffer in buffers:
            getattr(buffer, method)(**arguments)


def eventually(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def error_in_a_fork(call):
    """The text of what `call` raises in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def attempt():
        try:
            call()
            theirs.send("")
        except Exception as error:
            theirs.send(str(error))

    process = context.Process(target=attempt)
    process.start()
    try:
        return ours.recv() if ours.poll(20) else "It hangs."
    finally:
        process.kill()
        process.join()


def kill(status):
    os.kill(status["pid"], signal.SIGKILL)


@contextmanager
def paused(status):
    os.kill(status["pid"], signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(status["pid"], signal.SIGCONT)
