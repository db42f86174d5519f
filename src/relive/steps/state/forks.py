"""A fork copies one thread. Holding every lock across it keeps a child from starting mid-write."""

import os
import threading
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from relive.steps.state.handle import Handle

handles: "WeakSet[Handle]" = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.handles = sorted(handles, key=id)
    for handle in _forking.handles:
        handle.thread_lock.acquire()
        handle.forks += 1


def _after_fork(*, child: bool) -> None:
    for handle in _forking.__dict__.pop("handles", ()):
        handle.thread_lock.release()
        if child:
            handle.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
