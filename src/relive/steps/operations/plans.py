"""`Plan`: how a read of some fields, in some shape, is laid out and becomes a `Batch`."""

import math
from operator import itemgetter
from typing import Any

import numpy as np

from relive._tensors import Array
from relive.errors import CapacityError
from relive.steps.batch import Batch
from relive.steps.kernels.frames import read_stacks
from relive.steps.kernels.records import COLUMN, HEADER, LAST_ROW, NEXT, NEXT_ROW, OWN_ROW, PLAN
from relive.steps.state import arrays
from relive.steps.state.ring import Ring
from relive.steps.values.layout import round_up

_LARGEST_RECORD = 2**30
_new, _ndarray = object.__new__, np.ndarray
_NOTHING = np.empty(0, np.uint8)


class Plan:
    """The batch's small arrays are views of one block, which starts with its ids and weights.

    With `places`, only the reward is read, and the block also says where each step's own row,
    last row and next_x lie.
    """

    def __init__(
        self,
        ring: Ring,
        names: list[str],
        shape: tuple[int, ...],
        *,
        places: bool = False,
    ) -> None:
        self.schema, self.names, self.shape = ring.schema, names, shape
        self.count = count = math.prod(shape)
        self._views: list[tuple[tuple[int, ...], np.dtype[Any], int]] = []
        self.nbytes = 0
        self._reserve(shape, np.int64, align=1)
        self._reserve(shape, np.float32)
        self._header = self._reserve_attributes(ring)
        self.positions = ring.schema.positions(names)
        self.sources = {position: _source(ring, position) for position in self.positions}
        if places:
            self.positions = ring.schema.positions({"reward"} & {*names})
        columns = [self._reserve_column(ring, position) for position in self.positions]
        if places:
            self._header["places"] = self._reserve((3, count), np.int64)
        self._stacks = self._pair_stacks(ring, columns)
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
        paths = [ring.schema.leaves[position].path for position in self.positions]
        self._leaf_keys = [(str(path[0]), f"f{6 + i}") for i, path in enumerate(paths)]
        flat = all(len(path) == 1 for path in paths)
        self._is_plain = flat and not self._stacks and self._as_record is not None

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
        self.can_sum = "reward" not in self.names or (reward is not None and reward.dtype == dtype)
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
            target = self._reserve((self.count, place.size // 4), np.int32)
        if position == ring.schema.reward:
            self._header |= {"reward": target, "reward_offset": place.offset}
        return self.sources[position], place.offset, place.size, target

    def _pair_stacks(self, ring: Ring, columns: list[tuple[int, int, int, int]]) -> list[Any]:
        """For each pool that is read: its address, and each output's index, offset and leaf."""
        by_pool: dict[int, list[tuple[int, int, Any]]] = {}
        for index, (position, column) in enumerate(zip(self.positions, columns, strict=True)):
            if (pool := ring.layout.places[position].pool) is not None:
                outputs = by_pool.setdefault(ring.pools[pool], [])
                place = len(outputs) if column[0] == NEXT_ROW else 0
                outputs.insert(place, (6 + index, column[3], ring.schema.leaves[position]))
        return list(by_pool.items())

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
        """The attributes, and then an array for each leaf."""
        if self._as_record is None:
            return [np.ndarray(shape, dtype, block, offset) for shape, dtype, offset in self._views]
        return self._fields_of(np.ndarray((), self._as_record, block))

    def batch(self, block: Array) -> Batch:
        """The batch in a block that has been read. Its frames are fetched now."""
        batch = _new(Batch)
        if self._is_plain:
            record, fields = _ndarray((), self._as_record, block), {}
            for name, key in self._leaf_keys:
                fields[name] = record[key]
            batch.ids, batch.weights, batch.discount = record["f0"], record["f1"], record["f2"]
            batch.mask, batch.first, batch.last = record["f3"], record["f4"], record["f5"]
        else:
            views = self._with_stacks(block, list(self.views(block)))
            batch.ids, batch.weights, batch.discount, batch.mask, batch.first, batch.last = views[
                :6
            ]
            fields = self.schema.nest(dict(zip(self.positions, views[6:], strict=True)), self.names)
        batch._fields, batch._n_step = fields, False
        return batch

    def _with_stacks(self, block: Array, views: list[Array]) -> list[Array]:
        for pool, outputs in self._stacks:
            arguments: list[Any] = []
            for index, offset, leaf in outputs:
                out = np.empty(self.count * leaf.nbytes, np.uint8)
                views[index] = np.ndarray(self.shape + leaf.shape, leaf.dtype, out)
                arguments += offset, out
            arguments += 0, _NOTHING
            read_stacks(pool, block, self.count, *arguments[:4])
        return views


def _source(ring: Ring, position: int) -> int:
    """Which row of an n-step window a leaf is read from."""
    name = str(ring.schema.leaves[position].path[0])
    if ring.layout.places[position].role == NEXT:
        return NEXT_ROW
    from_the_end = name.startswith("next_") or name in ("done", "terminated", "truncated")
    return LAST_ROW if from_the_end else OWN_ROW


def plan_for(ring: Ring, fields: Any, shape: tuple[int, ...], places: bool) -> Plan:
    names = None if fields is None else tuple(ring.schema.select(fields))
    plan: Plan | None = ring.plans.get((shape, names, places))
    if plan is None:
        if len(ring.plans) > 1024:
            ring.plans.clear()
        plan = Plan(ring, ring.schema.select(names), shape, places=places)
        ring.plans[shape, names, places] = plan
    return plan
