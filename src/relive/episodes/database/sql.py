"""Statements that are built and compiled once, and the little SQL that the databases spell apart.

Building and dispatching a SQLAlchemy statement costs more than running most of the store's, so a
statement is a function of its shape alone, and every value is a parameter.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ParamSpec, TypeAlias, cast

import sqlalchemy as sa
from sqlalchemy.engine import Dialect
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import replacement_traverse

from relive.episodes.database.tables import Bytes, Int

Expression = sa.ColumnElement[Any]
Query: TypeAlias = "sa.Select[*tuple[Any, ...]]"
Shape = ParamSpec("Shape")


class Statement:
    """A Core statement that remembers its SQL for each dialect."""

    def __init__(self, clause: sa.ClauseElement) -> None:
        self._clause = clause
        self._compiled: dict[tuple[str, str], tuple[str, dict[str, Any]]] = {}

    def compiled(self, dialect: Dialect, single: str = "") -> tuple[str, dict[str, Any]]:
        """The SQL, and the parameters whose values are part of the statement.

        `single` names a parameter of `among` that will be one value instead of a list.
        """
        key = dialect.name, single
        if key not in self._compiled:
            clause = _with_equality(self._clause, single) if single else self._clause
            compiled = clause.compile(dialect=dialect)
            fixed = {name: value for name, value in compiled.params.items() if value is not None}
            self._compiled[key] = str(compiled), fixed
        return self._compiled[key]


class Insertion:
    """Inserts rows that fill a table's first columns, many to a statement.

    `computed` gives a column's SQL, in which `{}` stands for the row's value.
    """

    def __init__(self, table: sa.Table, on_conflict: str = "", **computed: str) -> None:
        self._table, self._on_conflict, self._computed = table, on_conflict, computed
        self.sql = lru_cache(maxsize=64)(self._sql)

    def _sql(self, dialect: Dialect, verb: str, placeholder: str, rows: int, width: int) -> str:
        columns, values = list(self._table.c)[:width], []
        for number, column in enumerate(columns, 1):
            value = f"column{number}"
            if column.nullable:  # PostgreSQL takes a column of NULLs for text
                value = f"CAST({value} AS {column.type.compile(dialect)})"
            values.append(self._computed.get(column.name, "{}").format(value))
        row = f"({', '.join([placeholder] * width)})"
        return (
            f"{verb} INTO {self._table.name} ({', '.join(column.name for column in columns)}) "
            f"SELECT {', '.join(values)} FROM (VALUES {', '.join([row] * rows)}) AS given "
            f"WHERE true {self._on_conflict}"
        )


def _with_equality(clause: Any, name: str) -> Any:
    def replace(element: Any, **_: Any) -> Any:
        if isinstance(element, among):
            value, values = element.clauses
            return value == values if values.key == name else None
        return None

    return replacement_traverse(clause, {}, replace)


def statement(build: Callable[Shape, sa.ClauseElement]) -> Callable[Shape, Statement]:
    """Cache what `build` makes by its arguments, which must be hashable."""

    @lru_cache(maxsize=256)
    def cached(*args: Any, **kwargs: Any) -> Statement:
        return Statement(build(*args, **kwargs))

    return cast(Callable[Shape, Statement], cached)


def param(name: str, kind: Any = Int) -> Expression:
    return sa.bindparam(name, None, type_=kind)


def constant(value: int) -> Expression:
    return sa.literal_column(str(value), Int)


def limited(query: Query) -> Query:
    return query.limit(param("limit"))


def paged(query: Query) -> Query:
    return limited(query).offset(param("offset"))


def exists(query: Query, table: Any) -> Expression:
    """Whether `query`, a subquery over `table`, has a row."""
    # As a value, not as EXISTS, which PostgreSQL may turn into a join over the whole table.
    return query.limit(constant(1)).correlate_except(table).scalar_subquery().is_not(None)


def unindexed(condition: Expression) -> Expression:
    """`condition` in a form for which no planner will pick an index."""
    return sa.case((condition, constant(1)), else_=constant(0)) == constant(1)


class among(FunctionElement[bool]):
    """`among(value, param(name, kind))`: whether the value is in a parameter that is a list."""

    inherit_cache = True


class position(FunctionElement[int]):
    """`position(haystack, needle)`: where the needle's bytes start, counting from 1, else 0."""

    type = Int
    inherit_cache = True


class spaced(FunctionElement[str]):
    """`spaced(number)`: an aggregate that writes numbers as one text, with spaces between."""

    inherit_cache = True


@compiles(spaced, "sqlite")
def _spaced_on_sqlite(element: spaced, compiler: Any, **options: Any) -> str:
    return f"group_concat({compiler.process(element.clauses, **options)}, ' ')"


@compiles(spaced, "postgresql")
def _spaced_on_postgresql(element: spaced, compiler: Any, **options: Any) -> str:
    return f"string_agg({compiler.process(element.clauses, **options)}::text, ' ')"


@compiles(among, "sqlite")
def _among_on_sqlite(element: among, compiler: Any, **options: Any) -> str:
    value, values = element.clauses
    item = "from_hex(value)" if isinstance(values.type, type(Bytes)) else "value"
    left, right = (compiler.process(part, **options) for part in (value, values))
    return f"{left} IN (SELECT {item} FROM json_each({right}))"


@compiles(among, "postgresql")
def _among_on_postgresql(element: among, compiler: Any, **options: Any) -> str:
    value, values = element.clauses
    array = sa.cast(sa.bindparam(values.key, None), sa.ARRAY(values.type))
    return f"{compiler.process(value, **options)} = ANY({compiler.process(array, **options)})"


@compiles(position, "sqlite")
def _position_on_sqlite(element: position, compiler: Any, **options: Any) -> str:
    return f"instr({compiler.process(element.clauses, **options)})"


@compiles(position, "postgresql")
def _position_on_postgresql(element: position, compiler: Any, **options: Any) -> str:
    haystack, needle = (compiler.process(part, **options) for part in element.clauses)
    return f"position({needle} IN {haystack})"
