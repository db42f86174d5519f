"""Sharing large copies among threads, for which NumPy releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

THREADS = min(4, os.cpu_count() or 1)
LEAST_BYTES = 4 << 20
"""Below this, starting the threads costs more than they save."""


def in_shares(work: Callable[[slice], object], count: int, nbytes: int) -> None:
    """Call `work` with slices that together cover `count` items, of `nbytes` in all."""
    if nbytes < LEAST_BYTES or THREADS == 1:
        work(slice(0, count))
        return
    edges = [count * share // THREADS for share in range(THREADS + 1)]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, (slice(start, stop) for start, stop in pairwise(edges))))
