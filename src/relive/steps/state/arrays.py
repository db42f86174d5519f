"""Plain memory: allocating it, and the small structures that kernels keep in it."""

import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from relive._tensors import Array
from relive.errors import CapacityError
from relive.steps.kernels.memory import CACHE_LINE
from relive.steps.kernels.records import CELLS, TREE

Span = tuple[int, int]

_SPARE = 0.5
_SHRINK = (
    "Lower the capacity, keep images with Field(stack_axis=..., compress=True), "
    "or keep the buffer on disk with path=."
)


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def zeros(nbytes: int) -> Array:
    """Bytes aligned to a cache line. The system backs them with memory as they are written."""
    try:
        block = np.zeros(nbytes + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError, OverflowError) as error:
        raise CapacityError(
            f"The buffer needs {nbytes:,} bytes of memory, which the system refused. {_SHRINK}"
        ) from error
    start = -address(block) % CACHE_LINE
    return block[start : start + nbytes]


def check_fits(nbytes: int, what: str = "The buffer", remedy: str = _SHRINK) -> None:
    """Refuse now what would otherwise end the process later, as it fills."""
    with suppress(AttributeError, ValueError, OSError):  # Not every system tells its memory.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if 0 < memory < nbytes:
            raise CapacityError(
                f"{what} needs {nbytes:,} bytes of memory, and this machine has {memory:,}. "
                + remedy
            )


def copy_spans(target: Array, source: Array, spans: Iterable[Span]) -> Array:
    for start, stop in spans:
        target[start:stop] = source[start:stop]
    return target


def advise(array: Array, advice: int, spans: Iterable[Span]) -> None:
    """Tell the system how these bytes of a mapped file will be used."""
    owner: Any = array
    while not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    for start, stop in spans:
        if 0 <= start < stop <= len(array):
            first = start - start % mmap.PAGESIZE
            owner.madvise(advice, first, stop - first)


def runs(marks: Array, unit: int) -> list[Span]:
    """The runs of True in `marks`, each mark being `unit` bytes wide."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)) * unit
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def record(dtype: np.dtype[Any], tail: Array | None = None, /, **values: Any) -> Array:
    """A one-record array of `dtype`. The bytes of `tail` follow it in memory."""
    block = np.zeros(dtype.itemsize + (0 if tail is None else tail.nbytes), np.uint8)
    if tail is not None:
        block[dtype.itemsize :] = tail.reshape(-1).view(np.uint8)
    head = block[: dtype.itemsize].view(dtype)
    for name, value in values.items():
        head[name] = value
    return head


class Cells:
    """Python's view of a `CELLS` record and the counts after it."""

    @staticmethod
    def nbytes(size: int) -> int:
        return CELLS.itemsize + 4 * size

    def __init__(self, block: Array, size: int) -> None:
        self.address = address(block)
        self.head = block[: CELLS.itemsize].view(CELLS)[0]
        self.users = block[CELLS.itemsize : self.nbytes(size)].view(np.int32)
        self.head["size"] = self.size = size

    @property
    def top(self) -> int:
        return int(self.head["top"])

    def in_use(self) -> Array:
        """A bool for each cell up to the highest that has been given out."""
        return self.users[: self.top + 1] > 0

    def size_for(self, wanted: int, spare: float = _SPARE) -> int:
        """A size that leaves room for `wanted` more cells: this one, or one `spare` above it."""
        needed = int(self.head["taken"]) + wanted + 1
        return self.size if needed <= self.size else max(needed, int(self.size * (1 + spare)))

    @property
    def size_in_use(self) -> int:
        """The size that growing to the highest cell given out might have reached."""
        return min(self.size, int((self.top + 2) * (1 + _SPARE)))

    def chain_free(self) -> None:
        """After the users have been counted from zeros, list the cells that have none."""
        taken = np.flatnonzero(self.users)
        top = int(taken[-1]) if len(taken) else 0
        free = np.flatnonzero(self.users[1 : top + 1] == 0) + 1
        self.users[free[:-1]] = -free[1:]
        self.head["top"], self.head["taken"] = top, len(taken)
        self.head["free"] = free[0] if len(free) else 0


def tree_levels(slots: int) -> list[int]:
    """Where each level of a sum tree starts, in nodes, and then where the last one ends."""
    starts, width = [0], max(slots, 2)
    while width > 1:
        width = -(-width // 8)
        starts.append(starts[-1] + 8 * width)
    return [*starts, starts[-1] + 8]


def tree_bytes(slots: int) -> int:
    return 8 * tree_levels(slots)[-1]


def tree_record(nodes: Array, slots: int) -> Array:
    starts = tree_levels(slots)
    return record(TREE, np.array(starts, np.int64), nodes=address(nodes), levels=len(starts) - 1)
