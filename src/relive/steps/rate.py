"""`RateLimit`: how far writers and samplers may run ahead of each other."""

from dataclasses import dataclass

from relive._arguments import real, whole
from relive.errors import ArgumentError


@dataclass(frozen=True)
class RateLimit:
    """Keeps the steps sampled near `samples_per_insert` times the steps added past `min_size`.

    Below `min_size` steps, samplers wait and writers do not. After that a call waits while it
    would put the two more than `tolerance` sampled steps apart. One that is larger than
    `tolerance` by itself goes as soon as its side is not ahead, so no sizes can deadlock.

    Args:
        samples_per_insert: How often each step is to be sampled, on average.
        min_size: The steps to collect before any is sampled.
        tolerance: How far either side may run ahead, in sampled steps.
        timeout: The seconds after which a wait raises `RateLimitTimeout`. By default, never.
    """

    samples_per_insert: float
    min_size: int
    tolerance: float
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name in ("samples_per_insert", "tolerance"):
            object.__setattr__(self, name, real(name, getattr(self, name)))
        object.__setattr__(self, "min_size", whole("min_size", self.min_size, 0))
        if self.timeout is not None:
            object.__setattr__(self, "timeout", real("timeout", self.timeout))
        if not self.samples_per_insert:
            raise ArgumentError("samples_per_insert must be more than 0.")


def allows(
    rate: RateLimit, steps: int, *, writing: bool, held: int, added: int, sampled: int
) -> bool:
    """Whether `steps` may be written or sampled now, in a buffer with these counts."""
    if held < max(rate.min_size, 1):
        return writing
    owed = (added - rate.min_size) * rate.samples_per_insert - sampled
    if writing:
        return owed <= max(rate.tolerance - steps * rate.samples_per_insert, 0)
    return owed >= min(steps - rate.tolerance, 0)
