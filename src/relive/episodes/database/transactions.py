"""One connection that threads take turns on, and that outlives forks and restarts."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from relive.episodes.database import tables
from relive.episodes.database.backend import Backend, Row
from relive.episodes.database.forks import Link, no_fork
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
    last_group: int
    largest_cohort: int  # ever, so an upper bound
    step_names: int
    episodes: int
    finished: int
    steps: int
    added: int  # ever, like the two below
    completed: int
    evicted: int
    first_format: int  # that the store was made in

    def __init__(self, row: Row) -> None:
        vars(self).update(zip(_STATE_COLUMNS, row, strict=True))


class Transaction:
    """Runs statements. A parameter that is a list is one for `among`."""

    def __init__(self, backend: Backend, cursor: Any, writing: bool) -> None:
        self.backend, self.cursor, self.connection = backend, cursor, cursor.connection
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
        if rows[0][0] != tables.VERSION:
            raise FormatError(
                f"{self.backend.name} has been migrated to format {rows[0][0]}. Upgrade relive."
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

    def execute(self, sql: str) -> list[Row]:
        """Run SQL that has no parameters."""
        self.cursor.execute(sql)
        return self.cursor.fetchall() if self.cursor.description else []

    def table_names(self) -> set[str]:
        return {str(name) for (name,) in self.execute(self.backend.list_tables)}

    def create(self, table: sa.Table) -> None:
        indexes = sorted(table.indexes, key=lambda index: str(index.name))
        definitions: list[sa.ClauseElement] = [CreateTable(table), *map(CreateIndex, indexes)]
        for definition in definitions:
            self.execute(str(definition.compile(dialect=self.backend.dialect)))

    def insert(self, table: sa.Table, rows: Sequence[Row]) -> None:
        if rows:
            self.backend.insert(self.cursor, table, rows)


class Database:
    """Runs functions in transactions, again if the database was busy or the server went away."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.RLock()
        self._link = Link(self, reopens=backend.url is not None)
        self._current: Transaction | None = None
        self._committing = False

    def read(self, work: Callable[[Transaction], Result]) -> Result:
        """Run `work` on one snapshot, without holding up any writer."""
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
        return self.attempt(lambda link: self._transact(link, work, True), repeatable)

    def attempt(self, action: Callable[[Any], Result], repeatable: bool = True) -> Result:
        """Call `action` with a live connection, and turn the driver's errors into relive's."""
        link, first_failure = self._link, None
        while True:
            with no_fork(), self._lock:
                if link.closed:
                    raise StorageError(
                        f"The store at {self.backend.name} is closed. Open it again."
                    )
                if link.busy:
                    return action(link.connection)
                self._committing = False
                try:
                    link.busy = True
                    if link.connection is None:
                        link.connection = self.backend.connect()
                    return action(link.connection)
                except self.backend.driver_error as error:
                    patience = self.backend.patience(error, link.connection)
                    failure = self.backend.explain(error)
                finally:
                    link.busy = False
                lost = getattr(link.connection, "closed", link.connection is None)
                if lost:
                    link.disconnect()
                    if self._committing and not repeatable:
                        raise StorageError(
                            f"The connection to {self.backend.name} broke during the commit, so "
                            "the steps may or may not be stored. Give steps an id to make retries "
                            "harmless."
                        )
            first_failure = first_failure or time.monotonic()
            if time.monotonic() - first_failure >= patience:
                raise failure
            time.sleep(0.05 if lost else 0.001)

    def _transact(
        self, connection: Any, work: Callable[[Transaction], Result], writing: bool
    ) -> Result:
        if self._current is not None:
            if writing:
                raise ArgumentError("A weight function can read the store, but not write or draw.")
            return work(self._current)
        cursor = connection.cursor()
        transaction = Transaction(self.backend, cursor, writing)
        try:
            self.backend.begin(connection, writing)
            self._current = transaction
            result = work(transaction)
            if writing:
                transaction.save_state()
            self._committing = True
            connection.commit()
        except BaseException:
            with suppress(*self.backend.driver_error):
                cursor.close()
                connection.rollback()
            raise
        finally:
            self._current = None
            if writing:
                self.backend.after_write(connection)
        for callback in transaction.after_commit:
            callback()
        return result

    def is_stale(self) -> bool:
        """Whether reads come from a copy that the store has moved on from."""
        return False

    def close(self) -> None:
        with no_fork(), self._lock:
            self._link.closed = True
            self._link.disconnect()
