"""Checks of the small arguments that many calls share."""

import math
import numbers
from typing import Any

from relive.episodes.encoding.records import MAX_INTEGER
from relive.errors import ArgumentError


def whole(value: Any, name: str, least: int | None = 0) -> int:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    is_whole = is_number and abs(value) < math.inf and value == int(value)
    if is_whole and (least is None or value >= least):
        return max(-MAX_INTEGER, min(int(value), MAX_INTEGER))
    wanted = "a whole number" if least is None else f"a whole number of at least {least}"
    raise ArgumentError(f"{name} must be {wanted}, not {value!r:.60}.")


def check_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    whole(seed, "seed")  # whose result is capped, which would make all large seeds one
    return int(seed)


def page(limit: Any, offset: Any) -> tuple[int, int]:
    return MAX_INTEGER if limit is None else whole(limit, "limit"), whole(offset, "offset")


def check_weighting(weight: Any, half_life: Any) -> None:
    if not (weight is None or isinstance(weight, str) or callable(weight)):
        raise ArgumentError(
            f"weight must be a name or a function from columns to weights, not {weight!r:.60}."
        )
    is_span = isinstance(half_life, numbers.Real) and float(half_life) > 1e-9
    if half_life is not None and not is_span:
        raise ArgumentError(
            f"half_life must be a number of versions over 0, not {half_life!r:.60}."
        )
