"""Fetches episodes. Decoding is a separate stage, done after the transaction has ended."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import HEADER, Bytes, chunks, episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, keys
from relive.episodes.encoding.records import Step
from relive.episodes.episode import Episode, Label
from relive.errors import FormatError

_SHOWN = (
    *("seq", "id", "appended", "reward", "success", "quality", "version", "finished"),
    *("created", "uses", "last_used", "revision"),
)
_ROWS = Statement(sa.select(*episodes.c[_SHOWN]).where(among(episodes.c.seq, param("seqs"))))
_chunks = (
    sa.select(*chunks.c["episode", "start", "count", "data"])
    .where(among(chunks.c.episode, param("seqs")))
    .order_by(chunks.c.episode, chunks.c.start)
)
_CHUNKS, _HEADERS = Statement(_chunks), Statement(_chunks.where(chunks.c.start == constant(HEADER)))
HEADER_DATA = (
    sa.select(chunks.c.data)
    .where(chunks.c.episode == episodes.c.seq, chunks.c.start == constant(HEADER))
    .scalar_subquery()
)
_FIND = Statement(sa.select(episodes.c.seq).where(episodes.c.id == param("id", Bytes)))


class Packed(NamedTuple):
    """An episode as it came out of the database."""

    row: Row
    chunks: list[Row]
    blobs: dict[int, bytes]

    @property
    def seq(self) -> int:
        return int(self.row[0])

    @property
    def id(self) -> Label:
        label: Label = keys.decode(self.row[1])
        return label

    @property
    def appended(self) -> bool:
        return bool(self.row[2])

    @property
    def revision(self) -> int:
        return int(self.row[11])

    @property
    def size(self) -> int:
        """Its compressed bytes."""
        return sum(len(chunk[3]) for chunk in self.chunks) + sum(map(len, self.blobs.values()))

    def used(self, now: float) -> "Packed":
        """As it is once a draw has counted its use."""
        return self._replace(row=(*self.row[:9], self.row[9] + 1, now, self.revision + 1))

    def arrivals(self) -> list[Step]:
        """The steps in the order in which they were stored."""
        follow = cache(self._blob) if self.blobs else self._blob
        runs = (codec.unpack(data, count, follow) for *_, count, data in self.chunks[1:])
        return [step for run in runs for step in run]

    def _blob(self, start: int) -> Any:
        return codec.unpack(self.blobs[start], 1)[0]

    def unpack(self) -> Episode:
        if not self.chunks or self.chunks[0][1] != HEADER:
            raise FormatError(f"Episode {self.id!r} has lost its data. store.check() says more.")
        # Without __init__, which would copy the steps and add up their rewards again.
        episode = Episode.__new__(Episode)
        episode.id = self.id
        appended, episode.reward, success, episode.quality, episode.version = self.row[2:7]
        finished, episode.created, episode.uses, episode.last_used = self.row[7:11]
        episode.success = None if success is None else bool(success)
        episode.finished = bool(finished)
        ((episode.task, episode.group, episode.tags),) = codec.unpack(self.chunks[0][3], 1)
        episode.steps = self.arrivals()
        if appended:
            episode.steps.sort(key=keys.step_order)
        return episode


def fetch(tx: Transaction, seqs: Sequence[int], steps: bool = True) -> list[Packed]:
    """Those of these episodes that are there, in this order; with their steps, or as if empty."""
    if not seqs:
        return []
    wanted = list(seqs)
    found = {row[0]: Packed(row, [], {}) for row in tx.rows(_ROWS, seqs=wanted)}
    for chunk in tx.rows(_CHUNKS if steps else _HEADERS, seqs=wanted):
        if chunk[1] < HEADER:
            found[chunk[0]].blobs[chunk[1]] = chunk[3]
        else:
            found[chunk[0]].chunks.append(chunk)
    return [found[seq] for seq in seqs if seq in found]


def fetch_by_id(tx: Transaction, id_key: bytes) -> Packed | None:
    found = fetch(tx, tx.column(_FIND, id=id_key))
    return found[0] if found else None


def fetch_groups(tx: Transaction, groups: Sequence[list[int]]) -> list[list[Packed]]:
    found = iter(fetch(tx, [seq for members in groups for seq in members]))
    return [[next(found) for _ in members] for members in groups]


def unpacked(packed: Iterable[Packed]) -> list[Episode]:
    return [episode.unpack() for episode in packed]
