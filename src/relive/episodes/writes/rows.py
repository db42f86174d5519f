"""Inserts and deletes rows, and keeps every counter in step with them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import (
    HEADER,
    STEP,
    TAG,
    chunks,
    cohorts,
    episodes,
    labels,
)
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import Header, Record
from relive.episodes.encoding.tallies import Outcome
from relive.episodes.filters.names import Names, count_holders
from relive.episodes.rules import Best, settings_from
from relive.episodes.writes import membership, ranking

_own_columns = itemgetter(*episodes.c.keys()[7:])
_DELETE_EPISODES = Statement(
    episodes.delete()
    .where(among(episodes.c.seq, param("seqs")))
    .returning(*episodes.c["cohort", "length", *Outcome._fields])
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
    cohort_ids = membership.join(tx, [(each.header, Outcome.of(each.columns)) for each in records])
    episode_rows, chunk_rows, step_rows = [], [], []
    for seq, cohort, record in zip(seqs, cohort_ids, records, strict=True):
        header, body, columns = record.header, record.body, record.columns
        length = len(body.facts)
        state.clock += 1
        fixed = (seq, record.id, cohort, state.clock, length, 0, body.summary)
        episode_rows.append(fixed + _own_columns(columns))
        chunk_rows.append((seq, HEADER, 1, header.size, header.data))
        if length:
            chunk_rows.append((seq, 0, length, body.size, body.data))
        step_rows += [(seq, place, row) for place, row in enumerate(body.facts)]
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
    names.register_lists(tx, (record.body.lists for record in records))
    _insert_labels(tx, names, seqs, [record.header for record in records])
    rule = settings_from(state.retention).keep
    if isinstance(rule, Best):
        ranking.rank(tx, rule, seqs)
    return seqs


def replace_header(tx: Transaction, names: Names, seq: int, header: Header) -> None:
    """Give an episode another task, group or tags."""
    tx.run(_DELETE_HEADER, seq=seq)
    tx.insert(chunks, [(seq, HEADER, 1, header.size, header.data)])
    count_holders(tx, Counter(tx.column(_DELETE_LABELS, seqs=[seq])), -1)
    _insert_labels(tx, names, [seq], [header])


def delete(tx: Transaction, seqs: Sequence[int]) -> None:
    state = tx.state
    for start in range(0, len(seqs), _DELETE_BATCH):
        batch = list(seqs[start : start + _DELETE_BATCH])
        gone = tx.rows(_DELETE_EPISODES, seqs=batch)
        for part in _DELETE_PARTS:
            tx.run(part, seqs=batch)
        count_holders(tx, Counter(tx.column(_DELETE_LABELS, seqs=batch)), -1)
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
    held = Counter(row[1] for row in rows)
    names.register(tx, TAG, ((name, False) for name in held))
    names.register_lists(tx, (header.lists for header in headers))
    count_holders(tx, held, 1)
