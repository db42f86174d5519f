"""What the store needs to know about a kind of database."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Dialect
from sqlalchemy.schema import CreateIndex, CreateTable

from relive.episodes.database import tables
from relive.episodes.database.sql import Insertion, Statement, param
from relive.errors import FormatError, ReliveError, StorageError

Row = tuple[Any, ...]
# An optimistic write reads from a snapshot, and takes the store's lock when it first writes.
Mode = Literal["read", "optimistic", "locked"]

READ_STATE = Statement(sa.select(tables.state))
_COUNT = Statement(
    tables.state.update().values({it: tables.state.c[it] + param(it) for it in tables.COUNTERS})
)
_UNCOUNTED = dict.fromkeys(tables.COUNTERS, 0)


class Conflict(StorageError):
    """What an optimistic write read has changed, so it was rolled back."""


class State(NamedTuple):
    """The store's one row of counters, with the retention settings as JSON."""

    format: int
    retention: str
    clock: int  # ticks once for each episode written; orders eviction
    last_seq: int
    writes: int  # tells a waiting draw when to look again
    claimed: int  # finished episodes that a claim holds
    claimed_steps: int
    episodes: int
    finished: int
    steps: int
    added: int  # ever, like the two below
    completed: int
    removed: int
    first_format: int  # that the store was made in

    @property
    def evicted(self) -> int:
        return self.added - self.episodes - self.removed


class Transaction(ABC):
    """Runs statements. A parameter that is a list is one for `among`.

    A write gives no answer, so a database far away can be sent all of them at once, with the
    commit. A read sees every write before it, and so keeps the lock waiting for a round trip.
    """

    def __init__(self, backend: "Backend", cursor: Any) -> None:
        self.backend, self.cursor, self.connection = backend, cursor, cursor.connection
        self.has_written = False
        self.after_commit: list[Callable[[], object]] = []
        self._state: State | None = None
        self._retention: str | None = None
        self._counted: Counter[str] = Counter()

    @property
    def state(self) -> State:
        self._save_counts()
        return self._state or self._take_state(self.rows(READ_STATE))

    @property
    def retention(self) -> str:
        """`state.retention`, which needs no new read after a write."""
        return self._retention or self.state.retention

    def check_format(self) -> None:
        """Refuse a store that a later release has migrated."""
        self._take_state(self.rows(READ_STATE))

    def _take_state(self, rows: list[Row]) -> State:
        name = self.backend.name
        if len(rows) != 1:
            raise FormatError(f"{name} has lost its state row. Restore it from a copy.")
        if rows[0][0] != tables.VERSION:
            raise FormatError(f"{name} has been migrated to format {rows[0][0]}. Upgrade relive.")
        self._state = State(*rows[0])
        self._retention = self._state.retention
        return self._state

    def count(self, **changes: int) -> None:
        """Add to the state's counters."""
        self._counted.update(changes)

    def tick(self, counter: str, times: int = 1) -> range:
        """Advance a counter. The next statement gets its values by adding these to the stored."""
        self._counted[counter] += times
        return range(self._counted[counter] - times + 1, self._counted[counter] + 1)

    def _save_counts(self) -> None:
        if any(self._counted.values()):
            self._before_write()
            counted, self._counted = self._counted, Counter()
            self.run(_COUNT, **_UNCOUNTED | counted)

    def _before_write(self) -> None:
        if not self.has_written:
            self.lock()
            self.has_written = True
            self.count(writes=1)
        self._state = None

    def _bound(self, statement: Statement, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        single, values = "", dict(values)
        for name, value in values.items():
            if type(value) is list:
                if len(value) == 1 and not single:  # a third of the cost of a list
                    single, values[name] = name, value[0]
                else:
                    values[name] = self.backend.as_list(value)
        sql, fixed = statement.compiled(self.backend.dialect, single)
        return sql, fixed | values if fixed else values

    def rows(self, statement: Statement, /, **values: Any) -> list[Row]:
        return self.execute(*self._bound(statement, values))

    def column(self, statement: Statement, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **values)]

    def value(self, statement: Statement, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, **values)
        return rows[0][0] if rows else None

    def run(self, statement: Statement, /, **values: Any) -> None:
        self._before_write()
        self._write(*self._bound(statement, values))

    def insert(self, insertion: Insertion, rows: Sequence[Row]) -> None:
        if rows:
            self._before_write()
            self._insert(insertion, rows)

    def repeat(self, condition: Statement, attempts: Sequence[Statement], /, **values: Any) -> None:
        """While `condition` finds a row, run the first of `attempts` that changes one, if any."""
        self._before_write()
        self._save_counts()
        self._repeat(*(self._bound(it, values) for it in (condition, *attempts)))

    def commit(self) -> None:
        self._save_counts()
        self.execute("COMMIT")

    def table_names(self) -> set[str]:
        return {str(name) for (name,) in self.execute(self.backend.list_tables)}

    def create(self, table: sa.Table) -> None:
        self.execute(str(CreateTable(table).compile(dialect=self.backend.dialect)))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            self.create_index(index)
        if table is tables.episodes:
            self.execute(self.backend.create_trigger)

    def create_index(self, index: sa.Index) -> None:
        self.execute(str(CreateIndex(index).compile(dialect=self.backend.dialect)))

    def lock(self) -> None:  # noqa: B027
        """Be the only writer from here on, if this one is not yet."""

    def expect(self, query: Statement, /, **values: Any) -> None:  # noqa: B027
        """Call after a read that the writes rest on: start again unless `query` will find a row."""

    @abstractmethod
    def execute(self, sql: str, values: dict[str, Any] | None = None) -> list[Row]: ...

    @abstractmethod
    def _write(self, sql: str, values: dict[str, Any]) -> None: ...

    @abstractmethod
    def _insert(self, insertion: Insertion, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def _repeat(self, *bound: tuple[str, dict[str, Any]]) -> None: ...


class Backend(ABC):
    """One database's address and ways."""

    name: str  # safe to show: never holds a password
    url: str | None  # reopens the same database; None for one in memory
    dialect: Dialect
    driver_error: tuple[type[Exception], ...]
    list_tables: str
    create_trigger: str
    is_remote: bool

    @abstractmethod
    def connect(self) -> Any:
        """A connection that begins no transaction by itself, and has changed nothing."""

    @abstractmethod
    def begin(self, connection: Any, mode: Mode) -> Transaction: ...

    @abstractmethod
    def roll_back(self, connection: Any, cause: BaseException) -> None:
        """Leave the connection fit for the next call, or closed."""

    def after_write(self, connection: Any) -> None:  # noqa: B027
        """Tidy up after a write, whether or not it was committed."""

    def adopt(self, connection: Any) -> None:  # noqa: B027
        """Make the lasting settings, once the database is known to be empty or a store."""

    def file_problems(self, cursor: Any) -> list[str]:
        return []

    @abstractmethod
    def as_list(self, values: list[Any]) -> Any:
        """`values` as the parameter that `among` takes."""

    @abstractmethod
    def patience(self, error: Exception, connection: Any) -> float:
        """For how many seconds it is worth trying again after `error`."""

    @abstractmethod
    def explain(self, error: Exception) -> ReliveError: ...
