"""The members that a drawn cohort gives, at random."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.sql import (
    Query,
    statement,
)
from relive.episodes.database.tables import episodes
from relive.episodes.draws.cohorts import tallies
from relive.episodes.draws.lottery import hits, shuffled
from relive.episodes.draws.sampling import EpisodeUrn
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.episode import informative
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import Junction, Test
from relive.episodes.filters.fields import REWARD, Field
from relive.episodes.filters.selection import Plan, Selection

COHORT = Field("column", "cohort")
# Up to this many members are listed; more are drawn.
FEW_MEMBERS = 32
# Up to this many, the members' numbers are cheaper to take from the index than to guess.
_INDEXED_MEMBERS = 4096
# A group whose rewards look equal after this many further members is put off.
_FIRST_LOOK = 64

Member = tuple[int, float | None]  # its `seq` and its reward


def random_members(
    selection: Selection,
    rng: np.random.Generator,
    drawn: Iterable[int],
    size: int | None,
    contrast: bool,
) -> Iterator[list[int]]:
    """`size` members of each drawn cohort that has as many; with `contrast`, of unequal reward."""
    undecided = []
    for cohort in drawn:
        members = _shuffled_members(selection, rng, cohort, size, contrast)
        chosen = list(islice(members, size))
        if len(chosen) < (size or 1):
            continue
        if contrast and not _add_contrast(chosen, members, _FIRST_LOOK):
            undecided.append((chosen, members))
            continue
        yield sorted(seq for seq, _ in chosen)
    # Proving that a huge group's matches are all alike takes long, so it is left until last.
    for chosen, members in undecided:
        if _add_contrast(chosen, members, None):
            yield sorted(seq for seq, _ in chosen)


def _shuffled_members(
    selection: Selection, rng: np.random.Generator, cohort: int, size: int | None, contrast: bool
) -> Iterator[Member]:
    few = MAX_INTEGER if size is None else min(max(FEW_MEMBERS, 4 * size), MAX_INTEGER)
    held = tallies(selection, [cohort])[cohort].size
    if held <= few:
        rows = selection.rows(REWARD, among=(COHORT, [cohort]))
        rows.sort()
        return (rows[index] for index in shuffled(rng, len(rows), None))
    if contrast and tallies(selection, [cohort])[cohort].is_flat:
        return iter(())
    members = selection.having(COHORT, cohort)
    if held <= _INDEXED_MEMBERS:
        return _through_the_index(members, rng, size or 1)
    urn = EpisodeUrn(members, rng)
    return ((seq, urn.values[seq]) for seq in urn.draw(4 * (size or 1)))


def _through_the_index(
    members: Selection, rng: np.random.Generator, wanted: int
) -> Iterator[Member]:
    """The matches in random order, from the index of the selection's last test."""
    tx, test = members.tx, members.shape.parts[-1]
    assert isinstance(test, Test)
    pool = rng.permutation(np.sort(indexes.listed(tx, test, members.values)))
    query = _rewards(members.shape)
    count = 3 * wanted
    while len(pool):
        tickets, pool = pool[:count], pool[count:]
        count = max(64, 2 * count)
        yield from hits(tickets, tx.rows(query, **members.values, listed=tickets.tolist()))[1]


@statement
def _rewards(shape: Junction) -> Query:
    return sa.select(episodes.c.seq, episodes.c.reward).where(*Plan(shape, "seq").where())


def _add_contrast(
    chosen: list[Member],
    others: Iterator[Member],
    limit: int | None,
) -> bool:
    """Swap further members in, keeping the size, until two rewards differ. False if none do."""
    if len(chosen) < 2:
        return False
    others = islice(others, limit)
    while not informative(reward for _, reward in chosen):
        known = {reward for _, reward in chosen} | {None}
        other = next((member for member in others if member[1] not in known), None)
        if other is None:
            return False
        chosen.sort(key=lambda member: member[1] is None)
        chosen[-1] = other
    return True
