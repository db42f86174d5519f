"""The lock that the processes of a mapped buffer share."""

import fcntl
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relive.errors import StorageError
from relive.steps.keeping.mapped_files import array_file

_LOCK = "lock.relive"
_SPINS = 64
_flock, _EXCLUSIVE, _AT_ONCE, _UNLOCK = fcntl.flock, fcntl.LOCK_EX, fcntl.LOCK_NB, fcntl.LOCK_UN


class FolderLock:
    """Excludes other threads and processes, and dies with its holder.

    Whoever takes it first catches up with what others did: `words` are the folder's generation,
    which counts changes to its files' sizes, and its dirty flag.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.threads = folder, threading.RLock()
        self.depth = self.generation = 0
        self.words: Any = (0, 0)
        self.catch_up: Callable[[], Any] = lambda: None
        self._identity: os.stat_result | None = None
        self._open()

    def _open(self) -> None:
        self.descriptor = os.open(self.folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        self._closer = weakref.finalize(self, os.close, self.descriptor)
        self._closer.atexit = False

    def __enter__(self) -> None:
        self.threads.acquire()
        self.depth += 1
        try:
            if self.depth == 1:
                try:
                    _flock(self.descriptor, _EXCLUSIVE | _AT_ONCE)
                except (OSError, ValueError):
                    self._wait()
                words = self.words
                if words[0] != self.generation or words[1]:
                    self.catch_up()()
        except BaseException:
            self.__exit__()
            raise

    def _wait(self) -> None:
        if self.descriptor < 0:
            self.check_folder()
            self._open()
        for _ in range(_SPINS):  # Most calls are shorter than falling asleep and being woken.
            with suppress(BlockingIOError):
                return _flock(self.descriptor, _EXCLUSIVE | _AT_ONCE)
        return _flock(self.descriptor, _EXCLUSIVE)

    def check_folder(self) -> None:
        """Before using a file by its name: the folder may hold another buffer by now."""
        with suppress(OSError):
            found = array_file(
                self.folder, "state"
            ).stat()  # Being mapped, its inode is not reused.
            self._identity = self._identity or found
            if os.path.samestat(found, self._identity):
                return
        raise StorageError(
            f"The buffer in {self.folder} was deleted, moved or replaced while it was open here. "
            "Open it again with ReplayBuffer.open."
        )

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        try:
            if not self.depth and self.descriptor >= 0:
                _flock(self.descriptor, _UNLOCK)
        finally:
            self.threads.release()

    def close(self) -> None:
        """Give the descriptor back. The next use opens another."""
        self.descriptor = -1
        self._closer()


@contextmanager
def first_hold(folder: Path) -> Iterator[FolderLock]:
    """A new lock, held while its handle is made. Whatever goes wrong, the folder is let go."""
    lock = FolderLock(folder)
    try:
        with lock:
            yield lock
    except BaseException:
        lock.close()
        raise
