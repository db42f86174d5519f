"""Stored values as short, plain text. The templates escape it."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from markupsafe import Markup
from xxhash import xxh3_64_hexdigest

from relive.viewer._urls import label_text

ABSENT = "\N{EN DASH}"
MOST_ITEMS = 40
_SURROGATES = re.compile("[\ud800-\udfff]")


def encodable(value: Any) -> Any:
    """Text may hold lone surrogates, which UTF-8 cannot carry."""
    if type(value) is str and not value.isascii():
        return _SURROGATES.sub("\N{REPLACEMENT CHARACTER}", value)
    return value


def number(value: Any, digits: int = 4) -> str:
    """Whole numbers in full, and others to that many digits, with at least one after the point."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None:
        return ABSENT
    if isinstance(value, int):
        return str(value) if isinstance(value, bool) else f"{value:,}"
    if isinstance(value, float) and 1e3 <= abs(value) < 1e12:
        decimals = max(1, digits - len(str(int(abs(value)))))
        return f"{value:,.{decimals}f}".rstrip("0").rstrip(".")
    return "NaN" if value != value else f"{value:.{digits}g}"


def number_among(value: Any, others: Iterable[Any]) -> str:
    """`value`, with as many digits as tell it from each of `others` that differs from it."""
    near = {other for other in others if other == other and other != value}
    for digits in (4, 6, 9, 12):
        text = number(value, digits)
        near = {other for other in near if number(other, digits) == text}
        if not near:
            return text
    return number(value, 17)


def signed(value: float) -> str:
    return f"{value:+.3g}" if value else "0"


def percent(share: float | None) -> str:
    """A share, which reads 0% or 100% only if it is exactly that."""
    if share is None or share != share:
        return ABSENT
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def size(nbytes: int) -> str:
    power = min(int(math.log(max(nbytes, 1), 1000)), 4)
    return f"{nbytes / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(unix_time: float | None) -> str:
    try:
        return ABSENT if unix_time is None else time.strftime("%F %T", time.localtime(unix_time))
    except (OverflowError, OSError, ValueError):
        return number(unix_time)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def brief(value: Any, most: int = 80) -> str:
    """Any value, on one short line."""
    if value is None or isinstance(value, float | np.floating):
        return number(value, 6)
    text = value if isinstance(value, str) else json.dumps(_abridged(value), ensure_ascii=False)
    return clipped(" ".join(text[: 4 * most].split()), most) or '""'


def excerpt(text: str, pattern: re.Pattern[str] | None, most: int = 160) -> str:
    """A line of `text` from shortly before the first match."""
    found = pattern and len(text) > most and pattern.search(text)
    start = max(0, found.start() - most // 4) if found else 0
    return ("\N{HORIZONTAL ELLIPSIS}" if start else "") + brief(text[start:] or " ", most)


def marked(text: str, pattern: re.Pattern[str] | None) -> str:
    """`text` as HTML, with each match in a `<mark>`."""
    if pattern is None:
        return text
    parts = re.split(f"({pattern.pattern})", encodable(text), flags=pattern.flags)
    parts[1::2] = map(Markup("<mark>{}</mark>").format, parts[1::2])
    return Markup().join(parts)


def element_id(*identity: Any) -> str:
    """The id of the element that shows this thing, by which a page is updated in place."""
    return "x" + xxh3_64_hexdigest(ascii(identity).encode())


def element_ids(identities: Iterable[Any], within: Any) -> list[str]:
    """An id for each thing. Those of one identity are told apart by their order."""
    seen, ids = Counter[str](), []
    for identity in map(ascii, identities):
        ids.append(element_id(within, identity, seen[identity]))
        seen[identity] += 1
    return ids


def short_id(episode_id: str | int) -> str:
    """Both ends of a long id, since ids often begin alike."""
    text = str(episode_id)
    return text if len(text) <= 20 else f"{text[:8]}\N{HORIZONTAL ELLIPSIS}{text[-8:]}"


def spelled_out(value: Any) -> str:
    """Text as it is, and anything else as JSON, in which long runs of numbers are summarised."""
    value = _abridged(value)
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)


def numbers(values: Any, most: int = MOST_ITEMS) -> str:
    """One step's array on a line, or a summary if it is long."""
    array = np.asarray(values)
    if array.size <= most:
        return "  ".join(map(number, array.flat))
    head = " ".join(map(number, array.flat[:6]))
    span = f"from {number(array.min())} to {number(array.max())}"
    return f"{array.dtype}{list(array.shape)} {span}: {head} \N{HORIZONTAL ELLIPSIS}"


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _abridged(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        long = value.size > MOST_ITEMS and value.dtype.kind in "biufc"
        return numbers(value) if long else _abridged(value.tolist())
    if isinstance(value, list | tuple):
        if len(value) > MOST_ITEMS and all(isinstance(item, int | float) for item in value):
            return numbers(value)
        return [_abridged(item) for item in value]
    if isinstance(value, bytes):
        return f"{counted(len(value), 'byte')}: {clipped(repr(value[:80]), 80)}"
    return value if value is None or isinstance(value, str | int | float) else repr(value)


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(number, number_among, signed, percent, size, counted, moment, brief, marked, short_id),
        *(excerpt, label_text, element_id, element_ids),
    )
}
