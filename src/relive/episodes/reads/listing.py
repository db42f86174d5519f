"""Pages and streams of matching episodes and steps."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.fetching import Packed, fetch
from relive.episodes.database.sql import Query, statement
from relive.episodes.database.tables import episodes
from relive.episodes.encoding.records import Step
from relive.episodes.episode import Episode, Label
from relive.episodes.filters.fields import Field
from relive.episodes.filters.search import Search
from relive.episodes.filters.selection import Plan, Selection

_STREAM_PAGE = 64


def page(selection: Selection, order_by: Any, limit: int, offset: int) -> list[Packed]:
    order = selection.names.order(selection.tx, order_by)
    found = selection.for_listing().rows(order=order, limit=limit, offset=offset)
    return fetch(selection.tx, [seq for (seq,) in found])


def stream(search: Search) -> Iterator[Episode]:
    """The matches that have arrived by now, each page from a transaction of its own."""
    last = search.read(lambda selection: selection.tx.state.last_seq)

    def read_page(first: int, selection: Selection) -> tuple[list[Packed], int | None]:
        seqs, following = selection.next_page(first, last, _STREAM_PAGE)
        return fetch(selection.tx, seqs), following

    def pages(first: int | None) -> Iterator[Episode]:
        while first is not None:
            found, first = search.read(partial(read_page, first))
            yield from (packed.unpack() for packed in found)

    return pages(0)


@statement
def _total_length(plan: Plan) -> Query:
    return sa.select(sa.func.sum(episodes.c.length)).where(*plan.where())


def count_steps(selection: Selection) -> int:
    if not selection.is_filtered:
        return selection.tx.state.steps
    if not selection.for_listing().is_exact:
        return int(selection.verdicts()[1].sum())
    return int(selection.tx.value(_total_length(selection.plan), **selection.values) or 0)


def steps(selection: Selection, limit: int, offset: int) -> Iterator[tuple[Label, Step]]:
    """A page of matching steps, which are decoded when the iterator runs, after the transaction."""
    if selection.for_listing().is_exact:
        seqs, counts = np.array(selection.rows(Field("column", "length")), int).reshape(-1, 2).T
    else:
        seqs, counts = selection.verdicts()
    ends = counts.cumsum()
    wanted = (counts > 0) & (ends > offset) & (ends - counts - offset < limit)
    skipped = offset - int(counts[ends <= offset].sum())
    found = (
        (packed.id, step)
        for packed in fetch(selection.tx, seqs[wanted].tolist())
        for episode in [packed.unpack()]
        for step in episode.steps
        if selection.is_exact or selection.scan.verdicts.holds(episode, step)
    )
    return islice(found, skipped, min(skipped + limit, sys.maxsize))
