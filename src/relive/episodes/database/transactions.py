"""One connection that threads take turns on, and that outlives forks and restarts."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.backend import Backend, Row
from relive.episodes.database.sql import Statement, param
from relive.errors import ArgumentError, FormatError, StorageError

Result = TypeVar("Result")

_READ_STATE = Statement(sa.select(tables.state))
_LOCK_STATE = Statement(sa.select(tables.state).with_for_update())
_SAVE_STATE = Statement(
    tables.state.update().values({c: param(c.name, c.type) for c in tables.state.c})
)
_STATE_COLUMNS = tables.state.c.keys()


class State:
    """The one row that every write locks: counters, and the retention settings as JSON."""

    format: int
    retention: str
    clock: int  # ticks once for each episode written; orders eviction
    last_seq: int
    last_cohort: int
    largest_cohort: int  # ever, so an upper bound
    step_names: int
    episodes: int
    finished: int
    steps: int
    added: int  # ever, like the two below
    completed: int
    evicted: int

    def __init__(self, row: Row) -> None:
        vars(self).update(zip(_STATE_COLUMNS, row, strict=True))


class Transaction:
    """Runs statements. A parameter that is a list is one for `among`."""

    def __init__(self, backend: Backend, cursor: Any, writing: bool) -> None:
        self.backend, self.cursor = backend, cursor
        self._writing = writing
        self._loaded: Row | None = None
        self._state: State | None = None
        self.after_commit: list[Callable[[], object]] = []

    @property
    def state(self) -> State:
        """The state row. In a write, changes to it are saved with the commit."""
        return self._state or self.load_state()

    def load_state(self) -> State:
        rows = self.rows(_LOCK_STATE if self._writing else _READ_STATE)
        if len(rows) != 1:
            raise FormatError(
                f"{self.backend.name} has lost its state row. Restore it from a copy."
            )
        self._loaded, self._state = rows[0], State(rows[0])
        return self._state

    def save_state(self) -> None:
        if self._loaded is not None and tuple(vars(self.state).values()) != self._loaded:
            self.run(_SAVE_STATE, **vars(self.state))

    def run(self, statement: Statement, /, **values: Any) -> Any:
        single = ""
        for name, value in values.items():
            if type(value) is list:
                if len(value) == 1 and not single:  # a third of the cost of a list
                    single, values[name] = name, value[0]
                else:
                    values[name] = self.backend.as_list(value)
        sql, fixed = statement.compiled(self.backend.dialect, single)
        return self.cursor.execute(sql, fixed | values if fixed else values)

    def run_many(self, statement: Statement, values: Sequence[dict[str, Any]]) -> None:
        """Run a write that has no list and no fixed parameter, once for each of `values`."""
        sql, _ = statement.compiled(self.backend.dialect)
        if len(values) == 1:
            self.cursor.execute(sql, values[0])
        elif values:
            self.cursor.executemany(sql, values)

    def rows(self, statement: Statement, /, **values: Any) -> list[Row]:
        rows: list[Row] = self.run(statement, **values).fetchall()
        return rows

    def column(self, statement: Statement, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **values)]

    def value(self, statement: Statement, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, **values)
        return rows[0][0] if rows else None

    def insert(self, table: sa.Table, rows: Sequence[Row]) -> None:
        if rows:
            self.backend.insert(self.cursor, table, rows)


class Database:
    """Runs functions in transactions, again if the database was busy or the server went away."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.RLock()
        self._connection: Any = None
        self._current: Transaction | None = None
        self._committing = False
        self._closed = False
        with _registry_lock:
            _databases.add(self)

    def read(self, work: Callable[[Transaction], Result]) -> Result:
        """Run `work` on one snapshot, without holding up any writer."""
        with self._lock:
            if self._current is not None:
                return work(self._current)
            return self.attempt(lambda connection: self._transact(connection, work, False))

    def write(self, work: Callable[[Transaction], Result], *, repeatable: bool = True) -> Result:
        """Run `work` as the only writer. `repeatable` says that committing it twice is harmless."""

        def locked(transaction: Transaction) -> Result:
            transaction.load_state()
            return work(transaction)

        return self.write_unlocked(locked, repeatable=repeatable)

    def write_unlocked(
        self, work: Callable[[Transaction], Result], *, repeatable: bool = True
    ) -> Result:
        """Like `write`, for a database that may have no state row yet."""
        with self._lock:
            if self._current is not None:
                raise ArgumentError("A weight function can read the store, but not write or draw.")
            return self.attempt(lambda link: self._transact(link, work, True), repeatable)

    def attempt(self, action: Callable[[Any], Result], repeatable: bool = True) -> Result:
        """Call `action` with a live connection, and turn the driver's errors into relive's."""
        first_failure = None
        while True:
            if self._closed:
                raise StorageError(f"The store at {self.backend.name} is closed. Open it again.")
            self._committing = False
            try:
                if self._connection is None:
                    self._connection = self.backend.connect()
                return action(self._connection)
            except self.backend.driver_error as error:
                patience = self.backend.patience(error, self._connection)
                failure = self.backend.explain(error)
            lost = getattr(self._connection, "closed", self._connection is None)
            if lost:
                self._disconnect()
                if self._committing and not repeatable:
                    raise StorageError(
                        f"The connection to {self.backend.name} broke during the commit, so the "
                        "steps may or may not be stored. Give steps an id to make retries harmless."
                    )
            first_failure = first_failure or time.monotonic()
            if time.monotonic() - first_failure >= patience:
                raise failure
            time.sleep(0.05 if lost else 0.001)

    def _transact(
        self, connection: Any, work: Callable[[Transaction], Result], writing: bool
    ) -> Result:
        cursor = connection.cursor()
        transaction = Transaction(self.backend, cursor, writing)
        try:
            cursor.execute(self.backend.begin_write if writing else self.backend.begin_read)
            self._current = transaction
            result = work(transaction)
            if writing:
                transaction.save_state()
            self._committing = True
            connection.commit()
        except BaseException:
            with suppress(self.backend.driver_error):
                cursor.close()
                connection.rollback()
            raise
        finally:
            self._current = None
        for callback in transaction.after_commit:
            callback()
        return result

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def __del__(self) -> None:
        with suppress(Exception):
            self._disconnect()

    def pause(self) -> None:
        """Wait for other threads, and let go of the connection until it is next needed."""
        self._lock.acquire()
        if self.backend.url is not None and self._current is None:
            self._disconnect()

    def resume(self, in_child: bool) -> None:
        if in_child and self._current is not None:
            # Forked from inside a weight function: closing would end the parent's transaction.
            _inherited.append(self._connection)
            self._connection = self._current = None
            self._closed = True
            self._lock = threading.RLock()
        else:
            self._lock.release()


# A child must inherit no connection. It would share PostgreSQL's socket; and SQLite would believe
# that the child holds the parent's file locks, even on connections that the child opens itself.
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_paused: list[Database] = []
_inherited: list[Any] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in list(_databases):
        _paused.append(database)
        database.pause()


def _after_fork(in_child: bool) -> None:
    while _paused:
        _paused.pop().resume(in_child)
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
