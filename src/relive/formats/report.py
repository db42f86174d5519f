"""Recording what an import or an export does, and what it leaves out."""

from dataclasses import dataclass, field
from typing import SupportsInt

from relive._warnings import warn
from relive.errors import DataWarning
from relive.formats import outcome


@dataclass
class Report(outcome.Report):
    """A report that readers and writers are still filling in."""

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

    def finished(self) -> outcome.Report:
        """The same report, without the means to fill it in."""
        report = outcome.Report()
        vars(report).update(self.to_dict())
        return report

    def warn(self) -> None:
        """Give `lines` as one `DataWarning`."""
        if lines := self.lines():
            warn(" ".join(lines), DataWarning)
