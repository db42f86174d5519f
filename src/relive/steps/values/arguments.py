"""Checks on arguments. Each returns the value in its one plain form, or raises `ArgumentError`."""

import math
import operator
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from relive.errors import ArgumentError
from relive.steps.hints import Array
from relive.steps.values.tensors import is_tensor, to_numpy

LARGEST = 2**63 - 1


def whole(name: str, value: Any, least: int = 1, most: int = LARGEST) -> int:
    """An integer from `least` to `most`. Floats such as 1e6 count; bools do not."""
    if type(value) is int and least <= value <= most:
        return value
    try:
        integral = isinstance(value, float) and value.is_integer()
        number = int(value) if integral else operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or number < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if number > most:
        raise ArgumentError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def real(name: str, value: Any, least: float = 0.0, most: float = math.inf) -> float:
    """A finite float from `least` to `most`."""
    if type(value) is float and least <= value < most:
        return value
    if (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim == 0:
        value = value.item()
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and least <= value <= most and value < math.inf):
        bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ArgumentError(f"{name} must be a finite number {bounds}, not {value!r}.")
    return float(value)


def array_of(name: str, value: Any, kinds: str, meaning: str) -> Array:
    """An array whose dtype is of one of NumPy's `kinds`, unless it is empty."""
    try:
        array = to_numpy(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"{name} must be an array of {meaning}: {error}") from error
    if array.dtype.kind not in kinds and array.size:
        found = repr(value) if array.ndim == 0 else f"{array.dtype} values"
        raise ArgumentError(f"{name} must be {meaning}, not {found}.")
    return array


def integers(name: str, value: Any) -> Array:
    """An int64 array of any shape."""
    array = array_of(name, value, "iu", "whole numbers")
    if array.dtype.kind == "u" and array.size and array.max() > LARGEST:
        raise ArgumentError(f"{name} must fit in int64, and {array.max()} does not.")
    return array.astype(np.int64, copy=False)


def row_mask(mask: Any, count: int) -> Array:
    """One bool for each of `count` environments."""
    array = array_of("mask", mask, "b", "bools")
    if array.shape != (count,):
        raise ArgumentError(f"mask must have the shape ({count},), not {array.shape}.")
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


def generator(seed: Any) -> np.random.Generator:
    """A private generator, from an integer or, for `None`, from the system's entropy."""
    return np.random.default_rng(None if seed is None else whole("seed", seed, 0, 2**128))
