"""What every method of a store works with."""

import os
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from relive.episodes.database.transactions import Database, Transaction
from relive.episodes.filters.names import Names
from relive.episodes.filters.parsing import Where
from relive.episodes.filters.search import Search
from relive.episodes.filters.selection import Selection
from relive.errors import ReadOnlyError

Result = TypeVar("Result")


class Handle:
    _database: Database
    _names: Names
    _read_only: bool
    _generator: np.random.Generator
    _pid: int

    @property
    def _rng(self) -> np.random.Generator:
        if self._pid != os.getpid():  # a forked child must not repeat its siblings' draws
            self._pid = os.getpid()
            inherited = int(self._generator.integers(2**63))
            self._generator = np.random.default_rng([inherited, self._pid])
        return self._generator

    def _check_writable(self) -> None:
        if self._read_only:
            raise ReadOnlyError(f"{self!r} is read-only. Open it without read_only to change it.")

    def _write(self, work: Callable[[Transaction], Result], optimistic: bool = False) -> Result:
        self._check_writable()
        return self._database.write(work, optimistic=optimistic)

    def _read(
        self, where: Where, work: Callable[[Selection], Result], finished: bool = False
    ) -> Result:
        return self._search(where, finished=finished).read(work)

    def _search(self, where: Where, **options: bool) -> Search:
        return Search(self._database, self._names, where, **options)
