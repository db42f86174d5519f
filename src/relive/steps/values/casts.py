"""Turning what a user gives into an array of a field's dtype, or saying what that would lose."""

import reprlib
from contextlib import suppress
from typing import Any

import numpy as np

from relive._tensors import Array, first_item, to_numpy
from relive.errors import FieldError

NUMERIC = "biufc"


def as_array(name: str, value: Any) -> Array:
    """`value` as an array of numbers or bools, or else of objects if it holds text or bytes."""
    array = _converted(name, value)
    if array.dtype == object and (not array.size or isinstance(array.flat[0], str | bytes)):
        return array
    return _numbers(name, value, array)


def numeric(name: str, value: Any) -> Array:
    """`value` as an array of numbers or bools."""
    return _numbers(name, value, _converted(name, value))


def texts(name: str, value: Any) -> Array:
    """`value` as an array of objects, each of which is a `str`."""
    array = _converted(name, value)
    for item in array.flat:
        if not isinstance(item, str):
            raise FieldError(
                f"'{name}' holds text, so it cannot take {reprlib.repr(item)}. Give a str for "
                'each step, or bytes only to a Field(shape=..., compress="jpeg").'
            )
    return array.astype(object, copy=False)


def _converted(name: str, value: Any) -> Array:
    """Text stays in objects: NumPy's own strings drop a final NUL, and make text of numbers."""
    try:
        array = None if isinstance(first_item(value), str | bytes) else to_numpy(value)
        return np.array(value, object) if array is None or array.dtype.kind in "UST" else array
    except RecursionError:
        raise FieldError(
            f"'{name}' is a list that contains itself, or has more axes than an array can."
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise FieldError(
            f"'{name}' is not an array of one shape: {reprlib.repr(value)}. "
            "Pad it to a fixed shape, or give its parts as a dict."
        ) from error


def _numbers(name: str, value: Any, array: Array) -> Array:
    if array.dtype.kind not in NUMERIC:
        raise FieldError(
            f"'{name}' must hold numbers of at most 64 bits or bools, not {reprlib.repr(value)}. "
            "Encode it as numbers, or keep it in an EpisodeStore."
        )
    if (
        isinstance(value, list | tuple)
        and array.dtype == np.float64
        and (abs(array) >= 2**53).any()
    ):
        return _unrounded(value, array)
    return array


def _unrounded(value: Any, rounded: Array) -> Array:
    """NumPy takes a mixed list through float64, which rounds its large integers."""
    items = np.array(value, object)
    if any(isinstance(item, int | np.integer) and abs(int(item)) >= 2**53 for item in items.flat):
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError, ValueError):
                exact = items.astype(dtype)
                if (exact.astype(object) == items).all():
                    return exact
    return rounded


def natural_dtype(value: Any, array: Array) -> np.dtype[Any]:
    """The dtype that a first write gives a field: the array's own, but float32 for Python's."""
    if array.dtype == np.float64 and type(first_item(value)) in (float, int, bool, list):
        return np.dtype(np.float32)
    return np.dtype(array.dtype.newbyteorder("=").name)


@np.errstate(over="raise", invalid="ignore", under="ignore")
def exactly(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` as `dtype`, which may round a float but lose nothing else."""
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise _lossy(name, array, dtype, np.ones(array.shape, bool))
    try:
        result = array.astype(dtype, order="C")
    except FloatingPointError:
        with np.errstate(over="ignore"):
            overflowed = np.isinf(array.astype(dtype)) & ~np.isinf(array)
        raise _lossy(name, array, dtype, overflowed) from None
    if dtype.kind in "fc" or np.can_cast(array.dtype, dtype):
        return result
    changed = result != array
    if array.dtype.kind == "f" and dtype.kind != "b":
        # Some processors clamp 2.0**63 to the largest integer, which then compares as equal.
        changed |= array >= np.float64(np.iinfo(dtype).max + 1)
    if changed.any():
        raise _lossy(name, array, dtype, changed)
    return result


def _lossy(name: str, array: Array, dtype: np.dtype[Any], changed: Array) -> FieldError:
    value = array[changed][0].item() if changed.any() else array.dtype
    fractional = isinstance(value, float) and np.isfinite(value) and not value.is_integer()
    loss = "lose its fraction" if fractional else "not fit"
    wider = "float32" if fractional else np.result_type(array.dtype, dtype).name
    return FieldError(
        f"'{name}' is stored as {dtype}, so {value} would {loss}. "
        f'Pass fields={{"{name}": Field(dtype="{wider}")}} when you create the buffer.'
    )
