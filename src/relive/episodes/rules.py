"""The rules for which episodes a full store keeps, and the settings that carry them."""

import dataclasses
import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from relive.episodes.arguments import capped
from relive.episodes.filters.fields import field_of
from relive.errors import ArgumentError, FormatError


@dataclass(frozen=True)
class Newest:
    """The episode that finished first leaves, and with it the rest of its explicit group."""


@dataclass(frozen=True)
class Reservoir:
    """Every episode that ever finished has the same chance to be held."""


@dataclass(frozen=True)
class Best:
    """The episode with the lowest `by` leaves, from the most crowded value of `per`.

    `limit` caps each value of `per`. An episode without a number under `by` is the worst, and of
    equals the oldest leaves.
    """

    by: str = "quality"
    per: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        for name in [self.by] if self.per is None else [self.by, self.per]:
            fixed = isinstance(name, str) and name not in ("uses", "last_used")
            if not fixed or field_of(name).kind == "step":
                raise ArgumentError(
                    f"Best needs a field or a tag that draws leave alone, not {name!r:.60}."
                )
        if self.limit is not None:
            object.__setattr__(self, "limit", capped(self.limit, "limit", 1))


Rule = Newest | Reservoir | Best
_RULES: dict[str, type[Rule]] = {"Newest": Newest, "Reservoir": Reservoir, "Best": Best}


@dataclass(frozen=True)
class Settings:
    capacity: int | None = None
    max_steps: int | None = None
    keep: Rule = Newest()

    @property
    def has_limits(self) -> bool:
        return bool(self.capacity or self.max_steps or getattr(self.keep, "limit", None))

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"rule": type(self.keep).__name__})


@lru_cache(maxsize=16)
def settings_from(text: str) -> Settings:
    try:
        stored = json.loads(text)
        keep = _RULES[stored.get("rule", "Newest")](**stored.get("keep", {}))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError(f"The store's retention rule, {text!r:.80}, is unknown.") from None
    return Settings(stored.get("capacity"), stored.get("max_steps"), keep)


def requested(capacity: Any, max_steps: Any, keep: Any) -> dict[str, Any]:
    """The changes to `Settings` that a caller asks for. None keeps a setting; infinity lifts it."""
    changes: dict[str, Any] = {
        name: None if value == math.inf else capped(value, name, 1)
        for name, value in (("capacity", capacity), ("max_steps", max_steps))
        if value is not None
    }
    if keep is None:
        return changes
    if not isinstance(keep, Rule):
        raise ArgumentError(f"keep must be Newest(), Reservoir() or Best(...), not {keep!r:.60}.")
    return changes | {"keep": keep}
