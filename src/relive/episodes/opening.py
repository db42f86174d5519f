"""Opens a store: makes one in an empty database, and migrates one of an older format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from relive._warnings import warn
from relive.episodes.database import copying, tables
from relive.episodes.database.backend import Backend
from relive.episodes.database.sql import Insertion
from relive.episodes.database.sqlite import SQLite
from relive.episodes.database.transactions import Database, Result, Transaction
from relive.episodes.migrations import STORE
from relive.errors import DataWarning, FormatError


def open_store(backend: Backend, read_only: bool) -> Database:
    """Anything but a store or an empty database is refused untouched."""
    database = Database(backend)
    try:
        version = database.read(stored_version)
        if not read_only:
            database.attempt(backend.adopt)
            if version != STORE.version:
                database.restructure(_bring_up_to_date)
        elif version is None:
            raise FormatError(
                f"{backend.name} is empty. Open it without read_only to make a store."
            )
        elif version != STORE.version:
            database.close()
            return _Outdated(backend)
    except BaseException:
        database.close()
        raise
    return database


def stored_version(tx: Transaction) -> int | None:
    """The format of the store, or None for an empty database."""
    name, found = tx.backend.name, tx.table_names()
    if not found:
        return None
    if not any(table.startswith("relive_") for table in found):
        raise FormatError(
            f"{name} belongs to another program: it has the table {min(found)!r}. "
            "It was left as it is. Give the store an empty database or schema of its own."
        )
    rows = tx.execute("SELECT format FROM relive_state")
    version: Any = rows[0][0] if len(rows) == 1 else None
    if not STORE.pending(version, name) and not found.issuperset(tables.metadata.tables):
        raise FormatError(f"{name} has lost some of a store's tables. Restore it from a copy.")
    return int(version)


def _bring_up_to_date(tx: Transaction) -> None:
    version = stored_version(tx)  # again, since another process may have been quicker
    if version is None:
        for table in tables.metadata.sorted_tables:
            tx.create(table)
        counters = (0 for _ in tables.COUNTERS)
        tx.insert(Insertion(tables.state), [(STORE.version, "{}", *counters, STORE.version)])
    elif version != STORE.version:
        STORE.migrate(tx, version, tx.backend.name)
        tx.execute(f"UPDATE relive_state SET format = {STORE.version}")


class _Outdated(Database):
    """Reads a migrated temporary copy of an older store, until a writer migrates the store."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._copy: Database | None = Database(SQLite.temporary(backend.name))
        self._counters = super().read(partial(self._make_copy, self._copy))
        self._copy.restructure(_bring_up_to_date)

    @staticmethod
    def _make_copy(copy: Database, tx: Transaction) -> object:
        counters = _counters(tx)
        copying.copy_store(tx, copy)
        return counters

    def is_stale(self) -> bool:
        if self._copy is None or super().read(_counters) == self._counters:
            return False
        if super().read(stored_version) == STORE.version:
            self._copy = None
        return self._copy is not None

    def read(self, work: Callable[[Transaction], Result]) -> Result:
        if self.is_stale():
            warn(
                f"An older relive is writing to {self.backend.name}, and this handle reads a "
                "copy from when it was opened. Open it again, or upgrade the writers.",
                DataWarning,
            )
        copy = self._copy
        return super().read(work) if copy is None else copy.read(work)

    def close(self) -> None:
        super().close()
        self._copy = None


def _counters(tx: Transaction) -> object:
    return tx.execute("SELECT * FROM relive_state")


def back_up(database: Database, path: Path) -> None:
    """Replace the store at `path`, in one transaction, with a snapshot of `database`."""
    target = SQLite(path, read_only=False, durable=True)
    copy = Database(target)
    try:
        copy.read(stored_version)
        copy.attempt(target.take_alone)
        database.read(lambda tx: copying.copy_store(tx, copy))
    finally:
        copy.close()
