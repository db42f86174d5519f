"""Values of any size in a pool: texts and JPEG files, which arrive encoded.

A value is a chain of frames, its pieces, each of which fills what is left of a page. So it is
counted, freed and saved like any other frame. Equal values are found through the pool's `lookup`,
a derived hash table, and kept once.
"""

from relive._jit import helper, inline
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.cells import retain, take, users
from relive.steps.kernels.heap import frame_at, place
from relive.steps.kernels.memory import copy, int32s, int64s, same
from relive.steps.kernels.records import Record, as_cells, as_value

LATER_PIECE = -1
"""The hash of every piece but a value's first."""

# A lookup starts with the frame count that it was built for, and how many of its slots are filled.
LOOKUP_HEADER = 16


@helper
def holds(pool: Record, frame: int, source: int) -> bool:
    """Whether the value that starts with `frame` is the one described at `source`."""
    value = as_value(source)
    if frame_at(pool, frame).hash != value.hash:
        return False
    done = 0
    while frame:
        piece = frame_at(pool, frame)
        expect(0 <= piece.start <= pool.page_count * pool.page_bytes - piece.size)
        expect(piece.size > 0 or piece.size == piece.base == 0)
        if done + piece.size > value.size:
            return False
        if not same(pool.heap + piece.start, source + value.offset + done, piece.size):
            return False
        done, frame = done + piece.size, piece.base
    return bool(done == value.size)


@inline
def _is_value(pool: Record, frame: int) -> bool:
    taken = 0 < frame < pool.frame_count and users(pool.frame_cells)[frame] > 0
    return bool(taken and frame_at(pool, frame).hash != LATER_PIECE)


@helper
def _search(pool: Record, fingerprint: int, source: int) -> int:
    """The slot of the value at `source`, or else the empty one where it belongs."""
    slots, count = int32s(pool.lookup + LOOKUP_HEADER), 2 * pool.frame_count
    slot: int = fingerprint % count
    for _ in range(count):
        frame = slots[slot]
        if not frame or (source and _is_value(pool, frame) and holds(pool, frame, source)):
            return slot
        slot = (slot + 1) % count
    expect(False)
    return 0


@helper
def _renew_lookup(pool: Record) -> None:
    """Values that leave keep their slots, so the table is built again before it gets crowded."""
    header, slots = int64s(pool.lookup), int32s(pool.lookup + LOOKUP_HEADER)
    if header[0] == pool.frame_count and 2 * header[1] < 3 * pool.frame_count:
        return
    header[0], header[1] = pool.frame_count, 0
    for slot in range(2 * pool.frame_count):
        slots[slot] = 0
    for frame in range(1, as_cells(pool.frame_cells).top + 1):
        if _is_value(pool, frame):
            slots[_search(pool, frame_at(pool, frame).hash, 0)] = frame
            header[1] += 1


@helper
def _add(pool: Record, source: int) -> int:
    value, pages = as_value(source), as_cells(pool.page_cells)
    data, left = source + value.offset, value.size
    room = pool.page_bytes - pages.fill if pages.open else 0
    size = min(left, room if 0 < room <= pool.page_bytes else pool.page_bytes)
    first = frame = take(pool.frame_cells)
    while frame:
        piece = frame_at(pool, frame)
        piece.start, piece.size = place(pool, max(size, 1)), size
        copy(pool.heap + piece.start, data, size)
        data, left = data + size, left - size
        piece.hash = value.hash if frame == first else LATER_PIECE
        piece.cost = -(-left // pool.page_bytes)
        piece.base = frame = take(pool.frame_cells) if left else 0
        size = min(left, pool.page_bytes)
    return first


@helper
def store(pool: Record, source: int) -> int:
    """The first frame of the value described at `source`, which has one more user."""
    _renew_lookup(pool)
    slots, slot = int32s(pool.lookup + LOOKUP_HEADER), _search(pool, as_value(source).hash, source)
    if slots[slot]:
        retain(pool.frame_cells, slots[slot])
    else:
        slots[slot] = _add(pool, source)
        int64s(pool.lookup)[1] += 1
    return slots[slot]  # type: ignore[no-any-return]
