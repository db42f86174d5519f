"""Batches from the whole buffer.

Each shard returns a few more draws than it is expected to owe, with its total mass at that moment.
Only then are the rows shared out among the shards, so a total is never older than its draws.
"""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._tensors import Array
from relive._trees import leaves
from relive.errors import NotEnoughData
from relive.integrations.ray._handle.outbox import Outbox
from relive.integrations.ray._handle.shards import Calls, Shards
from relive.integrations.ray._messages import Draws, Request
from relive.steps import Batch

MAX_AGE = 1.0
_ROUND_BYTES = 2**24
_SLACK = 1.05


class Prefetch:
    """Batches of one kind, fetched in rounds. The next round travels while this one is used.

    A round grows to `prefetch` batches while they are used quickly, and shrinks when they expire.
    A batch's `weights` are its steps' masses.
    """

    def __init__(
        self, request: Request, shards: Shards, outbox: Outbox, random: np.random.Generator
    ) -> None:
        self._request, self._shards, self._outbox, self._random = request, shards, outbox, random
        self._shares = np.full(shards.spec.shards, 1 / shards.spec.shards)
        self._depth = self._most = 1
        self._pool, self._asked, self._begun = Batch(), -np.inf, -np.inf
        self._rows: list[Array] = []
        self._ahead: tuple[dict[int, Any], float] | None = None

    def next(self) -> Batch:
        self._shards.check_open()
        now = time.monotonic()
        if not self._rows or now - self._asked > MAX_AGE:
            self._refill(now)
        batch: Batch = self._pool[self._rows.pop()]
        return batch

    def expire(self) -> None:
        self._asked, self._ahead = -np.inf, None

    def _refill(self, now: float) -> None:
        brisk = not self._rows and now - self._begun < MAX_AGE / 6
        if brisk:
            self._depth = min(2 * self._depth, self._most)
        elif self._rows or now - self._begun > MAX_AGE / 2:
            self._depth = max(1, self._depth // 2)
        steady = now - self._begun < MAX_AGE / 2
        ahead, self._ahead, self._rows = self._ahead, None, []
        if ahead is not None and now - ahead[1] < MAX_AGE:
            self._asked = ahead[1]
            self._mix(self._shards.collect(ahead[0]))
        if not self._rows:
            self._fetch_now()
        self._begun = time.monotonic()
        if steady and self._shards.spec.prefetch:
            self._outbox.post()
            calls = self._calls(self._shares)
            calls = {shard: calls[shard] for shard in self._shards.up()}
            self._ahead = self._shards.send("draw", calls), self._begun

    def _fetch_now(self) -> None:
        self._outbox.settle()
        # The totals that one try reveals guide the next. The last asks each shard for everything.
        for guess in (True, True, False):
            self._asked = time.monotonic()
            shares = self._shares if guess else np.ones_like(self._shares)
            replies = self._shards.ask_any("draw", self._calls(shares))
            if not any(replies.values()):
                raise _nothing_eligible(self._request, self._shards)
            self._mix(replies)
            if self._rows:
                return

    def _calls(self, shares: Array) -> Calls:
        counts = np.minimum(shares * _SLACK, 1) * self._depth * self._request.size
        return {shard: (self._request, int(n) + 3, True) for shard, n in enumerate(counts)}

    def _mix(self, replies: Mapping[int, Draws | None]) -> None:
        """Make as many batches as the draws allow, which may be none."""
        parts, size = _in_play(replies), self._request.size
        if not parts:
            return
        totals = np.array([part.total for part in parts.values()])
        sizes = np.array([part.batch.size for part in parts.values()])
        shares = totals / totals.sum()
        self._shares[:] = 0
        self._shares[list(parts)] = shares
        # How many batches are made must not depend on the random split, or that would bias it.
        batches = int(1 / (shares / (sizes - 1)).max()) // size
        if not (batches := min(batches, self._depth)):
            return
        owed = _systematic(shares, batches * size, self._random)
        starts = sizes.cumsum() - sizes
        rows = np.concatenate([np.arange(a, a + n) for a, n in zip(starts, owed, strict=True)])
        self._random.shuffle(rows)
        self._pool = Batch.concat(part.batch for part in parts.values())
        self._rows = list(rows.reshape(batches, size))
        batch_bytes = sum(leaf.nbytes for _, leaf in leaves(self._pool)) * size // self._pool.size
        self._most = max(1, min(self._shards.spec.prefetch, _ROUND_BYTES // (batch_bytes + 1)))


def distinct(request: Request, shards: Shards, random: np.random.Generator) -> Batch:
    """One batch without replacement. Its `weights` are its steps' masses."""
    parts = list(
        _in_play(shards.ask_any("draw", shards.to_each(request, request.size, False))).values()
    )
    if (eligible := sum(part.batch.size for part in parts)) < request.size:
        raise NotEnoughData(
            f"replace=False needs {request.size} different steps, and {eligible} can be drawn. "
            "Add more steps, ask for fewer, or sample with replacement."
        )
    # Drawing one after another is a race, in which each step arrives at the rate of its mass.
    arrivals = []
    for part in parts:
        not_yet_drawn = part.batch.weights[::-1].cumsum()[::-1]
        never_drawn = max(0.0, part.total - not_yet_drawn[0]) * (part.batch.size == request.size)
        arrivals.append(random.exponential(1 / (not_yet_drawn + never_drawn)).cumsum())
    winners = np.argsort(np.concatenate(arrivals))[: request.size]
    batch: Batch = Batch.concat(part.batch for part in parts)[winners]
    return batch


def _in_play(replies: Mapping[int, Draws | None]) -> dict[int, Draws]:
    """The shards that can be drawn from. Steps of mass 0 count only if there are no others."""
    parts = {shard: draws for shard, draws in replies.items() if draws is not None}
    return {shard: draws for shard, draws in parts.items() if not draws.weightless} or parts


def _systematic(shares: Array, total: int, random: np.random.Generator) -> Array:
    """Whole counts that add up to `total`, each within 1 of its share and right on average."""
    edges = np.minimum(shares.cumsum() * total + random.random(), total).astype(np.int64)
    edges[-1] = total
    return np.asarray(np.diff(edges, prepend=0))


def _nothing_eligible(request: Request, shards: Shards) -> NotEnoughData:
    held = sum(shards.ask_any("length", shards.to_each()).values())
    down = shards.spec.shards - len(shards.up())
    where = f" {down} of its {shards.spec.shards} shards did not answer." if down else ""
    if not held:
        return NotEnoughData(
            f"The buffer is empty.{where} Add steps before you sample, and flush other handles."
        )
    if request.length is None:
        lack = "belongs to an episode that has ended. Wait for one to end"
    else:
        lack = f"starts {request.length} steps in a row. Ask for a shorter length, or pass pad=True"
    return NotEnoughData(f"None of the buffer's {held} steps {lack}.{where}")
