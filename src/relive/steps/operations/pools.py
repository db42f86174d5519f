"""Turning the frame numbers that a read finds in rows into values."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from relive._tensors import Array
from relive.steps.kernels.frames import read_stacks
from relive.steps.operations.decoding import read_images, read_texts
from relive.steps.state.ring import Ring
from relive.steps.values.fields import Leaf

_NO_NUMBERS, _NO_BYTES = np.empty(0, np.int32), np.empty(0, np.uint8)


def read_pool(ring: Ring, pool: int, leaf: Leaf, numbers: list[Array]) -> list[Array]:
    """The values for each array of frame numbers, whose last axis is the stack. 0 is padding.

    `numbers` is all that one call needs from this pool: that of x, and then that of next_x.
    """
    if leaf.is_text:
        return [read_texts(ring, pool, leaf, each) for each in numbers]
    if leaf.encoded:
        return read_images(ring, pool, leaf, numbers)
    values = [np.empty(each.shape[:-1] + leaf.shape, leaf.dtype) for each in numbers]
    for arguments in _in_pairs(numbers, values):
        read_stacks(ring.pools[pool], *arguments)
    return values


def _in_pairs(numbers: list[Array], values: list[Array]) -> Iterator[list[Array]]:
    """The kernel's arguments. x and next_x go together where they are of the same steps."""
    for _, alike in groupby(zip(numbers, values, strict=True), lambda pair: pair[0].shape):
        flat = [[each.reshape(-1), out.reshape(-1).view(np.uint8)] for each, out in alike]
        yield [*flat[0], *(flat[1] if len(flat) > 1 else [_NO_NUMBERS, _NO_BYTES])]
