"""`path=`: a buffer whose arrays are mapped files, which any process can open."""

import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relive.errors import ArgumentError, FormatError, StorageError
from relive.steps.persistence import manifest
from relive.steps.persistence.folder_locks import MappedLock, first_hold
from relive.steps.persistence.manifest import FORMAT, METADATA
from relive.steps.persistence.mapped_files import ARRAY_FILE, array_file, attach, lay_out
from relive.steps.persistence.metadata import as_json, watched
from relive.steps.samplers import Sampler
from relive.steps.state import arrays, rebuild
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.state.locks import FileLock
from relive.steps.state.refusals import frozen
from relive.steps.state.ring import Ring, array_sizes
from relive.steps.state.settings import Settings
from relive.steps.state.streams import Streams
from relive.steps.values.schema import Schema


class MappedHandle(Handle):
    path: Path
    lock: MappedLock

    def __init__(
        self, ring: Ring, lock: MappedLock, streams: Streams, sampler: Sampler | None
    ) -> None:
        self.path, self.lock = lock.folder, lock
        self._presence: FileLock | None = None
        super().__init__(ring, streams, sampler)
        lock.check_folder()
        lock.catch_up = weakref.WeakMethod(self._catch_up)

    def _make_lock(self) -> None:
        self.is_held = self.lock.threads._is_owned  # type: ignore[attr-defined]

    def acquire(self, deadline: float) -> bool:
        return self.lock.__enter__(deadline)

    def release(self) -> None:
        self.lock.__exit__()

    def install(self, ring: Ring) -> None:
        ring.record["journal"] = arrays.address(ring.arrays["journal"])
        super().install(ring)
        self.lock.words = ring.arrays["state"].view(np.int64).data
        self.lock.generation = int(ring.state["generation"])
        if any(leaf.compress == "jpeg" for leaf in ring.schema.leaves):
            # Such a buffer may be far larger than memory, and a draw needs only bits of these.
            for name, array in ring.arrays.items():
                if name.startswith(("rows", "sides", "frames")):
                    arrays.advise(array, mmap.MADV_RANDOM, [(0, len(array))])
        if self._presence is None and not self.read_only:  # What `retiring` looks for.
            self._presence = FileLock(array_file(self.path, "state"), os.O_RDONLY)
            self._presence.acquire(shared=True)

    def unwind(self) -> None:
        """Whoever takes the lock next recovers what was left half done."""
        if self.is_held():
            self.lock.depth = 1
            self.lock.__exit__()
        while self.is_held():
            self.lock.threads.release()

    def _catch_up(self) -> None:
        self.lock.check_folder()
        with manifest.interpreting(self.path):
            ring = attach(self.path)
            if ring.state["dirty"]:
                _recover(ring)
        self.install(ring)

    def _change_files(self, settings: Settings, sizes: dict[str, int]) -> None:
        """Others see the generation move, and map again. A failure keeps the old manifest."""
        self.lock.check_folder()
        self.ring.state["generation"] += 1
        self.install(lay_out(self.path, settings, sizes))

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

    @locked
    def read_metadata(self) -> dict[str, Any]:
        return watched(self._stored_metadata(), self._change_metadata)  # type: ignore[no-any-return]

    @locked
    def replace_metadata(self, metadata: dict[str, Any]) -> None:
        with manifest.writing_to(self.path):
            self.lock.check_folder()
            manifest.write(self.path / METADATA, as_json(metadata), durable=False)

    def _stored_metadata(self) -> Any:
        self.lock.check_folder()
        with manifest.interpreting(self.path):
            return manifest.read_stored(self.path / METADATA)[0]  # Alike in every version.

    @locked
    def _change_metadata(self, apply: Callable[[Any], Any]) -> Any:
        metadata = self._stored_metadata()
        result = apply(metadata)
        self.replace_metadata(metadata)
        return result

    def after_fork(self, number: int) -> None:
        super().after_fork(number)
        self.lock.forget_other_threads()
        self._make_lock()
        self._presence = None


class ReadOnlyHandle(MappedHandle):
    """Works on its own copy of the folder's counters, which is frozen and renewed at each call."""

    read_only = True

    def install(self, ring: Ring) -> None:
        self._shared, self._generation = ring, int(ring.state["generation"])
        arrays = {**ring.arrays, "state": ring.arrays["state"].copy()}
        super().install(Ring(ring.settings, ring.sizes, lambda name, _: arrays[name]))
        self.lock.generation = -1  # So that every call catches up.
        self.ring.state["frozen"] = 1

    def _catch_up(self) -> None:
        shared = self._shared
        if shared.state["generation"] != self._generation or shared.state["dirty"]:
            super()._catch_up()
        self.ring.arrays["state"][:] = self._shared.arrays["state"]
        self.ring.state["frozen"] = 1

    def stored_state(self) -> Any:
        return self._shared.state

    def replace_metadata(self, metadata: dict[str, Any]) -> None:
        raise frozen()

    def tuning(self, name: str) -> float:
        return float(self._shared.state[name])

    def tune(self, name: str, value: float) -> None:
        raise frozen()


def create(
    folder: Path,
    settings: Settings,
    least: dict[str, int],
    start: Callable[[Ring], None],
    streams: Streams,
    sampler: Sampler | None,
    metadata: dict[str, Any],
) -> MappedHandle:
    """A new mapped buffer, which `start` fills before any other process can open it."""
    if settings.capacity is None:
        raise manifest.Unplaceable(
            "path= needs a fixed capacity, since its files are made in advance."
        )
    with manifest.writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with first_hold(folder) as lock:
            if (folder / manifest.MAPPED).exists():
                raise manifest.Unplaceable(
                    f"{folder} already holds a buffer. Use ReplayBuffer.open to go on with it, "
                    "delete it to start again, or choose another folder."
                )
            _delete_arrays(folder)  # What a killed attempt left.
            manifest.write(folder / METADATA, metadata, durable=False)
            try:
                ring = lay_out(folder, settings, array_sizes(settings, least), start)
            finally:
                if not (folder / manifest.MAPPED).exists():
                    _delete_arrays(folder)
            return MappedHandle(ring, lock, streams, sampler)


def _delete_arrays(folder: Path) -> None:
    for path in folder.iterdir():
        if ARRAY_FILE.fullmatch(path.name):
            path.unlink()


def open_folder(folder: Path, streams: Streams, read_only: bool) -> MappedHandle:
    if not (folder / manifest.MAPPED).exists():
        if (folder / manifest.SNAPSHOT).exists():
            raise FormatError(f"{folder} is a snapshot. Use relive.load, not ReplayBuffer.open.")
        if folder.exists():
            raise FormatError(f"{folder} holds no mapped buffer: {manifest.MAPPED} is missing.")
        raise StorageError(f"There is no buffer at {folder}. Make one with path=.")
    with manifest.interpreting(folder), first_hold(folder) as lock:
        ring = attach(folder)
        # Files are trusted only once every index in them has been checked.
        if not read_only or ring.state["dirty"] or rebuild.problems(ring, values=False):
            _recover(ring)
        if not read_only:
            _migrate(folder, ring)
        # Still under the lock, or the generation could move on before the handle has noted it.
        return (ReadOnlyHandle if read_only else MappedHandle)(ring, lock, streams, None)


def _migrate(folder: Path, ring: Ring) -> None:
    """Replacing the manifest commits the new version.

    The generation moves first, so every older process reads the manifest again before its next
    call, and stops at a version that it does not know.
    """
    path = folder / manifest.MAPPED
    if manifest.read_stored(path)[1] < FORMAT.version:
        ring.state["generation"] += 1
        with manifest.writing_to(folder):
            manifest.write(path, manifest.read(path), durable=True)


def _recover(ring: Ring) -> None:
    rebuild.undo_journal(ring)
    rebuild.rederive(ring)
