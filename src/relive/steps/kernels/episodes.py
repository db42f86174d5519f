"""Ending episodes, and taking steps out of them."""

from relive._jit import helper, inline, kernel
from relive.steps.kernels import frames, tree
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.cells import let_go, take
from relive.steps.kernels.memory import address_of, copy, in_order
from relive.steps.kernels.records import (
    CUT,
    EPISODE_BYTES,
    FINISHED_LIST,
    FIRST,
    HEADER,
    LAST,
    LIVE,
    OPEN_LIST,
    Integers,
    Record,
    as_episode,
    as_state,
    as_step,
)
from relive.steps.kernels.rows import (
    IN_ROWS,
    IN_SIDES,
    commit,
    episode_at,
    is_live,
    log_change,
    log_changes,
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
def move_to_back(ring: Record, episode: int, sentinel: int) -> None:
    _delist(ring, episode)
    enlist(ring, episode, sentinel)


@helper
def begin(ring: Record, step_id: int, position: int) -> int:
    """A new open episode that holds no step yet. Returns its side entry."""
    entry = take(ring.side_cells)
    side = side_at(ring, entry)
    side.first, side.start, side.rank, episode_at(ring, entry).held = step_id, position, 0, 0
    enlist(ring, entry, OPEN_LIST)
    return entry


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
    move_to_back(ring, step.episode, FINISHED_LIST)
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
def _release(ring: Record, step: Record) -> None:
    """Free the frames and the side entry of a step that has left, and an episode it has emptied."""
    state, finished = as_state(ring.state), side_at(ring, step.episode).rank != 0
    state.episode_changes += finished and step.flags & FIRST != 0
    if not episode_at(ring, step.episode).held:
        _delist(ring, step.episode)
        state.finished -= finished
    for index in range(ring.pool_count):
        pool = frames.pool_at(ring, index)
        frames.release_stack(pool, address_of(step) + pool.offset)
        if step.side and pool.paired:
            frames.release_stack(pool, address_of(side_at(ring, step.side)) + pool.offset)
    if step.side:
        let_go(ring.side_cells, step.side)


@helper
def drop(ring: Record, start: int, stop: int, which: int) -> None:
    """Free what these ids held, now that they have left, if their flag LIVE equals `which`.

    An evicted step still has that flag, and a removed one has just lost it. The caller mends
    the tree above their leaves.
    """
    state, slot, slots = as_state(ring.state), slot_of(ring, start), ring.slots
    rows, stride, first_episode, side_count = (
        ring.rows,
        ring.row_bytes,
        ring.episodes,
        ring.side_count,
    )
    dropped = 0
    for _ in range(start, stop):
        step = as_step(rows + slot * stride)
        if step.flags & LIVE == which:
            expect(0 < step.episode < side_count)
            episode = as_episode(first_episode + step.episode * EPISODE_BYTES)
            episode.held -= 1
            if step.side or step.flags & FIRST or not episode.held or ring.pool_count:
                _release(ring, step)
            if ring.tree:
                tree.leaves(ring.tree)[slot] = 0.0
            dropped += 1
        slot = slot + 1 if slot + 1 < slots else 0
    state.live -= dropped
    log_changes(ring, start, 1, stop - start)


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
    drop(ring, step_id, step_id + 1, 0)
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
def _limit_episodes(ring: Record) -> None:
    while as_state(ring.state).finished > ring.max_episodes:
        _evict(ring, _after(ring, FINISHED_LIST))
    # Open episodes are listed in order of their newest steps, so the abandoned ones come first.
    while _after(ring, OPEN_LIST) != OPEN_LIST and _is_abandoned(ring, _after(ring, OPEN_LIST)):
        _evict(ring, _after(ring, OPEN_LIST))


@inline
def settle(ring: Record) -> None:
    """Hold the ring to `max_episodes`, and move `oldest` up to a live step."""
    state = as_state(ring.state)
    if 0 < ring.max_episodes < state.finished:
        _limit_episodes(ring)
    while state.oldest < state.head and not step_of(ring, state.oldest).flags & LIVE:
        state.oldest += 1


@kernel
def list_whole(address: int, firsts: Integers, lengths: Integers) -> int:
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
