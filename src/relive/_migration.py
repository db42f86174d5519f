"""The one way in which stored data of an older format reaches the current one.

Each format lists its migrations. Its owner holds the data against other writers, calls
`Format.migrate`, and commits the result together with the new version number in one atomic step:
a rename or a transaction. So a kill leaves either version, whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from relive.errors import FormatError

Stored = TypeVar("Stored")


class NewerFormat(FormatError):
    """A later release wrote the data, so it must be neither read nor replaced."""


@dataclass(frozen=True)
class Format(Generic[Stored]):
    """A stored format. Its first migration takes version 1 to 2, the next 2 to 3, and so on."""

    migrations: Sequence[Callable[[Stored], None]] = ()

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return len(self.migrations) + 1

    def pending(self, found: object, what: str) -> Sequence[Callable[[Stored], None]]:
        """The migrations that version `found` needs. `what` names the data in an error."""
        if type(found) is not int or found < 1:
            raise FormatError(f"{what} is damaged: {found!r:.40} is not a format version.")
        if found > self.version:
            raise NewerFormat(
                f"{what} is in format version {found}, which is newer than this relive reads "
                f"(up to {self.version}). Upgrade relive."
            )
        return self.migrations[found - 1 :]

    def migrate(self, stored: Stored, found: object, what: str) -> None:
        """Bring `stored` from version `found` to the current one, in place."""
        for migration in self.pending(found, what):
            migration(stored)
