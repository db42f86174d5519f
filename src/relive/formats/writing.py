"""The way out: `write`."""

from __future__ import annotations

import os
from typing import Any

import relive
from relive.errors import ArgumentError
from relive.formats.agents.writing import write_episodes
from relive.formats.files.sources import as_path
from relive.formats.report import Report
from relive.formats.steps.writing import write_steps
from relive.formats.stored import is_store, is_url, stored_kind


def write(
    container: Any, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> None:
    """Write a buffer's steps or a store's episodes to `path`, replacing it whole or not at all.

    Without `format`, the suffix decides; a further .gz, .bz2, .xz or .zst compresses the file.
    What is left out comes as a `DataWarning`.
    """
    write_with_report(container, path, format, **options).warn()


def write_with_report(
    container: Any, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> Report:
    """As `write`, with a `Report` in place of the warning."""
    if is_url(path):
        raise ArgumentError("write makes a file. For a database, call read with url= or into=.")
    target = as_path(path)
    if stored := stored_kind(target):
        raise ArgumentError(f"{target} holds a {stored} container already. Write to another path.")
    if not isinstance(format, str | None):
        raise ArgumentError(f"format must be a name such as 'parquet', not {format!r}.")
    format = format and format.lower()
    if is_store(container):
        return write_episodes(container, target, format, options)
    if not isinstance(container, relive.ReplayBuffer):
        raise ArgumentError(
            f"write takes a ReplayBuffer or an EpisodeStore, not a {type(container).__name__}."
        )
    return write_steps(container, target, format, options)
