"""Appending steps, one at a time or many."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._arguments import whole
from relive._tensors import Array
from relive._trees import leaves
from relive.errors import CutWarning
from relive.steps.kernels.records import FROZEN, NEEDS_ROOM
from relive.steps.kernels.write import write
from relive.steps.operations.prioritizing import first_priorities
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinding
from relive.steps.state.refusals import frozen
from relive.steps.state.streams import DIRECT, stream_numbers
from relive.steps.values.arguments import row_mask
from relive.steps.values.layout import Layout
from relive.steps.values.near_misses import warn, warn_of_near_misses
from relive.steps.values.packing import Packer
from relive.steps.values.schema import Schema, leading_count

Values = Mapping[str, Any]
EACH_ITS_OWN = -1
"""In place of a stream: step i joins stream i."""


@unwinding
def add(handle: Handle, values: Values, stream: Any, priority: Any) -> int:
    if type(stream) is not int or not 0 <= stream < DIRECT:
        stream = whole("stream", stream, 0)
    elif priority is None and (first := _try_quickly(handle, values, (), stream)) >= 0:
        return first
    return _append(handle, values, (), stream, None, priority)


@unwinding
def extend(handle: Handle, values: Values, stream: Any, priority: Any) -> Array:
    count = leading_count(values)
    if not count and _would_guess(handle, values):
        return np.empty(0, np.int64)
    first = _append(handle, values, (count,), whole("stream", stream, 0), None, priority)
    return np.arange(first, first + count, dtype=np.int64)


@unwinding
def add_vector(handle: Handle, values: Values, streams: Any, mask: Any, priority: Any) -> Array:
    count = handle.ring.packer.count(values)
    if not count and _would_guess(handle, values):
        return np.empty(0, np.int64)
    written = None if mask is None else row_mask(mask, count)
    if streams is None and count <= DIRECT and (written is None or 0 not in written.tobytes()):
        first = -1 if priority is not None else _try_quickly(handle, values, (count,), EACH_ITS_OWN)
        if first < 0:
            first = _append(handle, values, (count,), EACH_ITS_OWN, None, priority)
        return np.arange(first, first + count, dtype=np.int64)
    numbers = np.arange(count) if streams is None else stream_numbers(streams, count)
    written = np.ones(count, bool) if written is None else written
    numbers = np.where(written, numbers, -1).astype(np.int64, copy=False)
    ids = written.cumsum(dtype=np.int64)
    ids += _append(handle, values, (count,), EACH_ITS_OWN, numbers, priority) - 1
    ids[~written] = -1
    return ids


def _would_guess(handle: Handle, values: Values) -> bool:
    """Whether this is a first write of empty lists, which show neither shapes nor dtypes."""
    with handle.lock:
        handle.check_writable()
        return not handle.ring.schema.leaves and any(type(v) is list for _, v in leaves(values))


def _try_quickly(handle: Handle, values: Values, leading: tuple[int, ...], stream: int) -> int:
    """The usual write: its first id, or a negative number if it needs the care of `_append`."""
    packer = handle.ring.packer
    if handle.rate is not None or not packer.positions:
        return -1
    block = packer.pack(values, leading)
    if packer.schema.float_flags:
        packer.schema.refuse_nan_flags(values)
    with handle.lock:
        ring = handle.ring
        if ring.packer is not packer:
            return -1
        count = leading[0] if leading else 1
        return write(ring.address, block, count, stream, b"", b"", True, ring.pooled)


def _append(
    handle: Handle,
    values: Values,
    leading: tuple[int, ...],
    stream: int,
    streams: Array | None,
    priority: Any,
) -> int:
    count, ring = leading[0] if leading else 1, handle.ring
    skipped = None if streams is None else streams < 0
    priorities = b"" if priority is None else first_priorities(handle, priority, count, skipped)
    packer = ring.packer
    if not packer.positions:
        packer = Packer(Layout(Schema.infer(values, len(leading), ring.settings.overrides)))
    block = packer.pack(values, leading)
    packer.schema.refuse_nan_flags(values, None if skipped is None else ~skipped)
    written = count if skipped is None else count - int(np.count_nonzero(skipped))
    online = not leading or stream == EACH_ITS_OWN
    with handle.turn(written, writing=True):
        if not handle.ring.schema.leaves:
            handle.check_writable()
            warn_of_near_misses(packer.schema.tree)
            handle.fix_schema(packer.schema)
        if handle.ring.schema is not packer.schema:  # Another thread or process changed it.
            block = handle.ring.packer.pack(values, leading)
            handle.ring.schema.refuse_nan_flags(values, None if skipped is None else ~skipped)
        cell, cells = _cells(handle, stream, streams)
        while True:
            ring = handle.ring
            result = write(ring.address, block, count, cell, cells, priorities, online, ring.pooled)
            if result >= 0:
                return result
            if result == FROZEN:
                raise frozen()
            if result == NEEDS_ROOM:
                handle.make_room(count, appending=True)
            else:
                _warn_of_cuts(handle)


def _cells(handle: Handle, stream: int, streams: Array | None) -> tuple[int, bytes]:
    if streams is not None and streams.size and streams.max() >= DIRECT:
        cells = handle.streams.cells(streams.tolist(), int(handle.ring.state["oldest"]))
        streams = np.array(cells, np.int64)
    if stream >= DIRECT:
        [stream] = handle.streams.cells([stream], int(handle.ring.state["oldest"]))
    return stream, b"" if streams is None else streams.tobytes()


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
