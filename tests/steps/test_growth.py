"""What a buffer takes in memory and on disk follows what it holds, and not its past."""

import copy
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import relive
from relive import Field, Prioritized, ReplayBuffer
from relive.steps.persistence import manifest
from tests.steps.support import contents, state, step, steps

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes pages back")
WIDTH = 128


def write_beside_a_slow_episode(buffer, rounds, *, start=0):
    """Each round has one step of stream 1's endless episode, and 20 whole episodes of stream 0."""
    x, ends = np.ones((2000, WIDTH), np.float32), np.arange(2000) % 100 == 99
    for time in range(start, start + rounds):
        buffer.add(x=x[0] * time, terminated=False, stream=1)
        buffer.extend(x=x, terminated=ends)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@on_linux
def test_one_slow_episode_stays_whole_and_pins_only_its_own_rows():
    buffer = ReplayBuffer(None, max_episodes=50)
    write_beside_a_slow_episode(buffer, 10)
    before = resident_bytes()
    write_beside_a_slow_episode(buffer, 190, start=10)
    every_id = buffer.stats()["added"] * WIDTH * 4
    assert buffer.nbytes < every_id / 20
    assert resident_bytes() - before < every_id / 5

    buffer.add(x=np.full(WIDTH, 200), terminated=True, stream=1)
    assert buffer.episodes[-1]["x"][:, -1].tolist() == list(range(201))
    assert (len(buffer), buffer.check()) == (49 * 100 + 201, [])


@pytest.mark.parametrize("sampler", [None, Prioritized], ids=["uniform", "prioritized"])
def test_a_swept_buffer_holds_and_draws_what_one_with_a_capacity_does(sampler, tmp_path):
    swept, plain = (
        ReplayBuffer(capacity, max_episodes=30, sampler=sampler and sampler(), seed=0)
        for capacity in (None, 50_000)
    )
    for each in (swept, plain):
        write_beside_a_slow_episode(each, 20)
        each.update_priorities(each.ids, each.ids % 7)
        each.add_field("note", 3)
        write_beside_a_slow_episode(each, 4, start=20)
    swept.save(tmp_path)
    for each in (swept, copy.deepcopy(swept), relive.load(tmp_path)):
        assert state(each) == state(plain)
        assert each.priorities(each.ids).tolist() == plain.priorities(plain.ids).tolist()
    batch = swept.sample(64)
    assert contents(batch)[0] == contents(plain.get(batch.ids))[0]


def bytes_on_disk(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def stacks(count):
    frames = np.zeros((count + 4, 84, 84), np.uint8)
    frames[np.arange(count + 4), np.arange(count + 4) % 84, 40] = 255
    stacked = np.stack([frames[i : i + 4] for i in range(count + 1)])
    return {"obs": stacked[:-1], "next_obs": stacked[1:]}


@pytest.mark.parametrize("compress", [True, False])
def test_large_calls_leave_a_folder_as_small_as_single_steps_do(compress, tmp_path):
    fields, values = {"obs": Field(stack_axis=0, compress=compress)}, stacks(400)
    singly, at_once = (ReplayBuffer(400, path=tmp_path / name, fields=fields) for name in "ab")
    for obs, next_obs in zip(*values.values(), strict=True):
        singly.add(obs=obs, next_obs=next_obs)
    at_once.extend({name: rows[:1] for name, rows in values.items()})
    follower = ReplayBuffer.open(at_once.path, read_only=True)
    at_once.extend({name: rows[1:] for name, rows in values.items()})
    assert bytes_on_disk(at_once.path) < 2 * bytes_on_disk(singly.path)
    at_once.update(at_once.ids, obs=values["obs"])
    assert bytes_on_disk(at_once.path) < 3 * bytes_on_disk(singly.path)
    for each in (at_once, follower, ReplayBuffer.open(at_once.path)):
        assert state(each) == state(singly)


def test_one_large_extend_keeps_no_room_for_a_next_obs_in_every_step(tmp_path):
    buffer = ReplayBuffer(100_000, path=tmp_path)
    buffer.extend(steps(0, 1))
    before = bytes_on_disk(tmp_path)
    buffer.extend(steps(1, 100_000))
    assert bytes_on_disk(tmp_path) == before


def test_a_write_stands_if_its_spare_room_cannot_be_given_back(tmp_path, monkeypatch):
    buffer, write, calls = ReplayBuffer(100_000, path=tmp_path), manifest.write, []
    buffer.extend(steps(0, 1))

    def fail_the_second_time(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("The disk is full")
        write(*arguments, **keywords)

    monkeypatch.setattr(manifest, "write", fail_the_second_time)
    buffer.extend(steps(1, 99_998))
    assert (len(calls), buffer.add(step(99_999))) == (2, 99_999)
    assert state(ReplayBuffer.open(tmp_path)) == state(buffer)
