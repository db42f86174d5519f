"""Chooses the writer for a store's episodes."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.errors import ArgumentError
from relive.formats.conversations.entries import EpisodeExport, ExportedEpisodes
from relive.formats.files.progress import Bar
from relive.formats.files.sources import plain_suffix
from relive.formats.registry import EPISODE_EXPORTS
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import EpisodeStore

_TRAINING_SET = re.compile(r"(?<![a-z])(sft|dpo|kto)(?![a-z])")


def write_episodes(
    store: "EpisodeStore", path: Path, format: str | None, options: dict[str, Any]
) -> Report:
    """Write the episodes that match `where=`, replacing `path` only once all went well."""
    export, where = _export_for(path, format), options.pop("where", None)
    if unknown := options.keys() - {*export.options}:
        known = " and ".join(f"{name}=" for name in ("where", *export.options))
        raise ArgumentError(f"Writing {export.name} takes only {known}, not {min(unknown)}=.")
    store.iterate(where, strict=True)  # A misspelt name is refused before `count` warns of it.
    report = Report(export.name, "episodes", files=1)
    with Bar("Writing", store.count(where)) as bar:
        export.write(ExportedEpisodes(store, where, bar.reach), path, report, **options)
    if not format and export.name != "csv" and (hint := _TRAINING_SET.search(path.name)):
        report.note(f"These are whole episodes. For a training set, ask for the format {hint[1]}.")
    return report


def _export_for(path: Path, format: str | None) -> EpisodeExport:
    suffix = plain_suffix(path)
    for export in EPISODE_EXPORTS:
        if export.name == format if format else suffix in export.suffixes:
            if suffix == ".csv" and export.name != "csv":
                raise ArgumentError(
                    f"The format {format} is not CSV. End the name in .jsonl or .parquet."
                )
            return export
    asked = f"as {format!r}" if format else f"to {path.name} by its suffix"
    raise ArgumentError(
        f"Episodes cannot be written {asked}. End the name in .jsonl or .parquet, or give "
        f"the format: {', '.join(export.name for export in EPISODE_EXPORTS)}."
    )
