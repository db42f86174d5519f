"""Turning the frame numbers that a read finds in rows into values."""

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
    flat = [
        (each.reshape(-1), out.reshape(-1).view(np.uint8))
        for each, out in zip(numbers, values, strict=True)
    ]
    if len(flat) == 2 and numbers[0].shape == numbers[1].shape:  # x and next_x of the same steps
        read_stacks(ring.pools[pool], *flat[0], *flat[1])
    else:
        for arguments in flat:
            read_stacks(ring.pools[pool], *arguments, _NO_NUMBERS, _NO_BYTES)
    return values
