"""Lists and counts cohorts: the matching episodes that share a group, or else a task."""

from typing import Any

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import (
    Expression,
    Query,
    Statement,
    constant,
    paged,
    param,
    statement,
    unindexed,
)
from relive.episodes.database.tables import cohorts as cohort_table
from relive.episodes.database.tables import episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.encoding.tallies import Tally
from relive.episodes.filters.conditions import Junction, condition
from relive.episodes.filters.selection import Plan, Selection, in_span
from relive.episodes.reads import fetching


def members_where(shape: Junction, episode: Any = episodes) -> list[Expression]:
    """Conditions for a member that matches, to go beside one on `cohort`."""
    return [in_span(episode.c.seq), unindexed(condition(shape, episode))]


def _eligible(plan: Plan, informative: bool) -> Query:
    """The cohorts with at least `size` matches."""
    # Grouping by the bare column would lead a planner through its index, past every episode.
    cohort = episodes.c.cohort + constant(0)
    query = sa.select(cohort).where(*plan.where()).group_by(cohort)
    query = query.having(sa.func.count() >= param("size"))
    reward = episodes.c.reward
    return query.having(sa.func.min(reward) < sa.func.max(reward)) if informative else query


_listing = statement(_eligible)


def list_eligible(selection: Selection, size: int, informative: bool) -> list[int]:
    query = _listing(selection.plan, informative)
    return sorted(selection.tx.column(query, **selection.values, size=size))


@statement
def _few_members(shape: Junction) -> Query:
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


def few_members(selection: Selection, cohort: int, few: int = MAX_INTEGER) -> list[Row]:
    """Each match's `seq` and reward; for a cohort of more than `few`, just None and its size."""
    query = _few_members(selection.shape)
    return selection.tx.rows(query, **selection.values, cohort=cohort, few=few)


@statement
def _page(plan: Plan, informative: bool) -> Query:
    return paged(_eligible(plan, informative).order_by(sa.func.max(episodes.c.seq).desc()))


@statement
def _count(plan: Plan, informative: bool) -> Query:
    return sa.select(sa.func.count()).select_from(_eligible(plan, informative).subquery())


def page(
    selection: Selection, informative: bool, limit: int, offset: int
) -> list[list[fetching.Packed]]:
    """The members of a page of groups, the most recently joined first."""
    query = _page(selection.for_listing().plan, informative)
    found = selection.tx.column(query, **selection.values, size=1, limit=limit, offset=offset)
    members = [sorted(seq for seq, _ in few_members(selection, cohort)) for cohort in found]
    return fetching.fetch_groups(selection.tx, members)


_TALLIES = Statement(
    sa.select(cohort_table.c.tally, sa.func.count())
    .where(cohort_table.c.size >= param("size"))
    .group_by(cohort_table.c.tally)
)


def _count_all(tx: Transaction, informative: bool) -> int:
    """Without a filter, the tallies tell."""
    rows = tx.rows(_TALLIES, size=2 if informative else 1)
    if informative:
        return sum(cohorts for tally, cohorts in rows if not Tally.unpack(tally).is_flat)
    return sum(cohorts for tally, cohorts in rows if Tally.unpack(tally).size > 0)


def count(selection: Selection, informative: bool) -> int:
    if not selection.is_filtered:
        return _count_all(selection.tx, informative)
    query = _count(selection.for_listing().plan, informative)
    return int(selection.tx.value(query, **selection.values, size=1))
