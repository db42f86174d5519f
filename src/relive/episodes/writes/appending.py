"""Adds steps to a stored episode, and merges a repeated step into the one that is there."""

from typing import Any

import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Statement, among, param
from relive.episodes.database.tables import Bytes, chunks, steps
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, keys, step_index
from relive.episodes.encoding.records import Step, check_size, step_id_key, summed
from relive.episodes.episode import step_reward
from relive.episodes.filters.names import Names
from relive.episodes.values import check_tokens
from relive.episodes.writes.rows import register_step_keys

# A chunk is joined to the one before it until that is this many times its size. Steps that repeat
# the conversation compress only within a chunk, so there must be few: about log16(steps).
_CHUNK_RATIO = 16

_mine = (chunks.c.episode == param("seq")) & (chunks.c.start >= param("start"))
_LAYOUT = Statement(
    sa.select(*chunks.c["start", "count", "size"]).where(_mine).order_by(chunks.c.start)
)
_TAKE_CHUNKS = Statement(
    chunks.delete()
    .where(_mine, chunks.c.start < param("stop"))
    .returning(*chunks.c["start", "count", "data"])
)
_my_steps = steps.c.episode == param("seq")
_KNOWN_IDS = Statement(
    sa.select(steps.c.step_id, steps.c.position).where(
        _my_steps, steps.c.step_id.is_not(None), among(steps.c.step_id, param("ids", Bytes))
    )
)
_DROP_STEPS = Statement(
    steps.delete().where(_my_steps, among(steps.c.position, param("positions")))
)
_DROP_ALL_STEPS = Statement(steps.delete().where(_my_steps))
_REWARDS = Statement(sa.select(steps.c.reward).where(_my_steps, steps.c.reward.is_not(None)))


class StepLog:
    """The steps of one episode, in order of arrival."""

    def __init__(self, tx: Transaction, names: Names, row: dict[str, Any]) -> None:
        self._tx, self._names, self._seq = tx, names, row["seq"]
        self.length: int = row["length"]
        self._summary: bytes | None = row["summary"]

    @property
    def columns(self) -> dict[str, Any]:
        """What the episode's row should now say of its steps."""
        return {"length": self.length, "summary": self._summary}

    def take_all(self) -> list[Step]:
        """Remove every step, and return them."""
        self._tx.run(_DROP_ALL_STEPS, seq=self._seq)
        taken = self._take_chunks(0, self.length)
        self._tx.state.steps -= self.length
        self.length, self._summary = 0, step_index.summary([])
        return [step for _, count, data in taken for step in codec.unpack(data, count)]

    def extend(self, new: list[Step], ordered: bool = True) -> None:
        """Add steps as they are. Unless `ordered`, their `step` and `time` mean nothing."""
        if not new:
            return
        raw = codec.pack_steps(new)
        layout = self._tx.rows(_LAYOUT, seq=self._seq, start=0)
        check_size(len(raw) + sum(row[2] for row in layout), self.length + len(new))
        start, size = self.length, len(raw)
        while layout and layout[-1][2] < _CHUNK_RATIO * size:
            start, _, earlier_size = layout.pop()
            size += earlier_size
        self._index(dict(enumerate(new, self.length)), ordered)
        self.length += len(new)
        self._tx.state.steps += len(new)
        self._join(start, raw)

    def merge(self, new: list[Step]) -> None:
        """Add steps, except that one whose `id` is here already updates that step's keys."""
        ids = [step_id_key(step, index) for index, step in enumerate(new)]
        wanted = [key for key in ids if key is not None]
        known = self._tx.rows(_KNOWN_IDS, seq=self._seq, ids=wanted) if wanted else []
        positions: dict[bytes | None, int] = dict(known)
        updates: dict[int, Step] = {}
        arriving: list[Step] = []
        for key, step in zip(ids, new, strict=True):
            position = positions.get(key, self.length + len(arriving))
            if key is not None:
                positions[key] = position
            if position < self.length:
                updates[position] = updates.get(position, {}) | step
            elif position < self.length + len(arriving):
                arriving[position - self.length] = _merged(arriving[position - self.length], step)
            else:
                arriving.append(step)
        if updates:
            self._update(updates)
        self.extend(arriving)

    def compact(self) -> None:
        if len(self._tx.rows(_LAYOUT, seq=self._seq, start=0)) > 1:
            self._join(0, b"")

    def total_reward(self) -> float | None:
        return summed({"reward": reward} for reward in self._tx.column(_REWARDS, seq=self._seq))

    def _update(self, updates: dict[int, Step]) -> None:
        changed = {}
        layout = self._tx.rows(_LAYOUT, seq=self._seq, start=0)
        total = sum(row[2] for row in layout)
        for start, count, size in layout:
            inside = [position for position in updates if start <= position < start + count]
            if inside:
                held = codec.unpack(self._take_chunks(start, start + 1)[0][2], count)
                for position in inside:
                    step = _merged(held[position - start], updates[position])
                    if not step_index.words([held[position - start]]) <= step_index.words([step]):
                        self._summary = None  # only the other steps could tell if a word is gone
                    changed[position] = held[position - start] = step
                raw = codec.pack_steps(held)
                total += len(raw) - size
                check_size(total, self.length)
                self._tx.insert(chunks, [(self._seq, start, count, len(raw), codec.compress(raw))])
        self._tx.run(_DROP_STEPS, seq=self._seq, positions=list(changed))
        self._index(changed, ordered=True)

    def _index(self, by_position: dict[int, Step], ordered: bool) -> None:
        rows = []
        for position, step in by_position.items():
            reward = None if step_reward(step) is None else float(step_reward(step))
            has_id = type(step.get("id")) in (str, int)
            step_id = step_id_key(step, position) if has_id else None
            sort_key = keys.step_order(step) if ordered else None
            rows.append((self._seq, position, b"", step_id, sort_key, reward))
        self._tx.insert(steps, rows)
        register_step_keys(self._tx, step_index.key_paths(list(by_position.values())))
        self._summary = step_index.summary(by_position.values(), self._summary)

    def _join(self, start: int, tail: bytes) -> None:
        """Make one chunk of those from `start` on and the packed steps in `tail`."""
        taken = self._take_chunks(start, self.length)
        raw = b"".join([*(codec.decompress(data) for _, _, data in taken), tail])
        row = (self._seq, start, self.length - start, len(raw), codec.compress(raw))
        self._tx.insert(chunks, [row])

    def _take_chunks(self, start: int, stop: int) -> list[Row]:
        return sorted(self._tx.rows(_TAKE_CHUNKS, seq=self._seq, start=start, stop=stop))


def _merged(old: Step, new: Step) -> Step:
    step = old | new
    if step.get("token_ids") is not None:
        check_tokens(step, f"steps[id={step['id']!r:.60}]")
    return step
