"""Finding a ring's rows, and the two records that every change to them leaves."""

from relive._jit import helper, inline
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.memory import copy_small, in_order, int64s, prefetch_span
from relive.steps.kernels.records import (
    EPISODE_BYTES,
    LIVE,
    OPEN_LIST,
    Record,
    as_episode,
    as_side,
    as_state,
    as_step,
)

JOURNAL_ENTRIES = 8
IN_STATE, IN_ROWS, IN_SIDES = 0, 1, 2


@inline
def slot_of(ring: Record, step_id: int) -> int:
    """`step_id % slots`, for an id in the ring. `lap` is the newest id at slot 0."""
    in_lap = step_id - as_state(ring.state).lap
    slot: int = in_lap + (ring.slots & (in_lap >> 63))
    expect(0 <= slot < ring.slots)
    return slot


@inline
def id_at(ring: Record, slot: int) -> int:
    state = as_state(ring.state)
    step_id: int = state.lap + slot
    return step_id - ring.slots * (step_id >= state.head)  # type: ignore[no-any-return]


@inline
def row_of(ring: Record, step_id: int) -> int:
    return ring.rows + slot_of(ring, step_id) * ring.row_bytes  # type: ignore[no-any-return]


@inline
def prefetch_row(ring: Record, row: int) -> None:
    """Ask for a row ahead of its use, or for the start of a long one."""
    prefetch_span(row, min(ring.row_bytes, 256))


@inline
def step_of(ring: Record, step_id: int) -> Record:
    return as_step(row_of(ring, step_id))


@inline
def side_at(ring: Record, side: int) -> Record:
    expect(0 <= side < ring.side_count)
    return as_side(ring.sides + side * ring.side_bytes)


@inline
def episode_at(ring: Record, side: int) -> Record:
    expect(OPEN_LIST <= side < ring.side_count)
    return as_episode(ring.episodes + side * EPISODE_BYTES)


@inline
def episode_of(ring: Record, step: Record) -> Record:
    """The episode of a live step."""
    episode = episode_at(ring, step.episode)
    expect(0 <= episode.end - step.position < episode.held <= ring.slots)
    return episode


@helper
def is_live(ring: Record, step_id: int) -> bool:
    state = as_state(ring.state)
    return bool(state.oldest <= step_id < state.head and step_of(ring, step_id).flags & LIVE != 0)


@inline
def predecessor(ring: Record, step_id: int) -> int:
    """The step before in the same stream, or -1 if it is not held."""
    distance: int = step_of(ring, step_id).previous
    if not distance or step_id - distance < as_state(ring.state).oldest:
        return -1
    expect(distance > 0 and step_of(ring, step_id - distance).next == distance)
    return step_id - distance


@inline
def successor(ring: Record, step_id: int) -> int:
    """The step after in the same stream, which the caller knows to be there."""
    distance: int = step_of(ring, step_id).next
    expect(0 < distance < as_state(ring.state).head - step_id)
    expect(step_of(ring, step_id + distance).previous == distance)
    return step_id + distance


@helper
def log_change(ring: Record, entry: int) -> None:
    """Tell the indexes to look again at an id or, given `~id`, at the steps leading up to it."""
    state = as_state(ring.state)
    int64s(ring.log)[state.changes & (ring.log_size - 1)] = entry
    state.changes += 1


@inline
def log_changes(ring: Record, first: int, step: int, count: int) -> None:
    """`log_change` for `count` entries that are `step` apart."""
    state = as_state(ring.state)
    place = state.changes & (ring.log_size - 1)
    state.changes += count
    while count > 0:  # In adjacent pieces: an index that wraps would compile to a slow scatter.
        piece, size = int64s(ring.log + 8 * place), min(count, ring.log_size - place)
        for i in range(size):
            piece[i] = first + i * step
        first, count, place = first + size * step, count - size, 0


@helper
def remember(ring: Record, array: int, address: int, size: int) -> None:
    """Copy bytes to the journal before they change, so that a crash before `commit` undoes it."""
    if not ring.journal:
        return
    count = int64s(ring.journal)
    expect(0 <= count[0] < JOURNAL_ENTRIES)
    entry = ring.journal + 8 + count[0] * (24 + ring.row_bytes)
    base = ring.state if array == IN_STATE else ring.rows if array == IN_ROWS else ring.sides
    int64s(entry)[0], int64s(entry)[1], int64s(entry)[2] = array, address - base, size
    copy_small(entry + 24, address, size)
    in_order()
    count[0] += 1
    in_order()


@inline
def commit(ring: Record) -> None:
    if ring.journal:
        in_order()
        int64s(ring.journal)[0] = 0
        in_order()


@inline
def set_dirty(ring: Record, dirty: int) -> None:
    """While this is set, derived state may be stale: whoever finds it so must rebuild."""
    in_order()
    as_state(ring.state).dirty = dirty
    in_order()
