"""Walking along streams, by the links between their steps."""

from relive._jit import helper, kernel
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.records import LAST, Integers, Record, as_state
from relive.steps.kernels.rows import (
    episode_of,
    is_live,
    predecessor,
    prefetch_row,
    row_of,
    side_at,
    step_of,
    successor,
)

_ROWS_ON_THEIR_WAY = 16


@kernel
def follow(address: int, ids: Integers, cross: bool) -> int:
    """Fill each row of `ids` with the steps after its first, or -1, and count the real ones."""
    ring, (windows, length) = checked_ring(address), ids.shape
    head, real, ahead = as_state(ring.state).head, windows, 2 + _ROWS_ON_THEIR_WAY // windows
    for time in range(1, length):  # All windows move together, so misses overlap.
        for window in range(windows):
            step_id, ids[window, time] = ids[window, time - 1], -1
            if step_id < 0:
                continue
            step = step_of(ring, step_id)
            if step.next != 0 and (cross or not step.flags & LAST):
                ids[window, time], real = successor(ring, step_id), real + 1
                # Streams usually take turns in a fixed order.
                prefetch_row(ring, row_of(ring, min(step_id + ahead * step.next, head)))
    return real  # type: ignore[no-any-return]


@helper
def _within_episode(ring: Record, step_id: int, position: int) -> int:
    """The step at `position` in the same episode, which holds it."""
    step = step_of(ring, step_id)
    distance = position - step.position
    guess = step_id + distance * (step.next if distance > 0 else step.previous)
    if is_live(ring, guess):
        guessed = step_of(ring, guess)
        if guessed.episode == step.episode and guessed.position == position:
            return guess  # type: ignore[no-any-return]
    for _ in range(distance):
        step_id = successor(ring, step_id)
    for _ in range(-distance):
        step_id = predecessor(ring, step_id)
        expect(step_id >= 0)
    return step_id


@helper
def _seek(ring: Record, step_id: int, position: int, cross: bool) -> int:
    """The step at `position` in the same episode or, with `cross`, the same stream. Else -1."""
    while step_id >= 0:
        step = step_of(ring, step_id)
        episode, side = episode_of(ring, step), side_at(ring, step.episode)
        if episode.end - episode.held < position <= episode.end:
            return _within_episode(ring, step_id, position)
        if cross and position > episode.end and step_of(ring, episode.newest).next:
            step_id = successor(ring, episode.newest)
            expect(step.position < step_of(ring, step_id).position <= position)
        elif cross and position < side.start == episode.end - episode.held + 1:
            step_id = predecessor(ring, side.first)
            expect(step_id < 0 or position <= step_of(ring, step_id).position < step.position)
        else:
            break
    return -1


@kernel
def shift(address: int, ids: Integers, offsets: Integers, cross: bool) -> bool:
    """Move each id by its offset, or to -1 if there is no such step. False if one has left."""
    ring, origin, cursor = checked_ring(address), -1, -1
    for i in range(len(ids)):
        if ids[i] == -1:
            continue
        if not is_live(ring, ids[i]):
            return False
        if ids[i] != origin:
            origin = cursor = ids[i]
        ids[i] = -1
        if -ring.slots < offsets[i] < ring.slots:
            ids[i] = _seek(ring, cursor, step_of(ring, origin).position + offsets[i], cross)
        if ids[i] >= 0:
            cursor = ids[i]
    return True


@kernel
def locate(address: int, ids: Integers, out: Integers) -> bool:
    """Fill the rows of `out` with each step's first id, index, and steps held after and before."""
    ring = checked_ring(address)
    for i in range(len(ids)):
        if ids[i] == -1:
            out[0, i] = out[1, i] = out[2, i] = out[3, i] = -1
            continue
        if not is_live(ring, ids[i]):
            return False
        step = step_of(ring, ids[i])
        episode, side = episode_of(ring, step), side_at(ring, step.episode)
        out[0, i], out[1, i] = side.first, step.position - side.start
        out[2, i] = episode.end - step.position
        out[3, i] = episode.held - 1 - out[2, i]
    return True
