"""Reading steps and sequences, chosen at random or by id.

A read puts ids at the start of a block, and one kernel fills the rest as a `ReadPlan` says. Each
window of `offsets` is one more such pass. Frames are fetched last, for all passes together.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from relive._arguments import real, whole
from relive._tensors import Array
from relive._trees import tree_map
from relive.errors import FieldError, FormatError
from relive.steps.batch import Batch
from relive.steps.kernels import walk
from relive.steps.kernels.bounds import DAMAGED
from relive.steps.kernels.read import read
from relive.steps.operations.drawing import draw, draw_distinct, rule_for
from relive.steps.operations.offsets import Offsets, check_pad
from relive.steps.operations.plans import ReadPlan, by_pool, plan_for
from relive.steps.operations.pools import read_pool
from relive.steps.operations.walking import Location as Location  # Older pickles look here.
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked, unwinding
from relive.steps.state.refusals import id_error
from relive.steps.state.settings import MAX_CAPACITY
from relive.steps.values import selection

TO_THE_END = 0


def window(n_step: Any, gamma: Any) -> tuple[int, float]:
    if type(n_step) is int and type(gamma) is float and 0 < n_step < 2**30 and 0.0 <= gamma <= 1.0:
        return n_step, gamma
    return TO_THE_END if n_step is None else whole("n_step", n_step), real("gamma", gamma, 0.0, 1.0)


def _plan(handle: Handle, fields: Any, shape: tuple[int, ...], n_step: int = 1) -> ReadPlan:
    selected = None if fields is None else selection.select(handle.ring.schema, fields)
    plan = plan_for(handle.ring, selected, shape)
    if n_step != 1 and not plan.can_sum:
        raise FieldError("n_step sums 'reward', so it must be one array of float32 or float64.")
    return plan


def _split(
    handle: Handle, plan: ReadPlan, given: Any, pad: Any, n_step: int
) -> tuple[ReadPlan, Offsets | None]:
    """The plan for the leaves without offsets, and the offsets of the others."""
    check_pad(pad)
    if given is None:
        return plan, None
    offsets = Offsets(handle.ring, plan.selected, given, pad, n_step)
    return plan_for(handle.ring, offsets.own, plan.shape), offsets


def _read(
    handle: Handle,
    plan: ReadPlan,
    block: Array,
    n_step: int,
    gamma: float,
    drawn: int,
    offsets: Offsets | None = None,
) -> Batch:
    """The batch of the ids that `block` starts with. `drawn` of them count as sampled."""
    ring = handle.ring
    if not read(ring.address, plan.address, block, plan.count, n_step, gamma, drawn):
        raise id_error(ring, _ids(plan, block))
    if plan.is_plain and offsets is None:
        batch = plan.plain_batch(block)
    else:
        batch = _assemble(handle, plan, block, offsets)
    batch._n_step = n_step != 1
    return batch


def _assemble(handle: Handle, plan: ReadPlan, block: Array, offsets: Offsets | None) -> Batch:
    ring = handle.ring
    attributes, arrays = _gather(handle, plan, block)
    tree, pools, masks = plan.tree, plan.pools, {}
    if offsets is not None:
        tree, found = offsets.tree, offsets.steps(handle, _ids(plan, block))
        for each, (ids, _) in found.items():
            around = plan_for(ring, offsets.leaves[each], ids.shape)
            steps = _block_of(around, ids)
            if not read(ring.address, around.address, steps, around.count, 1, 1.0, 0):
                raise FormatError(DAMAGED)
            arrays |= _gather(handle, around, steps)[1]
        pools = by_pool(ring, (p for p in arrays if ring.layout.places[p].pool is not None))
        masks = {name: found[each][1].copy() for name, each in offsets.windows.items()}
    for pool, positions in pools.items():
        numbers = [arrays[position] for position in positions]
        values = read_pool(ring, pool, ring.schema.leaves[positions[0]], numbers)
        arrays.update(zip(positions, values, strict=True))
    if ring.tables is not None:
        attributes, arrays, masks = ring.tables.upload(attributes, arrays, masks)
    ids, weights, discount, mask, first, last = attributes
    fields = tree_map(arrays.__getitem__, tree)
    return Batch(fields, ids, weights, discount, mask, first, last, masks)


def _gather(handle: Handle, plan: ReadPlan, block: Array) -> tuple[Any, dict[int, Any]]:
    """The attributes in a block that has been read, and the array of each leaf by position."""
    ring, views = handle.ring, plan.views(block)
    arrays = dict(zip(plan.positions, views[6:], strict=False))
    if plan.resident:
        arrays |= ring.tables.gather(ring, views[-1], plan.resident, plan.shape)
    for position in plan.pooled:
        numbers = arrays[position]  # Only padding has no frames.
        if np.count_nonzero(numbers) != np.count_nonzero(views[3]) * numbers.shape[-1]:
            raise FormatError(DAMAGED)
    return views[:6], arrays


def _ids(plan: ReadPlan, block: Array) -> Array:
    return np.ndarray(plan.shape, np.int64, block)


def _weights(block: Array, count: int) -> Array:
    return np.ndarray(count, np.float32, block, 8 * count)


def _block_of(plan: ReadPlan, ids: Array) -> Array:
    block = plan.new_block()
    _ids(plan, block)[...] = ids
    _weights(block, plan.count)[:] = ids.reshape(-1) >= 0
    return block


@unwinding
def sample(
    handle: Handle,
    count: int,
    n_step: int,
    gamma: float,
    replace: bool,
    complete: bool,
    fields: Any,
    offsets: Any,
    pad: Any,
) -> Batch:
    with handle.rate_limited(count):
        ring = handle.ring
        if not ring.schema.leaves:  # Then the names are not at fault: the draw will say what is.
            fields = offsets = None
        rule, plan = rule_for(ring, 1, False, complete), _plan(handle, fields, (count,), n_step)
        if offsets is not None or pad != "edge":
            plan, offsets = _split(handle, plan, offsets, pad, n_step)
        block = plan.new_block()
        (draw if replace else draw_distinct)(handle, rule, block, count)
        return _read(handle, plan, block, n_step, gamma, count, offsets)


@locked
def get(
    handle: Handle,
    ids: Array,
    n_step: int,
    gamma: float,
    fields: Any,
    offsets: Any = None,
    pad: Any = "edge",
) -> Batch:
    plan, offsets = _split(handle, _plan(handle, fields, ids.shape, n_step), offsets, pad, n_step)
    return _read(handle, plan, _block_of(plan, ids), n_step, gamma, 0, offsets)


@locked
def epoch(
    handle: Handle,
    size: int,
    shuffle: bool,
    drop_last: bool,
    n_step: int,
    gamma: float,
    fields: Any,
    offsets: Any,
    pad: Any,
) -> Iterator[Batch]:
    ids = handle.ring.ids()
    if len(ids):  # Refuse bad arguments now, and keep them from changing.
        fields = None if fields is None else selection.listed(fields)
        checked = _split(handle, _plan(handle, fields, (), n_step), offsets, pad, n_step)[1]
        offsets = checked and {name: each.offsets for name, each in checked.windows.items()}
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
        return get(handle, chosen, n_step, gamma, fields, offsets, pad)

    return map(next_batch, repeat(handle))


@unwinding
def sample_sequences(
    handle: Handle, count: int, length: Any, pad: bool, cross: bool, gamma: float, fields: Any
) -> Batch:
    length = whole("length", length, 1, MAX_CAPACITY)
    with handle.rate_limited(count * length):
        ring = handle.ring
        plan = _plan(handle, fields if ring.schema.leaves else None, (count, length))
        block, starts = plan.new_block(), np.empty(12 * count, np.uint8)
        draw(handle, rule_for(ring, 1 if pad else length, cross and not pad), starts, count)
        ids = _ids(plan, block)
        ids[:, 0] = starts[: 8 * count].view(np.int64)
        drawn = walk.follow(ring.address, ids, cross)
        _weights(block, plan.count)[:count] = _weights(starts, count)
        batch = _read(handle, plan, block, 1, gamma, drawn)
        batch.weights = batch.weights.reshape(-1)[:count]
        return batch


def episode(handle: Handle, first: Any, length: Any, fields: Any, *, drawn: bool = False) -> Batch:
    """The episode that starts at the id `first`. The caller holds the lock."""
    plan = _plan(handle, fields, (int(length),))
    block = plan.new_block()
    ids = _ids(plan, block)
    ids[0] = first
    walk.follow(handle.ring.address, ids[None], False)
    _weights(block, plan.count)[:] = 1.0
    return _read(handle, plan, block, 1, 0.99, plan.count * drawn)
