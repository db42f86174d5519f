"""Exact draws without replacement, without listing what is drawn from.

Each item owns one ticket in a range of numbers. Tickets are drawn blind and checked in SQL, and a
hit is kept with a chance in proportion to its weight. That costs about the same in a store of any
size. Where hits are too rare for it to pay, the items are listed after all.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.fields import VERSION
from relive.episodes.filters.selection import Selection

Item = TypeVar("Item", bound=Hashable)
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# What one ticket costs to check, in index entries scanned, and in distinct values walked.
_ENTRIES_PER_TICKET = 16
_TICKETS_PER_VALUE = 2
_MAX_ROUND = 50_000


class Urn(ABC, Generic[Item]):
    """Items with weights, reachable blind or by a list."""

    rng: np.random.Generator

    @abstractmethod
    def prepare(self, tickets: int) -> float:
        """Look for a better way in, at about the cost of so many tickets.

        Returns what `listing` would now cost, in tickets.
        """

    @abstractmethod
    def try_tickets(self, count: int) -> list[Item]:
        """The winners among `count` tickets: independent draws, each in proportion to weight."""

    @abstractmethod
    def listing(self) -> tuple[Sequence[Item], Floats | None]:
        """Every item, and the base-2 logarithms of their weights unless all are equal."""

    def draw(self, wanted: int) -> Iterator[Item]:
        """Every item of positive weight in random order, cheaply for the first `wanted`."""
        seen: set[Item] = set()
        tickets, spent = min(2 * wanted + 8, _MAX_ROUND), 0
        while self.prepare(spent + tickets) > spent + tickets:
            before = len(seen)
            for item in self.try_tickets(tickets):
                if item not in seen:
                    seen.add(item)
                    yield item
            spent += tickets
            missing = wanted - len(seen) if len(seen) < wanted else len(seen)
            expected = tickets * (missing + math.sqrt(missing)) / (len(seen) - before + 0.5)
            tickets = int(min(expected + 8, 4 * spent, _MAX_ROUND))
        items, log_weights = self.listing()
        for index in shuffled(self.rng, len(items), log_weights):
            if items[index] not in seen:
                yield items[index]


def shuffled(rng: np.random.Generator, count: int, log_weights: Floats | None) -> Ints:
    """The order of successive weighted draws, by the Gumbel trick, which cannot underflow."""
    if log_weights is None:
        return rng.permutation(count)
    (positive,) = np.nonzero(log_weights > -np.inf)
    relative = log_weights[positive] - log_weights.max(initial=-np.inf)
    scores = relative * math.log(2) + rng.gumbel(size=len(positive))
    return positive[np.argsort(-scores)]


def log2(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log2(np.where(np.isnan(weights), 0.0, weights))


class Decay:
    """Halves a weight for each `half_life` versions behind the newest; no version counts as it."""

    def __init__(self, selection: Selection, half_life: float) -> None:
        self.half_life = half_life
        self.newest = indexes.newest_version(selection.tx)

    def ages(self, versions: Sequence[int | None]) -> Ints:
        return np.array([0 if v is None else self.newest - v for v in versions], dtype=np.int64)

    def log_weights(self, versions: Sequence[int | None]) -> Floats:
        return -self.ages(versions) / self.half_life


class Tickets:
    """Where to draw `seq` numbers so that every match of a selection has its due chance.

    Under a decay the span is cut into bands of one version each, and a last one for all older
    versions. A band gets tickets in proportion to its length and to the most that an episode in
    it can weigh, and its tickets count only for episodes of its own ages.
    """

    def __init__(self, selection: Selection, decay: Decay | None = None) -> None:
        self._selection, self._decay = selection, decay
        self._effort = 0
        self._pool: Ints | None = None
        self._pooled: Any = None
        self._runs: list[indexes.Run] = []
        self._bands: Ints | None = None  # rows of first, last + 1, youngest age, oldest age
        self._band_mass = np.zeros(0)
        self._walked_all = False

    @property
    def mass(self) -> float:
        """Tickets needed, on average, to draw one given episode of full weight."""
        flat = self._selection.size if self._selection.index else len(self._selection.span)
        return flat if self._bands is None else min(flat, float(self._band_mass.sum()))

    def prepare(self, tickets: int) -> None:
        """Tighten, for about the cost of `tickets`. The first round tries its luck on the span."""
        selection = self._selection
        if selection.size <= tickets or tickets < 4 * self._effort:
            return
        selection.narrow_span(max(16, tickets // _TICKETS_PER_VALUE))
        if self._effort:
            selection.choose_index(min(tickets * _ENTRIES_PER_TICKET, len(selection.span) // 2))
        if self._decay is not None:
            self._cut_bands(self._decay, max(16, tickets // _TICKETS_PER_VALUE))
        self._effort = tickets

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Ints, Ints | None]:
        """Tickets, and for each the youngest and the oldest age that it counts for, if limited."""
        selection = self._selection
        if self._bands is not None and self.mass == self._band_mass.sum():
            chosen = rng.choice(len(self._bands), count, p=self._band_mass / self.mass)
            bands = self._bands[chosen]
            return rng.integers(bands[:, 0], bands[:, 1]), bands[:, 2:]
        if selection.index is None:
            return rng.integers(selection.span.start, selection.span.stop, count), None
        if self._pool is None or self._pooled != selection.index:
            self._pool = indexes.listed(selection.tx, selection.index, selection.values)
            self._pooled = selection.index
        return self._pool[rng.integers(0, len(self._pool), count if len(self._pool) else 0)], None

    def log_chances(self, versions: Sequence[int | None], bands: Ints | None) -> Floats:
        """For hits with these versions, drawn for these ages, the log chance of being kept."""
        assert self._decay is not None
        ages = self._decay.ages(versions)
        if bands is None:
            return -ages / self._decay.half_life
        youngest, oldest = bands.T
        belongs = (youngest <= ages) & (ages <= oldest)
        return np.where(belongs, (youngest - ages) / self._decay.half_life, -np.inf)

    def _cut_bands(self, decay: Decay, limit: int) -> None:
        tx, span = self._selection.tx, self._selection.span
        tail_is_light = self._bands is not None and self._band_mass[-1] < 0.2 * self.mass
        if not self._walked_all and not tail_is_light:
            high = self._runs[-1].value if self._runs else MAX_INTEGER
            found = indexes.runs(tx, VERSION, -MAX_INTEGER, high, limit)
            self._runs += found
            self._walked_all = len(found) < limit
        if not self._runs:
            return
        rows = [[first, last + 1, *[decay.newest - value] * 2] for value, first, last in self._runs]
        if (unversioned := indexes.null_run(tx, "version")) is not None:
            rows[0][:2] = min(rows[0][0], unversioned.first), max(rows[0][1], unversioned.last + 1)
        if not self._walked_all:
            rows.append([span.start, span.stop, rows[-1][3] + 1, 2 * MAX_INTEGER - 1])
        bands = np.array(rows, dtype=np.int64)
        bands[:, :2] = bands[:, :2].clip(span.start, span.stop)
        mass = (bands[:, 1] - bands[:, 0]) * np.exp2(-bands[:, 2] / decay.half_life)
        self._bands, self._band_mass = (bands, mass) if mass.sum() > 1e-200 else (None, mass)


def hits(tickets: Ints, rows: Sequence[tuple[Any, ...]]) -> tuple[list[int], list[tuple[Any, ...]]]:
    """The places of the tickets that a row starts with, and those rows, in the order drawn."""
    found = {row[0]: row for row in rows}
    drawn = tickets.tolist()
    places = [place for place, ticket in enumerate(drawn) if ticket in found]
    return places, [found[drawn[place]] for place in places]


def kept(rng: np.random.Generator, items: Sequence[Item], log_chances: Floats) -> list[Item]:
    lucky = rng.random(len(items)) < np.exp2(log_chances)
    return [item for item, keep in zip(items, lucky, strict=True) if keep]
