"""How to reach SQLite, and what its errors mean."""

import os
import re
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from sqlalchemy.dialects import sqlite

from relive._warnings import warn
from relive.episodes.database import tables
from relive.episodes.database.backend import Backend, Mode, Row, Transaction
from relive.episodes.database.file_locks import Connection, network_disk
from relive.episodes.database.sql import Insertion
from relive.errors import (
    CapacityError,
    DataWarning,
    FormatError,
    ReadOnlyError,
    ReliveError,
    StorageError,
)

_WAIT = 0.02
_ROWS_PER_INSERT = 16
_LOG_BYTES = 64 * 2**20
_READERS_WAIT = 2.0
_DAMAGE = "no such (column|table)|has no column|Could not decode|unsupported file format"


class SQLite(Backend):
    dialect = sqlite.dialect(paramstyle="named")
    driver_error = (sqlite3.Error, UnicodeDecodeError)  # of a message that quotes a damaged schema
    is_remote = False
    list_tables = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
    create_trigger = (
        "CREATE TRIGGER relive_deleted AFTER DELETE ON relive_episodes BEGIN {} END".format(
            tables.AFTER_DELETING.format(
                gone="(SELECT OLD.group_id AS group_id, OLD.finished AS finished, OLD.success AS "
                "success, OLD.length AS length, OLD.claims AS claims) AS gone",
                seqs="= OLD.seq",
                group_ids="= OLD.group_id",
            )
        )
    )

    def __init__(self, path: Path | None, read_only: bool, durable: bool) -> None:
        if sqlite3.sqlite_version_info < (3, 34):
            raise StorageError(f"A store needs SQLite 3.34 or newer, not {sqlite3.sqlite_version}.")
        self.url = None if path is None else str(path)
        self.name = self.url or ":memory:"
        self._path, self._read_only, self._durable = path, read_only, durable
        self._nameless = ":memory:"
        self._log_limit = _LOG_BYTES

    @classmethod
    def temporary(cls, name: str) -> "SQLite":
        """A private file that is gone when it closes, and that errors call a copy of `name`."""
        backend = cls(None, read_only=False, durable=False)
        backend.name, backend._nameless = f"the temporary copy of {name}", ""
        return backend

    def connect(self) -> Connection:
        # SQLite's own wait backs off until writers starve, so it is kept short, and repeated.
        connection = sqlite3.connect(
            self._uri(),
            uri=True,
            timeout=_WAIT,
            factory=Connection,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            connection.create_function("from_hex", 1, bytes.fromhex, deterministic=True)
            connection.executescript(
                f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'};"
                f"PRAGMA fullfsync = {int(self._durable)};"
                f"PRAGMA query_only = {int(self._read_only)};"
                "PRAGMA secure_delete = FAST;"
                # An add touches a few bytes on each of 30 pages, and the log takes pages whole.
                "PRAGMA page_size = 2048;"
                "PRAGMA temp_store = MEMORY;"
                "PRAGMA cache_size = -65536;"
                "PRAGMA wal_autocheckpoint = 16384;"
                f"PRAGMA journal_size_limit = {_LOG_BYTES};"
            )
            self._protect(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _uri(self) -> str:
        if self._path is None:
            return self._nameless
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
        return f"{uri}?{self._reading_options(self._path)}"

    @staticmethod
    def _reading_options(path: Path) -> str:
        logs = [log for end in ("wal", "journal") if (log := Path(f"{path}-{end}")).exists()]
        if not os.access(path.parent, os.W_OK):
            # A reader cannot make the log's index on a read-only disk, where nobody writes anyway.
            return "mode=ro" if logs else "mode=ro&immutable=1"
        # Only a connection that may write deletes the -wal and -shm files when it is the last to
        # close. It would also move a dead writer's commits into the file, so those rule it out.
        with suppress(FileNotFoundError):
            if any(log.stat().st_size for log in logs):
                return "mode=ro"
        return "mode=rw"

    def adopt(self, connection: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        self._protect(connection)
        if self._path is not None and (kind := network_disk(self._path)):
            warn(
                f"{self.name} is on a network disk ({kind}), where SQLite's locks are not safe: "
                "using it from two machines can damage it. Use a local disk, or PostgreSQL.",
                DataWarning,
            )

    def _protect(self, connection: Connection) -> None:
        connection.execute("PRAGMA schema_version").fetchall()  # opens the log
        if self._path is not None:
            connection.protect(str(self._path.resolve()))

    def begin(self, connection: Connection, mode: Mode) -> Transaction:
        if mode != "read":
            connection.lock_writers_out(_WAIT)
            self._trim_log(connection)
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        return _Direct(self, connection.cursor())

    def _trim_log(self, connection: Connection) -> None:
        """The log starts over only when nobody reads it, so now and then a writer waits."""
        try:
            size = Path(f"{self._path}-wal").stat().st_size if self._path else 0
        except OSError:
            return
        if size <= _LOG_BYTES:
            self._log_limit = _LOG_BYTES
        elif size > self._log_limit:
            self._log_limit = 2 * size  # A reader that takes minutes must not slow every write.
            deadline = time.monotonic() + _READERS_WAIT
            while time.monotonic() < deadline:
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                    break

    def roll_back(self, connection: Connection, cause: BaseException) -> None:
        connection.rollback()

    def after_write(self, connection: Connection) -> None:
        connection.let_writers_in()

    def take_alone(self, connection: Connection) -> None:
        """Keep all other connections out until this one closes. Refuses if there are any."""
        connection.unprotect()
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.OperationalError as error:
            if _sqlite_code(error) != sqlite3.SQLITE_BUSY:
                raise
            raise StorageError(f"{self.name} is in use. Close it, or give another path.") from None

    def file_problems(self, cursor: Any) -> list[str]:
        lines = cursor.execute("PRAGMA integrity_check(20)").fetchall()
        return [f"The file is damaged: {line}" for (line,) in lines if line != "ok"]

    def as_list(self, values: list[Any]) -> str:
        if values and isinstance(values[0], bytes):
            values = [value.hex() for value in values]
        return msgspec.json.encode(values).decode()

    def patience(self, error: Exception, connection: Any) -> float:
        return 600 if _sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL) else 0

    def explain(self, error: Exception) -> ReliveError:
        code = _sqlite_code(error)
        if code == sqlite3.SQLITE_NOTADB:
            return FormatError(f"{self.name} is not a SQLite database. Give another path.")
        if isinstance(error, UnicodeDecodeError):
            return FormatError(f"{self.name} has a damaged schema. Restore it from a copy.")
        if code == sqlite3.SQLITE_CORRUPT or re.search(_DAMAGE, str(error)):
            return FormatError(f"{self.name} is damaged ({error}). Restore it from a copy.")
        if code == sqlite3.SQLITE_FULL:
            return CapacityError(f"The disk that holds {self.name} is full. Free some space.")
        if code == sqlite3.SQLITE_READONLY:
            return ReadOnlyError(f"{self.name} cannot be written. Open it with read_only=True.")
        if code == sqlite3.SQLITE_BUSY:
            return StorageError(f"Another process has held {self.name} for 10 minutes. End it.")
        return StorageError(f"Cannot use {self.name}: {error}. Check the path and the disk.")


class _Direct(Transaction):
    """Runs each statement at once. A write holds the lock from its start."""

    def execute(self, sql: str, values: dict[str, Any] | None = None) -> list[Row]:
        rows: list[Row] = self.cursor.execute(sql, values or ()).fetchall()
        return rows

    def _write(self, sql: str, values: dict[str, Any]) -> None:
        self.cursor.execute(sql, values)

    def _insert(self, insertion: Insertion, rows: Sequence[Row]) -> None:
        # An error rolls the whole transaction back, so a statement needs no journal of its own.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            part = rows[start : start + _ROWS_PER_INSERT]
            sql = insertion.sql(SQLite.dialect, "INSERT OR FAIL", "?", len(part), len(part[0]))
            # The driver binds a bytearray at once, and bytes only after a search for an adapter.
            self.cursor.execute(
                sql, [bytearray(v) if type(v) is bytes else v for row in part for v in row]
            )

    def _repeat(self, *bound: tuple[str, dict[str, Any]]) -> None:
        condition, *attempts = bound
        while self.execute(*condition):
            if not any(self.cursor.execute(*attempt).rowcount for attempt in attempts):
                break


def _sqlite_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
