"""Output that appears whole or not at all."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import zstandard

from relive.formats.files.drafts import atomic_path

_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
    ".zst": lambda file: zstandard.ZstdCompressor(write_checksum=True).stream_writer(
        file, closefd=False
    ),
}
_COMPRESSORS[".zstd"] = _COMPRESSORS[".zst"]


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` at the end, compressed as the suffix of `path` says."""
    compressor = _COMPRESSORS.get(path.suffix.lower(), nullcontext)
    with atomic_path(path) as draft, draft.open("wb") as file, compressor(file) as stream:
        yield stream
