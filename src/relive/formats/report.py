"""What an import or an export did, and what it left out."""

import warnings
from collections import Counter
from dataclasses import dataclass, field

from relive.errors import DataWarning


@dataclass
class Report:
    """`count` is of steps or episodes, as `unit` says. `left_out` counts things by description."""

    format: str = ""
    unit: str = "steps"
    count: int = 0
    files: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    where: str = ""
    """The file and line of the episode that is being read."""
    signals: list[int] = field(default_factory=list)
    """Those that came, as Ctrl-C does, while steps were being added, and have yet to be raised."""

    def leave_out(self, what: str, count: int = 1) -> None:
        """Count things that were left out. `what` is a plural: "episodes of one row"."""
        if count:
            self.left_out[what] += int(count)

    def note(self, sentence: str) -> None:
        """Say something once, however often it happens."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def lines(self) -> list[str]:
        """A sentence for each thing that the user should hear."""
        counted = [f"Left out {what}: {count:,}." for what, count in self.left_out.items()]
        return counted + self.notes

    def warn(self) -> None:
        """Give `lines` as one `DataWarning`, on behalf of the caller's caller."""
        if lines := self.lines():
            warnings.warn(" ".join(lines), DataWarning, stacklevel=3)
