"""Moving a ring's values to a device, or back. Snapshots and pickles know only main memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from relive._tensors import Array, to_device
from relive.errors import ArgumentError
from relive.steps.kernels.frames import store_values
from relive.steps.kernels.records import FRAME, HEADER, NEXT
from relive.steps.operations.pools import read_pool
from relive.steps.state import arrays, rebuild
from relive.steps.state.device import Tables
from relive.steps.state.handle import Handle
from relive.steps.state.ring import Ring, build
from relive.steps.values.tensors import bytes_on_host

_BYTES_AT_ONCE = 2**25


def on_host(handle: Handle) -> Ring:
    """The handle's ring or, if it has a device, a copy in main memory. The caller has the lock."""
    if handle.device is None:
        return handle.ring
    if handle.device.type == "meta":
        raise ArgumentError("A buffer on the meta device holds no values to save.")
    handle.complete()  # A signal's handler may have come in the middle of a write.
    return moved(handle.ring, None)


def moved(old: Ring, device: Any) -> Ring:
    """A ring with the steps of `old`, of which just one is on a device."""
    new = _with_the_links(old, device)
    live = {"rows": old.ids() % old.slots, "sides": np.flatnonzero(old.side_cells.in_use())}
    for position, place in old.layout.places.items():
        name, leaf = "sides" if place.role == NEXT else "rows", old.schema.leaves[position]
        piece = _BYTES_AT_ONCE // (leaf.nbytes + 1) + 1
        for start in range(0, len(live[name]), piece):
            rows = live[name][start : start + piece]
            _put(new, position, name, rows, _take(old, position, name, rows))
    rebuild.rederive(new)
    return new


def _with_the_links(old: Ring, device: Any) -> Ring:
    """A new ring with all but the values. Texts and JPEG files only change their pools' numbers."""
    settings = replace(old.settings, device=device)
    layout = settings.layout()
    least, renamed = {"sides": len(old.sides) * layout.side_bytes}, {}
    for position, place in layout.places.items():
        if place.pool is None:
            continue
        if old.schema.leaves[position].encoded:
            for kind in ("frames", "heap"):
                renamed[f"{kind}-{place.pool}"] = f"{kind}-{old.layout.places[position].pool}"
        else:
            count = int(old.state["live"]) + old.side_cells.top + 1
            least[f"frames-{place.pool}"] = count * FRAME.itemsize
            least[f"heap-{place.pool}"] = count * layout.pools[place.pool].page_bytes
    least |= {name: old.sizes[was] for name, was in renamed.items()}
    new = build(settings, least)
    renamed |= {name: name for name in ("state", "priorities") if name in new.arrays}
    for name, was in renamed.items():
        arrays.copy_spans(new.arrays[name], old.arrays[was], old.spans(was))
    for start, stop in old.slot_spans():
        _bytes(new, "rows")[start:stop, :HEADER] = _bytes(old, "rows")[start:stop, :HEADER]
    used = old.side_cells.top + 1
    new.sides[:used] = old.sides[:used]
    if device is not None:
        new.tables = Tables(new, None)
    return new


def _bytes(ring: Ring, name: str) -> Array:
    return ring.arrays[name].reshape(ring.slots if name == "rows" else len(ring.sides), -1)


def _take(ring: Ring, position: int, name: str, rows: Array) -> Array:
    """A leaf's bytes in each of these "rows" or "sides"."""
    leaf, place = ring.schema.leaves[position], ring.layout.places[position]
    if position in ring.layout.resident:
        table = getattr(ring.tables, name)[position]
        return bytes_on_host(table.index_select(0, ring.tables.send(rows)))
    if place.pool is None or leaf.encoded:
        return _bytes(ring, name)[rows, place.offset : place.offset + place.size]
    [values] = read_pool(ring, place.pool, leaf, [ring.frame_numbers(name, place.pool)[rows]])
    return values.reshape(len(rows), -1).view(np.uint8)


def _put(ring: Ring, position: int, name: str, rows: Array, data: Array) -> None:
    leaf, place = ring.schema.leaves[position], ring.layout.places[position]
    if position in ring.layout.resident:
        table = getattr(ring.tables, name)[position]
        words = to_device(data, table.device).view(table.dtype)
        table.index_copy_(0, ring.tables.send(rows), words)
    elif place.pool is None or leaf.encoded:
        _bytes(ring, name)[rows, place.offset : place.offset + place.size] = data
    else:
        numbers = np.empty((len(rows), 1), np.int32)
        store_values(ring.pools[place.pool], data, numbers)
        ring.frame_numbers(name, place.pool)[rows] = numbers
