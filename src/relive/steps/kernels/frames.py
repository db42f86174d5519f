"""Pools of counted frames, which hold the fields that are large, stacked, compressed or text.

A row holds only the numbers of its frames. Frames never change, and are shared only where their
bytes are equal. They are packed into pages, and a page is reused once its last frame has gone.
"""

from relive._jit import helper, inline, kernel, long_kernel
from relive._tensors import Array
from relive.steps.kernels import codec, encoded, heap
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.cells import has_room, retain, take, users
from relive.steps.kernels.heap import frame_at
from relive.steps.kernels.memory import (
    address_of,
    copy,
    copy_small,
    int32s,
    int64s,
    prefetch,
    prefetch_span,
    same,
    uint8s,
)
from relive.steps.kernels.records import (
    FRAME_BYTES,
    POOL_BYTES,
    VALUE_BYTES,
    Record,
    as_cells,
    as_pool,
)

MAX_COST = 24
"""The longest chain of differences. Longer ones save little memory and slow every read."""

# A pool's scratch: the coder's table, one chain of frame numbers, then room for whole frames.
_CHAIN = codec.TABLE_BYTES
SCRATCH_BYTES = _CHAIN + 256


@inline
def pool_at(ring: Record, index: int) -> Record:
    return as_pool(ring.pools + index * POOL_BYTES)


@helper
def pools_have_room(ring: Record, steps: int) -> bool:
    for index in range(ring.pool_count):
        pool = pool_at(ring, index)
        if pool.encoded:  # Its room depends on the values, and has been made for them.
            continue
        frames = steps * pool.stack * (1 + pool.paired)
        pages = frames // (pool.page_bytes // pool.frame_bytes) + 1
        if not (has_room(pool.frame_cells, frames) and has_room(pool.page_cells, pages)):
            return False
    return True


@helper
def retain_stack(pool: Record, stack: int) -> None:
    for j in range(pool.stack):
        retain(pool.frame_cells, int32s(stack)[j])


@helper
def release_stack(pool: Record, stack: int) -> None:
    for j in range(pool.stack):
        heap.release(pool, int32s(stack)[j])


@inline
def forget(ring: Record) -> None:
    for index in range(ring.pool_count):
        pool_at(ring, index).known_count = 0


@inline
def _note(pool: Record, frame: int, address: int) -> None:
    """Note where a frame's bytes lie decoded, until the next `forget`."""
    if pool.known_count < 3 * pool.stack:
        int64s(pool.known)[2 * pool.known_count] = frame
        int64s(pool.known)[2 * pool.known_count + 1] = address
        pool.known_count += 1


@helper
def _whole(pool: Record, frame: int, spare: int) -> int:
    """The address of a frame's bytes. They are decoded into `spare` if they lie nowhere yet."""
    chain, depth, found = int32s(pool.scratch + _CHAIN), 0, 0
    heap_bytes = pool.page_count * pool.page_bytes
    while not found and (frame or not depth):
        entry = frame_at(pool, frame)
        expect(depth <= MAX_COST and 0 <= entry.size <= pool.frame_bytes)
        expect(0 <= entry.start <= heap_bytes - entry.size)
        for known in range(pool.known_count):
            if int64s(pool.known)[2 * known] == frame:
                found = int64s(pool.known)[2 * known + 1]
        if not found and entry.size == pool.frame_bytes:
            found = pool.heap + entry.start
        if not found:
            prefetch_span(pool.heap + entry.start, min(entry.size, 512))
            chain[depth], depth, frame = frame, depth + 1, entry.base
    if not depth:
        return found
    if found:
        copy(spare, found, pool.frame_bytes)
    for link in range(depth - 1, -1, -1):
        entry = frame_at(pool, chain[link])
        codec.apply(pool.heap + entry.start, entry.size, spare, pool.frame_bytes)
    return spare


@helper
def _holds(pool: Record, frame: int, source: int) -> bool:
    if not same(_whole(pool, frame, pool.scratch + SCRATCH_BYTES), source, pool.frame_bytes):
        return False
    _note(pool, frame, source)
    return True


@helper
def stack_holds(pool: Record, stack: int, source: int) -> bool:
    """Whether the frames numbered at `stack` have the bytes at `source`."""
    for j in range(pool.stack):
        if pool.encoded:
            equal = encoded.holds(pool, int32s(stack)[j], source + j * VALUE_BYTES)
        else:
            equal = _holds(pool, int32s(stack)[j], source + j * pool.frame_bytes)
        if not equal:
            return False
    return True


@helper
def _find(pool: Record, stack: int, count: int, source: int, fingerprint: int) -> int:
    for j in range(count):
        frame: int = int32s(stack)[j]
        if frame_at(pool, frame).hash == fingerprint and _holds(pool, frame, source):
            return frame
    return 0


@helper
def _add(pool: Record, source: int, fingerprint: int, base: int) -> int:
    size, cost, data = pool.frame_bytes, 0, source
    if base and frame_at(pool, base).cost >= MAX_COST:
        base = 0
    if pool.compress:
        spare = pool.scratch + SCRATCH_BYTES
        code = spare + pool.frame_bytes
        base_bytes = _whole(pool, base, spare) if base else 0
        size = codec.encode(source, base_bytes, size, code, pool.scratch)
        data = code if size < pool.frame_bytes else source
    if size == pool.frame_bytes:
        base = 0
    if base:
        cost = min(frame_at(pool, base).cost + 1 + 8 * size // pool.frame_bytes, MAX_COST)
        retain(pool.frame_cells, base)
    frame = take(pool.frame_cells)
    entry = frame_at(pool, frame)
    entry.start = heap.place(pool, max(size, 1))
    entry.size, entry.base, entry.cost, entry.hash = size, base, cost, fingerprint
    copy(pool.heap + entry.start, data, size)
    _note(pool, frame, source)
    return frame


@helper
def store_stack(pool: Record, stack: int, source: int, near: int) -> None:
    """Write the numbers of the frames at `source` to `stack`, sharing those that `near` has too."""
    for j in range(pool.stack):
        if pool.encoded:
            int32s(stack)[j] = encoded.store(pool, source + j * VALUE_BYTES)
            continue
        frame_source = source + j * pool.frame_bytes
        fingerprint = codec.fingerprint(frame_source, pool.frame_bytes)
        frame = _find(pool, near, pool.stack if near else 0, frame_source, fingerprint)
        if not frame:
            frame = _find(pool, stack, j, frame_source, fingerprint)
        if frame:
            retain(pool.frame_cells, frame)
        else:
            base = int32s(near)[j] if near else int32s(stack)[j - 1] if j else 0
            frame = _add(pool, frame_source, fingerprint, base)
        int32s(stack)[j] = frame


@helper
def _interleave(pool: Record, frames: int, target: int) -> None:
    """Lay whole frames, which lie one after another, along the stack's own axis."""
    size, stack, inner = pool.frame_bytes, pool.stack, pool.inner
    if stack == 4 and inner == 1:
        source, pixels = uint8s(frames), int32s(target)
        for i in range(size):
            low = source[i] | source[size + i] << 8
            pixels[i] = low | source[2 * size + i] << 16 | source[3 * size + i] << 24
        return
    for j in range(stack):
        for i in range(pool.outer):
            copy_small(target + (i * stack + j) * inner, frames + j * size + i * inner, inner)


@helper
def _read_stack(pool: Record, stack: int, target: int, spare: int) -> None:
    if not int32s(stack)[0]:
        for i in range(pool.stack * pool.frame_bytes):
            uint8s(target)[i] = 0
        return
    frames = target if pool.outer == 1 else spare
    for j in range(pool.stack):
        frame, place = int32s(stack)[j], frames + j * pool.frame_bytes
        source = _whole(pool, frame, place)
        if source != place:
            copy(place, source, pool.frame_bytes)
        _note(pool, frame, place)
    if pool.outer != 1:
        _interleave(pool, frames, target)


@long_kernel
def read_stacks(address: int, numbers: Array, out: Array, others: Array, other_out: Array) -> None:
    """Fill `out` with the values whose frames have these `numbers`, or with zeros for 0.

    Unless `others` is empty, do the same for it and `other_out`. A step's x and next_x go together
    because they share most of their frames.
    """
    pool = as_pool(address)
    value_bytes, spare = pool.stack * pool.frame_bytes, pool.scratch + SCRATCH_BYTES
    for frame in numbers:
        prefetch(pool.frames + frame * FRAME_BYTES)
    for i in range(len(numbers) // pool.stack):
        pool.known_count, stack, value = 0, 4 * i * pool.stack, i * value_bytes
        _read_stack(pool, address_of(numbers) + stack, address_of(out) + value, spare)
        if len(others):
            target = address_of(other_out) + value
            _read_stack(pool, address_of(others) + stack, target, spare + value_bytes)


@kernel
def store_values(address: int, values: Array, numbers: Array) -> None:
    """Store each row of bytes in a pool that has room, and put its frames' numbers in `numbers`."""
    pool = as_pool(address)
    for i in range(len(values)):
        pool.known_count = 0
        store_stack(pool, address_of(numbers[i]), address_of(values[i]), 0)


@kernel
def count_damaged(address: int) -> int:
    """How many frames no longer decode to bytes with their hash."""
    pool, damaged = as_pool(address), 0
    pool.known_count = 0
    for frame in range(1, as_cells(pool.frame_cells).top + 1):
        if users(pool.frame_cells)[frame] > 0:
            whole = _whole(pool, frame, pool.scratch + SCRATCH_BYTES)
            damaged += codec.fingerprint(whole, pool.frame_bytes) != frame_at(pool, frame).hash
    return damaged
