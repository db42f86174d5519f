"""relive's own JSON Lines: an episode a line, as `Episode.to_dict` gives it."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from relive._migration import Format
from relive.errors import FormatError
from relive.formats.conversations.assembly import episode_fields, objects_at, reward_of, whole_of
from relive.formats.conversations.entries import EpisodeExport, EpisodeFormat, ImportState, Json
from relive.formats.conversations.plain import escape_new_wrappers, from_plain, to_plain
from relive.formats.files.output import atomic_file
from relive.formats.files.records import MAX_RECORD_BYTES
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode

MARK = "relive"
_VERSIONS = Format[Json]([escape_new_wrappers])
VERSION = _VERSIONS.version


def _matches(record: Json) -> bool:
    """A marked record, or one written by hand as `EpisodeStore.add` takes it."""
    if MARK in record:
        return True
    return "task" in record and (
        isinstance(record.get("steps"), list) or record.keys() <= {*episode_fields()}
    )


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    episode = dict(record)
    if MARK in episode:
        version = episode.pop(MARK)
        _VERSIONS.migrate(episode, whole_of(version) or version, "the record")
        if not episode:
            return
        episode = from_plain(episode)
    if episode.get("task") is None:
        raise FormatError("the record has no 'task'")
    for name in ("id", "task", "group"):
        if type(episode.get(name)) is float and episode[name].is_integer():
            episode[name] = int(episode[name])
    episode["steps"] = objects_at(episode, "steps", required=False)
    episode["reward"] = reward_of(episode.get("reward"), "reward", state.report)
    if episode.get("finished") is False and episode["reward"] == _summed(episode["steps"]):
        # Left to the store, the reward goes on following the steps that are appended.
        episode["reward"] = None
    yield episode


def _summed(steps: list[Json]) -> float | None:
    rewards = [step["reward"] for step in steps if step.get("reward") is not None]
    try:
        return math.fsum(rewards) if rewards else None
    except (TypeError, ValueError, OverflowError):
        return None


def _write(episodes: Iterable["Episode"], path: Path, report: Report) -> None:
    with atomic_file(path) as file:
        for episode in episodes:
            line = msgspec.json.encode({MARK: VERSION, **to_plain(episode.to_dict())})
            if len(line) > MAX_RECORD_BYTES:
                raise FormatError(
                    f"Episode {episode.id!r} takes over {MAX_RECORD_BYTES >> 20} MiB as JSON, and "
                    "could not be read back. Write Parquet, or leave it out with a filter."
                )
            file.write(line + b"\n")
            report.count += 1
        if not report.count:  # An empty file would not say what it is.
            file.write(msgspec.json.encode({MARK: VERSION}) + b"\n")


FORMAT = EpisodeFormat("relive", _matches, _read, None)
EXPORT = EpisodeExport("jsonl", _write, (".jsonl", ".ndjson", ".json"))
