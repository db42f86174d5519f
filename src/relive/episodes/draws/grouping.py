"""Draws of groups: first a cohort, then its members."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from relive.episodes.database.sql import (
    Query,
    Statement,
    among,
    constant,
    exists,
    paged,
    param,
    statement,
)
from relive.episodes.database.tables import cohorts as cohort_table
from relive.episodes.database.tables import episodes
from relive.episodes.draws import cohorts, weights
from relive.episodes.draws.cohorts import GROUP_COLUMNS, Figures, members_where
from relive.episodes.draws.lottery import Decay, Floats, Tickets, Urn, hits, kept, shuffled
from relive.episodes.draws.sampling import EpisodeUrn, rewards_in_random_order
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.episode import informative
from relive.episodes.filters.conditions import Junction
from relive.episodes.filters.names import Source
from relive.episodes.filters.ordering import Order, in_order, parse_order
from relive.episodes.filters.selection import Plan, Selection

COHORT = Source("column", "cohort")
# Up to this many members are listed; more are drawn.
_FEW_MEMBERS = 32
# Up to this many, the members' numbers are cheaper to take from the index than to guess.
_INDEXED_MEMBERS = 4096
# A group whose rewards look equal after this many further members is put off.
_FIRST_LOOK = 64
# What looking at one cohort costs, in episodes visited by a listing.
_COHORT_COST = 24
# The most distinct values, such as versions, that are walked to find where the members lie.
_MAX_WALK = 128

_ID_RANGE = Statement(
    sa.select(
        *(sa.select(end(cohort_table.c.id)).scalar_subquery() for end in (sa.func.min, sa.func.max))
    )
)


class Request(NamedTuple):
    count: int  # type: ignore[assignment]
    size: int | None
    informative: bool
    weight: weights.Weight
    half_life: float | None
    order_by: Any


@statement
def _with_a_match(shape: Junction, by_ticket: bool) -> Query:
    member = sa.select(constant(1)).where(episodes.c.cohort == cohort_table.c.id)
    query = sa.select(cohort_table.c.id)
    query = query.where(exists(member.where(*members_where(shape)), episodes))
    return query.where(among(cohort_table.c.id, param("tickets"))) if by_ticket else query


@statement
def _leaders(shape: Junction, by_version: bool) -> Query:
    """The ticketed episodes that are their cohort's last match, of its newest version if asked."""
    other = episodes.alias()
    rivals = sa.select(constant(1)).where(other.c.cohort == episodes.c.cohort)
    later = rivals.where(other.c.seq > episodes.c.seq, members_where(shape, other)[1])
    query = sa.select(episodes.c.seq, episodes.c.cohort, episodes.c.version)
    query = query.where(*Plan(shape, "tickets").where())
    if not by_version:
        return query.where(~exists(later, other))
    mine, theirs = (
        sa.func.coalesce(t.c.version, constant(-MAX_INTEGER)) for t in (episodes, other)
    )
    newer = rivals.where(theirs > mine, *members_where(shape, other))
    return query.where(~exists(later.where(theirs >= mine), other), ~exists(newer, other))


@statement
def _few_members(shape: Junction) -> Query:
    """The matches of a cohort of at most `few`; for a larger one, NULL and its size."""
    this = cohort_table.c.id == param("cohort")
    size = sa.select(cohort_table.c.size).where(this).scalar_subquery()
    key = sa.case((size <= param("few"), param("cohort")))
    members = sa.select(episodes.c.seq, episodes.c.reward).where(
        episodes.c.cohort == key, *members_where(shape)
    )
    large = sa.select(sa.null(), cohort_table.c.size).where(
        this, cohort_table.c.size > param("few")
    )
    return sa.union_all(members, large)  # type: ignore[return-value]


class _CohortUrn(Urn[int]):
    """Cohorts that have a match. A ticket is the cohort's id, or the `seq` of its leader."""

    def __init__(self, selection: Selection, rng: np.random.Generator, request: Request) -> None:
        self.rng, self._selection, self._request = rng, selection, request
        self._decay = None if request.half_life is None else Decay(selection, request.half_life)
        if (largest := selection.tx.state.largest_cohort) > _FEW_MEMBERS:
            # Else a large cohort's few recent members would be sought among all its old ones.
            selection.narrow_span(min(largest // 2, _MAX_WALK))
        self._tickets = Tickets(selection, self._decay)
        ((first, last),) = selection.tx.rows(_ID_RANGE)
        self._ids = range(0) if first is None else range(first, last + 1)
        weight = request.weight
        self._bound = 1.0 if weight is None else math.inf
        if isinstance(weight, str):
            self._bound = cohorts.upper_bound(selection, weight)

    def _lists_by_id(self) -> bool:
        is_uniform = self._request.weight is None and self._decay is None
        return is_uniform and len(self._ids) * _COHORT_COST < self._selection.size

    def prepare(self, tickets: int) -> float:
        if self._bound == math.inf or not self._selection.span:
            self._selection.for_listing()
            return 0
        self._tickets.prepare(tickets)
        if self._lists_by_id():
            return len(self._ids)
        if len(self._ids) <= tickets:
            return 0
        return self._selection.size / (_COHORT_COST if self._by_id() else 4)

    def _by_id(self) -> bool:
        return len(self._ids) <= self._tickets.mass

    def try_tickets(self, count: int) -> list[int]:
        selection, decay, weight = self._selection, self._decay, self._request.weight
        if self._by_id():
            tickets, bands = self.rng.integers(self._ids.start, self._ids.stop, count), None
            query = _with_a_match(selection.shape, True)
        else:
            tickets, bands = self._tickets.draw(self.rng, count)
            query = _leaders(selection.shape, decay is not None)
        rows = selection.tx.rows(query, **selection.values, tickets=tickets.tolist())
        places, rows = hits(tickets, rows)
        found = [row[0 if self._by_id() else 1] for row in rows]
        if not found or not (decay or weight):
            return found
        distinct, inverse = np.unique(found, return_inverse=True)
        figures = Figures(selection, distinct.tolist(), few=True)
        log_chances = self._log_weights(figures, len(distinct))[inverse] - math.log2(self._bound)
        if decay:
            if self._by_id():
                newest = figures.newest_versions()
                versions = [newest[index] for index in inverse]
            else:
                versions = [row[2] for row in rows]
            log_chances += self._tickets.log_chances(
                versions, None if bands is None else bands[places]
            )
        return kept(self.rng, found, log_chances)

    def listing(self) -> tuple[list[int], Floats | None]:
        selection, request = self._selection, self._request
        if self._lists_by_id():
            query = _with_a_match(selection.shape, False)
            return sorted(selection.tx.column(query, **selection.values)), None
        found = cohorts.list_eligible(selection, request.size or 1, request.informative)
        figures = Figures(selection, found, few=False)
        log_weights = self._log_weights(figures, len(found))
        if self._decay:
            log_weights += self._decay.log_weights(figures.newest_versions())
        return found, log_weights

    def _log_weights(self, figures: Figures, count: int) -> Floats:
        weight = self._request.weight
        if weight is None:
            return np.zeros(count)
        if isinstance(weight, str):
            return weights.log_weights_by_name(weight, figures.column(weight))
        columns = weights.Columns(GROUP_COLUMNS, figures.column)
        return weights.log_weights_by_function(weight, columns, count)


def sample_groups(
    selection: Selection, rng: np.random.Generator, request: Request
) -> list[list[int]]:
    """The members of up to `count` distinct groups."""
    if request.order_by is not None:
        return list(islice(_ordered_groups(selection, rng, request), request.count))
    drawn = _CohortUrn(selection, rng, request).draw(request.count)
    return list(islice(_random_members(selection, rng, request, drawn), request.count))


def _random_members(
    selection: Selection, rng: np.random.Generator, request: Request, drawn: Iterator[int]
) -> Iterator[list[int]]:
    undecided = []
    for cohort in drawn:
        members = _shuffled_members(selection, rng, cohort, request.size)
        chosen = list(islice(members, request.size))
        if len(chosen) < (request.size or 1):
            continue
        if request.informative and not _add_contrast(chosen, members, _FIRST_LOOK):
            undecided.append((chosen, members))
            continue
        yield sorted(seq for seq, _ in chosen)
    # Proving that a huge group has nothing to learn takes long, so it is left until last.
    for chosen, members in undecided:
        if _add_contrast(chosen, members, None):
            yield sorted(seq for seq, _ in chosen)


def _shuffled_members(
    selection: Selection, rng: np.random.Generator, cohort: int, size: int | None
) -> Iterator[tuple[int, float | None]]:
    few = MAX_INTEGER if size is None else min(max(_FEW_MEMBERS, 4 * size), MAX_INTEGER)
    rows = selection.tx.rows(
        _few_members(selection.shape), **selection.values, cohort=cohort, few=few
    )
    if not rows or rows[0][0] is not None:
        rows.sort()
        return (rows[index] for index in shuffled(rng, len(rows), None))
    members = selection.having(COHORT, "equal", value=cohort)
    if rows[0][1] <= _INDEXED_MEMBERS:
        return rewards_in_random_order(members, rng, size or 1)
    urn = EpisodeUrn(members, rng)
    return ((seq, urn.values[seq]) for seq in urn.draw(4 * (size or 1)))


def _add_contrast(
    chosen: list[tuple[int, float | None]],
    others: Iterator[tuple[int, float | None]],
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


def _ordered_groups(
    selection: Selection, rng: np.random.Generator, request: Request
) -> Iterator[list[int]]:
    name = request.order_by.removeprefix("-") if isinstance(request.order_by, str) else None
    selection.for_listing()
    if name in ("size", "success_rate", "mean_reward", "reward_std"):
        found = cohorts.list_eligible(selection, request.size or 1, request.informative)
        values: NDArray[Any] = Figures(selection, found, few=False).column(name)
        ranking = np.argsort(values if name == request.order_by else -values, kind="stable")
        yield from _random_members(selection, rng, request, (found[index] for index in ranking))
        return
    order = parse_order(selection, request.order_by)
    for cohort in _cohorts_in_order(selection, order):
        members = selection.having(COHORT, "equal", value=cohort)
        members.choose_driver(MAX_INTEGER if selection.driver is None else _FEW_MEMBERS)
        rows = in_order(members, order, ("seq", "reward"), request.size)
        is_flat = request.informative and not informative(reward for _, reward in rows)
        if len(rows) >= (request.size or 1) and not is_flat:
            yield [seq for seq, _ in rows]


def _cohorts_in_order(selection: Selection, order: Order) -> Iterator[int]:
    """Each cohort at the place of its first member."""
    seen, offset, limit = set(), 0, 256
    while rows := in_order(selection, order, ("cohort",), limit, offset):
        for (cohort,) in rows:
            if cohort not in seen:
                seen.add(cohort)
                yield cohort
        offset, limit = offset + limit, 4 * limit


@statement
def _page(plan: Plan, informative: bool) -> Query:
    return paged(cohorts.eligible(plan, informative).order_by(sa.func.max(episodes.c.seq).desc()))


@statement
def _count(plan: Plan, informative: bool) -> Query:
    return sa.select(sa.func.count()).select_from(cohorts.eligible(plan, informative).subquery())


def list_groups(
    selection: Selection, informative: bool, limit: int, offset: int
) -> Sequence[list[int]]:
    """The members of a page of groups, the most recently joined first."""
    tx, values = selection.tx, selection.values
    page = tx.column(
        _page(selection.plan, informative), **values, size=1, limit=limit, offset=offset
    )
    members = _few_members(selection.shape)
    return [sorted(tx.column(members, **values, cohort=c, few=MAX_INTEGER)) for c in page]


def count_groups(selection: Selection, informative: bool) -> int:
    return int(
        selection.tx.value(
            _count(selection.for_listing().plan, informative), **selection.values, size=1
        )
    )
