"""The episode store: how it is opened, and how it behaves as a Python object."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from relive.episodes import opening, rules
from relive.episodes.aio import AsyncStore, Threads
from relive.episodes.arguments import check_seed
from relive.episodes.database.urls import backend_for
from relive.episodes.episode import Episode
from relive.episodes.filters.names import Names
from relive.episodes.methods.calls import Calls
from relive.episodes.writes import retention
from relive.errors import ArgumentError


class EpisodeStore(Calls):
    """Agent episodes in SQLite or PostgreSQL, for any number of threads and processes.

    Every call is atomic. `capacity`, `max_steps` and `keep` are stored in the database, for all
    writers: None leaves the stored setting, a value replaces it and evicts at once, and `math.inf`
    lifts a limit.

    Args:
        url: A SQLite file's path, a `postgresql://` URL, or None for memory.
        capacity: The most finished episodes to hold.
        max_steps: The most steps to hold, over all episodes.
        keep: Which episodes stay: `Newest()`, the default, `Reservoir()` or `Best()`.
        read_only: Refuse writes. Draws then count no use, and cannot filter on `uses`.
        seed: Makes this handle's draws repeatable.
        durable: Make each write wait for the disk, so that it survives a power cut.

    Raises:
        FormatError: The database holds something else, or comes from a newer relive.
        StorageError: The database cannot be reached.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | sa.URL | None = None,
        *,
        capacity: float | None = None,
        max_steps: float | None = None,
        keep: rules.Rule | None = None,
        read_only: bool = False,
        seed: int | None = None,
        durable: bool = False,
    ) -> None:
        changes = rules.requested(capacity, max_steps, keep)
        if read_only and (changes or url is None):
            raise ArgumentError("read_only needs a url, and no capacity, max_steps or keep.")
        self._read_only, self._durable = read_only, durable
        self._generator = np.random.default_rng(check_seed(seed))
        self._pid = os.getpid()
        self._names, self._threads = Names(), Threads()
        backend = backend_for(url, read_only=read_only, durable=durable)
        self._database = opening.open_store(backend, read_only)
        try:
            if changes:
                self._write(lambda tx: retention.configure(tx, self._names, self._rng, changes))
        except BaseException:
            self._database.close()
            raise

    @property
    def path(self) -> Path | None:
        """The SQLite file, or None for a store in memory or in PostgreSQL."""
        backend = self._database.backend
        return Path(backend.url) if backend.url and backend.dialect.name == "sqlite" else None

    @property
    def aio(self) -> AsyncStore:
        """The same calls as coroutines that never block the loop: `await store.aio.add(...)`."""
        return AsyncStore(self, self._threads)

    def __len__(self) -> int:
        return self.count()

    def __iter__(self) -> Iterator[Episode]:
        return self.iterate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"EpisodeStore({self._database.backend.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A store sent to another process opens the same database there."""
        url = self._database.backend.url
        if url is None:
            raise ArgumentError("A store in memory cannot go to another process. Give it a path.")
        return partial(type(self), read_only=self._read_only, durable=self._durable), (url,)

    @property
    def _migrated(self) -> bool:
        """Whether the first release made this store."""
        return self._database.read(lambda tx: tx.state.first_format == 1)

    @property
    def _stale(self) -> bool:
        """Whether an older relive has written since this read-only handle copied the store."""
        return self._database.is_stale()
