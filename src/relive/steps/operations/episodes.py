"""The episodes that a buffer holds from start to end."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from relive._tensors import Array
from relive.errors import NotEnoughData
from relive.steps.batch import Batch
from relive.steps.kernels.bounds import check_counters
from relive.steps.kernels.episodes import list_whole
from relive.steps.operations import reading
from relive.steps.state import arrays
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked, unwinding
from relive.steps.state.ring import Ring
from relive.steps.values import selection
from relive.steps.values.arguments import FieldNames

_LEAST_BYTES = 1024


def whole_episodes(ring: Ring) -> tuple[Array, Array]:
    """The first id and the length of each, in order of finishing."""
    changes, listed = ring.episode_list
    if changes != ring.state["episode_changes"]:
        check_counters(ring.address)
        firsts, lengths = np.empty((2, ring.state["finished"]), np.int64)
        count = list_whole(ring.address, firsts, lengths) if len(firsts) else 0
        listed = firsts[:count], lengths[:count]
        ring.episode_list = int(ring.state["episode_changes"]), listed
    return listed


class Episodes(Sequence[Batch]):
    """A live view of the episodes that a buffer holds from start to end, in order of finishing.

    It has a length, and can be indexed, sliced and iterated. Each episode is read when it is asked
    for, as a `Batch` whose leading axis is time. Open episodes, and those whose first steps have
    been evicted, are not in it.
    """

    def __init__(self, handle: Handle, fields: list[str] | None = None) -> None:
        self._handle, self._fields = handle, fields

    def __call__(self, *, fields: FieldNames) -> "Episodes":
        """The same view, reading only some fields.

        Args:
            fields: Names such as "reward" or "obs.state".

        Raises:
            FieldError: The buffer has no such field.
        """
        return Episodes(self._handle, _checked(self._handle, fields))

    def __len__(self) -> int:
        return len(_listed(self._handle)[0])

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> list[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | list[Batch]:
        return _read_at(self._handle, index, self._fields)

    def __iter__(self) -> Iterator[Batch]:
        """The episodes held now. One that is no longer whole when its turn comes is skipped."""
        listed = zip(*_listed(self._handle), strict=True)
        batches = (_read_if_whole(self._handle, *episode, self._fields) for episode in listed)
        return (batch for batch in batches if batch is not None)

    def __repr__(self) -> str:
        return f"<{len(self)} episodes>"


@locked
def _checked(handle: Handle, fields: FieldNames) -> list[str] | None:
    names = None if fields is None else selection.listed(fields)
    selection.select(handle.ring.schema, names)
    return names


@locked
def _listed(handle: Handle) -> tuple[Array, Array]:
    return whole_episodes(handle.ring)


@locked
def _read_at(handle: Handle, index: int | slice, fields: Any) -> Batch | list[Batch]:
    firsts, lengths = whole_episodes(handle.ring)
    if isinstance(index, slice):
        chosen = zip(firsts[index], lengths[index], strict=True)
        return [reading.episode(handle, first, length, fields) for first, length in chosen]
    if not -len(firsts) <= operator.index(index) < len(firsts):
        raise IndexError(f"There is no episode {index}: the buffer holds {len(firsts)}.")
    return reading.episode(handle, firsts[index], lengths[index], fields)


@locked
def _read_if_whole(handle: Handle, first: Any, length: Any, fields: Any) -> Batch | None:
    if not handle.ring.holds(first):
        return None
    batch = reading.episode(handle, first, length, fields)
    return batch if batch.mask[-1] else None


@unwinding
def sample_episodes(handle: Handle, count: int, replace: bool, fields: Any) -> list[Batch]:
    with handle.rate_limited(count):
        ring = handle.ring
        firsts, lengths = whole_episodes(ring)
        if len(firsts) < (1 if replace else count):
            raise NotEnoughData(
                f"The buffer holds {len(firsts)} episodes from start to end, among its "
                f"{ring.state['live']} steps, and this draw needs {1 if replace else count}. "
                "Wait for more to end, or call end_episode."
            )
        names = _checked(handle, fields)
        arrays.check_fits(count * _LEAST_BYTES, f"A list of {count:,} episodes", "Ask for fewer.")
        chosen = handle.streams.generator().choice(len(firsts), count, replace)
        return [reading.episode(handle, firsts[i], lengths[i], names, drawn=True) for i in chosen]
