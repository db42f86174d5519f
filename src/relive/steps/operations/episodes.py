"""The episodes that a buffer holds from start to end."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from relive.errors import NotEnoughData
from relive.steps.batch import Batch
from relive.steps.hints import Array
from relive.steps.kernels.episodes import list_whole
from relive.steps.operations import reading
from relive.steps.state import arrays
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinds
from relive.steps.state.ring import Ring

_LEAST_BYTES = 1024


def whole_episodes(ring: Ring) -> tuple[Array, Array]:
    """The first id and the length of each, in order of finishing."""
    changes, listed = ring.episode_list
    if changes != ring.state["episode_changes"]:
        firsts, lengths = np.empty((2, ring.state["finished"]), np.int64)
        count = list_whole(ring.address, firsts, lengths) if len(firsts) else 0
        listed = firsts[:count], lengths[:count]
        ring.episode_list = int(ring.state["episode_changes"]), listed
    return listed


@unwinds()
class Episodes(Sequence[Batch]):
    """A live view of a buffer's whole episodes, in order of finishing. Each is a `Batch`."""

    def __init__(self, handle: Handle, fields: Any = None) -> None:
        self._handle, self._fields = handle, fields

    def __call__(self, *, fields: Any) -> "Episodes":
        """The same episodes with only some of their fields."""
        with self._handle.lock:
            return Episodes(self._handle, self._handle.ring.schema.select(fields))

    def __len__(self) -> int:
        with self._handle.lock:
            return len(whole_episodes(self._handle.ring)[0])

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> list[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | list[Batch]:
        with self._handle.lock:
            firsts, lengths = whole_episodes(self._handle.ring)
            if isinstance(index, slice):
                return list(map(self._read, firsts[index], lengths[index]))
            if not -len(firsts) <= operator.index(index) < len(firsts):
                raise IndexError(f"There is no episode {index}: the buffer holds {len(firsts)}.")
            return self._read(firsts[index], lengths[index])

    def _read(self, first: int, length: int) -> Batch:
        return reading.episode(self._handle, int(first), int(length), self._fields)

    def __iter__(self) -> Iterator[Batch]:
        """The episodes held now. One that is no longer whole when its turn comes is skipped."""
        with self._handle.lock:
            batches = map(self._read_if_held, *whole_episodes(self._handle.ring))
        return (batch for batch in batches if batch is not None and batch.mask[-1])

    def _read_if_held(self, first: Any, length: int) -> Batch | None:
        with self._handle.lock:
            return self._read(first, length) if self._handle.ring.holds(first) else None

    def __repr__(self) -> str:
        return f"<{len(self)} episodes>"


def sample_episodes(handle: Handle, count: int, replace: bool, fields: Any) -> list[Batch]:
    with handle.turn(count):
        ring = handle.ring
        firsts, lengths = whole_episodes(ring)
        if len(firsts) < (1 if replace else count):
            raise NotEnoughData(
                f"The buffer holds {len(firsts)} episodes from start to end, among its "
                f"{ring.state['live']} steps, and this draw needs {1 if replace else count}. "
                "Wait for more to end, or call end_episode."
            )
        names = ring.schema.select(fields)
        arrays.check_fits(count * _LEAST_BYTES, f"A list of {count:,} episodes", "Ask for fewer.")
        chosen = handle.streams.generator().choice(len(firsts), count, replace)
        return [
            reading.episode(handle, int(firsts[i]), int(lengths[i]), names, drawn=True)
            for i in chosen
        ]
