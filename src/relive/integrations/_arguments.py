"""Checks on the arguments that no buffer checks for an integration."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive.errors import ArgumentError

Array = NDArray[Any]


def whole(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    if not (_is_number(value) and least <= value < math.inf and value == int(value)):
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value > most:
        raise ArgumentError(f"{name} must be at most {most:,}, not {value:,}.")
    return int(value)


def fraction(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def seconds(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 < value < math.inf):
        raise ArgumentError(f"{name} must be a finite number of seconds above 0, not {value!r}.")
    return float(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def as_array(value: Any) -> Array:
    """An array of the values, which may be tensors on any device."""
    if hasattr(value, "detach"):
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16.
            value = value.float()
        value = value.numpy(force=True)
    elif isinstance(value, list | tuple):
        value = [as_array(item) if hasattr(item, "detach") else item for item in value]
    return np.asarray(value)
