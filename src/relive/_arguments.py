"""Checks on arguments. Each returns the value in its one plain form, or raises `ArgumentError`."""

import math
import operator
import os
import reprlib
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from relive._tensors import Array, is_tensor, to_numpy
from relive.errors import ArgumentError

LARGEST = 2**63 - 1
_MOST_OFFSETS = 2**20
_PAST_ANY_EPISODE = 2**31


def whole(name: str, value: Any, least: float = 1, most: float = LARGEST) -> int:
    """An integer from `least` to `most`. Floats such as 1e6 count; bools do not."""
    if type(value) is int and least <= value <= most:
        return value
    try:
        is_real = isinstance(value, Real)
        integral = is_real and -math.inf < value < math.inf and value == int(value)
        number = int(value) if integral else operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or number < least:
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ArgumentError(f"{name} must be a whole number{bound}, not {value!r:.60}.")
    if number > most:
        raise ArgumentError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def folder_path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise ArgumentError(f"A folder must be given as a string or a Path, not {given!r}.")
    return Path(given).expanduser().absolute()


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


def offsets_by_name(given: Any) -> dict[str, tuple[int, ...]]:
    """The `offsets=` of a read."""
    if not isinstance(given, Mapping):
        raise ArgumentError(f'offsets must be like {{"action": range(16)}}, not {given!r}.')
    return {name: _offsets(name, offsets) for name, offsets in given.items()}


def _offsets(name: str, given: Any) -> tuple[int, ...]:
    is_long = isinstance(given, range) and given[_MOST_OFFSETS:]
    offsets = None if is_long else integers(f"The offsets of '{name}'", given)
    if offsets is None or offsets.ndim != 1 or not 0 < len(offsets) <= _MOST_OFFSETS:
        raise ArgumentError(
            f"The offsets of '{name}' must be a list of 1 to {_MOST_OFFSETS:,} whole numbers, "
            f"such as [-1, 0] or range(16), not {reprlib.repr(given)}."
        )
    return tuple(offsets.clip(-_PAST_ANY_EPISODE, _PAST_ANY_EPISODE).tolist())


def generator(seed: Any) -> np.random.Generator:
    """A private generator, from an integer or, for `None`, from the system's entropy."""
    return np.random.default_rng(None if seed is None else whole("seed", seed, 0, 2**128))
