"""From a rollout's fields to the flat arrays that the GAE kernel takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relive._arguments import array_of
from relive._tensors import Array
from relive.errors import ArgumentError, FieldError
from relive.steps.kernels.advantages import generalised_advantages, step_kinds
from relive.steps.values.schema import nan_flag


def estimate(
    field: Callable[[str], Array | None],
    mask: Array,
    last_value: Any,
    gamma: float,
    gae_lambda: float,
) -> tuple[Array, Array]:
    """The advantages and the returns, shaped like the rewards. `field` gives None if absent."""
    reward, value = field("reward"), field("value")
    if reward is None or value is None:
        raise unusable("reward" if reward is None else "value")
    shape = reward.shape
    value = _estimates("value", value, shape)
    last_value = _last_values(last_value, shape[1:], value.dtype)
    truncated = _flags("truncated", field, mask)
    if field("terminated") is None:
        terminated = _flags("done", field, mask) & ~truncated
    else:
        terminated = _flags("terminated", field, mask)
    if (final_value := field("final_value")) is not None:
        final_value = _estimates("final_value", final_value, shape).astype(value.dtype, copy=False)
    elif not np.count_nonzero(truncated):
        final_value = value  # Never used.
    else:
        _check_truncations(terminated, truncated, mask)
        final_value = np.concatenate([value[len(last_value) :], last_value])
    kinds = step_kinds(terminated.ravel(), truncated.ravel(), mask.ravel())
    advantage, returns = generalised_advantages(
        reward.ravel().astype(value.dtype, copy=False),
        value,
        final_value,
        last_value,
        kinds if len(kinds) == len(value) else kinds.repeat(len(value) // len(kinds)),
        value.dtype.type(gamma),
        value.dtype.type(gae_lambda),
    )
    return advantage.reshape(shape), returns.reshape(shape)


def unusable(name: str) -> FieldError:
    return FieldError(
        f"Advantages need '{name}' as one array of real numbers. Pass it to every add."
    )


def _estimates(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    """A field of value estimates as flat floats, checked against the rewards' `shape`."""
    if array.shape != shape and _squeezed(array.shape) != _squeezed(shape):
        raise FieldError(
            f"'{name}' has the shape {array.shape[2:]} in each step and 'reward' has "
            f"{shape[2:]}. Advantages need one estimate for each reward."
        )
    dtype = np.float64 if array.dtype == np.float64 else np.float32
    return array.ravel().astype(dtype, copy=False)


def _flags(name: str, field: Callable[[str], Array | None], mask: Array) -> Array:
    array = field(name)
    if array is None:
        return np.zeros(mask.shape, bool)
    if array.dtype.kind == "f" and np.isnan(array[mask]).any():
        raise nan_flag(name)
    return array.reshape(mask.shape).astype(bool, copy=False)


def _last_values(given: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    array = array_of("last_value", given, "iuf", "numbers")
    if array.ndim and _squeezed(array.shape) != _squeezed(shape):
        raise ArgumentError(
            f"last_value must have the shape {shape}, like a row's reward, not {array.shape}."
        )
    return np.full(math.prod(shape), array.reshape(-1), dtype)


def _check_truncations(terminated: Array, truncated: Array, mask: Array) -> None:
    """Refuse a truncation whose next row already holds the value of another episode's start."""
    unknown = truncated[:-1] & ~terminated[:-1] & mask[:-1] & mask[1:]
    if unknown.any():
        row, environment = np.argwhere(unknown)[0]
        raise FieldError(
            f"Environment {environment} was truncated in row {row}, and the value of its final "
            "observation is unknown. Pass final_value to every add, or pass mask=False for the "
            "autoreset row that follows a truncation."
        )


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
