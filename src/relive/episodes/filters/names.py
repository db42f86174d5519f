"""The tag names and step keys that a store has seen, and what a name in a call refers to."""

import math
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import NamedTuple

import sqlalchemy as sa

from relive.episodes.database import tables
from relive.episodes.database.sql import Statement, among, constant, param, statement
from relive.episodes.database.tables import LIST, STEP, TAG, Bytes, names
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.filters.expressions import Name
from relive.errors import ArgumentError, FilterError

COLUMNS = (
    *("id", "reward", "success", "quality", "version", "length", "finished"),
    *("created", "uses", "last_used"),
)
LABELS = ("task", "group")
# Dicts keyed by ids would add names for ever. Past this, new step keys and lists go unrecorded.
_MAX_NAMES = 10_000
_NAME_SLOTS = [f"name{place}" for place in range(32)]

_in_scope = names.c.scope == param("scope")
_this = _in_scope & (names.c.name == param("name", Bytes))
_ALL = Statement(sa.select(names.c.name, names.c.holders).where(_in_scope).order_by(names.c.name))
_ONE = Statement(sa.select(names.c.holders, names.c.long_text).where(_this))
_SOME = Statement(
    sa.select(names.c.name, names.c.long_text).where(
        _in_scope, among(names.c.name, param("names", Bytes))
    )
)
_HOW_MANY = Statement(sa.select(sa.func.count()).where(_in_scope))
_MARK_LONG = Statement(names.update().where(_this).values(long_text=1))


class Source(NamedTuple):
    """Where a name's values are: `kind` is "column", "label" or "step"."""

    kind: str
    name: str

    @property
    def column(self) -> str:
        """The name if it is a column's, else blank: all that a statement's shape depends on."""
        return self.name if self.kind == "column" else ""


VERSION = Source("column", "version")


class Names:
    """One handle's view of the names. A name is never forgotten, so having seen one is cached."""

    def __init__(self) -> None:
        self._known: set[tuple[int, bytes, bool]] = set()

    def register(self, tx: Transaction, scope: int, found: Iterable[tuple[bytes, bool]]) -> None:
        """Record names, each with whether it held long text."""
        fresh = {(scope, name, long) for name, long in found} - self._known
        if not fresh:
            return
        wanted = {name: long for _, name, long in sorted(fresh) if len(name) <= keys.MAX_NAME_BYTES}
        stored: dict[bytes, int] = dict(tx.rows(_SOME, scope=scope, names=list(wanted)))
        room = _room(tx, scope)
        rows: list[tuple[int, bytes, int, int]] = []
        for name, long in wanted.items():
            if name in stored:
                if long and not stored[name]:
                    tx.run(_MARK_LONG, scope=scope, name=name)
            elif long or len(rows) < room:
                tx.state.step_names += scope == STEP
                rows.append((scope, name, 0, int(long)))
            else:
                fresh.discard((scope, name, False))
        tx.insert(tables.names, rows)
        tx.after_commit.append(lambda: self._known.update(fresh))

    def register_lists(self, tx: Transaction, found: Iterable[set[bytes]]) -> None:
        """Record the paths that held a list of dicts."""
        if paths := [(path, False) for each in found for path in each]:
            self.register(tx, LIST, paths)

    def resolve(self, tx: Transaction, *candidates: str) -> Source:
        """The first candidate that the store has seen, else the first, unless it looks misspelt."""
        sources = [source_of(name) for name in candidates]
        for source in sources:
            if self._has_seen(tx, source):
                return source
        if len(sources) > 1 and tx.state.step_names >= _MAX_NAMES:
            raise FilterError(
                f"This store has seen over {_MAX_NAMES:,} keys of steps, too many to tell which of "
                f"{', '.join(candidates)} is meant. Use one of those names."
            )
        if sources[0] == Source("label", candidates[0]):
            self._check_prefix(tx, candidates[0])
            sources.append(Source("step", candidates[0]))
        for source in sources:
            _check_lists(tx, source)
        self._check_list_spelling(tx, sources[0])
        _check_spelling(tx, sources[0])
        return sources[0]

    def of_episodes(self, tx: Transaction, name: object, argument: str) -> Source:
        """The field or tag that an argument such as `by` names."""
        if not isinstance(name, str) or name.partition(".")[0] == "steps":
            raise ArgumentError(f"{argument} must name a field or a tag, not {name!r:.60}.")
        return self.resolve(tx, name)

    def of_weight(self, tx: Transaction, name: object) -> Source:
        """Like `of_episodes`, but a name that no episode has had would silently draw nothing."""
        source = self.of_episodes(tx, name, "weight")
        if tx.state.episodes and not self._has_seen(tx, source):
            raise ArgumentError(
                f"No episode has had {name!r}, so it cannot be a weight. Use a field or a tag "
                "or, for groups, size, success_rate, mean_reward or reward_std."
            )
        return source

    def _check_prefix(self, tx: Transaction, name: str) -> None:
        """Taken as an absent tag, a step's key would make `F.agent != "x"` match everything."""
        if self._has_seen(tx, Source("step", name)):
            raise FilterError(
                f"This store has seen {name!r} only as a key of steps. Did you mean "
                f"{Name('steps')[name]!r}? For a tag that no episode has yet, write tags.{name}."
            )

    def _check_list_spelling(self, tx: Transaction, source: Source) -> None:
        """No path below a list is recorded, so `_check_spelling` has none to compare with."""
        if "." not in source.name:
            return
        lists = [keys.decode(name) for name in tx.column(_ALL, scope=LIST)]
        for outer in _outer_paths(source):
            meant = next((name for name in lists if _is_near(outer, name)), None)
            if meant and not self._has_seen(tx, source_of(outer)):
                raise _misspelt(outer, meant)

    def _has_seen(self, tx: Transaction, source: Source) -> bool:
        if source.kind == "column" or (source.kind == "label" and source.name in LABELS):
            return True
        scope, name = STEP if source.kind == "step" else TAG, keys.text(source.name)
        if (scope, name, False) in self._known:
            return True
        seen = bool(tx.rows(_ONE, scope=scope, name=name))
        if seen:
            tx.after_commit.append(lambda: self._known.add((scope, name, False)))
        return seen


def _room(tx: Transaction, scope: int) -> float:
    """How many more names the scope takes."""
    if scope == TAG:
        return math.inf
    held: int = tx.state.step_names if scope == STEP else tx.value(_HOW_MANY, scope=scope)
    return _MAX_NAMES - held


def source_of(name: str) -> Source:
    if name in ("", "steps", "tags"):
        raise FilterError(f"{name!r} is not a whole name. Write level, or steps.agent.")
    if len(keys.text(name)) > keys.MAX_NAME_BYTES:
        raise FilterError(f"A name in a filter can have at most {keys.MAX_NAME_BYTES} bytes.")
    if name.startswith("steps."):
        return Source("step", name.removeprefix("steps."))
    return Source("column" if name in COLUMNS else "label", name.removeprefix("tags."))


@statement
def _count(tags: int) -> sa.Update:
    # A parameter for each name costs SQLite a third of what one list does.
    listed = names.c.name.in_([param(slot, Bytes) for slot in _NAME_SLOTS[:tags]])
    update = names.update().prefix_with("OR FAIL", dialect="sqlite")
    changed = update.where(names.c.scope == constant(TAG), listed)
    return changed.values(holders=names.c.holders + param("change"))


def count_holders(tx: Transaction, changes: Counter[bytes], sign: int) -> None:
    """Keep up, for each tag, the number of episodes that have it."""
    by_change: dict[int, list[bytes]] = {}
    for name, change in changes.items():
        by_change.setdefault(sign * change, []).append(name)
    for change, changed in by_change.items():
        for start in range(0, len(changed), len(_NAME_SLOTS)):
            slots = dict(zip(_NAME_SLOTS, changed[start : start + len(_NAME_SLOTS)], strict=False))
            tx.run(_count(len(slots)), change=change, **slots)


def holders(tx: Transaction) -> dict[str, int]:
    return {keys.decode(name): count for name, count in tx.rows(_ALL, scope=TAG)}


def tags_in_use(tx: Transaction) -> list[str]:
    return [name for name, count in holders(tx).items() if count and name not in LABELS]


def holders_of(tx: Transaction, name: str) -> int:
    return int(tx.value(_ONE, scope=TAG, name=keys.text(name)) or 0)


def held_long_text(tx: Transaction, step_key: str) -> bool:
    return any(long for _, long in tx.rows(_ONE, scope=STEP, name=keys.text(step_key)))


def _outer_paths(source: Source) -> list[str]:
    """The paths that lead to a source, each with its prefix."""
    parts = ["steps" if source.kind == "step" else "tags", *source.name.split(".")]
    return [".".join(parts[:count]) for count in range(2, len(parts))]


def _check_lists(tx: Transaction, source: Source) -> None:
    """Taken as absent, `F.steps.tool_calls.function.name != "x"` would match everything."""
    outer = [keys.text(path) for path in _outer_paths(source)]
    if found := outer and tx.column(_SOME, scope=LIST, names=outer):
        raise FilterError(
            f"{keys.decode(max(found))} has held a list, and dots do not enter lists. To use "
            f"{source.name.split('.')[-1]!r}, also store it under a key of the step or in a tag."
        )


def _check_spelling(tx: Transaction, source: Source) -> None:
    if source.kind == "step":
        if tx.state.step_names >= _MAX_NAMES:
            return
        prefix, seen = "steps.", [keys.decode(name) for name in tx.column(_ALL, scope=STEP)]
    else:
        prefix, seen = "", [*COLUMNS, *LABELS, *holders(tx)]
        if source.name.startswith("step.") and "step" not in seen:
            seen.append("steps" + source.name.removeprefix("step"))
    for name in seen:
        if _is_near(source.name, name):
            raise _misspelt(prefix + source.name, prefix + name)


def _misspelt(given: str, meant: str) -> FilterError:
    return FilterError(f"This store has never seen {given!r}. Did you mean {meant!r}?")


def _is_near(given: str, known: str) -> bool:
    """Whether two dotted paths differ in one part, and that by a slip of the fingers."""
    if given.count(".") != known.count("."):
        return False
    pairs = zip(given.split("."), known.split("."), strict=True)
    differing = [(left.lower(), right.lower()) for left, right in pairs if left != right]
    if len(differing) != 1:
        return False
    ((left, right),) = differing
    if len(left) > 3 and len(left) == len(right):
        changed = [index for index in range(len(left)) if left[index] != right[index]]
        if len(changed) == 2 and changed[1] - changed[0] == 1 and sorted(left) == sorted(right):
            return True
    return abs(len(left) - len(right)) <= 2 and SequenceMatcher(None, left, right).ratio() >= 0.8
