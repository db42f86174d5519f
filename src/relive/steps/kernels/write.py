"""Appending steps.

A stream's tail is its newest id plus one, 0 for none, and negative while it needs proof.
"""

from relive._jit import helper, inline, kernel
from relive.steps.kernels import episodes, frames, runs, tree
from relive.steps.kernels.blocks import is_set, leaf_at, source_of
from relive.steps.kernels.bounds import checked_ring
from relive.steps.kernels.cells import has_room, take
from relive.steps.kernels.memory import (
    address_of,
    copy,
    copy_small,
    float64s,
    in_order,
    int64s,
    same,
)
from relive.steps.kernels.priorities import mass_of, mend_ids
from relive.steps.kernels.records import (
    CUT,
    FIRST,
    FROZEN,
    HEADER,
    LAST,
    LIVE,
    MOSTLY_CUTS,
    NEEDS_ROOM,
    NEXT,
    OPEN_LIST,
    PAIRED,
    STATE,
    TERMINATED,
    Record,
    as_pool,
    as_state,
    as_step,
    as_streams,
)
from relive.steps.kernels.rows import (
    IN_ROWS,
    IN_SIDES,
    IN_STATE,
    commit,
    episode_at,
    is_live,
    log_change,
    prefetch_row,
    remember,
    row_of,
    set_dirty,
    side_at,
    slot_of,
    step_of,
)

Pooled = bool | None
"""None for a ring without pools: Numba then leaves their code out, and compiles sooner."""

STEPS_BEFORE_WARNING = 32
_HEAD = STATE.fields["head"][1]  # type: ignore[index]


@helper
def _follows(ring: Record, side: int, block: int, count: int, i: int, pooled: Pooled) -> bool:
    """Whether every x of the new step has the bytes of its next_x in the side entry."""
    for index in range(ring.leaf_count):
        leaf = leaf_at(ring, index)
        if leaf.role != PAIRED:
            break
        source, kept = source_of(leaf, block, count, i), side + leaf.offset
        equal = not leaf.pool and same(kept, source, leaf.size)
        if pooled is not None and leaf.pool:
            equal = frames.stack_holds(as_pool(leaf.pool), kept, source)
        if not equal:
            as_streams(ring.streams).cut_leaf = index
            return False
    return True


@helper
def _store(
    ring: Record, before: int, continues: bool, block: int, count: int, i: int, pooled: Pooled
) -> None:
    """Fill the row at the head, and its side entry. `before` is the stream's newest row, or 0."""
    row = row_of(ring, as_state(ring.state).head)
    side = address_of(side_at(ring, as_step(row).side))
    for index in range(ring.leaf_count):
        leaf = leaf_at(ring, index)
        source = source_of(leaf, block, count, i)
        target = (side if leaf.role == NEXT else row) + leaf.offset
        if not leaf.pool:
            copy_small(target, source, leaf.size)
        elif leaf.role == PAIRED and continues:
            copy(target, side + leaf.offset, leaf.size)
        elif pooled is not None:
            near = row if leaf.role == NEXT else before
            if before and leaf.role == PAIRED:
                near = address_of(side_at(ring, as_step(before).side))
            frames.store_stack(as_pool(leaf.pool), target, source, near and near + leaf.offset)


@helper
def _append(ring: Record, tail: int, block: int, count: int, i: int, pooled: Pooled) -> bool:
    """Write one step at the head, and say whether that cut its stream's episode."""
    state = as_state(ring.state)
    step_id, previous, before = state.head, abs(tail) - 1, 0
    continues = cut = False
    frames.forget(ring)
    if is_live(ring, previous) and not step_of(ring, previous).next:
        before = row_of(ring, previous)
        if not as_step(before).flags & LAST:
            kept = address_of(side_at(ring, as_step(before).side))
            provable = tail > 0 or ring.pair_bytes > 0
            continues = provable and _follows(ring, kept, block, count, i, pooled)
            cut = not continues
    if cut:
        episodes.finish(ring, previous, CUT)

    step = step_of(ring, step_id)
    step.position = as_step(before).position + 1 if before else 0
    step.next, step.previous = 0, step_id - previous if before else 0
    step.side = step.episode = as_step(before).side if continues else take(ring.side_cells)
    step.flags = LIVE if continues else LIVE | FIRST
    side, episode = side_at(ring, step.side), episode_at(ring, step.side)
    if before:
        remember(ring, IN_ROWS, before, HEADER)
        as_step(before).next = step.previous
    if continues:
        remember(ring, IN_SIDES, address_of(side), HEADER + ring.pair_bytes)
        as_step(before).side = 0
    else:
        side.first, side.start, side.rank, episode.held = step_id, step.position, 0, 0
        episodes.enlist(ring, step.side, OPEN_LIST)
    episode.newest, episode.end, episode.held = step_id, step.position, episode.held + 1
    _store(ring, before, continues, block, count, i, pooled)

    truncated = is_set(ring.truncated, block, count, i)
    terminated = is_set(ring.terminated, block, count, i)
    terminated |= not truncated and is_set(ring.done, block, count, i)
    if terminated or truncated:
        episodes.finish(ring, step_id, TERMINATED if terminated else 0)
    remember(ring, IN_STATE, ring.state + _HEAD, 8)
    state.head += 1
    commit(ring)
    state.live += 1
    if state.head - state.lap == ring.slots:
        state.lap = state.head
    log_change(ring, ~step_id)
    return cut


@inline
def _prioritize(ring: Record, priorities: int, i: int, size: int, usual_mass: float) -> None:
    """Give the `size` slots from the head on the priorities from i on, or else the largest."""
    state = as_state(ring.state)
    for j in range(size if ring.tree else 0):
        priority, mass = state.max_priority, usual_mass
        if priorities:
            priority = float64s(priorities)[i + j]
            mass = mass_of(state, priority)
            state.max_priority = max(state.max_priority, priority)
        float64s(ring.priorities)[slot_of(ring, state.head) + j] = priority
        tree.leaves(ring.tree)[slot_of(ring, state.head) + j] = mass


@kernel
def write(
    address: int,
    block: bytes,
    count: int,
    cell: int,
    cells: bytes,
    priorities: bytes,
    online: bool,
    pooled: Pooled,
) -> int:
    """Append `count` steps, and return the first id.

    Step i joins the stream whose tail is in `cells[i]`, or is skipped if that is -1. Without
    `cells`, all join the stream in `cell`, or, if that is -1, step i joins stream i. `online` says
    that the steps come from running environments, where many cuts mean a mistake.
    """
    ring = checked_ring(address)
    state, streams = as_state(ring.state), as_streams(ring.streams)
    first, oldest, capacity = state.head, state.oldest, ring.slots - 1
    if state.frozen:
        return FROZEN
    if (
        (ring.growable and first + count - oldest > capacity)
        or not has_room(ring.side_cells, min(count, ring.slots))
        or not frames.pools_have_room(ring, count)
    ):
        return NEEDS_ROOM
    if not streams.warned and STEPS_BEFORE_WARNING <= streams.checked < 2 * streams.cuts:
        return MOSTLY_CUTS

    set_dirty(ring, 1)
    values, given = address_of(block), address_of(priorities) if len(priorities) else 0
    mass = mass_of(state, state.max_priority) if ring.tree else 0.0
    by_runs = pooled is None and not ring.journal and cell >= 0 and not len(cells)
    i = 0
    while i < count:
        stream = int64s(address_of(cells))[i] if len(cells) else i if cell < 0 else cell
        if stream < 0:
            i += 1
            continue
        size = runs.length(ring, values, count, i) if by_runs and i else 0
        if size:
            runs.evict_for(ring, size)
            _prioritize(ring, given, i, size, mass)
            runs.append(ring, values, count, i, size)
        else:
            _prioritize(ring, given, i, 1, mass)
            prefetch_row(ring, row_of(ring, state.head) + 8 * ring.row_bytes)
            cut = _append(ring, int64s(streams.tails)[stream], values, count, i, pooled)
            streams.checked += online
            streams.cuts += online and cut
            # The ring has one slot to spare, so a step is safely in before the oldest leaves.
            if state.head - state.oldest > capacity:
                state.oldest += 1
                in_order()
                episodes.drop(ring, state.oldest - 1)
        int64s(streams.tails)[stream] = state.head
        episodes.settle(ring)
        i += max(size, 1)
    if ring.tree:
        mend_ids(ring, first, state.head)
        mend_ids(ring, oldest, state.oldest)
    set_dirty(ring, 0)
    return first  # type: ignore[no-any-return]
