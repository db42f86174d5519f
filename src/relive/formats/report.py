"""What an import or an export did, and what it left out."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, SupportsInt

from relive.errors import DataWarning


@dataclass
class Report:
    """How a source was read, as `relive.read_with_report` gives it. Printing it shows all of it.

    Attributes:
        format: The name of the format, or of several with commas between them.
        unit: "steps" or "episodes".
        count: How many of those were read.
        files: From how many files.
        layouts: The conventions that were recognised within the format, such as "TorchRL".
        columns: For each field, and each role such as "episode", the columns that gave it.
        ends: How many episodes ended in each way.
        left_out: How many things of each description were left out.
        notes: Whatever else the warning says, a sentence each.
    """

    format: str = ""
    unit: str = "steps"
    count: int = 0
    files: int = 0
    layouts: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    ends: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    where: str = ""
    """The file and line of the episode that is being read."""
    signals: list[int] = field(default_factory=list)
    """Those that came, as Ctrl-C does, while steps were being added, and have yet to be raised."""

    def recognise(self, layout: str) -> None:
        """Record a convention that the source follows."""
        if layout not in self.layouts:
            self.layouts.append(layout)

    def use(self, name: str, *columns: str) -> None:
        """Record that these columns or keys of the source gave `name`."""
        self.columns[name] = list(dict.fromkeys([*self.columns.get(name, ()), *columns]))

    def end(self, how: str, count: SupportsInt = 1) -> None:
        """Count episodes that ended in one way. `how` follows the number: "terminated by done"."""
        if count:
            self.ends[how] += int(count)

    def leave_out(self, what: str, count: SupportsInt = 1) -> None:
        """Count things that were left out. `what` is a plural: "episodes of one row"."""
        if count:
            self.left_out[what] += int(count)

    def note(self, sentence: str) -> None:
        """Say something once, however often it happens."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def summary(self) -> list[str]:
        """A line each for the layout, the columns and the ends of episodes, where there are any."""
        same = [name for name, columns in self.columns.items() if columns == [name]]
        others = [f"{n} from {_few(c, 3)}" for n, c in self.columns.items() if n not in same]
        kept = [f"{_few(same, 12)} as named"] if same else []
        parts = {
            "Layout": ", ".join(filter(None, [self.format, *self.layouts])),
            "Columns": "; ".join([*others[:20], *kept]),
            "Episodes": "; ".join(f"{count:,} {how}" for how, count in self.ends.items()),
        }
        return [f"{label}: {text}." for label, text in parts.items() if text]

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as values that JSON can hold."""
        names = "format unit count files layouts columns ends left_out notes"
        return {name: getattr(self, name) for name in names.split()}

    def __str__(self) -> str:
        return "\n".join([*self.summary(), *self.lines()])

    def lines(self) -> list[str]:
        """A sentence for each thing that the user should hear."""
        counted = [f"Left out {what}: {count:,}." for what, count in self.left_out.items()]
        return counted + self.notes

    def warn(self) -> None:
        """Give `lines` as one `DataWarning`, on behalf of the caller's caller."""
        if lines := self.lines():
            warnings.warn(" ".join(lines), DataWarning, stacklevel=3)


def _few(names: list[str], most: int) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
