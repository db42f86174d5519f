"""Parquet with an episode a row: relive's own, and other programs' sets of conversations."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from relive._extras import require
from relive.errors import FormatError
from relive.formats.agents import native
from relive.formats.conversations.chat import parsed
from relive.formats.conversations.entries import EpisodeExport, Json, Records
from relive.formats.conversations.plain import is_unicode, to_plain
from relive.formats.files.output import atomic_file
from relive.formats.files.sources import Source, blamed
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode

_KEY = b"relive.episodes"
_LABELS = ("id", "task", "group")
_TYPES = {
    **dict.fromkeys(_LABELS, "string"),
    **{"reward": "float64", "success": "bool", "quality": "float64", "version": "int64"},
    **{"length": "int64", "finished": "bool", "created": "float64", "uses": "int64"},
    **{"last_used": "float64", "tags": "large_string", "steps": "large_string"},
    "exact_labels": "string",
}
_GROUP_BYTES = 32 << 20
_ROWS_AT_A_TIME = 64


def _write(episodes: Iterable["Episode"], path: Path, report: Report) -> None:
    arrow = require("pyarrow", "parquet")
    columns = [(name, arrow.type_for_alias(kind)) for name, kind in _TYPES.items()]
    schema = arrow.schema(columns, {_KEY: str(native.VERSION)})
    report.count = write_rows(map(_row, episodes), schema, path)


def write_rows(rows: Iterable[tuple[Json, int]], schema: Any, path: Path) -> int:
    """Write rows, each given with its size, a bounded group at a time. Returns their number."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    group: list[Json] = []
    count = held = 0
    with (
        atomic_file(path) as file,
        parquet.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):

        def flush() -> None:
            if group:
                writer.write_table(arrow.Table.from_pylist(group).select(schema.names).cast(schema))
            group.clear()

        for row, size in rows:
            group.append(row)
            count, held = count + 1, held + size + 1024
            if held >= _GROUP_BYTES:
                flush()
                held = 0
        flush()
    return count


def _row(episode: "Episode") -> tuple[Json, int]:
    row = episode.to_dict()
    # A column has one type, but a label can be a number.
    exact = {name: row[name] for name in _LABELS if not _fits_text(row[name])}
    for name, label in exact.items():
        row[name] = str(label).encode("utf-8", "replace").decode()
    row["exact_labels"] = exact or None
    for name in ("tags", "steps", "exact_labels"):
        if row[name] is not None:
            row[name] = msgspec.json.encode(to_plain(row[name])).decode()
    return row, len(row["tags"]) + len(row["steps"])


def _fits_text(label: Any) -> bool:
    return label is None or (isinstance(label, str) and is_unicode(label))


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with (
        source.on_disk() as path,
        blamed(source, arrow.ArrowException),
        parquet.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file,
    ):
        yield file


def _is_native(schema: Any) -> bool:
    return _KEY in (schema.metadata or {}) or "exact_labels" in schema.names


def has_text(schema: Any) -> bool:
    return any(re.search("string|json", str(kind)) for kind in schema.types)


def first_row(source: Source) -> Json:
    """The first row, or an empty one at once if the file is of steps, or has no text."""
    with _opened(source) as file:
        if _is_native(file.schema_arrow):
            return {native.MARK: native.VERSION}
        is_of_steps = any(key.startswith(b"relive") for key in file.schema_arrow.metadata or ())
        if is_of_steps or not has_text(file.schema_arrow):
            return {}
        return next(_rows(file, 1), {})


def rows(source: Source) -> Records:
    """Each row as the record that JSON would give, with its place in the file."""
    with _opened(source) as file:
        schema, total = file.schema_arrow, file.metadata.num_rows
        mark = (schema.metadata or {}).get(_KEY, b"1").decode(errors="replace")
        version = int(mark) if mark.isdecimal() else mark
        is_native = _is_native(schema)
        if is_native:
            yield {native.MARK: version}, str(source)
        for number, row in enumerate(_rows(file, _ROWS_AT_A_TIME), 1):
            where = f"{source}, row {number}"
            yield _native_record(row, version, where) if is_native else row, where
            if source.on_read:
                source.on_read(source.size * number // total)


def _rows(file: Any, batch_size: int) -> Iterator[Json]:
    schema, is_native = file.schema_arrow, _is_native(file.schema_arrow)
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(batch_size, [group], use_threads=False):
            for row in batch.to_pylist():
                yield row if is_native else as_json(row, schema)


def as_json(value: Any, kind: Any) -> Any:
    """A value of an Arrow type as JSON holds it, without the nulls that a struct fills in."""
    if isinstance(value, dict):
        given = ((name, item) for name, item in value.items() if item is not None)
        return {name: as_json(item, kind.field(name).type) for name, item in given}
    if isinstance(value, list):
        if hasattr(kind, "item_type"):
            return {str(key): as_json(item, kind.item_type) for key, item in value}
        return [as_json(item, getattr(kind, "storage_type", kind).value_type) for item in value]
    if isinstance(value, str) and getattr(kind, "extension_name", "") == "arrow.json":
        return parsed(value, object)
    return value if isinstance(value, str | int | float | None) else msgspec.to_builtins(value)


def _native_record(row: Json, version: object, where: str) -> Json:
    try:
        for name in ("tags", "steps", "exact_labels"):
            row[name] = None if row.get(name) is None else msgspec.json.decode(row[name])
        exact = row.pop("exact_labels") or {}
        return {native.MARK: version, **row, **exact}
    except (msgspec.DecodeError, RecursionError, TypeError) as error:
        raise FormatError(f"{where}: '{name}' does not hold valid JSON ({error}).") from None


EXPORT = EpisodeExport("parquet", _write, (".parquet", ".pq"))
