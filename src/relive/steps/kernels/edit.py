"""Changing, cutting and removing steps that are already written."""

from relive._jit import helper, kernel
from relive.steps.kernels import episodes, frames
from relive.steps.kernels.blocks import source_of
from relive.steps.kernels.bounds import checked_ring
from relive.steps.kernels.cells import has_room
from relive.steps.kernels.memory import address_of, copy, int64s
from relive.steps.kernels.records import (
    CUT,
    FROZEN,
    HEADER,
    LAST,
    LEAF_BYTES,
    NEEDS_ROOM,
    NEXT,
    PAIRED,
    UNKNOWN_ID,
    Record,
    as_leaf,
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
def _count_left(ring: Record, ids: int, count: int) -> int:
    """How many of the ids have left, or why they cannot be edited."""
    state, left = as_state(ring.state), 0
    if state.frozen:
        return FROZEN
    for i in range(count):
        step_id = int64s(ids)[i]
        if not -1 <= step_id < state.head:
            return UNKNOWN_ID
        left += step_id >= 0 and not is_live(ring, step_id)
    return left


@helper
def _update_step(
    ring: Record, step_id: int, leaves: int, leaves_end: int, block: int, count: int, i: int
) -> None:
    before = predecessor(ring, step_id)
    for at in range(leaves, leaves_end, LEAF_BYTES):
        if as_leaf(at).role == NEXT:
            episodes.unshare(ring, step_id)
        elif as_leaf(at).role == PAIRED and before >= 0:
            episodes.unshare(ring, before)
            log_change(ring, before)
    row, side = row_of(ring, step_id), address_of(side_at(ring, step_of(ring, step_id).side))
    old_row, old_side = ring.scratch, ring.scratch + ring.row_bytes
    copy(old_row, row, ring.row_bytes)
    copy(old_side, side, HEADER + ring.pair_bytes)
    remember(ring, IN_ROWS, row, ring.row_bytes)
    remember(ring, IN_SIDES, side, HEADER + ring.pair_bytes)
    frames.forget(ring)
    for at in range(leaves, leaves_end, LEAF_BYTES):
        leaf = as_leaf(at)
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
    for at in range(leaves, leaves_end, LEAF_BYTES):
        leaf = as_leaf(at)
        if leaf.pool:
            old = (old_side if leaf.role == NEXT else old_row) + leaf.offset
            frames.release_stack(as_pool(leaf.pool), old)


@kernel
def update(address: int, ids: bytes, leaves: bytes, block: bytes) -> int:
    """Overwrite the given leaves of the live steps among `ids`, and count those that have left."""
    ring, count = checked_ring(address), len(ids) >> 3
    start, stop = address_of(leaves), address_of(leaves) + len(leaves)
    left, sides, stacks = _count_left(ring, address_of(ids), count), 0, 0
    if left < 0:
        return left
    for at in range(start, stop, LEAF_BYTES):
        sides = min(2 * count, ring.slots) if as_leaf(at).role else sides
        stacks = count if as_leaf(at).pool else stacks
    if not (has_room(ring.side_cells, sides) and frames.pools_have_room(ring, stacks)):
        return NEEDS_ROOM
    set_dirty(ring, 1)
    for i in range(count):
        step_id = int64s(address_of(ids))[i]
        if is_live(ring, step_id):
            _update_step(ring, step_id, start, stop, address_of(block), count, i)
    set_dirty(ring, 0)
    return left


@kernel
def remove(address: int, ids: bytes) -> int:
    """Remove the live steps among `ids`, which ascend, and count those that had left."""
    ring, count = checked_ring(address), len(ids) >> 3
    left = _count_left(ring, address_of(ids), count)
    if left < 0:
        return left
    if not has_room(ring.side_cells, min(count, ring.slots)):
        return NEEDS_ROOM
    set_dirty(ring, 1)
    for i in range(count):
        step_id = int64s(address_of(ids))[i]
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
