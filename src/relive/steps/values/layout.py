"""Where each leaf of a schema lies in a row. Stored buffers depend on these rules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from relive._tensors import Array
from relive.errors import FieldError
from relive.steps.kernels.memory import CACHE_LINE
from relive.steps.kernels.records import HEADER, LEAF, NEXT, PAIRED, PLAIN, VALUE_BYTES
from relive.steps.values.fields import Leaf
from relive.steps.values.schema import Schema, twin

LARGEST_IN_ROW = 768
MAX_LEAF_BYTES = 2**30
FRAMES_PER_PAGE = 16
TEXT_PAGE_BYTES, JPEG_PAGE_BYTES = 2**10, 2**14


@dataclass(frozen=True)
class Place:
    """A leaf's bytes in a row: its value or, with a `pool`, the numbers of its frames."""

    offset: int
    size: int
    role: int
    pool: int | None


@dataclass(frozen=True)
class PoolShape:
    """How a leaf is cut into frames. See `POOL` in the kernels' records."""

    offset: int
    paired: bool
    stack: int
    outer: int
    inner: int
    frame_bytes: int
    page_bytes: int
    compress: bool
    encoded: bool = False


class Layout:
    """Each x that has a next_x comes first, so that a side entry is laid out like a row's start."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.places: dict[int, Place] = {}
        self.pools: list[PoolShape] = []
        self.end = HEADER
        for position in schema.positions(schema.paired):
            self._place(position, PAIRED)
        self.pair_bytes = self.end - HEADER
        following = schema.positions(f"next_{name}" for name in schema.paired)
        for position in range(len(schema.leaves)):
            if position not in self.places and position not in following:
                self._place(position, PLAIN)
        by_path = {leaf.path: position for position, leaf in enumerate(schema.leaves)}
        for position in following:
            leaf = schema.leaves[position]
            own = by_path[twin(leaf.path)]
            if schema.leaves[own].field != leaf.field:
                raise FieldError(f"'{leaf.name}' differs from '{schema.leaves[own].name}'.")
            self.places[position] = replace(self.places[own], role=NEXT)
        aligned = round_up(self.end, CACHE_LINE)
        self.row_bytes = aligned if aligned <= 1.25 * self.end else round_up(self.end, 8)
        self.side_bytes = round_up(HEADER + self.pair_bytes, 8)
        self.encoded = any(pool.encoded for pool in self.pools)

    def _place(self, position: int, role: int) -> None:
        leaf = self.schema.leaves[position]
        if leaf.nbytes > MAX_LEAF_BYTES:
            raise FieldError(
                f"'{leaf.name}' takes {leaf.nbytes:,} bytes a step, and the limit is "
                f"{MAX_LEAF_BYTES:,}. If this is many steps, write them with extend."
            )
        leaf.check_encodable()
        size, pool = leaf.nbytes, None
        if self._is_pooled(leaf):
            shape = _pool_shape(leaf, self.end, role == PAIRED)
            size, pool = 4 * shape.stack, len(self.pools)
            self.pools.append(shape)
        self.places[position] = Place(self.end, size, role, pool)
        self.end += size

    def _is_pooled(self, leaf: Leaf) -> bool:
        if leaf.encoded:
            return True
        if leaf.default is not None or leaf.path[0] in ("reward", *self.schema.flag_names):
            return False
        return leaf.nbytes > (LARGEST_IN_ROW if leaf.stack_axis is None else 0)

    def leaf_table(self, positions: Iterable[int], pools: list[int]) -> Array:
        """Describe a block that holds these leaves, given the address of each pool."""
        records, source, twins = [], 0, {}
        for position in positions:
            leaf, place = self.schema.leaves[position], self.places[position]
            pool = 0 if place.pool is None else pools[place.pool]
            is_float = leaf.dtype.kind == "f"
            nbytes = VALUE_BYTES * math.prod(leaf.stack_shape) if leaf.encoded else leaf.nbytes
            records.append(
                (place.offset, place.size, source, nbytes, pool, place.role, is_float, 0)
            )
            if place.role == NEXT:
                twins[place.offset, place.size] = source
            source += nbytes
        table = np.array(records, LEAF)
        table["twin"] = [twins.get(record[:2], 0) for record in records]
        return table


def _pool_shape(leaf: Leaf, offset: int, paired: bool) -> PoolShape:
    if leaf.encoded:  # Its frames are the pieces of values, of at most a page each.
        stack = math.prod(leaf.stack_shape)
        page = TEXT_PAGE_BYTES if leaf.is_text else JPEG_PAGE_BYTES
        return PoolShape(offset, paired, stack, 1, page, page, page, compress=False, encoded=True)
    stack = outer = 1
    if leaf.stack_axis is not None:
        stack, outer = leaf.shape[leaf.stack_axis], math.prod(leaf.shape[: leaf.stack_axis])
    frame_bytes = leaf.nbytes // stack
    page_bytes = frame_bytes * (FRAMES_PER_PAGE if leaf.compress else 1)
    inner = frame_bytes // outer
    compress = bool(leaf.compress)
    return PoolShape(offset, paired, stack, outer, inner, frame_bytes, page_bytes, compress)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
