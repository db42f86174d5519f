"""`device=`: the torch tensors that are the only home of a buffer's resident leaves.

The ring in main memory keeps the links, and so decides every boundary and every draw as it does
without a device. For its rows and its side entries, the device has a table for each leaf.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from relive._tensors import Array, to_device
from relive.errors import CapacityError
from relive.steps.kernels.device import number_places
from relive.steps.kernels.records import NEXT, PAIRED
from relive.steps.state import arrays
from relive.steps.state.ring import Ring
from relive.steps.values.fields import Leaf
from relive.steps.values.tensors import Tensor, from_words, word_of


class Tables:
    """`rows` and `sides` have a table for each position. A next_x has those of its x.

    After the last slot comes a row of zeros, for padding.
    """

    def __init__(self, ring: Ring, old: Ring | None, *, share: bool = True) -> None:
        """Tables for `ring`, with the values that `old` has. Those that still fit are shared."""
        self.device, layout = ring.settings.device, ring.layout
        self.rows: dict[int, Tensor] = {}
        self.sides: dict[int, Tensor] = {}
        self._from_numpy, self._is_cpu = sys.modules["torch"].from_numpy, self.device.type == "cpu"
        if self._is_cpu:  # Then an allocation succeeds whatever its size.
            arrays.check_fits(ring.slots * self._row_bytes(ring))
        # Steps are often collected in inference mode, whose tensors no later call could write to.
        with sys.modules["torch"].inference_mode(False):
            for position, leaf in layout.resident.items():
                if layout.places[position].role != NEXT:
                    self.rows[position] = self._rows_for(ring, old, position, leaf, share)
                if layout.places[position].role == PAIRED:
                    self.sides[position] = self._sides_for(ring, old, position, leaf, share)
        for own, following in layout.resident_pairs:
            self.rows[following], self.sides[following] = self.rows[own], self.sides[own]

    @staticmethod
    def _row_bytes(ring: Ring) -> int:
        places = ring.layout.places
        return sum(
            leaf.nbytes for p, leaf in ring.layout.resident.items() if places[p].role != NEXT
        )

    def _empty(self, rows: int, leaf: Leaf) -> Tensor:
        word = word_of(leaf.dtype)
        shape = rows, leaf.nbytes // word.itemsize
        try:
            return sys.modules["torch"].empty(shape, dtype=word, device=self.device)
        except RuntimeError as error:
            raise CapacityError(
                f"'{leaf.name}' needs {rows * leaf.nbytes:,} bytes on {self.device}, which torch "
                "refused. Lower the capacity, or leave out device= and move each batch with "
                "batch.to."
            ) from error

    def _rows_for(
        self, ring: Ring, old: Ring | None, position: int, leaf: Leaf, share: bool
    ) -> Tensor:
        kept = old.tables.rows.get(position) if old else None
        if share and kept is not None and len(kept) == ring.slots + 1:
            return kept
        table = self._empty(ring.slots + 1, leaf)
        table[-1] = 0
        if old and kept is not None:
            for here, there in old.moves_to(ring):
                table[there] = kept[here]
        elif leaf.default is not None:
            default = to_device(np.frombuffer(leaf.default, np.uint8), self.device)
            for start, stop in ring.slot_spans():
                table[start:stop] = default.view(table.dtype)
        return table

    def _sides_for(
        self, ring: Ring, old: Ring | None, position: int, leaf: Leaf, share: bool
    ) -> Tensor:
        kept = old.tables.sides.get(position) if old else None
        if share and kept is not None and len(kept) == len(ring.sides):
            return kept
        table, used = self._empty(len(ring.sides), leaf), ring.side_cells.top + 1
        if kept is not None:
            table[:used] = kept[:used]
        return table

    def send(self, array: Array) -> Tensor:
        """An array of our own, as a tensor on the device."""
        tensor = self._from_numpy(array)
        return tensor if self._is_cpu else to_device(tensor, self.device)

    def upload(
        self, attributes: Iterable[Array], arrays: dict[int, Any], masks: dict[str, Array]
    ) -> tuple[list[Tensor], dict[int, Any], dict[str, Tensor]]:
        """The parts of a batch that were read on the host, as tensors. Text stays as it is."""
        for position, array in arrays.items():
            if type(array) is np.ndarray and not array.dtype.hasobject:
                arrays[position] = self.send(array)
        masks = {name: self.send(mask) for name, mask in masks.items()}
        return [*map(self.send, attributes)], arrays, masks

    def gather(
        self, ring: Ring, places: Array, sources: Iterable[tuple[int, int]], shape: tuple[int, ...]
    ) -> dict[int, Any]:
        """The leaves that a read wants, each from that row of `places` which is its source."""
        aside = np.empty((2, places.shape[1]), np.int64)
        count = number_places(places, ring.steps, ring.sides, aside)
        slots, found = self.send(places).unbind(), {}
        which, entries = self.send(aside[:, :count]).unbind() if count else (None, None)
        for position, source in sources:
            words = self.rows[position].index_select(0, slots[source])
            if count and ring.layout.places[position].role == NEXT:
                words.index_copy_(0, which, self.sides[position].index_select(0, entries))
            found[position] = from_words(words, ring.schema.leaves[position], shape)
        return found
