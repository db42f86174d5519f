"""What each name in a call refers to, and whether it looks misspelt."""

import dataclasses
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from relive.episodes.database import fetching
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys, step_index
from relive.episodes.filters import indexes
from relive.episodes.filters.expressions import Combination, Comparison, Filter, Name, Not, SomeStep
from relive.episodes.filters.fields import COLUMNS, LABELS, Field, field_of
from relive.episodes.filters.scan import RecentFilters
from relive.errors import ArgumentError, FilterError

Order = tuple[tuple[Field, bool], ...]  # each with whether it descends

MAX_NAMES = 10_000  # of step keys that a store records, and of tags that spelling is checked by
_LISTS_READ = 32


class Names:
    """One handle's view of the names. One that a call has found stays known, and costs nothing."""

    def __init__(self) -> None:
        self._known: set[Field] = set()
        self.recent = RecentFilters()

    def resolve(
        self, tx: Transaction, where: Filter, doubts: list[str], prefix: str = ""
    ) -> Filter:
        """`where` with each test under its full name. Adds to `doubts` what looks misspelt."""
        if isinstance(where, Combination):
            parts = [self.resolve(tx, part, doubts, prefix) for part in where.parts]
            return Combination(where.operator, parts)
        if isinstance(where, Not):
            return Not(self.resolve(tx, where.inner, doubts, prefix))
        if isinstance(where, SomeStep):
            return SomeStep(self.resolve(tx, where.inner, doubts, "steps."))
        assert isinstance(where, Comparison)
        if where.operator == "contains" and where.names == ("" if prefix else "steps",):
            return dataclasses.replace(where, names=("steps.",))
        given = [prefix + name if name else name for name in where.names]
        names = self._meant(tx, given)
        if not names:
            doubts += self._doubts(tx, given[0])
        return dataclasses.replace(where, names=tuple(names or given[:1]))

    def of_episodes(self, tx: Transaction, name: object, argument: str) -> Field:
        """The field or tag that an argument such as `by` names."""
        if not isinstance(name, str) or name.partition(".")[0] == "steps":
            raise ArgumentError(f"{argument} must name a field or a tag, not {name!r:.60}.")
        field = field_of(name)
        if lists := indexes.lists_among(tx, field.parents):
            raise FilterError(
                f"{argument} needs one value for each episode, but {lists[0]!r} holds a list."
            )
        if not self.has_seen(tx, field) and (doubt := next(self._doubts(tx, name), None)):
            raise FilterError(doubt)
        return field

    def order(self, tx: Transaction, order_by: Any) -> Order:
        return tuple(
            (self.of_episodes(tx, name.removeprefix("-"), "order_by"), name.startswith("-"))
            for name in order_names(order_by)
        )

    def _meant(self, tx: Transaction, candidates: list[str]) -> list[str]:
        """The first candidate that the store has seen. Steps may each use another that it has."""
        seen = [name for name in candidates if self.has_seen(tx, field_of(name))]
        of_steps = [name for name in seen if name.startswith("steps.")]
        if len(candidates) > 1 and not of_steps and len(indexes.step_keys(tx)) >= MAX_NAMES:
            raise FilterError(
                f"This store has seen over {MAX_NAMES:,} keys of steps, too many to tell which of "
                f"{', '.join(candidates)} is meant. Use one of those names."
            )
        if seen[:1] != of_steps[:1]:
            return seen[:1]
        return [name for name in of_steps if not any(it.startswith(f"{name}.") for it in seen)]

    def has_seen(self, tx: Transaction, field: Field) -> bool:
        if field.is_built_in or field in self._known:
            return True
        if indexes.has_name(tx, field) or (
            field.kind == "label" and field.name in _names_in_lists(tx, field.parents)
        ):
            self._known.add(field)
        return field in self._known

    def _doubts(self, tx: Transaction, name: str) -> Iterator[str]:
        """Why a name that the store has not seen is probably not the one that was meant."""
        field = field_of(name)
        if name.startswith("tags."):
            return
        if field.kind == "label":
            key = name.removeprefix("step.")
            if self.has_seen(tx, Field("step", key)):
                yield (
                    f"This store has seen {key!r} only as a key of steps. Did you mean "
                    f"{Name('steps')[key]!r}? For a tag that no episode has yet, write tags.{name}."
                )
                return
            known = [*COLUMNS, *LABELS, *indexes.label_names(tx, MAX_NAMES)]
            around = [it for it in known for up in field.parents if it == up or _is_near(up, it)]
            known += _names_in_lists(tx, around)
        else:
            known = [f"steps.{key}" for key in indexes.step_keys(tx)]
            if len(known) >= MAX_NAMES:
                return
            if field.name.partition(".")[0] in ("steps", "tags") or field.name in COLUMNS:
                yield f"No step has had the key {field.name!r}. In steps.any(), names are keys."
                return
            call, dot, _ = name.partition(".arguments.")
            if f"{call}.arguments" in known and not any(it.startswith(call + dot) for it in known):
                yield f"No {call}.arguments has had keys. If they are JSON text, use contains()."
                return
        if meant := next((it for it in known if _is_near(name, it) or _skips(name, it)), None):
            yield f"This store has never seen {name!r}. Did you mean {meant!r}?"


def order_names(order_by: Any) -> list[str]:
    given = [order_by] if isinstance(order_by, str) else [] if order_by is None else order_by
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise ArgumentError(
            f"order_by must be a name such as '-reward', or a list of them, not {order_by!r:.60}."
        )
    return list(given)


def tags_in_use(tx: Transaction) -> list[str]:
    return [name for name in indexes.label_names(tx) if name not in LABELS]


def _names_in_lists(tx: Transaction, tags: list[str]) -> list[str]:
    """No index enters a tag's list, so the names within come from its newest holders."""
    seqs = [seq for tag in tags for seq in indexes.list_holders(tx, tag, _LISTS_READ)]
    held = [packed.unpack().tags for packed in fetching.fetch(tx, seqs, steps=False)]
    return sorted(map(keys.decode, step_index.key_paths(held)))


def _skips(given: str, known: str) -> bool:
    """Whether a dotted path is another with a part left out, as `tool_calls.name` is."""
    parts = known.split(".")
    shorter = (".".join(parts[:place] + parts[place + 1 :]) for place in range(len(parts) - 1))
    return "." in given.removeprefix("steps.") and given in shorter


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
