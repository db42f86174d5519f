"""Closes every connection before a fork, since a child must inherit none.

It would share PostgreSQL's socket. And SQLite would believe that the child holds the parent's file
locks, even on connections that the child opens itself.
"""

import os
import threading
import weakref
from typing import Any

_thread = threading.local()
_registry_lock = threading.RLock()
_thread_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_held: list[threading.RLock] = []
_links: set["Link"] = set()
_inherited: list[Any] = []


def no_fork() -> threading.RLock:
    """The lock that a thread holds while it uses any connection. Each thread has its own."""
    if not hasattr(_thread, "lock"):
        with _registry_lock:
            _thread.lock = threading.RLock()
            _thread_locks.add(_thread.lock)
    lock: threading.RLock = _thread.lock
    return lock


class Link:
    """The place of one connection. It outlives its owner, so that a fork still finds it."""

    def __init__(self, owner: object, reopens: bool) -> None:
        self.connection: Any = None
        self.busy = False
        self.closed = False
        self._reopens = reopens
        with no_fork():
            _links.add(self)
        weakref.finalize(owner, self._abandon)

    @property
    def is_lost(self) -> bool:
        return bool(getattr(self.connection, "closed", self.connection is None))

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    def _abandon(self) -> None:
        # The collector may run under a lock that a fork is waiting for; that fork then closes it.
        lock = getattr(_thread, "lock", _registry_lock)
        if lock.acquire(timeout=1):
            try:
                if not self.busy:  # as a daemon thread's may be at exit
                    self.disconnect()
                    _links.discard(self)
            finally:
                lock.release()

    def before_fork(self) -> None:
        if self._reopens and not self.busy:
            self.disconnect()

    def in_child(self) -> None:
        if self.busy:
            # Forked from inside a weight function: closing would end the parent's transaction.
            _inherited.append(self.connection)
            self.connection, self.busy, self.closed = None, False, True


def _before_fork() -> None:
    _registry_lock.acquire()
    for lock in list(_thread_locks):
        lock.acquire()
        _held.append(lock)
    for link in list(_links):
        link.before_fork()


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for link in list(_links):
        link.in_child()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
