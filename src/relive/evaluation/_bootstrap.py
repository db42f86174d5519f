"""An estimate and its percentile bootstrap interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from relive.errors import ArgumentError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Estimate:
    """What an estimator found.

    Attributes:
        value: The estimate.
        interval: Its bootstrap interval, `(low, high)`. It is infinite where there is only one
            episode or step to resample.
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


@dataclass(frozen=True)
class Bootstrap:
    """The settings of an interval, checked before any work is done."""

    confidence: float
    resamples: int
    seed: int | None

    def __post_init__(self) -> None:
        if not (isinstance(self.confidence, Real) and 0 < self.confidence < 1):
            raise ArgumentError(
                f"confidence must lie between 0 and 1, such as 0.95, not {self.confidence!r}."
            )
        if not (isinstance(self.resamples, Integral) and self.resamples >= 2):
            raise ArgumentError(
                f"resamples must be a whole number of at least 2, not {self.resamples!r}."
            )
        if not (self.seed is None or (isinstance(self.seed, Integral) and self.seed >= 0)):
            raise ArgumentError(
                f"seed must be a whole number of at least 0, or None, not {self.seed!r}."
            )

    def run(self, statistic: Callable[[Ints], float], units: int) -> tuple[float, float]:
        """The interval of `statistic`, which takes indices of units and gives NaN if undefined."""
        if units < 2:
            return -math.inf, math.inf
        random = np.random.default_rng(self.seed)
        values = np.array(
            [statistic(random.integers(units, size=units)) for _ in range(self.resamples)]
        )
        values = values[~np.isnan(values)]
        if len(values) < 2:
            return -math.inf, math.inf
        tail = (1 - self.confidence) / 2
        low, high = np.quantile(values, [tail, 1 - tail])
        return float(low), float(high)
