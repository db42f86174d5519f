"""`Ring`: a buffer's named arrays, and the record through which kernels find them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from relive._tensors import Array
from relive.steps.kernels import codec, frames, records
from relive.steps.kernels.bounds import check_counters
from relive.steps.kernels.encoded import LOOKUP_HEADER
from relive.steps.kernels.priorities import BLOCK
from relive.steps.kernels.read import SUMS
from relive.steps.kernels.records import EPISODE, FRAME, LIVE, POOL, RING, SIDE, STATE, STEP
from relive.steps.kernels.rows import JOURNAL_ENTRIES
from relive.steps.state import arrays, sweeping
from relive.steps.state.arrays import Cells, Span, address
from relive.steps.state.settings import Settings
from relive.steps.values.packing import Packer

_FEW = 64


def _log_size(slots: int) -> int:
    """Long enough that rebuilding an index after an overrun costs a constant for each change."""
    return 1 << max(min(4 * slots, 1024), slots // 32).bit_length()


def is_primary(name: str) -> bool:
    return name.split("-")[0] in ("rows", "sides", "priorities", "frames", "heap")


def array_sizes(settings: Settings, least: Mapping[str, int]) -> dict[str, int]:
    """The bytes that each array needs, where those that grow must have at least `least`."""
    layout = settings.layout()
    slots = settings.room + 1 if settings.schema.leaves else 1
    sides = max(min(_FEW, 2 * slots + 1), -(-least.get("sides", 0) // layout.side_bytes))
    sizes = {
        "state": STATE.itemsize,
        "rows": slots * layout.row_bytes,
        "sides": sides * layout.side_bytes,
        "side_cells": Cells.nbytes(sides),
        "episodes": (sides + 1) * EPISODE.itemsize,
        "log": 8 * _log_size(slots),
        "journal": 8 + JOURNAL_ENTRIES * (24 + layout.row_bytes),
    }
    if settings.prioritized:
        sizes |= {"priorities": 8 * slots, "tree": arrays.tree_bytes(slots)}
    for index, pool in enumerate(layout.pools):
        # A step brings one new frame, and a few more at each reset. What compresses is unknown.
        unknown = pool.compress or pool.encoded or not settings.capacity
        expected = 1 if unknown else slots + slots // 16
        count = max(expected + 1, -(-least.get(f"frames-{index}", 0) // FRAME.itemsize))
        pages = max(expected, -(-least.get(f"heap-{index}", 0) // pool.page_bytes))
        sizes |= {
            f"frames-{index}": count * FRAME.itemsize,
            f"frame_cells-{index}": Cells.nbytes(count),
            f"heap-{index}": pages * pool.page_bytes,
            f"page_cells-{index}": Cells.nbytes(pages + 1),
        }
        if pool.encoded:
            sizes[f"lookup-{index}"] = LOOKUP_HEADER + 2 * 4 * count
    return sizes


class Ring:
    """Arrays of fixed sizes. A buffer that needs more room builds a new ring and swaps it in.

    `provide(name, nbytes)` gives each array. One slot more than the capacity is kept, so that a
    step is written before the oldest leaves.
    """

    def __init__(
        self,
        settings: Settings,
        sizes: Mapping[str, int],
        provide: Callable[[str, int], Array],
    ) -> None:
        self.settings, self.schema = settings, settings.schema
        self.layout = layout = settings.layout()
        self.packer = Packer(layout)
        needs_care = settings.rate or settings.device or layout.encoded or not self.schema.leaves
        self.quick_packer = None if needs_care else self.packer
        self.arrays = {name: provide(name, nbytes)[:nbytes] for name, nbytes in sizes.items()}
        self.slots = sizes["rows"] // layout.row_bytes
        self.state = self.arrays["state"].view(STATE)[0]
        self.steps = self._headers("rows", STEP, layout.row_bytes)
        self.sides = self._headers("sides", SIDE, layout.side_bytes)
        self.side_cells = Cells(self.arrays["side_cells"], len(self.sides))
        self.pool_cells = [self._pool_cells(index) for index in range(len(layout.pools))]
        self.all_cells = [self.side_cells, *(cells for two in self.pool_cells for cells in two)]
        self.log = self.arrays["log"].view(np.int64)
        self.pooled = True if layout.pools else None
        self.tables: Any = None  # With a device, its `Tables`.
        self.plans: dict[Any, Any] = {}
        self.rules: dict[Any, Any] = {}
        self.episode_list: tuple[int, tuple[Array, Array]] = -1, (self.log[:0], self.log[:0])
        is_unbounded = settings.capacity is None and settings.device is None
        self.sweeps = bool(is_unbounded and settings.max_episodes and sweeping.IS_POSSIBLE)
        self._swept = sweeping.Sweep()
        self._private: list[Array] = []
        self._describe_pools()
        self.record = self._describe()
        self.address = address(self.record)

    def _headers(self, name: str, dtype: np.dtype[Any], stride: int) -> Array:
        block = self.arrays[name]
        return np.ndarray(len(block) // stride, dtype, block, strides=stride)

    def _pool_cells(self, index: int) -> tuple[Cells, Cells]:
        count = len(self.arrays[f"frames-{index}"]) // FRAME.itemsize
        pages = len(self.arrays[f"heap-{index}"]) // self.layout.pools[index].page_bytes
        return (
            Cells(self.arrays[f"frame_cells-{index}"], count),
            Cells(self.arrays[f"page_cells-{index}"], pages + 1),
        )

    def _own(self, array: Array) -> int:
        """The address of an array that now lives as long as the ring."""
        self._private.append(array)
        return address(array)

    def _describe_pools(self) -> None:
        table = np.zeros(len(self.layout.pools), POOL)
        for index, pool in enumerate(self.layout.pools):
            scratch = frames.SCRATCH_BYTES + 2 * pool.stack * pool.frame_bytes + codec.SLACK
            table[index] = arrays.record(
                POOL,
                **asdict(pool),
                heap=address(self.arrays[f"heap-{index}"]),
                frames=address(self.arrays[f"frames-{index}"]),
                frame_count=self.pool_cells[index][0].size,
                page_count=self.pool_cells[index][1].size - 1,
                frame_cells=self.pool_cells[index][0].address,
                page_cells=self.pool_cells[index][1].address,
                lookup=address(self.arrays[f"lookup-{index}"]) if pool.encoded else 0,
                scratch=self._own(arrays.zeros(scratch)),
                known=self._own(arrays.zeros(3 * 16 * pool.stack)),
            )[0]
        start = self._own(table)
        self.pools = [start + index * POOL.itemsize for index in range(len(table))]

    def _describe(self) -> Array:
        layout, schema, order = self.layout, self.schema, self.packer.positions
        leaves = self._own(layout.leaf_table(order, self.pools))
        flags = {
            name: leaves + order.index(schema.tree[name]) * records.LEAF_BYTES
            for name in schema.flag_names
        }
        rewards = 1 if schema.reward is None else schema.leaves[schema.reward].nbytes // 4
        scratch = max(SUMS + 8 * BLOCK * (rewards + 1), 2 * layout.row_bytes)
        named = ("state", "rows", "sides", "side_cells", "log", "priorities")
        tree = self.arrays.get("tree")
        return arrays.record(
            RING,
            **{name: address(self.arrays[name]) for name in named if name in self.arrays},
            **flags,
            row_bytes=layout.row_bytes,
            side_bytes=layout.side_bytes,
            side_count=len(self.sides),
            pair_bytes=layout.pair_bytes,
            slots=self.slots,
            growable=self.settings.capacity is None,
            next_sweep=self.sweeps,
            max_episodes=self.settings.max_episodes or 0,
            blank=self._own(arrays.zeros(layout.row_bytes)),
            scratch=self._own(arrays.zeros(scratch)),
            episodes=address(self.arrays["episodes"]) + EPISODE.itemsize,
            leaves=leaves,
            leaf_count=len(order),
            paired_count=len(schema.positions(schema.paired)),
            pools=self.pools[0] if self.pools else 0,
            pool_count=len(self.pools),
            tree=0 if tree is None else self._own(arrays.tree_record(tree, self.slots)),
            log_size=len(self.log),
        )

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(array) for name, array in self.arrays.items()}

    def sizes_with_room(self, steps: int) -> dict[str, int]:
        """Sizes of the arrays that grow, such that `steps` more steps or edits are sure to fit."""
        sides = self.side_cells.size_for(min(steps, self.slots))
        least = {"sides": sides * self.layout.side_bytes}
        for index, pool in enumerate(self.layout.pools):
            frame_cells, page_cells = self.pool_cells[index]
            count = steps * pool.stack * (1 + pool.paired)
            pages = count // (pool.page_bytes // pool.frame_bytes) + 1
            if pool.encoded:  # Its room depends on the values: see `encoded.sizes_for`.
                count = pages = 0
            pages = page_cells.size_for(pages) - 1
            least[f"frames-{index}"] = frame_cells.size_for(count) * FRAME.itemsize
            least[f"heap-{index}"] = pages * pool.page_bytes
        return least

    def sizes_in_use(self) -> dict[str, int]:
        """Sizes of the arrays that grow, with no more room than growth would have left in them."""
        least = {"sides": self.side_cells.size_in_use * self.layout.side_bytes}
        for index, pool in enumerate(self.layout.pools):
            if not pool.encoded:  # That never reserves more than its values need.
                frame_cells, page_cells = self.pool_cells[index]
                least[f"frames-{index}"] = frame_cells.size_in_use * FRAME.itemsize
                least[f"heap-{index}"] = (page_cells.size_in_use - 1) * pool.page_bytes
        return self.sizes | least

    @property
    def rows_in_memory(self) -> int:
        """How many rows have been written to, and not swept."""
        return min(self._swept.rows + int(self.state["head"]) - self._swept.head, self.slots)

    def sweep(self) -> None:
        """Give back the rows of steps that have left, if they are most of those in memory."""
        head, rows = int(self.state["head"]), self.rows_in_memory
        newer = np.arange(max(self._swept.head, int(self.state["oldest"])), head)
        ids = np.concatenate([self._swept.ids, newer])
        ids = ids[self.holds(ids)]
        if rows > 2 * len(ids):
            rows = sweeping.keep_only(self.arrays["rows"].reshape(self.slots, -1), ids % self.slots)
        self._swept = sweeping.Sweep(head, ids, rows)
        self.record["next_sweep"] = head + max(len(ids), sweeping.FEWEST_STEPS_BETWEEN)

    def slot_spans(self, ids: Span | None = None) -> list[Span]:
        """The slots of `ids`, or of all in the ring, oldest first: two runs where they wrap."""
        first, end = ids or (int(self.state["oldest"]), int(self.state["head"]))
        start = first % self.slots
        stop = start + end - first
        spans = [(start, min(stop, self.slots)), (0, stop - self.slots)]
        return [(start, stop) for start, stop in spans if start < stop]

    def moves_to(self, new: "Ring") -> Iterator[tuple[slice, slice]]:
        """The runs of steps that fit in `new`: their slots here, and there."""
        head = int(self.state["head"])
        step_id = max(int(self.state["oldest"]), head - new.slots + 1)
        while step_id < head:
            here, there = step_id % self.slots, step_id % new.slots
            count = min(head - step_id, self.slots - here, new.slots - there)
            yield slice(here, here + count), slice(there, there + count)
            step_id += count

    def spans(self, name: str) -> list[Span]:
        """The bytes of an array that hold anything."""
        kind, _, index = name.partition("-")
        if kind in ("rows", "priorities"):
            unit = self.layout.row_bytes if kind == "rows" else 8
            return [(start * unit, stop * unit) for start, stop in self.slot_spans()]
        if kind == "sides":
            return [(0, (self.side_cells.top + 1) * self.layout.side_bytes)]
        if kind == "frames":
            return [(0, (self.pool_cells[int(index)][0].top + 1) * FRAME.itemsize)]
        if kind == "heap":
            pages = self.pool_cells[int(index)][1].in_use()[1:]
            return arrays.runs(pages, self.layout.pools[int(index)].page_bytes)
        return [(0, len(self.arrays[name]))]

    def in_order(self, column: Array) -> Array:
        """A copy of an array with an entry for each slot, in order of id."""
        return np.concatenate([column[:0], *(column[a:b] for a, b in self.slot_spans())])

    def column(self, position: int) -> Array:
        """A view of a leaf that lies in the rows, with an entry for each slot."""
        leaf, place = self.schema.leaves[position], self.layout.places[position]
        shape = (self.slots, leaf.nbytes // leaf.dtype.itemsize)
        strides = (self.layout.row_bytes, leaf.dtype.itemsize)
        return np.ndarray(shape, leaf.dtype, self.arrays["rows"], place.offset, strides)

    def frames(self, pool: int) -> Array:
        return self.arrays[f"frames-{pool}"].view(FRAME)

    def frame_numbers(self, name: str, pool: int) -> Array:
        """A view of the numbers of a pool's frames in each of the "rows" or the "sides"."""
        place, headers = self.layout.pools[pool], self.steps if name == "rows" else self.sides
        shape, strides = (len(headers), place.stack), (headers.strides[0], 4)
        return np.ndarray(shape, np.int32, self.arrays[name], place.offset, strides)

    @property
    def is_mapped(self) -> bool:
        return bool(self.record["journal"][0])

    def ids(self) -> Array:
        check_counters(self.address)
        ids = np.arange(self.state["oldest"], self.state["head"], dtype=np.int64)
        if len(ids) == self.state["live"]:
            return ids
        return ids[self.in_order(self.steps["flags"]) & LIVE != 0]  # type: ignore[no-any-return]

    def holds(self, ids: Array) -> Array:
        inside = (self.state["oldest"] <= ids) & (ids < self.state["head"])
        return inside & (self.steps["flags"][ids % self.slots] & LIVE != 0)  # type: ignore[no-any-return]


def build(
    settings: Settings,
    least: Mapping[str, int] | None = None,
    given: Mapping[str, Array] | None = None,
) -> Ring:
    """A ring in memory, of zeros except for the arrays that are `given`."""
    sizes = array_sizes(settings, least or {})
    arrays.check_fits(sum(sizes.values()))
    given = given or {}
    return Ring(settings, sizes, lambda name, n: given[name] if name in given else arrays.zeros(n))
