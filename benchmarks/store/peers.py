"""What the store is measured against. Both use the store's own durability settings."""

import json
import random
import sqlite3
import time
import uuid

import sqlalchemy as sa
from sqlalchemy import orm

PRAGMAS = (
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
    "PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 8192;"
)


class Base(orm.DeclarativeBase):
    pass


class StepRow(Base):
    __tablename__ = "steps"
    id = sa.Column(sa.Integer, primary_key=True)
    episode_id = sa.Column(sa.ForeignKey("episodes.id"), index=True)
    position = sa.Column(sa.Integer)
    observation = sa.Column(sa.Text)
    action = sa.Column(sa.Text)
    result = sa.Column(sa.Text)
    reward = sa.Column(sa.Float)
    reward_breakdown = sa.Column(sa.JSON)
    error_type = sa.Column(sa.Text)


class EpisodeRow(Base):
    __tablename__ = "episodes"
    id = sa.Column(sa.Text, primary_key=True)
    task = sa.Column(sa.Text, index=True)
    group = sa.Column(sa.Text)
    level = sa.Column(sa.Integer, index=True)
    topic = sa.Column(sa.Text)
    version = sa.Column(sa.Integer)
    success = sa.Column(sa.Boolean)
    reward = sa.Column(sa.Float)
    quality = sa.Column(sa.Float)
    created = sa.Column(sa.Float)
    steps = orm.relationship(StepRow, order_by=StepRow.position)


def _split(episode):
    """An episode's own columns, and those of each of its steps."""
    columns = {**episode, "id": uuid.uuid4().hex, "created": time.time()}
    steps = columns.pop("steps")
    links = ({"episode_id": columns["id"], "position": n} for n in range(len(steps)))
    return columns, [step | link for step, link in zip(steps, links, strict=True)]


def _insert(connection, table, rows):
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert(), rows)
        return
    names = ", ".join(f'"{name}"' for name in rows[0])
    with connection.connection.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row([json.dumps(v) if type(v) is dict else v for v in row.values()])


class Baseline:
    """The usual hand-written store: ORM tables, and a sample drawn from a list of matching ids."""

    def __init__(self, url):
        is_server = "://" in url
        self._engine = sa.create_engine(
            url.replace("://", "+psycopg://") if is_server else f"sqlite:///{url}"
        )
        if not is_server:
            sa.event.listen(self._engine, "connect", lambda link, _: link.executescript(PRAGMAS))
        Base.metadata.create_all(self._engine)

    def load(self, episodes):
        """Fill the tables without the ORM. This is set-up, and is not timed."""
        rows = [_split(episode) for episode in episodes]
        with self._engine.begin() as connection:
            _insert(connection, EpisodeRow.__table__, [columns for columns, _ in rows])
            _insert(connection, StepRow.__table__, [step for _, steps in rows for step in steps])

    def add_many(self, episodes):
        with orm.Session(self._engine) as session, session.begin():
            for columns, steps in map(_split, episodes):
                session.add(EpisodeRow(**columns, steps=[StepRow(**step) for step in steps]))

    def add(self, episode):
        self.add_many([episode])

    def sample(self, count, level):
        with orm.Session(self._engine) as session:
            ids = session.scalars(sa.select(EpisodeRow.id).where(EpisodeRow.level == level)).all()
            chosen = sa.select(EpisodeRow).where(EpisodeRow.id.in_(random.sample(ids, count)))
            return session.scalars(chosen.options(orm.selectinload(EpisodeRow.steps))).all()

    def close(self):
        self._engine.dispose()


class Floor:
    """Raw SQLite with a JSON blob per episode, and the ids of each level kept in a Python list."""

    def __init__(self, path):
        self._connection = sqlite3.connect(path)
        self._connection.executescript(
            PRAGMAS + "CREATE TABLE IF NOT EXISTS blobs (id INTEGER PRIMARY KEY, level, data)"
        )
        self._ids = {}
        for row, level in self._connection.execute("SELECT id, level FROM blobs"):
            self._ids.setdefault(level, []).append(row)

    def add_many(self, episodes):
        with self._connection:
            for episode in episodes:
                values = episode["level"], json.dumps(episode)
                cursor = self._connection.execute("INSERT INTO blobs VALUES (NULL, ?, ?)", values)
                self._ids.setdefault(episode["level"], []).append(cursor.lastrowid)

    def add(self, episode):
        self.add_many([episode])

    def sample(self, count, level):
        query = f"SELECT data FROM blobs WHERE id IN ({', '.join('?' * count)})"
        rows = self._connection.execute(query, random.sample(self._ids[level], count))
        return [json.loads(data) for (data,) in rows]

    def close(self):
        self._connection.close()
