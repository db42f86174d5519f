"""Whenever a save is cut short, its folder loads as the old snapshot or the new one."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import time

import numpy as np
import pytest

import relive
from relive import CapacityError, FormatError, Prioritized, ReplayBuffer, StorageError
from tests.steps.support import FORK, exit_code, run_in_child, state
from tests.steps.workload import STACKED, assert_whole, signed_steps

CREATING_CALLS = {"open", "mkdir", "write", "pwrite", "pwritev", "writev", "tofile", "fsync"}
FILE_CALLS = CREATING_CALLS | {"replace", "rename", "unlink", "remove", "truncate", "ftruncate"}
REFUSED, NO_SUCH_CALL = 3, 4


@pytest.fixture
def old_and_new(tmp_path):
    """A buffer that has moved on since its snapshot in `tmp_path / "old"`, and both states."""
    buffer = ReplayBuffer(300, sampler=Prioritized(), fields=STACKED, seed=0)
    buffer.extend(signed_steps(0, 0, 250))
    buffer.save(tmp_path / "old")
    old = state(buffer)
    buffer.extend(signed_steps(0, 250, 100))
    return buffer, old, state(buffer)


def save_with_a_fault(buffer, folder, calls, position, fault):
    """Save, running `fault` just before the call of that position among the named ones."""
    counter = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in calls and next(counter) == position:
            fault()

    sys.setprofile(watch)
    save_or_exit(buffer, folder)
    sys.exit(0 if next(counter) > position else NO_SUCH_CALL)


def save_or_exit(buffer, folder):
    try:
        buffer.save(folder)
    except (CapacityError, StorageError):
        sys.exit(REFUSED)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("calls", "fault"),
    [(FILE_CALLS, die), (CREATING_CALLS, fill_the_disk)],
    ids=["killed", "disk full"],
)
def test_a_fault_before_any_file_operation(old_and_new, tmp_path, calls, fault):
    buffer, old, new = old_and_new
    allowed = {0: [new], REFUSED: [old], -signal.SIGKILL: [old, new]}
    file_counts = []
    for position in itertools.count():
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(position))
        outcome = run_in_child(save_with_a_fault, buffer, folder, calls, position, fault)
        if outcome == NO_SUCH_CALL:
            break
        assert state(relive.load(folder)) in allowed[outcome]
        buffer.save(folder)
        assert state(relive.load(folder)) == new
        file_counts.append(len(list(folder.iterdir())))
    assert position >= 5
    assert set(file_counts) == {len(list(folder.iterdir()))}, "a later save left litter behind"


def test_a_first_save_that_is_killed_does_not_block_the_next(old_and_new, tmp_path):
    buffer, _, new = old_and_new
    for position in range(0, 12, 3):
        folder = tmp_path / str(position)
        run_in_child(save_with_a_fault, buffer, folder, FILE_CALLS, position, die)
        try:
            loaded = state(relive.load(folder))
        except (FormatError, StorageError):
            loaded = None
        assert loaded in (None, new)
        buffer.save(folder)
        assert state(relive.load(folder)) == new


def test_what_killed_saves_left_goes_before_a_save_needs_the_room(old_and_new, tmp_path):
    buffer, old, _ = old_and_new
    folder = tmp_path / "old"
    whole = len(list(folder.glob("chunks-*")))
    for _ in range(3):
        assert run_in_child(save_with_a_fault, buffer, folder, {"replace"}, 0, die) < 0
        assert len(list(folder.glob("chunks-*"))) == whole + 1
    assert state(relive.load(folder)) == old


def save_within(buffer, folder, file_size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    save_or_exit(buffer, folder)


@pytest.mark.parametrize("file_size", [0, 100, 5000, 50_000])
def test_a_write_that_the_system_cuts_short_keeps_the_old_one(old_and_new, tmp_path, file_size):
    buffer, old, _ = old_and_new
    files = sorted((tmp_path / "old").rglob("*"))
    assert run_in_child(save_within, buffer, tmp_path / "old", file_size) == REFUSED
    assert state(relive.load(tmp_path / "old")) == old
    assert sorted((tmp_path / "old").rglob("*")) == files


def keep_saving(folder, ready):
    buffer = relive.load(folder)
    ready.send(True)
    while True:
        buffer.extend(signed_steps(0, buffer.metadata["steps"], 700))
        buffer.metadata["steps"] += 700
        buffer.save(folder)


def test_a_saver_killed_at_random_moments_always_resumes(tmp_path):
    buffer = ReplayBuffer(5000, sampler=Prioritized(), fields=STACKED)
    buffer.extend(signed_steps(0, 0, 700))
    buffer.metadata["steps"] = saved = 700
    buffer.save(tmp_path)
    for delay in np.random.default_rng(0).uniform(0, 0.2, 12):
        ready, sender = FORK.Pipe(duplex=False)
        saver = FORK.Process(target=keep_saving, args=(tmp_path, sender), daemon=True)
        saver.start()
        assert ready.poll(60)
        time.sleep(delay)
        saver.kill()
        assert exit_code(saver) == -signal.SIGKILL
        loaded = relive.load(tmp_path)
        assert loaded.metadata["steps"] == loaded.ids[-1] + 1 >= saved
        assert loaded.check() == []
        assert_whole(loaded.get(loaded.ids))
        saved = loaded.metadata["steps"]
    assert saved > 700


def test_all_that_a_manifest_needs_is_on_disk_before_it_replaces_the_old(tmp_path, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace

    def slow_fsync(descriptor):
        time.sleep(0.05)  # So that a save which does not wait for it gets ahead.
        fsync(descriptor)
        events.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), events.append("replace")))
    buffer = relive.ReplayBuffer(8)
    buffer.add(x=1)
    buffer.save(tmp_path)
    moment, folder = events.index("replace"), tmp_path.stat().st_ino
    assert set(events[:moment]) == {folder, *(path.stat().st_ino for path in tmp_path.iterdir())}
    assert folder in events[moment:]
