"""`ReadPlan`: where a read of some leaves, in some shape, puts them in one block of bytes."""

import math
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np

from relive._tensors import Array
from relive.errors import CapacityError
from relive.steps.batch import Batch
from relive.steps.kernels.records import COLUMN, HEADER, LAST_ROW, NEXT, NEXT_ROW, OWN_ROW, PLAN
from relive.steps.state import arrays
from relive.steps.state.ring import Ring
from relive.steps.values import selection
from relive.steps.values.layout import round_up

_LARGEST_RECORD = 2**30
_MOST_PLANS = 1024
_new, _ndarray = object.__new__, np.ndarray


class ReadPlan:
    """The block starts with the steps' ids and weights, and a batch's small arrays are views of it.

    `resident` leaves are not read. For them the block says where each step's own row, last row
    and next_x lie.
    """

    def __init__(self, ring: Ring, selected: tuple[int, ...], shape: tuple[int, ...]) -> None:
        schema, places = ring.schema, ring.tables is not None
        self.selected, self.shape, self.count = selected, shape, math.prod(shape)
        self.tree = selection.nested(schema, selected)
        self.sources = {position: source_of(ring, position) for position in selected}
        self.positions = [p for p in selected if p not in ring.layout.resident]
        self.resident = [(p, self.sources[p]) for p in selected if p in ring.layout.resident]
        self.pooled = [p for p in self.positions if ring.layout.places[p].pool is not None]
        self.pools = by_pool(ring, self.pooled)
        self._views: list[tuple[tuple[int, ...], np.dtype[Any], int]] = []
        self.nbytes = 0
        self._reserve(shape, np.int64, align=1)
        self._reserve(shape, np.float32)
        self._header = self._reserve_attributes(ring)
        columns = [self._reserve_column(ring, position) for position in self.positions]
        if places:
            self._header["places"] = self._reserve((3, self.count), np.int64)
        self._record = arrays.record(
            PLAN,
            np.array(columns, COLUMN),
            columns=len(columns),
            extent=max([HEADER, *(o + size for row, o, size, _ in columns if row != NEXT_ROW)]),
            wants_next=NEXT_ROW in self.sources.values(),
            **self._header,
        )
        self.address = arrays.address(self._record)
        self._prepare_views()
        self._keys = [(name, f"f{6 + i}") for i, name in enumerate(self.tree)]
        flat = all(type(node) is int for node in self.tree.values())
        self.is_plain = flat and not (places or self.pooled or self._as_record is None)

    def _reserve(self, shape: tuple[int, ...], dtype: Any, align: int = 64) -> int:
        offset, dtype = self.nbytes, np.dtype(dtype)
        self._views.append((shape, dtype, offset))
        self.nbytes = round_up(offset + math.prod(shape) * dtype.itemsize, align)
        return offset

    def _reserve_attributes(self, ring: Ring) -> dict[str, int]:
        position = ring.schema.reward
        reward = None if position is None else ring.schema.leaves[position]
        shape = () if reward is None else reward.shape
        dtype = np.dtype("f8" if reward is not None and reward.dtype == np.float64 else "f4")
        self.can_sum = "reward" not in self.tree or (reward is not None and reward.dtype == dtype)
        header = {"reward_count": math.prod(shape), "reward_bytes": dtype.itemsize}
        header["discount"] = self._reserve(self.shape + shape, dtype)
        return header | {
            name: self._reserve(self.shape, bool) for name in ("mask", "first", "last")
        }

    def _reserve_column(self, ring: Ring, position: int) -> tuple[int, int, int, int]:
        leaf, place = ring.schema.leaves[position], ring.layout.places[position]
        if place.pool is None:
            target = self._reserve(self.shape + leaf.shape, leaf.dtype)
        else:
            target = self._reserve((*self.shape, place.size // 4), np.int32)
        if position == ring.schema.reward:
            self._header |= {"reward": target, "reward_offset": place.offset}
        return self.sources[position], place.offset, place.size, target

    def _prepare_views(self) -> None:
        # Taking a field of a record is several times faster than making a view from its parts.
        self._as_record = None
        if self.nbytes < _LARGEST_RECORD:
            names = [f"f{i}" for i in range(len(self._views))]
            formats = [(dtype, shape) for shape, dtype, _ in self._views]
            offsets = [offset for _, _, offset in self._views]
            described: Any = {"names": names, "formats": formats, "offsets": offsets}
            self._as_record, self._fields_of = np.dtype(described), itemgetter(*names)

    def new_block(self) -> Array:
        try:
            return np.empty(self.nbytes, np.uint8)
        except (MemoryError, ValueError) as error:
            raise CapacityError(
                f"A batch of the shape {self.shape} needs {self.nbytes:,} bytes, which the system "
                "refused. Ask for fewer steps or fewer fields."
            ) from error

    def views(self, block: Array) -> Any:
        """The six attributes, then the values or frame numbers of each of `positions`."""
        if self._as_record is None:
            return [np.ndarray(shape, dtype, block, offset) for shape, dtype, offset in self._views]
        return self._fields_of(np.ndarray((), self._as_record, block))

    def plain_batch(self, block: Array) -> Batch:
        """The batch in a block that has been read, where the plan `is_plain`."""
        batch, record, fields = _new(Batch), _ndarray((), self._as_record, block), {}
        for name, key in self._keys:
            fields[name] = record[key]
        batch.ids, batch.weights, batch.discount = record["f0"], record["f1"], record["f2"]
        batch.mask, batch.first, batch.last = record["f3"], record["f4"], record["f5"]
        batch._fields = fields
        return batch


def source_of(ring: Ring, position: int) -> int:
    """Which row of an n-step window a leaf is read from."""
    name = str(ring.schema.leaves[position].path[0])
    if ring.layout.places[position].role == NEXT:
        return NEXT_ROW
    from_the_end = name.startswith("next_") or name in ("done", "terminated", "truncated")
    return LAST_ROW if from_the_end else OWN_ROW


def by_pool(ring: Ring, pooled: Iterable[int]) -> dict[Any, list[int]]:
    """For each pool, those of these leaves that it holds: an x, and then its next_x."""
    places, found = ring.layout.places, dict[Any, list[int]]()
    for position in sorted(pooled, key=lambda position: places[position].role):
        found.setdefault(places[position].pool, []).append(position)
    return found


def plan_for(ring: Ring, selected: tuple[int, ...] | None, shape: tuple[int, ...]) -> ReadPlan:
    """The plan for the leaves at these positions, or for all."""
    plan: ReadPlan | None = ring.plans.get((shape, selected))
    if plan is None:
        if len(ring.plans) > _MOST_PLANS:
            ring.plans.clear()
        positions = selection.select(ring.schema, None) if selected is None else selected
        plan = ring.plans[shape, selected] = ReadPlan(ring, positions, shape)
    return plan
