"""Counts, means, pass rates and health, computed in the database."""

import math
from typing import Any

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Expression, Query, Statement, constant, param, statement
from relive.episodes.database.tables import Bytes, Real, episodes, labels
from relive.episodes.encoding import keys
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import FLAGS, value_of
from relive.episodes.filters.names import Source
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import ArgumentError, NotEnoughData

func, column = sa.func, episodes.c


def _real(value: Expression) -> Expression:
    return sa.cast(value, Real)


def _sums(row: Any) -> list[Expression]:
    return [
        *(func.count(), func.count(row.success), func.sum(row.success)),
        *(func.count(row.reward), func.sum(row.reward), func.sum(_real(row.length))),
    ]


@statement
def _totals(plan: Plan, by: str | None) -> Query:
    value = sa.null() if by is None else value_of(by, "field")
    if by not in (None, "", "id") and plan.shape.parts:
        value = value + constant(0)  # sorting the matches beats a walk through the column's index
    rows = sa.select(value.label("value"), column.success, column.reward, column.length)
    row = rows.where(*plan.where()).subquery().c
    if by is None:
        return sa.select(sa.null(), *_sums(row))
    return sa.select(row.value, *_sums(row)).group_by(row.value).order_by(row.value.nulls_last())


@statement
def _totals_of_holders() -> Query:
    """A label's index lists its holders value by value, so they need no sorting."""
    query = sa.select(func.min(labels.c.episode).label("seq"), *_sums(column))
    query = query.join_from(labels, episodes, labels.c.episode == column.seq)
    totals = query.where(labels.c.name == param("field", Bytes)).group_by(labels.c.key).subquery()
    value = value_of("", "field", totals).label("value")
    return sa.select(value, *list(totals.c)[1:]).order_by(value)


def _totals_by(selection: Selection, source: Source | None) -> list[Row]:
    if source and not source.column and not selection.shape.parts:
        rows = selection.tx.rows(_totals_of_holders(), field=keys.text(source.name))
        if sum(row[1] for row in rows) < selection.tx.state.episodes:
            rows += _totals_by(selection.having(source, "null"), None)
        return rows
    query = _totals(selection.for_listing().plan, source and source.column)
    field = keys.text(source.name) if source else b""
    return selection.tx.rows(query, **selection.values, field=field)


def _summary(totals: list[Any]) -> dict[str, Any]:
    count, judged, successes, rewarded, reward, length = totals
    return {
        "count": count,
        "success_rate": successes / judged if judged else None,
        "mean_reward": reward / rewarded if rewarded else None,
        "mean_length": length / count if count else None,
    }


def stats(selection: Selection, by: str | None) -> dict[Any, Any]:
    if by is None:
        return _summary(list(_totals_by(selection, None)[0][1:]))
    source = selection.names.of_episodes(selection.tx, by, "by")
    merged: dict[Any, list[Any]] = {}
    for stored, *totals in _totals_by(selection, source):
        # True and 1 are apart in the store, but one key in a dict.
        sums = merged.setdefault(_shown(source, stored), [0] * len(totals))
        sums[:] = [old + (new or 0) for old, new in zip(sums, totals, strict=True)]
    return {value: _summary(totals) for value, totals in merged.items()}


def _shown(source: Source, stored: Any) -> Any:
    if stored == keys.COMPOUND:
        raise ArgumentError(
            f"by={source.name!r} holds lists or dicts. Name a tag that holds text, numbers or "
            f"bools or, if it is a dict, a key inside it: '{source.name}.key'."
        )
    if isinstance(stored, bytes):
        return keys.decode(stored)
    return bool(stored) if stored is not None and source.column in FLAGS else stored


def pass_rate(selection: Selection, k: int, every: bool) -> float:
    """The mean over tasks of the chance that all of k attempts succeed, or that any does."""
    rates = []
    for _, _, attempts, successes, *_ in _totals_by(selection, Source("label", "task")):
        if attempts >= k:
            alike = successes if every else attempts - successes
            chance = math.comb(alike, k) / math.comb(attempts, k)
            rates.append(chance if every else 1 - chance)
    if not rates:
        raise NotEnoughData(
            f"No task has {k} finished attempts with `success` set among the matching episodes. "
            "Lower k, or give episodes success=True or False."
        )
    return math.fsum(rates) / len(rates)


_behind = _real(param("version")) - _real(column.version)
_MEANS = Statement(
    sa.select(
        func.avg(column.quality),
        func.avg(sa.case((_behind > constant(0), _behind), (_behind.is_not(None), constant(0)))),
        func.count(sa.case((column.uses > constant(0), constant(1)))),
    )
)
_deviation = column.quality - param("mean", Real)
# PostgreSQL raises where a product underflows.
_square = sa.case(
    (func.abs(_deviation) < param("tiny", Real), _deviation - _deviation),
    else_=_deviation * _deviation,
)
_VARIANCE = Statement(sa.select(func.avg(_square)).where(column.quality.is_not(None)))


_HOLDERS = Statement(
    sa.select(func.count()).where(labels.c.name == param("name", Bytes)).group_by(labels.c.key)
)


def _strata(everything: Selection, source: Source) -> list[int]:
    """How many episodes have each value, or none. A label's index alone tells."""
    if source.column:
        return [row[1] for row in _totals_by(everything, source)]
    counts = [count for (count,) in everything.tx.rows(_HOLDERS, name=keys.text(source.name))]
    without = everything.tx.state.episodes - sum(counts)
    return [*counts, without] if without else counts


def health(everything: Selection, by: str, version: int | None) -> dict[str, float]:
    tx = everything.tx
    size = tx.state.episodes
    source = everything.names.of_episodes(tx, by, "by")
    shares = [count / size for count in _strata(everything, source)]
    newest = indexes.newest_version(tx) if version is None else version
    ((quality, staleness, replayed),) = tx.rows(_MEANS, version=newest)
    quality, staleness = quality or 0.0, float(staleness or 0.0)
    entropy = math.fsum(share * math.log(1 / share) for share in shares)
    score = (
        0.5 * quality
        + 0.3 * entropy / math.log(max(2, len(shares)))
        + 0.2 * max(0.0, 1 - staleness / 10)
    )
    return {
        "size": size,
        "mean_quality": quality,
        "quality_variance": tx.value(_VARIANCE, mean=quality, tiny=1e-70) or 0.0,
        "staleness": staleness,
        "strata": len(shares),
        "entropy": entropy,
        "replayed": replayed / size if size else 0.0,
        "turnover": tx.state.evicted / tx.state.added if tx.state.added else 0.0,
        "score": min(1.0, max(0.0, score)) if size else 0.0,
    }
