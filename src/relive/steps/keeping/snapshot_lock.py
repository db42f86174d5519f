"""Locking a snapshot's folder, as far as the system allows."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from relive.errors import StorageError

try:
    import fcntl
except ImportError:  # Windows
    fcntl = None  # type: ignore[assignment]

_users: set[tuple[int, Path]] = set()


@contextmanager
def folder_in_use(folder: Path, *, exclusive: bool, wait: bool = True) -> Iterator[None]:
    """Keep a save from deleting what another save or a load is using, where the system can."""
    user = threading.get_ident(), folder
    if user in _users:
        raise _busy(folder)
    with ExitStack() as stack:
        stack.callback(_users.discard, user)
        _users.add(user)
        if fcntl is not None:
            how = (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB)
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, how)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork may share it.
            except BlockingIOError:
                raise _busy(folder) from None
            except OSError:
                pass  # Some network file systems cannot lock a folder.
        yield


def _busy(folder: Path) -> StorageError:
    return StorageError(
        f"{folder} is being saved or loaded, and this call interrupted another, so it cannot wait. "
        "In a signal handler, set a flag and save from the main loop, or save to another folder."
    )
