"""Recomputes everything that a store derives, and reports where the stored copy differs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa

from relive.episodes.database import fetching
from relive.episodes.database.sql import Statement, among, limited, param
from relive.episodes.database.tables import (
    chunks,
    cohorts,
    episodes,
    labels,
    ranks,
    steps,
    strata,
)
from relive.episodes.database.transactions import Database, Transaction
from relive.episodes.encoding import keys, step_index
from relive.episodes.encoding.records import header_of, summed
from relive.episodes.encoding.tallies import Outcome, Tally
from relive.episodes.rules import Best, Rule, settings_from
from relive.episodes.writes import ranking
from relive.errors import FormatError

_MAX_PROBLEMS = 100
_PAGE = 64

_count = sa.func.count()
_TOTALS = Statement(
    sa.select(_count, sa.func.sum(episodes.c.finished), sa.func.sum(episodes.c.length))
)
_NEXT = Statement(
    limited(
        sa.select(
            episodes.c.seq,
            episodes.c.length,
            *episodes.c["reward_given", "summary"],
            cohorts.c.digest,
        )
        .select_from(episodes.outerjoin(cohorts, cohorts.c.id == episodes.c.cohort))
        .where(episodes.c.seq > param("after"))
        .order_by(episodes.c.seq)
    )
)
_OUTCOMES = Statement(sa.select(*episodes.c["cohort", *Outcome._fields]))
_TALLIES = Statement(sa.select(cohorts.c.id, cohorts.c.tally))
_PARTS = {
    table: Statement(sa.select(*table.c[columns]).where(among(table.c.episode, param("seqs"))))
    for table, columns in (
        (labels, ("episode", "name", "key", "full_key")),
        (steps, ("episode", "position")),
        (ranks, ("episode", "stratum", "score")),
    )
}


def _miscounted(size: Any, members: Any, *where: Any) -> Statement:
    actual = sa.select(_count).select_from(members).where(*where).scalar_subquery()
    return Statement(sa.select(_count).select_from(size.table).where(size != actual))


_FAULTS = {
    **{
        f"rows of {table.name} belong to no episode": Statement(
            sa.select(_count)
            .select_from(table)
            .where(~sa.exists().where(episodes.c.seq == table.c.episode))
        )
        for table in (chunks, labels, steps, ranks)
    },
    "groups have a wrong size": _miscounted(
        cohorts.c.size, episodes, episodes.c.cohort == cohorts.c.id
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
    for name, actual in zip(("episodes", "finished", "steps"), tx.rows(_TOTALS)[0], strict=True):
        if getattr(state, name) != (actual or 0):
            yield f"The count of {name} is {getattr(state, name)}, but there are {actual or 0}."
    if settings.capacity is not None and state.finished > settings.capacity:
        yield f"{state.finished} finished episodes exceed the capacity of {settings.capacity}."
    for fault, query in _FAULTS.items():
        if count := tx.value(query):
            yield f"{count} {fault}."
    if count := _wrong_tallies(tx):
        yield f"{count} groups have wrong totals."
    yield from _episode_problems(tx, settings.keep)


def _wrong_tallies(tx: Transaction) -> int:
    actual: defaultdict[int, Tally] = defaultdict(Tally)
    for cohort, *outcome in tx.run(_OUTCOMES):
        actual[cohort].count(Outcome(*outcome))
    return sum(not actual[id].agrees_with(Tally.unpack(tally)) for id, tally in tx.run(_TALLIES))


def _episode_problems(tx: Transaction, rule: Rule) -> Iterator[str]:
    after = 0
    while page := tx.rows(_NEXT, after=after, limit=_PAGE):
        after, seqs = page[-1][0], [row[0] for row in page]
        parts: dict[tuple[Any, int], Counter[Any]] = {}
        for table, query in _PARTS.items():
            for seq, *rest in tx.rows(query, seqs=seqs):
                parts.setdefault((table, seq), Counter())[tuple(rest)] += 1
        ranked = ranking.standings(tx, rule, seqs) if isinstance(rule, Best) else []
        standings = {seq: [tuple(rest)] for seq, *rest in ranked}
        for row, packed in zip(page, fetching.fetch(tx, seqs), strict=True):
            stored = {table: parts.get((table, row[0]), Counter()) for table in _PARTS}
            for fault in _episode_faults(packed, row, stored, standings.get(row[0], [])):
                yield f"Episode {packed.id!r}: {fault}."


def _episode_faults(
    packed: fetching.Packed, row: Any, stored: dict[Any, Counter[Any]], standing: list[Any]
) -> Iterator[str]:
    _, length, reward_given, summary, cohort = row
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
    if header.cohort != cohort:
        yield "it is filed under another group"
    if stored[labels] != Counter(expected_labels):
        yield "filters see other tags than it has"
    summaries = None, step_index.summary(arrivals)
    if len(stored[steps]) != len(arrivals) or summary not in summaries:
        yield "filters see other steps than it has"
    if stored[ranks] != Counter(standing):
        yield "its rank for eviction is out of date"
