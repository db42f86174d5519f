"""The short cut of `extend`: a run of steps that only continue an episode is written by columns.

It leaves the ring as writing them one by one would. It keeps no journal and counts no frames, so it
is for rings in memory without pools.
"""

from relive._jit import helper
from relive.steps.kernels import episodes
from relive.steps.kernels.blocks import is_set, leaf_at, source_of
from relive.steps.kernels.memory import address_of, copy_small, same
from relive.steps.kernels.records import LAST, LIVE, NEXT, PAIRED, Record, as_state, as_step
from relive.steps.kernels.rows import (
    episode_at,
    is_live,
    log_change,
    prefetch_row,
    row_of,
    side_at,
    slot_of,
    step_of,
)

_LONGEST = 64
"""Few enough rows that they stay in the nearest cache from one column to the next."""


@helper
def length(ring: Record, block: int, count: int, i: int) -> int:
    """How many steps from i on make a run. Step i - 1 is the ring's newest."""
    head = as_state(ring.state).head
    if not is_live(ring, head - 1) or step_of(ring, head - 1).flags & LAST:
        return 0
    # A run neither wraps around nor evicts the step before it.
    size: int = min(count - i, _LONGEST, ring.slots - slot_of(ring, head), ring.slots - 2)
    for index in range(ring.leaf_count):
        own = leaf_at(ring, index)
        for other in range(index, ring.leaf_count if own.role == PAIRED else 0):
            twin = leaf_at(ring, other)
            if twin.role == NEXT and (twin.offset, twin.size) == (own.offset, own.size):
                given, foretold = (
                    source_of(own, block, count, i),
                    source_of(twin, block, count, i - 1),
                )
                size = _matching(given, foretold, own.size, size)
    for j in range(i, i + size):
        ends = is_set(ring.terminated or ring.done, block, count, j)
        if ends or is_set(ring.truncated, block, count, j):
            return j - i
    return size


@helper
def _matching(one: int, other: int, width: int, count: int) -> int:
    """How many values two columns have alike at their start."""
    if same(one, other, width * count):
        return count
    alike = 0
    while same(one + alike * width, other + alike * width, width):
        alike += 1
    return alike


@helper
def evict_for(ring: Record, size: int) -> None:
    state = as_state(ring.state)
    while state.head + size - state.oldest >= ring.slots:
        prefetch_row(ring, row_of(ring, state.oldest) + _LONGEST * ring.row_bytes)
        if step_of(ring, state.oldest).flags & LIVE:
            episodes.drop(ring, state.oldest)
        state.oldest += 1


@helper
def append(ring: Record, block: int, count: int, i: int, size: int) -> None:
    """Write the run of `size` steps from i on, whose slots are free."""
    state, stride = as_state(ring.state), ring.row_bytes
    before, rows = step_of(ring, state.head - 1), row_of(ring, state.head)
    entry, position = before.side, before.position
    before.next, before.side = 1, 0
    for j in range(size):
        step = as_step(rows + j * stride)
        step.position, step.next, step.previous = position + 1 + j, 1, 1
        step.side, step.episode, step.flags = 0, entry, LIVE
        log_change(ring, ~(state.head + j))
    newest = as_step(rows + (size - 1) * stride)
    newest.next, newest.side = 0, entry
    for index in range(ring.leaf_count):
        leaf = leaf_at(ring, index)
        source, width, target = source_of(leaf, block, count, i), leaf.size, rows + leaf.offset
        if leaf.role == NEXT:
            side = address_of(side_at(ring, entry))
            copy_small(side + leaf.offset, source + (size - 1) * width, width)
        else:
            for j in range(size):
                copy_small(target + j * stride, source + j * width, width)
    state.head, state.live = state.head + size, state.live + size
    if state.head - state.lap == ring.slots:
        state.lap = state.head
    episode = episode_at(ring, entry)
    episode.newest, episode.end, episode.held = state.head - 1, position + size, episode.held + size
