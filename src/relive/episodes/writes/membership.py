"""Keeps each cohort's size and tally in step with its members."""

from collections.abc import Sequence

import sqlalchemy as sa

from relive.episodes.database.sql import Statement, among, param
from relive.episodes.database.tables import Bytes, cohorts
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding.records import Header
from relive.episodes.encoding.tallies import Outcome, Tally
from relive.errors import FormatError

_held = sa.select(*cohorts.c["digest", "id", "size", "tally"])
_BY_DIGEST = Statement(_held.where(among(cohorts.c.digest, param("digests", Bytes))))
_BY_ID = Statement(_held.where(among(cohorts.c.id, param("ids"))))
_SAVE = Statement(
    cohorts.update()
    .where(cohorts.c.id == param("which"))
    .values(size=param("size"), tally=param("tally", Bytes))
)
_DROP = Statement(cohorts.delete().where(among(cohorts.c.id, param("ids"))))


class _Cohort:
    def __init__(self, id: int, size: int = 0, tally: bytes = b"") -> None:
        self.id, self.size, self.tally = id, size, Tally.unpack(tally)

    def count(self, outcome: Outcome, sign: int) -> None:
        self.size += sign
        self.tally.count(outcome, sign)


def join(tx: Transaction, arrivals: Sequence[tuple[Header, Outcome]]) -> list[int]:
    """Count episodes into their cohorts, which are made if need be, and return each one's id."""
    state = tx.state
    rows = tx.rows(_BY_DIGEST, digests=list({header.cohort for header, _ in arrivals}))
    found = {digest: _Cohort(*rest) for digest, *rest in rows}
    old, new, ids = list(found.values()), [], []
    for header, outcome in arrivals:
        cohort = found.get(header.cohort)
        if cohort is None:
            state.last_group += 1
            cohort = found[header.cohort] = _Cohort(state.last_group)
            new.append((cohort, header))
        cohort.count(outcome, 1)
        state.largest_cohort = max(state.largest_cohort, cohort.size)
        ids.append(cohort.id)
    _save(tx, old)
    tx.insert(
        cohorts, [(c.id, of.cohort, int(of.grouped), c.size, c.tally.pack()) for c, of in new]
    )
    return ids


def leave(tx: Transaction, departures: Sequence[tuple[int, Outcome]]) -> None:
    """Count episodes out of their cohorts, and drop those that are left empty."""
    found = _load(tx, {cohort for cohort, _ in departures})
    for cohort, outcome in departures:
        found[cohort].count(outcome, -1)
    _save(tx, [cohort for cohort in found.values() if cohort.size])
    if empty := [cohort.id for cohort in found.values() if not cohort.size]:
        tx.run(_DROP, ids=empty)


def revise(tx: Transaction, cohort_id: int, old: Outcome, new: Outcome) -> None:
    """Follow a change to a member that stays."""
    if old != new and (old.finished or new.finished):
        cohort = _load(tx, {cohort_id})[cohort_id]
        cohort.count(old, -1)
        cohort.count(new, 1)
        _save(tx, [cohort])


def _load(tx: Transaction, ids: set[int]) -> dict[int, _Cohort]:
    found = {row[1]: _Cohort(*row[1:]) for row in tx.rows(_BY_ID, ids=list(ids))}
    if len(found) < len(ids):
        raise FormatError(f"{tx.backend.name} has lost a group's row. Restore it from a copy.")
    return found


def _save(tx: Transaction, changed: Sequence[_Cohort]) -> None:
    values = [{"which": c.id, "size": c.size, "tally": c.tally.pack()} for c in changed]
    tx.run_many(_SAVE, values)
