"""The checksummed chunks of a snapshot, and the files that they are packed in."""

import re
import secrets
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec
import xxhash

from relive._disk import sync_file, sync_folder
from relive._tensors import Array
from relive._threads import ThreadPool
from relive.errors import FormatError
from relive.steps.persistence import manifest
from relive.steps.state.arrays import Span

CHUNK_BYTES = 2**18
PACK_BYTES = 2**25
PACK_NAME = re.compile(r"chunks-[0-9a-f]{32}\.relive")


class Chunk(NamedTuple):
    """Bytes from `start` in an array, which lie at `offset` in the file `pack`."""

    array: str
    start: Annotated[int, msgspec.Meta(ge=0, multiple_of=CHUNK_BYTES)]
    size: Annotated[int, msgspec.Meta(ge=0, le=CHUNK_BYTES)]
    checksum: str
    pack: str
    offset: Annotated[int, msgspec.Meta(ge=0)]


def chunk_spans(spans: list[Span]) -> Iterator[Span]:
    """Each chunk of an array that the spans touch, cut short where the last of them ends."""
    end = max((stop for _, stop in spans), default=0)
    touched = {i for a, b in spans for i in range(a // CHUNK_BYTES, -(-b // CHUNK_BYTES))}
    for index in sorted(touched):
        yield index * CHUNK_BYTES, min((index + 1) * CHUNK_BYTES, end)


def chunks_of(header: dict[str, Any]) -> list[Chunk]:
    try:
        chunks = msgspec.convert(header["chunks"], list[Chunk])
    except msgspec.ValidationError:
        raise FormatError("its list of chunks is out of range") from None
    if not all(map(PACK_NAME.fullmatch, {chunk.pack for chunk in chunks})):
        raise FormatError("its list of chunks names a file that is not one of them")
    return chunks


def listed_chunks(folder: Path) -> list[Chunk]:
    """The chunks of the snapshot that is in the folder, or none if it cannot be read."""
    header = manifest.read_if_sound(folder / manifest.SNAPSHOT)
    with suppress(FormatError), manifest.interpreting(folder):
        return chunks_of(header)
    return []


def by_pack(chunks: list[Chunk]) -> dict[str, list[Chunk]]:
    packs: dict[str, list[Chunk]] = {}
    for chunk in sorted(chunks, key=lambda chunk: chunk.offset):
        packs.setdefault(chunk.pack, []).append(chunk)
    return packs


def read_chunk(file: FileIO, chunk: Chunk, target: Array) -> None:
    data = target[: chunk.size].data
    file.seek(chunk.offset)
    if file.readinto(data) != chunk.size or xxhash.xxh3_128_hexdigest(data) != chunk.checksum:
        raise FormatError(f"{chunk.pack} does not match its checksum at byte {chunk.offset:,}")


class Packs:
    """The files that one save writes. The disk takes each while the next is being filled."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._name = ""
        self._file: BinaryIO | None = None
        self._syncer = ThreadPool(1)
        self._syncs: list[Future[None]] = []

    def add(self, data: Array) -> tuple[str, int]:
        """Write `data`, and give its file's name and its offset there."""
        if self._file is None or self._file.tell() >= PACK_BYTES:
            self._end_file()
            self._name = f"chunks-{secrets.token_hex(16)}.relive"
            self._file = (self.folder / self._name).open("xb")
        offset = self._file.tell()
        self._file.write(data.data)
        return self._name, offset

    def _end_file(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()
            self._syncs.append(self._syncer.submit(sync_file, self.folder / self._name))

    def sync(self) -> None:
        self._end_file()
        for sync in self._syncs:
            sync.result()
        sync_folder(self.folder)

    def close(self) -> None:
        self._syncer.shutdown(cancel_futures=True)
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
