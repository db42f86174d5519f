"""A pool's table of frames, and the heap of pages that their bytes lie in."""

from relive._jit import helper, inline
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.cells import let_go, retain, take
from relive.steps.kernels.records import FRAME_BYTES, Record, as_cells, as_frame


@inline
def frame_at(pool: Record, frame: int) -> Record:
    expect(0 < frame < pool.frame_count)
    return as_frame(pool.frames + frame * FRAME_BYTES)


@helper
def place(pool: Record, size: int) -> int:
    """The start of `size` free bytes in the heap. The open page counts as its own user."""
    pages = as_cells(pool.page_cells)
    if not (pages.open and 0 <= pages.fill <= pool.page_bytes - size):
        if pages.open:
            let_go(pool.page_cells, pages.open)
        pages.open, pages.fill = take(pool.page_cells), 0
    retain(pool.page_cells, pages.open)
    start: int = (pages.open - 1) * pool.page_bytes + pages.fill
    pages.fill += size
    return start


@inline
def release(pool: Record, frame: int) -> None:
    """Count one user less. A frame that has none lets go of its page and of its base."""
    while frame and let_go(pool.frame_cells, frame):
        let_go(pool.page_cells, frame_at(pool, frame).start // pool.page_bytes + 1)
        frame = frame_at(pool, frame).base
