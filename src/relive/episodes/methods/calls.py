"""All of a store's calls: those on its episodes, and those on it as a whole."""

import os
from pathlib import Path

from relive.episodes import checks, opening
from relive.episodes.methods.drawing import Drawing
from relive.episodes.methods.reading import Reading
from relive.episodes.methods.writing import Writing
from relive.errors import ArgumentError


class Calls(Writing, Reading, Drawing):
    def check(self) -> list[str]:
        """Read everything, and describe up to 100 problems. A sound store gives an empty list."""
        return checks.problems(self._database)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the store as one SQLite file, while others go on using it.

        Args:
            path: A new file, or an earlier backup, which is replaced whole or not at all.

        Raises:
            FormatError: The file holds something other than a store.
            StorageError: The file is open as a store, or cannot be written.
        """
        if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
            raise ArgumentError("backup needs the path of a file, and cannot write to a URL.")
        opening.back_up(self._database, Path(path).expanduser().absolute())

    def close(self) -> None:
        """Let go of the database. Every write that has returned is stored already."""
        self._database.close()
