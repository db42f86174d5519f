"""Inserts and deletes rows, and keeps every counter in step with them."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import (
    HEADER,
    chunks,
    cohorts,
    episodes,
    labels,
)
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.blobs import Blob
from relive.episodes.encoding.records import Header, Record
from relive.episodes.encoding.tallies import Outcome
from relive.episodes.filters.names import MAX_NAMES, Names
from relive.episodes.rules import Best, settings_from
from relive.episodes.writes import membership, ranking

_own_columns = itemgetter(*episodes.c.keys()[7:-1])
_DELETE_EPISODES = Statement(
    episodes.delete()
    .where(among(episodes.c.seq, param("seqs")))
    .returning(*episodes.c["cohort", "length", *Outcome._fields])
)
_DELETE_LABELS = Statement(labels.delete().where(among(labels.c.episode, param("seqs"))))
_DELETE_PARTS = [
    Statement(table.delete().where(among(table.c.episode, param("seqs"))))
    for table in (chunks, tables.steps)
]
_DELETE_HEADER = Statement(
    chunks.delete().where(chunks.c.episode == param("seq"), chunks.c.start == constant(HEADER))
)
_CLEAR = [
    *(Statement(table.delete()) for table in (episodes, cohorts, labels, chunks, tables.steps)),
]
_DELETE_BATCH = 4096


def insert(tx: Transaction, names: Names, records: Sequence[Record]) -> range:
    """Store new episodes, and return their `seq`."""
    state = tx.state
    seqs = range(state.last_seq + 1, state.last_seq + 1 + len(records))
    cohort_ids = membership.join(tx, [(each.header, Outcome.of(each.columns)) for each in records])
    episode_rows, chunk_rows, step_rows = [], [], []
    for seq, cohort, record in zip(seqs, cohort_ids, records, strict=True):
        header, body, columns = record.header, record.body, record.columns
        length = body.length
        state.clock += 1
        fixed = (seq, record.id, cohort, state.clock, length, 0, body.summary)
        episode_rows.append(fixed + _own_columns(columns))
        chunk_rows.append((seq, HEADER, 1, header.size, header.data))
        if length:
            chunk_rows.append((seq, 0, length, body.size, body.data))
        step_rows += [(seq, place, b"") for place in range(length)]
        chunk_rows += [(seq, start, 1, size, data) for start, size, data in body.blobs]
        state.finished += columns["finished"]
        state.completed += columns["finished"]
    state.last_seq += len(records)
    state.episodes += len(records)
    state.added += len(records)
    state.steps += len(step_rows)
    tx.insert(episodes, episode_rows)
    tx.insert(chunks, chunk_rows)
    tx.insert(tables.steps, step_rows)
    register_step_keys(tx, chain.from_iterable(record.body.step_keys for record in records))
    _insert_labels(tx, names, seqs, [record.header for record in records])
    rule = settings_from(state.retention).keep
    if isinstance(rule, Best):
        ranking.rank(tx, rule, seqs)
    return seqs


def replace_header(tx: Transaction, names: Names, seq: int, header: Header) -> None:
    """Give an episode another task, group or tags."""
    tx.run(_DELETE_HEADER, seq=seq)
    tx.insert(chunks, [(seq, HEADER, 1, header.size, header.data)])
    tx.run(_DELETE_LABELS, seqs=[seq])
    _insert_labels(tx, names, [seq], [header])


def delete(tx: Transaction, seqs: Sequence[int]) -> None:
    state = tx.state
    for start in range(0, len(seqs), _DELETE_BATCH):
        batch = list(seqs[start : start + _DELETE_BATCH])
        gone = tx.rows(_DELETE_EPISODES, seqs=batch)
        for part in _DELETE_PARTS:
            tx.run(part, seqs=batch)
        tx.run(_DELETE_LABELS, seqs=batch)
        membership.leave(tx, [(row[0], Outcome(*row[2:])) for row in gone])
        if isinstance(settings_from(state.retention).keep, Best):
            ranking.unrank(tx, batch)
        state.episodes -= len(gone)
        state.steps -= sum(row[1] for row in gone)
        state.finished -= sum(row[2] for row in gone)


def clear(tx: Transaction) -> None:
    for statement in _CLEAR:
        tx.run(statement)
    ranking.rebuild(tx, None)
    state = tx.state
    state.episodes = state.finished = state.steps = state.largest_cohort = 0
    state.added = state.completed = state.evicted = 0


def _insert_labels(
    tx: Transaction, names: Names, seqs: Sequence[int], headers: Sequence[Header]
) -> None:
    rows = []
    for seq, header in zip(seqs, headers, strict=True):
        for name, key in header.labels:
            short = keys.shortened(key)
            rows.append((seq, name, short, None if short is key else key))
    tx.insert(labels, rows)


_STEP_KEYS = Statement(
    sa.select(tables.step_keys).where(among(tables.step_keys.c.name, param("names", tables.Bytes)))
)
_KEY_COUNT = Statement(sa.select(sa.func.count()).select_from(tables.step_keys))
_my_blobs = chunks.c.episode == param("seq"), chunks.c.start < constant(HEADER)
_BLOBS = Statement(sa.select(chunks.c.start).where(*_my_blobs))
DROP_BLOBS = Statement(chunks.delete().where(*_my_blobs))


def register_step_keys(tx: Transaction, paths: Iterable[bytes]) -> None:
    fresh = set(paths)
    if fresh := fresh and fresh.difference(tx.column(_STEP_KEYS, names=list(fresh))):
        room = MAX_NAMES - tx.value(_KEY_COUNT)
        tx.insert(tables.step_keys, [(path,) for path in sorted(fresh)[:room]])


def add_blobs(tx: Transaction, seq: int, blobs: Sequence[Blob]) -> None:
    held = set(tx.column(_BLOBS, seq=seq)) if blobs else set()
    tx.insert(chunks, [(seq, at, 1, size, data) for at, size, data in blobs if at not in held])
