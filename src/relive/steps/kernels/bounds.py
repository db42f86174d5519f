"""Refusing damaged indexes.

A mapped buffer's files can change under it, so a kernel checks each stored index as it follows it,
against sizes that only this process holds. A write that stops leaves the ring dirty, as a killed
one does, and the next call undoes its half-written step.
"""

from relive._jit import helper, inline, kernel
from relive.errors import FormatError
from relive.steps.kernels.records import POOL_BYTES, Record, as_cells, as_pool, as_ring, as_state

DAMAGED = (
    "The buffer is damaged: a link or a count in it is not what relive stored. Opening its folder "
    "again mends what can be derived, and else names the step. If it does, load a snapshot."
)


@inline
def expect(sound: bool) -> None:
    if not sound:
        raise FormatError(DAMAGED)


@helper
def _check_cells(address: int, size: int) -> None:
    cells = as_cells(address)
    expect(cells.size == size and 0 <= cells.taken <= cells.top < size)
    expect(0 <= cells.open <= cells.top)


@helper
def checked_ring(address: int) -> Record:
    """The ring at `address`, whose counters can now be trusted."""
    ring = as_ring(address)
    state = as_state(ring.state)
    expect(0 <= state.oldest <= state.head and state.head - state.lap == state.head % ring.slots)
    expect(0 <= state.finished <= state.live <= state.head - state.oldest < ring.slots)
    _check_cells(ring.side_cells, ring.side_count)
    for index in range(ring.pool_count):
        pool = as_pool(ring.pools + index * POOL_BYTES)
        _check_cells(pool.frame_cells, pool.frame_count)
        _check_cells(pool.page_cells, pool.page_count + 1)
    return ring


@kernel
def check_counters(address: int) -> None:
    """For Python code that is about to size or slice an array by the ring's counters."""
    checked_ring(address)
