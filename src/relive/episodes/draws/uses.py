"""Hands out what a draw chose, and counts the use if none of it has changed since it was read."""

import time
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sa

from relive.episodes.database.fetching import Packed, fetch_groups
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import Real, episodes
from relive.episodes.draws import claims
from relive.episodes.draws.waiting import Shortfall
from relive.episodes.filters.selection import Selection
from relive.errors import ReadOnlyError

_these = among(episodes.c.seq, param("seqs"))
_USE = Statement(
    episodes.update()
    .prefix_with("OR FAIL", dialect="sqlite")  # needs no statement journal
    .where(_these)
    .values(uses=episodes.c.uses + constant(1), last_used=param("now", Real))
)
# Revisions only grow, so their sum stands for them all.
_UNCHANGED = Statement(
    sa.select(sa.func.count())
    .where(_these)
    .having(sa.func.count() == param("count"), sa.func.sum(episodes.c.revision) == param("sum"))
)


class Draw(NamedTuple):
    """`choose` gives lists of `seq`, of which there must be `least`."""

    choose: Callable[[Selection], list[list[int]]]
    least: int
    claim: claims.Claim | None
    waits: bool

    def counted(self, selection: Selection) -> list[list[Packed]] | Shortfall:
        tx = selection.tx
        if self.claim and (earlier := claims.repeat(tx, self.claim)):
            return earlier
        chosen = self.choose(selection.pinned())
        if len(chosen) < self.least:
            return Shortfall(len(chosen), tx.state.writes)
        found, now = fetch_groups(tx, chosen), time.time()
        if seqs := [*chain(*chosen)]:
            revisions = sum(packed.revision for packed in chain(*found))
            tx.expect(_UNCHANGED, seqs=seqs, count=len(seqs), sum=revisions)
            if self.claim:
                claims.record(tx, self.claim, chosen)
            tx.run(_USE, seqs=seqs, now=now)
        return [[packed.used(now) for packed in members] for members in found]

    def uncounted(self, selection: Selection) -> list[list[Packed]] | Shortfall:
        """A draw through a read-only handle, which can only repeat a claim, or wait for it."""
        tx = selection.tx
        if self.claim and (earlier := claims.repeat(tx, self.claim)):
            return earlier
        if self.claim and self.waits:
            return Shortfall(0, tx.state.writes)
        if self.claim:
            raise ReadOnlyError(
                f"{self.claim} has not been made, and a read-only handle cannot make it. "
                "Pass wait= to wait for another process to, or open the store without read_only."
            )
        if selection.mentions("uses", "last_used"):
            raise ReadOnlyError(
                f"{tx.backend.name} is open read-only, so its draws are not counted, and a "
                "filter on uses would not limit them. Open it without read_only."
            )
        chosen = self.choose(selection.pinned())
        if len(chosen) < self.least:
            return Shortfall(len(chosen), tx.state.writes)
        return fetch_groups(tx, chosen)
