"""The device's part in each change to a buffer with `device=`.

A kernel changes the ring, and then the tables follow. `Handle.completing` sees to it that they do,
even after an interrupt, so each function that it is given can run twice, or before the kernel.
"""

import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from relive._tensors import Array
from relive.steps.kernels.device import newest_sides, own_sides
from relive.steps.kernels.records import LIVE, NEXT
from relive.steps.state.handle import Handle
from relive.steps.values.layout import Layout
from relive.steps.values.tensors import Tensor

Words = Mapping[int, Tensor]


def differences(
    handle: Handle,
    layout: Layout,
    words: Words,
    shape: tuple[int, ...],
    cells: int | Array,
    online: bool,
    mask: Tensor | None,
) -> dict[int, Tensor]:
    """For each resident x, and each step: whether it is not the next_x of its stream's step before.

    `cells` and `online` are as the write kernel takes them, and `mask` has not left the device.
    Where there is no step before, the result means nothing, and the kernel ignores it.
    """
    count = math.prod(shape)
    if not layout.resident_pairs or not count:
        return {}
    ring, torch, sources = handle.ring, sys.modules["torch"], None
    if isinstance(cells, int):
        cells = np.arange(count) if cells < 0 else np.full(count, cells)
    if len(shape) == 2 and mask is not None:
        cells, sources = cells[: shape[1]], _sources_under(mask)
    elif len(shape) == 2 or not online:  # Only then can a stream come twice.
        cells, numbers = _sources(cells)
        sources = ring.tables.send(numbers)
    entries = np.empty(len(cells), np.int64)
    newest_sides(ring.steps, handle.streams.tails, cells, int(ring.state["head"]), entries)
    found, index = {}, ring.tables.send(entries)
    for own, following in layout.resident_pairs:
        sides = ring.tables.sides.get(own)  # Before the first write there is none.
        before = words[own][: len(cells)] if sides is None else sides.index_select(0, index)
        if sources is not None:
            before = torch.cat([before, words[following]]).index_select(0, sources)
        found[own] = (words[own] != before).any(1)
    return found


def _sources(cells: Array) -> tuple[Array, Array]:
    """The distinct streams, and what precedes each step, counting those and then the steps."""
    distinct, firsts = np.unique(cells, return_index=True)
    order, sources = np.argsort(cells, kind="stable"), np.empty(len(cells), np.int64)
    sources[order[1:]] = len(distinct) + order[:-1]
    sources[firsts] = np.arange(len(distinct))
    return distinct, sources


def _sources_under(mask: Tensor) -> Tensor:
    """The same, for a mask that has not left the device."""
    torch, (times, count) = sys.modules["torch"], mask.shape
    numbers = torch.arange((times + 1) * count, device=mask.device).view(times + 1, count)
    return torch.cat([numbers[:1], numbers[1:] * mask]).cummax(0).values[:-1].reshape(-1)


def appending(handle: Handle, words: Words, mask: Array | None) -> Callable[[], None]:
    """What stores the values of the write that is about to be made."""
    if mask is not None and not mask.all():
        written = handle.ring.tables.send(np.flatnonzero(mask))
        words = {position: values.index_select(0, written) for position, values in words.items()}
    return partial(_append, handle, words, int(handle.ring.state["head"]))


def _append(handle: Handle, words: Words, first: int) -> None:
    """Store the steps from the id `first` on, as far as the ring holds them."""
    ring, places = handle.ring, handle.ring.layout.places
    start, head = max(first, int(ring.state["oldest"])), int(ring.state["head"])
    if start >= head:
        return
    tables, done = ring.tables, start - first
    for low, high in ring.slot_spans((start, head)):
        for position, values in words.items():
            if places[position].role != NEXT:
                whole = high - low == head - first
                tables.rows[position][low:high] = values if whole else values[done:][: high - low]
        done += high - low
    if not ring.layout.resident_pairs:
        return
    which, entries = np.empty((2, head - start), np.int64)
    count = own_sides(ring.steps, start, which, entries)
    chosen = None if count == head - first else tables.send(which[:count] + (start - first))
    index = tables.send(entries[:count])
    for _, following in ring.layout.resident_pairs:
        values = words[following] if chosen is None else words[following].index_select(0, chosen)
        tables.sides[following].index_copy_(0, index, values)


class Edit:
    """An update of `ids` with `words` or, without any, their removal.

    Either can give a step, or the one before it, a side entry for a next_x that it has so far
    read from the next row. Those values are taken here, before anything changes.
    """

    def __init__(self, handle: Handle, ids: Array, words: Words) -> None:
        ring, ids = handle.ring, ids.reshape(-1)
        self._handle, self._changes = handle, int(ring.state["changes"])
        ids, from_the_end = np.unique(ids[::-1], return_index=True)  # The last duplicate wins.
        held = ring.holds(ids)
        ids, chosen = ids[held], ring.tables.send(-1 - from_the_end[held])
        self._slots = ids % ring.slots
        self._words = {position: values[chosen] for position, values in words.items()}
        near = np.union1d(ids, ids - ring.steps["previous"][self._slots])
        slots = near[ring.holds(near)] % ring.slots
        self._sharing = slots[ring.steps["side"][slots] == 0]
        following = ring.tables.send(
            (self._sharing + ring.steps["next"][self._sharing]) % ring.slots
        )
        self._shared = {
            own: ring.tables.rows[own].index_select(0, following)
            for own, _ in ring.layout.resident_pairs
        }

    def __call__(self) -> None:
        ring = self._handle.ring
        if ring.state["changes"] == self._changes:
            return
        tables, steps = ring.tables, ring.steps[self._sharing]
        which = np.flatnonzero((steps["side"] != 0) & (steps["flags"] & LIVE != 0))
        for own, values in self._shared.items():
            self._put(tables.sides[own], steps["side"][which], values[tables.send(which)])
        for position, values in self._words.items():
            if ring.layout.places[position].role == NEXT:
                self._put(tables.sides[position], ring.steps["side"][self._slots], values)
            else:
                self._put(tables.rows[position], self._slots, values)

    def _put(self, table: Tensor, rows: Array, values: Any) -> None:
        table.index_copy_(0, self._handle.ring.tables.send(rows.astype(np.int64)), values)
