"""The way out: `write`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import relive
from relive.errors import ArgumentError
from relive.formats.episodes.writing import write_episodes
from relive.formats.files.sources import as_path, plain_suffix
from relive.formats.registry import STEPS
from relive.formats.report import Report
from relive.formats.steps.minari import is_minari
from relive.formats.stored import is_store, is_url, stored_kind
from relive.formats.tables.export import Export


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
    return _write_steps(container, target, format, options)


def _write_steps(
    buffer: relive.ReplayBuffer, path: Path, format: str | None, options: dict[str, Any]
) -> Report:
    writers = {entry.name: (entry.write, entry.write_options) for entry in STEPS if entry.write}
    is_data_set = re.search(r"-v\d+$", path.name) or is_minari(path)
    name = format or ("minari" if is_data_set else plain_suffix(path).removeprefix("."))
    if name not in writers:
        choose = f"Choose the format from {', '.join(writers)}."
        raise ArgumentError(
            f"Steps cannot be written as {format!r}. {choose}"
            if format
            else f"The name {path.name!r} does not say how to write steps, as .parquet, .csv, .tsv "
            f"and .npz do. {choose} For a snapshot, call save."
        )
    writer, known = writers[name]
    if unknown := options.keys() - known:
        raise ArgumentError(f"Writing steps as {name} has no option {min(unknown)!r}.")
    report = Report(name, "steps", files=1)
    export = Export(buffer, report)
    report.count = len(export.ids)
    writer(export, path, report, **options)
    return report
