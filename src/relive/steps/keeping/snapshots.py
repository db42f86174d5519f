"""Snapshots: a buffer's arrays in checksummed chunks, and a manifest that is replaced last."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from relive._arguments import whole
from relive._disk import sync_folder
from relive.errors import FormatError, StorageError
from relive.steps.keeping import copies, documents
from relive.steps.keeping.chunks import (
    CHUNK_BYTES,
    PACK_NAME,
    Chunk,
    Packs,
    by_pack,
    chunks_of,
    listed_chunks,
    pieces,
    read_chunk,
)
from relive.steps.keeping.metadata import as_json
from relive.steps.keeping.snapshot_lock import folder_in_use
from relive.steps.state import rebuild
from relive.steps.state.arrays import Span
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinding
from relive.steps.state.ring import Ring

_THREADS = 4
_TASK_CHUNKS = 32


@unwinding
def save(handle: Handle, given: Any) -> None:
    folder = documents.folder_path(given)
    manifest = folder / documents.SNAPSHOT
    with documents.writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # A signal handler may hold the lock that another save of this buffer is waiting for.
        with folder_in_use(folder, exclusive=True, wait=not handle.is_held()):
            old = _intact_chunks(folder)
            with Packs(folder) as packs:
                with handle.lock:
                    metadata = as_json(handle.read_metadata())
                    header = copies.describe(handle)
                    chunks = _write_chunks(handle.ring, old, packs)
                packs.sync()
                documents.write(
                    manifest, {**header, "metadata": metadata, "chunks": chunks}, durable=True
                )
                packs.keep()
            sync_folder(folder)
            sync_folder(folder.parent)
            used = {chunk.pack for chunk in chunks}
            for path in folder.iterdir():
                if PACK_NAME.fullmatch(path.name) and path.name not in used:
                    path.unlink()


def _write_chunks(ring: Ring, old: list[Chunk], packs: Packs) -> list[Chunk]:
    known = {chunk[:4]: chunk for chunk in old}
    kept, written = [], []
    for name, spans in copies.spans_in_use(ring).items():
        for start, stop in pieces(spans):
            data = ring.arrays[name][start:stop]
            key = name, start, stop - start, xxhash.xxh3_128_hexdigest(data.data)
            if key in known:
                kept.append(known[key])
            else:
                written.append(Chunk(*key, *packs.add(data)))
    # Emptying the files that are mostly stale, a few at each save, keeps the folder small.
    used = Counter[str]()
    for chunk in kept:
        used[chunk.pack] += chunk.size
    budget = sum(chunk.size for chunk in written) + used.total() // 100
    for pack, nbytes in reversed(used.most_common()):
        if nbytes <= budget and 2 * nbytes < (packs.folder / pack).stat().st_size:
            budget -= nbytes
            for i, chunk in enumerate(kept):
                if chunk.pack == pack:
                    data = ring.arrays[chunk.array][chunk.start : chunk.start + chunk.size]
                    kept[i] = Chunk(*chunk[:4], *packs.add(data))
    return kept + written


def _intact_chunks(folder: Path) -> list[Chunk]:
    """Reading them back keeps a new snapshot from inheriting the damage of an old one."""
    intact, spare = [], np.empty(CHUNK_BYTES, np.uint8)
    for pack, chunks in by_pack(listed_chunks(folder)).items():
        with suppress(OSError, FormatError), (folder / pack).open("rb", buffering=0) as file:
            for chunk in chunks:
                read_chunk(file, chunk, spare[: chunk.size])
            intact += chunks
    return intact


def load(folder: Path, place: Callable[..., Handle]) -> Handle:
    if not (folder / documents.SNAPSHOT).exists():
        raise _no_snapshot(folder)
    with folder_in_use(folder, exclusive=False), documents.interpreting(folder):
        header = documents.read(folder / documents.SNAPSHOT)
        chunks = chunks_of(header)
        packs = by_pack(chunks)
        _check_extents(folder, header["sizes"], packs)

        def fill(ring: Ring) -> None:
            _check_covered(ring, chunks, ("rows", "priorities"))
            threads = ThreadPoolExecutor(_THREADS)
            try:
                rebuild.derive(ring, _arriving(ring, folder, chunks, threads))
            finally:
                threads.shutdown(cancel_futures=True)
            _check_covered(ring, chunks, header["sizes"].keys() - {"rows", "priorities"})

        if not isinstance(header["metadata"], dict):
            raise FormatError("its metadata is not a dict")
        handle = copies.restore(header, fill, proven=False, place=place)
        handle.replace_metadata(header["metadata"])
        return handle


def _arriving(
    ring: Ring, folder: Path, chunks: list[Chunk], threads: ThreadPoolExecutor
) -> Iterator[Span]:
    """Read every chunk, and give each span of ids, newest first, once all that it needs is in."""

    def read(wanted: list[Chunk]) -> None:
        for pack, packed in by_pack(wanted).items():
            with (folder / pack).open("rb", buffering=0) as file:
                for chunk in packed:
                    read_chunk(file, chunk, ring.arrays[chunk.array][chunk.start :])

    unread, row_bytes = {chunk[:2]: chunk for chunk in chunks}, ring.layout.row_bytes
    oldest, head = int(ring.state["oldest"]), int(ring.state["head"])
    stride, rows_of = -(-_TASK_CHUNKS * CHUNK_BYTES // row_bytes), {}
    for stop in range(head, oldest, -stride):
        ids = max(stop - stride, oldest), stop
        spans = [(a * row_bytes, b * row_bytes) for a, b in ring.slot_spans(ids)]
        keys = [("rows", start) for start, _ in pieces(spans)]
        rows_of[ids] = [unread.pop(key) for key in keys if key in unread]
    rest = list(unread.values())
    first = [
        threads.submit(read, rest[i : i + _TASK_CHUNKS]) for i in range(0, len(rest), _TASK_CHUNKS)
    ]
    later = {ids: threads.submit(read, wanted) for ids, wanted in rows_of.items()}
    for task in first:
        task.result()
    for ids, task in later.items():
        task.result()
        yield ids


def _no_snapshot(folder: Path) -> Exception:
    if (folder / documents.MAPPED).exists():
        return FormatError(f"{folder} is a mapped buffer. Use ReplayBuffer.open, not load.")
    if not folder.exists():
        return StorageError(f"There is no snapshot at {folder}: the folder does not exist.")
    return FormatError(f"{folder} is not a snapshot: {documents.SNAPSHOT} is missing.")


def _check_extents(folder: Path, sizes: dict[str, int], packs: dict[str, list[Chunk]]) -> None:
    """Before allocating anything: each array ends with a chunk, and the files hold every chunk."""
    ends, places = dict.fromkeys(sizes, 0), set()
    for pack, chunks in packs.items():
        reached = 0
        for chunk in chunks:
            if chunk.offset < reached or chunk[:2] in places:
                raise FormatError("its chunks overlap")
            places.add(chunk[:2])
            reached = chunk.offset + chunk.size
            ends[chunk.array] = max(ends[chunk.array], chunk.start + chunk.size)
        if (folder / pack).stat().st_size < reached:
            raise FormatError(f"{pack} is shorter than it should be")
    if ends != {name: whole(name, nbytes, 0) for name, nbytes in sizes.items()}:
        raise FormatError("its chunks do not add up to its arrays")


def _check_covered(ring: Ring, chunks: list[Chunk], names: Iterable[str]) -> None:
    stops = {chunk[:2]: chunk.start + chunk.size for chunk in chunks}
    for name in set(names) & ring.arrays.keys():
        for start, stop in pieces(ring.spans(name)):
            if stops.get((name, start), 0) < stop:
                raise FormatError(f"it lacks a part of the array '{name}'")
