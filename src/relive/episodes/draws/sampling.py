"""Draws of single episodes: uniform, weighted, decayed by version, and balanced."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Query, statement
from relive.episodes.database.tables import INDEXED, episodes
from relive.episodes.draws import weights
from relive.episodes.draws.rejection import Decay, Population, Weighted, shuffled
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import value_of
from relive.episodes.filters.fields import COLUMNS, FINISHED, FLAGS, LABELS, REALS, Field
from relive.episodes.filters.scan import Ints
from relive.episodes.filters.selection import Plan, Selection

_EPISODES_PER_VALUE = 16  # that a listing visits in the time that an index finds one distinct value
_ENTRIES_PER_EPISODE = 16  # that an index counts in the time that a listing visits one episode


@statement
def _matches(plan: Plan, column: str) -> Query:
    value = value_of(column, "field", whole=False)
    return sa.select(episodes.c.seq, episodes.c.version, value).where(*plan.where())


def _rows(selection: Selection, source: Field, among: Ints | None = None) -> list[Row]:
    """The `seq`, version and stored value under `source` of every match, or of those `among`."""
    plan = selection.plan if among is None else Plan(selection.shape, "seq")
    listed = [] if among is None else np.sort(among).tolist()
    values = selection.values | {"field": keys.text(source.name), "listed": listed}
    return sorted(selection.tx.rows(_matches(plan, source.column), **values))


class Episodes(Population):
    """The `seq` of each match."""

    def __init__(
        self,
        selection: Selection,
        rng: np.random.Generator,
        weight: Field | None = None,
        decay: Decay | None = None,
    ) -> None:
        super().__init__(selection, rng, decay)
        self._weight = weight
        self.bound = weights.upper_bound(selection.tx, weight) if weight else 1.0
        self._indexed: dict[object, Ints | None] = {}
        if self.bound == math.inf:
            selection.for_listing()

    def cost_of_listing(self) -> float:
        return 0 if self.bound == math.inf else self.selection.size / 2

    def blind(self, candidates: int) -> Ints:
        selection = self.selection
        if selection.index not in self._indexed:
            self._indexed[selection.index] = selection.candidates()
        pool = self._indexed[selection.index]
        if pool is None:
            return self.rng.integers(selection.span.start, selection.span.stop, candidates)
        return self.rng.choice(pool, candidates if len(pool) else 0)

    def hits(self, drawn: Ints, first: int) -> Weighted:
        return self._weighted(drawn[drawn >= first])

    def listing(self) -> Weighted:
        return self._weighted(None)

    def _weighted(self, among: Ints | None) -> Weighted:
        rows = _rows(self.selection, self._weight or FINISHED, among)
        log_weights = self.decay.log_weights([row[1] for row in rows]) if self.decay else None
        if self._weight is not None:
            values = weights.as_column(self._weight, [row[2] for row in rows])
            by_name = weights.log_weights_by_name(self._weight.name, values)
            log_weights = by_name if log_weights is None else by_name + log_weights
        return [row[0] for row in rows], log_weights


def sample(
    selection: Selection,
    rng: np.random.Generator,
    count: int,
    balance: str | None,
    weight: weights.Weight,
    half_life: float | None,
) -> list[int]:
    """The `seq` of up to `count` distinct matches, in random order."""
    tx, names = selection.tx, selection.names
    decay = None if half_life is None else Decay(selection, half_life)
    stratify = None if balance is None else names.of_episodes(tx, balance, "balance")
    if callable(weight):
        strata = _listed_strata(selection.for_listing(), rng, stratify, weight, decay)
        return _deal(strata, count, rng)
    source = None if weight is None else weights.field_named(selection, weight)
    if stratify is None:
        return list(islice(Episodes(selection, rng, source, decay).draw(count), count))
    values = _values(selection, stratify)
    share = -(-count // max(1, len(values)))
    parts = (selection.having(stratify, values[place]) for place in rng.permutation(len(values)))
    return _deal((Episodes(it, rng, source, decay).draw(share) for it in parts), count, rng)


def _values(selection: Selection, field: Field) -> list[Any]:
    """The stored values under a name, None among them. Some may have no match."""
    selection.narrow_span(64)
    limit, column = selection.size // _EPISODES_PER_VALUE, field.column
    if not column or (column in INDEXED and column not in REALS):
        numbers = (0, 2) if column in FLAGS else (-MAX_INTEGER, MAX_INTEGER)
        low, high = numbers if column else (b"", keys.ABSENT)
        runs = indexes.runs(selection.tx, field, low, high, limit)
        if len(runs) < limit and all(column or keys.shortened(it.value) is it.value for it in runs):
            values = [run.value for run in runs]
            if not column and _every_episode_has(selection, field):
                return values
            return values + [None] * len(selection.having(field, None).for_listing().rows(limit=1))
    return list(dict.fromkeys(row[1] for row in selection.for_listing().rows(field)))


def _every_episode_has(selection: Selection, label: Field) -> bool:
    """False too where looking at each match costs less than counting the label's holders."""
    total = selection.tx.state.episodes
    is_cheaper = total < selection.size * _ENTRIES_PER_EPISODE
    return is_cheaper and indexes.count_holders(selection.tx, label) == total


def _listed_strata(
    selection: Selection,
    rng: np.random.Generator,
    stratify: Field | None,
    weight: Any,
    decay: Decay | None,
) -> Iterator[Iterator[int]]:
    tx = selection.tx

    def fetch(name: str) -> NDArray[Any]:
        source = weights.field_named(selection, name)
        return weights.as_column(source, [row[1] for row in selection.rows(source)])

    rows = _rows(selection, stratify or FINISHED)
    columns = weights.Columns(
        list(dict.fromkeys([*COLUMNS, *LABELS, *indexes.label_names(tx)])), fetch
    )
    log_weights = weights.log_weights_by_function(weight, columns, len(rows))
    if decay:
        log_weights += decay.log_weights([row[1] for row in rows])
    strata: dict[Any, list[int]] = {}
    for index in shuffled(rng, len(rows), log_weights).tolist():
        seq, _, value = rows[index]
        strata.setdefault(value if stratify else None, []).append(seq)
    members = list(strata.values())
    return (iter(members[index]) for index in rng.permutation(len(members)))


def _deal(strata: Iterator[Iterator[int]], count: int, rng: np.random.Generator) -> list[int]:
    """Take from each stratum in turn, so that what a small one lacks is shared among the rest."""
    chosen: list[int] = []
    while len(chosen) < count:
        giving = []
        for stratum in strata:
            if (seq := next(stratum, None)) is not None:
                chosen.append(seq)
                giving.append(stratum)
                if len(chosen) == count:
                    break
        if not giving:
            break
        strata = iter(giving)
    return [chosen[index] for index in rng.permutation(len(chosen))]
