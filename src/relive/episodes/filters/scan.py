"""Runs the evaluator over stored episodes, and remembers what it said of each.

A transaction decodes a few hundred episodes at most. Where it needs more it gives up, those are
scanned a page at a time with no lock held, and it starts again. A verdict is filed under a stamp,
the episode's `seq` and revision in one number, so it never applies to an episode that has changed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from relive.episodes.database import fetching
from relive.episodes.database.transactions import Database, Transaction
from relive.episodes.filters.evaluator import predicate
from relive.episodes.filters.expressions import Filter, comparisons

Ints = NDArray[np.int64]

REVISIONS = 2**24  # a stamp is seq * REVISIONS + revision % REVISIONS
_PAGE_BYTES = 4 * 2**20
_MAX_PAGE = 512
_RECENT = 8


class Unscanned(Exception):
    """Ends a transaction that would have to decode too much."""

    def __init__(self, stamps: Ints) -> None:
        self.stamps = stamps


class Verdicts:
    """For one filter, whether each episode scanned passes; or `by_step`, how many steps do."""

    def __init__(self, where: Filter, by_step: bool) -> None:
        self.holds, self.by_step = predicate(where), by_step
        names = [test.names[0] for test in comparisons(where)]
        self._reads_steps = by_step or any(it.startswith(("steps.", "length")) for it in names)
        # Stamps in order, and verdicts. Threads share the pair, so it is replaced, never changed.
        self._known = np.array([np.iinfo(np.int64).max]), np.array([-1])

    def __len__(self) -> int:
        return len(self._known[0])

    def look_up(self, stamps: Ints) -> Ints:
        """The verdicts, with -1 for those not known. A negative stamp has passed in SQL."""
        known, verdicts = self._known
        places = np.searchsorted(known, stamps)
        return np.where(stamps < 0, 1, np.where(known[places] == stamps, verdicts[places], -1))

    def scan(self, read: Callable[..., list[fetching.Packed]], stamps: Ints) -> dict[int, int]:
        """Judge these episodes as they are now. `read` runs a function of a transaction."""
        seqs, start, size = np.unique(stamps // REVISIONS), 0, 8
        found = {}
        while page := seqs[start : start + size].tolist():
            fetched = read(partial(fetching.fetch, seqs=page, steps=self._reads_steps))
            for packed in fetched:
                found[packed.seq * REVISIONS + packed.revision % REVISIONS] = self._judge(packed)
            start += size
            fitting = _PAGE_BYTES * size // (1 + sum(packed.size for packed in fetched))
            size = max(1, min(fitting, 4 * size, _MAX_PAGE))
        known, verdicts = self._known
        new = sorted(found)
        places = np.searchsorted(known, new)
        added = [found[stamp] for stamp in new]
        self._known = np.insert(known, places, new), np.insert(verdicts, places, added)
        return found

    def _judge(self, packed: fetching.Packed) -> int:
        episode = packed.unpack()
        if self.by_step:
            return sum(self.holds(episode, step) for step in episode.steps)
        return self.holds(episode, None)

    def catch_up(self, database: Database, stamps: Ints) -> None:
        for start in range(0, len(stamps), 16 * _MAX_PAGE):
            self.scan(database.read, stamps[start : start + 16 * _MAX_PAGE])


class RecentFilters:
    """The verdicts of a handle's last few filters: the next page or draw scans only what is new."""

    def __init__(self) -> None:
        self._verdicts: dict[object, Verdicts] = {}

    def verdicts(self, tx: Transaction, where: Filter, by_step: bool) -> Verdicts:
        key = tx.backend, repr(where), tuple(test.names for test in comparisons(where)), by_step
        found = self._verdicts.get(key)
        if found is None or len(found) > 2 * tx.state.episodes + _MAX_PAGE:  # mostly out of date
            found = Verdicts(where, by_step)
        others = [item for item in self._verdicts.items() if item[0] != key]
        self._verdicts = dict([*others[1 - _RECENT :], (key, found)])
        return found


class Scan:
    """One transaction's use of some verdicts. It may decode `allowance` episodes itself."""

    def __init__(self, tx: Transaction, verdicts: Verdicts, allowance: int) -> None:
        self._tx, self.verdicts, self._allowance = tx, verdicts, allowance

    def judge(self, stamps: Ints) -> Ints:
        verdicts = self.verdicts.look_up(stamps)
        missing = stamps[verdicts < 0]
        if len(missing) > self._allowance:
            raise Unscanned(missing)
        if len(missing):
            self._allowance -= len(missing)
            found = self.verdicts.scan(lambda work: work(self._tx), missing)
            verdicts[verdicts < 0] = [found[stamp] for stamp in missing.tolist()]
        return verdicts
