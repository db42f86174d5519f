"""Finding the files that a path names, and reading them through their compression."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import zstandard

from relive.errors import ArgumentError, FormatError, ReliveError, StorageError
from relive.formats.files.drafts import scratch_folder

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz")
HEAD_BYTES = 1 << 16

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
}
_NUMBER = re.compile(r"([0-9]{1,18})")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, RuntimeError, TypeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, TokenError),
)


@dataclass
class Source:
    """One file, or a folder that is one data set. It can be opened any number of times.

    `named` is False for a file that was merely found in a folder. `on_read` hears how far into
    the file on disk each read has come.
    """

    path: Path
    named: bool = True
    on_read: Callable[[int], None] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return plain_suffix(self.path)

    @cached_property
    def size(self) -> int:
        """The bytes on disk."""
        with self._explained():
            return self.path.stat().st_size

    @cached_property
    def compression(self) -> str | None:
        with self._explained(), self.path.open("rb") as file:
            start = file.read(16)
        return next((name for name, magic in _MAGIC.items() if magic.match(start)), None)

    @cached_property
    def head(self) -> bytes:
        """The start of the content."""
        with self.open() as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        """UTF-16 or UTF-32 where the content shows it, else UTF-8 with an optional BOM."""
        for mark, name in _MARKS:
            if self.head.startswith(mark):
                return name
        for name, pattern in (("utf-16-le", rb"([^\0]\0){4}"), ("utf-16-be", rb"(\0[^\0]){4}")):
            if re.match(pattern, self.head):
                return name
        return "utf-8-sig"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, front to back. Damage is a `FormatError` that names the file."""
        with self._explained():
            disk = self.path.open("rb", buffering=0)
        with disk, io.BufferedReader(_Content(self, disk), 1 << 18) as file:
            yield file

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """The content as text with "\\n" line ends. Bytes that are not UTF-8 become surrogates."""
        with self.open() as file:
            try:
                yield io.TextIOWrapper(file, self.encoding, "surrogateescape")
            except UnicodeDecodeError as error:
                raise FormatError(
                    f"{self} is not valid {error.encoding}: save it as UTF-8."
                ) from None

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path to the decompressed content, for a format that needs to seek."""
        if self.compression is None:
            yield self.path
            return
        with scratch_folder() as folder:
            path = folder / "content"
            with self.open() as file, self._explained(), path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            yield path

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(f"{self} cannot be read: {error.strerror or error}.") from error


class _Content(io.RawIOBase):
    def __init__(self, source: Source, disk: io.FileIO) -> None:
        self._source, self._disk = source, disk
        readers: dict[str | None, Callable[[Any], Any]] = {
            None: lambda file: file,
            "gzip": gzip.open,
            "bz2": bz2.open,
            "xz": lzma.open,
            "zstd": _Zstandard,
        }
        self._reader = readers[source.compression](disk)

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        source = self._source
        try:
            count: int = self._reader.readinto(target)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            if getattr(error, "errno", None):
                raise StorageError(f"{source} cannot be read: {error}.") from error
            raise FormatError(
                f"{source} is a damaged or incomplete {source.compression} file ({error}). "
                "Copy or download it again."
            ) from error
        if source.on_read:
            source.on_read(self._disk.tell())
        return count


class _Zstandard:
    """Frame after frame. The library's own reader takes a file that is cut short for whole."""

    _PIECE = 1 << 11  # At zstd's greatest ratio this swells to 64 MiB.

    def __init__(self, disk: IO[bytes]) -> None:
        self._disk = disk
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame: Any = None
        self._unused = b""
        self._ready = memoryview(b"")

    def readinto(self, target: Any) -> int:
        while not self._ready:
            piece, self._unused = self._unused or self._disk.read(self._PIECE), b""
            if not piece:
                if self._frame is not None:
                    raise EOFError("it ends within a frame")
                return 0
            self._frame = self._frame or self._decompressor.decompressobj()
            self._ready = memoryview(self._frame.decompress(piece))
            if self._frame.eof:
                self._unused, self._frame = self._frame.unused_data, None
        count = min(len(target), len(self._ready))
        target[:count], self._ready = self._ready[:count], self._ready[count:]
        return count


@contextmanager
def blamed(name: object) -> Iterator[None]:
    """Turn the many errors that libraries raise for a damaged file into one that names it."""
    try:
        yield
    except ReliveError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"{name} is damaged or incomplete: {error}") from error


def plain_suffix(path: Path) -> str:
    """The suffix in lower case, behind that of any compression: ".csv" for "a.CSV.gz"."""
    compressed = path.suffix.lower() in COMPRESSED_SUFFIXES
    return Path(path.stem if compressed else path.name).suffix.lower()


def natural_order(text: object) -> list[Any]:
    """A sort key that puts "state_10" after "state_9"."""
    parts: list[Any] = _NUMBER.split(str(text))
    parts[1::2] = map(int, parts[1::2])
    return parts


def as_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise ArgumentError(f"Expected the path of a file or a folder, not {path!r:.80}.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def is_open_database(path: Path) -> bool:
    """Whether this is a file of a SQLite database that is in use, going by the log beside it.

    Such a file must not be opened: closing it would drop the locks that this process holds on it.
    """
    database = re.sub("-(wal|shm)$", "", os.path.realpath(path))
    return os.path.lexists(f"{database}-wal")


def find_sources(path: object, is_data_set: Callable[[Path], bool]) -> list[Source]:
    """The files that a path, a folder, a glob or a list of them names, each once and in order."""
    found: dict[str, Source] = {}
    for given in map(as_path, path if isinstance(path, list | tuple) and path else [path]):
        for match in _matches(given):
            for source in _under(match, match == given, is_data_set):
                found.setdefault(os.path.realpath(source.path), source)
    if not found:
        raise FormatError(f"{path} holds no files.")
    return list(found.values())


def _matches(given: Path) -> list[Path]:
    if os.path.lexists(given):
        return [given]
    if names := glob.glob(str(given), recursive=True):  # noqa: PTH207 (it may be absolute)
        return sorted(map(Path, names), key=natural_order)
    raise StorageError(f"No file or folder is called {given}. Check the path.")


def _under(path: Path, named: bool, is_data_set: Callable[[Path], bool]) -> Iterator[Source]:
    if is_open_database(path):
        if named:
            raise FormatError(f"{path} is a database. Name it alone.")
    elif path.is_file() or is_data_set(path):
        yield Source(path, named)
    elif path.is_dir():
        try:
            children = sorted(path.iterdir(), key=natural_order)
        except OSError as error:
            raise StorageError(f"{path} cannot be listed: {error.strerror}.") from error
        for child in children:
            is_loop = child.is_symlink() and path.resolve().is_relative_to(os.path.realpath(child))
            if not child.name.startswith(".") and not is_loop:
                yield from _under(child, False, is_data_set)
    elif named:
        raise StorageError(f"{path} is not a regular file. Save its content to one, and read that.")
