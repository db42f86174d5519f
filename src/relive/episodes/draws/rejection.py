"""Exact draws without replacement, by rejection sampling.

Each item owns one number in a range. Candidates are drawn blind and checked in SQL, and a hit is
kept with a chance in proportion to its weight. That costs about the same in a store of any size.
Where hits are too rare for it to pay, the items are listed after all.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.fields import VERSION
from relive.episodes.filters.scan import Ints
from relive.episodes.filters.selection import Selection

Floats = NDArray[np.float64]
Weighted = tuple[list[int], Floats | None]
"""Items in order, and the base-2 logarithms of their weights unless all are equal."""

# What one candidate costs to check, in index entries scanned, and in distinct values walked.
_ENTRIES_PER_CANDIDATE = 16
_CANDIDATES_PER_VALUE = 2
_MAX_ROUND = 50_000


class Population(ABC):
    """Numbered items with weights, reachable blind or by a list. No weight exceeds `bound`."""

    bound: float

    def __init__(
        self, selection: Selection, rng: np.random.Generator, decay: "Decay | None"
    ) -> None:
        self.selection, self.rng, self.decay = selection, rng, decay
        self._effort = 0

    @abstractmethod
    def cost_of_listing(self) -> float:
        """In candidates checked."""

    @abstractmethod
    def blind(self, candidates: int) -> Ints:
        """So many uniform draws from some numbers that include every item."""

    @abstractmethod
    def hits(self, drawn: Ints, first: int) -> Weighted:
        """The items among `drawn`. Episodes whose `seq` is below `first` may be passed over."""

    @abstractmethod
    def listing(self) -> Weighted:
        """Every item."""

    def draw(self, wanted: int) -> Iterator[int]:
        """Every item of positive weight in random order, cheaply for the first `wanted`."""
        seen: set[int] = set()
        candidates, spent = min(2 * wanted + 8, _MAX_ROUND), 0
        while self._rejection_pays(spent + candidates):
            before = len(seen)
            for item in self._accepted(candidates):
                if item not in seen:
                    seen.add(item)
                    yield item
            spent += candidates
            missing = wanted - len(seen) if len(seen) < wanted else len(seen)
            expected = candidates * (missing + math.sqrt(missing)) / (len(seen) - before + 0.5)
            candidates = int(min(expected + 8, 4 * spent, _MAX_ROUND))
        items, log_weights = self.listing()
        for index in shuffled(self.rng, len(items), log_weights):
            if items[index] not in seen:
                yield items[index]

    def _rejection_pays(self, candidates: int) -> bool:
        """Narrows the selection first, for about the same cost. The first round uses no index."""
        selection = self.selection
        if self.cost_of_listing() and selection.size > candidates >= 4 * self._effort:
            selection.narrow_span(max(16, candidates // _CANDIDATES_PER_VALUE))
            if self._effort:
                entries = candidates * _ENTRIES_PER_CANDIDATE
                selection.choose_index(min(entries, len(selection.span) // 2))
            self._effort = candidates
        return self.cost_of_listing() > candidates

    def _accepted(self, candidates: int) -> list[int]:
        """Those kept of so many candidates: independent draws, each in proportion to weight."""
        drawn, luck, first = self.blind(candidates), None, 0
        if self.decay and len(drawn):
            luck = self.rng.random(len(drawn))
            first = self.decay.first_to_beat(luck)
        found, log_weights = self.hits(drawn, first)
        is_hit = np.isin(drawn, found)
        hits = drawn[is_hit]
        if log_weights is not None:
            luck = self.rng.random(len(hits)) if luck is None else luck[is_hit]
            log_chances = log_weights[np.searchsorted(found, hits)] - math.log2(self.bound)
            hits = hits[luck < np.exp2(log_chances)]
        kept: list[int] = hits.tolist()
        return kept


def shuffled(rng: np.random.Generator, count: int, log_weights: Floats | None) -> Ints:
    """The order of successive weighted draws, by the Gumbel trick, which cannot underflow."""
    if log_weights is None:
        return rng.permutation(count)
    (positive,) = np.nonzero(log_weights > -np.inf)
    relative = log_weights[positive] - log_weights.max(initial=-np.inf)
    scores = relative * math.log(2) + rng.gumbel(size=len(positive))
    return positive[np.argsort(-scores)]


class Decay:
    """Halves a weight for each `half_life` versions behind the newest; no version counts as it."""

    def __init__(self, selection: Selection, half_life: float) -> None:
        self._tx, self._half_life = selection.tx, half_life
        self._newest = indexes.newest_version(self._tx)

    def first_to_beat(self, luck: Floats) -> int:
        """A `seq` before which no weight beats any `luck`, so that SQL need not look there."""
        age, limit = -self._half_life * math.log2(luck.min() or 1e-300), len(luck) // 16
        if not age < MAX_INTEGER or not limit:
            return 0
        oldest = max(self._newest - math.ceil(age), -MAX_INTEGER)
        runs = indexes.runs(self._tx, VERSION, oldest, MAX_INTEGER, limit)
        if len(runs) == limit or self._newest == MAX_INTEGER:
            return 0
        return min([*(run.first for run in runs), *indexes.first_unversioned(self._tx)], default=0)

    def log_weights(self, versions: Sequence[int | None]) -> Floats:
        ages = [0 if version is None else self._newest - version for version in versions]
        return -np.array(ages, np.int64) / self._half_life
