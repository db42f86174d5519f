"""What a store knows of an episode's steps without decoding them: their words and their keys.

A word is a step's own key with a bool or short text, such as `"role": "tool"`. An episode's summary
holds its distinct words as ENTRY name IS key ENTRY ... ENTRY, with separators that UTF-8 lacks.
"""

from collections.abc import Iterable
from typing import Any

from relive.episodes.encoding import keys

ENTRY, IS = b"\xfe", b"\xff"

_WORD_BYTES = 24
_SUMMARY_BYTES = 512


def word(name: object, value: Any) -> bytes | None:
    """What a summary holds for this key and value; None if summaries leave it out."""
    if type(name) is str and name.isidentifier():
        key = keys.encode(value)
        if key in (keys.TRUE, keys.FALSE) or (len(key) <= _WORD_BYTES and key < keys.NUMBER):
            return keys.text(name) + IS + key
    return None


def words(steps: Iterable[dict[Any, Any]]) -> set[bytes]:
    pairs = {
        (name, keys.scalar(value))
        for step in steps
        for name, value in step.items()
        if (len(value) <= _WORD_BYTES if type(value) is str else type(keys.scalar(value)) in _KINDS)
    }
    return {found for name, value in pairs if (found := word(name, value))}


_KINDS = (bool, str)


def summary(steps: Iterable[dict[Any, Any]], earlier: bytes | None = ENTRY) -> bytes | None:
    """The summary of these steps and of those that `earlier` sums up; None if it is too long."""
    if earlier is None:
        return None
    found = words(steps).union(filter(None, earlier.split(ENTRY)))
    joined = ENTRY.join([b"", *sorted(found), b""])
    return joined if len(joined) <= _SUMMARY_BYTES else None


def key_paths(values: list[Any], prefix: bytes = b"") -> set[bytes]:
    """The dotted name of every key in these dicts, through the dicts and lists within them."""
    below: dict[Any, dict[int, Any]] = {}  # By id, since conversations repeat their messages.
    paths: set[bytes] = set()
    names: set[Any] = set()
    for value in values:
        if type(value) is dict:
            names.update(value)
            for name, item in value.items():
                if type(item) is dict:
                    below.setdefault(name, {})[id(item)] = item
                elif type(item) is list and not _CONTAINERS.isdisjoint(map(type, item)):
                    below.setdefault(name, {}).update(zip(map(id, item), item, strict=True))
        elif type(value) is list:
            paths |= key_paths(value, prefix)
    for name in names:
        if len(path := prefix + keys.text(str(name))) <= keys.MAX_NAME_BYTES:
            paths.add(path)
            if name in below:
                paths |= key_paths(list(below[name].values()), path + b".")
    return paths


_CONTAINERS = frozenset({dict, list})
