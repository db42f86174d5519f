"""What `order_by` means: names, each descending after a minus, with absent values last."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Query, paged, statement
from relive.episodes.database.tables import episodes
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.conditions import value_of
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import ArgumentError


class Order(NamedTuple):
    terms: tuple[tuple[str, bool], ...]  # a column, or blank for a label; and whether descending
    names: dict[str, bytes]


def order_names(order_by: Any) -> list[str]:
    given = [order_by] if isinstance(order_by, str) else [] if order_by is None else order_by
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise ArgumentError(
            f"order_by must be a name such as '-reward', or a list of them, not {order_by!r:.60}."
        )
    return list(given)


def parse_order(selection: Selection, order_by: Any) -> Order:
    terms, names = [], {}
    for place, name in enumerate(order_names(order_by)):
        source = selection.names.of_episodes(selection.tx, name.removeprefix("-"), "order_by")
        terms.append((source.column, name.startswith("-")))
        names[f"order{place}"] = keys.text(source.name)
    return Order(tuple(terms), names)


@statement
def _in_order(
    plan: Plan, terms: tuple[tuple[str, bool], ...], columns: tuple[str, ...], with_values: bool
) -> Query:
    query = sa.select(*episodes.c[columns]).where(*plan.where())
    for place, (column, descending) in enumerate(terms):
        value = value_of(column, f"order{place}")
        if with_values:
            query = query.add_columns(value)
        term = value.desc() if descending else value.asc()
        query = query.order_by(term.nulls_last() if getattr(value, "nullable", True) else term)
    newest_first = bool(terms) and terms[-1][1]
    return paged(query.order_by(episodes.c.seq.desc() if newest_first else episodes.c.seq))


def in_order(
    selection: Selection,
    order: Order,
    columns: tuple[str, ...],
    limit: int | None = None,
    offset: int = 0,
    *,
    with_values: bool = False,
) -> list[Row]:
    """Those columns of a page of matches. Ties go by arrival, in the last name's direction.

    `with_values` adds to each row the stored values that it was ordered by.
    """
    return selection.tx.rows(
        _in_order(selection.plan, order.terms, columns, with_values),
        **selection.values,
        **order.names,
        limit=MAX_INTEGER if limit is None else limit,
        offset=offset,
    )
