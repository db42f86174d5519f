"""What filters can see of steps: each step's facts, and a summary of the episode's.

A step's facts are one string, ENTRY name IS key ENTRY name IS key ... ENTRY, whose two separators
no name or key contains. A summary has the same form. It holds each distinct fact whose value is a
bool or a word, so that a test such as `steps.agent == "coder"` need not read the steps.
"""

from typing import Any

from relive.episodes.encoding import keys

ENTRY, IS = b"\xfe", b"\xff"

MAX_TEXT = 256
_WORD_BYTES = 24
_SUMMARY_BYTES = 512


def marker(name: str) -> bytes:
    """What precedes the key of `name`."""
    return ENTRY + keys.text(name) + IS


def is_summarised(key: bytes) -> bool:
    return key in (keys.TRUE, keys.FALSE) or (len(key) <= _WORD_BYTES and key < keys.NUMBER)


class Facts:
    """The facts of some steps, in `rows`, with the names and the words that they hold."""

    def __init__(self, steps: list[dict[Any, Any]]) -> None:
        self._markers: dict[bytes, dict[Any, bytes]] = {}  # by the path to a dict, then its key
        self._long: set[bytes] = set()
        self.words: set[bytes] = set()
        self.lists: set[bytes] = set()  # the paths of lists of dicts, as a filter writes them
        self.rows = []
        for step in steps:
            parts: list[bytes] = []
            self._add(step, ENTRY, parts)
            parts.append(ENTRY)
            self.rows.append(b"".join(parts))
        marks = [marked for markers in self._markers.values() for marked in markers.values()]
        if len(set(marks)) < len(marks):
            self._keep_first_of_each()

    def _keep_first_of_each(self) -> None:
        """`{"a.b": 1, "a": {"b": 2}}` has one path twice, and all tests must see the same value."""
        held: list[bytes] = []
        for index, row in enumerate(self.rows):
            first: dict[bytes, bytes] = {}
            for fact in row.split(ENTRY)[1:-1]:
                first.setdefault(fact.partition(IS)[0], ENTRY + fact)
            self.rows[index] = b"".join(first.values()) + ENTRY
            held += first.values()
        self.words.intersection_update(held)

    def names(self) -> list[tuple[bytes, bool]]:
        """Each dotted path, and whether it held text that is too long to search."""
        return [
            (marked[1:-1], marked in self._long)
            for markers in self._markers.values()
            for marked in markers.values()
        ]

    def summary(self, earlier: bytes | None = ENTRY) -> bytes | None:
        """The summary of these steps and of those that `earlier` sums up; None if too long."""
        if earlier is None:
            return None
        words = self.words.union([ENTRY + word for word in earlier.split(ENTRY) if word])
        summary = b"".join(sorted(words)) + ENTRY
        return summary if len(summary) <= _SUMMARY_BYTES else None

    def _add(self, fields: dict[Any, Any], path: bytes, parts: list[bytes]) -> None:
        markers = self._markers.get(path) or self._markers.setdefault(path, {})
        for name, value in fields.items():
            if name in markers:
                marked = markers[name]
            else:
                marked = markers[name] = path + keys.text(str(name)) + IS
            kind = type(value)
            if kind is str:
                if len(value) > MAX_TEXT:
                    self._long.add(marked)
                    key = keys.LONG_TEXT
                else:
                    key = value.encode() if value.isascii() else keys.text(value)
                    if len(key) <= _WORD_BYTES:
                        self.words.add(marked + key)
            elif kind is float:
                key = keys.real(value)
            elif kind is int:
                key = keys.integer(value)
            elif value is None:
                continue
            elif kind is dict:
                parts.append(marked + keys.COMPOUND)
                self._add(value, marked[:-1] + b".", parts)
                continue
            elif is_summarised(key := keys.encode(value)):
                self.words.add(marked + key)
            elif keys.is_list_of_dicts(value):
                self.lists.add(b"steps." + marked[1:-1])
            parts.append(marked)
            parts.append(key)
