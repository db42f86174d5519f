"""Output that appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

from relive.formats.files.drafts import atomic_path
from relive.formats.files.sources import COMPRESSIONS


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` at the end, compressed as the suffix of `path` says."""
    format = COMPRESSIONS.get(path.suffix.lower())
    level = 6 if format == "gz" else None  # xopen's own choice for gzip is the weakest.
    with atomic_path(path) as draft, xopen(draft, "wb", level, threads=0, format=format) as file:
        yield file
