"""What the store needs to know about a kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Dialect

from relive.errors import (
    ReliveError,
)

Row = tuple[Any, ...]

ROWS_PER_INSERT = 16


class Backend(ABC):
    """One database's address and ways."""

    name: str  # safe to show: never holds a password
    url: str | None  # reopens the same database; None for one in memory
    dialect: Dialect
    driver_error: tuple[type[Exception], ...]
    lock_creation: str
    list_tables: str
    can_sift: bool  # whether the planner can be relied on to seek each ticket in a label's index

    @abstractmethod
    def connect(self) -> Any:
        """A connection that begins no transaction by itself, and has changed nothing."""

    @abstractmethod
    def begin(self, connection: Any, writing: bool) -> None: ...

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
    def insert(self, cursor: Any, table: sa.Table, rows: Sequence[Row]) -> None:
        """Insert rows of one width, which fill the table's first columns; the rest are NULL."""

    @abstractmethod
    def patience(self, error: Exception, connection: Any) -> float:
        """For how many seconds it is worth trying again after `error`."""

    @abstractmethod
    def explain(self, error: Exception) -> ReliveError: ...


@cache
def insert_target(table: sa.Table, width: int) -> str:
    return f"{table.name} ({', '.join(table.c.keys()[:width])})"


@cache
def insert_sql(verb: str, table: sa.Table, placeholder: str, rows: int, width: int) -> str:
    row = f"({', '.join([placeholder] * width)})"
    return f"{verb} INTO {insert_target(table, width)} VALUES {', '.join([row] * rows)}"
