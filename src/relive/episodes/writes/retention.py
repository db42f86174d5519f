"""Evicts episodes until the store is within its limits, in the transaction that overfilled it."""

import dataclasses
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.sql import Statement, constant, limited, param, unindexed
from relive.episodes.database.tables import cohorts, episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.draws.sampling import EpisodeUrn
from relive.episodes.filters.names import Names
from relive.episodes.filters.selection import Selection
from relive.episodes.rules import Best, Newest, Settings, settings_from
from relive.episodes.writes import ranking, rows

_grouped = sa.select(cohorts.c.grouped).where(cohorts.c.id == episodes.c.cohort).scalar_subquery()
_OLDEST = Statement(
    limited(
        sa.select(episodes.c.seq, episodes.c.written, episodes.c.cohort, _grouped)
        .where(episodes.c.finished == param("finished"))
        .where(unindexed(episodes.c.seq != param("spared")))
        .where(unindexed(episodes.c.cohort != param("spared_cohort")))
        .order_by(episodes.c.written)
    )
)
_GROUP_OF = Statement(
    sa.select(episodes.c.cohort).where(episodes.c.seq == param("seq"), _grouped == constant(1))
)
_FINISHED_MEMBERS = Statement(
    sa.select(episodes.c.seq).where(
        episodes.c.cohort == param("cohort"),
        unindexed(episodes.c.finished == constant(1)),
    )
)


def configure(
    tx: Transaction, names: Names, rng: np.random.Generator, changes: dict[str, Any]
) -> None:
    """Store new settings, and bring the store within them."""
    old = settings_from(tx.state.retention)
    new = dataclasses.replace(old, **changes)
    if new != old:
        if isinstance(new.keep, Best):
            for name in filter(None, (new.keep.by, new.keep.per)):
                names.of_episodes(tx, name, "Best")
        tx.state.retention = new.to_json()
        if new.keep != old.keep:
            ranking.rebuild(tx, new.keep)
        Eviction(tx, names, rng).run()


def has_room(tx: Transaction, episodes: int, steps: int) -> bool:
    settings = settings_from(tx.state.retention)
    return not any(_excess(tx, settings, episodes, steps))


def _excess(tx: Transaction, settings: Settings, episodes: int = 0, steps: int = 0) -> list[int]:
    held = (
        (tx.state.finished + episodes, settings.capacity),
        (tx.state.steps + steps, settings.max_steps),
    )
    return [0 if limit is None else max(0, count - limit) for count, limit in held]


class Eviction:
    """`newest` has just been added or finished; `spared` is being appended to, and never leaves."""

    def __init__(
        self,
        tx: Transaction,
        names: Names,
        rng: np.random.Generator,
        newest: int = 0,
        spared: int = 0,
    ) -> None:
        self._tx, self._names, self._rng = tx, names, rng
        self._newest, self._spared = newest, spared
        self._settings = settings_from(tx.state.retention)

    def run(self) -> None:
        rule = self._settings.keep
        if isinstance(rule, Best) and rule.limit is not None:
            while (crowded := ranking.most_crowded(self._tx))[0] > rule.limit:
                if not self._evict(self._worst(crowded[1])):
                    break
        while any(excess := _excess(self._tx, self._settings)):
            over_capacity = excess[0]
            victims = [] if over_capacity else self._oldest_if_open()
            victims = victims or self._by_rule(over_capacity)
            if not victims and not over_capacity:
                victims = [row[0] for row in self._oldest(finished=False)]
            if not self._evict(victims):
                return

    def _evict(self, victims: list[int]) -> bool:
        rows.delete(self._tx, victims)
        self._tx.state.evicted += len(victims)
        return bool(victims)

    def _oldest(self, finished: bool, limit: int = 1, spared_cohort: int = 0) -> list[Any]:
        return self._tx.rows(
            _OLDEST,
            finished=int(finished),
            spared=self._spared,
            spared_cohort=spared_cohort,
            limit=limit,
        )

    def _oldest_if_open(self) -> list[int]:
        """An open episode counts as abandoned once every finished one was written after it."""
        if self._tx.state.finished == self._tx.state.episodes:
            return []
        oldest_open, oldest_finished = self._oldest(finished=False), self._oldest(finished=True)
        if oldest_open and (not oldest_finished or oldest_open[0][1] < oldest_finished[0][1]):
            return [oldest_open[0][0]]
        return []

    def _by_rule(self, wanted: int) -> list[int]:
        rule = self._settings.keep
        if isinstance(rule, Newest):
            return self._first_finished(max(1, wanted))
        if isinstance(rule, Best):
            return self._worst(ranking.most_crowded(self._tx)[1])
        return self._at_random(max(1, wanted))

    def _worst(self, candidate: int | None) -> list[int]:
        if candidate == self._spared:
            assert isinstance(self._settings.keep, Best)
            candidate = ranking.worst_except(self._tx, self._settings.keep, self._spared)
        return [] if candidate is None else [candidate]

    def _first_finished(self, wanted: int) -> list[int]:
        # The group that is being written stays while anything else can go; if it alone overfills
        # the store, it loses its oldest members.
        written = self._tx.value(_GROUP_OF, seq=self._newest or self._spared) or 0
        oldest = self._oldest(True, min(wanted, 4096), spared_cohort=written)
        if not oldest:
            return [row[0] for row in self._oldest(True, wanted)]
        victims: dict[int, None] = {}
        for seq, _, cohort, grouped in oldest:
            if len(victims) < wanted and seq not in victims:
                members = [seq]
                if grouped:
                    members = self._tx.column(_FINISHED_MEMBERS, cohort=cohort)
                victims.update(dict.fromkeys(members))
        return list(victims)

    def _at_random(self, wanted: int) -> list[int]:
        """Algorithm R: the n-th episode to finish takes a random one's place with chance k / n."""
        state, newcomer = self._tx.state, self._newest
        if newcomer and newcomer != self._spared:
            self._newest = 0
            if self._rng.random() * state.completed >= state.finished - 1:
                return [newcomer]
        everything = Selection(self._tx, self._names, None, finished=True)
        drawn = EpisodeUrn(everything, self._rng).draw(wanted)
        others = (seq for seq in drawn if seq not in (newcomer, self._spared))
        return [seq for _, seq in zip(range(wanted), others, strict=False)]
