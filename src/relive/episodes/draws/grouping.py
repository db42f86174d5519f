"""Draws of groups: first a cohort, then its members."""

import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.sql import (
    Query,
    Statement,
    among,
    constant,
    exists,
    param,
    statement,
)
from relive.episodes.database.tables import cohorts as cohort_table
from relive.episodes.database.tables import episodes
from relive.episodes.draws import cohorts, weights
from relive.episodes.draws.cohorts import GROUP_COLUMNS, Figures, members_where
from relive.episodes.draws.lottery import Decay, Floats, Tickets, Urn, hits, kept
from relive.episodes.draws.members import FEW_MEMBERS, random_members
from relive.episodes.draws.ordered import groups_in_order
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.conditions import Junction
from relive.episodes.filters.names import order_names
from relive.episodes.filters.selection import Plan, Selection
from relive.episodes.reads.groups import eligible as list_eligible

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
    return query.where(among(cohort_table.c.id, param("listed"))) if by_ticket else query


@statement
def _leaders(shape: Junction, by_version: bool) -> Query:
    """The ticketed episodes that are their cohort's last match, of its newest version if asked."""
    other = episodes.alias()
    rivals = sa.select(constant(1)).where(other.c.cohort == episodes.c.cohort)
    later = rivals.where(other.c.seq > episodes.c.seq, members_where(shape, other)[1])
    query = sa.select(episodes.c.seq, episodes.c.cohort, episodes.c.version)
    query = query.where(*Plan(shape, "seq").where())
    if not by_version:
        return query.where(~exists(later, other))
    mine, theirs = (
        sa.func.coalesce(t.c.version, constant(-MAX_INTEGER)) for t in (episodes, other)
    )
    newer = rivals.where(theirs > mine, *members_where(shape, other))
    return query.where(~exists(later.where(theirs >= mine), other), ~exists(newer, other))


class _CohortUrn(Urn[int]):
    """Cohorts that have a match. A ticket is the cohort's id, or the `seq` of its leader."""

    def __init__(self, selection: Selection, rng: np.random.Generator, request: Request) -> None:
        self.rng, self._selection, self._request = rng, selection, request
        self._decay = None if request.half_life is None else Decay(selection, request.half_life)
        if (largest := selection.tx.state.largest_cohort) > FEW_MEMBERS:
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
        rows = selection.tx.rows(query, **selection.values, listed=tickets.tolist())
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
        found = list_eligible(selection, request.size or 1, request.informative)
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
    size, contrast = request.size, request.informative
    if request.order_by is None:
        drawn = _CohortUrn(selection, rng, request).draw(request.count)
        groups = random_members(selection, rng, drawn, size, contrast)
    else:
        groups = groups_in_order(selection, rng, order_names(request.order_by), size, contrast)
    return list(islice(groups, request.count))
