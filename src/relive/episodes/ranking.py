"""Under `Best`: each finished episode's score, and each stratum's size and worst member."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import (
    Insertion,
    Query,
    Statement,
    among,
    constant,
    param,
    statement,
)
from relive.episodes.database.tables import Bytes, episodes, ranks, strata
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.filters.conditions import value_of
from relive.episodes.filters.fields import field_of
from relive.episodes.rules import Best, settings_from

_this = strata.c.stratum == param("which", Bytes)
_worst = (
    sa.select(ranks.c.score, ranks.c.episode)
    .where(ranks.c.stratum == param("which", Bytes))
    .order_by(ranks.c.score, ranks.c.episode)
    .limit(constant(1))
)
_RESIZE = Statement(
    strata.update()
    .where(_this)
    .values(
        size=strata.c.size + param("change"),
        worst_score=_worst.with_only_columns(ranks.c.score).scalar_subquery(),
        worst_episode=_worst.with_only_columns(ranks.c.episode).scalar_subquery(),
    )
)
_DROP = Statement(strata.delete().where(_this, strata.c.size == constant(0)))
_INSERT_RANKS, _INSERT_STRATA = Insertion(ranks), Insertion(strata, "ON CONFLICT DO NOTHING")
_STRATA = Statement(sa.select(ranks.c.stratum).where(among(ranks.c.episode, param("seqs"))))
_UNRANK = Statement(ranks.delete().where(among(ranks.c.episode, param("seqs"))))
_MOST_CROWDED = Statement(
    sa.select(strata.c.size, strata.c.worst_episode)
    .order_by(strata.c.size.desc(), strata.c.worst_score, strata.c.worst_episode)
    .limit(constant(1))
)
_FINISHED = Statement(sa.select(episodes.c.seq).where(episodes.c.finished == constant(1)))
_CLEAR = [Statement(table.delete()) for table in (ranks, strata)]


@statement
def _standing(by: str, per: str | None) -> Query:
    stratum = sa.null() if per is None else value_of(per, "per", whole=False)
    return sa.select(episodes.c.seq, stratum, value_of(by, "by")).where(
        among(episodes.c.seq, param("seqs")),
        episodes.c.finished + constant(0) == constant(1),
        episodes.c.claims == constant(0),
    )


def _rule(tx: Transaction) -> Best | None:
    rule = settings_from(tx.retention).keep
    return rule if isinstance(rule, Best) else None


def standings(tx: Transaction, seqs: Sequence[int]) -> list[Row]:
    """The rows of `ranks` that those among `seqs` should have which are finished and unclaimed."""
    if (rule := _rule(tx)) is None:
        return []
    by, per = field_of(rule.by), None if rule.per is None else field_of(rule.per)
    rows = tx.rows(
        _standing(by.column, per and per.column),
        seqs=list(seqs),
        by=keys.text(by.name),
        per=keys.text(per.name if per else ""),
    )
    return [(seq, _stratum(value), _score(score)) for seq, value, score in rows]


def _stratum(stored: Any) -> bytes:
    if stored is None:
        return keys.ABSENT
    return stored if type(stored) is bytes else keys.encode(stored)


def _score(stored: Any) -> float:
    score = keys.decode(stored) if isinstance(stored, bytes) else stored
    if score is None or isinstance(score, str) or score != score:
        return -math.inf
    return float(max(-sys.float_info.max, min(score, sys.float_info.max)))


def rank(tx: Transaction, seqs: Sequence[int]) -> None:
    _insert(tx, standings(tx, seqs))


def _insert(tx: Transaction, rows: list[Row]) -> None:
    sizes = Counter(row[1] for row in rows)
    tx.insert(_INSERT_RANKS, rows)
    tx.insert(_INSERT_STRATA, [(stratum, 0) for stratum in sizes])
    for stratum, change in sizes.items():
        tx.run(_RESIZE, which=stratum, change=change)


def unrank(tx: Transaction, seqs: Sequence[int]) -> None:
    if _rule(tx) and (sizes := Counter(tx.column(_STRATA, seqs=list(seqs)))):
        tx.run(_UNRANK, seqs=list(seqs))
        for stratum, change in sizes.items():
            tx.run(_RESIZE, which=stratum, change=-change)
            tx.run(_DROP, which=stratum)


def rebuild(tx: Transaction) -> None:
    for clear in _CLEAR:
        tx.run(clear)
    seqs = tx.column(_FINISHED) if _rule(tx) else []
    for start in range(0, len(seqs), 10_000):
        rank(tx, seqs[start : start + 10_000])


def most_crowded(tx: Transaction) -> tuple[int, int | None]:
    """The size of the largest stratum and its worst episode; of equal strata, the worst of all."""
    rows = tx.rows(_MOST_CROWDED)
    return (rows[0][0], rows[0][1]) if rows else (0, None)


def worst_except(tx: Transaction, spared: int) -> int | None:
    """The episode that `most_crowded` would name if `spared` were the best of all."""
    ((_, stratum, score),) = standings(tx, [spared])

    def rescore(score: float) -> None:
        unrank(tx, [spared])
        _insert(tx, [(spared, stratum, score)])

    rescore(math.inf)
    worst = most_crowded(tx)[1]
    rescore(score)
    return None if worst == spared else worst
