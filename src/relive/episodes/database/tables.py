"""The store's tables. docs/store-format.md explains them."""

from typing import Any

import sqlalchemy as sa

VERSION = 2
HEADER = -1  # the `start` of the chunk that holds an episode's task, group and tags

metadata = sa.MetaData()

# Only a key declared as INTEGER becomes the row's own id in SQLite.
Int = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Real: sa.Double[float] = sa.Double()
Flag, Bytes = sa.SmallInteger(), sa.LargeBinary()


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _index(table: sa.Table, *names: str, unique: bool = False, sparse: bool = False) -> None:
    """Index `names`. A sparse index leaves out the rows where the first is NULL."""
    columns = [table.c[name] for name in names]
    where = columns[0].is_not(None) if sparse else None
    name = f"{table.name}_by_{names[0]}"
    sa.Index(name, *columns, unique=unique, sqlite_where=where, postgresql_where=where)


COUNTERS = (
    *("clock", "last_seq", "writes", "claimed", "claimed_steps"),
    *("episodes", "finished", "steps", "added", "completed", "removed"),
)

state = sa.Table(
    "relive_state",
    metadata,
    _required("format", Int),
    _required("retention", sa.Text()),
    *(_required(name, Int) for name in COUNTERS),
    _required("first_format", Int),
)

episodes = sa.Table(
    "relive_episodes",
    metadata,
    _key("seq", Int),
    _required("id", Bytes),
    _required("group_id", Int),
    _required("written", Int),
    _required("length", Int),
    _required("appended", Flag),
    sa.Column("summary", Bytes),
    sa.Column("reward", Real),
    sa.Column("success", Flag),
    sa.Column("quality", Real),
    sa.Column("version", Int),
    _required("finished", Flag),
    _required("digest", Bytes),
    _required("reward_given", Flag),
    _required("created", Real),
    _required("uses", Int),
    sa.Column("last_used", Real),
    sa.Column(
        "revision",
        Int,
        nullable=False,
        server_default=sa.text("0"),
        onupdate=sa.text("revision + 1"),
    ),
    sa.Column("claims", Int, nullable=False, server_default=sa.text("0")),
    sa.Column("totals", Bytes),
)
INDEXED = ("group_id", "length", "reward", "success", "quality", "version", "created", "uses")
_index(episodes, "id", unique=True)
_index(episodes, "finished", "claims", "written")
for _name in INDEXED:
    _index(episodes, _name, "seq", sparse=_name == "quality")

groups = sa.Table(
    "relive_groups",
    metadata,
    _key("id", Int),
    _required("digest", Bytes),
    _required("grouped", Flag),
    _required("size", Int),
    _required("judged", Int),
    _required("successes", Int),
)
_index(groups, "digest", unique=True)

labels = sa.Table(
    "relive_labels",
    metadata,
    _key("episode", Int),
    _key("name", Bytes),
    _required("key", Bytes),
    sa.Column("full_key", Bytes),
    sqlite_with_rowid=False,
)
_index(labels, "name", "key", "episode")

chunks = sa.Table(
    "relive_chunks",
    metadata,
    _key("episode", Int),
    _key("start", Int),
    _required("count", Int),
    _required("size", Int),
    _required("data", Bytes),
)

step_ids = sa.Table(
    "relive_step_ids",
    metadata,
    _key("episode", Int),
    _key("step_id", Bytes),
    _required("position", Int),
    sqlite_with_rowid=False,
)

step_keys = sa.Table("relive_step_keys", metadata, _key("name", Bytes), sqlite_with_rowid=False)

claims = sa.Table(
    "relive_claims",
    metadata,
    _key("key", Bytes),
    _required("number", Int),
    _required("request", Bytes),
    _required("members", Bytes),
)

# Filled only on PostgreSQL, where the answer to a commit can be lost.
receipts = sa.Table(
    "relive_receipts",
    metadata,
    _key("sender", Bytes),
    _required("number", Int),
    _required("time", Real),
)

# The last two are filled only under the rule `Best`.
ranks = sa.Table(
    "relive_ranks",
    metadata,
    _key("episode", Int),
    _required("stratum", Bytes),
    _required("score", Real),
)
_index(ranks, "stratum", "score", "episode")

strata = sa.Table(
    "relive_strata",
    metadata,
    _key("stratum", Bytes),
    _required("size", Int),
    sa.Column("worst_score", Real),
    sa.Column("worst_episode", Int),
    sqlite_with_rowid=False,
)
sa.Index("relive_strata_by_size", strata.c.size.desc(), *strata.c["worst_score", "worst_episode"])

# A trigger's body, so that a deletion is one statement that needs no answer. `{gone}` holds the
# deleted episodes, and each database has its own way to say that a value is among their `{seqs}`.
AFTER_DELETING = """
    DELETE FROM relive_chunks WHERE episode {seqs};
    DELETE FROM relive_labels WHERE episode {seqs};
    DELETE FROM relive_step_ids WHERE episode {seqs};
    DELETE FROM relive_groups WHERE id {group_ids}
        AND (SELECT 1 FROM relive_episodes WHERE group_id = relive_groups.id LIMIT 1) IS NULL;
    UPDATE relive_groups SET (size, judged, successes) = (
        SELECT size - count(*), judged - count(success), successes - coalesce(sum(success), 0)
        FROM {gone} WHERE group_id = relive_groups.id AND finished = 1
    ) WHERE id {group_ids};
    UPDATE relive_state SET (episodes, finished, steps, claimed, claimed_steps) = (
        SELECT episodes - count(*), relive_state.finished - sum(gone.finished), steps - sum(length),
            claimed - sum(CASE WHEN claims > 0 THEN gone.finished ELSE 0 END),
            claimed_steps - sum(CASE WHEN claims > 0 THEN length ELSE 0 END)
        FROM {gone}
    );
"""
