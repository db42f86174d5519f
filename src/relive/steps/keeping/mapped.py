"""`path=`: a buffer whose arrays are mapped files, which any process can open."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relive.errors import ArgumentError, FormatError, StorageError
from relive.steps.keeping import documents
from relive.steps.keeping.folder_lock import FolderLock, first_hold
from relive.steps.keeping.mapped_files import array_file, attach, lay_out
from relive.steps.keeping.metadata import as_json, watched
from relive.steps.samplers import Sampler
from relive.steps.state import arrays, rebuild
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.state.ring import Ring, array_sizes
from relive.steps.state.settings import Settings
from relive.steps.state.streams import Streams
from relive.steps.values.schema import Schema

METADATA = "relive-metadata.json"


class MappedHandle(Handle):
    path: Path
    lock: FolderLock

    def __init__(
        self, ring: Ring, lock: FolderLock, streams: Streams, sampler: Sampler | None
    ) -> None:
        self.path = lock.folder
        super().__init__(ring, streams, sampler, lock)
        lock.check_folder()
        lock.catch_up = weakref.WeakMethod(self._catch_up)

    def install(self, ring: Ring) -> None:
        ring.record["journal"] = arrays.address(ring.arrays["journal"])
        super().install(ring)
        self.lock.words = ring.arrays["state"].view(np.int64).data
        self.lock.generation = int(ring.state["generation"])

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
            ring = attach(self.path)
            if ring.state["dirty"]:
                _recover(ring)
        self.install(ring)

    def _change_files(self, settings: Settings, sizes: dict[str, int]) -> None:
        """Others see the generation move, and map again. A failure leaves the header as it was."""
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
        with documents.writing_to(self.path):
            self.lock.check_folder()
            documents.write(self.path / METADATA, as_json(metadata), durable=False)

    def _stored_metadata(self) -> Any:
        self.lock.check_folder()
        with documents.interpreting(self.path):
            return documents.read(self.path / METADATA)

    @locked
    def _change_metadata(self, apply: Callable[[Any], Any]) -> Any:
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
        with first_hold(folder) as lock:
            if (folder / documents.MAPPED).exists():
                raise documents.Unplaceable(
                    f"{folder} already holds a buffer. Use ReplayBuffer.open to go on with it, "
                    "delete it to start again, or choose another folder."
                )
            sizes = array_sizes(settings, least)
            for name in sizes:
                array_file(folder, name).unlink(missing_ok=True)
            documents.write(folder / METADATA, {}, durable=False)
            try:
                ring = lay_out(folder, settings, sizes, start)
            except FormatError:
                for name in sizes:
                    array_file(folder, name).unlink()
                raise
            return MappedHandle(ring, lock, streams, sampler)


def open_folder(folder: Path, streams: Streams) -> MappedHandle:
    if not (folder / documents.MAPPED).exists():
        if (folder / documents.SNAPSHOT).exists():
            raise FormatError(f"{folder} is a snapshot. Use relive.load, not ReplayBuffer.open.")
        if folder.exists():
            raise FormatError(f"{folder} holds no mapped buffer: {documents.MAPPED} is missing.")
        raise StorageError(f"There is no buffer at {folder}. Make one with path=.")
    with documents.interpreting(folder), first_hold(folder) as lock:
        ring = attach(folder)
        _recover(ring)  # Files are trusted only once every index in them has been checked.
        # Still under the lock, or the generation could move on before the handle has noted it.
        return MappedHandle(ring, lock, streams, None)


def _recover(ring: Ring) -> None:
    rebuild.undo_journal(ring)
    rebuild.rederive(ring)
