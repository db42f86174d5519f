"""Recognises a store, or makes one in an empty database."""

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from relive.episodes.database import tables
from relive.episodes.database.sql import Statement
from relive.episodes.database.transactions import Database, Transaction
from relive.errors import FormatError

_FORMAT = Statement(sa.select(tables.state.c.format))


def prepare(database: Database, read_only: bool) -> None:
    """Make the tables if there are none. Anything but a store is refused untouched."""
    exists = database.read(_is_store)
    if read_only:
        if not exists:
            raise FormatError(
                f"{database.backend.name} is empty. Open it without read_only to make a store."
            )
        return
    database.attempt(database.backend.adopt)
    if not exists:
        database.write_unlocked(_create)


def _is_store(transaction: Transaction) -> bool:
    name = transaction.backend.name
    found = {row[0] for row in transaction.cursor.execute(transaction.backend.list_tables)}
    if not found:
        return False
    if tables.state.name not in found:
        raise FormatError(
            f"{name} belongs to another program: it has the table {min(found)!r}. "
            "It was left as it is. Give the store an empty database or schema of its own."
        )
    version = transaction.value(_FORMAT)
    if isinstance(version, int) and version > tables.FORMAT:
        raise FormatError(
            f"{name} is a store of format {version}, and this relive reads format "
            f"{tables.FORMAT}. Upgrade relive."
        )
    if version != tables.FORMAT or not found.issuperset(tables.metadata.tables):
        raise FormatError(f"{name} has lost some of a store's tables. Restore it from a copy.")
    return True


def _create(transaction: Transaction) -> None:
    transaction.cursor.execute(transaction.backend.lock_creation).fetchall()
    if _is_store(transaction):  # another process was quicker
        return
    for table in tables.metadata.sorted_tables:
        indexes = sorted(table.indexes, key=lambda index: str(index.name))
        definitions: list[sa.ClauseElement] = [CreateTable(table), *map(CreateIndex, indexes)]
        for definition in definitions:
            transaction.cursor.execute(str(definition.compile(dialect=transaction.backend.dialect)))
    transaction.insert(tables.state, [(tables.FORMAT, "{}", *(0 for _ in tables.COUNTERS))])
