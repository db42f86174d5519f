"""The statistics with which a field is normalised."""

import math
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from relive._tensors import Array, to_numpy
from relive._trees import leaves
from relive.errors import FieldError, NotEnoughData
from relive.steps.operations import reading
from relive.steps.state import arrays
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.values import selection
from relive.steps.values.fields import Leaf

_QUANTILES = (0.01, 0.99)
_BYTES_AT_ONCE = 2**25
_MOST_CHANNELS = 4


class FieldStats(TypedDict):
    """`count` is the number of steps. The others have a value for each component, or channel."""

    count: int
    mean: NDArray[np.floating[Any]]
    std: NDArray[np.floating[Any]]
    min: NDArray[np.floating[Any]]
    max: NDArray[np.floating[Any]]
    q01: NDArray[np.floating[Any]]
    q99: NDArray[np.floating[Any]]


@locked
def field_stats(handle: Handle, fields: Any) -> dict[str, FieldStats]:
    ids, schema = handle.ring.ids(), handle.ring.schema
    if not len(ids):
        raise NotEnoughData("The buffer is empty. Add steps before you ask for their statistics.")
    chosen = [leaf for leaf in schema.leaves if leaf.dtype.kind in "iuf" and not _is_image(leaf)]
    if fields is not None:
        chosen = []
        for name in selection.listed(fields):
            named = (schema.leaves[position] for position in selection.named(schema, name))
            if not (numbers := [leaf for leaf in named if leaf.dtype.kind in "biuf"]):
                raise FieldError(f"'{name}' holds no real numbers. Leave it out of field_stats.")
            chosen += numbers
    return {leaf.name: _describe(handle, leaf, ids) for leaf in dict.fromkeys(chosen)}


def _describe(handle: Handle, leaf: Leaf, ids: Array) -> FieldStats:
    pieces = _pieces(handle, leaf, ids)
    table = _of_pixels(leaf, pieces) if _is_image(leaf) else _of_numbers(leaf, pieces, len(ids))
    # Normalising a float32 batch with these should leave it float32.
    table = table.astype(np.result_type(leaf.dtype, np.float32))
    mean, std, least, most, q01, q99 = (table[row, ...] for row in range(6))
    return FieldStats(count=len(ids), mean=mean, std=std, min=least, max=most, q01=q01, q99=q99)


def _pieces(handle: Handle, leaf: Leaf, ids: Array) -> Iterator[Array]:
    size = _BYTES_AT_ONCE // (leaf.nbytes + 64) + 1
    for start in range(0, len(ids), size):
        [(_, values)] = leaves(reading.get(handle, ids[start : start + size], 1, 1.0, [leaf.name]))
        yield to_numpy(values)


def _of_numbers(leaf: Leaf, pieces: Iterator[Array], count: int) -> Array:
    """Exact quantiles need all of a component's values at once."""
    arrays.check_fits(count * leaf.nbytes, f"Sorting '{leaf.name}'", "Name only other fields.")
    components, start = np.empty((math.prod(leaf.shape), count), leaf.dtype), 0
    for piece in pieces:
        components[:, start : start + len(piece)] = piece.reshape(len(piece), len(components)).T
        start += len(piece)
    table, size = np.empty((6, len(components))), _BYTES_AT_ONCE // (8 * count) + 1
    for start in range(0, len(components), size):
        values = components[start : start + size].astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            moments = values.mean(1), values.std(1), values.min(1), values.max(1)
            table[:, start : start + size] = *moments, *np.quantile(values, _QUANTILES, axis=1)
    return table.reshape(6, *leaf.shape)


def _frame_axes(leaf: Leaf) -> list[int]:
    return [axis for axis in range(len(leaf.shape)) if axis != leaf.stack_axis]


def _is_image(leaf: Leaf) -> bool:
    """Bytes with a height and a width, which are longer than any axis of channels."""
    long_axes = sum(leaf.shape[axis] > _MOST_CHANNELS for axis in _frame_axes(leaf))
    return leaf.dtype == np.uint8 and (long_axes >= 2 or str(leaf.compress) == "jpeg")


def _of_pixels(leaf: Leaf, pieces: Iterator[Array]) -> Array:
    """From a histogram for each channel, since the pixels may not fit in memory."""
    axes = _frame_axes(leaf)
    axis = None if len(axes) < 3 else min(axes[-1], axes[-3], key=leaf.shape.__getitem__)
    counts = np.zeros((1 if axis is None else leaf.shape[axis], 256), np.int64)
    for piece in pieces:
        channels = piece[None] if axis is None else np.moveaxis(piece, 1 + axis, 0)
        counts += [np.bincount(pixels.reshape(-1), minlength=256) for pixels in channels]
    return np.array([_of_histogram(channel) for channel in counts]).T


def _of_histogram(counts: Array) -> list[float]:
    levels, below = np.arange(256.0), counts.cumsum()
    mean = np.average(levels, weights=counts)
    std = np.average((levels - mean) ** 2, weights=counts) ** 0.5
    # As np.quantile does: between the two pixels that would lie around each rank, if sorted.
    part, rank = np.modf(np.array([0.0, 1.0, *_QUANTILES]) * (below[-1] - 1))
    lower, upper = np.searchsorted(below, [rank, rank + (part > 0)], side="right")
    return [mean, std, *(lower + part * (upper - lower))]
