"""`relive.Report`: the part of a report that users see."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(init=False)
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

    def __init__(self) -> None:
        self.layouts, self.columns, self.notes = [], {}, []
        self.ends, self.left_out = Counter(), Counter()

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
        return {each.name: getattr(self, each.name) for each in fields(Report)}

    def __str__(self) -> str:
        return "\n".join([*self.summary(), *self.lines()])

    def lines(self) -> list[str]:
        """The sentences of the warning: what was left out, filled in or in doubt."""
        counted = [f"Left out {what}: {count:,}." for what, count in self.left_out.items()]
        return counted + self.notes


def _few(names: list[str], most: int) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
