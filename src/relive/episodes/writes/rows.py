"""Inserts and deletes rows, and keeps every counter in step with them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import (
    HEADER,
    STEP,
    TAG,
    Bytes,
    chunks,
    cohorts,
    episodes,
    labels,
)
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import Header, Record
from relive.episodes.filters.names import Names, count_holders
from relive.episodes.rules import Best, settings_from
from relive.episodes.writes import ranking

_FIELD_ORDER = episodes.c.keys()[6:]
_GROW_COHORT = Statement(
    cohorts.update()
    .where(among(cohorts.c.digest, param("digests", Bytes)))
    .values(size=cohorts.c.size + param("change"))
    .returning(cohorts.c.digest, cohorts.c.id, cohorts.c.size)
)
_SHRINK_COHORT = Statement(
    cohorts.update()
    .where(among(cohorts.c.id, param("ids")))
    .values(size=cohorts.c.size - param("change"))
    .returning(cohorts.c.id, cohorts.c.size)
)
_DROP_COHORTS = Statement(cohorts.delete().where(among(cohorts.c.id, param("ids"))))
_DELETE_EPISODES = Statement(
    episodes.delete()
    .where(among(episodes.c.seq, param("seqs")))
    .returning(episodes.c.cohort, episodes.c.length, episodes.c.finished)
)
_DELETE_LABELS = Statement(
    labels.delete().where(among(labels.c.episode, param("seqs"))).returning(labels.c.name)
)
_DELETE_PARTS = [
    Statement(table.delete().where(among(table.c.episode, param("seqs"))))
    for table in (chunks, tables.steps)
]
_DELETE_HEADER = Statement(
    chunks.delete().where(chunks.c.episode == param("seq"), chunks.c.start == constant(HEADER))
)
_CLEAR = [
    *(Statement(table.delete()) for table in (episodes, cohorts, labels, chunks, tables.steps)),
    Statement(tables.names.update().values(holders=sa.literal_column("0"))),
]
_DELETE_BATCH = 4096


def insert(tx: Transaction, names: Names, records: Sequence[Record]) -> range:
    """Store new episodes, and return their `seq`."""
    state = tx.state
    seqs = range(state.last_seq + 1, state.last_seq + 1 + len(records))
    cohort_ids = _join_cohorts(tx, [record.header for record in records])
    episode_rows, chunk_rows, step_rows = [], [], []
    for seq, record in zip(seqs, records, strict=True):
        header, body, columns = record.header, record.body, record.columns
        length = len(body.facts)
        state.clock += 1
        fixed = (seq, record.id, cohort_ids[header.cohort], state.clock, length, 0)
        episode_rows.append((*fixed, *[columns[name] for name in _FIELD_ORDER]))
        chunk_rows.append((seq, HEADER, 1, header.size, header.data))
        if length:
            chunk_rows.append((seq, 0, length, body.size, body.data))
        step_rows += [(seq, place, None, b"", None, row) for place, row in enumerate(body.facts)]
        state.finished += columns["finished"]
        state.completed += columns["finished"]
    state.last_seq += len(records)
    state.episodes += len(records)
    state.added += len(records)
    state.steps += len(step_rows)
    tx.insert(episodes, episode_rows)
    tx.insert(chunks, chunk_rows)
    tx.insert(tables.steps, step_rows)
    names.register(tx, STEP, chain.from_iterable(record.body.names for record in records))
    _insert_labels(tx, names, seqs, [record.header for record in records])
    rule = settings_from(state.retention).keep
    if isinstance(rule, Best):
        ranking.rank(tx, rule, seqs)
    return seqs


def replace_header(tx: Transaction, names: Names, seq: int, cohort: int, header: Header) -> int:
    """Give an episode another task, group or tags, and return its cohort."""
    tx.run(_DELETE_HEADER, seq=seq)
    tx.insert(chunks, [(seq, HEADER, 1, header.size, header.data)])
    count_holders(tx, Counter(tx.column(_DELETE_LABELS, seqs=[seq])), -1)
    _insert_labels(tx, names, [seq], [header])
    joined = _join_cohorts(tx, [header])[header.cohort]
    _leave_cohorts(tx, Counter([cohort]))
    return joined


def delete(tx: Transaction, seqs: Sequence[int]) -> None:
    state = tx.state
    for start in range(0, len(seqs), _DELETE_BATCH):
        batch = list(seqs[start : start + _DELETE_BATCH])
        gone = tx.rows(_DELETE_EPISODES, seqs=batch)
        for part in _DELETE_PARTS:
            tx.run(part, seqs=batch)
        count_holders(tx, Counter(tx.column(_DELETE_LABELS, seqs=batch)), -1)
        _leave_cohorts(tx, Counter(row[0] for row in gone))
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
    held = Counter(row[1] for row in rows)
    names.register(tx, TAG, ((name, False) for name in held))
    count_holders(tx, held, 1)


def _join_cohorts(tx: Transaction, headers: Sequence[Header]) -> dict[bytes, int]:
    state = tx.state
    joining = Counter(header.cohort for header in headers)
    ids = {}
    for change in set(joining.values()):
        digests = [digest for digest, count in joining.items() if count == change]
        for digest, cohort, size in tx.rows(_GROW_COHORT, digests=digests, change=change):
            ids[digest] = cohort
            state.largest_cohort = max(state.largest_cohort, size)
    new = []
    for header in headers:
        if header.cohort not in ids:
            ids[header.cohort] = state.last_cohort = state.last_cohort + 1
            state.largest_cohort = max(state.largest_cohort, joining[header.cohort])
            new.append(
                (state.last_cohort, header.cohort, int(header.grouped), joining[header.cohort])
            )
    tx.insert(cohorts, new)
    return ids


def _leave_cohorts(tx: Transaction, leaving: Counter[int]) -> None:
    empty = []
    for change in set(leaving.values()):
        ids = [cohort for cohort, count in leaving.items() if count == change]
        sizes = tx.rows(_SHRINK_COHORT, ids=ids, change=change)
        empty += [cohort for cohort, size in sizes if not size]
    if empty:
        tx.run(_DROP_COHORTS, ids=empty)
