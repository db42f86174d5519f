"""Forks among busy threads, stopped processes, and the locks that tools take on a folder."""

import fcntl
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import relive
from relive import FormatError, RateLimit, RateLimitTimeout, ReplayBuffer, StorageError
from relive.steps import own_files, reserved, retiring
from tests.steps.support import FORK, buffer_of_episodes, exit_code, run_in_child, step


@contextmanager
def meanwhile(*jobs):
    """Repeat each job on a thread of its own, with frequent switches between threads."""
    stop, interval = threading.Event(), sys.getswitchinterval()

    def repeat(job):
        while not stop.is_set():
            job()

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    for job in running:
        job.result()


@contextmanager
def stopped_with_the_lock(folder):
    """To a waiter, a process that is stopped in a call is just a lock that is never let go."""
    with (folder / "lock.relive").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def use(*buffers):
    for buffer in buffers:
        assert buffer.get(buffer.add(**step(3))).first, "it went on with the parent's stream"
        assert buffer.check() == []


def test_a_fork_while_threads_make_copy_and_write_buffers(tmp_path, monkeypatch):
    failures = []
    monkeypatch.setattr(sys, "unraisablehook", failures.append)
    mapped, plain = (buffer_of_episodes([], open_steps=3, path=p) for p in (tmp_path, None))
    newest, crowd = [plain], [ReplayBuffer(1) for _ in range(300)]

    def copy_and_write():
        newest[0] = copy = plain.split(1.0)[0]
        copy.resize(9)

    def under_both(first, second):
        return lambda: first.sample(1, fields=("obs" for _ in [0] if len(second)))

    jobs = copy_and_write, under_both(plain, mapped), lambda: crowd.append(ReplayBuffer(1))
    for job in jobs:
        job()
    with meanwhile(*jobs):
        codes = [run_in_child(lambda: use(newest[0], plain, mapped)) for _ in range(12)]
    assert (codes, failures, mapped.stats()["added"]) == ([0] * 12, [], 15)


@pytest.mark.parametrize("outer", [0, 1])
def test_a_fork_waits_for_a_thread_that_needs_two_buffers(outer):
    buffers = [buffer_of_episodes([], open_steps=3) for _ in range(2)]
    use(buffer_of_episodes([], open_steps=2))
    inside = threading.Event()

    def names():
        inside.set()
        time.sleep(0.2)
        len(buffers[1 - outer])
        yield "obs"

    with ThreadPoolExecutor(1) as pool:
        sampled = pool.submit(buffers[outer].sample, 1, fields=names())
        assert inside.wait(60)
        assert run_in_child(use, *buffers) == 0
        assert sampled.result().size == 1


def test_a_child_does_not_keep_the_lock_of_its_parents_save(tmp_path):
    buffer_of_episodes([3]).save(tmp_path)

    def die_leaving_a_child():
        with reserved(tmp_path):
            if not os.fork():
                os.close(finish)
                os.write(started, b".")
                os.read(until_finished, 1)
            os._exit(0)

    (until_finished, finish), (until_started, started) = os.pipe(), os.pipe()
    if not (parent := os.fork()):
        die_leaving_a_child()
    os.waitpid(parent, 0)
    os.read(until_started, 1)
    try:
        with reserved(tmp_path, wait=False):
            assert len(relive.load(tmp_path)) == 3
    finally:
        for descriptor in (until_finished, finish, until_started, started):
            os.close(descriptor)


def test_a_timeout_holds_while_a_stopped_process_has_the_lock(tmp_path):
    buffer = buffer_of_episodes([3], path=tmp_path, rate=RateLimit(1, 1, 1e9, timeout=0.1))
    use(buffer)
    with ThreadPoolExecutor(1) as pool, stopped_with_the_lock(tmp_path):
        with pytest.raises(RateLimitTimeout, match="stopped"):
            buffer.sample(1)
        waiting = pool.submit(len, buffer)  # It has no timeout, and holds the threads' lock.
        time.sleep(0.1)
        with pytest.raises(RateLimitTimeout, match="stopped"):
            buffer.add(**step(0))
        child = FORK.Process(target=use, args=[buffer], daemon=True)
        child.start()  # Nor does a fork wait for it.
    assert (waiting.result(), exit_code(child), buffer.stats()["added"]) == (3, 0, 5)


def test_appends_under_a_reservation_all_land(tmp_path):
    buffer_of_episodes([1], capacity=100).save(tmp_path)

    def append(_):
        with reserved(tmp_path):
            buffer = relive.load(tmp_path)
            buffer.add(**step(0))
            buffer.save(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(12)))
    assert len(relive.load(tmp_path)) == 13


def test_a_folder_in_use_cannot_be_retired(tmp_path):
    def retire(folder):
        with retiring(folder):
            shutil.rmtree(folder)

    writer = buffer_of_episodes([3], path=tmp_path / "live")
    reader = ReplayBuffer.open(tmp_path / "live", read_only=True)
    writer.save(tmp_path / "saved")
    with pytest.raises(StorageError, match="open for writing"):
        retire(tmp_path / "live")
    with reserved(tmp_path / "saved"), ThreadPoolExecutor(1) as pool:
        assert "Another program" in str(pool.submit(retire, tmp_path / "saved").exception())
    del writer
    retire(tmp_path / "live")
    with pytest.raises(StorageError, match="deleted"):
        len(reader)


def test_a_folders_own_files_are_told_from_a_users(tmp_path):
    buffer = ReplayBuffer(4, sampler=relive.Prioritized(), path=tmp_path)
    buffer.add(obs=[0.0] * 1000)
    buffer.save(tmp_path)
    (tmp_path / "relive-snapshot.json.part").touch()
    own = set(tmp_path.iterdir())
    for name in ("relive-notes.md", "model.relive", "chunks-mine.relive"):
        (tmp_path / name).touch()
    (tmp_path / "relive-run").mkdir()
    assert (own_files(tmp_path), own_files(tmp_path / "relive-run")) == (own, set())
    (tmp_path / "relive-buffer.json").write_text('{"version": 99}\n')
    with pytest.raises(FormatError, match="newer"):
        own_files(tmp_path)
