"""Checks of the small arguments that many calls share."""

import math
import numbers
from typing import Any

from relive._arguments import whole
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.expressions import Name
from relive.errors import ArgumentError


def capped(value: Any, name: str, least: int | None = 0) -> int:
    """A whole number of any size, as the nearest that a database can hold."""
    number = whole(name, value, -math.inf if least is None else least, math.inf)
    return max(-MAX_INTEGER, min(number, MAX_INTEGER))


def check_seed(seed: Any) -> int | None:
    return None if seed is None else whole("seed", seed, 0, math.inf)


def page(limit: Any, offset: Any) -> tuple[int, int]:
    return MAX_INTEGER if limit is None else capped(limit, "limit"), capped(offset, "offset")


def check_weighting(weight: Any, half_life: Any) -> None:
    is_function = callable(weight) and not isinstance(weight, Name)
    if not (weight is None or isinstance(weight, str) or is_function):
        raise ArgumentError(
            f"weight must be a name or a function from columns to weights, not {weight!r:.60}."
        )
    is_span = isinstance(half_life, numbers.Real) and float(half_life) > 1e-9
    if half_life is not None and not is_span:
        raise ArgumentError(
            f"half_life must be a number of versions over 0, not {half_life!r:.60}."
        )
