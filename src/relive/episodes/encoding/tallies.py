"""Running totals of a cohort's members, so that its figures cost the same however many it has."""

import math
from typing import Any, NamedTuple

import msgspec

from relive.errors import FormatError


class Outcome(NamedTuple):
    """The columns of an episode that a tally follows."""

    finished: int
    success: int | None
    reward: float | None

    @classmethod
    def of(cls, columns: dict[str, Any]) -> "Outcome":
        return cls(columns["finished"], columns["success"], columns["reward"])


class Tally(msgspec.Struct):
    """Totals over the finished members.

    The rewards are summed as whole multiples of 2**-scale. That is exact, so no error builds up
    as members come and go, and equal rewards have a spread of exactly 0.
    """

    size: int = 0
    judged: int = 0
    successes: int = 0
    rewarded: int = 0
    scale: int = 0
    total: int = 0
    squares: int = 0

    @classmethod
    def unpack(cls, data: bytes) -> "Tally":
        try:
            return cls(*[int(part, 16) for part in data.split()])
        except (ValueError, TypeError, AttributeError):
            raise FormatError("A group's totals are damaged. Restore the store.") from None

    def pack(self) -> bytes:
        return b"%x %x %x %x %x %x %x" % msgspec.structs.astuple(self)

    def count(self, outcome: Outcome, sign: int = 1) -> None:
        """Take a member in, or with a `sign` of -1 out."""
        finished, success, reward = outcome
        if not finished:
            return
        self.size += sign
        if success is not None:
            self.judged += sign
            self.successes += sign * success
        if reward is not None:
            numerator, denominator = reward.as_integer_ratio()
            scale = denominator.bit_length() - 1
            self._refine(scale)
            units = numerator << (self.scale - scale)
            self.rewarded += sign
            self.total += sign * units
            self.squares += sign * units * units

    def agrees_with(self, other: "Tally") -> bool:
        self._refine(other.scale)
        other._refine(self.scale)
        return self == other

    def _refine(self, scale: int) -> None:
        if scale > self.scale:
            self.total <<= scale - self.scale
            self.squares <<= 2 * (scale - self.scale)
            self.scale = scale

    @property
    def is_flat(self) -> bool:
        """Whether no two rewards differ."""
        return self.rewarded * self.squares == self.total**2

    @property
    def success_rate(self) -> float:
        return self.successes / self.judged if self.judged else math.nan

    @property
    def mean_reward(self) -> float:
        return self.total / (self.rewarded << self.scale) if self.rewarded else math.nan

    @property
    def reward_std(self) -> float:
        """With ddof 1; 0 for fewer than two rewards."""
        count = self.rewarded
        if self.is_flat:
            return 0.0
        # The root is taken of an integer, with 64 more bits, since the variance may overflow.
        spread = ((count * self.squares - self.total**2) << 128) // (count * (count - 1))
        try:
            return math.isqrt(spread) / (1 << (self.scale + 64))
        except OverflowError:
            return math.inf
