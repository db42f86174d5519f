"""Brings a store of an older format up to date, inside the caller's transaction."""

from relive._migration import Format
from relive.episodes.database import fetching, tables
from relive.episodes.database.sql import Statement, param
from relive.episodes.database.tables import Bytes, episodes, labels
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys, step_index
from relive.errors import FormatError

_SUMMARY = Statement(
    episodes.update()
    .where(episodes.c.seq == param("which"))
    .values(summary=param("summary", Bytes))
)
_LABEL = Statement(
    labels.update()
    .where(labels.c.episode == param("which"), labels.c.name == param("tag", Bytes))
    .values(key=param("key", Bytes))
)


def _to_version_2(tx: Transaction) -> None:
    # Every write of version 1 begins by reading this column, so an older process can write no more.
    tx.execute("ALTER TABLE relive_state RENAME COLUMN last_cohort TO last_group")
    tx.execute("ALTER TABLE relive_state ADD COLUMN first_format BIGINT NOT NULL DEFAULT 1")
    tx.execute("ALTER TABLE relive_episodes ADD COLUMN revision BIGINT NOT NULL DEFAULT 0")
    tx.execute("DROP TABLE relive_names")
    tx.create(tables.step_keys)
    paths: set[bytes] = set()
    for (seq,) in tx.execute("SELECT seq FROM relive_episodes"):
        try:
            episode = fetching.fetch(tx, [seq])[0].unpack()
        except FormatError:
            continue
        paths |= step_index.key_paths(episode.steps)
        tx.run(_SUMMARY, which=seq, summary=step_index.summary(episode.steps))
        for name, key in keys.flatten(episode.tags).items():
            if key == keys.LIST:
                tx.run(_LABEL, which=seq, tag=keys.text(name), key=key)
    tx.insert(tables.step_keys, [(path,) for path in sorted(paths)[:10_000]])


STORE: Format[Transaction] = Format([_to_version_2])
