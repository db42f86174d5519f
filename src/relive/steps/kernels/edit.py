"""Changing, cutting and removing steps that are already written."""

from relive._jit import helper, kernel
from relive._tensors import Array
from relive.steps.kernels import episodes, frames
from relive.steps.kernels.blocks import source_of
from relive.steps.kernels.bounds import checked_ring
from relive.steps.kernels.cells import has_room
from relive.steps.kernels.memory import address_of, copy
from relive.steps.kernels.records import (
    CUT,
    FROZEN,
    HEADER,
    LAST,
    NEEDS_ROOM,
    NEXT,
    PAIRED,
    UNKNOWN_ID,
    Integers,
    Record,
    as_pool,
    as_state,
)
from relive.steps.kernels.rows import (
    IN_ROWS,
    IN_SIDES,
    commit,
    is_live,
    log_change,
    predecessor,
    remember,
    row_of,
    set_dirty,
    side_at,
    step_of,
    successor,
)


@helper
def _count_left(ring: Record, ids: Integers) -> int:
    """How many of the ids have left, or why they cannot be edited."""
    state, left = as_state(ring.state), 0
    if state.frozen:
        return FROZEN
    for step_id in ids:
        if not -1 <= step_id < state.head:
            return UNKNOWN_ID
        left += step_id >= 0 and not is_live(ring, step_id)
    return left


@helper
def _update_step(ring: Record, step_id: int, leaves: Array, block: int, count: int, i: int) -> None:
    before = predecessor(ring, step_id)
    for leaf in leaves:
        if leaf.role == NEXT:
            episodes.unshare(ring, step_id)
        elif leaf.role == PAIRED and before >= 0:
            episodes.unshare(ring, before)
            log_change(ring, before)
    row, side = row_of(ring, step_id), address_of(side_at(ring, step_of(ring, step_id).side))
    old_row, old_side = ring.scratch, ring.scratch + ring.row_bytes
    copy(old_row, row, ring.row_bytes)
    copy(old_side, side, HEADER + ring.pair_bytes)
    remember(ring, IN_ROWS, row, ring.row_bytes)
    remember(ring, IN_SIDES, side, HEADER + ring.pair_bytes)
    frames.forget(ring)
    for leaf in leaves:
        source = source_of(leaf, block, count, i)
        target = (side if leaf.role == NEXT else row) + leaf.offset
        if leaf.pool:
            old = (old_side if leaf.role == NEXT else old_row) + leaf.offset
            frames.store_stack(as_pool(leaf.pool), target, source, old)
        else:
            copy(target, source, leaf.size)
    commit(ring)
    log_change(ring, step_id)
    # Only now, or a new frame could take the place of one that a crash would bring back.
    for leaf in leaves:
        if leaf.pool:
            old = (old_side if leaf.role == NEXT else old_row) + leaf.offset
            frames.release_stack(as_pool(leaf.pool), old)


@kernel
def update(address: int, ids: Integers, leaves: Array, block: bytes) -> int:
    """Overwrite the given leaves of the live steps among `ids`, and count those that have left."""
    ring, count = checked_ring(address), len(ids)
    left, sides, stacks = _count_left(ring, ids), 0, 0
    if left < 0:
        return left
    for leaf in leaves:
        sides = min(2 * count, ring.slots) if leaf.role else sides
        stacks = count if leaf.pool else stacks
    if not (has_room(ring.side_cells, sides) and frames.pools_have_room(ring, stacks)):
        return NEEDS_ROOM
    set_dirty(ring, 1)
    for i in range(count):
        if is_live(ring, ids[i]):
            _update_step(ring, ids[i], leaves, address_of(block), count, i)
    set_dirty(ring, 0)
    return left


@kernel
def remove(address: int, ids: Integers) -> int:
    """Remove the live steps among `ids`, which ascend, and count those that had left."""
    ring = checked_ring(address)
    left = _count_left(ring, ids)
    if left < 0:
        return left
    if not has_room(ring.side_cells, min(len(ids), ring.slots)):
        return NEEDS_ROOM
    set_dirty(ring, 1)
    for step_id in ids:
        if not is_live(ring, step_id):
            continue
        step, before = step_of(ring, step_id), predecessor(ring, step_id)
        if before >= 0 and not step_of(ring, before).flags & LAST:
            episodes.split_after(ring, before)
        if step.next and not step.flags & LAST:
            episodes.begin_at(ring, successor(ring, step_id))
        episodes.take_out(ring, step_id)
    episodes.settle(ring)
    set_dirty(ring, 0)
    return left


@kernel
def cut(address: int, step_id: int) -> int:
    """End the episode whose newest step this is, unless it has ended or left."""
    ring = checked_ring(address)
    if as_state(ring.state).frozen:
        return FROZEN
    if is_live(ring, step_id):
        step = step_of(ring, step_id)
        if not step.flags & LAST and not step.next:
            set_dirty(ring, 1)
            episodes.finish(ring, step_id, CUT)
            commit(ring)
            episodes.settle(ring)
            set_dirty(ring, 0)
    return 0
