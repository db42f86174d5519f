"""The examples, run as a user runs them."""

import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

import relive
from tests.support import ROOT, complaints

EXAMPLES = ROOT / "examples"
# On a busy machine, the threads of NumPy's matrix products only get in each other's way.
ENVIRONMENT = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}


def output_of(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=ENVIRONMENT | environment
    )
    assert (result.returncode, complaints(result)) == (0, [])
    return result.stdout


def number_after(words, output):
    return int(re.search(rf"{words} (\d+)", output)[1])


def updates_saved(folder):
    if not (folder / "checkpoint.npz").exists():
        return 0
    with np.load(folder / "checkpoint.npz") as checkpoint:
        return int(checkpoint["updates"])


def test_cartpole_learns_without_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('the demo must not need torch')")
    output = output_of(EXAMPLES / "cartpole.py", PYTHONPATH=str(tmp_path))
    assert number_after("before:", output) < 20
    assert number_after("after:", output) > 300


@pytest.mark.skipif(sys.platform == "win32", reason="mapped buffers need Linux or macOS")
def test_actors_and_learner_resume_after_a_kill(tmp_path):
    arguments = [EXAMPLES / "actors_and_learner.py", tmp_path, "--actors=2", "--updates=4000"]
    learner = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, env=ENVIRONMENT
    )
    try:
        while learner.poll() is None and updates_saved(tmp_path) < 1000:
            time.sleep(0.02)
    finally:
        learner.kill()
    learner.communicate(timeout=60)  # The pipe closes only when the actors have left too.
    buffer = relive.ReplayBuffer.open(tmp_path / "replay")
    updates, before = updates_saved(tmp_path), buffer.get(buffer.ids)
    assert 1000 <= updates < 4000

    output = output_of(*arguments)

    assert f"Starting at update {updates} with {before.size} steps" in output
    assert number_after("after:", output) > 40  # An agent that has not learned gets about 10.
    assert updates_saved(tmp_path) == 4000
    assert len(buffer) > before.size
    np.testing.assert_array_equal(buffer.get(before.ids)["next_obs"], before["next_obs"])
    assert buffer.stats()["cuts"] <= 2 * 2  # At most one for each actor that was stopped.


def test_the_atari_dqn_resumes_its_weights_and_its_buffer_together_after_a_kill(tmp_path):
    arguments = [EXAMPLES / "atari.py", f"--folder={tmp_path}"]
    trainer = subprocess.Popen([sys.executable, *arguments, "--steps=100000"], env=ENVIRONMENT)
    try:
        while trainer.poll() is None and not (tmp_path / "relive-snapshot.json").exists():
            time.sleep(0.02)
    finally:
        trainer.kill()
        trainer.wait()
    killed = relive.load(tmp_path)
    step = killed.metadata["step"]

    command = [sys.executable, *arguments, f"--steps={step + 40}"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    resumed = relive.load(tmp_path)
    assert f"resumed at step {step}" in output
    assert [path.name for path in tmp_path.glob("*.pt")] == [f"weights-{step + 40}.pt"]
    assert len(resumed) == len(killed) + 40
    assert resumed.get(killed.ids, n_step=3) == killed.get(killed.ids, n_step=3)
    assert resumed.priorities(killed.ids).std() > 0


def test_the_robot_imitates_and_gains_from_online_steps():
    output = output_of(EXAMPLES / "robot.py")
    offline = number_after("offline: misses by", output)
    assert offline < 400  # A hand that stays still misses by about 830.
    assert number_after("online steps: misses by", output) < offline / 2
