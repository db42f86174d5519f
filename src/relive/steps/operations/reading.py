"""Reading steps and sequences, chosen at random or by id."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from relive._arguments import integers, real, whole
from relive._tensors import Array
from relive.errors import ArgumentError, FieldError
from relive.steps.batch import Batch
from relive.steps.kernels import read as kernels
from relive.steps.operations.drawing import draw, draw_distinct, rule_for
from relive.steps.operations.plans import Plan, plan_for
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked, unwinding
from relive.steps.state.refusals import id_error
from relive.steps.state.settings import MAX_CAPACITY

TO_THE_END = 0


class Location(NamedTuple):
    """For each step: its episode's first id, its index there, and the steps after it so far."""

    episode: Array
    index: Array  # type: ignore[assignment]
    remaining: Array


def window(n_step: Any, gamma: Any) -> tuple[int, float]:
    if type(n_step) is int and type(gamma) is float and 0 < n_step < 2**30 and 0.0 <= gamma <= 1.0:
        return n_step, gamma
    return TO_THE_END if n_step is None else whole("n_step", n_step), real("gamma", gamma, 0.0, 1.0)


def _plan(handle: Handle, fields: Any, shape: tuple[int, ...], n_step: int = 1) -> Plan:
    plan = plan_for(handle.ring, fields, shape, handle.mirror is not None)
    if n_step != 1 and not plan.can_sum:
        raise FieldError("n_step sums 'reward', so it must be one array of float32 or float64.")
    return plan


def _read(handle: Handle, plan: Plan, block: Array, n_step: int, gamma: float, drawn: int) -> Batch:
    ring = handle.ring
    if not kernels.read(ring.address, plan.address, block, plan.count, n_step, gamma, drawn):
        raise id_error(ring, block[: 8 * plan.count].view(np.int64))
    batch = plan.batch(block) if handle.mirror is None else handle.mirror.batch(ring, plan, block)
    batch._n_step = n_step != 1
    return batch


@unwinding
def sample(
    handle: Handle,
    count: int,
    n_step: int,
    gamma: float,
    replace: bool,
    complete: bool,
    fields: Any,
) -> Batch:
    with handle.turn(count):
        ring = handle.ring
        rule = rule_for(ring, 1, False, complete)
        plan = _plan(handle, fields if ring.schema.leaves else None, (count,), n_step)
        block = plan.new_block()
        (draw if replace else draw_distinct)(handle, rule, block, count)
        return _read(handle, plan, block, n_step, gamma, count)


@locked
def get(handle: Handle, ids: Array, n_step: int, gamma: float, fields: Any) -> Batch:
    plan = _plan(handle, fields, ids.shape, n_step)
    block = plan.new_block()
    block[: 8 * ids.size].view(np.int64)[:] = ids.reshape(-1)
    _weights(block, ids.size)[:] = ids.reshape(-1) >= 0
    return _read(handle, plan, block, n_step, gamma, 0)


def _weights(block: Array, count: int) -> Array:
    return block[8 * count : 12 * count].view(np.float32)


@locked
def epoch(
    handle: Handle,
    size: int,
    shuffle: bool,
    drop_last: bool,
    n_step: int,
    gamma: float,
    fields: Any,
) -> Iterator[Batch]:
    ids = handle.ring.ids()
    if len(ids) and fields is not None:
        fields = _plan(handle, fields, (), n_step).names
    if shuffle:
        handle.streams.generator().shuffle(ids)

    @locked
    def next_batch(handle: Handle) -> Batch:
        nonlocal ids
        chosen = ids[:0]
        while len(chosen) < size and len(ids):
            taken, ids = np.split(ids, [size - len(chosen)])
            chosen = np.concatenate([chosen, taken[handle.ring.holds(taken)]])
        if len(chosen) < (size if drop_last else 1):
            raise StopIteration
        return get(handle, chosen, n_step, gamma, fields)

    return map(next_batch, repeat(handle))


@unwinding
def sample_sequences(
    handle: Handle, count: int, length: Any, pad: bool, cross: bool, gamma: float, fields: Any
) -> Batch:
    length = whole("length", length, 1, MAX_CAPACITY)
    with handle.turn(count * length):
        ring = handle.ring
        plan = _plan(handle, fields if ring.schema.leaves else None, (count, length))
        block, starts = plan.new_block(), np.empty(12 * count, np.uint8)
        draw(handle, rule_for(ring, 1 if pad else length, cross and not pad), starts, count)
        first_ids = starts[: 8 * count].view(np.int64)
        drawn = kernels.windows(ring.address, first_ids, length, cross, block)
        _weights(block, plan.count)[:count] = _weights(starts, count)
        batch = _read(handle, plan, block, 1, gamma, drawn)
        batch.weights = batch.weights.reshape(-1)[:count]
        return batch


def episode(handle: Handle, first: Any, length: Any, fields: Any, *, drawn: bool = False) -> Batch:
    """The episode that starts at the id `first`. The caller holds the lock."""
    length = int(length)
    plan = _plan(handle, fields, (length,))
    block = plan.new_block()
    kernels.windows(handle.ring.address, np.array([first], np.int64), length, False, block)
    _weights(block, length)[:] = 1.0
    return _read(handle, plan, block, 1, 0.99, length * drawn)


@unwinding
def shift(handle: Handle, ids: Any, offsets: Any) -> Array:
    ids, offsets = integers("ids", ids), integers("offsets", offsets)
    try:
        moved, offsets = (np.array(a, order="C") for a in np.broadcast_arrays(ids, offsets))
    except ValueError:
        raise ArgumentError(
            f"ids of the shape {ids.shape} do not broadcast with offsets of {offsets.shape}. "
            "For several offsets from each id, pass ids[:, None]."
        ) from None
    with handle.lock:
        if not kernels.shift(handle.ring.address, moved.reshape(-1), offsets.reshape(-1)):
            raise id_error(handle.ring, ids)
    return moved


@unwinding
def locate(handle: Handle, ids: Any) -> tuple[Location, Array]:
    """Where each step is, and how many earlier steps of its episode are still held."""
    ids = integers("ids", ids)
    out = np.empty((4, ids.size), np.int64)
    with handle.lock:
        if not kernels.locate(handle.ring.address, ids.flatten(), out):
            raise id_error(handle.ring, ids)
    first, index, remaining, earlier = (row.reshape(ids.shape) for row in out)
    return Location(first, index, remaining), earlier
