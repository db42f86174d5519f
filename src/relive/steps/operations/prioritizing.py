"""Checking, setting and reading priorities."""

from typing import Any

import numpy as np

from relive._arguments import array_of, integers, whole
from relive._tensors import Array
from relive.errors import ArgumentError
from relive.steps.kernels import priorities as kernels
from relive.steps.kernels.records import BAD_PRIORITY
from relive.steps.operations.drawing import rule_for
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked, unwinding
from relive.steps.state.rebuild import mass_fits
from relive.steps.state.refusals import bad_priority, id_error, refusal
from relive.steps.values.tensors import download


def first_priorities(
    handle: Handle, priority: Any, shape: tuple[int, ...], mask: Array | None
) -> Array:
    """The `priority` argument of a write, as its kernel takes it."""
    given: Array = np.abs(_one_each("priority", priority, shape or (1,)), order="C")
    if mask is not None:
        given[~mask] = 0.0
    state, largest = handle.ring.state, given.max(initial=0.0)
    if not mass_fits(largest, state["alpha"], state["eps"]):
        raise bad_priority(largest)
    return given


@unwinding
def update(handle: Handle, ids: Any, given: Any) -> int:
    if handle.ring.tables is not None:
        ids, given = download([ids, given], handle.device)
    if type(ids) is not np.ndarray or ids.dtype != np.int64:
        ids = integers("ids", ids)
    values = _one_each("priorities", given, ids.shape)
    with handle.lock:
        left = kernels.update_priorities(handle.ring.address, ids.tobytes(), values.tobytes())
        if left == BAD_PRIORITY:
            raise bad_priority(np.abs(values[ids >= 0]).max())
        if left < 0:
            raise refusal(handle.ring, left, ids)
        return left


@locked
def read(handle: Handle, ids: Array) -> Array:
    ring = handle.ring
    held = ring.holds(ids)
    if not (held | (ids == -1)).all():
        raise id_error(ring, ids)
    if not ring.settings.prioritized:
        return np.asarray(held, np.float64)
    return np.where(held, ring.arrays["priorities"].view(np.float64)[ids % ring.slots], 0.0)


@locked
def mass(handle: Handle, length: Any, cross: bool, complete: bool) -> float:
    return rule_for(handle.ring, whole("length", length), cross, complete).mass(handle.ring)


def _one_each(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    """One float64 for each id. Axes of length 1 do not count, and a scalar goes to all."""
    values = array_of(name, given, "fiub", "real numbers").astype(np.float64, copy=False)
    if values.shape == shape:
        return values
    if values.ndim == 0:
        return np.full(shape, values)
    if [n for n in values.shape if n != 1] != [n for n in shape if n != 1]:
        raise ArgumentError(
            f"{name} must have one value for each step, in the shape {shape}, not {values.shape}."
        )
    return values.reshape(shape)
