"""`path=`: a buffer whose arrays are mapped files, which any process can open."""

import errno
import fcntl
import mmap
import os
import shutil
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relive.errors import ArgumentError, CapacityError, FormatError, StorageError
from relive.steps.hints import Array
from relive.steps.keeping import documents
from relive.steps.keeping.metadata import as_json, watched
from relive.steps.state import arrays, rebuild
from relive.steps.state.handle import Handle, Sampler
from relive.steps.state.ring import Ring, array_sizes
from relive.steps.state.settings import Settings
from relive.steps.state.streams import Streams
from relive.steps.values.schema import Schema

METADATA = "relive-metadata.json"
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
            found = _file(self.folder, "state").stat()  # Being mapped, its inode is not reused.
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


class MappedHandle(Handle):
    path: Path
    lock: FolderLock

    def __init__(
        self, ring: Ring, lock: FolderLock, streams: Streams, sampler: Sampler | None
    ) -> None:
        self.path, self._folder_lock = lock.folder, lock
        super().__init__(ring, streams, sampler)
        self.lock, self.thread_lock = lock, lock.threads
        self.is_held = lock.threads._is_owned  # type: ignore[attr-defined]
        lock.check_folder()
        lock.catch_up = weakref.WeakMethod(self._catch_up)

    def install(self, ring: Ring) -> None:
        ring.record["journal"] = arrays.address(ring.arrays["journal"])
        super().install(ring)
        self._folder_lock.words = ring.arrays["state"].view(np.int64).data
        self._folder_lock.generation = int(ring.state["generation"])

    def unwind(self) -> None:
        """Whoever takes the lock next recovers what was left half done."""
        if self.is_held():
            self.lock.depth = 1
            self.lock.__exit__()
        while self.is_held():
            self.thread_lock.release()

    def _catch_up(self) -> None:
        self.lock.check_folder()
        with documents.interpreting(self.path):
            ring = _attach(self.path)
            if ring.state["dirty"]:
                _recover(ring)
        self.install(ring)

    def _change_files(self, settings: Settings, sizes: dict[str, int]) -> None:
        """Others see the generation move, and map again. A failure leaves the header as it was."""
        self.lock.check_folder()
        self.ring.state["generation"] += 1
        self.install(_lay_out(self.path, settings, sizes))

    def fix_schema(self, schema: Schema) -> None:
        settings = replace(self.ring.settings, schema=schema)
        self._change_files(settings, array_sizes(settings, {}))

    def grow(self, sizes: dict[str, int]) -> None:
        self._change_files(self.ring.settings, sizes)

    def reshape(self, settings: Settings) -> None:
        raise ArgumentError(
            "A buffer with path= keeps its capacity and its fields, since other processes have it "
            "mapped. Change a copy.deepcopy of it, or write its steps to a new buffer."
        )

    def read_metadata(self) -> dict[str, Any]:
        with self.lock:
            return watched(self._stored_metadata(), self._change_metadata)  # type: ignore[no-any-return]

    def replace_metadata(self, metadata: dict[str, Any]) -> None:
        with self.lock, documents.writing_to(self.path):
            self.lock.check_folder()
            documents.write(self.path / METADATA, as_json(metadata), durable=False)

    def _stored_metadata(self) -> Any:
        self.lock.check_folder()
        with documents.interpreting(self.path):
            return documents.read(self.path / METADATA)

    def _change_metadata(self, apply: Callable[[Any], Any]) -> Any:
        with self.lock:
            metadata = self._stored_metadata()
            result = apply(metadata)
            self.replace_metadata(metadata)
            return result

    def after_fork(self) -> None:
        super().after_fork()
        self.lock.close()  # The parent's descriptor would share the parent's lock.


def create(
    folder: Path,
    settings: Settings,
    least: dict[str, int],
    start: Callable[[Ring], None],
    streams: Streams,
    sampler: Sampler | None = None,
) -> MappedHandle:
    """A new mapped buffer, which `start` fills before any other process can open it."""
    if settings.capacity is None:
        raise documents.Unplaceable(
            "path= needs a fixed capacity, since its files are made in advance."
        )
    with documents.writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FolderLock(folder)
        with lock:
            if (folder / documents.MAPPED).exists():
                raise documents.Unplaceable(
                    f"{folder} already holds a buffer. Use ReplayBuffer.open to go on with it, "
                    "or choose another folder."
                )
            sizes = array_sizes(settings, least)
            for name in sizes:
                _file(folder, name).unlink(missing_ok=True)
            documents.write(folder / METADATA, {}, durable=False)
            try:
                ring = _lay_out(folder, settings, sizes, start)
            except FormatError:
                for name in sizes:
                    _file(folder, name).unlink()
                raise
            return MappedHandle(ring, lock, streams, sampler)


def open_folder(folder: Path, seed: Any) -> MappedHandle:
    if not (folder / documents.MAPPED).exists():
        if (folder / documents.SNAPSHOT).exists():
            raise FormatError(f"{folder} is a snapshot. Use relive.load, not ReplayBuffer.open.")
        if folder.exists():
            raise FormatError(f"{folder} holds no mapped buffer: {documents.MAPPED} is missing.")
        raise StorageError(f"There is no buffer at {folder}. Make one with path=.")
    with documents.interpreting(folder):
        lock = FolderLock(folder)
        with lock:
            ring = _attach(folder)
            _recover(ring)  # Files are trusted only once every index in them has been checked.
    return MappedHandle(ring, lock, Streams(seed), None)


def _recover(ring: Ring) -> None:
    rebuild.undo_journal(ring)
    rebuild.rederive(ring)


def _file(folder: Path, name: str) -> Path:
    return folder / f"{name}.relive"


def _attach(folder: Path) -> Ring:
    header = documents.read(folder / documents.MAPPED)
    settings = Settings.from_json(header["settings"])
    sizes = array_sizes(settings, header["sizes"])
    if sizes != header["sizes"] or settings.capacity is None:
        raise FormatError("its arrays are not those that its fields need")
    return Ring(settings, sizes, lambda name, nbytes: _map(_file(folder, name), nbytes))


def _lay_out(
    folder: Path,
    settings: Settings,
    sizes: dict[str, int],
    start: Callable[[Ring], None] = lambda ring: None,
) -> Ring:
    """Make the files at least as long as `sizes`, and then say so in the header."""
    paths = {name: _file(folder, name) for name in sizes}
    before = {name: path.stat().st_size if path.exists() else 0 for name, path in paths.items()}
    needed = sum(max(sizes[name] - before[name], 0) for name in sizes)
    with documents.writing_to(folder):
        try:
            if needed > shutil.disk_usage(folder).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            for name, path in paths.items():
                _lengthen(path, sizes[name])
        except OSError as error:
            for name, path in paths.items():
                with suppress(OSError):
                    os.truncate(path, before[name])
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise CapacityError(
                f"The buffer needs {needed:,} more bytes in {folder}: {error.strerror}. "
                "Free some space there, or lower the capacity."
            ) from error
        ring = Ring(settings, sizes, lambda name, nbytes: _map(paths[name], nbytes))
        start(ring)
        header = {"settings": settings.to_json(), "sizes": sizes}
        documents.write(folder / documents.MAPPED, header, durable=False)
    return ring


def _lengthen(path: Path, nbytes: int) -> None:
    """Reserve real blocks: in a sparse file, a full disk would arrive later as a bus error."""
    with path.open("ab") as file:
        missing = nbytes - file.tell()
        if missing > 0 and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), file.tell(), missing)
            return
        for start in range(0, missing, 2**22):
            file.write(bytes(min(missing - start, 2**22)))


def _map(path: Path, nbytes: int) -> Array:
    with path.open("r+b") as file:
        if os.fstat(file.fileno()).st_size < nbytes:
            raise FormatError(f"{path.name} is shorter than it should be")
        return np.frombuffer(mmap.mmap(file.fileno(), nbytes), np.uint8)
