"""The values of a run of steps that are being appended, handled a leaf at a time.

The ring's scratch holds what is known of each step of the run.
"""

from relive._jit import helper, inline
from relive.steps.kernels import frames
from relive.steps.kernels.blocks import is_set, leaf_at, source_of
from relive.steps.kernels.memory import (
    address_of,
    copy,
    copy_column,
    copy_small,
    int64s,
    same_small,
    uint8s,
)
from relive.steps.kernels.records import FIRST, NEXT, PAIRED, Record, as_leaf, as_pool, as_step
from relive.steps.kernels.rows import side_at

Pooled = bool | None
"""None for a ring without pools: Numba then leaves their code out, and compiles sooner."""

LONGEST_RUN = 64
"""Few enough rows that they stay in the nearest cache from one leaf to the next."""

# For each step: the id of its stream's step before, and that one's row or 0; where that one's
# next_x lies, and later where its own is to go; the first x that differs, from 1; and its flags.
PREVIOUS, ROWS, SIDES, DIFFERS, ENDS = (8 * LONGEST_RUN * part for part in range(5))
IS_TERMINATED, IS_TRUNCATED, IS_DONE = 1, 2, 4


@helper
def compare(ring: Record, block: int, count: int, start: int, size: int, pooled: Pooled) -> None:
    """Compare each x with the next_x before it: in a side entry, in the block's step ~n, or 0."""
    sides, differs = int64s(ring.scratch + SIDES), int64s(ring.scratch + DIFFERS)
    for index in range(ring.paired_count - 1, -1, -1):
        leaf = leaf_at(ring, index)
        source, width, offset = source_of(leaf, block, count, start), leaf.nbytes, leaf.offset
        twins = block + leaf.twin * count
        if pooled is not None and leaf.pool:
            if sides[0] and not frames.stack_holds(as_pool(leaf.pool), sides[0] + offset, source):
                differs[0] = index + 1
            continue
        for j in range(size):
            kept = sides[j] + offset if sides[j] > 0 else twins + ~sides[j] * width
            if sides[j] and not same_small(kept, source + j * width, width):
                differs[j] = index + 1


@helper
def _read_flag(
    ring: Record, flag: int, bit: int, block: int, count: int, start: int, size: int
) -> None:
    """Set `bit` for each step that has the flag whose leaf is at the address `flag`."""
    ends = uint8s(ring.scratch + ENDS)
    if as_leaf(flag).nbytes == 1:
        given = uint8s(source_of(as_leaf(flag), block, count, start))
        for j in range(size):
            ends[j] |= bit * (given[j] != 0)
    else:
        for j in range(size):
            ends[j] |= bit * is_set(flag, block, count, start + j)


@inline
def read_flags(ring: Record, block: int, count: int, start: int, size: int) -> None:
    ends = uint8s(ring.scratch + ENDS)
    for j in range(size):
        ends[j] = 0
    if ring.terminated:
        _read_flag(ring, ring.terminated, IS_TERMINATED, block, count, start, size)
    if ring.truncated:
        _read_flag(ring, ring.truncated, IS_TRUNCATED, block, count, start, size)
    if ring.done:
        _read_flag(ring, ring.done, IS_DONE, block, count, start, size)


@helper
def store_frames(ring: Record, row: int, before: int, block: int, count: int, i: int) -> None:
    """Store the pooled leaves of one step. `before` is its stream's row before `row`, or 0."""
    side = address_of(side_at(ring, as_step(row).side))
    for index in range(ring.leaf_count):
        leaf = leaf_at(ring, index)
        if not leaf.pool:
            continue
        target = (side if leaf.role == NEXT else row) + leaf.offset
        if leaf.role == PAIRED and not as_step(row).flags & FIRST:
            copy(target, side + leaf.offset, leaf.size)
        else:
            near = row if leaf.role == NEXT else before
            if before and leaf.role == PAIRED:
                near = address_of(side_at(ring, as_step(before).side))
            source = source_of(leaf, block, count, i)
            frames.store_stack(as_pool(leaf.pool), target, source, near and near + leaf.offset)


@helper
def store(ring: Record, rows: int, block: int, count: int, start: int, size: int) -> None:
    """Copy the other leaves into adjacent rows, and each next_x into its side entry."""
    sides, stride = int64s(ring.scratch + SIDES), ring.row_bytes
    for index in range(ring.leaf_count):
        leaf = leaf_at(ring, index)
        source, width, offset = source_of(leaf, block, count, start), leaf.nbytes, leaf.offset
        if leaf.pool or not width:
            continue
        if leaf.role == NEXT:
            for j in range(size):
                copy_small(sides[j] + offset, source + j * width, width)
        else:
            copy_column(rows + offset, stride, source, width, size)
