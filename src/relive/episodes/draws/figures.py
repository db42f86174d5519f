"""Figures about groups, such as the spread of their rewards, to weigh or order them by."""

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
from relive.episodes.database.tables import episodes, groups
from relive.episodes.draws import weights
from relive.episodes.encoding import keys
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import Junction, condition, value_of
from relive.episodes.filters.fields import VERSION, Field
from relive.episodes.filters.selection import Plan, Selection

GROUP_COLUMNS = ("task", "size", "success_rate", "mean_reward", "reward_std", "version", "uses")
# The columns that describe a group as a whole.
WHOLE_GROUP = ("size", "success_rate", "mean_reward", "reward_std")
_MEMBER_COLUMNS = {"success_rate": "success", "mean_reward": "reward", "reward_std": "reward"}

_COUNTS = Statement(
    sa.select(*groups.c["id", "size", "judged", "successes"]).where(
        among(groups.c.id, param("ids"))
    )
)
_LARGEST = Statement(sa.select(sa.func.max(groups.c.size)))


def members_where(shape: Junction) -> list[Expression]:
    return [
        episodes.c.seq.between(param("first"), param("last")),
        unindexed(condition(shape)),
    ]


@statement
def _member_values(plan: Plan, column: str) -> Query:
    query = sa.select(episodes.c.group_id, value_of(column, "field"))
    if plan.via == "groups":
        return query.where(among(episodes.c.group_id, param("groups")), *members_where(plan.shape))
    return query.where(*plan.where())


def counts(selection: Selection, ids: list[int]) -> dict[int, Row]:
    """Each group's finished members, matching or not: all, those judged, and the successes."""
    return {row[0]: row[1:] for row in selection.tx.rows(_COUNTS, ids=ids)}


class Figures:
    """Columns with one value per group, over its matching members, in the order of `ids`."""

    def __init__(self, selection: Selection, ids: Sequence[int], few: bool) -> None:
        self._selection = selection
        self._plan = Plan(selection.shape, "groups") if few else selection.plan
        self._few = list(ids) if few else []
        self._places = {group: place for place, group in enumerate(ids)}

    def _members(self, source: Field) -> tuple[NDArray[np.intp], list[Any]]:
        rows: list[Row] = self._selection.tx.rows(
            _member_values(self._plan, source.column),
            **self._selection.values,
            field=keys.text(source.name),
            groups=self._few,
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
        if name in ("size", "success_rate") and count and not self._selection.is_filtered:
            found = counts(self._selection, list(self._places))
            size, judged, successes = np.array([found[id] for id in self._places]).T
            rates = successes / np.where(judged, judged, np.nan)
            return np.asarray(size if name == "size" else rates)
        if name == "size":
            return np.bincount(self._members(Field("column", "finished"))[0], minlength=count)
        source = _member_source(self._selection, name)
        places, stored = self._members(source)
        values = weights.as_column(source, stored)
        if values.dtype == object:
            shared = np.full(count, None, dtype=object)
            shared[places] = values
            return shared
        least, greatest = np.full((2, count), np.nan)
        np.fmin.at(least, places, values)
        np.fmax.at(greatest, places, values)
        if name in ("version", "uses"):
            return np.asarray(greatest)
        sizes = np.bincount(places, minlength=count)
        with np.errstate(invalid="ignore"):  # Clipped, the mean of equal values is exact.
            means = np.clip(np.bincount(places, values, count) / sizes, least, greatest)
        if name != "reward_std":
            return np.asarray(means)
        squares = np.bincount(places, (values - means[places]) ** 2, count)
        return np.sqrt(squares / np.maximum(sizes - 1, 1))


def _member_source(selection: Selection, name: str) -> Field:
    return weights.field_named(selection, _MEMBER_COLUMNS.get(name, name))


def upper_bound(selection: Selection, name: str) -> float:
    """A number that `Figures.column(name)` never exceeds; infinity where no index can tell."""
    if name == "size":
        return selection.tx.value(_LARGEST) or math.inf
    source = _member_source(selection, name)
    if name != "reward_std":
        return weights.upper_bound(selection.tx, source)
    least, greatest = indexes.extremes(selection.tx, source)
    return (greatest - least) / math.sqrt(2) if least != greatest else math.inf
