"""Calls from several threads are atomic."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relive
from relive import Prioritized, ReplayBuffer
from tests.steps.workload import STACKED, assert_whole, learn, signed_step, signed_steps


@pytest.fixture(autouse=True)
def _switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*jobs):
    """Run the jobs at once, each on its own thread, and give their results."""
    barrier = threading.Barrier(len(jobs))

    def run(job):
        barrier.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def writer(buffer, number, rounds):
    def write():
        ids = []
        for time in range(0, 4 * rounds, 4):
            ids.append(buffer.add(signed_step(number, time), stream=number))
            ids.extend(buffer.extend(signed_steps(number, time + 1, 3), stream=number))
        return ids

    return write


@pytest.mark.parametrize("kind", ["ring", "growing", "mapped"])
def test_writers_and_learners_never_see_a_torn_step(kind, tmp_path):
    buffer = ReplayBuffer(
        None if kind == "growing" else 200,
        sampler=Prioritized(),
        fields=STACKED,
        path=tmp_path / "buffer" if kind == "mapped" else None,
    )
    buffer.extend(signed_steps(9, 0, 7), stream=9)

    def learner():
        for _ in range(200):
            learn(buffer)

    results = together(*(writer(buffer, number, 250) for number in range(3)), learner, learner)
    assert sorted(np.concatenate(results[:3])) == list(range(7, 3007))
    assert_whole(buffer.get(buffer.ids))
    assert buffer.check() == []
    assert (buffer.stats()["added"], buffer.stats()["cuts"]) == (3007, 0)


def test_racing_first_writes_agree_on_one_schema():
    for _ in range(20):
        buffer = ReplayBuffer(64)
        together(*(writer(buffer, number, 1) for number in range(4)))
        assert len(buffer) == 16
        assert_whole(buffer.get(buffer.ids))


def test_resizing_and_saving_are_atomic_too(tmp_path):
    buffer = ReplayBuffer(200, sampler=Prioritized(), fields=STACKED)
    buffer.extend(signed_steps(9, 0, 7), stream=9)

    def resizer():
        for capacity in [50, None, 300, 77] * 8:
            buffer.resize(capacity)

    def saver():
        for _ in range(8):
            buffer.save(tmp_path)
            loaded = relive.load(tmp_path)
            assert loaded.check() == []
            assert_whole(loaded.get(loaded.ids))

    def learner():
        for _ in range(150):
            learn(buffer)

    together(writer(buffer, 0, 400), resizer, saver, saver, learner)
    assert buffer.check() == []
