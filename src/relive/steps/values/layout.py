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
from relive.steps.values.schema import Schema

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
    """Each x that has a next_x comes first, so that a side entry is laid out like a row's start.

    `on_device`, the `resident` leaves lie elsewhere, and `schema` has stand-ins for them.
    """

    def __init__(self, schema: Schema, on_device: bool = False) -> None:
        self.resident = _resident(schema) if on_device else {}
        self.resident_pairs = [pair for pair in schema.pairs if pair[0] in self.resident]
        for own, following in schema.pairs:
            if schema.leaves[own].field != schema.leaves[following].field:
                raise FieldError(
                    f"'{schema.leaves[following].name}' differs from '{schema.leaves[own].name}'."
                )
        self.schema = schema = self._with_stand_ins(schema) if self.resident else schema
        self.places: dict[int, Place] = {}
        self.pools: list[PoolShape] = []
        self.end = HEADER
        for position in schema.positions(schema.paired):
            self._place(position, PAIRED)
        self.pair_bytes = self.end - HEADER
        in_sides = {position for _, position in schema.pairs}
        for position in range(len(schema.leaves)):
            if position not in self.places and position not in in_sides:
                self._place(position, PLAIN)
        for own, position in schema.pairs:
            self.places[position] = replace(self.places[own], role=NEXT)
        aligned = round_up(self.end, CACHE_LINE)
        self.row_bytes = aligned if aligned <= 1.25 * self.end else round_up(self.end, 8)
        self.side_bytes = round_up(HEADER + self.pair_bytes, 8)
        self.encoded = any(pool.encoded for pool in self.pools)

    def _with_stand_ins(self, schema: Schema) -> Schema:
        """An x stands in as a bool: whether it differs from the next_x before it. That next_x is
        always False, so the kernels cut episodes just where the real values would make them.
        Other leaves take no room.
        """
        leaves = list(schema.leaves)
        paired = {position for pair in self.resident_pairs for position in pair}
        for position, leaf in self.resident.items():
            _check_size(leaf)
            leaves[position] = Leaf(leaf.path, () if position in paired else (0,), np.dtype(bool))
        return Schema(leaves)

    def stand_ins(self, positions: Iterable[int], leading: tuple[int, ...]) -> dict[int, Array]:
        """What a write gives the kernels for these resident leaves, where nothing differs."""
        return {p: np.zeros(leading + self.schema.leaves[p].shape, bool) for p in positions}

    def _place(self, position: int, role: int) -> None:
        leaf = self.schema.leaves[position]
        _check_size(leaf)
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


def _resident(schema: Schema) -> dict[int, Leaf]:
    """The leaves whose home is a device: not texts, JPEG files, or what a draw needs."""
    needed = {*schema.flag_names, *(["reward"] if schema.reward is not None else [])}
    needed |= {f"next_{name}" for name in needed.intersection(schema.paired)}
    return {
        position: leaf
        for position, leaf in enumerate(schema.leaves)
        if leaf.nbytes and not leaf.encoded and leaf.path[0] not in needed
    }


def _check_size(leaf: Leaf) -> None:
    if leaf.nbytes > MAX_LEAF_BYTES:
        raise FieldError(
            f"'{leaf.name}' takes {leaf.nbytes:,} bytes a step, and the limit is "
            f"{MAX_LEAF_BYTES:,}. If this is many steps, write them with extend."
        )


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
