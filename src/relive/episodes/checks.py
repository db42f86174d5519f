"""Recomputes everything that a store derives, and reports where the stored copy differs."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa

from relive.episodes import ranking
from relive.episodes.database import fetching
from relive.episodes.database.sql import Statement, among, constant, limited, param
from relive.episodes.database.tables import (
    chunks,
    claims,
    episodes,
    groups,
    labels,
    ranks,
    step_ids,
    strata,
)
from relive.episodes.database.transactions import Database, Transaction
from relive.episodes.draws.claims import holders
from relive.episodes.encoding import keys, step_index
from relive.episodes.encoding.records import header_of, step_id_key, summed
from relive.episodes.rules import settings_from
from relive.episodes.writes.appending import Totals
from relive.errors import FormatError

_MAX_PROBLEMS = 100
_PAGE = 64

_count = sa.func.count()
_is_claimed = episodes.c.claims > constant(0)
_COUNTERS = {
    name: Statement(sa.select(total).select_from(episodes).where(*where))
    for name, total, *where in (
        ("episodes", _count),
        ("finished", sa.func.sum(episodes.c.finished)),
        ("steps", sa.func.sum(episodes.c.length)),
        ("claimed", sa.func.sum(episodes.c.finished), _is_claimed),
        ("claimed_steps", sa.func.sum(episodes.c.length), _is_claimed),
    )
}
_NEXT = Statement(
    limited(
        sa.select(
            *episodes.c["seq", "length", "reward_given", "summary", "totals", "claims"],
            groups.c.digest,
        )
        .select_from(episodes.outerjoin(groups, groups.c.id == episodes.c.group_id))
        .where(episodes.c.seq > param("after"))
        .order_by(episodes.c.seq)
    )
)
_CLAIMS = Statement(sa.select(claims.c.key))
_PARTS = {
    table: Statement(sa.select(*table.c[columns]).where(among(table.c.episode, param("seqs"))))
    for table, columns in (
        (labels, ("episode", "name", "key", "full_key")),
        (step_ids, ("episode", "step_id", "position")),
        (ranks, ("episode", "stratum", "score")),
    )
}


def _miscounted(size: Any, members: Any, *where: Any) -> Statement:
    actual = sa.select(_count).select_from(members).where(*where).scalar_subquery()
    return Statement(sa.select(_count).select_from(size.table).where(size != actual))


_members = episodes.c.group_id == groups.c.id, episodes.c.finished + constant(0) == constant(1)
_FAULTS = {
    **{
        f"rows of {table.name} belong to no episode": Statement(
            sa.select(_count)
            .select_from(table)
            .where(~sa.exists().where(episodes.c.seq == table.c.episode))
        )
        for table in (chunks, labels, step_ids, ranks)
    },
    "groups have a wrong size": _miscounted(groups.c.size, episodes, *_members),
    "groups have a wrong count of verdicts": _miscounted(
        groups.c.judged, episodes, *_members, episodes.c.success.is_not(None)
    ),
    "groups have a wrong count of successes": _miscounted(
        groups.c.successes, episodes, *_members, episodes.c.success + constant(0) == constant(1)
    ),
    "strata have a wrong size": _miscounted(
        strata.c.size, ranks, ranks.c.stratum == strata.c.stratum
    ),
}


def problems(database: Database) -> list[str]:
    found: list[str] = []

    def gather(tx: Transaction) -> None:
        found.clear()  # of an attempt that lost its connection
        found.extend(islice(_problems(tx), _MAX_PROBLEMS))

    try:
        database.read(gather)
    except FormatError as error:
        found.append(str(error))
    return found


def _problems(tx: Transaction) -> Iterator[str]:
    damage = tx.backend.file_problems(tx.cursor)
    yield from damage
    if damage:
        return
    state, settings = tx.state, settings_from(tx.state.retention)
    for name, query in _COUNTERS.items():
        if getattr(state, name) != (actual := tx.value(query) or 0):
            yield f"The count of {name} is {getattr(state, name)}, but there are {actual}."
    if settings.capacity is not None and state.finished - state.claimed > settings.capacity:
        yield f"{state.finished} finished episodes exceed the capacity of {settings.capacity}."
    for fault, query in _FAULTS.items():
        if count := tx.value(query):
            yield f"{count} {fault}."
    yield from _episode_problems(tx)


def _episode_problems(tx: Transaction) -> Iterator[str]:
    after, (_, claimed) = 0, holders(tx, tx.column(_CLAIMS))
    while page := tx.rows(_NEXT, after=after, limit=_PAGE):
        after, seqs = page[-1][0], [row[0] for row in page]
        parts: dict[tuple[Any, int], Counter[Any]] = {}
        for table, query in _PARTS.items():
            for seq, *rest in tx.rows(query, seqs=seqs):
                parts.setdefault((table, seq), Counter())[tuple(rest)] += 1
        standings = {seq: [tuple(rest)] for seq, *rest in ranking.standings(tx, seqs)}
        for row, packed in zip(page, fetching.fetch(tx, seqs), strict=True):
            if row[5] != claimed[row[0]]:
                yield f"Episode {packed.id!r}: its count of claims is wrong."
            stored = {table: parts.get((table, row[0]), Counter()) for table in _PARTS}
            for fault in _episode_faults(packed, row, stored, standings.get(row[0], [])):
                yield f"Episode {packed.id!r}: {fault}."


def _episode_faults(
    packed: fetching.Packed, row: Any, stored: dict[Any, Counter[Any]], standing: list[Any]
) -> Iterator[str]:
    _, length, reward_given, summary, totals, _, group = row
    try:
        episode, arrivals = packed.unpack(), packed.arrivals()
    except FormatError:
        yield "its data is damaged or missing"
        return
    header = header_of(episode.task, episode.group, episode.tags)
    shortened = ((name, keys.shortened(key), key) for name, key in header.labels)
    expected_labels = [
        (name, short, None if short == key else key) for name, short, key in shortened
    ]
    if len(arrivals) != length:
        yield f"it has {len(arrivals)} steps, but its length is {length}"
    if not reward_given and episode.reward != summed(arrivals):
        yield "its reward is not the sum of its steps' rewards"
    if header.group_digest != group:
        yield "it is filed under another group"
    if stored[labels] != Counter(expected_labels):
        yield "filters see other tags than it has"
    summaries = None, step_index.summary(arrivals)
    if summary not in summaries:
        yield "filters see other steps than it has"
    if packed.appended and not _can_be_appended_to(arrivals, totals, stored[step_ids]):
        yield "its steps' ids or totals are out of date"
    if stored[ranks] != Counter(standing):
        yield "its rank for eviction is out of date"


def _can_be_appended_to(steps: list[Any], totals: bytes | None, ids: Counter[Any]) -> bool:
    named = [(at, step) for at, step in enumerate(steps) if type(step.get("id")) in (str, int)]
    positions = {step_id_key(step, at): at for at, step in named}
    is_summed = totals is not None and Totals.unpack(totals).reward == summed(steps)
    return is_summed and ids == Counter(positions.items())
