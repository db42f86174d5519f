"""How to reach PostgreSQL, and what its errors mean."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import sqlalchemy as sa

from relive._extras import require
from relive.episodes.database.backend import (
    ROWS_PER_INSERT,
    Backend,
    Row,
    insert_sql,
    insert_target,
)
from relive.errors import (
    CapacityError,
    FormatError,
    ReadOnlyError,
    ReliveError,
    StorageError,
)


class PostgreSQL(Backend):
    lock_creation = "SELECT pg_advisory_xact_lock(hashtext('relive ' || current_schema()))"
    list_tables = (
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') "
        "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
    )
    can_sift = False

    def __init__(self, url: sa.URL, durable: bool) -> None:
        self._psycopg = require("psycopg", "postgres")
        self.driver_error = (self._psycopg.Error,)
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
        connection = self._psycopg.connect(**options, autocommit=True, prepare_threshold=None)
        try:
            self._check_schema(connection)
            # Plans are kept from when the tables were small, so scans must never look cheap.
            connection.execute("SET jit = off; SET enable_seqscan = off")
            if self._durable:
                connection.execute("SET synchronous_commit = on")
        except BaseException:
            connection.close()
            raise
        self._reached = True
        return connection

    def begin(self, connection: Any, writing: bool) -> None:
        level = "READ COMMITTED" if writing else "REPEATABLE READ READ ONLY"
        connection.execute(f"BEGIN ISOLATION LEVEL {level}")

    def _check_schema(self, connection: Any) -> None:
        query = "SELECT current_schema(), current_setting('search_path')"
        schema, wanted = connection.execute(query).fetchone()
        if schema is None:
            raise StorageError(
                f"{self.name} has no schema {wanted!r} that this user may use. "
                "Make it with CREATE SCHEMA, or correct search_path in the URL."
            )

    def as_list(self, values: list[Any]) -> str:
        if values and isinstance(values[0], bytes):
            return "{" + ",".join(f'"\\\\x{value.hex()}"' for value in values) + "}"
        return "{" + msgspec.json.encode(values).decode()[1:-1] + "}"

    def insert(self, cursor: Any, table: sa.Table, rows: Sequence[Row]) -> None:
        width = len(rows[0])
        if len(rows) <= ROWS_PER_INSERT:
            sql = insert_sql("INSERT", table, "%s", len(rows), width)
            cursor.execute(sql, [*chain.from_iterable(rows)])
            return
        with cursor.copy(f"COPY {insert_target(table, width)} FROM STDIN (FORMAT BINARY)") as copy:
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
        kinds: dict[str, type[ReliveError]] = {"53100": CapacityError, "25006": ReadOnlyError}
        kinds |= {"42P01": FormatError, "42703": FormatError}  # a table or a column is missing
        kind = kinds.get(getattr(error, "sqlstate", ""), StorageError)
        return kind(f"Cannot use {self.name}: {reason}")
