"""Reading and writing the query of an address, which holds all of a page's state."""

import ast
import contextlib
import json
import keyword
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from flask import abort, g, request

from relive.episodes import Episode

_WHOLE = re.compile(r"-?[0-9]{1,30}")
_LARGEST = 2**62
# The server refuses an address of 65,536 bytes, and a task can be a whole prompt.
LONGEST_LINK = 30_000


def link(path: str, /, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def here(**changes: Any) -> str:
    """The address of this page with some of its query changed. None takes a part out."""
    query = {**request.args.to_dict(), **pinned(), **changes}
    return link(request.path, **dict(sorted(query.items())))


def pinned() -> dict[str, Any]:
    """What the page chose where its address was silent. An update must choose the same."""
    choices: dict[str, Any] = g.setdefault("pinned", {})
    return choices


def sorting(names: Collection[str], default: str) -> str:
    """The order that the query asks for: one of `names`, descending after a "-"."""
    sort = request.args.get("sort") or default
    if sort.removeprefix("-") not in names:
        abort(400, f"'sort' must be one of {', '.join(names)}, not {sort!r:.60}.")
    return sort


def whole(name: str, default: int | None = None) -> int:
    """The part of the query with this name, which is required unless it has a default."""
    text = request.args.get(name, "").strip()
    if not text and default is not None:
        return default
    if not _WHOLE.fullmatch(text) or not 0 <= int(text) < _LARGEST:
        abort(400, f"'{name}' must be a whole number, 0 or more, not {text!r:.60}.")
    return int(text)


def label_text(label: str | int | None) -> str:
    """An id, task or group as text that keeps 7 apart from "7"."""
    plain = isinstance(label, str) and label.isprintable() and label[:1] not in ("", '"')
    return (
        label
        if isinstance(label, str) and plain and not _WHOLE.fullmatch(label)
        else json.dumps(label)
    )


def label(name: str) -> str | int:
    """The reverse of `label_text`, for the part of the query with this name."""
    text = request.args.get(name, "")
    if not text:
        abort(400, f"This address needs '{name}'.")
    if _WHOLE.fullmatch(text):
        return int(text)
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text


def tag_name(tag: str) -> str:
    """What a filter calls this tag, whose own name might mean a field or a step's key."""
    first = tag.partition(".")[0]
    return f"tags.{tag}" if not first or hasattr(Episode, first) else tag


def equals(name: str, value: Any) -> str:
    """The text of the filter that matches this value."""
    plain = all(
        part.isascii() and part.isidentifier() and not keyword.iskeyword(part) and part[:2] != "__"
        for part in name.split(".")
    )
    written = name if plain and name.partition(".")[0] != "F" else f"F[{name!r}]"
    literal = repr(value).replace("inf", "1e999") if isinstance(value, float) else repr(value)
    return f"{written} == {literal}"


def episodes_link(where: str) -> str | None:
    """The address of the table under this filter, or None if that is too long to ask for."""
    address = link("/episodes", where=where)
    return address if len(address) <= LONGEST_LINK else None


def value_link(name: str, value: Any, where: str = "") -> str | None:
    """The address of the episodes with this value, or None where no filter can ask for them."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return episodes_link(both(where, equals(name, value)))


def both(first: str, second: str) -> str:
    if "#" in first:  # a comment would swallow what follows
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            first = ast.unparse(ast.parse(f"({first}\n)", mode="eval"))
    return f"({first}) and {second}" if first else second


@dataclass(frozen=True)
class Page:
    """One page of `total` things. A number past the end gives the last page."""

    number: int
    size: int
    total: int
    name: str

    @classmethod
    def requested(cls, size: int, total: int, name: str = "page", showing: int = 0) -> "Page":
        """The page that this part of the query asks for, else the one with the row `showing`."""
        number = whole(name, showing // size + 1)
        return cls(max(1, min(number, -(-total // size))), size, total, name)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.total)

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)
