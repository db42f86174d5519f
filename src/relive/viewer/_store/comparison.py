"""Two attempts side by side: their turns in rows, lined up by their tool calls."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from relive.viewer._store.images import StoredImage
from relive.viewer._store.transcript import Call, Turn
from relive.viewer._text import spelled_out

_BOOKKEEPING = ("id", "step", "time")
_MOST_MARKED_WORDS = 50

Pair = tuple[Turn | None, Turn | None]


@dataclass(frozen=True, eq=False)
class Row:
    """A turn of each attempt, or of only one. A turn here has one call at most."""

    left: Turn | None
    right: Turn | None

    @property
    def turns(self) -> list[Turn]:
        return [turn for turn in (self.left, self.right) if turn]

    @property
    def key(self) -> str:
        return f"row-{self.turns[0].key}"

    @property
    def same(self) -> bool:
        return bool(self.left and self.right and _content(self.left) == _content(self.right))

    @property
    def calls(self) -> list[Call | None]:
        return [turn.calls[0] if turn and turn.calls else None for turn in (self.left, self.right)]

    @property
    def calls_differ(self) -> bool:
        left, right = (call and _signature(call) for call in self.calls)
        return left != right

    @property
    def marks(self) -> re.Pattern[str] | None:
        """Where both call the same tool: the words that only one side has in its arguments, and
        the names of the arguments that differ with no such word, as 0 and 1 often do.
        """
        left, right = self.calls
        if not (left and right and left.name == right.name):
            return None
        ours, theirs = left.arguments.value, right.arguments.value
        words = _words(ours) ^ _words(theirs)
        words = words if len(words) <= _MOST_MARKED_WORDS else set()
        patterns = [rf"\b{word}\b" for word in sorted(words)]
        if isinstance(ours, dict) and isinstance(theirs, dict):
            for name in ours | theirs:
                one, other = ours.get(name), theirs.get(name)
                if _hashable(one) != _hashable(other) and not words & _words([name, one, other]):
                    patterns.append(re.escape(f'"{name}":'))
        return re.compile("|".join(patterns)) if patterns else None


def compare(left: list[Turn], right: list[Turn]) -> tuple[list[Turn], list[Row]]:
    """The turns with which both begin, and the rows from their first difference on."""
    left, right = list(_split(left)), list(_split(right))
    alike = itertools.takewhile(lambda row: row.same, map(Row, left, right))
    shared = len(list(alike))
    pairs = _aligned(left[shared:], right[shared:], _LIKENESSES)
    return left[:shared], list(itertools.starmap(Row, pairs))


def first_other_call(turns: list[Turn], reference: list[Turn]) -> Call | None:
    """The first call that `reference` does not make, or not as often."""
    made = Counter(_signature(call) for turn in reference for call in turn.calls)
    for call in (call for turn in turns for call in turn.calls):
        made[_signature(call)] -= 1
        if made[_signature(call)] < 0:
            return call
    return None


def _split(turns: list[Turn]) -> Iterator[Turn]:
    """Calls that were made at once come one by one, as another attempt may have made them."""
    for turn in turns:
        yield replace(turn, calls=turn.calls[:1])
        for place, call in enumerate(turn.calls[1:]):
            yield Turn(turn.step, f"{turn.key}-also{place}", turn.role, calls=[call])


def _aligned(
    left: list[Turn], right: list[Turn], likenesses: Sequence[Callable[[Turn], Hashable]]
) -> Iterator[Pair]:
    """Pair the turns that are alike in the first way, and those between them in the next ways."""
    if not (left and right and likenesses):
        yield from itertools.zip_longest(left, right)
        return
    ours, theirs = (
        [(place, key) for place, key in enumerate(map(likenesses[0], side)) if key is not None]
        for side in (left, right)
    )
    matcher = SequenceMatcher(None, [key for _, key in ours], [key for _, key in theirs])
    left_done = right_done = 0
    for block in matcher.get_matching_blocks():
        for offset in range(block.size):
            i, j = ours[block.a + offset][0], theirs[block.b + offset][0]
            yield from _aligned(left[left_done:i], right[right_done:j], likenesses[1:])
            yield left[i], right[j]
            left_done, right_done = i + 1, j + 1
    yield from _aligned(left[left_done:], right[right_done:], likenesses[1:])


def _words(value: Any) -> set[str]:
    return set(re.findall(r"\w+", spelled_out(value)))


def _signature(call: Call) -> Hashable:
    return call.name, _hashable(call.arguments.value)


def _content(turn: Turn) -> Hashable:
    """What was said and done. A message's ids, timings and tokens differ in any two attempts."""
    told = {key: text for key, text in turn.scalars.items() if key not in _BOOKKEEPING}
    return (
        turn.role,
        turn.failed,
        _hashable([turn.reward, told if turn.role == "step" else None]),
        tuple((passage.label, _hashable(passage.value)) for passage in turn.passages),
        tuple((_signature(call), call.result and _content(call.result)) for call in turn.calls),
    )


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    # As text, NaN equals itself and True is not 1.
    return value if isinstance(value, StoredImage) else repr(value)


_LIKENESSES: tuple[Callable[[Turn], Hashable], ...] = (
    lambda turn: _signature(turn.calls[0]) if turn.calls else None,
    lambda turn: turn.calls[0].name if turn.calls else None,
    lambda turn: bool(turn.calls) or None,
    _content,
    lambda turn: (turn.role, bool(turn.calls)),
)
