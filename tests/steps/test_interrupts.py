"""Ctrl-C, signal handlers and forks that arrive in the middle of a call."""

import fcntl
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

import relive


def interrupted(call, at):
    """Run `call`, raising KeyboardInterrupt where Python could: as its `at`-th function starts."""
    started = itertools.count()

    def tracer(frame, event, arg):
        if "relive" in frame.f_code.co_filename and next(started) == at:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def is_free(buffer):
    if buffer.path:
        with (buffer.path / "lock.relive").open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    other = threading.Thread(target=len, args=[buffer], daemon=True)
    other.start()
    other.join(20)
    return not other.is_alive()


CALLS = {
    "add": lambda buffer: buffer.add(x=1.0, done=False),
    "sample": lambda buffer: buffer.sample(2),
    "clear": lambda buffer: buffer.clear(),
    "epoch": lambda buffer: list(buffer.epoch(8)),
    "episodes": lambda buffer: list(buffer.episodes),
    "alpha": lambda buffer: setattr(buffer.sampler, "alpha", 1.5 - buffer.sampler.alpha),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("kind", ["plain", "mapped", "limited"])
def test_an_interrupt_leaves_the_buffer_sound_and_unlocked(call, kind, tmp_path):
    options = {"mapped": {"path": tmp_path}, "limited": {"rate": relive.RateLimit(1, 1, 1e9)}}
    buffer = relive.ReplayBuffer(8, sampler=relive.Prioritized(), **options.get(kind, {}))

    def refill():
        buffer.extend(x=np.arange(4.0), done=[False, True, False, False], priority=[1, 2, 3, 4])

    refill()
    call(buffer)
    for at in itertools.count():
        refill()
        if not interrupted(lambda: call(buffer), at):
            break
        assert is_free(buffer)
        assert buffer.check() == []
        assert len(buffer) == len(buffer.ids)
    assert at > 1


def test_a_signal_handler_cannot_deadlock_on_the_save_that_it_interrupted(tmp_path, monkeypatch):
    buffer = relive.ReplayBuffer(8)
    buffer.add(x=1)
    buffer.save(tmp_path)
    previous = signal.signal(signal.SIGUSR1, lambda *_: buffer.save(tmp_path))
    monkeypatch.setattr("os.replace", lambda *_: signal.raise_signal(signal.SIGUSR1))
    try:
        with pytest.raises(relive.StorageError, match="signal handler"):
            buffer.save(tmp_path)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(relive.load(tmp_path)) == 1


def test_a_signal_handler_that_holds_the_buffer_does_not_wait_for_another_save(tmp_path):
    buffer = relive.ReplayBuffer(8)
    buffer.add(x=1)

    def names_read_under_the_lock():
        buffer.save(tmp_path)
        yield "x"

    another_save = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(another_save, fcntl.LOCK_EX)
    with pytest.raises(relive.StorageError, match="signal handler"):
        buffer.sample(1, fields=names_read_under_the_lock())
    os.close(another_save)
    buffer.sample(1, fields=names_read_under_the_lock())
    assert len(relive.load(tmp_path)) == 1
