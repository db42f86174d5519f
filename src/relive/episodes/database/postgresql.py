"""How to reach PostgreSQL in few round trips, and what its errors mean.

Nothing is set or prepared for longer than a transaction, since a pooler such as PgBouncer gives
the connection to other programs in between.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import sqlalchemy as sa

from relive._extras import require
from relive.episodes.database import tables
from relive.episodes.database.backend import READ_STATE, Backend, Conflict, Mode, Row, Transaction
from relive.episodes.database.sql import Insertion, Statement, constant, param
from relive.errors import CapacityError, FormatError, ReadOnlyError, ReliveError, StorageError

SILENCE_SECONDS = 45  # after which the server ends a transaction, and frees what it holds
_SETTINGS = {
    "jit": "off",
    "enable_seqscan": "off",  # The trigger's plans are kept from when the tables were small.
    "extra_float_digits": "3",
    "lock_timeout": "0",
}
_CONNECTING = {
    **{"connect_timeout": 10, "client_encoding": "utf8"},
    **{"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 5},
}
_SEARCH_PATH = re.compile(r"(?:-c\s*|--)search_path=([^\s\\]+)(?!\S)")
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('relive ' || current_schema()))"
_SAME_SETTINGS = Statement(
    sa.select(tables.state.c.format).where(
        tables.state.c.format == constant(tables.VERSION),
        tables.state.c.retention == param("retention", sa.Text()),
    )
)
_ROWS_PER_INSERT = 1024
_MESSAGE_CHARACTERS = 2**25
_DEADLOCK = "40P01"
_ERRORS: dict[str, type[ReliveError]] = {
    **{"53100": CapacityError, "25006": ReadOnlyError},
    **{"42P01": FormatError, "42703": FormatError},  # a table or a column is missing
    **{"40001": Conflict, "23505": Conflict},  # a row has changed, or a key was taken meanwhile
}


class PostgreSQL(Backend):
    is_remote = True
    list_tables = (
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') "
        "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
    )
    create_trigger = """
        CREATE OR REPLACE FUNCTION relive_deleted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF EXISTS (SELECT FROM gone) THEN {} END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER relive_deleted AFTER DELETE ON relive_episodes
        REFERENCING OLD TABLE AS gone EXECUTE FUNCTION relive_deleted()
    """.format(
        tables.AFTER_DELETING.format(
            gone="gone",
            seqs="= ANY(ARRAY(SELECT seq FROM gone))",
            group_ids="= ANY(ARRAY(SELECT group_id FROM gone))",
        )
    )

    def __init__(self, url: sa.URL, durable: bool) -> None:
        self._psycopg = require("psycopg", "postgres")
        self.driver_error = (self._psycopg.Error,)
        self.url = url.render_as_string(hide_password=False)
        secret_options = [name for name in url.query if "password" in name.lower()]
        self.name = url.difference_update_query(secret_options).render_as_string()
        self._secrets = [url.password, *(str(url.query[name]) for name in secret_options)]
        address = url.set(drivername="postgresql+psycopg")
        self.dialect = address.get_dialect()(paramstyle="pyformat")  # type: ignore[call-arg]
        self._options = _CONNECTING | dict(self.dialect.create_connect_args(address)[1])
        settings = _SETTINGS | ({"synchronous_commit": "on"} if durable else {})
        for timeout in ("idle_in_transaction_session_timeout", "tcp_user_timeout"):
            settings[timeout] = f"{SILENCE_SECONDS}s"
        if found := _SEARCH_PATH.fullmatch(str(self._options.get("options", "")).strip()):
            settings["search_path"] = found[1]
            del self._options["options"]  # which PgBouncer would refuse
        quote = self._psycopg.sql.quote
        self.configure = "SELECT " + ", ".join(
            f"set_config('{name}', {quote(value)}, true)" for name, value in settings.items()
        )
        self._reached = False

    def connect(self) -> Any:
        connection = self._psycopg.connect(
            **self._options, autocommit=True, cursor_factory=self._psycopg.ClientCursor
        )
        try:
            self._check_schema(connection)
        except BaseException:
            connection.close()
            raise
        self._reached = True
        return connection

    def _check_schema(self, connection: Any) -> None:
        query = "SELECT current_schema(), current_setting('search_path')"
        cursor = connection.execute(f"{self.configure}; {query}")
        cursor.nextset()
        schema, wanted = cursor.fetchone()
        if schema is None:
            raise StorageError(
                f"{self.name} has no schema {wanted!r} that this user may use. "
                "Make it with CREATE SCHEMA, or correct search_path in the URL."
            )

    def begin(self, connection: Any, mode: Mode) -> Transaction:
        return _Batching(self, connection.cursor(), mode)

    def roll_back(self, connection: Any, cause: BaseException) -> None:
        try:
            if isinstance(cause, Exception):
                connection.rollback()
        finally:
            # Ctrl-C can leave the driver halfway through a message, or holding its own lock.
            if not isinstance(cause, Exception) or connection.pgconn.transaction_status:
                connection.close()

    def as_list(self, values: list[Any]) -> str:
        if values and isinstance(values[0], bytes):
            return "{" + ",".join(f'"\\\\x{value.hex()}"' for value in values) + "}"
        return "{" + msgspec.json.encode(values).decode()[1:-1] + "}"

    def patience(self, error: Exception, connection: Any) -> float:
        lost = connection is None or connection.closed
        return 30 if (self._reached and lost) or getattr(error, "sqlstate", "") == _DEADLOCK else 0

    def explain(self, error: Exception) -> ReliveError:
        reason = " ".join(str(error).split())
        for secret in filter(None, self._secrets):
            reason = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", reason)
        kind = _ERRORS.get(getattr(error, "sqlstate", ""), StorageError)
        return kind(f"Cannot use {self.name}: {reason}")


class _Batching(Transaction):
    """Holds statements back until an answer is needed, and then sends them as one message.

    So an optimistic write that reads first takes the lock, writes and commits without waiting for
    the network in between.
    """

    def __init__(self, backend: PostgreSQL, cursor: Any, mode: Mode) -> None:
        super().__init__(backend, cursor)
        self._locking = ["BEGIN ISOLATION LEVEL READ COMMITTED", backend.configure, _LOCK]
        reading = ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", backend.configure]
        self._is_locked = mode == "locked"
        self._held_back = list(self._locking if self._is_locked else reading)
        self._characters = 0
        self._expected: list[str] = []
        self._wants_state = False

    def check_format(self) -> None:
        if self._is_locked:
            super().check_format()
        else:  # along with the first read, and again by `lock`
            self._wants_state = True

    def execute(self, sql: str, values: dict[str, Any] | None = None) -> list[Row]:
        wants_state, self._wants_state = self._wants_state, False
        first = [READ_STATE.compiled(self.backend.dialect)[0]] if wants_state else []
        message = [*self._held_back, *first, self._inlined(sql, values)]
        self._held_back, self._characters, cursor = [], 0, self.cursor
        cursor.execute(";\n".join(message))
        for place in range(1, len(message)):
            if first and place == len(message) - 1:
                self._take_state(cursor.fetchall())
            cursor.nextset()
        return cursor.fetchall() if cursor.pgresult.nfields else []

    def lock(self) -> None:
        if not self._is_locked:
            self.expect(_SAME_SETTINGS, retention=self.retention)
            self._is_locked, self._state = True, None
            self._held_back += ["COMMIT", *self._locking]
            self._procedure(
                f"IF NOT ({' AND '.join(self._expected)}) THEN RAISE serialization_failure "
                "USING MESSAGE = 'relive will try again: another write came first'; END IF;"
            )

    def expect(self, query: Statement, /, **values: Any) -> None:
        if not self._is_locked:
            self._expected.append(f"EXISTS ({self._inlined(*self._bound(query, values))})")

    def _write(self, sql: str, values: Any) -> None:
        if self._characters > _MESSAGE_CHARACTERS:
            self.execute("SELECT")
        self._held_back.append(self._inlined(sql, values))
        self._characters += len(self._held_back[-1])

    def _insert(self, insertion: Insertion, rows: Sequence[Row]) -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            part = rows[start : start + _ROWS_PER_INSERT]
            sql = insertion.sql(self.backend.dialect, "INSERT", "%s", len(part), len(part[0]))
            self._write(sql, [*chain.from_iterable(part)])

    def _repeat(self, *bound: tuple[str, dict[str, Any]]) -> None:
        condition, *attempts = (self._inlined(*each) for each in bound)
        body = "".join(f"{attempt}; CONTINUE WHEN FOUND; " for attempt in attempts)
        self._procedure(f"WHILE EXISTS ({condition}) LOOP {body}EXIT; END LOOP;")

    def _procedure(self, body: str) -> None:
        self._write("DO %s", [f"BEGIN {body} END"])

    def _inlined(self, sql: str, values: Any) -> str:
        # A message of several statements cannot have parameters, so the driver quotes them.
        return sql if values is None else str(self.cursor.mogrify(sql, values))
