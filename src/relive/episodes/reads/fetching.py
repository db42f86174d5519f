"""Fetches episodes and steps. Decoding is a separate stage, done after the lock is released."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import (
    Query,
    Statement,
    among,
    constant,
    limited,
    paged,
    param,
    statement,
)
from relive.episodes.database.tables import HEADER, Bytes, chunks, episodes, steps
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, keys
from relive.episodes.encoding.records import Step
from relive.episodes.episode import Episode, Label
from relive.episodes.filters.ordering import in_order, parse_order
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import FormatError

_STREAM_PAGE = 64
_SHOWN = (
    *("seq", "id", "appended", "reward", "success", "quality", "version", "finished"),
    *("created", "uses", "last_used"),
)
_ROWS = Statement(sa.select(*episodes.c[_SHOWN]).where(among(episodes.c.seq, param("seqs"))))
_CHUNKS = Statement(
    sa.select(*chunks.c["episode", "start", "count", "data"])
    .where(among(chunks.c.episode, param("seqs")))
    .order_by(chunks.c.episode, chunks.c.start)
)
_FIND = Statement(sa.select(episodes.c.seq).where(episodes.c.id == param("id", Bytes)))


class Packed(NamedTuple):
    """An episode as it came out of the database."""

    row: Row
    chunks: list[Row]

    @property
    def seq(self) -> int:
        return int(self.row[0])

    @property
    def id(self) -> Label:
        label: Label = keys.decode(self.row[1])
        return label

    def arrivals(self) -> list[Step]:
        """The steps in the order in which they were stored."""
        return [step for *_, count, data in self.chunks[1:] for step in codec.unpack(data, count)]

    def steps_at(self, positions: list[int]) -> list[tuple[Label, Step]]:
        episode_id, arrivals = self.id, self.arrivals()
        return [(episode_id, arrivals[position]) for position in positions]

    def unpack(self) -> Episode:
        if not self.chunks or self.chunks[0][1] != HEADER:
            raise FormatError(f"Episode {self.id!r} has lost its data. store.check() says more.")
        # Without __init__, which would copy the steps and add up their rewards again.
        episode = Episode.__new__(Episode)
        episode.id = self.id
        appended, episode.reward, success, episode.quality, episode.version = self.row[2:7]
        finished, episode.created, episode.uses, episode.last_used = self.row[7:]
        episode.success = None if success is None else bool(success)
        episode.finished = bool(finished)
        ((episode.task, episode.group, episode.tags),) = codec.unpack(self.chunks[0][3], 1)
        episode.steps = self.arrivals()
        if appended:
            episode.steps.sort(key=keys.step_order)
        return episode


def fetch(tx: Transaction, seqs: Sequence[int]) -> list[Packed]:
    """These episodes, in this order."""
    if not seqs:
        return []
    wanted = list(seqs)
    found = {row[0]: Packed(row, []) for row in tx.rows(_ROWS, seqs=wanted)}
    for chunk in tx.rows(_CHUNKS, seqs=wanted):
        found[chunk[0]].chunks.append(chunk)
    return [found[seq] for seq in seqs]


def fetch_by_id(tx: Transaction, id_key: bytes) -> Packed | None:
    found = fetch(tx, tx.column(_FIND, id=id_key))
    return found[0] if found else None


def fetch_page(selection: Selection, order_by: Any, limit: int, offset: int) -> list[Packed]:
    order = parse_order(selection, order_by)
    found = in_order(selection.for_listing(), order, ("seq",), limit, offset)
    return fetch(selection.tx, [seq for (seq,) in found])


def fetch_groups(tx: Transaction, groups: Sequence[list[int]]) -> list[list[Packed]]:
    found = iter(fetch(tx, [seq for members in groups for seq in members]))
    return [[next(found) for _ in members] for members in groups]


def unpacked(packed: Iterable[Packed]) -> list[Episode]:
    return [episode.unpack() for episode in packed]


@statement
def _after(plan: Plan) -> Query:
    query = sa.select(episodes.c.seq).where(*plan.where())
    return limited(query.order_by(episodes.c.seq))


def _fetch_between(selection: Selection, first: int, last: int) -> list[Packed]:
    values = selection.values | {"first": first, "last": last, "limit": _STREAM_PAGE}
    return fetch(selection.tx, selection.tx.column(_after(Plan(selection.shape, "span")), **values))


def stream(read: Callable[[Callable[[Selection], Any]], Any]) -> Iterator[Episode]:
    """The matches that have arrived by now. `read` runs a function in a new transaction."""
    last = read(lambda selection: selection.tx.state.last_seq)

    def pages(first: int) -> Iterator[Episode]:
        while found := read(partial(_fetch_between, first=first, last=last)):
            first = found[-1].seq + 1
            yield from (packed.unpack() for packed in found)

    return pages(0)


@statement
def _count(plan: Plan) -> Query:
    return sa.select(sa.func.count()).select_from(episodes).where(*plan.where())


def count(selection: Selection) -> int:
    if not selection.shape.parts:
        return selection.tx.state.episodes
    return int(selection.tx.value(_count(selection.for_listing().plan), **selection.values))


def _matching_steps(plan: Plan, *selected: Any) -> Query:
    joined = episodes.join(steps, steps.c.episode == episodes.c.seq + constant(0))
    return sa.select(*selected).select_from(joined).where(*plan.where(step=steps))


@statement
def _count_steps(plan: Plan) -> Query:
    return _matching_steps(plan, sa.func.count())


@statement
def _page_of_steps(plan: Plan) -> Query:
    query = _matching_steps(plan, episodes.c.seq, steps.c.position)
    return paged(query.order_by(episodes.c.seq, steps.c.sort_key, steps.c.position))


def count_steps(selection: Selection) -> int:
    if not selection.shape.parts:
        return selection.tx.state.steps
    return int(selection.tx.value(_count_steps(selection.for_listing().plan), **selection.values))


def fetch_steps(selection: Selection, limit: int, offset: int) -> list[tuple[Packed, list[int]]]:
    """A page of matching steps: each episode concerned, with the positions wanted from it."""
    query = _page_of_steps(selection.for_listing().plan)
    positions: dict[int, list[int]] = {}
    for seq, position in selection.tx.rows(query, **selection.values, limit=limit, offset=offset):
        positions.setdefault(seq, []).append(position)
    return list(zip(fetch(selection.tx, list(positions)), positions.values(), strict=True))
