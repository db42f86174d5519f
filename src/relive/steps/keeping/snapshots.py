"""Snapshots: a buffer's arrays in checksummed chunks, and a manifest that is replaced last."""

import os
import re
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from relive.errors import FormatError, StorageError
from relive.steps.hints import Array
from relive.steps.keeping import copies, documents
from relive.steps.keeping.metadata import as_json
from relive.steps.state import rebuild
from relive.steps.state.arrays import Span
from relive.steps.state.handle import Handle
from relive.steps.state.ring import Ring
from relive.steps.values.arguments import whole

try:
    import fcntl
except ImportError:  # Windows
    fcntl = None  # type: ignore[assignment]

CHUNK_BYTES = 2**18
PACK_BYTES = 2**25
_PACK = re.compile(r"chunks-[0-9a-f]{32}\.relive")
_THREADS = 4
_users: set[tuple[int, Path]] = set()


class Chunk(NamedTuple):
    """Bytes from `start` in an array, which lie at `offset` in the file `pack`."""

    array: str
    start: int
    size: int
    checksum: str
    pack: str
    offset: int


def save(handle: Handle, folder: Path) -> None:
    manifest = folder / documents.SNAPSHOT
    with documents.writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, exclusive=True):
            old = _intact_chunks(folder)
            with _Packs(folder) as packs:
                with handle.lock:
                    metadata = as_json(handle.read_metadata())
                    header = copies.describe(handle)
                    chunks = _write_chunks(handle.ring, old, packs)
                packs.sync()
                documents.write(
                    manifest, {**header, "metadata": metadata, "chunks": chunks}, durable=True
                )
                packs.keep()
            _sync_folder(folder)
            _sync_folder(folder.parent)
            used = {chunk.pack for chunk in chunks}
            for path in folder.iterdir():
                if _PACK.fullmatch(path.name) and path.name not in used:
                    path.unlink()


def _pieces(spans: list[Span]) -> Iterator[Span]:
    """Each chunk of an array that the spans touch, cut short where the last of them ends."""
    end = max((stop for _, stop in spans), default=0)
    touched = {i for a, b in spans for i in range(a // CHUNK_BYTES, -(-b // CHUNK_BYTES))}
    for index in sorted(touched):
        yield index * CHUNK_BYTES, min((index + 1) * CHUNK_BYTES, end)


def _write_chunks(ring: Ring, old: list[Chunk], packs: "_Packs") -> list[Chunk]:
    known = {chunk[:4]: chunk for chunk in old}
    kept, written = [], []
    for name, spans in copies.spans_in_use(ring).items():
        for start, stop in _pieces(spans):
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


class _Packs:
    """The files that one save writes. Unless it keeps them, they are deleted at its end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths: list[Path] = []
        self._file: BinaryIO | None = None
        self._syncer = ThreadPoolExecutor(1)
        self._syncs: list[Any] = []

    def add(self, data: Array) -> tuple[str, int]:
        if self._file is None or self._file.tell() >= PACK_BYTES:
            self._end_file()
            self._paths.append(self.folder / f"chunks-{secrets.token_hex(16)}.relive")
            self._file = self._paths[-1].open("xb")
        offset = self._file.tell()
        self._file.write(data.data)
        return self._paths[-1].name, offset

    def _end_file(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()
            try:  # The disk takes one file while the next is being filled.
                self._syncs.append(self._syncer.submit(_sync_file, self._paths[-1]))
            except RuntimeError:  # The interpreter is exiting, and starts no more threads.
                _sync_file(self._paths[-1])

    def sync(self) -> None:
        self._end_file()
        for sync in self._syncs:
            sync.result()
        _sync_folder(self.folder)

    def keep(self) -> None:
        self._paths.clear()

    def __enter__(self) -> "_Packs":
        return self

    def __exit__(self, *_: object) -> None:
        self._syncer.shutdown(cancel_futures=True)
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        # An interrupt can arrive just after the manifest was replaced.
        named = {chunk.pack for chunk in _listed_chunks(self.folder)} if self._paths else set()
        for path in self._paths:
            if path.name not in named:
                path.unlink(missing_ok=True)


def _listed_chunks(folder: Path) -> list[Chunk]:
    """The chunks of the snapshot that is in the folder, or none if it cannot be read."""
    try:
        with documents.interpreting(folder):
            return _chunks(documents.read(folder / documents.SNAPSHOT))
    except documents.NewerVersion:
        raise
    except FormatError:
        return []


def _intact_chunks(folder: Path) -> list[Chunk]:
    """Reading them back keeps a new snapshot from inheriting the damage of an old one."""
    intact, spare = [], np.empty(CHUNK_BYTES, np.uint8)
    for pack, chunks in _by_pack(_listed_chunks(folder)).items():
        with suppress(OSError, FormatError), (folder / pack).open("rb", buffering=0) as file:
            for chunk in chunks:
                _read_chunk(file, chunk, spare[: chunk.size])
            intact += chunks
    return intact


def load(folder: Path, place: Callable[..., Handle]) -> Handle:
    if not (folder / documents.SNAPSHOT).exists():
        raise _no_snapshot(folder)
    with _locked(folder, exclusive=False), documents.interpreting(folder):
        header = documents.read(folder / documents.SNAPSHOT)
        chunks = _chunks(header)
        packs = _by_pack(chunks)
        _check_extents(folder, header["sizes"], packs)

        def fill(ring: Ring) -> None:
            def read_pack(pack: str) -> None:
                with (folder / pack).open("rb", buffering=0) as file:
                    for chunk in packs[pack]:
                        _read_chunk(file, chunk, ring.arrays[chunk.array][chunk.start :])

            with ThreadPoolExecutor(_THREADS) as threads:
                list(threads.map(read_pack, packs))
            _check_covered(ring, chunks, ("rows", "priorities"))
            rebuild.derive(ring)
            _check_covered(ring, chunks, header["sizes"].keys() - {"rows", "priorities"})

        if not isinstance(header["metadata"], dict):
            raise FormatError("its metadata is not a dict")
        handle = copies.restore(header, fill, proven=False, place=place)
        handle.replace_metadata(header["metadata"])
        return handle


def _no_snapshot(folder: Path) -> Exception:
    if (folder / documents.MAPPED).exists():
        return FormatError(f"{folder} is a mapped buffer. Use ReplayBuffer.open, not load.")
    if not folder.exists():
        return StorageError(f"There is no snapshot at {folder}: the folder does not exist.")
    return FormatError(f"{folder} is not a snapshot: {documents.SNAPSHOT} is missing.")


def _chunks(header: dict[str, Any]) -> list[Chunk]:
    chunks = [Chunk(*chunk) for chunk in header["chunks"]]
    for chunk in chunks:
        numbers = chunk.start, chunk.size, chunk.offset
        sound = all(type(number) is int and number >= 0 for number in numbers)
        named = type(chunk.array) is type(chunk.checksum) is str and _PACK.fullmatch(chunk.pack)
        if not (sound and named and chunk.size <= CHUNK_BYTES and not chunk.start % CHUNK_BYTES):
            raise FormatError("its list of chunks is out of range")
    return chunks


def _by_pack(chunks: list[Chunk]) -> dict[str, list[Chunk]]:
    packs: dict[str, list[Chunk]] = {}
    for chunk in sorted(chunks, key=lambda chunk: chunk.offset):
        packs.setdefault(chunk.pack, []).append(chunk)
    return packs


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
        for start, stop in _pieces(ring.spans(name)):
            if stops.get((name, start), 0) < stop:
                raise FormatError(f"it lacks a part of the array '{name}'")


def _read_chunk(file: Any, chunk: Chunk, target: Array) -> None:
    data = target[: chunk.size].data
    file.seek(chunk.offset)
    if file.readinto(data) != chunk.size or xxhash.xxh3_128_hexdigest(data) != chunk.checksum:
        raise FormatError(f"{chunk.pack} does not match its checksum at byte {chunk.offset:,}")


@contextmanager
def _locked(folder: Path, *, exclusive: bool) -> Iterator[None]:
    """Keep a save from deleting what another save or a load is using, where the system can."""
    user = threading.get_ident(), folder
    if user in _users:
        raise StorageError(
            f"This thread was interrupted while it was saving or loading {folder}. In a signal "
            "handler, set a flag and save from the main loop, or save to another folder."
        )
    with ExitStack() as stack:
        stack.callback(_users.discard, user)
        _users.add(user)
        if fcntl is not None:
            with suppress(OSError):  # Some network file systems cannot lock a folder.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork may share it.
        yield


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every system can open or sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
