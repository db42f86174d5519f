"""The locks of threads and of processes, and what a fork does to them.

A fork copies one thread, with whatever the others had half done. So it first waits for every
`thread_lock`, and the child then lets go of the parent's `FileLock`s.
"""

import os
import threading
import time
import weakref
from pathlib import Path
from typing import Protocol

# Kernels compile under these locks, so a fork must take the compiler's last. Hooks run in reverse.
import relive._jit  # noqa: F401

if os.name == "posix":
    import fcntl

_FORK_PATIENCE = 0.05


class Inherited(Protocol):
    def after_fork(self, number: int) -> None:
        """Called in the child of the `number`th fork since `tell_after_fork`."""


_registry = threading.RLock()  # Guards the next three, and is itself held across a fork.
_thread_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_inherited: "weakref.WeakKeyDictionary[Inherited, int]" = weakref.WeakKeyDictionary()
_forks = 0
_forking = threading.local()


def thread_lock() -> threading.RLock:
    """A lock that no other thread holds at a fork. Reentrant, so a signal handler can save."""
    lock = threading.RLock()
    with _registry:
        _thread_locks.add(lock)
    return lock


def tell_after_fork(member: Inherited) -> None:
    with _registry:
        _inherited[member] = _forks


def nap(attempt: int, deadline: float) -> bool:
    """Sleep after a failed attempt, longer each time. False once `time.monotonic()` is past that.

    Polling needs nothing from the other side, which may be another process, stopped, or dead.
    """
    if time.monotonic() >= deadline:
        return False
    time.sleep(20e-6 * 2 ** min(attempt, 7))
    return True


class FileLock:
    """The `flock` of a file or a folder, which dies with its holder and is never inherited."""

    def __init__(self, path: Path, flags: int) -> None:
        self.path = path
        with _registry:  # No fork may come between opening the file and noting that it is open.
            self.descriptor = os.open(path, flags, 0o666)
            self._closer = weakref.finalize(self, os.close, self.descriptor)
            self._closer.atexit = False
            tell_after_fork(self)

    def acquire(self, *, shared: bool = False, wait: bool = True) -> bool:
        """False if it is busy and `wait` is not set, or if a fork has closed it."""
        if self.descriptor < 0:
            return False
        how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        try:
            fcntl.flock(self.descriptor, how)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        if self.descriptor >= 0:
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def is_stale(self) -> bool:
        """Whether `path` names another file by now, or none."""
        try:
            return not os.path.samestat(os.fstat(self.descriptor), self.path.stat())
        except FileNotFoundError:
            return True

    def close(self) -> None:
        with _registry:
            self.descriptor = -1
            self._closer()

    def after_fork(self, number: int) -> None:
        self.close()  # The parent's descriptor would share the parent's lock.


def _before_fork() -> None:
    """Take every lock, but never wait long for one while holding others, which could deadlock."""
    global _forks
    held = _forking.held = []
    busy: threading.RLock | None = _registry
    while busy is not None:
        _release(held)
        busy.acquire()
        held.append(busy)
        busy = _take([_registry], held) or _take(list(_thread_locks), held)
    _forks += 1


def _take(locks: list[threading.RLock], held: list[threading.RLock]) -> "threading.RLock | None":
    """Acquire the locks up to the first that stays busy, and return that one."""
    for lock in locks:
        if not lock.acquire(timeout=_FORK_PATIENCE):
            return lock
        held.append(lock)
    return None


def _release(held: list[threading.RLock]) -> None:
    while held:
        held.pop().release()


def _in_child() -> None:
    _release(_forking.held)
    for member, forks_before in list(_inherited.items()):
        member.after_fork(_forks - forks_before)


if os.name == "posix":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _release(_forking.held),
        after_in_child=_in_child,
    )
