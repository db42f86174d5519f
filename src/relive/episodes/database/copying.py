"""Copies a store, of any format and from either database, into SQLite."""

from contextlib import closing

from relive.episodes.database import tables
from relive.episodes.database.sqlite import SQLite
from relive.episodes.database.transactions import Database, Transaction


def copy_store(source: Transaction, target: Database) -> None:
    """Replace all that `target` holds with the snapshot that `source` reads, or change nothing."""
    if isinstance(source.backend, SQLite):
        source.table_names()  # A snapshot begins with its first read.
        target.attempt(source.connection.backup)
        return
    with closing(Database(SQLite.temporary(target.backend.name))) as draft:
        draft.restructure(lambda tx: _copy_rows(source, tx))
        source.commit()  # The server ends a transaction that is idle for as long as this may take.
        draft.read(lambda tx: copy_store(tx, target))


def _copy_rows(source: Transaction, target: Transaction) -> None:
    for name in sorted(source.table_names()):
        if not name.startswith("relive_"):
            continue
        source.execute(f"DECLARE copied CURSOR FOR SELECT * FROM {name}")
        source.execute("FETCH 0 FROM copied")
        columns = [column[0] for column in source.cursor.description]
        table = tables.metadata.tables.get(name)
        if table is not None and set(table.c.keys()) == set(columns):
            target.create(table)
        else:  # of an older format, so it is about to be migrated
            target.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            for column in columns[:2]:
                target.execute(f"CREATE INDEX copy_of_{name}_{column} ON {name} ({column})")
        insert = f"INSERT INTO {name} ({', '.join(columns)}) VALUES (?{', ?' * (len(columns) - 1)})"
        while rows := source.execute(f"FETCH {64 if table is tables.chunks else 8192} FROM copied"):
            target.cursor.executemany(insert, rows)
        source.execute("CLOSE copied")
