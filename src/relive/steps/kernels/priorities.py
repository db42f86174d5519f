"""Raw priorities, and the masses `(|p| + eps) ** alpha` that the sum tree holds for them."""

from relive._jit import helper, inline, kernel
from relive.steps.kernels import tree
from relive.steps.kernels.bounds import checked_ring
from relive.steps.kernels.memory import address_of, float64s, int64s, prefetch
from relive.steps.kernels.records import (
    BAD_PRIORITY,
    FROZEN,
    LIVE,
    UNKNOWN_ID,
    Record,
    as_ring,
    as_state,
)
from relive.steps.kernels.rows import is_live, log_change, set_dirty, slot_of, step_of

LARGEST_MASS = 1e290
"""Small enough that no sum of masses overflows."""

BLOCK = 256
"""How many steps go through each stage of a kernel together."""


@inline
def mass_of(state: Record, priority: float) -> float:
    return float((priority + state.eps) ** state.alpha)


@helper
def mend_ids(ring: Record, start: int, stop: int) -> None:
    """Mend the tree above the slots of the ids from `start` up to `stop`."""
    if start >= stop:
        return
    first, last = start % ring.slots, (stop - 1) % ring.slots
    if stop - start >= ring.slots:
        first, last = 0, ring.slots - 1
    if first > last:
        tree.mend_span(ring.tree, 0, last)
        last = ring.slots - 1
    tree.mend_span(ring.tree, first, last)


@kernel
def reweigh(address: int) -> int:
    """Recompute the mass of every live step. Returns the id of a damaged priority, or -1."""
    ring = as_ring(address)
    state, known, mass = as_state(ring.state), -1.0, 0.0
    for step_id in range(state.oldest, state.head):
        if step_of(ring, step_id).flags & LIVE:
            priority = float64s(ring.priorities)[slot_of(ring, step_id)]
            if not 0.0 <= priority <= state.max_priority:
                return step_id
            if priority != known:
                known, mass = priority, mass_of(state, priority)
            tree.leaves(ring.tree)[slot_of(ring, step_id)] = mass
    mend_ids(ring, state.oldest, state.head)
    return -1


@kernel
def update_priorities(address: int, ids: bytes, values: bytes) -> int:
    """Set the priorities of the live steps among `ids`, and count those that have left."""
    ring, count = checked_ring(address), len(ids) >> 3
    state, step_ids = as_state(ring.state), int64s(address_of(ids))
    priorities, largest, left = float64s(address_of(values)), 0.0, 0
    gaps = state.live < state.head - state.oldest
    if state.frozen:
        return FROZEN
    for i in range(count):
        step_id, priority = step_ids[i], abs(priorities[i])
        if not -1 <= step_id < state.head:
            return UNKNOWN_ID
        if step_id >= 0 and not priority < LARGEST_MASS:
            return BAD_PRIORITY
        if step_id < state.oldest or (gaps and not is_live(ring, step_id)):
            left += step_id >= 0
        elif ring.tree:
            largest = max(largest, priority)
            prefetch(ring.priorities + 8 * slot_of(ring, step_id))
            prefetch(tree.level_at(ring.tree, 0) + 8 * slot_of(ring, step_id))
    if not ring.tree:
        return left
    if mass_of(state, largest) > LARGEST_MASS:
        return BAD_PRIORITY
    state.max_priority = max(state.max_priority, largest)
    set_dirty(ring, 1)
    slots = int64s(ring.scratch)
    for start in range(0, count, BLOCK):
        changed = 0
        for i in range(start, min(start + BLOCK, count)):
            step_id, priority = step_ids[i], abs(priorities[i])
            if step_id >= state.oldest and (not gaps or is_live(ring, step_id)):
                slot = slots[changed] = slot_of(ring, step_id)
                float64s(ring.priorities)[slot] = priority
                tree.leaves(ring.tree)[slot] = mass_of(state, priority)
                log_change(ring, step_id)
                changed += 1
        tree.mend_each(ring.tree, ring.scratch, changed)
    set_dirty(ring, 0)
    return left
