"""Adds steps to a stored episode, and merges a repeated step into the one that is there."""

import dataclasses
from fractions import Fraction
from typing import Any, Self

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.sql import Insertion, Statement, among, constant, param
from relive.episodes.database.tables import Bytes, chunks, step_ids
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, step_index
from relive.episodes.encoding.records import Step, check_size, step_id_key
from relive.episodes.episode import step_reward
from relive.episodes.values import check_tokens
from relive.episodes.writes.rows import INSERT_CHUNKS, SEQ_OF_ID, THIS_EPISODE, drop_steps
from relive.errors import FieldError, FormatError

# No chunk crosses a multiple of this many steps, so no call decodes more than that for a step.
_BLOCK = 256
# A chunk is joined to the one before it until that is this many times its size. Steps that repeat
# the conversation compress only within a chunk, so there must be few.
_CHUNK_RATIO = 16

_these = chunks.c.episode == THIS_EPISODE, chunks.c.start.between(param("first"), param("last"))
_LAYOUT = Statement(
    sa.select(*chunks.c["start", "count", "size"]).where(*_these).order_by(chunks.c.start)
)
_DATA = Statement(sa.select(*chunks.c["start", "data"]).where(*_these))
_DROP_CHUNKS = Statement(chunks.delete().where(*_these))
_ALL_CHUNKS = Statement(
    sa.select(*chunks.c["data", "count"])
    .where(chunks.c.episode == THIS_EPISODE, chunks.c.start >= constant(0))
    .order_by(chunks.c.start)
)
_POSITIONS = Statement(
    sa.select(*step_ids.c["step_id", "position"]).where(
        step_ids.c.episode == THIS_EPISODE, among(step_ids.c.step_id, param("ids", Bytes))
    )
)
_INSERT_IDS = Insertion(tables.step_ids, episode=SEQ_OF_ID)


@dataclasses.dataclass
class Totals:
    """The size of an episode's steps, and their rewards, summed exactly so that one can leave."""

    size: int = 0
    rewarded: int = 0
    rewards: Fraction = Fraction()

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        try:
            size, rewarded, numerator, denominator = (int(part, 16) for part in data.split())
            return cls(size, rewarded, Fraction(numerator, denominator))
        except (ValueError, AttributeError, ZeroDivisionError):
            raise FormatError("An episode's totals are damaged. Restore the store.") from None

    def pack(self) -> bytes:
        return b"%x %x %x %x" % (self.size, self.rewarded, *self.rewards.as_integer_ratio())

    def count(self, step: Step, sign: int = 1) -> None:
        if (reward := step_reward(step)) is not None:
            self.rewarded += sign
            self.rewards += sign * Fraction(float(reward))

    @property
    def reward(self) -> float | None:
        try:
            return float(self.rewards) if self.rewarded else None
        except OverflowError:
            raise FieldError("The steps' rewards add up to infinity. Scale them down.") from None


@dataclasses.dataclass
class _Chunk:
    start: int
    count: int
    size: int
    raw: bytes | None = None  # its packed steps, if it is yet to be stored


class StepLog:
    """The steps of one episode, in order of arrival. It reads as it goes, and `save` writes."""

    def __init__(self, tx: Transaction, row: dict[str, Any]) -> None:
        self._tx, self._id = tx, row["id"]
        self.length, self.totals, self._summary = 0, Totals(), step_index.summary([])
        self.step_keys: set[bytes] = set()
        self._blocks: dict[int, list[_Chunk]] = {}
        self._new_ids: dict[bytes, int] = {}
        if row["appended"]:
            self.length, self._summary = row["length"], row["summary"]
            self.totals = Totals.unpack(row["totals"])
        self._stored = self.length
        self._replaces = not row["appended"] and row["length"] > 0
        if self._replaces:  # the one chunk that `add` wrote
            runs = (codec.unpack(*chunk) for chunk in tx.rows(_ALL_CHUNKS, id=self._id))
            self._extend([step for run in runs for step in run])

    def merge(self, new: list[Step]) -> None:
        """Add steps, except that one whose `id` is here already updates that step's keys."""
        ids = [step_id_key(step, index) for index, step in enumerate(new)]
        positions: dict[bytes | None, int] = dict(self._new_ids.items())
        if self._stored and (wanted := [key for key in ids if key is not None]):
            positions.update(self._tx.rows(_POSITIONS, id=self._id, ids=wanted))
        updates: dict[int, dict[int, Step]] = {}
        arriving: list[Step] = []
        for key, step in zip(ids, new, strict=True):
            position = positions.get(key, self.length + len(arriving))
            if key is not None:
                positions[key] = position
            if position < self.length:
                block = updates.setdefault(position // _BLOCK, {})
                block[position] = block.get(position, {}) | step
            elif position < self.length + len(arriving):
                arriving[position - self.length] = _merged(arriving[position - self.length], step)
            else:
                arriving.append(step)
        for number, changes in updates.items():
            self._update(number, changes)
        self._extend(arriving)
        check_size(self.totals.size, self.length)

    def compact(self) -> None:
        if self.length % _BLOCK and len(block := self._block(self.length // _BLOCK)) > 1:
            self._join(block, 0)

    def save(self) -> dict[str, Any]:
        """Write the steps, and return what the episode's row should now say of them."""
        tx, rows = self._tx, []
        if self._replaces:
            drop_steps(tx, self._id)
        for number, block in self._blocks.items():
            new = [(it, codec.compress(it.raw)) for it in block if it.raw is not None]
            if new and new[0][0].start < self._stored:
                last = (number + 1) * _BLOCK - 1
                tx.run(_DROP_CHUNKS, id=self._id, first=new[0][0].start, last=last)
            rows += [(self._id, it.start, it.count, it.size, data) for it, data in new]
        tx.insert(INSERT_CHUNKS, rows)
        tx.insert(_INSERT_IDS, [(self._id, *item) for item in self._new_ids.items()])
        totals = self.totals.pack()
        return {"appended": 1, "length": self.length, "summary": self._summary, "totals": totals}

    def _extend(self, new: list[Step]) -> None:
        self._index(new)
        for position, step in enumerate(new, self.length):
            if type(step.get("id")) in (str, int) and (key := step_id_key(step, position)):
                self._new_ids[key] = position
        done = 0
        while part := new[done : done + _BLOCK - self.length % _BLOCK]:
            block, raw = self._block(self.length // _BLOCK), codec.pack_steps(part)
            block.append(_Chunk(self.length, len(part), len(raw), raw))
            done, self.length = done + len(part), self.length + len(part)
            self.totals.size += len(raw)
            first, size, is_full = len(block) - 1, len(raw), not self.length % _BLOCK
            while first and (is_full or block[first - 1].size < _CHUNK_RATIO * size):
                first -= 1
                size += block[first].size
            self._join(block, first)

    def _update(self, number: int, changes: dict[int, Step]) -> None:
        block = self._block(number)
        whole = self._join(block, 0)
        held = codec.unpack(codec.compress(whole.raw or b""), whole.count)
        for position, change in changes.items():
            old = held[position - whole.start]
            step = held[position - whole.start] = _merged(old, change)
            if not step_index.words([old]) <= step_index.words([step]):
                self._summary = None  # only the other steps could tell if a word is gone
            self.totals.count(old, -1)
            self._index([step])
        raw = codec.pack_steps(held)
        self.totals.size += len(raw) - whole.size
        block[0] = _Chunk(whole.start, whole.count, len(raw), raw)

    def _index(self, steps: list[Step]) -> None:
        for step in steps:
            self.totals.count(step)
        self.step_keys |= step_index.key_paths(steps)
        self._summary = step_index.summary(steps, self._summary)

    def _block(self, number: int) -> list[_Chunk]:
        if number not in self._blocks:
            first, last = number * _BLOCK, (number + 1) * _BLOCK - 1
            is_stored = first < self._stored
            rows = self._tx.rows(_LAYOUT, id=self._id, first=first, last=last) if is_stored else []
            self._blocks[number] = [_Chunk(*row) for row in rows]
        return self._blocks[number]

    def _join(self, block: list[_Chunk], first: int) -> _Chunk:
        """Make one new chunk of the block's, from the `first` on."""
        parts = block[first:]
        data: dict[int, bytes] = {}
        if parts[0].raw is None:
            bounds = {"first": parts[0].start, "last": parts[-1].start}
            data = dict(self._tx.rows(_DATA, id=self._id, **bounds))
        raw = b"".join(it.raw or codec.decompress(data[it.start]) for it in parts)
        block[first:] = [_Chunk(parts[0].start, sum(it.count for it in parts), len(raw), raw)]
        return block[-1]


def _merged(old: Step, new: Step) -> Step:
    step = old | new
    if step.get("token_ids") is not None:
        check_tokens(step, f"steps[id={step['id']!r:.60}]")
    return step
