"""An estimate and its percentile bootstrap interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relive._arguments import generator, real, whole
from relive.errors import ArgumentError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Estimate:
    """What an estimator found.

    Attributes:
        value: The estimate.
        interval: `(low, high)`, a percentile bootstrap over episodes; over steps for the reward per
            step of a log with no ends. It is infinite where there is only one to resample.
        effective_size: `sum(w)**2 / sum(w**2)` over the importance weights, out of `size`;
            `None` for the direct method, which has no weights.
        size: The steps that were used or, for an estimate of the return, the episodes.
        clipped: The steps whose weight was lowered to `max_weight`.
    """

    value: float
    interval: tuple[float, float]
    effective_size: float | None
    size: int
    clipped: int = 0

    def __float__(self) -> float:
        return self.value


class Bootstrap:
    """The settings of an interval, checked before any work is done."""

    def __init__(self, confidence: float, resamples: int, seed: int | None) -> None:
        if not 0 < real("confidence", confidence) < 1:
            raise ArgumentError(
                f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}."
            )
        self._tail = (1 - confidence) / 2
        self._resamples, self._random = whole("resamples", resamples, 2), generator(seed)

    def run(self, statistic: Callable[[Ints], float], units: int) -> tuple[float, float]:
        """The interval of `statistic`, which takes indices of units and gives NaN if undefined."""
        if units < 2:
            return -math.inf, math.inf
        values = np.array(
            [statistic(self._random.integers(units, size=units)) for _ in range(self._resamples)]
        )
        values = values[~np.isnan(values)]
        if len(values) < 2:
            return -math.inf, math.inf
        low, high = np.quantile(values, [self._tail, 1 - self._tail])
        return float(low), float(high)
