"""Questions that an index answers alone, most at a cost that does not grow with the store."""

from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from relive.episodes.database.sql import (
    Expression,
    Query,
    Statement,
    constant,
    limited,
    param,
    spaced,
    statement,
)
from relive.episodes.database.tables import INDEXED, Bytes, episodes, labels
from relive.episodes.database.tables import step_keys as step_key_table
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.conditions import Test, value_test
from relive.episodes.filters.fields import VERSION, Field


class Run(NamedTuple):
    """One value of a field, with the `seq` of the first and the last episode that has it."""

    value: Any
    first: int
    last: int


def _entries(column: str, name: Expression) -> tuple[Expression, Expression, list[Expression]]:
    """The value, the episode and the fixed conditions of a column's index, or of a label's."""
    if column:
        table = episodes.alias()
        return table.c[column], table.c.seq, []
    table = labels.alias()
    return table.c.key, table.c.episode, [table.c.name == name]


def entries(test: Test) -> Query:
    """The episodes that the index lists for `test`; for one value, those from `first` to `last`."""
    value, seq, where = _entries(test.column, test.param("name"))
    where.append(value.is_(None) if test.operator == "null" else value_test(test, value))
    if test.operator == "equal" and test.column in ("", *INDEXED):
        where.append(seq.between(param("first"), param("last")))
    return sa.select(seq.label("seq")).where(*where).correlate(None)


@statement
def _count(test: Test) -> Query:
    return sa.select(sa.func.count()).select_from(limited(entries(test)).subquery())


@statement
def _joined(test: Test) -> Query:
    return sa.select(spaced(entries(test).subquery().c.seq))


def count(tx: Transaction, test: Test, values: dict[str, Any], limit: int) -> int:
    return int(tx.value(_count(test), **values, limit=limit))


def listed(tx: Transaction, test: Test, values: dict[str, Any]) -> NDArray[np.int64]:
    return numbers(tx.value(_joined(test), **values))


def numbers(joined: str | None) -> NDArray[np.int64]:
    # One string comes out of the driver several times faster than as many rows.
    return np.fromstring(joined or "", dtype=np.int64, sep=" ")


@statement
def _walk(column: str) -> Query:
    name, kind = param("name", Bytes), episodes.c[column].type if column else Bytes

    def below(bound: Expression) -> Expression:
        value, _, where = _entries(column, name)
        query = sa.select(value).where(*where, value >= param("low", kind), value < bound)
        return _first(query.order_by(value.desc()), value)

    def edge(at: Expression, last: bool) -> Expression:
        # An inequality, since with `=` PostgreSQL may prefer to search the whole table by `seq`.
        value, seq, where = _entries(column, name)
        query = sa.select(seq).where(*where, value <= at if last else value >= at)
        return _first(query.order_by(*((value.desc(), seq.desc()) if last else (value, seq))), seq)

    start = sa.select(below(param("high", kind)).label("value"), constant(1).label("depth"))
    walk = start.cte("walk", recursive=True)
    walk = walk.union_all(
        sa.select(below(walk.c.value), walk.c.depth + constant(1)).where(
            walk.c.value.is_not(None), walk.c.depth < param("limit")
        )
    )
    found = sa.select(walk.c.value, edge(walk.c.value, False), edge(walk.c.value, True))
    return found.where(walk.c.value.is_not(None)).order_by(walk.c.depth)


def _first(query: Query, column: Any) -> Expression:
    return query.limit(constant(1)).correlate_except(column.table).scalar_subquery()


def runs(tx: Transaction, field: Field, low: Any, high: Any, limit: int) -> list[Run]:
    """Up to `limit` distinct values in [low, high), from the highest down, by three seeks each."""
    name = keys.text(field.name)
    rows = tx.rows(_walk(field.column), name=name, low=low, high=high, limit=limit)
    return [Run(*row) for row in rows]


@statement
def _extremes(column: str) -> Query:
    value, seq, where = _entries(column, param("name", Bytes))
    if not column:
        where += value >= sa.literal(keys.NUMBER, Bytes), value < sa.literal(keys.BOOL, Bytes)
    query = sa.select(value).where(*where, value.is_not(None))
    return sa.select(*(_first(query.order_by(order), seq) for order in (value, value.desc())))


def extremes(tx: Transaction, field: Field) -> tuple[Any, Any]:
    """The least and the greatest number under a name in the whole store, or two Nones."""
    ((least, greatest),) = tx.rows(_extremes(field.column), name=keys.text(field.name))
    if field.column or least is None:
        return least, greatest
    return keys.decode(least), keys.decode(greatest)


def newest_version(tx: Transaction) -> int:
    return extremes(tx, VERSION)[1] or 0


_FIRST_UNVERSIONED = Statement(
    sa.select(episodes.c.seq)
    .where(episodes.c.version.is_(None))
    .order_by(episodes.c.version, episodes.c.seq)
    .limit(constant(1))
)


def first_unversioned(tx: Transaction) -> list[int]:
    return tx.column(_FIRST_UNVERSIONED)


def _label_names() -> Query:
    def after(name: Expression) -> Expression:
        label = labels.alias()
        query = sa.select(label.c.name).where(label.c.name > name).order_by(label.c.name)
        return _first(query, label.c.name)

    least = _first(sa.select(labels.c.name).order_by(labels.c.name), labels.c.name)
    walk = sa.select(least.label("name")).cte("walk", recursive=True)
    walk = walk.union_all(sa.select(after(walk.c.name)).where(walk.c.name.is_not(None)))
    return limited(sa.select(walk.c.name).where(walk.c.name.is_not(None)))


_LABEL_NAMES = Statement(_label_names())
_HOLDERS = Statement(
    limited(
        sa.select(labels.c.episode)
        .where(labels.c.name == param("name", Bytes))
        .where(labels.c.key.between(param("low", Bytes), param("high", Bytes)))
        .order_by(labels.c.key.desc(), labels.c.episode.desc())
    )
)
_HOLDER_COUNT = Statement(sa.select(sa.func.count()).where(labels.c.name == param("name", Bytes)))
_STEP_KEYS = Statement(sa.select(step_key_table.c.name).order_by(step_key_table.c.name))
_STEP_KEY = Statement(
    sa.select(step_key_table).where(step_key_table.c.name == param("name", Bytes))
)


def label_names(tx: Transaction, limit: int = MAX_INTEGER) -> list[str]:
    """The names of the labels that some episode has now, in order, by one seek each."""
    return [keys.decode(name) for name in tx.column(_LABEL_NAMES, limit=limit)]


def step_keys(tx: Transaction) -> list[str]:
    return [keys.decode(name) for name in tx.column(_STEP_KEYS)]


def has_name(tx: Transaction, field: Field) -> bool:
    if field.kind == "step":
        return bool(tx.rows(_STEP_KEY, name=keys.text(field.name)))
    return bool(_holders(tx, field.name, b"", keys.ABSENT, 1))


def count_holders(tx: Transaction, label: Field) -> int:
    return int(tx.value(_HOLDER_COUNT, name=keys.text(label.name)))


def list_holders(tx: Transaction, tag: str, limit: int) -> list[int]:
    """The newest episodes that have a list under `tag`."""
    return _holders(tx, tag, keys.LIST, keys.LIST, limit)


def lists_among(tx: Transaction, tags: list[str]) -> list[str]:
    return [tag for tag in tags if list_holders(tx, tag, 1)]


def holds_containers(tx: Transaction, tag: str) -> bool:
    return bool(_holders(tx, tag, keys.COMPOUND, keys.LIST, 1))


def _holders(tx: Transaction, tag: str, low: bytes, high: bytes, limit: int) -> list[int]:
    return tx.column(_HOLDERS, name=keys.text(tag), low=low, high=high, limit=limit)
