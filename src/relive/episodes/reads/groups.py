"""Lists and counts groups: the matching episodes that share a `group`, or else a task."""

import sqlalchemy as sa

from relive.episodes.database import fetching
from relive.episodes.database.sql import Query, constant, paged, param, statement
from relive.episodes.database.tables import episodes
from relive.episodes.filters.fields import GROUP
from relive.episodes.filters.selection import Plan, Selection


def _eligible(plan: Plan, informative: bool) -> Query:
    # Grouping by the bare column would lead a planner through its index, past every episode.
    group = episodes.c[GROUP.name] + constant(0)
    query = sa.select(group).where(*plan.where()).group_by(group)
    query = query.having(sa.func.count() >= param("size"))
    reward = episodes.c.reward
    return query.having(sa.func.min(reward) < sa.func.max(reward)) if informative else query


_listing = statement(_eligible)


@statement
def _page(plan: Plan, informative: bool) -> Query:
    return paged(_eligible(plan, informative).order_by(sa.func.max(episodes.c.seq).desc()))


@statement
def _count(plan: Plan, informative: bool) -> Query:
    return sa.select(sa.func.count()).select_from(_eligible(plan, informative).subquery())


def eligible(selection: Selection, size: int, informative: bool) -> list[int]:
    """The ids of the groups with at least `size` matches."""
    plan, values = selection.in_sql()
    return sorted(selection.tx.column(_listing(plan, informative), **values, size=size))


def page(
    selection: Selection, informative: bool, limit: int, offset: int
) -> list[list[fetching.Packed]]:
    """The members of a page of groups, the most recently joined first."""
    plan, values = selection.in_sql()
    query = _page(plan, informative)
    found = selection.tx.column(query, **values, size=1, limit=limit, offset=offset)
    members: dict[int, list[int]] = {group: [] for group in found}
    for seq, group in selection.rows(GROUP, among=(GROUP, found)):
        members[group].append(seq)
    return fetching.fetch_groups(selection.tx, list(members.values()))


def count(selection: Selection, informative: bool) -> int:
    plan, values = selection.in_sql()
    return int(selection.tx.value(_count(plan, informative), **values, size=1))
