"""Draws of groups: first the group, then its members."""

import math
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.sql import Query, Statement, among, constant, exists, param, statement
from relive.episodes.database.tables import episodes, groups
from relive.episodes.draws import figures, weights
from relive.episodes.draws.figures import GROUP_COLUMNS, Figures, members_where
from relive.episodes.draws.members import random_members
from relive.episodes.draws.ordered import groups_in_order
from relive.episodes.draws.rejection import Decay, Floats, Population, Weighted
from relive.episodes.filters.conditions import Junction
from relive.episodes.filters.names import order_names
from relive.episodes.filters.scan import Ints
from relive.episodes.filters.selection import Selection
from relive.episodes.reads.groups import eligible

# What looking at one group costs, in episodes visited by a listing.
_GROUP_COST = 24
# The most distinct values, such as versions, that are walked to find where the members lie.
_MAX_WALK = 128

_ID_RANGE = Statement(
    sa.select(
        *(sa.select(end(groups.c.id)).scalar_subquery() for end in (sa.func.min, sa.func.max))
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
def _with_a_match(shape: Junction, listed: bool) -> Query:
    member = sa.select(constant(1)).where(episodes.c.group_id == groups.c.id, *members_where(shape))
    query = sa.select(groups.c.id).where(exists(member, episodes))
    return query.where(among(groups.c.id, param("listed"))) if listed else query


class _Groups(Population):
    """The id of each group that has a match."""

    def __init__(self, selection: Selection, rng: np.random.Generator, request: Request) -> None:
        decay = None if request.half_life is None else Decay(selection, request.half_life)
        super().__init__(selection, rng, decay)
        self._request, weight = request, request.weight
        ((first, last),) = selection.tx.rows(_ID_RANGE)
        self._ids = range(0) if first is None else range(first, last + 1)
        if (usual_size := selection.size // max(1, len(self._ids))) > 32:
            # Else a large group's few recent members would be sought among all its old ones.
            selection.narrow_span(min(usual_size // 2, _MAX_WALK))
        self.bound = 1.0 if weight is None else math.inf
        if isinstance(weight, str):
            self.bound = figures.upper_bound(selection, weight)
        if self.bound == math.inf:
            selection.for_listing()

    def cost_of_listing(self) -> float:
        if self.bound == math.inf:
            return 0
        return min(len(self._ids), self.selection.size / _GROUP_COST)

    def blind(self, candidates: int) -> Ints:
        return self.rng.integers(self._ids.start, self._ids.stop, candidates)

    def hits(self, drawn: Ints, first: int) -> Weighted:
        selection = self.selection
        values = selection.values | {"listed": drawn.tolist()}
        values["first"] = max(values["first"], first)
        found = sorted(selection.tx.column(_with_a_match(selection.shape, True), **values))
        return found, self._log_weights(found, few=True)

    def listing(self) -> Weighted:
        selection, request = self.selection, self._request
        if request.weight is None and len(self._ids) * _GROUP_COST < selection.size:
            query = _with_a_match(selection.shape, False)
            found = sorted(selection.tx.column(query, **selection.values))
        else:
            found = eligible(selection, request.size or 1, request.informative)
        return found, self._log_weights(found, few=False)

    def _log_weights(self, ids: list[int], few: bool) -> Floats | None:
        weight, known = self._request.weight, Figures(self.selection, ids, few)
        by_age = self.decay.log_weights(known.newest_versions()) if self.decay else None
        if weight is None:
            return by_age
        if isinstance(weight, str):
            given = weights.log_weights_by_name(weight, known.column(weight))
        else:
            columns = weights.Columns(GROUP_COLUMNS, known.column)
            given = weights.log_weights_by_function(weight, columns, len(ids))
        return given if by_age is None else given + by_age


def sample_groups(
    selection: Selection, rng: np.random.Generator, request: Request
) -> list[list[int]]:
    """The members of up to `count` distinct groups."""
    wanted = request.count, request.size, request.informative
    if request.order_by is not None:
        return groups_in_order(selection, rng, order_names(request.order_by), *wanted)
    drawn = _Groups(selection, rng, request).draw(request.count)
    return random_members(selection, rng, drawn, *wanted)
