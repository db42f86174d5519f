"""Groups taken in order, with nothing left to chance."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from relive.episodes.draws.figures import WHOLE_GROUP, Figures
from relive.episodes.draws.members import FEW_MEMBERS, random_members
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.episode import informative
from relive.episodes.filters.fields import GROUP, REWARD
from relive.episodes.filters.names import Order
from relive.episodes.filters.selection import Selection
from relive.episodes.reads.groups import eligible as list_eligible


def groups_in_order(
    selection: Selection,
    rng: np.random.Generator,
    names: list[str],
    count: int,
    size: int | None,
    contrast: bool,
) -> list[list[int]]:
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
        return random_members(selection, rng, iter(ranked), count, size, contrast)
    return list(islice(_first_members(selection, ranked, order, size, contrast), count))


def _first_members(
    selection: Selection, ranked: Iterable[int], order: Order, size: int | None, contrast: bool
) -> Iterator[list[int]]:
    for group in ranked:
        members = selection.having(GROUP, group)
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
        for _, group, *values in selection.rows(GROUP, *(it for it, _ in order), order=order):
            firsts.setdefault(group, values)
    figures, ranked = Figures(selection, eligible, few=False), eligible
    # Each sort is stable, so the last name goes first.
    for name in reversed(names):
        if _is_figure(name):
            column = figures.column(name.removeprefix("-")).tolist()
            values = [None if math.isnan(value) else value for value in column]
        else:
            values = [firsts[group].pop() for group in eligible]
        value_of = dict(zip(eligible, values, strict=True))
        present = [group for group in ranked if value_of[group] is not None]
        present.sort(key=value_of.__getitem__, reverse=name.startswith("-"))
        ranked = present + [group for group in ranked if value_of[group] is None]
    return ranked


def _by_first_member(selection: Selection, order: Order) -> Iterator[int]:
    """Each group at the place of its first member."""
    seen, offset, limit = set(), 0, 256
    while rows := selection.rows(GROUP, order=order, limit=limit, offset=offset):
        for _, group in rows:
            if group not in seen:
                seen.add(group)
                yield group
        offset, limit = offset + limit, 4 * limit
