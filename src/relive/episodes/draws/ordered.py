"""Groups taken in order, with nothing left to chance."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from relive.episodes.draws.cohorts import WHOLE_GROUP, Figures
from relive.episodes.draws.members import COHORT, FEW_MEMBERS, random_members
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.episode import informative
from relive.episodes.filters.fields import REWARD
from relive.episodes.filters.names import Order
from relive.episodes.filters.selection import Selection
from relive.episodes.reads.groups import eligible as list_eligible


def groups_in_order(
    selection: Selection,
    rng: np.random.Generator,
    names: list[str],
    size: int | None,
    contrast: bool,
) -> Iterator[list[int]]:
    """Groups ordered by figures of their own and by names of their first members.

    Those names also order a group's members. Under figures alone the members are random.
    """
    of_members = [name for name in names if not _is_figure(name)]
    order = selection.for_listing().names.order(selection.tx, of_members)
    if of_members == names:
        ranked: Iterable[int] = _by_first_member(selection, order)
    else:
        ranked = _by_figures(selection, names, order, list_eligible(selection, size or 1, contrast))
    if names and not of_members:
        yield from random_members(selection, rng, ranked, size, contrast)
        return
    for cohort in ranked:
        members = selection.having(COHORT, cohort)
        members.choose_index(MAX_INTEGER if selection.index is None else FEW_MEMBERS)
        rows = members.rows(REWARD, order=order, limit=size)
        is_flat = contrast and not informative(reward for _, reward in rows)
        if len(rows) >= (size or 1) and not is_flat:
            yield [seq for seq, _ in rows]


def _is_figure(name: str) -> bool:
    return name.removeprefix("-") in WHOLE_GROUP


def _by_figures(
    selection: Selection, names: list[str], order: Order, eligible: list[int]
) -> list[int]:
    firsts: dict[int, list[Any]] = {}
    if order:
        for _, cohort, *values in selection.rows(COHORT, *(it for it, _ in order), order=order):
            firsts.setdefault(cohort, values)
    figures, ranked = Figures(selection, eligible, few=False), eligible
    # Each sort is stable, so the last name goes first.
    for name in reversed(names):
        if _is_figure(name):
            column = figures.column(name.removeprefix("-")).tolist()
            values = [None if math.isnan(value) else value for value in column]
        else:
            values = [firsts[cohort].pop() for cohort in eligible]
        value_of = dict(zip(eligible, values, strict=True))
        present = [cohort for cohort in ranked if value_of[cohort] is not None]
        present.sort(key=value_of.__getitem__, reverse=name.startswith("-"))
        ranked = present + [cohort for cohort in ranked if value_of[cohort] is None]
    return ranked


def _by_first_member(selection: Selection, order: Order) -> Iterator[int]:
    """Each cohort at the place of its first member."""
    seen, offset, limit = set(), 0, 256
    while rows := selection.rows(COHORT, order=order, limit=limit, offset=offset):
        for _, cohort in rows:
            if cohort not in seen:
                seen.add(cohort)
                yield cohort
        offset, limit = offset + limit, 4 * limit
