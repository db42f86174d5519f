"""Where steps lie in their episodes, and moving along those."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relive._arguments import integers
from relive._tensors import Array
from relive.errors import ArgumentError
from relive.steps.kernels import walk
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import unwinding
from relive.steps.state.refusals import id_error


class Location(NamedTuple):
    """Where steps lie. Each array has the shape of their ids, and -1 for the id -1.

    Attributes:
        episode: The id of the episode's first step, which may have left the buffer.
        index: How many steps came before in the episode.
        remaining: How many have come after, so far.
    """

    episode: NDArray[np.int64]
    index: NDArray[np.int64]  # type: ignore[assignment]
    remaining: NDArray[np.int64]


@unwinding
def shift(handle: Handle, ids: Any, offsets: Any, cross: bool = False) -> Array:
    ids, offsets = integers("ids", ids), integers("offsets", offsets)
    try:
        moved, offsets = (np.array(a, order="C") for a in np.broadcast_arrays(ids, offsets))
    except ValueError:
        raise ArgumentError(
            f"ids of the shape {ids.shape} do not broadcast with offsets of {offsets.shape}. "
            "For several offsets from each id, pass ids[:, None]."
        ) from None
    with handle.lock:
        if not walk.shift(handle.ring.address, moved.reshape(-1), offsets.reshape(-1), cross):
            raise id_error(handle.ring, ids)
    return moved


@unwinding
def locate(handle: Handle, ids: Any) -> tuple[Location, Array]:
    """Where each step is, and how many earlier steps of its episode are still held."""
    ids = integers("ids", ids)
    out = np.empty((4, ids.size), np.int64)
    with handle.lock:
        if not walk.locate(handle.ring.address, ids.flatten(), out):
            raise id_error(handle.ring, ids)
    first, index, remaining, earlier = (row.reshape(ids.shape) for row in out)
    return Location(first, index, remaining), earlier
