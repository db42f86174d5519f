"""The data behind the pages: a container, or a path that is opened again when that is needed."""

import copy
import itertools
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlalchemy import make_url

from relive import formats
from relive.episodes import EpisodeStore
from relive.errors import ArgumentError, ReliveError
from relive.steps import ReplayBuffer

Container = ReplayBuffer | EpisodeStore
Viewable = Container | str | os.PathLike[str]

_MOST_FILES_WATCHED = 2000


class Source:
    """`current()` is the container to show. `problem` says why it is out of date, if it is.

    A file or a snapshot is read again when it changes. A database or a mapped folder shows its
    changes by itself, and is opened again only when a new run has taken its place.
    """

    def __init__(self, given: Viewable, options: dict[str, Any]) -> None:
        self.problem: str | None = None
        self.notes: list[str] = []  # what reading the file left out
        self._lock = threading.Lock()
        self._watched: Path | None = None
        self._connections: list[EpisodeStore] = []
        if isinstance(given, Container):
            if options:
                raise ArgumentError(f"{', '.join(options)} is for reading a file. Leave it out.")
            self.name = type(given).__name__
            self._hold(given)
        elif isinstance(given, str | os.PathLike):
            self._open(os.fspath(given), options)
        else:
            raise ArgumentError(
                "The viewer shows a ReplayBuffer, an EpisodeStore, a path or a database's URL, "
                f"not {type(given).__name__}."
            )

    def _open(self, location: str, options: dict[str, Any]) -> None:
        kind = formats.stored_kind(location)
        self._options = {**options, "read_only": True}
        self._live = kind in ("database", "mapped")
        if path := _path_of(location):
            self._watched = Path(path).expanduser().absolute()
            self._stamp = _stamp(self._watched, self._live)
        container, report = formats.read_with_report(location, **self._options)
        self._hold(container, owned=True)
        self.notes = report.lines()
        self.name = self._watched.name if self._watched else _without_secrets(location)

    def _hold(self, container: Container, *, owned: bool = False) -> None:
        """Take two connections of our own where we can, so that no other user waits for ours."""
        self.close()
        self._container, self._connections = container, []
        if isinstance(container, EpisodeStore):
            try:
                self._container = container if owned else copy.copy(container)
                self._connections = [self._container, copy.copy(container)]
            except ArgumentError:  # a store in memory has only one
                pass

    def current(self) -> Container:
        with self._lock:
            if self._watched and (stamp := _stamp(self._watched, self._live)) != self._stamp:
                self._read_again(self._watched)
                if not (self.problem and self._live):
                    self._stamp = stamp
            return self._container

    def second_handle(self) -> Container:
        """The same data, for a thread that works beside the one that has `current()`."""
        with self._lock:
            return self._connections[-1] if self._connections else self._container

    def _read_again(self, path: Path) -> None:
        try:
            container, report = formats.read_with_report(path, **self._options)
            if type(container) is not type(self._container):
                raise ArgumentError("It now holds another kind of data. Start the viewer again.")
            self._hold(container, owned=True)
            self.problem, self.notes = None, report.lines()
        except (ReliveError, OSError) as error:  # most likely caught half written
            self.problem = str(error)

    def close(self) -> None:
        for store in self._connections:
            store.close()


def _path_of(location: str) -> str | None:
    """The file, folder or glob that a path or a SQLite URL names."""
    path = re.sub(r"^sqlite[\w+]*:///", "", location)
    return None if "://" in path else path


def _without_secrets(url: str) -> str:
    parts = make_url(url)
    return f"{parts.get_backend_name()}: {Path(parts.database or 'database').name}"


def _stamp(path: Path, identity_only: bool) -> list[tuple[int, ...]] | None:
    """Something that changes with the file, or with the files in the folder or the glob."""
    try:
        found: Iterable[Path] = itertools.chain([path], path.rglob("*"))
        if not path.exists():
            found = Path(path.anchor).glob(str(path.relative_to(path.anchor)))
        stats = map(Path.stat, itertools.islice(found, _MOST_FILES_WATCHED))
        stamps = [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]
    except (OSError, ValueError):
        return None
    return sorted(stamp[:1] if identity_only else stamp for stamp in stamps)
