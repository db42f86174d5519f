"""Giving back the memory of rows whose steps have left, while older steps are still held.

A step's row follows from its id. So under `max_episodes` alone, one long episode makes the ring
span every id since its start, though nearly all of those have left. A row of zeros is not live, and
so the system may have such pages back.
"""

import ctypes
import mmap
import sys
from typing import NamedTuple

import numpy as np

from relive._tensors import Array
from relive.steps.state.arrays import address

IS_POSSIBLE = sys.platform == "linux"
FEWEST_STEPS_BETWEEN = 4096


class Sweep(NamedTuple):
    """What the last sweep found: the head, the live ids, and how many rows it left in memory."""

    head: int = 0
    ids: Array = np.empty(0, np.int64)
    rows: int = 0


def keep_only(rows: Array, slots: Array) -> int:
    """Give back every page that holds none of these rows. Returns how many rows' worth remain."""
    start, width = address(rows), rows.shape[1]
    kept = start + np.sort(slots) * width
    lows = -(-np.append(start, kept + width) // mmap.PAGESIZE) * mmap.PAGESIZE
    highs = np.append(kept, start + rows.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    # With huge pages, the system would back two megabytes for the sake of one row.
    _advise(int(lows[0]), int(highs[-1]), mmap.MADV_NOHUGEPAGE)
    gaps = np.stack([lows, highs], 1)[lows < highs].tolist()
    freed = sum(high - low for low, high in gaps if _advise(low, high, mmap.MADV_DONTNEED))
    return int(len(rows) - freed // width)


def _advise(low: int, high: int, advice: int) -> bool:
    return low < high and not _madvise(ctypes.c_void_p(low), ctypes.c_size_t(high - low), advice)


if IS_POSSIBLE:
    _madvise = ctypes.CDLL(None).madvise
