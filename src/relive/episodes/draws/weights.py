"""What `weight=` means: a name, or a function from columns to weights."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive.episodes.database.tables import INDEXED
from relive.episodes.database.transactions import Transaction
from relive.episodes.draws.rejection import Floats
from relive.episodes.encoding import keys
from relive.episodes.filters import indexes
from relive.episodes.filters.expressions import Name
from relive.episodes.filters.fields import Field
from relive.episodes.filters.search import warn_of_absence
from relive.episodes.filters.selection import Selection
from relive.errors import ArgumentError


class Columns(Mapping[str, NDArray[Any]]):
    """One array per name, a value per candidate, fetched on first use; also as attributes."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], NDArray[Any]]) -> None:
        self._names, self._fetch = names, fetch
        self._fetched: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._fetched:
            self._fetched[name] = self._fetch(name)
        return self._fetched[name]

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


Weight = str | Callable[[Columns], Any] | None


def field_named(selection: Selection, name: str) -> Field:
    """The field or tag to weigh by. One that no episode has would silently draw nothing."""
    tx, names = selection.tx, selection.names
    field = names.of_episodes(tx, name, "weight")
    if names.has_seen(tx, field) or name.startswith("tags.") or not selection.span:
        return field
    if tx.state.last_seq > tx.state.episodes:  # The tag may have left with its episodes.
        warn_of_absence(f"No episode has the weight {name!r} now.")
        return field
    raise ArgumentError(
        f"No episode has had {name!r}, so it cannot be a weight. Use a field or a tag or, for "
        "groups, size, success_rate, mean_reward or reward_std. For a tag that no episode has "
        f"yet, write tags.{name}."
    )


def as_column(source: Field, stored: Sequence[Any]) -> NDArray[Any]:
    """Stored values as floats with NaN for absence, or as objects if they are names or text."""
    if source.column not in ("", "id"):
        return np.array(stored, dtype=np.float64)
    decoded = {key: keys.decode(key) for key in set(stored) if key is not None}
    is_text = source.name in ("id", "task", "group") or str in map(type, decoded.values())
    return np.array([decoded.get(key) for key in stored], dtype=object if is_text else np.float64)


def log_weights_by_name(name: str, values: NDArray[Any]) -> Floats:
    """Absent values weigh nothing; anything else that is not a weight is refused."""
    if values.dtype == object and len(values):
        raise ArgumentError(f"weight={name!r} needs numbers, but {name} holds text.")
    weights = values.astype(np.float64)
    bad = (weights < 0) | np.isinf(weights)
    if bad.any():
        raise ArgumentError(
            f"weight={name!r} met the value {weights[bad][0]}, but weights must be finite and 0 or "
            "more. Filter such episodes out, or pass a function that maps values to weights."
        )
    return _log2(weights)


def log_weights_by_function(
    function: Callable[[Columns], Any], columns: Columns, count: int
) -> Floats:
    if not count:
        return np.zeros(0)
    result = function(columns)
    try:
        weights = np.broadcast_to(np.asarray(result, dtype=np.float64), (count,))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"The weight function must return {count} numbers, one for each candidate, "
            f"not {result!r:.60}."
        ) from None
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        raise ArgumentError(
            f"The weight function returned {weights[bad][0]}, but weights must be finite and 0 or "
            "more. An absent value is NaN in its column: np.nan_to_num replaces it."
        )
    return _log2(weights)


def _log2(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log2(np.where(np.isnan(weights), 0.0, weights))


def upper_bound(tx: Transaction, source: Field) -> float:
    """A number that no weight of this name exceeds; infinity where no index can tell."""
    if source.column not in ("", *INDEXED):
        return math.inf
    greatest = indexes.extremes(tx, source)[1]
    if source.column:
        return float(greatest) if greatest is not None and greatest > 0 else math.inf
    if indexes.runs(tx, source, keys.TRUE, keys.NAN, 1):
        greatest = max(greatest or 0, 1)
    return float(greatest) if greatest is not None and 0 < greatest < 1e308 else math.inf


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
