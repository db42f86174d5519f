"""The arguments that both buffers' reads and writes take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from relive._arguments import array_of
from relive._tensors import Array
from relive.errors import ArgumentError

Value = ArrayLike | Mapping[str, Any] | Sequence[Any]
"""An array, a tensor, a list, a number or a text, or a dict or tuple of such values."""

FieldNames = Iterable[str] | None
"""The `fields=` argument of a read."""


def row_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    """One bool for each step of a write."""
    array = array_of("mask", mask, "b", "bools")
    if array.shape != shape:
        raise ArgumentError(f"mask must have the shape {shape}, not {array.shape}.")
    return array.astype(bool, copy=False)


def given_fields(mapping: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """The fields of a write, given as one positional mapping, as keywords, or as both."""
    if mapping is None:
        return keywords
    if not isinstance(mapping, Mapping):
        raise ArgumentError(
            f"Give the fields as keywords or as one mapping, not as {type(mapping).__name__}: "
            "for example obs=obs, reward=reward."
        )
    if keywords and (twice := sorted(keywords.keys() & mapping.keys())):
        raise ArgumentError(f"{twice[0]!r} is given both in the mapping and as a keyword.")
    return {**mapping, **keywords}


def write_arguments(given: tuple[Any, ...], fields: dict[str, Any], *options: Any) -> Any:
    """The fields and then the options of a write, whose positional arguments may be either."""
    if given and isinstance(given[0], Mapping):
        fields, given = given_fields(given[0], fields), given[1:]
    if given and (len(given) > len(options) or not fields):
        given_fields(given[0], fields)
        raise ArgumentError("Give the fields as keywords or as one mapping.")
    return fields, *given, *options[len(given) :]
