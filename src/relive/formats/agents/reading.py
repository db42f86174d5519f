"""Recognises agent files, and streams their records as episodes with ids that never change."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import msgspec
import xxhash

from relive.errors import FormatError
from relive.formats.agents import (
    atif,
    aworld,
    messages,
    native,
    parquet,
    responses,
    sharegpt,
    tau_bench,
    verl,
)
from relive.formats.agents.plain import to_plain
from relive.formats.agents.trl import reading as trl
from relive.formats.conversations.assembly import Json
from relive.formats.files.records import json_records, looks_like_json
from relive.formats.files.sources import Source
from relive.formats.report import Report


class Dialect(NamedTuple):
    """A kind of record. A Parquet file without one of its `keys` needs no closer look."""

    matches: Callable[[Json], bool]
    read: Callable[[Json, Report], Iterator[Json]]
    keys: tuple[str, ...]


# The first that matches is taken.
DIALECTS = {
    "atif": Dialect(atif.matches, atif.read, ("steps",)),
    "aworld": Dialect(aworld.matches, aworld.read, ("exp_meta",)),
    "tau-bench": Dialect(tau_bench.matches, tau_bench.read, ("traj",)),
    "responses": Dialect(responses.matches, responses.read, ("response", "object")),
    "relive": Dialect(native.matches, native.read, ("task",)),
    "trl": Dialect(trl.matches, trl.read, ("completion", "chosen")),
    "anthropic": Dialect(messages.is_anthropic, messages.read_chat, ("messages",)),
    "openai": Dialect(messages.is_chat, messages.read_chat, ("messages",)),
    "sharegpt": Dialect(sharegpt.matches, sharegpt.read, ("conversations",)),
    "verl": Dialect(verl.matches, verl.read, ("score",)),
}
ALIASES = {"nemo-gym": "responses", "sft": "openai", "dpo": "trl", "kto": "trl"}
FORMATS = (*DIALECTS, *ALIASES)

_RECORDS_TO_TRY = 3
_END: tuple[Any, str] = (None, "")
_THREAD_KEYS = {"conversation_id", "session_id", "thread_id", "episode_id", "episode", "task_id"}


def detect(source: Source) -> str | None:
    """The name of the file's format, or None if it holds no agent episodes."""
    if parquet.is_parquet(source):
        keys = [key for dialect in DIALECTS.values() for key in dialect.keys]
        return _dialect_of(parquet.first_row(source, keys))
    name = _first_dialect(source) if looks_like_json(source) else None
    if name != "atif" and not source.named and atif.is_beside_trajectory(source.path):
        return None
    return name


def _first_dialect(source: Source) -> str | None:
    """It looks past the first record, so that a fault in that one is reported as such."""
    with closing(json_records(source)) as records:
        for record in islice(records, _RECORDS_TO_TRY):
            if record.item == 0 and _is_message(record.value):
                return "openai"
            if name := _dialect_of(next(_unwrapped(record.value, ""))[0]):
                return name
    return None


def read_episodes(
    files: Iterable[tuple[Source, str]], growing: set[Any], report: Report
) -> Iterator[Json]:
    """The files' episodes. Each record is read as what it looks like, else as its file's format.

    `growing` gains the ids of those that are logged a step at a time.
    """
    with aworld.Gatherer() as rows:
        for source, format in files:
            seen: dict[int, int] = {}
            for name, episode in _read(source, ALIASES.get(format, format), report):
                if name == "aworld":
                    rows.add(episode, str(source))
                else:
                    yield episode if episode.get("id") is not None else _named(episode, seen)
        for episode, file in rows.episodes():
            report.where = f"{file}, task_id {episode['id']!r}"
            growing.add(episode["id"])
            yield episode


def _read(source: Source, format: str, report: Report) -> Iterator[tuple[str, Json]]:
    records = pairwise(chain(_records(source), [_END]))
    for index, ((record, where), (_, next_place)) in enumerate(records):
        report.where = where
        try:
            name = _choose(record, format)
            if name == "atif" and index == 0 and not next_place:  # A result is of one trial.
                record = atif.with_result(record, source.path)
            episodes = list(DIALECTS[name].read(record, report))
        except FormatError as error:
            raise FormatError(f"{where}: {str(error).rstrip('.')}.") from None
        yield from ((name, episode) for episode in episodes)


def _choose(record: Any, format: str) -> str:
    if not isinstance(record, dict):
        raise FormatError(f"a record must be an object, not {record!r:.60}")
    if format in DIALECTS and DIALECTS[format].matches(record):
        return format
    return _dialect_of(record) or (format if format in DIALECTS else "relive")


def _dialect_of(record: Any) -> str | None:
    if not isinstance(record, dict):
        return None
    return next((name for name, dialect in DIALECTS.items() if dialect.matches(record)), None)


def _named(episode: Json, seen: dict[int, int]) -> Json:
    """`episode` with the hash of its content as its id. Equal ones in a file are numbered."""
    try:
        content = msgspec.json.encode(episode, order="sorted")
    except (TypeError, UnicodeEncodeError):
        content = json.dumps(to_plain(episode), sort_keys=True).encode()
    digest = xxhash.xxh3_64_intdigest(content)
    count = seen[digest] = seen.get(digest, 0) + 1
    return {**episode, "id": f"{digest:016x}" + (f"-{count}" if count > 1 else "")}


def _is_message(value: Any) -> bool:
    """Whether `value` is a bare message, and no row of a table of many conversations."""
    has_keys = isinstance(value, dict) and {"role", "content"} <= value.keys()
    return has_keys and _THREAD_KEYS.isdisjoint(value)


def _records(source: Source) -> Iterator[tuple[Any, str]]:
    if parquet.is_parquet(source):
        yield from parquet.rows(source)
        return
    conversation: list[Any] = []  # The reader opens up an array, even one of messages.
    start = ""
    for record in json_records(source):
        if conversation and not record.item:
            yield {"messages": conversation}, start
            conversation = []
        if conversation:
            conversation.append(record.value)
        elif record.item == 0 and _is_message(record.value):
            conversation, start = [record.value], f"{source}, line {record.line}"
        else:
            yield from _unwrapped(record.value, record.where)
    if conversation:
        yield {"messages": conversation}, start


def _unwrapped(value: Any, where: str) -> Iterator[tuple[Any, str]]:
    """A record; a list of messages as one; or the records within one like {"episodes": [...]}."""
    if isinstance(value, list) and value and _is_message(value[0]):
        value = {"messages": value}
    if isinstance(value, dict) and _dialect_of(value) is None:
        names = [
            name
            for name, items in value.items()
            if isinstance(items, list) and items and _dialect_of(items[0])
        ]
        if names:
            for name in names:
                yield from ((item, f"{where}, {name}[{i}]") for i, item in enumerate(value[name]))
            return
    yield value, where
