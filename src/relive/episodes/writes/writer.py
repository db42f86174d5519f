"""The store's writes, each a function of one locked transaction."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive.episodes.database import fetching
from relive.episodes.database.sql import Statement, among, constant, param, statement
from relive.episodes.database.tables import HEADER, Bytes, chunks, episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, keys
from relive.episodes.encoding.records import Header, Record, Step, header_of, record_of, summed
from relive.episodes.encoding.tallies import Outcome
from relive.episodes.filters.names import Names
from relive.episodes.filters.selection import Selection
from relive.episodes.rules import Best, Newest, settings_from
from relive.episodes.values import same
from relive.episodes.writes import membership, ranking, rows
from relive.episodes.writes.appending import StepLog
from relive.episodes.writes.retention import Eviction, has_room
from relive.errors import CapacityError, FieldError, IdError

_DIGESTS = Statement(
    sa.select(episodes.c.id, episodes.c.digest, episodes.c.seq).where(
        among(episodes.c.id, param("ids", Bytes))
    )
)
_ROW = Statement(sa.select(episodes).where(episodes.c.id == param("id", Bytes)))
_HEADER = Statement(
    sa.select(chunks.c.data).where(
        chunks.c.episode == param("seq"), chunks.c.start == constant(HEADER)
    )
)
_COLUMNS = episodes.c.keys()
_CONTENT = ("reward", "success", "quality", "version", "finished")


@statement
def _set(columns: tuple[str, ...]) -> sa.Update:
    values = {name: param(name, episodes.c[name].type) for name in columns}
    return episodes.update().where(episodes.c.seq == param("which")).values(values)


def remove(selection: Selection) -> int:
    found = selection.for_listing().seqs().tolist()
    rows.delete(selection.tx, found)
    return len(found)


class Writer:
    def __init__(self, tx: Transaction, names: Names, rng: np.random.Generator) -> None:
        self._tx, self._names, self._rng = tx, names, rng
        self._settings = settings_from(tx.state.retention)

    def add(self, batches: Iterable[Sequence[Record]]) -> None:
        for batch in batches:
            records = self._unseen(batch)
            lengths = [record.body.length for record in records]
            self._check_fit(max(lengths, default=0))
            # Best and Reservoir judge each newcomer against the store as it then stands.
            together = isinstance(self._settings.keep, Newest) or has_room(
                self._tx, len(records), sum(lengths)
            )
            for part in [records] if together and records else [[record] for record in records]:
                last = rows.insert(self._tx, self._names, part)[-1]
                self._evict(last, has_just_finished=part[-1].columns["finished"])

    def _check_fit(self, length: int) -> None:
        max_steps = self._settings.max_steps
        if max_steps is not None and length > max_steps:
            raise CapacityError(
                f"An episode of {length} steps cannot fit in max_steps={max_steps}. "
                "Open the store with a larger max_steps."
            )

    def _unseen(self, records: Sequence[Record]) -> list[Record]:
        """The records whose ids are new. Each of the others must repeat what is stored."""
        found = self._tx.rows(_DIGESTS, ids=[record.id for record in records])
        stored = {key: (digest, seq) for key, digest, seq in found}
        fresh: dict[bytes, Record] = {}
        for record in records:
            if record.id in stored:
                digest, seq = stored[record.id]
                if digest == record.columns["digest"]:
                    continue
                episode = fetching.fetch(self._tx, [seq])[0].unpack()
                earlier = record_of(episode)
            else:
                earlier = fresh.setdefault(record.id, record)
            if earlier is not record and not same(_content(earlier), _content(record)):
                raise FieldError(
                    f"The id {keys.decode(record.id)!r} is taken by an episode with other content. "
                    "Give this one another id, or change the stored one with update()."
                )
        return list(fresh.values())

    def append(self, id_key: bytes, steps: list[Step], fields: dict[str, Any]) -> None:
        row = self._row(id_key)
        if row is None:
            episode_id = keys.decode(id_key)
            blank = record_of({"id": episode_id, "task": episode_id, "finished": False})
            header = _header([episode_id, None, {}], fields)
            # No digest, since no add() has had this content.
            record = Record(id_key, blank.columns | {"digest": b""}, header, blank.body)
            rows.insert(self._tx, self._names, [record])
            row = self._required_row(id_key)
        log = StepLog(self._tx, self._names, row)
        if not row["appended"] and log.length:
            log.extend(log.take_all())
        log.merge(steps)
        rows.add_blobs(self._tx, row["seq"], fields.get("blobs", []))
        self._check_fit(log.length)
        changes = {"appended": 1, **log.columns}
        if not row["finished"]:
            changes["written"] = self._tick()
        if not row["reward_given"] and any("reward" in step for step in steps):
            changes["reward"] = log.total_reward()
        self._change(row, changes, fields)

    def finish(self, id_key: bytes, steps: list[Step], fields: dict[str, Any]) -> None:
        if steps:
            self._required_row(id_key)
            self.append(id_key, steps, {"tags": {}, "blobs": fields["blobs"]})
        self.update(id_key, fields)

    def update(self, id_key: bytes, fields: dict[str, Any]) -> None:
        row = self._required_row(id_key)
        changes: dict[str, Any] = {}
        if "steps" in fields:
            self._check_fit(len(fields["steps"]))
            log = StepLog(self._tx, self._names, row)
            log.take_all()
            self._tx.run(rows.DROP_BLOBS, seq=row["seq"])
            rows.add_blobs(self._tx, row["seq"], fields["blobs"])
            log.extend(fields["steps"], ordered=False)
            changes = {"appended": 0, **log.columns}
            if not row["reward_given"]:
                changes["reward"] = summed(fields["steps"])
        self._change(row, changes, fields)

    def _change(self, row: dict[str, Any], changes: dict[str, Any], fields: dict[str, Any]) -> None:
        tx, seq = self._tx, row["seq"]
        changes |= {name: fields[name] for name in _COLUMNS[2:] if name in fields}
        if "reward" in fields:
            changes["reward_given"] = int(fields["reward"] is not None)
            if fields["reward"] is None:
                changes["reward"] = summed(fetching.fetch(tx, [seq])[0].arrivals())
        old, new = Outcome.of(row), Outcome.of(row | changes)
        if header := self._changed_header(seq, fields):
            rows.replace_header(tx, self._names, seq, header)
            (changes["cohort"],) = membership.join(tx, [(header, new)])
            membership.leave(tx, [(row["cohort"], old)])
        else:
            membership.revise(tx, row["cohort"], old, new)
        finishing = new.finished - old.finished
        if finishing:
            tx.state.finished += finishing
            tx.state.completed += finishing
            changes["written"] = self._tick()
            StepLog(tx, self._names, row | changes).compact()
        changes = {name: value for name, value in changes.items() if value != row[name]}
        changes.setdefault("length", row["length"])  # Steps or tags alone make a revision too.
        tx.run(_set(tuple(sorted(changes))), **changes, which=seq)
        if isinstance(self._settings.keep, Best) and (row["finished"] or finishing):
            ranking.unrank(tx, [seq])
            ranking.rank(tx, self._settings.keep, [seq])
        self._evict(seq, has_just_finished=finishing > 0)

    def _changed_header(self, seq: int, fields: dict[str, Any]) -> Header | None:
        if not (fields["tags"] or "task" in fields or "group" in fields):
            return None
        data = self._tx.value(_HEADER, seq=seq)
        header = _header(codec.unpack(data, 1)[0], fields)
        return None if header.data == data else header

    def _evict(self, seq: int, has_just_finished: bool) -> None:
        """An episode that has just finished competes as a newcomer; any other is spared."""
        if self._settings.has_limits:
            newest, spared = (seq, 0) if has_just_finished else (0, seq)
            Eviction(self._tx, self._names, self._rng, newest, spared).run()

    def _tick(self) -> int:
        self._tx.state.clock += 1
        return self._tx.state.clock

    def _row(self, id_key: bytes) -> dict[str, Any] | None:
        found = self._tx.rows(_ROW, id=id_key)
        return dict(zip(_COLUMNS, found[0], strict=True)) if found else None

    def _required_row(self, id_key: bytes) -> dict[str, Any]:
        row = self._row(id_key)
        if row is None:
            raise IdError(
                f"There is no episode {keys.decode(id_key)!r}: it was never stored, or it has been "
                "removed or evicted. add() and append() make episodes."
            )
        return row


def _header(stored: list[Any], fields: dict[str, Any]) -> Header:
    task, group, tags = stored
    return header_of(fields.get("task", task), fields.get("group", group), tags | fields["tags"])


def _content(record: Record) -> list[Any]:
    return [
        [record.columns[name] for name in _CONTENT],
        codec.unpack(record.header.data, 1),
        codec.unpack(record.body.data, record.body.length),
    ]
