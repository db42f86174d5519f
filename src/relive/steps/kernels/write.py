"""Appending steps.

They are taken in runs that fill adjacent rows. A run's values are compared and copied a leaf at a
time, and in between its steps are linked one by one, so the result never depends on the runs.

These loops keep the ring's fields in local names, because the compiler must assume that any store
changes them, and loading them again would take a third of the time.

A stream's tail is its newest id plus one, 0 for none, and negative while it needs proof.
"""

from relive._jit import helper, inline, kernel
from relive.steps.kernels import episodes, frames, tree, values
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.cells import has_room
from relive.steps.kernels.memory import (
    CACHE_LINE,
    address_of,
    float64s,
    in_order,
    int64s,
    prefetch,
    uint8s,
)
from relive.steps.kernels.priorities import mass_of, mend_ids
from relive.steps.kernels.records import (
    CUT,
    EPISODE_BYTES,
    FIRST,
    FROZEN,
    HEADER,
    LAST,
    LIVE,
    MOSTLY_CUTS,
    NEEDS_ROOM,
    NEEDS_SWEEP,
    OPEN_LIST,
    STATE,
    TERMINATED,
    Record,
    as_episode,
    as_state,
    as_step,
    as_streams,
)
from relive.steps.kernels.rows import (
    IN_ROWS,
    IN_SIDES,
    IN_STATE,
    commit,
    log_changes,
    remember,
    set_dirty,
    slot_of,
)
from relive.steps.kernels.values import (
    DIFFERS,
    ENDS,
    IS_DONE,
    IS_TERMINATED,
    LONGEST_RUN,
    PREVIOUS,
    ROWS,
    SIDES,
    Pooled,
)

STEPS_BEFORE_WARNING = 32
_ROWS_AHEAD = 2 * LONGEST_RUN
"""How far ahead of the head rows are fetched, to be evicted and then filled."""
_HEAD = STATE.fields["head"][1]  # type: ignore[index]


@helper
def _find_previous(ring: Record, cell: int, cells: int, start: int, most: int) -> int:
    """Note the step before each from `start` on, and count how many of them can make a run."""
    state, tails = as_state(ring.state), int64s(as_streams(ring.streams).tails)
    previous, rows = int64s(ring.scratch + PREVIOUS), int64s(ring.scratch + ROWS)
    sides, differs = int64s(ring.scratch + SIDES), int64s(ring.scratch + DIFFERS)
    head, oldest, lap, slots = state.head, state.oldest, state.lap, ring.slots
    first_row, stride, provable = ring.rows, ring.row_bytes, ring.pair_bytes > 0
    first_side, side_bytes, side_count = ring.sides, ring.side_bytes, ring.side_count
    j = 0
    while j < most:
        stream = int64s(cells)[start + j] if cells else start + j if cell < 0 else cell
        if stream < 0:
            break
        prefetch(first_row + (head - lap + j + _ROWS_AHEAD) * stride)
        tail, row, side = tails[stream], 0, 0
        before = abs(tail) - 1
        if max(oldest, head + j + 1 - slots) <= before < head + j:
            at = first_row + (before - lap + slots * (before < lap)) * stride
            if before >= head:
                row, side = at, ~(start + before - head)
            elif as_step(at).flags & LIVE and not as_step(at).next:
                expect(0 < as_step(at).side < side_count)
                row, side = at, first_side + as_step(at).side * side_bytes
            most = min(most, before + slots - head)  # Or it would leave to make room for the run.
        previous[j], rows[j], sides[j], differs[j] = before, row, side, tail < 0 and not provable
        tails[stream] = head + j + 1
        j += 1
    return j


@helper
def _link(ring: Record, first_row: int, size: int) -> None:
    """Join each step of the run to its stream and to an episode, and note its side entry."""
    previous, rows = int64s(ring.scratch + PREVIOUS), int64s(ring.scratch + ROWS)
    sides, differs = int64s(ring.scratch + SIDES), int64s(ring.scratch + DIFFERS)
    head, ends, stride = as_state(ring.state).head, uint8s(ring.scratch + ENDS), ring.row_bytes
    first_side, side_bytes, first_episode = ring.sides, ring.side_bytes, ring.episodes
    for j in range(size):
        step_id, step, before = head + j, as_step(first_row + j * stride), as_step(rows[j])
        entry = position = distance = 0
        prefetch(first_row + (j + _ROWS_AHEAD) * stride + CACHE_LINE)
        if rows[j]:
            position, distance = before.position + 1, step_id - previous[j]
            before.next = distance
            if not before.flags & LAST and differs[j]:
                episodes.finish(ring, previous[j], CUT)
                streams = as_streams(ring.streams)
                streams.cuts, streams.cut_leaf = streams.cuts + 1, differs[j] - 1
            elif not before.flags & LAST:
                entry, before.side = before.side, 0
        step.flags = LIVE if entry else LIVE | FIRST
        entry = entry or episodes.begin(ring, step_id, position)
        step.position, step.next, step.previous = position, 0, distance
        step.side = step.episode = entry
        episode = as_episode(first_episode + entry * EPISODE_BYTES)
        episode.newest, episode.end, episode.held = step_id, position, episode.held + 1
        sides[j] = first_side + entry * side_bytes
        if ends[j]:
            terminated = ends[j] & IS_TERMINATED != 0 or ends[j] == IS_DONE
            episodes.finish(ring, step_id, TERMINATED if terminated else 0)
        elif ring.max_episodes:
            episodes.move_to_back(ring, entry, OPEN_LIST)


@inline
def _remember_previous(ring: Record) -> None:
    """Put in the journal all that the one step of a run may change."""
    row = int64s(ring.scratch + ROWS)[0]
    if row:
        remember(ring, IN_ROWS, row, HEADER)
        remember(ring, IN_SIDES, int64s(ring.scratch + SIDES)[0], HEADER + ring.pair_bytes)
    remember(ring, IN_STATE, ring.state + _HEAD, 8)


@helper
def _evict_below(ring: Record, stop: int) -> None:
    state = as_state(ring.state)
    oldest = state.oldest
    if oldest < stop:
        state.oldest = stop
        in_order()
        episodes.drop(ring, oldest, stop, LIVE)


@inline
def _take_in(ring: Record, size: int) -> None:
    state = as_state(ring.state)
    first = state.head
    state.head = first + size
    commit(ring)
    state.live += size
    if state.head - state.lap == ring.slots:
        state.lap = state.head
    log_changes(ring, ~first, -1, size)


@inline
def _prioritize(
    ring: Record, slot: int, priorities: int, start: int, size: int, usual_mass: float
) -> None:
    """Give the run the priorities from `start` on, or else the largest."""
    state = as_state(ring.state)
    for j in range(size):
        priority, mass = state.max_priority, usual_mass
        if priorities:
            priority = float64s(priorities)[start + j]
            mass = mass_of(state, priority)
            state.max_priority = max(state.max_priority, priority)
        float64s(ring.priorities)[slot + j] = priority
        tree.leaves(ring.tree)[slot + j] = mass


@kernel
def write(
    address: int,
    block: bytes,
    count: int,
    cell: int,
    cells: int,
    priorities: int,
    online: bool,
    pooled: Pooled,
) -> int:
    """Append `count` steps, and return the first id.

    `cells` and `priorities` are the addresses of a value for each step, or 0. Step i joins the
    stream whose tail is in `cells[i]`, or is skipped if that is -1. Without `cells`, all join the
    stream in `cell`, or, if that is -1, step i joins stream i. `online` says that the steps come
    from running environments, where many cuts mean a mistake.
    """
    ring = checked_ring(address)
    state, streams = as_state(ring.state), as_streams(ring.streams)
    first, oldest = state.head, state.oldest
    if state.frozen:
        return FROZEN
    if (
        (ring.growable and first + count - oldest >= ring.slots)
        or not has_room(ring.side_cells, min(count, ring.slots))
        or not frames.pools_have_room(ring, count)
    ):
        return NEEDS_ROOM
    if 0 < ring.next_sweep <= first:
        return NEEDS_SWEEP
    if not streams.warned and STEPS_BEFORE_WARNING <= streams.checked < 2 * streams.cuts:
        return MOSTLY_CUTS

    set_dirty(ring, 1)
    given, stride, cuts = address_of(block), ring.row_bytes, streams.cuts
    mass = mass_of(state, state.max_priority) if ring.tree else 0.0
    # The journal undoes one step, a step's frames are found among those of the step before, and
    # under `max_episodes` any step may evict an episode.
    singly = pooled is not None or ring.journal or ring.max_episodes
    start, longest = 0, 1 if singly else LONGEST_RUN
    while start < count:
        head, slot = state.head, slot_of(ring, state.head)
        most = min(longest, count - start, ring.slots - slot)
        size, rows = _find_previous(ring, cell, cells, start, most), ring.rows + slot * stride
        if not size:
            start += 1
            continue
        if pooled is not None:
            frames.forget(ring)
        values.compare(ring, given, count, start, size, pooled)
        values.read_flags(ring, given, count, start, size)
        # The ring has a slot to spare, so a single step is safely in before the oldest leaves.
        _evict_below(ring, head + size - ring.slots)
        if ring.tree:
            _prioritize(ring, slot, priorities, start, size, mass)
        if ring.journal:
            _remember_previous(ring)
        _link(ring, rows, size)
        if pooled is not None:
            values.store_frames(ring, rows, int64s(ring.scratch + ROWS)[0], given, count, start)
        values.store(ring, rows, given, count, start, size)
        _take_in(ring, size)
        _evict_below(ring, head + size + 1 - ring.slots)
        episodes.settle(ring)
        start += size
    if online:
        streams.checked += state.head - first
    else:
        streams.cuts = cuts
    if ring.tree:
        mend_ids(ring, first, state.head)
        mend_ids(ring, oldest, state.oldest)
    set_dirty(ring, 0)
    return first  # type: ignore[no-any-return]
