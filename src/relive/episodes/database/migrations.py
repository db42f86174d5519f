"""Brings a store of an older format up to date, inside the caller's transaction."""

from relive._migration import Format
from relive.episodes.database.transactions import Transaction


def _to_version_2(tx: Transaction) -> None:
    # Every write of version 1 begins by reading this column, so an older process can write no more.
    tx.execute("ALTER TABLE relive_state RENAME COLUMN last_cohort TO last_group")
    tx.execute("ALTER TABLE relive_state ADD COLUMN first_format BIGINT NOT NULL DEFAULT 1")


STORE: Format[Transaction] = Format([_to_version_2])
