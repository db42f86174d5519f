"""Checks of the small arguments that many calls share."""

import math
from typing import Any

from relive._arguments import whole
from relive.episodes.encoding.records import MAX_INTEGER


def capped(value: Any, name: str, least: int | None = 0) -> int:
    """A whole number of any size, as the nearest that a database can hold."""
    number = whole(name, value, -math.inf if least is None else least, math.inf)
    return max(-MAX_INTEGER, min(number, MAX_INTEGER))


def check_seed(seed: Any) -> int | None:
    return None if seed is None else whole("seed", seed, 0, math.inf)


def page(limit: Any, offset: Any) -> tuple[int, int]:
    return MAX_INTEGER if limit is None else capped(limit, "limit"), capped(offset, "offset")
