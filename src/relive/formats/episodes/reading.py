"""Recognises agent files, and streams their records as episodes with ids that never change."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import Any

import msgspec
import xxhash

from relive.errors import ArgumentError, FormatError
from relive.formats.agents import atif, aworld, native, parquet, records
from relive.formats.conversations.assembly import PAIR, UNHASHED, label_of, short_hash, without
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json, Records
from relive.formats.conversations.plain import to_plain
from relive.formats.episodes import rows
from relive.formats.episodes.accounting import Accountant, KeyMapping
from relive.formats.episodes.unknown import advice, has_prose, is_text_log
from relive.formats.files.records import json_records
from relive.formats.files.sources import Source
from relive.formats.probe import Probe
from relive.formats.registry import EPISODES
from relive.formats.report import Report

_RECORDS_TO_TRY = 3
_END: tuple[Any, str] = (None, "")
_THREAD_KEYS = {"conversation_id", "session_id", "thread_id", "episode_id", "episode", "task_id"}


def detect(probe: Probe, columns: Mapping[str, Any]) -> EpisodeFormat | None:
    """The file's format: `records` for a log of an unknown one, and None if it is no log."""
    source = probe.source
    if whole := next((format for format in EPISODES if format.claims(source)), None):
        return whole
    mapping = KeyMapping(columns)
    if rows.is_table(probe):
        return _format_of_table(probe, mapping)
    format, tried = None, []
    for record in _first_records(probe):  # Past the first, so that a fault in it is told as such.
        tried.append(record)
        if format := _format_of(mapping.renamed(record)):
            break
    if format is not atif.FORMAT and not source.named and atif.is_beside_trajectory(source.path):
        return None
    return format or (records.FORMAT if is_text_log(tried, probe.role) else None)


def _format_of_table(probe: Probe, columns: KeyMapping) -> EpisodeFormat | None:
    """Most such tables are of steps, so the names of the columns alone do not decide."""
    first_rows = rows.first_rows(probe, columns.message_keys)
    named = (rows.with_usual_names(row, columns.given.values()) for row in first_rows)
    format = next(filter(None, map(_format_of, map(columns.renamed, named))), None)
    # A summary of episodes has their fields, and would give them without their steps.
    if format not in (None, native.FORMAT) and (columns.message_keys or has_prose(first_rows)):
        return format
    return records.FORMAT if is_text_log(first_rows, probe.role) else None


def unknown_log(probe: Probe) -> FormatError:
    """The error for a file that `detect` took for a log of an unknown layout."""
    found = rows.first_rows(probe, ()) if rows.is_table(probe) else _first_records(probe)
    first = next((record for record in found if isinstance(record, dict)), {})
    return FormatError(f"{probe.source} {advice(first)}")


def _first_records(probe: Probe) -> Iterator[Any]:
    if probe.carrier == "parquet":
        yield parquet.first_row(probe.source)
    elif probe.carrier == "json":
        with closing(json_records(probe.source)) as found:
            for record in islice(found, _RECORDS_TO_TRY):
                is_conversation = record.item == 0 and _is_message(record.value)
                value = [record.value] if is_conversation else record.value
                yield next(_unwrapped(value, "", Report()))[0]


def read_episodes(
    files: Iterable[tuple[Probe, EpisodeFormat]], columns: Mapping[str, Any], state: ImportState
) -> Iterator[Json]:
    """The files' episodes. Each record is read as what it looks like, else as its file's format."""
    mapping, ids = KeyMapping(columns), _Ids(state)
    accountant = Accountant(mapping, state.report)
    with aworld.RowSorter() as sorter:
        for probe, file_format in files:
            ids.repeats.clear()
            for format, episodes in _read(probe, file_format, mapping, accountant, state):
                if format is aworld.FORMAT:
                    sorter.add(episodes[0], str(probe.source))
                else:
                    yield from ids.given_to(episodes)
        for episode, file in sorter.episodes():
            state.report.where = f"{file}, task_id {episode['id']!r}"
            state.growing.add(episode["id"])
            yield episode
    for name, key in mapping.unseen.items():
        raise ArgumentError(f"columns= takes the {name} from {key!r}, which no record has.")


def _read(
    probe: Probe,
    file_format: EpisodeFormat,
    columns: KeyMapping,
    accountant: Accountant,
    state: ImportState,
) -> Iterator[tuple[EpisodeFormat, list[Json]]]:
    """The format and the episodes of each record."""
    found = pairwise(chain(_records(probe, file_format, columns, state.report), [_END]))
    for index, ((record, where), (_, next_place)) in enumerate(found):
        state.report.where, state.path = where, probe.source.path
        state.is_only_record = index == 0 and not next_place
        try:
            record = columns.renamed(record)
            format = _choose(record, file_format)
            if format is aworld.FORMAT and columns.given:
                raise ArgumentError("AWorld's rows say what their keys are. Drop columns=.")
            episodes = list(format.read(record, state))
            if columns.given:
                fields = columns.fields(record, format, state.report)
                episodes = [_overridden(episode, fields) for episode in episodes]
        except FormatError as error:
            raise FormatError(f"{where}: {str(error).rstrip('.')}.") from None
        if episodes:
            accountant.account(format, record, episodes[0])
        if format is not file_format:
            state.report.recognise(format.name)
        yield format, episodes


def _overridden(episode: Json, fields: Json) -> Json:
    if UNHASHED in episode:
        episode[UNHASHED] = {k: v for k, v in episode[UNHASHED].items() if k not in fields}
    return episode | fields


def _choose(record: Any, file_format: EpisodeFormat) -> EpisodeFormat:
    if file_format is records.FORMAT:
        return file_format
    if not isinstance(record, dict):
        raise FormatError(f"a record must be an object, not {record!r:.60}")
    return file_format if file_format.matches(record) else _format_of(record) or file_format


def _format_of(record: Any) -> EpisodeFormat | None:
    if not isinstance(record, dict):
        return None
    return next((format for format in EPISODES if format.matches(record)), None)


class _Ids:
    """Names episodes by the hash of their content. Equal ones within a file are numbered."""

    def __init__(self, state: ImportState) -> None:
        self._state = state
        self.repeats: Counter[str] = Counter()
        self._unhashed: dict[str, str] = {}

    def given_to(self, episodes: list[Json]) -> list[Json]:
        """The episodes of one record, with their ids."""
        unhashed = [episode.pop(UNHASHED, None) for episode in episodes]
        ids = [self._hash(e) if e.get("id") is None else e["id"] for e in episodes]
        if not episodes or unhashed[0] is None:
            return [{**episode, "id": id} for episode, id in zip(episodes, ids, strict=True)]
        if pair := unhashed[0].get(PAIR):  # Several pairs can have one task, or one group.
            name = {"group" if episodes[0]["group"] is None else PAIR: self._numbered(pair)}
            unhashed = [name | without(more, PAIR) for more in unhashed]
        # An id does not depend on what is unhashed, so the store may hold it with other values.
        held = [episode for id in ids if (episode := self._state.held(id))]
        pairs = {(episode.group, label_of(episode.tags.get(PAIR))) for episode in held}
        if len(held) == len(ids) and len(pairs) == 1:
            self._state.known += len(ids)
            return []
        mark = short_hash(ascii(unhashed))
        if held or any(self._unhashed.setdefault(id, mark) != mark for id in ids):
            ids = [f"{id}-{mark}" for id in ids]  # Such as one reply that is in two pairs.
        return [
            {**episode, **more, "id": id}
            for episode, more, id in zip(episodes, unhashed, ids, strict=True)
        ]

    def _hash(self, episode: Json) -> str:
        try:
            content = msgspec.json.encode(episode, order="sorted")
        except (TypeError, UnicodeEncodeError):
            content = json.dumps(to_plain(episode), sort_keys=True).encode()
        return self._numbered(xxhash.xxh3_64_hexdigest(content))

    def _numbered(self, name: str) -> str:
        self.repeats[name] += 1
        return name if self.repeats[name] == 1 else f"{name}-{self.repeats[name]}"


def _is_message(value: Any) -> bool:
    """Whether `value` is a bare message, and no row of a table of many conversations."""
    has_keys = isinstance(value, dict) and {"role", "content"} <= value.keys()
    return has_keys and _THREAD_KEYS.isdisjoint(value)


def _records(probe: Probe, format: EpisodeFormat, columns: KeyMapping, report: Report) -> Records:
    source = probe.source
    if format.claims(source):
        return format.records(source)
    if probe.carrier == "parquet":
        return parquet.rows(source)
    if probe.carrier != "arrow" and source.encoding == "cp1252":
        report.note("A file that is not UTF-8 was read as Windows-1252.")
    if rows.is_table(probe):
        found, given = rows.records(probe, columns.message_keys, report), columns.given.values()
        if format is records.FORMAT:
            return found
        return ((rows.with_usual_names(row, given), where) for row, where in found)
    if format is records.FORMAT:
        return ((record.value, record.where) for record in json_records(source))
    return _json_conversations(source, report)


def _json_conversations(source: Source, report: Report) -> Records:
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
            yield from _unwrapped(record.value, record.where, report)
    if conversation:
        yield {"messages": conversation}, start


def _unwrapped(value: Any, where: str, report: Report) -> Records:
    """A record; a list of messages as one; or the records within one like {"episodes": [...]}."""
    if isinstance(value, list) and value and _is_message(value[0]):
        value = {"messages": value}
    if (table := rows.of_columns(value)) and _format_of(table[0]):
        yield from ((row, f"{where}, row {number}") for number, row in enumerate(table, 1))
        return
    is_unknown = isinstance(value, dict) and _format_of(value) is None
    lists = {
        name: items
        for name, items in (value.items() if is_unknown else ())
        if isinstance(items, list) and items and _format_of(items[0])
    }
    if not lists:
        yield value, where
        return
    if others := [name for name in value if name not in lists]:
        report.note(f"The keys beside the list of records were left out: {', '.join(others):.300}.")
    for name, items in lists.items():
        yield from ((item, f"{where}, {name}[{index}]") for index, item in enumerate(items))
