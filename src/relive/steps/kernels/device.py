"""Finding the rows of a device's tables that a write or a read needs."""

import numpy as np

from relive._jit import kernel
from relive._tensors import Array
from relive.steps.kernels.records import LIVE, NEXT_ROW, Integers


@kernel
def newest_sides(steps: Array, tails: Integers, cells: Integers, head: int, out: Integers) -> None:
    """Fill `out` with the side entry of each stream's newest step, or 0 if that has left."""
    lap = head - head % len(steps)
    for i in range(len(cells)):
        step_id, out[i] = abs(tails[cells[i]]) - 1, 0
        if cells[i] >= 0 and max(head - len(steps), -1) < step_id < head:
            step = steps[step_id - lap]
            out[i] = step.side if step.flags & LIVE else 0


@kernel
def own_sides(steps: Array, first: int, which: Integers, sides: Integers) -> int:
    """Of the steps from the id `first` on, list and count those that keep their own next_x."""
    slot, count = first % len(steps), 0
    for i in range(len(which)):
        if steps[slot].side and steps[slot].flags & LIVE:
            which[count], sides[count], count = i, steps[slot].side, count + 1
        slot = slot + 1 if slot + 1 < len(steps) else 0
    return count


@kernel
def number_places(places: Integers, rows: Array, sides: Array, aside: Integers) -> int:
    """Turn the addresses that a read found into slots. One slot past the last is padding.

    A next_x may lie in a side entry instead. Those are counted, and the two rows of `aside` say
    which they are, and in which entries.
    """
    first_row, first_side, count = np.int64(rows.ctypes.data), np.int64(sides.ctypes.data), 0
    for part in range(len(places)):
        for i in range(places.shape[1]):
            row, side = places[part, i] - first_row, places[part, i] - first_side
            places[part, i] = len(rows)
            if 0 <= row < len(rows) * rows.strides[0]:
                places[part, i] = row // rows.strides[0]
            elif part == NEXT_ROW and 0 <= side < len(sides) * sides.strides[0]:
                aside[0, count], aside[1, count], count = i, side // sides.strides[0], count + 1
    return count
