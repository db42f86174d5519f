"""One pass over a ring's rows that checks every stored index and counts what each one holds.

Whatever comes from a file passes through here, which is why the other kernels can trust it.
"""

from relive._jit import helper, long_kernel
from relive.steps.kernels import frames
from relive.steps.kernels.cells import users
from relive.steps.kernels.memory import address_of, int32s, prefetch
from relive.steps.kernels.records import (
    FIRST,
    LAST,
    LIVE,
    Record,
    as_cells,
    as_ring,
    as_state,
)
from relive.steps.kernels.rows import episode_at, side_at, step_of

_FARTHEST = 2**62


@helper
def _count_stack(pool: Record, stack: int) -> bool:
    heap_bytes = (as_cells(pool.page_cells).size - 1) * pool.page_bytes
    for j in range(pool.stack):
        frame, dependent_cost = int32s(stack)[j], frames.MAX_COST + 1
        while True:
            if not 0 < frame < as_cells(pool.frame_cells).size:
                return False
            entry = frames.frame_at(pool, frame)
            if not 0 <= entry.cost < dependent_cost:
                return False
            users(pool.frame_cells)[frame] += 1
            if users(pool.frame_cells)[frame] > 1:
                break
            if not (0 <= entry.start < heap_bytes and 0 <= entry.size <= pool.frame_bytes):
                return False
            if entry.start % pool.page_bytes + entry.size > pool.page_bytes:
                return False
            users(pool.page_cells)[frames.page_of(pool, frame)] += 1
            if not entry.base:
                break
            frame, dependent_cost = entry.base, entry.cost
    return True


@helper
def _count_frames(ring: Record, step: Record) -> bool:
    for index in range(ring.pool_count):
        pool = frames.pool_at(ring, index)
        if not _count_stack(pool, address_of(step) + pool.offset):
            return False
        following = address_of(side_at(ring, step.side)) + pool.offset
        if step.side and pool.paired and not _count_stack(pool, following):
            return False
    return True


@helper
def _count_side(ring: Record, step_id: int, newest: bool) -> bool:
    """Claim a step's side entry, which the `newest` step of an episode must have."""
    step = step_of(ring, step_id)
    if not 0 < step.side < as_cells(ring.side_cells).size or users(ring.side_cells)[step.side]:
        return False
    users(ring.side_cells)[step.side] = 1
    if not newest:
        return True
    episode, rank = episode_at(ring, step.side), side_at(ring, step.side).rank
    episode.newest, episode.end = step_id, step.position
    sound = 0 <= rank <= as_state(ring.state).ranks and 0 <= step.position < _FARTHEST
    return bool(sound and (rank != 0) == (step.flags & LAST != 0))


@helper
def _count_episode(ring: Record, step_id: int) -> bool:
    """Count an episode's steps, on reaching the oldest that is held."""
    step = step_of(ring, step_id)
    side, episode = side_at(ring, step.episode), episode_at(ring, step.episode)
    episode.held = episode.end - step.position + 1
    if step.flags & FIRST:
        return bool(side.first == step_id and 0 <= side.start == step.position)
    return bool(0 <= side.first < step_id and 0 <= side.start < step.position)


@long_kernel
def scan(address: int) -> int:
    """Count the users and episodes of every step, and return the id of a damaged one or -1.

    Every link forward is checked against one back, so if they number the same, all are right.
    """
    ring = as_ring(address)
    state = as_state(ring.state)
    oldest, head, live, unmatched = state.oldest, state.head, 0, 0
    for step_id in range(head - 1, oldest - 1, -1):
        step = step_of(ring, step_id)
        prefetch(address_of(step) - 48 * ring.row_bytes)
        flags, ahead, episode = step.flags, step.next, step.side
        if not flags & LIVE:
            continue
        if not 0 <= ahead < head - step_id or step.previous < 0:
            return step_id
        if ahead:
            after = step_of(ring, step_id + ahead)
            expected = LIVE | FIRST if flags & LAST else LIVE
            linked = after.previous == ahead and after.position == step.position + 1
            if not linked or after.flags & (LIVE | FIRST) != expected:
                return step_id
            episode = episode if flags & LAST else after.episode
        newest = not ahead or flags & LAST != 0
        if (newest or step.side) and not _count_side(ring, step_id, newest):
            return step_id
        if step.episode != episode:  # A needless store would dirty every page of a mapped file.
            step.episode = episode
        follows = 0 < step.previous <= step_id - oldest
        if (flags & FIRST or not follows) and not _count_episode(ring, step_id):
            return step_id
        if ring.pool_count and not _count_frames(ring, step):
            return step_id
        live, unmatched = live + 1, unmatched + follows - (ahead != 0)
    state.live = live
    while state.oldest < head and not step_of(ring, state.oldest).flags & LIVE:
        state.oldest += 1
    return oldest if unmatched else -1
