"""Evicts episodes until the store is within its limits, in the transaction that overfilled it.

Under `Newest` the database does so by itself, with no round trip. `Best` and `Reservoir` choose
here, and so hold the lock for a few.
"""

import dataclasses
from itertools import islice
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive.episodes import ranking
from relive.episodes.database import tables
from relive.episodes.database.sql import Statement, param
from relive.episodes.database.transactions import Transaction
from relive.episodes.draws.sampling import Episodes
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.fields import SEQ, Field
from relive.episodes.filters.names import Names
from relive.episodes.filters.selection import Selection
from relive.episodes.rules import Best, Newest, Settings, settings_from
from relive.episodes.writes import rows

_CONFIGURE = Statement(tables.state.update().values(retention=param("text", sa.Text())))

_EXCESS = "(SELECT finished - claimed - :capacity FROM relive_state)"
_OVERFULL = f"SELECT 1 FROM relive_state WHERE {_EXCESS} > 0 OR steps - claimed_steps > :max_steps"
_WANTED = f"CASE WHEN {_EXCESS} > 1 THEN {_EXCESS} ELSE 1 END"
_TEAM = "(SELECT g.id FROM relive_groups g WHERE g.id = group_id AND grouped = 1)"


def _oldest(finished: int, columns: str = "seq", limit: str = "1", where: str = "true") -> str:
    return (
        f"SELECT {columns} FROM relive_episodes WHERE finished = {finished} AND claims = 0 "
        f"AND id <> :spared AND {where} ORDER BY written LIMIT {limit}"
    )


def _deleting(query: str) -> Statement:
    return Statement(sa.text(f"DELETE FROM relive_episodes WHERE seq IN ({query})"))


# The group that is being written stays while anything else can go. Whole groups leave, in the order
# of their oldest members, until enough episodes have.
_NOT_WRITTEN = f"group_id <> coalesce((SELECT {_TEAM} FROM relive_episodes WHERE id = :written), 0)"
_OLDEST_GROUPS = _deleting(f"""
    SELECT seq FROM (
        SELECT coalesce(member.seq, unit.seq) AS seq, rank() OVER (ORDER BY turn) AS place
        FROM (
            SELECT team, min(seq) AS seq, min(written) AS turn FROM (
                SELECT * FROM ({_oldest(1, f"seq, written, {_TEAM} AS team", "1024", _NOT_WRITTEN)})
                AS most LIMIT {_WANTED}
            ) AS oldest GROUP BY team, coalesce(team, -seq)
        ) AS unit LEFT JOIN relive_episodes member
        ON member.group_id = team AND member.finished + 0 = 1 AND member.claims = 0
    ) AS ranked WHERE place <= {_WANTED}
""")
_OLDEST_FINISHED = _deleting(f"SELECT * FROM ({_oldest(1, limit='1024')}) AS most LIMIT {_WANTED}")
# An open episode counts as abandoned once every finished one was written after it.
_ABANDONED = _deleting(
    f"SELECT seq FROM ({_oldest(0, 'seq, written')}) AS idle WHERE {_EXCESS} <= 0 "
    f"AND written < coalesce(({_oldest(1, 'written')}), {MAX_INTEGER})"
)
_OLDEST_OPEN = _deleting(f"SELECT seq FROM ({_oldest(0)}) AS idle WHERE {_EXCESS} <= 0")
_IS_OVERFULL = Statement(sa.text(_OVERFULL))


def configure(
    tx: Transaction, names: Names, rng: np.random.Generator, changes: dict[str, Any]
) -> None:
    """Store new settings, and bring the store within them."""
    old = settings_from(tx.retention)
    new = dataclasses.replace(old, **changes)
    if new != old:
        if isinstance(new.keep, Best):
            for name in filter(None, (new.keep.by, new.keep.per)):
                names.of_episodes(tx, name, "Best")
        tx.run(_CONFIGURE, text=new.to_json())
        tx.check_format()  # reads them back
        if new.keep != old.keep:
            ranking.rebuild(tx)
        evict(tx, names, rng)


def has_room(tx: Transaction, episodes: int, steps: int) -> bool:
    tx.lock()
    return not any(_excess(tx, settings_from(tx.retention), episodes, steps))


def evict(
    tx: Transaction,
    names: Names,
    rng: np.random.Generator,
    written: bytes = b"",
    has_just_finished: bool = False,
) -> None:
    """The episode with the id `written` never leaves, unless it competes as just finished."""
    settings = settings_from(tx.retention)
    if not settings.has_limits:
        return
    values = {
        "capacity": settings.capacity or MAX_INTEGER,
        "max_steps": settings.max_steps or MAX_INTEGER,
        "written": written,
        "spared": b"" if has_just_finished else written,
    }
    if isinstance(settings.keep, Newest):
        attempts = [_OLDEST_GROUPS, _OLDEST_FINISHED]
        if settings.max_steps:
            attempts = [_ABANDONED, *attempts, _OLDEST_OPEN]
        tx.repeat(_IS_OVERFULL, attempts, **values)
    else:
        _Choosing(tx, names, rng, settings, values).run()


def _excess(tx: Transaction, settings: Settings, episodes: int = 0, steps: int = 0) -> list[int]:
    state = tx.state
    held = (
        (state.finished - state.claimed + episodes, settings.capacity),
        (state.steps - state.claimed_steps + steps, settings.max_steps),
    )
    return [0 if limit is None else max(0, count - limit) for count, limit in held]


class _Choosing:
    """Eviction under `Best` or `Reservoir`."""

    def __init__(
        self,
        tx: Transaction,
        names: Names,
        rng: np.random.Generator,
        settings: Settings,
        values: dict[str, Any],
    ) -> None:
        self._tx, self._names, self._rng = tx, names, rng
        self._settings, self._values = settings, values
        (written,) = rows.seqs_of(tx, [values["written"]]) or [0]
        self._newcomer, self._spared = (0, written) if values["spared"] else (written, 0)

    def run(self) -> None:
        tx, rule = self._tx, self._settings.keep
        if isinstance(rule, Best) and rule.limit is not None:
            while (crowded := ranking.most_crowded(tx))[0] > rule.limit:
                if not (victims := self._worst(crowded[1])):
                    break
                rows.delete(tx, victims)
        while any(excess := _excess(tx, self._settings)):
            if not excess[0] and self._evicts(_ABANDONED):
                continue
            if isinstance(rule, Best):
                victims = self._worst(ranking.most_crowded(tx)[1])
            else:
                victims = self._at_random(max(1, excess[0]))
            rows.delete(tx, victims)
            if not victims and not self._evicts(_OLDEST_OPEN):
                return

    def _evicts(self, deletion: Statement) -> bool:
        before = self._tx.state
        if before.episodes > before.finished:
            self._tx.run(deletion, **self._values)
        return self._tx.state.episodes < before.episodes

    def _worst(self, candidate: int | None) -> list[int]:
        if candidate == self._spared:
            candidate = ranking.worst_except(self._tx, self._spared)
        return [] if candidate is None else [candidate]

    def _at_random(self, wanted: int) -> list[int]:
        """Algorithm R: the n-th episode to finish takes a random one's place with chance k / n."""
        state, newcomer, self._newcomer = self._tx.state, self._newcomer, 0
        free = Selection(self._tx, self._names, None, finished=True)
        free = free.having(Field("column", "claims"), 0)
        is_unlucky = newcomer and (
            self._rng.random() * state.completed >= state.finished - state.claimed - 1
        )
        if is_unlucky and free.rows(among=(SEQ, [newcomer])):
            return [newcomer]
        drawn = Episodes(free, self._rng).draw(wanted)
        return list(islice((seq for seq in drawn if seq not in (newcomer, self._spared)), wanted))
