"""How to reach SQLite and PostgreSQL, and what their errors mean."""

import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.engine import Dialect

from relive._extras import require
from relive.errors import (
    ArgumentError,
    CapacityError,
    FormatError,
    ReadOnlyError,
    ReliveError,
    StorageError,
)

Row = tuple[Any, ...]

_ROWS_PER_INSERT = 16


class Backend(ABC):
    """One database's address and ways."""

    name: str  # safe to show: never holds a password
    url: str | None  # reopens the same database; None for one in memory
    dialect: Dialect
    driver_error: type[Exception]
    begin_read: str
    begin_write: str
    lock_creation: str
    list_tables: str
    can_sift: bool  # whether the planner can be relied on to seek each ticket in a label's index

    @abstractmethod
    def connect(self) -> Any:
        """A connection that begins no transaction by itself, and has changed nothing."""

    def adopt(self, connection: Any) -> None:  # noqa: B027
        """Make the lasting settings, once the database is known to be empty or a store."""

    def file_problems(self, cursor: Any) -> list[str]:
        return []

    @abstractmethod
    def as_list(self, values: list[Any]) -> Any:
        """`values` as the parameter that `among` takes."""

    @abstractmethod
    def insert(self, cursor: Any, table: sa.Table, rows: Sequence[Row]) -> None:
        """Insert rows of one width, which fill the table's first columns; the rest are NULL."""

    @abstractmethod
    def patience(self, error: Exception, connection: Any) -> float:
        """For how many seconds it is worth trying again after `error`."""

    @abstractmethod
    def explain(self, error: Exception) -> ReliveError: ...


def backend_for(url: Any, *, read_only: bool, durable: bool) -> Backend:
    if isinstance(url, os.PathLike):
        url = os.fspath(url)
    elif isinstance(url, sa.URL) or (isinstance(url, str) and "://" in url):
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            parsed = None
        # Raised outside the handler, whose exception would show the URL and its password.
        if parsed is None or "@" in (parsed.host or ""):
            raise ArgumentError(
                "The URL cannot be parsed. Write it as postgresql://user:password@host:port/name, "
                "with special characters in the password percent-encoded."
            )
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            return PostgreSQL(parsed, read_only, durable)
        if parsed.get_backend_name() != "sqlite":
            raise ArgumentError(
                f"A store cannot live in {parsed.get_backend_name()}. Use SQLite or PostgreSQL."
            )
        if parsed.host or parsed.port or parsed.username:
            raise ArgumentError(
                "A SQLite URL has no host. Write sqlite:///runs.db, with three slashes."
            )
        if parsed.query:
            raise ArgumentError("A SQLite URL takes no options. Use read_only= and durable=.")
        url = parsed.database or None
    if url is not None and (not isinstance(url, str) or not url or "\0" in url):
        raise ArgumentError("url must be a file's path, a database's URL, or None for memory.")
    if url is not None and re.search(r"^postgres\S*:|\bpassword\s*=", url):
        raise ArgumentError("Write PostgreSQL's address as postgresql://user:password@host/name.")
    path = None if url in (None, ":memory:") else Path(url).expanduser().absolute()
    return SQLite(path, read_only, durable)


@cache
def _target(table: sa.Table, width: int) -> str:
    return f"{table.name} ({', '.join(table.c.keys()[:width])})"


@cache
def _insert_sql(verb: str, table: sa.Table, placeholder: str, rows: int, width: int) -> str:
    row = f"({', '.join([placeholder] * width)})"
    return f"{verb} INTO {_target(table, width)} VALUES {', '.join([row] * rows)}"


class SQLite(Backend):
    dialect = sqlite.dialect(paramstyle="named")
    driver_error = sqlite3.Error
    begin_read = "BEGIN"
    begin_write = "BEGIN IMMEDIATE"
    lock_creation = "SELECT 1"  # BEGIN IMMEDIATE has locked it already
    list_tables = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
    can_sift = True

    def __init__(self, path: Path | None, read_only: bool, durable: bool) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StorageError(f"A store needs SQLite 3.35 or newer, not {sqlite3.sqlite_version}.")
        self.url = None if path is None else str(path)
        self.name = self.url or ":memory:"
        self._path, self._read_only, self._durable = path, read_only, durable

    def connect(self) -> sqlite3.Connection:
        # SQLite's own wait backs off until writers starve, so it is kept short, and repeated.
        connection = sqlite3.connect(
            self._uri(),
            uri=True,
            timeout=0.02,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            connection.create_function("from_hex", 1, bytes.fromhex, deterministic=True)
            connection.executescript(
                f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'};"
                f"PRAGMA fullfsync = {int(self._durable)};"
                "PRAGMA secure_delete = FAST;"
                # An add touches a few bytes on each of 30 pages, and the log takes pages whole.
                "PRAGMA page_size = 2048;"
                "PRAGMA temp_store = MEMORY;"
                "PRAGMA cache_size = -65536;"
                "PRAGMA wal_autocheckpoint = 16384;"
                "PRAGMA journal_size_limit = 67108864;"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _uri(self) -> str:
        if self._path is None:
            return ":memory:"
        if self._path.is_file() and self._path.stat().st_size == 1:  # SQLite would overwrite it
            raise FormatError(f"{self.name} is not a SQLite database. Give another path.")
        uri = f"file:{quote(os.fsencode(self._path))}"
        if not self._read_only:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StorageError(f"Cannot make the folder of {self.name}: {error}") from error
            return uri
        if not self._path.exists():
            raise StorageError(f"There is no store at {self.name}. Check the path.")
        # A reader cannot make the log's index on a read-only disk, where nobody writes anyway.
        sealed = not os.access(self._path.parent, os.W_OK) and not Path(f"{self.url}-wal").exists()
        return f"{uri}?mode=ro&immutable={int(sealed)}"

    def adopt(self, connection: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL").fetchall()

    def file_problems(self, cursor: Any) -> list[str]:
        lines = cursor.execute("PRAGMA integrity_check(20)").fetchall()
        return [f"The file is damaged: {line}" for (line,) in lines if line != "ok"]

    def as_list(self, values: list[Any]) -> str:
        if values and isinstance(values[0], bytes):
            values = [value.hex() for value in values]
        return msgspec.json.encode(values).decode()

    def insert(self, cursor: Any, table: sa.Table, rows: Sequence[Row]) -> None:
        # An error rolls the whole transaction back, so a statement needs no journal of its own.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            part = rows[start : start + _ROWS_PER_INSERT]
            sql = _insert_sql("INSERT OR FAIL", table, "?", len(part), len(part[0]))
            # The driver binds a bytearray at once, and bytes only after a search for an adapter.
            cursor.execute(
                sql, [bytearray(v) if type(v) is bytes else v for row in part for v in row]
            )

    def patience(self, error: Exception, connection: Any) -> float:
        return 600 if _sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL) else 0

    def explain(self, error: Exception) -> ReliveError:
        code = _sqlite_code(error)
        if code == sqlite3.SQLITE_NOTADB:
            return FormatError(f"{self.name} is not a SQLite database. Give another path.")
        if code == sqlite3.SQLITE_CORRUPT:
            return FormatError(f"{self.name} is damaged ({error}). Restore it from a copy.")
        if code == sqlite3.SQLITE_FULL:
            return CapacityError(f"The disk that holds {self.name} is full. Free some space.")
        if code == sqlite3.SQLITE_READONLY:
            return ReadOnlyError(f"{self.name} cannot be written. Open it with read_only=True.")
        if code == sqlite3.SQLITE_BUSY:
            return StorageError(f"Another process has held {self.name} for 10 minutes. End it.")
        return StorageError(f"Cannot use {self.name}: {error}. Check the path and the disk.")


def _sqlite_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class PostgreSQL(Backend):
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_write = "BEGIN ISOLATION LEVEL READ COMMITTED"
    lock_creation = "SELECT pg_advisory_xact_lock(hashtext('relive ' || current_schema()))"
    list_tables = (
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') "
        "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
    )
    can_sift = False

    def __init__(self, url: sa.URL, read_only: bool, durable: bool) -> None:
        self._psycopg = require("psycopg", "postgres")
        self.driver_error = self._psycopg.Error
        self.url = url.render_as_string(hide_password=False)
        secret_options = [name for name in url.query if "password" in name.lower()]
        self.name = url.difference_update_query(secret_options).render_as_string()
        self._secrets = [url.password, *(str(url.query[name]) for name in secret_options)]
        self._address = url.set(drivername="postgresql+psycopg")
        self.dialect = self._address.get_dialect()(paramstyle="pyformat")  # type: ignore[call-arg]
        self._durable = durable
        self._reached = False

    def connect(self) -> Any:
        _, options = self.dialect.create_connect_args(self._address)
        options = {"connect_timeout": 10, "client_encoding": "utf8", **options}
        connection = self._psycopg.connect(**options, autocommit=True)
        # Plans are kept from when the tables were small, so scans must never look cheap.
        connection.execute("SET jit = off; SET enable_seqscan = off")
        if self._durable:
            connection.execute("SET synchronous_commit = on")
        self._reached = True
        return connection

    def as_list(self, values: list[Any]) -> str:
        if values and isinstance(values[0], bytes):
            return "{" + ",".join(f'"\\\\x{value.hex()}"' for value in values) + "}"
        return "{" + msgspec.json.encode(values).decode()[1:-1] + "}"

    def insert(self, cursor: Any, table: sa.Table, rows: Sequence[Row]) -> None:
        width = len(rows[0])
        if len(rows) <= _ROWS_PER_INSERT:
            sql = _insert_sql("INSERT", table, "%s", len(rows), width)
            cursor.execute(sql, [*chain.from_iterable(rows)])
            return
        with cursor.copy(f"COPY {_target(table, width)} FROM STDIN (FORMAT BINARY)") as copy:
            kinds = [column.type.compile(self.dialect).lower() for column in table.c]
            copy.set_types(kinds[:width])
            for row in rows:
                copy.write_row(row)

    def patience(self, error: Exception, connection: Any) -> float:
        lost = connection is None or connection.closed
        return 30 if self._reached and lost else 0

    def explain(self, error: Exception) -> ReliveError:
        reason = " ".join(str(error).split())
        for secret in filter(None, self._secrets):
            reason = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", reason)
        kinds = {"53100": CapacityError, "25006": ReadOnlyError}
        kind = kinds.get(getattr(error, "sqlstate", ""), StorageError)
        return kind(f"Cannot use {self.name}: {reason}")
