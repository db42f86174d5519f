"""Opening the places where containers live: snapshots, mapped folders and databases."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import relive
from relive.formats.files.sources import as_path, is_open_database

StoredKind = Literal["snapshot", "mapped", "database"]

_URL = re.compile(r"[A-Za-z][\w+]+://")


def is_store(container: object) -> bool:
    # Asking with isinstance would load SQLAlchemy for a buffer too.
    return hasattr(container, "add_many")


def is_url(path: object) -> bool:
    return hasattr(path, "drivername") or (isinstance(path, str) and bool(_URL.match(path)))


def without_sqlite(location: str) -> str:
    """The path that a store opens for a SQLite URL. Any other path or URL stays as it is.

    So does a URL with options, for the store to refuse.
    """
    if not re.match(r"sqlite(\+\w*)?:///", location):
        return location
    from sqlalchemy import make_url  # A buffer does not need it.

    url = make_url(location)
    return location if url.query else url.database or ""


def stored_kind(path: object) -> StoredKind | None:
    """Which kind of container lives at `path`, if any. Every URL is taken for a database's."""
    if is_url(path):
        return "database"
    if not isinstance(path, str | os.PathLike):
        return None
    place = as_path(path)
    with suppress(OSError):
        if (place / "relive-buffer.json").exists():
            return "mapped"
        if (place / "relive-snapshot.json").exists():
            return "snapshot"
        if place.is_file() and (is_open_database(place) or _is_sqlite(place)):
            return "database"
    return None


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


@contextmanager
def new_store(options: Mapping[str, Any]) -> Iterator["relive.EpisodeStore"]:
    """A store to fill. After an error it is closed, and a file that was made for it is deleted."""
    url = options.get("url")
    name = without_sqlite(str(url))
    made = url is not None and not is_url(name) and not os.path.lexists(as_path(name))
    store = relive.EpisodeStore(**options)
    try:
        yield store
    except BaseException:
        store.close()
        for suffix in ("", "-wal", "-shm") if made else ():
            Path(f"{as_path(name)}{suffix}").unlink(missing_ok=True)
        raise
