"""The texts and JPEG files in a ring's pools: their bytes, and room for more."""

import mmap
from collections.abc import Iterable

import numpy as np

from relive._tensors import Array
from relive.errors import FormatError
from relive.steps.kernels.bounds import check_counters
from relive.steps.kernels.encoded import LATER_PIECE
from relive.steps.kernels.records import FRAME
from relive.steps.state.arrays import Span, advise
from relive.steps.state.ring import Ring
from relive.steps.values.encoding import fingerprint, rooms_of


def read(ring: Ring, pool: int, numbers: Iterable[int]) -> list[bytes]:
    """The bytes of these values, each checked against its hash. The caller holds the lock."""
    frames, heap = ring.frames(pool), ring.arrays[f"heap-{pool}"]
    chains = [_chain(frames, number) for number in numbers]
    if ring.is_mapped and hasattr(mmap, "MADV_WILLNEED"):
        # Asked for exactly, and all at once. On a fault the system would read far around each.
        advise(heap, mmap.MADV_WILLNEED, (span for _, spans in chains for span in spans))
    data, values = heap.data, []
    for hashed, spans in chains:
        values.append(b"".join([data[start:stop] for start, stop in spans]))
        if fingerprint(values[-1]) != hashed:
            raise _damaged()
    return values


def _chain(frames: Array, number: int) -> tuple[int, list[Span]]:
    """A value's hash, and where its pieces lie, with those that touch joined."""
    spans, first, cost_before = list[Span](), number, 2**31
    while number or not spans:
        if not 0 < number < len(frames):
            raise _damaged()
        start, size, number, cost, _ = frames.item(number)
        if not 0 <= cost < cost_before:
            raise _damaged()
        touches, cost_before = spans and spans[-1][1] == start, cost
        spans.append((spans.pop()[0] if touches else start, start + size))
    return frames.item(first)[-1], spans


def _damaged() -> FormatError:
    return FormatError(
        "The buffer is damaged: a text or a JPEG frame in it has changed since it was written. "
        "Load a snapshot."
    )


def count_damaged(ring: Ring, pool: int) -> int:
    held = np.flatnonzero(ring.pool_cells[pool][0].in_use())
    damaged = 0
    for number in held[ring.frames(pool)["hash"][held] != LATER_PIECE].tolist():
        try:
            read(ring, pool, [number])
        except FormatError:
            damaged += 1
    return damaged


def sizes_for(ring: Ring, block: bytes) -> dict[str, int]:
    """New sizes for the arrays that may be too small for the encoded values in a block."""
    check_counters(ring.address)
    sizes = {}
    for index, room in enumerate(rooms_of(block, ring.layout)):
        pool, (frames, pages) = ring.layout.pools[index], ring.pool_cells[index]
        if not room.frames:
            continue
        # However many steps a block has, the ring holds no more than its capacity.
        most = room.largest * ring.slots * pool.stack * (1 + pool.paired)
        most = room.frames if ring.settings.capacity is None else min(room.frames, most)
        if (count := frames.size_for(most)) > frames.size:
            sizes[f"frames-{index}"] = count * FRAME.itemsize
        # A file grows without a copy, and its spare room takes real disk.
        spare = 1 / 32 if ring.is_mapped else 1 / 2
        if (count := pages.size_for(min(room.pages, most), spare)) > pages.size:
            sizes[f"heap-{index}"] = (count - 1) * pool.page_bytes
    return sizes


def piece_count(value: bytes, page_bytes: int) -> int:
    return max(-(-len(value) // page_bytes), 1)


def start_pool(ring: Ring, pool: int, value: bytes) -> None:
    """Make `value` the value number 1 of an empty pool, which has a page for each piece."""
    page_bytes, frames = ring.layout.pools[pool].page_bytes, ring.frames(pool)
    ring.arrays[f"heap-{pool}"][: len(value)] = np.frombuffer(value, np.uint8)
    count = piece_count(value, page_bytes)
    for piece in range(1, count + 1):
        start, later = (piece - 1) * page_bytes, count - piece
        size = min(len(value) - start, page_bytes)
        frames[piece] = start, size, later and piece + 1, later, LATER_PIECE
    frames["hash"][1] = fingerprint(value)
