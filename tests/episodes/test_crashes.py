"""The asynchronous example, with its processes killed at random.

As a script, this is the supervisor. It forks the processes, so that a restart costs no imports.
"""

import multiprocessing
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from examples import store_async as example
from relive import EpisodeStore, F
from tests.support import ROOT

KILLS = 50
PER_STEP = example.GROUPS_PER_STEP * example.GROUP_SIZE


def ever_added(store):
    return store._database.read(lambda tx: tx.state.added)


def kill(processes):
    for process in processes:
        assert process.exitcode is None, "It stopped by itself."
        process.kill()
        process.join()


def supervise(url, checkpoint):
    rng, redrawn = random.Random(0), 0
    store = EpisodeStore(url, capacity=example.CAPACITY)
    workers = [example.start(example.worker, url, checkpoint) for _ in range(2)]
    for _ in range(KILLS):
        used = store.count(F.uses > 0), store.claims()
        ranks = example.start_learner(url, checkpoint, 10**9)
        # Most kills come once the learner has got further, however slow the machine.
        patience = time.monotonic() + (30 if rng.random() < 0.8 else 0)
        while (store.count(F.uses > 0), store.claims()) == used and time.monotonic() < patience:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.1))
        if rng.random() < 0.4:
            kill([workers.pop(0)])
            workers.append(example.start(example.worker, url, checkpoint))
        kill(rng.sample(ranks, 2))
        saved = example.load_checkpoint(checkpoint)["step"]
        redrawn += any(key >= saved for key in store.claims())
    kill(workers)
    assert redrawn >= KILLS // 4, "Too few kills lost a draw for the test to mean much."

    time.sleep(0.5)  # A server may still be committing what a killed worker sent.
    while True:
        store.add_many(
            example.roll_out(example.load_checkpoint(checkpoint), np.random.default_rng())
        )
        if ever_added(store) % PER_STEP == 0:
            break
    for rank in example.start_learner(url, checkpoint, ever_added(store) // PER_STEP):
        rank.join()
        assert rank.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_after_fifty_kills_every_group_was_trained_on_exactly_once(url, tmp_path):
    checkpoint = tmp_path / "checkpoint.json"
    command = [sys.executable, "-m", "tests.episodes.test_crashes", url, checkpoint]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

    first, second = example.load_checkpoint(checkpoint)["seen"]
    assert first == second
    with EpisodeStore(url) as store:
        assert len(set(first)) == len(first) == ever_added(store) > 2 * example.CAPACITY
        assert len(store) == store.count(F.uses == 1) <= example.CAPACITY
        assert (store.claims(), store.check()) == ([], [])


def test_the_example_learns_when_left_alone(tmp_path):
    command = [sys.executable, ROOT / "examples" / "store_async.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "480 episodes, 480 of them distinct" in result.stdout, result.stderr
    assert f"Learnt replies: {example.SECRETS}" in result.stdout


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    supervise(sys.argv[1], Path(sys.argv[2]))
