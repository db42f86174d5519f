"""The data behind the pages: a container, or a path that is opened again when that is needed."""

import contextlib
import copy
import itertools
import os
import threading
from collections.abc import Callable, Iterable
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


class Watcher:
    """`current()` is the container to show. `problem` says why it is out of date, if it is.

    A file or a snapshot is read again when it changes. A database or a mapped folder shows its
    changes by itself, and is opened again only when a new run has taken its place.
    """

    def __init__(self, given: Viewable, options: dict[str, Any]) -> None:
        self.problem: str | None = None
        self.report = formats.Report()  # how the file was read
        self._read: Callable[[], tuple[Container, formats.Report]]
        self._lock = threading.Lock()
        self._watched: Path | None = None
        self._stamp: object = None
        self._live = True
        self._own_store: EpisodeStore | None = None
        if isinstance(given, Container):
            if options:
                raise ArgumentError(f"{', '.join(options)} is for reading a file. Leave it out.")
            self.name = type(given).__name__
            self._read = lambda: (copy.copy(given), formats.Report())
            self._hold(given)
        elif isinstance(given, str | os.PathLike):
            self._open(os.fspath(given), options)
        else:
            raise ArgumentError(
                "The viewer shows a ReplayBuffer, an EpisodeStore, a path or a database's URL, "
                f"not {type(given).__name__}."
            )

    def _open(self, location: str, options: dict[str, Any]) -> None:
        self._live = formats.stored_kind(location) in ("database", "mapped")
        if not formats.is_url(path := formats.without_sqlite(location)):
            self._watched = formats.as_path(path).absolute()
            self._stamp = self._stamp_now()
        options = {**options, "read_only": True}
        container, self.report = formats.read_with_report(location, **options)
        self._read = lambda: formats.read_with_report(self._watched or location, **options)
        self._hold(container, owned=True)
        self.name = self._watched.name if self._watched else _without_secrets(location)

    def _hold(self, container: Container, *, owned: bool = False) -> None:
        """Read a store through a handle of our own, so that the caller's never waits for a page."""
        self.close()
        self._container, self._own_store = container, None
        if isinstance(container, EpisodeStore):
            with contextlib.suppress(ArgumentError):  # a store in memory has only one handle
                self._container = self._own_store = container if owned else copy.copy(container)

    def current(self) -> Container:
        with self._lock:
            stamp = self._stamp_now()
            # A store of an older format is read through a copy, which its writer leaves behind.
            if stamp != self._stamp or (self._own_store is not None and self._own_store._stale):
                self._read_again()
                if not (self.problem and self._live):
                    self._stamp = stamp
            return self._container

    def _stamp_now(self) -> object:
        with contextlib.suppress(OSError, ValueError):
            return self._watched and (_identity if self._live else _contents)(self._watched)
        return None

    def _read_again(self) -> None:
        try:
            container, report = self._read()
            if type(container) is not type(self._container):
                raise ArgumentError("It now holds another kind of data. Start the viewer again.")
            self._hold(container, owned=True)
            self.problem, self.report = None, report
        except (ReliveError, OSError) as error:  # most likely caught half written
            self.problem = str(error)

    def close(self) -> None:
        if self._own_store is not None:
            self._own_store.close()


def _without_secrets(url: str) -> str:
    parts = make_url(url)
    return f"{parts.get_backend_name()}: {Path(parts.database or 'database').name}"


def _identity(path: Path) -> int:
    """Something that changes only when another run takes the place of a database or mapped folder.

    A folder's manifests are replaced all through a run, and opening it again holds up its writers.
    """
    return (path / "state.relive" if path.is_dir() else path).stat().st_ino


def _contents(path: Path) -> list[tuple[int, int, int]]:
    """Something that changes with the file, or with the files in the folder or the glob."""
    found: Iterable[Path] = itertools.chain([path], path.rglob("*"))
    if not path.exists():
        found = Path(path.anchor).glob(str(path.relative_to(path.anchor)))
    stats = map(Path.stat, itertools.islice(found, _MOST_FILES_WATCHED))
    return sorted((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats)
