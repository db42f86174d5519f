"""Chooses the writer for a store's episodes."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.errors import ArgumentError, NotEnoughData
from relive.formats.agents import native, parquet, spreadsheet
from relive.formats.agents.trl import loadable, sets
from relive.formats.files.progress import Bar
from relive.formats.files.sources import plain_suffix
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode, EpisodeStore

_EXACT = {"jsonl": native.write, "parquet": parquet.write}
_TRAINING = {
    "sft": (sets.sft, ("messages", "tools")),
    "dpo": (sets.dpo, ("prompt", "chosen", "rejected", "tools")),
    "kto": (sets.kto, ("prompt", "completion", "label", "tools")),
}
_BY_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".csv": "csv",
}
FORMATS = (*_EXACT, "csv", *_TRAINING)


def write_episodes(
    store: "EpisodeStore", path: Path, format: str | None, options: dict[str, Any]
) -> Report:
    """Write the episodes that match `where=`, replacing `path` only once all went well."""
    where = options.pop("where", None)
    if options:
        raise ArgumentError(f"Writing episodes takes only where=, not {min(options)}=.")
    by_suffix = _BY_SUFFIX.get(plain_suffix(path))
    chosen = format or by_suffix
    if chosen not in FORMATS:
        asked = f"as {format!r}" if format else f"to {path.name} by its suffix"
        raise ArgumentError(
            f"Episodes cannot be written {asked}. End the name in .jsonl or .parquet, or give "
            "the format: jsonl, parquet, csv, sft, dpo or kto."
        )
    if by_suffix == "csv" and chosen != "csv":
        raise ArgumentError(f"The format {chosen} is not CSV. End the name in .jsonl or .parquet.")
    report = Report(chosen, "episodes", files=1)
    with Bar("Writing", store.count(where)) as bar:

        def episodes() -> Iterator["Episode"]:
            for number, episode in enumerate(store.iterate(where), 1):
                bar.reach(number)
                yield episode

        if chosen == "csv":
            tags = dict.fromkeys(name for episode in episodes() for name in episode.tags)
            spreadsheet.write(episodes(), sorted(tags), path, report)
            return report
        if chosen in _EXACT:
            _EXACT[chosen](episodes(), path, report)
            if not format and (hint := re.search(r"(?<![a-z])(sft|dpo|kto)(?![a-z])", path.name)):
                report.note(
                    f"These are whole episodes. For a training set, ask for the format {hint[1]}."
                )
            return report
        make_rows, columns = _TRAINING[chosen]
        rows = make_rows(store, episodes, report)
        if (first := next(rows, None)) is None:
            reasons = " ".join(report.lines()) or "No episode was chosen."
            raise NotEnoughData(f"The {chosen.upper()} set would be empty. {reasons}")
        report.unit = "rows"
        if by_suffix == "parquet":
            report.count = loadable.write_parquet(chain([first], rows), columns, path)
        else:
            report.count = loadable.write_json_lines(chain([first], rows), path)
    return report
