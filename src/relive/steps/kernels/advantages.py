"""Generalised advantage estimation (Schulman et al. 2016, arXiv 1506.02438).

Arrays are flat, in order of time, with `lanes` entries for each step of time.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from relive._jit import kernel
from relive._tensors import Array

TERMINATED, TRUNCATED, REAL = 1, 2, 4


@intrinsic  # type: ignore[untyped-decorator]
def _select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice without a branch. It vectorises, and unlike a product with a flag it stops a NaN."""
    signature = if_true(condition, if_true, if_false)
    return signature, lambda _context, builder, _signature, values: builder.select(*values)


@kernel
def step_kinds(terminated: Array, truncated: Array, mask: Array) -> Array:
    """The three flags as bits. They are as wide as a float32, so that loops over both vectorise."""
    kinds = np.empty(len(mask), np.int32)
    for i in range(len(mask)):
        kinds[i] = terminated[i] * TERMINATED | truncated[i] * TRUNCATED | mask[i] * REAL
    return kinds


@kernel
def generalised_advantages(
    reward: Array,
    value: Array,
    final_value: Array,
    last_value: Array,
    kinds: Array,
    gamma: Any,
    gae_lambda: Any,
) -> tuple[Array, Array]:
    """A[t] = reward[t] + gamma * (V[t+1] + gae_lambda * A[t+1]) - V[t], and the returns A + V.

    The bracket is 0 at a termination, `final_value[t]` at a truncation, and `last_value` after
    the newest step. Filler is passed over, with A = 0. All floats have the same dtype.
    """
    lanes, zero = len(last_value), gamma - gamma
    advantage, returns = np.empty_like(value), np.empty_like(value)
    # Two rows of brackets take turns: one updated in place would need slow masked stores.
    following, brackets = np.empty_like(last_value), np.empty_like(last_value)
    for lane in range(lanes):
        following[lane] = last_value[lane]
    for row in range(len(value) - lanes, -1, -max(lanes, 1)):
        for lane in range(np.uint64(lanes)):
            i = np.uint64(row) + lane
            kind, baseline, ahead = kinds[i], value[i], following[lane]
            bootstrap = _select(kind & TRUNCATED != 0, final_value[i], ahead)
            bootstrap = _select(kind & TERMINATED != 0, zero, bootstrap)
            estimate, real = reward[i] + gamma * bootstrap - baseline, kind & REAL != 0
            brackets[lane] = _select(real, baseline + gae_lambda * estimate, ahead)
            advantage[i] = estimate = _select(real, estimate, zero)
            returns[i] = baseline + estimate
        following, brackets = brackets, following
    return advantage, returns
