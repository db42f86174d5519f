"""Appending steps, one at a time or many."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np

from relive._arguments import whole
from relive._tensors import Array
from relive._trees import leaves
from relive._warnings import warn
from relive.errors import ArgumentError, CutWarning
from relive.steps.kernels.records import FROZEN, MOSTLY_CUTS, NEEDS_SWEEP
from relive.steps.kernels.values import Pooled
from relive.steps.kernels.write import write
from relive.steps.operations import device
from relive.steps.operations.prioritizing import first_priorities
from relive.steps.state.arrays import address
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinding
from relive.steps.state.refusals import frozen
from relive.steps.state.ring import Ring
from relive.steps.state.streams import DIRECT, stream_numbers
from relive.steps.values.arguments import row_mask
from relive.steps.values.near_misses import warn_of_near_misses
from relive.steps.values.packing import Packer
from relive.steps.values.schema import Schema, leading_shape
from relive.steps.values.tensors import SplitValues, lies_on, without_values

Values = Mapping[str, Any]
Shape = tuple[int, ...]
EACH_ITS_OWN = -1
"""In place of a stream: step i joins stream i."""


class Steps(NamedTuple):
    """What a call gives to be written. `shape` is the leading axes of its values.

    `online` steps come from running environments, where many cuts mean a mistake.
    """

    values: Values
    shape: Shape
    streams: int | Array
    mask: Any
    priority: Any
    online: bool = True


def add(handle: Handle, values: Values, stream: Any, priority: Any) -> int:
    if type(stream) is not int or not 0 <= stream < DIRECT:
        stream = whole("stream", stream, 0)
    elif priority is None and (first := _try_quickly(handle, values, (), 1, stream)) >= 0:
        return first
    return int(_append(handle, Steps(values, (), stream, None, priority)))


def extend(handle: Handle, values: Values, stream: Any, priority: Any) -> Array:
    shape = leading_shape(values, 1)
    if isinstance(stream, list | range) or getattr(stream, "ndim", 0) > 0:
        stream = stream_numbers("stream", stream, shape[0])
    else:
        stream = whole("stream", stream, 0)
    return _append(handle, Steps(values, shape, stream, None, priority, online=False))


def add_vector(handle: Handle, values: Values, streams: Any, mask: Any, priority: Any) -> Array:
    [count] = shape = leading_shape(values, 1)
    if streams is not None or count > DIRECT:
        return _append(handle, Steps(values, shape, _environments(streams, count), mask, priority))
    if priority is None and (mask is None or _skips_none(mask, shape)):
        first = _try_quickly(handle, values, shape, count, EACH_ITS_OWN)
        if first >= 0:
            return np.arange(first, first + count, dtype=np.int64)
    return _append(handle, Steps(values, shape, EACH_ITS_OWN, mask, priority))


def extend_vector(handle: Handle, values: Values, streams: Any, mask: Any, priority: Any) -> Array:
    shape = leading_shape(values, 2)
    numbers = np.tile(_environments(streams, shape[1]), (shape[0], 1))
    return _append(handle, Steps(values, shape, numbers, mask, priority))


def _environments(streams: Any, count: int) -> Array:
    if streams is None:
        return np.arange(count, dtype=np.int64)
    numbers = stream_numbers("streams", streams, count)
    if len(set(numbers.tolist())) < count:
        raise ArgumentError(
            f"streams must be different numbers, not {numbers}. "
            "Write several steps of one stream with extend."
        )
    return numbers


def _skips_none(mask: Any, shape: Shape) -> bool:
    return type(mask) is np.ndarray and 0 not in row_mask(mask, shape).tobytes()


@cache
def _kernel(pooled: Pooled) -> Callable[..., int]:
    """`write` for such a ring. Numba would otherwise choose it by the types, at every call."""
    signature = tuple(map(numba.typeof, (0, b"", 0, 0, 0, 0, True, pooled)))
    return write.compile(signature)  # type: ignore[attr-defined, no-any-return]


def _try_quickly(handle: Handle, values: Values, shape: Shape, count: int, stream: int) -> int:
    """The usual write: its first id, or a negative number if it needs the care of `_append`."""
    packer = handle.ring.quick_packer
    if packer is None:
        return -1
    block = packer.pack(values, shape)
    if packer.schema.float_flags:
        packer.schema.refuse_nan_flags(values)
    nested = handle.is_held()
    try:  # What `unwinding` does, without the call that would take a tenth of an `add`.
        with handle.lock:
            ring = handle.ring
            if ring.packer is not packer:
                return -1
            return _kernel(ring.pooled)(ring.address, block, count, stream, 0, 0, True, ring.pooled)
    except BaseException:
        if not nested:
            handle.unwind()
        raise


@unwinding
def _append(handle: Handle, steps: Steps) -> Array:
    """Write steps, and return their ids in the shape of their leading axes."""
    shape = steps.shape
    if 0 in shape and _would_guess(handle, steps.values):
        return np.empty(shape, np.int64)
    first, mask = (_write_on_host if handle.device is None else _write_on_device)(handle, steps)
    if mask is None:
        return np.arange(first, first + math.prod(shape), dtype=np.int64).reshape(shape)
    return np.where(mask, mask.cumsum(dtype=np.int64).reshape(shape) + (first - 1), -1)


def _write_on_host(handle: Handle, steps: Steps) -> tuple[int, Array | None]:
    """The first id, and the mask as an array."""
    values, shape, streams, mask, priority, online = steps
    mask = None if mask is None else row_mask(mask, shape)
    priorities = None if priority is None else first_priorities(handle, priority, shape, mask)
    packer = _schema_and_packer(handle, values, shape)[1]
    block = _checked_block(packer, values, shape, mask)
    with handle.rate_limited(_written(shape, mask), writing=True):
        _fix_schema(handle, packer.schema)
        if handle.ring.schema is not packer.schema:  # Another thread or process changed it.
            block = _checked_block(handle.ring.packer, values, shape, mask)
        cells = _cells(handle, streams, mask)
        return _write(handle, block, math.prod(shape), cells, priorities, online), mask


def _write_on_device(handle: Handle, steps: Steps) -> tuple[int, Array | None]:
    """The same, with one transfer: of the rewards and flags, and of where episodes are cut."""
    values, shape, streams, mask, priority, online = steps
    count, is_there = math.prod(shape), lies_on(mask, handle.device)
    if is_there:
        row_mask(without_values(mask), shape)
    if mask is not None and (not is_there or handle.rate):  # A rate limit counts the steps first.
        mask, is_there = row_mask(mask, shape), False
    with handle.rate_limited(_written(shape, None if is_there else mask), writing=True):
        schema, packer = _schema_and_packer(handle, values, shape)
        layout, found = packer.layout, schema.with_defaults(schema.flatten(values), shape)
        split = SplitValues(found, shape, layout.resident, handle.device)
        cells = _cells(handle, streams, None if is_there else mask)
        differs = device.differences(
            handle, layout, split.words, shape, cells, online, mask if is_there else None
        )
        found, (mask, priority, *cuts) = split.fetch(mask, priority, *differs.values())
        priorities = None if priority is None else first_priorities(handle, priority, shape, mask)
        found |= layout.stand_ins(split.words, shape)
        found |= {position: cut.reshape(shape) for position, cut in zip(differs, cuts, strict=True)}
        block = _checked_block(packer, schema.nest(found, schema.tree), shape, mask)
        _fix_schema(handle, schema)
        if is_there:
            cells = _cells(handle, streams, mask)
        store = device.appending(handle, split.words, mask)
        change = partial(_write, handle, block, count, cells, priorities, online)
        return handle.completing(store, change), mask


def _written(shape: Shape, mask: Array | None) -> int:
    return math.prod(shape) if mask is None else int(np.count_nonzero(mask))


def _schema_and_packer(handle: Handle, values: Values, shape: Shape) -> tuple[Schema, Packer]:
    """The buffer's own, or those that this first write would give it."""
    ring = handle.ring
    if ring.schema.leaves:
        return ring.schema, ring.packer
    schema = Schema.infer(values, len(shape), ring.settings.overrides)
    return schema, Packer(replace(ring.settings, schema=schema).layout())


def _fix_schema(handle: Handle, schema: Schema) -> None:
    if not handle.ring.schema.leaves:
        handle.check_writable()
        warn_of_near_misses(schema.tree, prioritized=handle.ring.settings.prioritized)
        handle.fix_schema(schema)


def _would_guess(handle: Handle, values: Values) -> bool:
    """Whether this is a first write of empty lists, which show neither shapes nor dtypes."""
    with handle.lock:
        handle.check_writable()
        return not handle.ring.schema.leaves and any(type(v) is list for _, v in leaves(values))


def _checked_block(packer: Packer, values: Values, shape: Shape, mask: Array | None) -> bytes:
    block = packer.pack(values, shape)
    packer.schema.refuse_nan_flags(values, mask)
    return block


def _cells(handle: Handle, streams: int | Array, mask: Array | None) -> int | Array:
    """The cell of the one stream, or else of each step's, with -1 for a step that is skipped."""
    if isinstance(streams, int):
        if streams >= DIRECT:
            return handle.streams.cells([streams], int(handle.ring.state["oldest"]))[0]
        return streams if mask is None else np.where(mask, np.arange(len(mask), dtype=np.int64), -1)
    cells = (streams if mask is None else np.where(mask, streams, -1)).flatten()
    if cells.max(initial=0) < DIRECT:
        return cells
    distinct, places = np.unique(cells, return_inverse=True)
    found = handle.streams.cells(distinct.tolist(), int(handle.ring.state["oldest"]))
    return np.array(found, np.int64)[places]


def _write(
    handle: Handle,
    block: bytes,
    count: int,
    cells: int | Array,
    priorities: Array | None,
    online: bool,
) -> int:
    """Call the kernel until it has all that it needs, and return the first id."""
    cell, each = (cells, 0) if isinstance(cells, int) else (0, address(cells))
    given = 0 if priorities is None else address(priorities)
    handle.make_room_for(block)

    def change(ring: Ring) -> int:
        return write(ring.address, block, count, cell, each, given, online, ring.pooled)

    while (result := handle.with_room(count, change, appending=True)) < 0:
        if result == FROZEN:
            raise frozen()
        if result == NEEDS_SWEEP:
            handle.ring.sweep()
        elif result == MOSTLY_CUTS:
            _warn_of_cuts(handle)
    return result


def _warn_of_cuts(handle: Handle) -> None:
    ring, record = handle.ring, handle.streams.record[0]
    record["warned"] = 1
    if ring.schema.paired:
        name = ring.schema.leaves[ring.packer.positions[record["cut_leaf"]]].name
        warn(
            f"In {record['cuts']} of {record['checked']} steps, '{name}' was not the "
            f"'next_{name}' of the step before, so that step ended its episode as a cut. Give each "
            "environment its own stream, and do not change an observation between the two writes.",
            CutWarning,
        )
