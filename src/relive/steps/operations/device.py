"""`device=`: a buffer's fields in torch tensors, gathered there at the places that the ring finds.

The ring in main memory stays the record, so that every boundary, draw and snapshot is that of an
ordinary buffer. Before each read, the steps in its log of changes are sent to the device.
"""

import sys
from typing import Any

import numpy as np

from relive._tensors import Array, to_device, torch_device
from relive.errors import ArgumentError
from relive.steps.kernels.read import read
from relive.steps.kernels.records import NEXT, PAIRED
from relive.steps.operations.plans import ReadPlan, plan_for
from relive.steps.operations.pools import read_pool
from relive.steps.state import arrays
from relive.steps.state.ring import Ring
from relive.steps.state.settings import Settings

_UPLOAD_BYTES = 2**25


class Mirror:
    """For each leaf, a table of bytes: zeros, then a row for each slot and each side entry."""

    def __init__(self, device: Any, settings: Settings) -> None:
        self.device = torch_device(device)
        for name, field in settings.overrides.items():
            if field.stack_axis is not None or field.compress:
                raise ArgumentError(
                    f"device= keeps every value whole, so '{name}' cannot be stacked or "
                    "compressed. Keep the buffer in memory, and move each batch with batch.to."
                )
        self._torch = sys.modules["torch"]
        self._ring: Ring | None = None
        self._tables: dict[int, Any] = {}
        self._seen = 0

    def gather(self, ring: Ring, plan: ReadPlan, block: Array) -> tuple[Any, dict[int, Any]]:
        """The attributes in a block that has been read, and a tensor for each leaf by position."""
        self._catch_up(ring)
        *views, places = plan.views(block)
        views = [to_device(view, self.device) for view in views]
        rows = to_device(_table_rows(ring, places), self.device)
        leaves = dict(zip(plan.positions, views[6:], strict=True))
        for position in plan.sources.keys() - leaves.keys():
            leaf = ring.schema.leaves[position]
            gathered = self._tables[position].index_select(0, rows[plan.sources[position]])
            leaves[position] = (
                gathered.reshape(-1)
                .view(getattr(self._torch, leaf.dtype.name))
                .reshape(plan.shape + leaf.shape)
            )
        return views[:6], leaves

    def _catch_up(self, ring: Ring) -> None:
        changes = int(ring.state["changes"])
        if ring is self._ring and changes == self._seen:
            return
        if ring is self._ring and changes - self._seen <= len(ring.log):
            entries = ring.log[np.arange(self._seen, changes) % len(ring.log)]
            ids = np.unique(np.maximum(entries, ~entries))
            ids = ids[ring.holds(ids)]
        else:
            self._ring = None
            with self._torch.inference_mode(False):  # Or no later call could write to them.
                self._allocate(ring)
            ids = ring.ids()
        piece = max(_UPLOAD_BYTES // (1 + sum(leaf.nbytes for leaf in ring.schema.leaves)), 1)
        for start in range(0, len(ids), piece):
            self._upload(ring, ids[start : start + piece])
        self._ring, self._seen = ring, changes

    def _allocate(self, ring: Ring) -> None:
        self._tables, by_offset = {}, {}
        for position, place in ring.layout.places.items():
            if place.role != NEXT:
                rows = 1 + ring.slots + (len(ring.sides) if place.role == PAIRED else 0)
                shape = rows, ring.schema.leaves[position].nbytes
                table = self._torch.empty(shape, dtype=self._torch.uint8, device=self.device)
                table[0] = 0
                by_offset[place.offset, place.size] = table
            self._tables[position] = by_offset[place.offset, place.size]

    def _upload(self, ring: Ring, ids: Array) -> None:
        plan = plan_for(ring, None, ids.shape, True)
        block = plan.new_block()
        block[: ids.nbytes] = ids.view(np.uint8)
        read(ring.address, plan.address, block, len(ids), 1, 1.0, 0)
        rows = to_device(_table_rows(ring, plan.views(block)[-1]), self.device)
        host = plan_for(ring, None, ids.shape, False)
        block = host.new_block()
        block[: ids.nbytes] = ids.view(np.uint8)
        read(ring.address, host.address, block, len(ids), 1, 1.0, 0)
        for position, value in zip(host.positions, host.views(block)[6:], strict=True):
            if (pool := ring.layout.places[position].pool) is not None:
                [value] = read_pool(ring, pool, ring.schema.leaves[position], [value])
            table = self._tables[position]
            data = value.reshape(-1).view(np.uint8).reshape(len(ids), table.shape[1])
            table[rows[plan.sources[position]]] = to_device(data, self.device)


def _table_rows(ring: Ring, places: Array) -> Array:
    """Turn the addresses of rows and side entries into rows of the tables."""
    rows = (places - arrays.address(ring.arrays["rows"])) // ring.layout.row_bytes
    sides = (places - arrays.address(ring.arrays["sides"])) // ring.layout.side_bytes
    in_rows, in_sides = (rows >= 0) & (rows < ring.slots), (sides >= 0) & (sides < len(ring.sides))
    return (1 + rows) * in_rows + (1 + ring.slots + sides) * in_sides  # type: ignore[no-any-return]
