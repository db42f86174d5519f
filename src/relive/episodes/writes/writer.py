"""The store's writes. Each reads all that it needs before it writes, to hold the lock briefly."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive.episodes import ranking
from relive.episodes.database import fetching, tables
from relive.episodes.database.sql import Statement, among, param, statement
from relive.episodes.database.tables import Bytes, episodes, groups
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import codec, keys
from relive.episodes.encoding.records import Record, Step, body_of, header_of, record_of, summed
from relive.episodes.filters.names import Names
from relive.episodes.filters.selection import Selection
from relive.episodes.rules import Best, Newest, Settings, settings_from
from relive.episodes.values import same
from relive.episodes.writes import membership, retention, rows
from relive.episodes.writes.appending import StepLog
from relive.errors import CapacityError, FieldError, IdError

Columns = dict[str, Any]

_DIGESTS = Statement(
    sa.select(episodes.c.id, episodes.c.digest, episodes.c.seq).where(
        among(episodes.c.id, param("ids", Bytes))
    )
)
_rows = sa.select(episodes, fetching.HEADER_DATA)
_ROW = Statement(_rows.where(episodes.c.id == param("id", Bytes)))
_ROWS = Statement(_rows.where(among(episodes.c.seq, param("seqs"))).order_by(episodes.c.seq))
_UNCHANGED = Statement(
    sa.select(episodes.c.seq).where(
        episodes.c.seq == param("seq"), episodes.c.revision == param("revision")
    )
)
_NAMES = [*episodes.c.keys(), "header"]
_CONTENT = ("reward", "success", "quality", "version", "finished")
_SETTABLE = (*_CONTENT, "created", "uses", "last_used")
_PAGE = 512


@statement
def _set(columns: tuple[str, ...]) -> sa.Update:
    computed = {
        "written": sa.select(tables.state.c.clock).scalar_subquery() + param("new_written"),
        "group_id": sa.select(groups.c.id)
        .where(groups.c.digest == param("new_group_id", Bytes))
        .scalar_subquery(),
    }
    values = {it: computed.get(it, param(f"new_{it}", episodes.c[it].type)) for it in columns}
    return episodes.update().where(episodes.c.id == param("which", Bytes)).values(values)


def remove(selection: Selection) -> int:
    found = selection.for_listing().seqs().tolist()
    rows.delete(selection.tx, found)
    selection.tx.count(removed=len(found))
    return len(found)


class Writer:
    def __init__(
        self, tx: Transaction, names: Names, rng: np.random.Generator, step_keys: set[bytes]
    ) -> None:
        self._tx, self._names, self._rng, self._step_keys = tx, names, rng, step_keys

    @property
    def _settings(self) -> Settings:
        return settings_from(self._tx.retention)

    def add(self, batches: Iterable[Sequence[Record]]) -> None:
        for batch in batches:
            records = self._unseen(batch)
            lengths = [record.body.length for record in records]
            self._check_fit(max(lengths, default=0))
            self._record_keys(set().union(*(record.body.step_keys for record in records)))
            # Best and Reservoir judge each newcomer against the store as it then stands.
            together = len(records) > 1 and (
                isinstance(self._settings.keep, Newest)
                or retention.has_room(self._tx, len(records), sum(lengths))
            )
            for part in [records] if together else [[record] for record in records]:
                rows.insert(self._tx, part)
                self._rank([record.id for record in part])
                self._evict(part[-1].id, has_just_finished=part[-1].columns["finished"])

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

    def append(self, id_key: bytes, steps: list[Step], fields: Columns, opens: bool) -> None:
        """Add steps and set fields. Unless this `opens` episodes, an unknown id is an error."""
        stored = self._row(id_key, required=not opens)
        row, blank = (stored, None) if stored else _blank(id_key, fields)
        is_appended = bool(opens or steps or row["appended"])
        log = StepLog(self._tx, row) if is_appended else None
        changes = self._changes(row, fields, log, steps)
        if log is not None:
            self._check_fit(log.length)
            self._record_keys(log.step_keys)
            if blank is not None:
                rows.insert(self._tx, [blank])
            changes |= log.save()
            rows.add_blobs(self._tx, id_key, fields.get("blobs", []))
            if not row["finished"]:
                changes["written"] = None
        self._save([(row, changes)], fields)
        self._evict(id_key, has_just_finished=changes.get("finished", 0) > row["finished"])

    def update(self, id_key: bytes, fields: Columns) -> None:
        row = self._row(id_key, required=True)
        assert row is not None
        self._update([row], fields)
        self._evict(id_key, has_just_finished=fields.get("finished", 0) > row["finished"])

    def update_matches(self, selection: Selection, fields: Columns) -> int:
        seqs = selection.for_listing().seqs().tolist()
        for start in range(0, len(seqs), _PAGE):
            found = self._tx.rows(_ROWS, seqs=seqs[start : start + _PAGE])
            self._update([dict(zip(_NAMES, row, strict=True)) for row in found], fields)
        if seqs:
            self._evict(b"", has_just_finished=False)
        return len(seqs)

    def _update(self, found: list[Columns], fields: Columns) -> None:
        edits = [(row, self._changes(row, fields)) for row in found]
        if "steps" in fields:
            body = body_of(fields["steps"], fields["blobs"])
            self._check_fit(body.length)
            self._record_keys(body.step_keys)
            for row, changes in edits:
                rows.replace_body(self._tx, row["id"], body)
                changes.update(appended=0, length=body.length, summary=body.summary, totals=None)
                if not (row | changes)["reward_given"]:
                    changes["reward"] = summed(fields["steps"])
        self._save(edits, fields)

    def _changes(
        self, row: Columns, fields: Columns, log: StepLog | None = None, steps: Sequence[Step] = ()
    ) -> Columns:
        """The columns that `fields` and `steps` change. The steps go into `log`."""
        changes = {name: fields[name] for name in _SETTABLE if name in fields}
        if "reward" in fields:
            changes["reward_given"] = int(fields["reward"] is not None)
        if log is not None:
            log.merge(list(steps))
            if fields.get("finished"):
                log.compact()
        if (log is not None or "reward" in fields) and not (row | changes)["reward_given"]:
            changes["reward"] = (log or StepLog(self._tx, row)).totals.reward
        return changes

    def _save(self, edits: list[tuple[Columns, Columns]], fields: Columns) -> None:
        tx, left = self._tx, set()
        moves: list[membership.Move] = []
        renames = bool(fields["tags"]) or "task" in fields or "group" in fields
        for row, changes in edits:
            new = row | changes
            if renames or (row["finished"], row["success"]) != (new["finished"], new["success"]):
                stored = codec.unpack(row["header"], 1)[0]
                before, after = header_of(*stored), header_of(*_relabelled(stored, fields))
                moves += membership.Move(before, row, -1), membership.Move(after, new)
                if after.data != before.data:
                    rows.replace_header(tx, row["id"], after)
                if after.group_digest != before.group_digest:
                    changes["group_id"] = after.group_digest
                    left.add(before.group_digest)
        membership.count(tx, moves)
        for row, changes in edits:
            self._save_row(row, changes)
        membership.drop_if_empty(tx, left)
        self._rank([row["id"] for row, new in edits if row["finished"] or new.get("finished")])

    def _save_row(self, row: Columns, changes: Columns) -> None:
        tx, new = self._tx, row | changes
        finishing, growth = new["finished"] - row["finished"], new["length"] - row["length"]
        tx.count(finished=finishing, completed=finishing, steps=growth)
        if row["claims"]:
            tx.count(claimed=finishing, claimed_steps=growth)
        # With the length always, since new steps or tags alone make a revision too.
        values = {it: new[it] for it in changes if new[it] != row[it]} | {"length": new["length"]}
        if finishing or "written" in changes:
            (values["written"],) = tx.tick("clock")
        named = {f"new_{name}": value for name, value in values.items()}
        tx.run(_set(tuple(sorted(values))), **named, which=row["id"])

    def _check_fit(self, length: int) -> None:
        max_steps = self._settings.max_steps
        if max_steps is not None and length > max_steps:
            raise CapacityError(
                f"An episode of {length} steps cannot fit in max_steps={max_steps}. "
                "Open the store with a larger max_steps."
            )

    def _record_keys(self, paths: set[bytes]) -> None:
        rows.record_step_keys(self._tx, paths, self._step_keys)

    def _rank(self, ids: list[bytes]) -> None:
        if ids and isinstance(self._settings.keep, Best):
            seqs = rows.seqs_of(self._tx, ids)
            ranking.unrank(self._tx, seqs)
            ranking.rank(self._tx, seqs)

    def _evict(self, id_key: bytes, has_just_finished: bool) -> None:
        retention.evict(self._tx, self._names, self._rng, id_key, has_just_finished)

    def _row(self, id_key: bytes, required: bool) -> Columns | None:
        found = self._tx.rows(_ROW, id=id_key)
        if found:
            row = dict(zip(_NAMES, found[0], strict=True))
            self._tx.expect(_UNCHANGED, seq=row["seq"], revision=row["revision"])
            return row
        if required:
            raise IdError(
                f"There is no episode {keys.decode(id_key)!r}: it was never stored, or it has been "
                "removed or evicted. add() and append() make episodes."
            )
        return None


def _blank(id_key: bytes, fields: Columns) -> tuple[Columns, Record]:
    """An open episode without steps, as a row and as it is inserted."""
    episode_id = keys.decode(id_key)
    record = record_of({"id": episode_id, "task": episode_id, "finished": False})
    record.header = header_of(*_relabelled([episode_id, None, {}], fields))
    record.columns["digest"] = b""  # since no add() has had this content
    own = {"id": id_key, "header": record.header.data, "summary": record.body.summary}
    return dict.fromkeys(_NAMES, 0) | record.columns | own, record


def _relabelled(stored: list[Any], fields: Columns) -> list[Any]:
    task, group, tags = stored
    return [fields.get("task", task), fields.get("group", group), tags | fields["tags"]]


def _content(record: Record) -> list[Any]:
    return [
        [record.columns[name] for name in _CONTENT],
        codec.unpack(record.header.data, 1),
        codec.unpack(record.body.data, record.body.length),
    ]
