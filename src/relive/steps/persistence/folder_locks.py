"""Which locks guard a snapshot's folder, and which a mapped buffer's."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from relive.errors import ArgumentError, StorageError
from relive.steps.persistence.mapped_files import array_file
from relive.steps.state.locks import FileLock, nap

_SPINS = 64


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.using: set[Path] = set()
        self.reserved: set[Path] = set()


_thread = _ThisThread()


@contextmanager
def folder_in_use(folder: Path, *, shared: bool, wait: bool = True) -> Iterator[None]:
    """Keep a save from deleting what another save or a load is using, where the system can."""
    folder = folder.resolve()
    if folder in _thread.using:
        raise _interrupting(folder)
    with ExitStack() as stack:
        stack.callback(_thread.using.discard, folder)
        _thread.using.add(folder)
        if not _lock_folder(folder, stack, shared, wait):
            raise _interrupting(folder)
        yield


def _interrupting(folder: Path) -> StorageError:
    return StorageError(
        f"{folder} is being saved or loaded, and this call interrupted another, so it cannot wait. "
        "In a signal handler, set a flag and save from the main loop, or save to another folder."
    )


@contextmanager
def reserved(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other saves, loads and reservations out of `folder`. This thread's own go through."""
    folder = folder.resolve()
    with ExitStack() as stack:
        if not _lock_folder(folder, stack, False, wait):
            raise StorageError(f"Another program is writing or loading {folder}. Let it finish.")
        if folder not in _thread.reserved:
            stack.callback(_thread.reserved.discard, folder)
            _thread.reserved.add(folder)
        yield


def _lock_folder(folder: Path, stack: ExitStack, shared: bool, wait: bool) -> bool:
    """Hold the folder until `stack` closes. False if it is busy."""
    with suppress(OSError):  # Windows, and some network file systems, cannot lock a folder.
        while folder not in _thread.reserved:
            lock = FileLock(folder, os.O_RDONLY)
            stack.callback(lock.close)
            if not lock.acquire(shared=shared, wait=wait):
                return False
            stack.callback(lock.release)
            if not lock.is_stale():  # Otherwise it was replaced while this waited.
                break
    return True


class MappedLock:
    """Excludes other threads and processes from a mapped buffer.

    Whoever takes it first catches up with what others did: `words` are the folder's generation,
    which counts changes to its manifest, and its dirty flag.
    """

    def __init__(self, folder: Path) -> None:
        if os.name != "posix":
            raise ArgumentError(
                "path= needs Linux or macOS. Keep the buffer in memory, and save it."
            )
        self.folder, self.threads = folder, threading.RLock()
        self.depth = self.generation = 0
        self.words: Any = (0, 0)
        self.catch_up: Callable[[], Any] = lambda: None
        self._identity: os.stat_result | None = None
        self.file = self._open()

    def _open(self) -> FileLock:
        return FileLock(array_file(self.folder, "lock"), os.O_RDWR | os.O_CREAT)

    def __enter__(self, deadline: float = math.inf) -> bool:
        if deadline == math.inf:
            self.threads.acquire()
        elif not self.threads.acquire(True, min(max(deadline - time.monotonic(), 0), 1e9)):
            return False
        self.depth += 1
        held = self.depth > 1
        try:
            if not held and (self.file.acquire(wait=False) or self._wait(deadline)):
                words = self.words
                if words[0] != self.generation or words[1]:
                    self.catch_up()()
                held = True
        finally:
            if not held:
                self.__exit__()
        return held

    def _wait(self, deadline: float) -> bool:
        if self.file.descriptor < 0:  # A forked child's first call.
            self.check_folder()
            self.file = self._open()
        attempt = 0
        # Most calls are shorter than falling asleep and being woken.
        while not self.file.acquire(wait=attempt >= _SPINS and deadline == math.inf):
            attempt += 1
            if attempt > _SPINS and not nap(attempt - _SPINS, deadline):
                return False
        return True

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self.file.release()
        self.threads.release()  # Last, so that after an interrupt `unwind` finds it still held.

    def check_folder(self) -> None:
        """Before using a file by its name: the folder may hold another buffer by now."""
        with suppress(OSError):
            found = array_file(self.folder, "state").stat()  # Mapped, so its inode is not reused.
            self._identity = self._identity or found
            if os.path.samestat(found, self._identity):
                return
        raise StorageError(
            f"The buffer in {self.folder} was deleted, moved or replaced while it was open here. "
            "Open it again with ReplayBuffer.open."
        )

    def forget_other_threads(self) -> None:
        """In a forked child. A fork does not wait for them: they may wait for a stopped process."""
        if not self.threads._is_owned():  # type: ignore[attr-defined]
            self.threads, self.depth = threading.RLock(), 0
        self.generation = -1  # One of them may have been mapping the files again.


@contextmanager
def first_hold(folder: Path) -> Iterator[MappedLock]:
    """A new lock, held while its handle is made. Whatever goes wrong, the folder is let go."""
    while True:
        lock = MappedLock(folder)
        try:
            with lock:
                if not lock.file.is_stale():  # Otherwise it was replaced while this waited.
                    yield lock
                    return
        except BaseException:
            lock.file.close()
            raise
