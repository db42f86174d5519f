"""Ending episodes, and taking steps out of them."""

from relive._jit import helper, inline, kernel
from relive._tensors import Array
from relive.steps.kernels import frames, tree
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.cells import let_go, take
from relive.steps.kernels.memory import address_of, copy, in_order
from relive.steps.kernels.records import (
    CUT,
    FINISHED_LIST,
    FIRST,
    HEADER,
    LAST,
    LIVE,
    OPEN_LIST,
    Record,
    as_state,
)
from relive.steps.kernels.rows import (
    IN_ROWS,
    IN_SIDES,
    commit,
    episode_at,
    is_live,
    log_change,
    predecessor,
    remember,
    row_of,
    side_at,
    slot_of,
    step_of,
    successor,
)


@helper
def enlist(ring: Record, episode: int, sentinel: int) -> None:
    last = episode_at(ring, sentinel).before
    episode_at(ring, episode).before, episode_at(ring, episode).after = last, sentinel
    episode_at(ring, last).after = episode_at(ring, sentinel).before = episode


@inline
def _after(ring: Record, episode: int) -> int:
    """The next in a list. Since it must link back, every walk comes round to its start."""
    following: int = episode_at(ring, episode).after
    expect(episode_at(ring, following).before == episode)
    return following


@inline
def _delist(ring: Record, episode: int) -> None:
    before, after = episode_at(ring, episode).before, _after(ring, episode)
    episode_at(ring, before).after, episode_at(ring, after).before = after, before


@helper
def finish(ring: Record, step_id: int, flags: int) -> None:
    """End the episode whose newest step this is."""
    state, step = as_state(ring.state), step_of(ring, step_id)
    side = side_at(ring, step.episode)
    remember(ring, IN_ROWS, address_of(step), HEADER)
    remember(ring, IN_SIDES, address_of(side), HEADER)
    state.ranks += 1
    step.flags |= LAST | flags
    side.rank = state.ranks
    _delist(ring, step.episode)
    enlist(ring, step.episode, FINISHED_LIST)
    state.finished += 1
    state.episode_changes += 1
    log_change(ring, ~step_id)


@helper
def unshare(ring: Record, step_id: int) -> None:
    """Give the step its own copy of its next_x, if it has been reading the next row's x."""
    step = step_of(ring, step_id)
    if step.side:
        return
    side = take(ring.side_cells)
    entry = address_of(side_at(ring, side))
    copy(entry + HEADER, row_of(ring, successor(ring, step_id)) + HEADER, ring.pair_bytes)
    for index in range(ring.pool_count):
        pool = frames.pool_at(ring, index)
        if pool.paired:
            frames.retain_stack(pool, entry + pool.offset)
    side_at(ring, side).rank = episode_at(ring, side).held = 0
    in_order()
    step.side = side
    in_order()


@helper
def drop(ring: Record, step_id: int) -> None:
    """Free what a step held, once it has left. The caller mends the tree above its leaf."""
    state, step = as_state(ring.state), step_of(ring, step_id)
    episode, side = episode_at(ring, step.episode), side_at(ring, step.episode)
    if side.rank and episode.held == episode.end - side.start + 1:
        state.episode_changes += 1
    episode.held -= 1
    if not episode.held:
        _delist(ring, step.episode)
        state.finished -= side.rank != 0
    for index in range(ring.pool_count):
        pool = frames.pool_at(ring, index)
        frames.release_stack(pool, address_of(step) + pool.offset)
        if step.side and pool.paired:
            frames.release_stack(pool, address_of(side_at(ring, step.side)) + pool.offset)
    if step.side:
        let_go(ring.side_cells, step.side)
    if ring.tree:
        tree.leaves(ring.tree)[slot_of(ring, step_id)] = 0.0
    state.live -= 1
    log_change(ring, step_id)


@helper
def take_out(ring: Record, step_id: int) -> None:
    """Remove a step from anywhere in the ring. No earlier step of its episode is held."""
    step, before = step_of(ring, step_id), predecessor(ring, step_id)
    if before >= 0:
        remember(ring, IN_ROWS, row_of(ring, before), HEADER)
        step_of(ring, before).next = 0
        log_change(ring, ~before)
    if step.next:
        after = step_of(ring, successor(ring, step_id))
        remember(ring, IN_ROWS, address_of(after), HEADER)
        after.previous = 0
    remember(ring, IN_ROWS, address_of(step), HEADER)
    step.flags &= ~LIVE
    commit(ring)
    drop(ring, step_id)
    if ring.tree:
        tree.mend_span(ring.tree, slot_of(ring, step_id), slot_of(ring, step_id))


@helper
def split_after(ring: Record, step_id: int) -> None:
    """Make a step and those before it in its episode an episode of their own, ending in a cut."""
    unshare(ring, step_id)
    step = step_of(ring, step_id)
    old, new = step.episode, step.side
    side_at(ring, new).first = side_at(ring, old).first
    side_at(ring, new).start = side_at(ring, old).start
    held, earlier = 0, step_id
    while earlier >= 0 and step_of(ring, earlier).episode == old:
        step_of(ring, earlier).episode = new
        held, earlier = held + 1, predecessor(ring, earlier)
    episode = episode_at(ring, new)
    episode.newest, episode.end, episode.held = step_id, step.position, held
    episode_at(ring, old).held -= held
    enlist(ring, new, OPEN_LIST)
    finish(ring, step_id, CUT)


@helper
def begin_at(ring: Record, step_id: int) -> None:
    """Make a step the first of its episode."""
    step = step_of(ring, step_id)
    side = side_at(ring, step.episode)
    remember(ring, IN_ROWS, address_of(step), HEADER)
    remember(ring, IN_SIDES, address_of(side), HEADER)
    step.flags |= FIRST
    side.first, side.start = step_id, step.position
    as_state(ring.state).episode_changes += 1


@helper
def _evict(ring: Record, episode: int) -> None:
    held, step_id = episode_at(ring, episode).held, episode_at(ring, episode).newest
    expect(held > 0 and is_live(ring, step_id))
    for _ in range(held - 1):
        step_id = predecessor(ring, step_id)
        expect(step_id >= 0)
    expect(step_of(ring, step_id).episode == episode)
    for _ in range(held):
        take_out(ring, step_id)
        step_id += step_of(ring, step_id).next


@helper
def _is_abandoned(ring: Record, episode: int) -> bool:
    kept = _after(ring, FINISHED_LIST)
    while kept != FINISHED_LIST and episode_at(ring, episode).newest < side_at(ring, kept).first:
        kept = _after(ring, kept)
    return bool(kept == FINISHED_LIST)


@helper
def settle(ring: Record) -> None:
    """Hold the ring to `max_episodes`, and move `oldest` up to a live step."""
    state = as_state(ring.state)
    if 0 < ring.max_episodes < state.finished:
        while state.finished > ring.max_episodes:
            _evict(ring, _after(ring, FINISHED_LIST))
        episode = _after(ring, OPEN_LIST)
        while episode != OPEN_LIST:
            following = _after(ring, episode)
            if _is_abandoned(ring, episode):
                _evict(ring, episode)
            episode = following
    while state.oldest < state.head and not step_of(ring, state.oldest).flags & LIVE:
        state.oldest += 1


@kernel
def list_whole(address: int, firsts: Array, lengths: Array) -> int:
    """List the episodes held from start to end, in order of finishing, and count them."""
    ring, count = checked_ring(address), 0
    state, index = as_state(ring.state), _after(ring, FINISHED_LIST)
    while index != FINISHED_LIST and count < len(firsts):
        episode, side = episode_at(ring, index), side_at(ring, index)
        if episode.held == episode.end - side.start + 1:
            expect(state.oldest <= side.first < state.head and 0 < episode.held <= state.live)
            firsts[count], lengths[count] = side.first, episode.held
            count += 1
        index = _after(ring, index)
    return count
