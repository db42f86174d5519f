"""Snapshots: a buffer's arrays in checksummed chunks, and a manifest that is replaced last."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path

import numpy as np
import xxhash

from relive._arguments import folder_path, whole
from relive._disk import sync_folder
from relive._threads import ThreadPool
from relive.errors import FormatError, StorageError
from relive.steps.persistence import copies, manifest
from relive.steps.persistence.chunks import (
    CHUNK_BYTES,
    PACK_NAME,
    Chunk,
    Packs,
    by_pack,
    chunk_spans,
    chunks_of,
    listed_chunks,
    read_chunk,
)
from relive.steps.persistence.folder_locks import folder_in_use
from relive.steps.persistence.metadata import as_json
from relive.steps.persistence.moving import on_host
from relive.steps.state import rebuild
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinding
from relive.steps.state.ring import Ring

_THREADS = 4


@unwinding
def save(handle: Handle, given: str | PathLike[str]) -> None:
    folder = folder_path(given)
    with manifest.writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # A signal handler may hold the lock that another save of this buffer is waiting for.
        with folder_in_use(folder, shared=False, wait=not handle.is_held()):
            listed = listed_chunks(folder)
            _delete_unlisted(folder, listed)  # What a killed save left may be the room we need.
            try:
                chunks = _write_snapshot(handle, folder, _intact_chunks(folder, listed))
            except BaseException:
                with suppress(OSError):  # An interrupt can follow the new manifest, so read it.
                    _delete_unlisted(folder, listed_chunks(folder))
                raise
            sync_folder(folder)
            sync_folder(folder.parent)
            _delete_unlisted(folder, chunks)


def _write_snapshot(handle: Handle, folder: Path, old: list[Chunk]) -> list[Chunk]:
    with closing(Packs(folder)) as packs:
        with handle.lock:
            ring = on_host(handle)
            header = {**copies.describe(handle, ring), "metadata": as_json(handle.read_metadata())}
            chunks = _write_chunks(ring, old, packs)
        packs.sync()
    manifest.write(folder / manifest.SNAPSHOT, {**header, "chunks": chunks}, durable=True)
    return chunks


def _delete_unlisted(folder: Path, chunks: list[Chunk]) -> None:
    used = {chunk.pack for chunk in chunks}
    unlisted = [p for p in folder.iterdir() if PACK_NAME.fullmatch(p.name) and p.name not in used]
    if unlisted:
        sync_folder(folder)  # Or a power cut could bring back the manifest that lists them.
    for path in unlisted:
        path.unlink()


def _write_chunks(ring: Ring, old: list[Chunk], packs: Packs) -> list[Chunk]:
    known = {chunk[:4]: chunk for chunk in old}
    kept, written = [], []
    for name, spans in copies.spans_in_use(ring).items():
        for start, stop in chunk_spans(spans):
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


def _intact_chunks(folder: Path, listed: list[Chunk]) -> list[Chunk]:
    """Reading them back keeps a new snapshot from inheriting the damage of an old one."""
    intact, spare = [], np.empty(CHUNK_BYTES, np.uint8)
    for pack, chunks in by_pack(listed).items():
        with suppress(OSError, FormatError), (folder / pack).open("rb", buffering=0) as file:
            for chunk in chunks:
                read_chunk(file, chunk, spare[: chunk.size])
            intact += chunks
    return intact


def load(folder: Path, place: Callable[..., Handle]) -> Handle:
    if not (folder / manifest.SNAPSHOT).exists():
        raise _no_snapshot(folder)
    with folder_in_use(folder, shared=True), manifest.interpreting(folder):
        header = manifest.read(folder / manifest.SNAPSHOT)
        chunks = chunks_of(header)
        packs = by_pack(chunks)
        _check_extents(folder, header["sizes"], packs)

        def fill(ring: Ring) -> None:
            _check_covered(ring, chunks, ("rows", "priorities"))
            _read_packs(ring, folder, packs)
            rebuild.derive(ring)
            _check_covered(ring, chunks, header["sizes"].keys() - {"rows", "priorities"})

        if not isinstance(header["metadata"], dict):
            raise FormatError("its metadata is not a dict")
        return copies.restore(header, fill, proven=False, place=place)


def _read_packs(ring: Ring, folder: Path, packs: dict[str, list[Chunk]]) -> None:
    def read(pack: str) -> None:
        with (folder / pack).open("rb", buffering=0) as file:
            for chunk in packs[pack]:
                read_chunk(file, chunk, ring.arrays[chunk.array][chunk.start :])

    with ThreadPool(_THREADS) as threads:
        list(threads.map(read, packs))


def _no_snapshot(folder: Path) -> Exception:
    if (folder / manifest.MAPPED).exists():
        return FormatError(f"{folder} is a mapped buffer. Use ReplayBuffer.open, not load.")
    if not folder.exists():
        return StorageError(f"There is no snapshot at {folder}: the folder does not exist.")
    return FormatError(f"{folder} is not a snapshot: {manifest.SNAPSHOT} is missing.")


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
        for start, stop in chunk_spans(ring.spans(name)):
            if stops.get((name, start), 0) < stop:
                raise FormatError(f"it lacks a part of the array '{name}'")
