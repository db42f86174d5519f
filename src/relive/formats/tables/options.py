"""The arguments of `read` that say how to understand a table."""

from dataclasses import dataclass, field
from numbers import Integral

from relive.errors import ArgumentError
from relive.formats.tables.mapping import ColumnMapping


@dataclass(frozen=True)
class Options:
    """`mapping` is `columns=`. The others are as `read` describes them."""

    mapping: ColumnMapping = field(default_factory=ColumnMapping)
    time_limit: int | None = None
    episodic: bool = True
    transitions: bool = True
    format: str | None = None

    def __post_init__(self) -> None:
        limit = self.time_limit
        whole = isinstance(limit, Integral) and not isinstance(limit, bool)
        if limit is not None and not (whole and 0 < limit < 2**62):
            raise ArgumentError(f"time_limit must be a number of steps, at least 1, not {limit!r}.")
        for name in ("episodic", "transitions"):
            if (value := getattr(self, name)) not in (True, False):
                raise ArgumentError(f"{name} must be True or False, not {value!r}.")

    @property
    def given(self) -> bool:
        """Whether any says what the columns mean, or how episodes end."""
        return bool(self.mapping.given) or self.time_limit is not None or not self.episodic
