"""Brings a store of an older format up to date, inside the caller's transaction."""

from relive._migration import Format
from relive.episodes.database import fetching, tables
from relive.episodes.database.sql import Insertion, Statement, param
from relive.episodes.database.tables import Bytes, episodes, labels
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys, step_index
from relive.episodes.filters.names import MAX_NAMES
from relive.episodes.writes.appending import StepLog
from relive.errors import FormatError

_PAGE = 64
_SUMMARY = Statement(
    episodes.update()
    .where(episodes.c.seq == param("which"))
    .values(summary=param("summary", Bytes), totals=param("totals", Bytes))
)
_LABEL = Statement(
    labels.update()
    .where(labels.c.episode == param("which"), labels.c.name == param("tag", Bytes))
    .values(key=param("key", Bytes))
)
# Every write of version 1 begins by reading the columns that are renamed first, so an older process
# can write no more.
_TABLES_2 = """
    ALTER TABLE relive_state RENAME COLUMN last_cohort TO writes;
    ALTER TABLE relive_state RENAME COLUMN largest_cohort TO claimed;
    ALTER TABLE relive_state RENAME COLUMN step_names TO claimed_steps;
    ALTER TABLE relive_state RENAME COLUMN evicted TO removed;
    ALTER TABLE relive_state ADD COLUMN first_format BIGINT NOT NULL DEFAULT 1;
    UPDATE relive_state SET claimed = 0, claimed_steps = 0, removed = added - episodes - removed;
    DROP INDEX IF EXISTS relive_episodes_by_cohort;
    DROP INDEX IF EXISTS relive_episodes_by_finished;
    ALTER TABLE relive_episodes RENAME COLUMN cohort TO group_id;
    ALTER TABLE relive_episodes ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE relive_episodes ADD COLUMN claims BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE relive_episodes ADD COLUMN totals {bytes};
    INSERT INTO relive_groups
        SELECT id, digest, grouped, size, judged, successes
        FROM (SELECT id, digest, grouped FROM relive_cohorts) AS old JOIN (
            SELECT group_id, sum(finished) AS size, count(nullif(finished, 0) * success) AS judged,
                coalesce(sum(finished * success), 0) AS successes
            FROM relive_episodes GROUP BY group_id
        ) AS counted ON group_id = id;
    DROP TABLE relive_cohorts;
    DROP TABLE relive_names;
    DROP TABLE relive_steps
"""


def _to_version_2(tx: Transaction) -> None:
    for table in (tables.groups, tables.step_ids, tables.step_keys, tables.claims, tables.receipts):
        tx.create(table)
    for sql in _TABLES_2.format(bytes=Bytes.compile(tx.backend.dialect)).split(";"):
        tx.execute(sql)
    for index in sorted(episodes.indexes, key=lambda index: str(index.name)):
        if index.columns[0].name in ("group_id", "finished"):
            tx.create_index(index)
    tx.execute(tx.backend.create_trigger)
    paths: set[bytes] = set()
    seqs = [seq for (seq,) in tx.execute("SELECT seq FROM relive_episodes ORDER BY seq")]
    for start in range(0, len(seqs), _PAGE):
        for packed in fetching.fetch(tx, seqs[start : start + _PAGE]):
            try:
                paths |= _index_again(tx, packed)
            except FormatError:  # It stays damaged, and check() names it.
                continue
    tx.insert(Insertion(tables.step_keys), [(it,) for it in sorted(paths)[:MAX_NAMES]])


def _index_again(tx: Transaction, packed: fetching.Packed) -> set[bytes]:
    episode, totals = packed.unpack(), None
    if packed.appended:
        as_if_added = {"id": keys.encode(episode.id), "appended": 0, "length": episode.length}
        totals = StepLog(tx, as_if_added).save()["totals"]
    tx.run(_SUMMARY, which=packed.seq, summary=step_index.summary(episode.steps), totals=totals)
    for name, key in keys.flatten(episode.tags).items():
        if key == keys.LIST:
            tx.run(_LABEL, which=packed.seq, tag=keys.text(name), key=key)
    return step_index.key_paths(episode.steps)


STORE: Format[Transaction] = Format([_to_version_2])
