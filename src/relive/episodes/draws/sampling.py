"""Draws of single episodes: uniform, weighted, decayed by version, and balanced."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Query, Statement, among, param, statement
from relive.episodes.database.tables import Bytes, episodes, labels
from relive.episodes.draws import weights
from relive.episodes.draws.lottery import Decay, Floats, Tickets, Urn, hits, kept, shuffled
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import value_of
from relive.episodes.filters.fields import COLUMNS, LABELS, Field
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import ArgumentError

_later = labels.alias()
_LAST_OF_THEIR_VALUE = Statement(
    sa.select(labels.c.episode, labels.c.key).where(
        among(labels.c.episode, param("tickets")),
        labels.c.name == param("name", Bytes),
        ~sa.exists().where(
            _later.c.name == labels.c.name,
            _later.c.key == labels.c.key,
            _later.c.episode > labels.c.episode,
            _later.c.episode <= param("last"),
        ),
    )
)


@statement
def _candidates(plan: Plan, column: str, whole: bool = True) -> Query:
    value = value_of(column, "field", whole=whole)
    return sa.select(episodes.c.seq, episodes.c.version, value).where(*plan.where())


def _listed(selection: Selection, source: Field, whole: bool = True) -> list[Row]:
    """The `seq`, version and value under `source` of every match, in order of `seq`."""
    query = _candidates(selection.plan, source.column, whole)
    return sorted(selection.tx.rows(query, **selection.values, field=keys.text(source.name)))


class EpisodeUrn(Urn[int]):
    """The `seq` of each match."""

    def __init__(
        self,
        selection: Selection,
        rng: np.random.Generator,
        weight: Field | None = None,
        decay: Decay | None = None,
    ) -> None:
        self.rng, self._selection = rng, selection
        self._weight, self._decay = weight, decay
        self._source = weight or Field("column", "reward")
        self._bound = weights.upper_bound(selection.tx, weight) if weight else 1.0
        self._tickets = Tickets(selection, decay)
        self.values: dict[int, Any] = {}  # of each episode met: its weight, or else its reward

    def prepare(self, tickets: int) -> float:
        if self._bound == math.inf:
            self._selection.for_listing()
            return 0
        self._tickets.prepare(tickets)
        return self._selection.size / 2

    def try_tickets(self, count: int) -> list[int]:
        selection = self._selection
        tickets, bands = self._tickets.draw(self.rng, count)
        rows = selection.tx.rows(
            _candidates(Plan(selection.shape, "seq"), self._source.column),
            **selection.values,
            field=keys.text(self._source.name),
            listed=np.sort(tickets).tolist(),
        )
        places, rows = hits(tickets, rows)
        seqs = self._note(rows)
        if not rows or not (self._weight or self._decay):
            return seqs
        log_chances = self._log_weights(rows) - math.log2(self._bound)
        if self._decay:
            versions = [row[1] for row in rows]
            log_chances += self._tickets.log_chances(
                versions, None if bands is None else bands[places]
            )
        return kept(self.rng, seqs, log_chances)

    def listing(self) -> tuple[list[int], Floats | None]:
        rows = _listed(self._selection, self._source)
        log_weights = self._log_weights(rows)
        if self._decay:
            log_weights += self._decay.log_weights([row[1] for row in rows])
        return self._note(rows), log_weights if self._weight or self._decay else None

    def _note(self, rows: list[Row]) -> list[int]:
        self.values.update((seq, value) for seq, _, value in rows)
        return [row[0] for row in rows]

    def _log_weights(self, rows: list[Row]) -> Floats:
        if self._weight is None:
            return np.zeros(len(rows))
        values = weights.as_column(self._weight, [row[2] for row in rows])
        return weights.log_weights_by_name(self._weight.name, values)


class _ValueUrn(Urn[Any]):
    """The stored values under a name, None among them. Some may have no matching episode."""

    def __init__(self, selection: Selection, rng: np.random.Generator, source: Field) -> None:
        self.rng, self._selection, self._source = rng, selection, source
        self._found: list[Any] | None = None
        tx = selection.tx
        if source.column:
            self._absent = source.column in ("success", "version") and bool(
                indexes.null_run(tx, source.column)
            )
        else:
            self._absent = bool(Selection(tx, selection.names).having(source, None).rows(limit=1))

    def prepare(self, tickets: int) -> float:
        column = self._source.column
        if column in ("", "success", "version", "uses", "length"):
            low, high = (-MAX_INTEGER, MAX_INTEGER) if column else (b"", keys.ABSENT)
            if column == "success":
                low, high = 0, 2
            limit = 4096 if column else tickets
            runs = indexes.runs(self._selection.tx, self._source, low, high, limit)
            if len(runs) < limit:
                self._found = [run.value for run in runs] + [None] * self._absent
        if self._found is not None or column:
            return 0
        self._selection.choose_index(tickets)
        return self._selection.size / 8

    def try_tickets(self, count: int) -> list[Any]:
        span = self._selection.span
        tickets = self.rng.integers(span.start, span.stop + 1, count)
        rows = self._selection.tx.rows(
            _LAST_OF_THEIR_VALUE,
            tickets=tickets[tickets < span.stop].tolist(),
            name=keys.text(self._source.name),
            last=span.stop - 1,
        )
        return [row[1] for row in hits(tickets, rows + [(span.stop, None)] * self._absent)[1]]

    def listing(self) -> tuple[list[Any], None]:
        if self._found is not None:
            return self._found, None
        rows = _listed(self._selection, self._source, whole=False)
        return list(dict.fromkeys(row[2] for row in rows)), None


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
    else:
        source = None if weight is None else names.of_weight(tx, weight)
        if stratify is None:
            return list(islice(EpisodeUrn(selection, rng, source, decay).draw(count), count))
        strata = _drawn_strata(selection, rng, count, stratify, source, decay)
    return _deal(strata, count, rng)


_WHOLE = Statement(
    sa.select(labels.c.full_key)
    .where(labels.c.name == param("name", Bytes), labels.c.key == param("key", Bytes))
    .limit(sa.literal_column("1"))
)


def _whole(selection: Selection, field: Field, value: Any) -> Any:
    if field.column or keys.shortened(value) is value:
        return value
    return selection.tx.value(_WHOLE, name=keys.text(field.name), key=value)


def _drawn_strata(
    selection: Selection,
    rng: np.random.Generator,
    count: int,
    stratify: Field,
    weight: Field | None,
    decay: Decay | None,
) -> Iterator[Iterator[int]]:
    selection.narrow_span(64)
    values = _ValueUrn(selection, rng, stratify).draw(count)
    first = list(islice(values, count))
    share = -(-count // max(1, len(first)))
    for value in chain(first, values):
        stratum = selection.having(
            stratify, None if value is None else _whole(selection, stratify, value)
        )
        yield EpisodeUrn(stratum, rng, weight, decay).draw(share)


def _listed_strata(
    selection: Selection,
    rng: np.random.Generator,
    stratify: Field | None,
    weight: Any,
    decay: Decay | None,
) -> Iterator[Iterator[int]]:
    tx = selection.tx

    def fetch(name: str) -> NDArray[Any]:
        source = selection.names.of_episodes(tx, name, "A weight function's column")
        if name not in columns:
            raise ArgumentError(f"No episode has had {name!r}. The columns are {list(columns)}.")
        return weights.as_column(source, [row[2] for row in _listed(selection, source)])

    rows = _listed(selection, stratify or Field("column", "finished"), whole=False)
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
