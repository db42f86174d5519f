"""Finding the files that a path names, and reading them through their compression."""

import codecs
import glob
import io
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

from xopen import xopen

from relive.errors import ArgumentError, FormatError, ReliveError, StorageError
from relive.formats.files.drafts import scratch_folder

COMPRESSIONS = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}
HEAD_BYTES = 1 << 16

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:.{4})*(?<=[\0-\x7f]{2})|")
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # pzstd starts so, and xopen misses it.
_NUMBER = re.compile(r"([0-9]{1,18})")
_DAMAGE: tuple[type[Exception], ...] = (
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
    def head(self) -> bytes:
        """The start of the content."""
        with self.open() as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        """UTF-8, with an optional BOM, wherever the content allows it; else what it looks like."""
        with suppress(UnicodeDecodeError):
            if "\0" not in codecs.utf_8_decode(self.head)[0][:16]:
                return "utf-8-sig"
        import charset_normalizer

        is_cut = len(self.head) == HEAD_BYTES
        sample = _WHOLE_CHARACTERS.match(self.head)[0] if is_cut else self.head  # type: ignore[index]
        found = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1).best()
        return found.encoding if found else "utf-8-sig"

    @cached_property
    def start(self) -> str:
        """The start of the content as text, from its first character that is not space."""
        return self.head.decode(self.encoding, "ignore").lstrip()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, front to back. Damage is a `FormatError` that names the file."""
        with self._opened() as (disk, content):
            yield io.BufferedReader(_Watched(self, disk, content), 1 << 18)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file on disk, and its content, which is the same object unless it is compressed."""
        with ExitStack() as stack:
            with self._explained():
                file = stack.enter_context(self.path.open("rb", buffering=0))
                # Given no name, xopen goes by the content, since suffixes are often wrong.
                disk = io.BufferedReader(io.FileIO(file.fileno(), closefd=False))
                format = "zst" if _SKIPPABLE_FRAME.match(disk.peek(4)) else None
                content = stack.enter_context(xopen(disk, "rb", threads=0, format=format))
            yield disk, content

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
        with self._opened() as (disk, content):
            is_plain = content is disk
        if is_plain:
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


class _Watched(io.RawIOBase):
    """A source's content, whose reads report their progress and explain their errors."""

    def __init__(self, source: Source, disk: IO[bytes], content: Any) -> None:
        self._source, self._disk, self._content = source, disk, content

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        source = self._source
        try:
            count: int = self._content.readinto(target)
        except MemoryError:
            raise
        except Exception as error:  # Each library that xopen may choose has errors of its own.
            if getattr(error, "errno", None):
                raise StorageError(f"{source} cannot be read: {error}.") from error
            raise FormatError(
                f"{source} is a damaged or incomplete compressed file ({error}). "
                "Copy or download it again."
            ) from error
        if source.on_read:
            source.on_read(self._disk.tell())
        return count


@contextmanager
def blamed(name: object, *more: type[Exception]) -> Iterator[None]:
    """Turn the many errors that libraries raise for a damaged file into one that names it."""
    damage = _DAMAGE + more
    try:
        yield
    except (ReliveError, MemoryError):
        raise
    except damage as error:
        raise FormatError(f"{name} is damaged or incomplete: {error}") from error


def plain_suffix(path: Path) -> str:
    """The suffix in lower case, behind that of any compression: ".csv" for "a.CSV.gz"."""
    compressed = path.suffix.lower() in COMPRESSIONS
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
