"""Keeps each group's counts in step with its members. The trigger does that when one is deleted."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.sql import Insertion, Statement, among, constant, exists, param
from relive.episodes.database.tables import Bytes, episodes, groups
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding.records import Header

# New groups are numbered first, so that ids have no gaps for a draw to fall into.
_COUNT = Insertion(
    groups,
    "ON CONFLICT (digest) DO UPDATE SET "
    + ", ".join(
        f"{name} = relive_groups.{name} + excluded.{name}"
        for name in ("size", "judged", "successes")
    ),
    id="(SELECT coalesce(max(id), 0) FROM relive_groups) + row_number() OVER "
    "(ORDER BY (SELECT 1 FROM relive_groups WHERE digest = column2) IS NOT NULL, {})",
)
_members = sa.select(constant(1)).where(episodes.c.group_id == groups.c.id)
_DROP_EMPTY = Statement(
    groups.delete().where(
        among(groups.c.digest, param("digests", Bytes)), ~exists(_members, episodes)
    )
)


class Move(NamedTuple):
    """An episode with these columns joins its header's group, or with a `sign` of -1 leaves it."""

    header: Header
    columns: Mapping[str, Any]
    sign: int = 1


def count(tx: Transaction, moves: Iterable[Move]) -> None:
    """Apply the moves to the groups, which are made if need be."""
    totals: dict[tuple[bytes, int], list[int]] = {}
    for header, columns, sign in moves:
        total = totals.setdefault((header.group_digest, int(header.grouped)), [0, 0, 0])
        if columns["finished"]:
            total[0] += sign
            if columns["success"] is not None:
                total[1] += sign
                total[2] += sign * columns["success"]
    tx.insert(_COUNT, [(place, *key, *totals[key]) for place, key in enumerate(totals)])


def drop_if_empty(tx: Transaction, digests: set[bytes]) -> None:
    if digests:
        tx.run(_DROP_EMPTY, digests=list(digests))
