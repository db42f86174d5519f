"""Inserts and deletes rows, and keeps every counter in step with them.

An episode is named here by its id. Its `seq` is given out by the database, under the lock, and
asking for it would cost a round trip.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter

import sqlalchemy as sa

from relive.episodes import ranking
from relive.episodes.database import tables
from relive.episodes.database.backend import Row
from relive.episodes.database.sql import Insertion, Statement, among, constant, param
from relive.episodes.database.tables import HEADER, Bytes, chunks, episodes, labels, step_keys
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.blobs import Blob
from relive.episodes.encoding.records import Body, Header, Record
from relive.episodes.filters.names import MAX_NAMES
from relive.episodes.writes import membership

_named = episodes.alias()
THIS_EPISODE = sa.select(_named.c.seq).where(_named.c.id == param("id", Bytes)).scalar_subquery()
SEQ_OF_ID = "(SELECT seq FROM relive_episodes WHERE id = {})"

INSERT_CHUNKS = Insertion(chunks, episode=SEQ_OF_ID)
_INSERT_BLOBS = Insertion(chunks, "ON CONFLICT DO NOTHING", episode=SEQ_OF_ID)
_INSERT_LABELS = Insertion(labels, episode=SEQ_OF_ID)
_INSERT_EPISODES = Insertion(
    episodes,
    seq="(SELECT last_seq FROM relive_state) + {}",
    group_id="(SELECT id FROM relive_groups WHERE digest = {})",
    written="(SELECT clock FROM relive_state) + {}",
)
_INSERT_STEP_KEYS = Insertion(step_keys, "ON CONFLICT DO NOTHING")
_own_columns = itemgetter(*episodes.c.keys()[7:-3])

_SEQS = Statement(sa.select(episodes.c.seq).where(among(episodes.c.id, param("ids", Bytes))))
_STEP_KEYS = Statement(sa.select(step_keys).where(among(step_keys.c.name, param("names", Bytes))))
_KEY_COUNT = Statement(sa.select(sa.func.count()).select_from(step_keys))
_DELETE = Statement(episodes.delete().where(among(episodes.c.seq, param("seqs"))))
_DROP_LABELS, _DROP_STEP_IDS = (
    Statement(table.delete().where(table.c.episode == THIS_EPISODE))
    for table in (labels, tables.step_ids)
)
_DROP_BLOBS, _DROP_HEADER, _DROP_STEPS = (
    Statement(chunks.delete().where(chunks.c.episode == THIS_EPISODE, part))
    for part in (
        chunks.c.start < constant(HEADER),
        chunks.c.start == constant(HEADER),
        chunks.c.start > constant(HEADER),
    )
)
_CLEAR = [
    *(Statement(it.delete()) for it in (tables.groups, labels, chunks, tables.step_ids, episodes)),
    Statement(tables.state.update().values(added=0, completed=0, removed=0)),
]
_DELETE_BATCH = 1024


def insert(tx: Transaction, records: Sequence[Record]) -> None:
    """Store new episodes."""
    membership.count(tx, (membership.Move(each.header, each.columns) for each in records))
    numbers = zip(tx.tick("last_seq", len(records)), tx.tick("clock", len(records)), strict=True)
    episode_rows, chunk_rows, label_rows = [], [], []
    for (seq, written), record in zip(numbers, records, strict=True):
        header, body, finished = record.header, record.body, record.columns["finished"]
        fixed = (seq, record.id, header.group_digest, written, body.length, 0, body.summary)
        episode_rows.append(fixed + _own_columns(record.columns))
        chunk_rows += [_header_row(record.id, header), *_body_rows(record.id, body)]
        label_rows += _label_rows(record.id, header)
        tx.count(episodes=1, added=1, finished=finished, completed=finished, steps=body.length)
    tx.insert(_INSERT_EPISODES, episode_rows)
    tx.insert(INSERT_CHUNKS, chunk_rows)
    tx.insert(_INSERT_LABELS, label_rows)


def seqs_of(tx: Transaction, ids: list[bytes]) -> list[int]:
    return sorted(tx.column(_SEQS, ids=ids))


def replace_header(tx: Transaction, id_key: bytes, header: Header) -> None:
    """Give an episode another task, group or tags."""
    tx.run(_DROP_HEADER, id=id_key)
    tx.insert(INSERT_CHUNKS, [_header_row(id_key, header)])
    tx.run(_DROP_LABELS, id=id_key)
    tx.insert(_INSERT_LABELS, _label_rows(id_key, header))


def replace_body(tx: Transaction, id_key: bytes, body: Body) -> None:
    drop_steps(tx, id_key)
    tx.run(_DROP_BLOBS, id=id_key)
    tx.insert(INSERT_CHUNKS, _body_rows(id_key, body))


def drop_steps(tx: Transaction, id_key: bytes) -> None:
    tx.run(_DROP_STEPS, id=id_key)
    tx.run(_DROP_STEP_IDS, id=id_key)


def add_blobs(tx: Transaction, id_key: bytes, blobs: Sequence[Blob]) -> None:
    tx.insert(_INSERT_BLOBS, _blob_rows(id_key, blobs))


def delete(tx: Transaction, seqs: Sequence[int]) -> None:
    for start in range(0, len(seqs), _DELETE_BATCH):
        batch = list(seqs[start : start + _DELETE_BATCH])
        ranking.unrank(tx, batch)
        tx.run(_DELETE, seqs=batch)


def clear(tx: Transaction) -> None:
    for statement in _CLEAR:
        tx.run(statement)
    ranking.rebuild(tx)


def record_step_keys(tx: Transaction, paths: set[bytes], known: set[bytes]) -> None:
    """Note the keys that steps have had, for filters. `known` holds some that need no note."""
    if fresh := paths - known:
        recorded = tx.column(_STEP_KEYS, names=list(fresh))
        if missing := sorted(fresh.difference(recorded)):
            del missing[max(0, MAX_NAMES - tx.value(_KEY_COUNT)) :]
            tx.insert(_INSERT_STEP_KEYS, [(path,) for path in missing])
        tx.after_commit.append(lambda: known.update(recorded, missing))


def _header_row(id_key: bytes, header: Header) -> Row:
    return id_key, HEADER, 1, header.size, header.data


def _body_rows(id_key: bytes, body: Body) -> list[Row]:
    steps = [(id_key, 0, body.length, body.size, body.data)] if body.length else []
    return [*steps, *_blob_rows(id_key, body.blobs)]


def _blob_rows(id_key: bytes, blobs: Iterable[Blob]) -> list[Row]:
    return [(id_key, start, 1, size, data) for start, size, data in blobs]


def _label_rows(id_key: bytes, header: Header) -> list[Row]:
    shortened = ((name, keys.shortened(key), key) for name, key in header.labels)
    return [(id_key, name, short, None if short is key else key) for name, short, key in shortened]
