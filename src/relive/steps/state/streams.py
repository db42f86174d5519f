"""What one handle knows that others do not: its streams' newest steps and its random state."""

from typing import Any

import numpy as np

from relive._arguments import generator, integers, whole
from relive._tensors import Array
from relive.errors import ArgumentError
from relive.steps.kernels.draw import random_seed
from relive.steps.kernels.records import STREAMS
from relive.steps.state import arrays

DIRECT = 16384
"""Streams below this are their own cell of `tails`. Others borrow one while their step lives."""


class Streams:
    """See the write kernel for what a tail is."""

    def __init__(self, seed: Any = None) -> None:
        self.record = arrays.record(STREAMS)
        self.address = arrays.address(self.record)
        self.random = self.record.view(np.uint64).data
        self.reseed(seed)
        self.forget()

    def reseed(self, seed: Any) -> None:
        self.random[0] = int(generator(seed).integers(2**63))

    def forget(self) -> None:
        self._borrowed: dict[int, int] = {}
        self._use(np.zeros(DIRECT, np.int64))

    def _use(self, tails: Array) -> None:
        self.record["tails"] = arrays.address(tails)
        self.tails = tails

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(random_seed(self.address))

    def branch(self, number: int) -> None:
        """Become a new handle, whose draws follow from the old state and `number`."""
        seeds = np.random.SeedSequence([self.random[0], number])
        self.record["random"] = seeds.generate_state(1, np.uint64)
        self.forget()

    def cells(self, streams: list[int], oldest: int) -> list[int]:
        """The cell of each stream. Those whose steps are all older than `oldest` are recycled."""
        if DIRECT + len(self._borrowed) + len(streams) > len(self.tails):
            kept = {s: self.tails[cell] for s, cell in self._borrowed.items()}
            kept = {stream: tail for stream, tail in kept.items() if abs(tail) > oldest}
            tails = np.zeros(DIRECT + 2 * (len(kept) + len(streams)) + 64, np.int64)
            tails[:DIRECT] = self.tails[:DIRECT]
            tails[DIRECT : DIRECT + len(kept)] = list(kept.values())
            self._borrowed = {stream: DIRECT + i for i, stream in enumerate(kept)}
            self._use(tails)
        borrowed = self._borrowed
        return [
            s if s < DIRECT else borrowed.setdefault(s, DIRECT + len(borrowed)) for s in streams
        ]

    def newest(self, stream: int) -> int:
        """The id of the stream's newest step, which may have left, or -1."""
        cell = stream if stream < DIRECT else self._borrowed.get(stream)
        return -1 if cell is None else abs(int(self.tails[cell])) - 1

    def to_json(self, oldest: int) -> dict[str, Any]:
        cells = {cell: cell for cell in np.flatnonzero(self.tails[:DIRECT]).tolist()}
        tails = [
            [stream, int(self.tails[cell])] for stream, cell in (cells | self._borrowed).items()
        ]
        return {
            "random": self.random[0],
            "tails": [[stream, tail] for stream, tail in tails if abs(tail) > oldest],
        }

    @staticmethod
    def from_json(data: dict[str, Any], *, proven: bool) -> "Streams":
        """Unless `proven`, a stream continues only where a next_x shows that it does."""
        streams = Streams(0)
        streams.record["random"] = whole("random", data["random"], 0, 2**64 - 1)
        tails = {whole("stream", s, 0): whole("tail", t, -(2**62), 2**62) for s, t in data["tails"]}
        cells = streams.cells(list(tails), 0)
        streams.tails[cells] = [tail if proven else -abs(tail) for tail in tails.values()]
        return streams


def stream_numbers(name: str, given: Any, count: int) -> Array:
    """An argument that gives `count` streams, checked."""
    numbers = integers(name, given)
    if numbers.shape != (count,):
        raise ArgumentError(f"{name} must have the shape ({count},), not {numbers.shape}.")
    if numbers.min(initial=0) < 0:
        raise ArgumentError(f"{name} must be numbers of at least 0, not {numbers}.")
    return numbers
