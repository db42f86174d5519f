"""Counts, means, pass rates and health, computed in the database."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Expression, Query, Statement, constant, param, statement
from relive.episodes.database.tables import Bytes, Real, episodes, labels
from relive.episodes.encoding import keys
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import ALWAYS, value_of
from relive.episodes.filters.fields import FLAGS, Field
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import ArgumentError, NotEnoughData

func, column = sa.func, episodes.c


class Summary(TypedDict):
    count: int
    success_rate: float | None
    mean_reward: float | None
    mean_length: float | None


def _real(value: Expression) -> Expression:
    return sa.cast(value, Real)


@statement
def _totals(plan: Plan, by: tuple[str, ...]) -> Query:
    values = []
    for place, name in enumerate(by):
        value = value_of(name, f"field{place}")
        if name not in ("", "id") and plan != Plan(ALWAYS, "all"):
            value = value + constant(0)  # sorting the matches beats a walk through the index
        values.append(value.label(f"value{place}"))
    rows = sa.select(*values, column.success, column.reward, column.length)
    row = rows.where(*plan.where()).subquery().c
    shared = list(row)[: len(by)]
    sums = [
        *(func.count(), func.count(row.success), func.sum(row.success)),
        *(func.count(row.reward), func.sum(row.reward), func.sum(_real(row.length))),
    ]
    query = sa.select(*shared, *sums).group_by(*shared)
    return query.order_by(*(value.nulls_last() for value in shared))


def _totals_by(selection: Selection, *fields: Field) -> list[Row]:
    """For each combination of stored values under `fields`: those, then what `_summary` takes."""
    plan, values = selection.in_sql()
    names = {f"field{place}": keys.text(field.name) for place, field in enumerate(fields)}
    return selection.tx.rows(_totals(plan, tuple(it.column for it in fields)), **values, **names)


def _summary(totals: list[Any]) -> Summary:
    count, judged, successes, rewarded, reward, length = totals
    return {
        "count": count,
        "success_rate": successes / judged if judged else None,
        "mean_reward": reward / rewarded if rewarded else None,
        "mean_length": length / count if count else None,
    }


def stats(selection: Selection, by: str | Sequence[str] | None) -> Summary | dict[Any, Summary]:
    if by is None:
        return _summary(list(_totals_by(selection)[0]))
    names = by if isinstance(by, list | tuple) and by else [by]
    fields = [selection.names.of_episodes(selection.tx, name, "by") for name in names]
    merged: dict[Any, list[Any]] = {}
    for row in _totals_by(selection, *fields):
        values, totals = tuple(map(_shown, fields, row)), row[len(fields) :]
        # True and 1 are apart in the store, but one key in a dict.
        sums = merged.setdefault(values if names is by else values[0], [0] * len(totals))
        sums[:] = [old + (new or 0) for old, new in zip(sums, totals, strict=True)]
    return {value: _summary(totals) for value, totals in merged.items()}


def _shown(field: Field, stored: Any) -> Any:
    if stored in (keys.COMPOUND, keys.LIST):
        raise ArgumentError(
            f"by={field.name!r} holds lists or dicts. Name a tag that holds text, numbers or "
            f"bools or, if it is a dict, a key inside it: '{field.name}.key'."
        )
    if isinstance(stored, bytes):
        return keys.decode(stored)
    return bool(stored) if stored is not None and field.column in FLAGS else stored


def pass_rate(selection: Selection, k: int, every: bool) -> float:
    """The mean over tasks of the chance that all of k attempts succeed, or that any does."""
    rates = []
    for _, _, attempts, successes, *_ in _totals_by(selection, Field("label", "task")):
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


def _strata(everything: Selection, field: Field) -> list[int]:
    """How many episodes have each value, or none. A label's index alone tells."""
    if field.column:
        return [row[1] for row in _totals_by(everything, field)]
    counts = [count for (count,) in everything.tx.rows(_HOLDERS, name=keys.text(field.name))]
    without = everything.tx.state.episodes - sum(counts)
    return [*counts, without] if without else counts


def health(everything: Selection, by: str, version: int | None) -> dict[str, float]:
    tx = everything.tx
    size = tx.state.episodes
    field = everything.names.of_episodes(tx, by, "by")
    shares = [count / size for count in _strata(everything, field)]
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
