"""Output that appears whole or not at all."""

import bz2
import gzip
import lzma
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import zstandard

from relive._disk import sync_file, sync_folder
from relive.errors import ReliveError, StorageError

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
def atomic_path(path: Path) -> Iterator[Path]:
    """An unused path beside `path`. What is made there, a file or a folder, then replaces `path`.

    After an error `path` is as it was. A folder replaces a folder, whatever that holds: the
    caller decides whether it may.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".relive-{secrets.token_hex(6)}.tmp")
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise StorageError(f"{path} is not a regular file. Write to one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        _put_in_place(draft, target)
    except OSError as error:
        if isinstance(error, ReliveError):
            raise
        raise StorageError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        if os.path.lexists(draft):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` at the end, compressed as the suffix of `path` says."""
    compressor = _COMPRESSORS.get(path.suffix.lower(), nullcontext)
    with atomic_path(path) as draft, draft.open("wb") as file, compressor(file) as stream:
        yield stream


def _put_in_place(draft: Path, target: Path) -> None:
    for path in [*draft.rglob("*"), draft]:
        (sync_folder if path.is_dir() else sync_file)(path)
    if target.exists() and target.is_dir() == draft.is_dir():
        shutil.copymode(target, draft)
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
        sync_folder(target.parent)
        return
    old = target.rename(draft.with_suffix(".old"))
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
    sync_folder(target.parent)
    shutil.rmtree(old)
