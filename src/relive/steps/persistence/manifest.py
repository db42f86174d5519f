"""The JSON files that describe a buffer's arrays: versioned, checksummed and replaced whole."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from relive._migration import Format, NewerFormat
from relive.errors import ArgumentError, CapacityError, FormatError, ReliveError, StorageError

SNAPSHOT, MAPPED = "relive-snapshot.json", "relive-buffer.json"
METADATA = "relive-metadata.json"
MAX_BYTES = 2**30
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _add_quality(manifest: dict[str, Any]) -> None:
    """Version 2 has fields of JPEG, with a `quality`, and of text. Other arrays are unchanged."""
    settings = manifest["settings"]
    for field in (*settings["overrides"].values(), *(leaf["field"] for leaf in settings["leaves"])):
        field["quality"] = None


FORMAT = Format([_add_quality])
"""Of snapshots, mapped folders and pickles, whose manifests have the same `settings`."""


def write(path: Path, body: dict[str, Any], *, durable: bool) -> None:
    """Replace the file with two lines: what it is, and then `body`."""
    text = json.dumps(body, separators=(",", ":")).encode()
    if len(text) > MAX_BYTES:
        raise CapacityError(f"{path.name} would pass {MAX_BYTES:,} bytes. Keep less in metadata.")
    checksum = xxhash.xxh3_128_hexdigest(text)
    head = {"format": path.stem, "version": FORMAT.version, "checksum": checksum}
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.write(json.dumps(head).encode() + b"\n" + text + b"\n")
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Unplaceable(ArgumentError):
    """A buffer cannot be made in the folder given: the caller's fault, and no sign of damage."""


def read_stored(path: Path) -> tuple[Any, int]:
    """The body of a file as it is stored, and its version. Call it within `interpreting`."""
    if path.stat().st_size > MAX_BYTES + 1024:
        raise FormatError(f"{path.name} is larger than {MAX_BYTES:,} bytes")
    first, _, text = path.read_bytes().partition(b"\n")
    head = json.loads(first)
    FORMAT.pending(head["version"], str(path.parent))
    if head["format"] != path.stem or not text.endswith(b"\n"):
        raise FormatError(f"{path.name} does not start and end as it should")
    if xxhash.xxh3_128_hexdigest(text[:-1]) != head["checksum"]:
        raise FormatError(f"{path.name} does not match its checksum")
    return json.loads(text), head["version"]


def read(path: Path) -> Any:
    """A manifest in the current version. Its file stays as it is."""
    body, version = read_stored(path)
    FORMAT.migrate(body, version, str(path.parent))
    return body


def read_if_sound(path: Path) -> Any:
    """Like `read`, but None for a manifest that is missing or damaged, and so may be replaced."""
    try:
        with interpreting(path.parent):
            return read(path)
    except NewerFormat:
        raise
    except FormatError:
        return None


@contextmanager
def interpreting(folder: Path) -> Iterator[None]:
    """Turn whatever a damaged folder makes its reader raise into one clear error."""
    try:
        yield
    except (NewerFormat, Unplaceable, CapacityError, StorageError):
        raise
    except FileNotFoundError as error:
        raise FormatError(
            f"{folder} is damaged: {Path(error.filename).name} is missing."
        ) from error
    except OSError as error:
        raise StorageError(f"Cannot read {folder}: {error}") from error
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as e:
        cause = str(e) if isinstance(e, ReliveError) else f"its manifest cannot be read ({e!r})"
        raise FormatError(f"{folder} is damaged: {cause.rstrip('.')}.") from e


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except ReliveError:
        raise
    except OSError as error:
        full = error.errno in DISK_FULL
        remedy = " Free some space there, or choose another folder." if full else ""
        raise StorageError(error.errno, f"Cannot write to {folder}: {error}.{remedy}") from error
