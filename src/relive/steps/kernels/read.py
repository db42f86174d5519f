"""Copying steps out of their rows, with their n-step returns."""

import numpy as np

from relive._jit import helper, inline, kernel
from relive._tensors import Array
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.memory import (
    address_of,
    copy,
    copy_small,
    float32s,
    float64s,
    int64s,
    prefetch,
    prefetch_span,
    uint8s,
)
from relive.steps.kernels.priorities import BLOCK
from relive.steps.kernels.records import (
    COLUMN_BYTES,
    FIRST,
    HEADER,
    LAST,
    LAST_ROW,
    LIVE,
    NEXT_ROW,
    PLAN_BYTES,
    TERMINATED,
    Record,
    as_column,
    as_plan,
    as_state,
    as_step,
)
from relive.steps.kernels.rows import row_of, side_at

# A ring's scratch during a read: for each step of a block, the addresses of its own row, its
# window's last row and its next_x; the window's discount; the link that it followed last; then its
# sums of rewards.
_LAST, _NEXT, _FACTORS, _DISTANCES, SUMS = (8 * BLOCK * part for part in range(1, 6))
_BYTES_AT_A_TIME = 4096
"""Copying fewer would not fill the wait for the next rows, and fetching more crowds the cache."""


@inline
def _following(ring: Record, row: int) -> int:
    """The next row of the stream. Whoever loads it checks that it links back."""
    expect(0 <= as_step(row).next < ring.slots)
    following: int = row + as_step(row).next * ring.row_bytes
    size = ring.slots * ring.row_bytes
    return following - size * (following >= ring.rows + size)  # type: ignore[no-any-return]


@inline
def _reward(plan: Record, row: int, part: int) -> float:
    at = row + plan.reward_offset
    return float64s(at)[part] if plan.reward_bytes == 8 else np.float64(float32s(at)[part])


@helper
def _put(plan: Record, target: int, first: int, stride: int, source: int, count: int) -> None:
    """Store float64 values in the reward's dtype."""
    if plan.reward_bytes == 8:
        for i in range(count):
            float64s(target)[first + i * stride] = float64s(source)[i]
    else:
        for i in range(count):
            float32s(target)[first + i * stride] = float64s(source)[i]


@helper
def _look_ahead(ring: Record, plan: Record, size: int, n_step: int, gamma: float) -> None:
    """Move each window's last row on, summing rewards. All move together, so misses overlap."""
    last, factors = int64s(ring.scratch + _LAST), float64s(ring.scratch + _FACTORS)
    sums, going = float64s(ring.scratch + SUMS), int64s(ring.scratch + _NEXT)
    parts, moving, factor = plan.reward_count if plan.reward else 0, size, 1.0
    for i in range(size):
        going[i], int64s(ring.scratch + _DISTANCES)[i] = i, 0
        prefetch_span(last[i], plan.extent)
    for i in range(size * parts):
        sums[i] = 0.0
    n_step, distances = min(n_step or ring.slots, ring.slots), int64s(ring.scratch + _DISTANCES)
    while moving:
        n_step, still = n_step - 1, 0
        for j in range(moving):
            i = going[j]
            row = last[i]
            expect(distances[i] == 0 or as_step(row).previous == distances[i])
            if parts == 1:
                sums[i] += factor * _reward(plan, row, 0)
            else:
                for part in range(parts):
                    sums[i * parts + part] += factor * _reward(plan, row, part)
            factors[i] = factor * gamma
            if n_step and as_step(row).next and as_step(row).flags & (LIVE | LAST) == LIVE:
                last[i], distances[i] = _following(ring, row), as_step(row).next
                prefetch(last[i])
                prefetch(last[i] + plan.reward_offset)
                going[still], still = i, still + 1
        moving, factor = still, factor * gamma


@inline
def _find_next(ring: Record, last: int) -> int:
    step = as_step(last)
    following = address_of(side_at(ring, step.side)) if step.side else _following(ring, last)
    return following if step.flags & LIVE else ring.blank


@inline
def _copy_rows(target: int, rows: int, offset: int, size: int, first: int, stop: int) -> None:
    for i in range(first, stop):
        copy_small(target + i * size, int64s(rows)[i] + offset, size)


@helper
def _gather(ring: Record, plan: Record, out: int, start: int, size: int) -> None:
    """Copy the columns of a few steps at a time, while the next few rows are on their way."""
    rows, extent = int64s(ring.scratch), plan.extent
    pair_bytes = ring.pair_bytes if plan.wants_next else 0
    few = min(max(_BYTES_AT_A_TIME // (extent + pair_bytes), 4), 16)
    for first in range(-2 * few, size, few):
        for i in range(first + 2 * few, min(first + 3 * few, size)):
            prefetch_span(rows[i], extent)
        for i in range(max(first + few, 0), min(first + 2 * few, size) if plan.wants_next else 0):
            following = rows[BLOCK * NEXT_ROW + i] = _find_next(ring, rows[BLOCK * LAST_ROW + i])
            prefetch_span(following + HEADER, pair_bytes)
        stop = min(first + few, size)
        for index in range(plan.columns if first >= 0 else 0):
            column = as_column(address_of(plan) + PLAN_BYTES + index * COLUMN_BYTES)
            source, offset, width = (
                ring.scratch + 8 * BLOCK * column.row,
                column.offset,
                column.size,
            )
            target = out + column.target + start * width
            if width == 1:  # The two commonest widths get loops without a branch.
                _copy_rows(target, source, offset, 1, first, stop)
            elif width == 4:
                _copy_rows(target, source, offset, 4, first, stop)
            else:
                _copy_rows(target, source, offset, width, first, stop)


@helper
def _describe(ring: Record, plan: Record, out: int, start: int, size: int) -> bool:
    """Write the batch's attributes. False if a step has been removed."""
    own, last = int64s(ring.scratch), int64s(ring.scratch + _LAST)
    factors, blank, all_live = float64s(ring.scratch + _FACTORS), ring.blank, True
    masks, firsts = uint8s(out + plan.mask + start), uint8s(out + plan.first + start)
    lasts, parts = uint8s(out + plan.last + start), plan.reward_count
    for i in range(size):
        flags = as_step(own[i]).flags
        all_live &= (flags & LIVE != 0) | (own[i] == blank)
        masks[i], firsts[i], lasts[i] = flags & LIVE, flags & FIRST != 0, flags & LAST != 0
        factors[i] *= as_step(last[i]).flags & (LIVE | TERMINATED) == LIVE
    for i in range(size if plan.wants_next else 0):
        step, following = as_step(last[i]), as_step(int64s(ring.scratch + _NEXT)[i])
        if step.flags & LIVE and not step.side:
            expect(following.previous == step.next != 0)
    for part in range(parts):
        _put(plan, out + plan.discount, start * parts + part, parts, ring.scratch + _FACTORS, size)
    return all_live


@kernel
def read(
    address: int, plan_address: int, block: Array, count: int, n_step: int, gamma: float, drawn: int
) -> bool:
    """Fill `block`, which starts with `count` ids, as the plan says. False if one is not held.

    `drawn` is added to the ring's count of sampled steps.
    """
    ring, plan, out = checked_ring(address), as_plan(plan_address), address_of(block)
    state, own, last = as_state(ring.state), int64s(ring.scratch), int64s(ring.scratch + _LAST)
    oldest, head, parts = state.oldest, state.head, plan.reward_count
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        for i in range(size):
            step_id = int64s(out)[start + i]
            if not oldest <= step_id < head and step_id != -1:
                expect(not drawn)
                return False
            own[i] = last[i] = ring.blank if step_id == -1 else row_of(ring, step_id)
            float64s(ring.scratch + _FACTORS)[i] = gamma
        if n_step != 1:
            _look_ahead(ring, plan, size, n_step, gamma)
        _gather(ring, plan, out, start, size)
        if not _describe(ring, plan, out, start, size):
            expect(not drawn)
            return False
        if n_step != 1 and plan.reward:
            _put(plan, out + plan.reward, start * parts, 1, ring.scratch + SUMS, size * parts)
        for part in range(3 if plan.places else 0):
            target = out + plan.places + 8 * (part * count + start)
            copy(target, ring.scratch + 8 * BLOCK * part, 8 * size)
    state.sampled += drawn
    return True
