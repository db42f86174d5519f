"""Stored JPEG frames and texts, which came with version 2, read back and take more writes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import relive
from relive.steps import jpeg_bytes
from tests.compatibility.write_fixtures import robot_step

FOLDERS = sorted(Path(__file__).parent.glob("format-*/robot-*"))
assert FOLDERS, "The stored buffers are missing."


@pytest.fixture(params=FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def opened(folder):
    return (relive.load if folder.name == "robot-snapshot" else relive.ReplayBuffer.open)(folder)


def assert_holds(buffer, times):
    assert buffer.ids.tolist() == times
    batch, steps = buffer.get(times), [robot_step(t) for t in times]
    assert batch["task"].tolist() == [step["task"] for step in steps]
    for name in ("obs", "next_obs"):
        assert batch[name]["note"].tolist() == [step[name]["note"] for step in steps]
        for part in ("camera", "wrist"):
            error = batch[name][part].astype(int) - [step[name][part] for step in steps]
            # The frame of a neighbouring step is off by 6 or more.
            assert np.abs(error).reshape(len(times), -1).mean(axis=1).max() < 4
    assert buffer.check() == []


def test_the_frames_and_texts_are_those_written(folder):
    buffer = opened(folder)
    assert_holds(buffer, [1, 2, 3, 4])
    assert buffer.fields["obs.camera"].quality == 100
    assert len(jpeg_bytes(buffer, "obs.camera", [1])[0]) > 2**14  # So it lies in several pieces.


def test_it_takes_more_writes_and_opens_again(folder):
    buffer = opened(folder)
    for t in (5, 6):
        buffer.add(robot_step(t))
    if folder.name == "robot-snapshot":
        buffer.save(folder)
    assert_holds(opened(folder), [3, 4, 5, 6])
