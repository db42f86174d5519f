"""A CSV with a row for each episode, to look at in a spreadsheet. It does not read back."""

import codecs
import csv
import re
from pathlib import Path
from typing import Any

from relive.formats.conversations.assembly import episode_fields
from relive.formats.conversations.chat import text_of
from relive.formats.conversations.entries import EpisodeExport, ExportedEpisodes, Json
from relive.formats.files.output import atomic_file
from relive.formats.report import Report

_FORMULA = re.compile(r"[\t\r\n']|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_OR_DATE = re.compile(r"[\d.,:/%eE+\- ]+|(?i:true|false)")


def is_summary(row: Json) -> bool:
    """Whether a row is of such a file, by the cells that are never empty in one."""
    return {"id", "task", "finished", "uses"} <= row.keys() and "steps" not in row


def _write(episodes: ExportedEpisodes, path: Path, report: Report) -> None:
    fields = [name for name in episode_fields() if name not in ("tags", "steps")]
    tags = sorted({name for episode in episodes for name in episode.tags})
    with atomic_file(path) as file:
        file.write(codecs.BOM_UTF8)  # Without it, Excel guesses another encoding.
        table = csv.writer(codecs.getwriter("utf-8")(file, "replace"))
        table.writerow(map(_cell, fields + tags))
        for episode in episodes:
            values = [getattr(episode, name) for name in fields]
            table.writerow(map(_cell, values + [episode.tags.get(name) for name in tags]))
            report.count += 1
    report.note("CSV holds the fields and tags, without the steps. For a copy, write .jsonl.")


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run or convert gets an apostrophe, which marks it as text."""
    if value is None or isinstance(value, int | float):
        return value
    text = text_of(value)
    looks_numeric = _NUMBER_OR_DATE.fullmatch(text) and text.strip("eE ")
    return f"'{text}" if _FORMULA.match(text) or looks_numeric else text


EXPORT = EpisodeExport("csv", _write, (".csv",))
