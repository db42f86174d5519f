"""Figures about cohorts, such as the spread of their rewards, to weigh or order them by."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import (
    Expression,
    Query,
    Statement,
    among,
    param,
    statement,
    unindexed,
)
from relive.episodes.database.tables import cohorts, episodes
from relive.episodes.draws import weights
from relive.episodes.encoding import keys
from relive.episodes.encoding.tallies import Tally
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import Junction, condition, value_of
from relive.episodes.filters.fields import VERSION, Field
from relive.episodes.filters.selection import Plan, Selection

GROUP_COLUMNS = ("task", "size", "success_rate", "mean_reward", "reward_std", "version", "uses")
# The columns that describe a group as a whole, and that a `Tally` has too.
WHOLE_GROUP = ("size", "success_rate", "mean_reward", "reward_std")
_MEMBER_COLUMNS = {"success_rate": "success", "mean_reward": "reward", "reward_std": "reward"}

_TALLIES = Statement(
    sa.select(cohorts.c.id, cohorts.c.tally).where(among(cohorts.c.id, param("cohorts")))
)


def members_where(shape: Junction, episode: Any = episodes) -> list[Expression]:
    return [
        episode.c.seq.between(param("first"), param("last")),
        unindexed(condition(shape, episode)),
    ]


@statement
def _member_values(plan: Plan, column: str) -> Query:
    query = sa.select(episodes.c.cohort, value_of(column, "field"))
    if plan.via == "cohorts":
        return query.where(among(episodes.c.cohort, param("cohorts")), *members_where(plan.shape))
    return query.where(*plan.where())


def tallies(selection: Selection, ids: list[int]) -> dict[int, Tally]:
    """Totals over all the finished members of these cohorts, matching or not."""
    return {id: Tally.unpack(tally) for id, tally in selection.tx.rows(_TALLIES, cohorts=ids)}


class Figures:
    """Columns with one value per cohort, over its matching members, in the order of `ids`."""

    def __init__(self, selection: Selection, ids: Sequence[int], few: bool) -> None:
        self._selection = selection
        self._plan = Plan(selection.shape, "cohorts") if few else selection.plan
        self._few = list(ids) if few else []
        self._places = {cohort: place for place, cohort in enumerate(ids)}

    def _members(self, source: Field) -> tuple[NDArray[np.intp], list[Any]]:
        rows: list[Row] = self._selection.tx.rows(
            _member_values(self._plan, source.column),
            **self._selection.values,
            field=keys.text(source.name),
            cohorts=self._few,
        )
        rows = [row for row in rows if row[0] in self._places and row[1] is not None]
        places = np.array([self._places[row[0]] for row in rows], dtype=np.intp)
        return places, [row[1] for row in rows]

    def newest_versions(self) -> list[int | None]:
        newest: list[int | None] = [None] * len(self._places)
        for place, version in zip(*self._members(VERSION), strict=True):
            known = newest[place]
            newest[place] = version if known is None else max(known, version)
        return newest

    def column(self, name: str) -> NDArray[Any]:
        """One of `GROUP_COLUMNS`, or the mean of any other name; NaN where no member has it."""
        count = len(self._places)
        if name in WHOLE_GROUP and not self._selection.is_filtered:
            found = tallies(self._selection, list(self._places))
            return np.array([getattr(found[cohort], name) for cohort in self._places])
        if name == "size":
            return np.bincount(self._members(Field("column", "finished"))[0], minlength=count)
        source = _member_source(self._selection, name)
        places, stored = self._members(source)
        values = weights.as_column(source, stored)
        if values.dtype == object:
            shared = np.full(count, None, dtype=object)
            shared[places] = values
            return shared
        if name in ("version", "uses"):
            greatest = np.full(count, np.nan)
            np.fmax.at(greatest, places, values)
            return greatest
        sizes = np.bincount(places, minlength=count)
        with np.errstate(invalid="ignore"):
            means: NDArray[np.float64] = np.bincount(places, values, count) / sizes
        if name != "reward_std":
            return means
        # Measured from a member, not from the mean, equal rewards give exactly 0.
        origin = np.zeros(count)
        origin[places] = values
        offsets = values - origin[places]
        centred = offsets - (np.bincount(places, offsets, count) / np.maximum(sizes, 1))[places]
        return np.sqrt(np.bincount(places, centred**2, count) / np.maximum(sizes - 1, 1))


def _member_source(selection: Selection, name: str) -> Field:
    return selection.names.of_weight(selection.tx, _MEMBER_COLUMNS.get(name, name))


def upper_bound(selection: Selection, name: str) -> float:
    """A number that `Figures.column(name)` never exceeds; infinity where no index can tell."""
    if name == "size":
        return selection.tx.state.largest_cohort or math.inf
    source = _member_source(selection, name)
    if name != "reward_std":
        return weights.upper_bound(selection.tx, source)
    least, greatest = indexes.extremes(selection.tx, source)
    return (greatest - least) / math.sqrt(2) if least != greatest else math.inf
