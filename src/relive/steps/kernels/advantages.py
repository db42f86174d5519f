"""Generalised advantage estimation (Schulman et al. 2016, arXiv 1506.02438).

Arrays are flat, in order of time, with `lanes` entries for each step of time.
"""

from typing import Any

import numpy as np

from relive._jit import kernel
from relive._tensors import Array

TERMINATED, TRUNCATED, REAL = 1, 2, 4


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
    count, zero = len(value), gamma - gamma
    advantage, returns = np.empty_like(value), np.empty_like(value)
    brackets = np.empty(count + len(last_value), value.dtype)
    following = brackets[len(last_value) :]
    for lane in range(len(last_value)):
        brackets[count + lane] = last_value[lane]
    # Selections vectorise, and unlike a product with a flag they stop a NaN at a boundary.
    for back in range(count):
        i = np.uint64(count - 1 - back)
        kind, baseline, final, ahead = kinds[i], value[i], final_value[i], following[i]
        bootstrap = final if kind & TRUNCATED else ahead
        bootstrap = zero if kind & TERMINATED else bootstrap
        estimate = reward[i] + gamma * bootstrap - baseline
        bracket = baseline + gae_lambda * estimate
        brackets[i] = bracket if kind & REAL else ahead
        estimate = estimate if kind & REAL else zero
        advantage[i] = estimate
        returns[i] = baseline + estimate
    return advantage, returns
