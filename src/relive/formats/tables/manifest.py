"""The manifest in relive's own files of steps, by which they read back exactly."""

import base64
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy as np

import relive
from relive._migration import Format
from relive._trees import dotted, nest
from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables.cells import unlabelled
from relive.formats.tables.columns import Array, Column, Table
from relive.formats.tables.jpeg import JpegFrames
from relive.formats.tables.loading import Steps, count_ends, mention_lost_starts, storage_of
from relive.formats.tables.mapping import ColumnMapping


def _allow_encoded(body: dict[str, Any]) -> None:
    """Version 2 may have fields of text and of JPEG. All others are as they were."""


FORMAT = Format([_allow_encoded])
MANIFEST_COLUMN = "relive"
MANIFEST_START = '{"format":"relive-steps"'


class ManifestField(msgspec.Struct, omit_defaults=True):
    """One array of a field, and the columns that hold its values, in C order.

    Each text and each JPEG file of a step has a column of its own. Where a format has no cells of
    bytes, the files are in Base64. If it cannot hold all of the texts, they are `quoted` as JSON.
    """

    path: list[str | int]
    dtype: str
    shape: list[int]
    columns: list[str]
    stack_axis: int | None = None
    compress: bool | Literal["jpeg"] = False
    quality: int | None = None
    quoted: bool = False

    @property
    def name(self) -> str:
        return dotted(tuple(self.path))

    @property
    def is_encoded(self) -> bool:
        """Whether its cells are texts or JPEG files."""
        return self.dtype == "object" or self.compress == "jpeg"

    def field(self) -> "relive.Field":
        shape = tuple(self.shape)
        return relive.Field(shape, self.dtype, self.stack_axis, self.compress, quality=self.quality)


class Manifest(msgspec.Struct):
    """`episode`, `step` and `cut` name the columns that keep the boundaries."""

    fields: list[ManifestField]
    episode: str
    step: str
    cut: str
    metadata: dict[str, Any]

    def to_json(self) -> str:
        body = {"format": "relive-steps", "version": FORMAT.version, **msgspec.to_builtins(self)}
        return json.dumps(body, separators=(",", ":"))


def mapping_for(text: str | None, origin: object, mapping: ColumnMapping) -> ColumnMapping:
    """How to read the cells of a file with this manifest: the text "7" is then no number."""
    fields = _parsed(text, origin).fields if text else []
    return mapping.keeping(name for kept in fields if kept.is_encoded for name in kept.columns)


def is_manifest(table: Table, name: str) -> bool:
    """Whether this column holds a manifest below the first row, where sorting has moved it."""
    keys = table.columns[name].children or {}
    return name == MANIFEST_COLUMN and {"format", "version", "fields"} <= keys.keys()


def _parsed(text: str, origin: object) -> Manifest:
    try:
        body = json.loads(text)
        FORMAT.migrate(body, body["version"], str(origin))
        manifest = msgspec.convert(body, Manifest)
        for kept in manifest.fields:
            kept.field()
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        if isinstance(error, FormatError):
            raise
        raise FormatError(f"{origin} has a damaged description of its fields: {error}") from None
    return manifest


def restored(table: Table, report: Report, wanted: bool = True) -> Steps | None:
    """The steps as they were written, if they are `wanted` and the table has not been edited.

    Otherwise the table is left to be read as any other, with its texts and frames decoded.
    """
    if table.manifest is None:
        return None
    manifest = _parsed(table.manifest, table.name)
    expected = {manifest.episode, manifest.step, manifest.cut}
    expected.update(name for kept in manifest.fields for name in kept.columns)
    if wanted and table.columns.keys() - {MANIFEST_COLUMN} == expected - {MANIFEST_COLUMN}:
        with suppress(_Edited):
            return _steps(table, manifest, report)
    for kept in manifest.fields:
        if kept.is_encoded and kept.columns:
            with suppress(_Edited):
                values = _decoded(table, kept)[:]
                blank = np.logical_and.reduce([table.columns.pop(n).missing for n in kept.columns])
                table.columns[kept.name] = Column(values, blank)
    return None


def _steps(table: Table, manifest: Manifest, report: Report) -> Steps:
    episode = _ids(table.columns[manifest.episode])
    step, cut = (_values(table.columns[name]) for name in (manifest.step, manifest.cut))
    fields = nest(
        (tuple(kept.path), (_decoded if kept.is_encoded else _array)(table, kept))
        for kept in manifest.fields
    )
    order = np.argsort(episode, kind="stable")
    if ((np.diff(episode[order]) == 0) & (np.diff(step[order]) != 1)).any():
        raise _Edited
    mention_lost_starts(episode, step, report)
    storage = storage_of({kept.name: kept.field() for kept in manifest.fields})
    steps = Steps(fields, episode, cut.astype(bool), table.name, storage, manifest.metadata)
    report.recognise("written by relive")
    for kept in manifest.fields:
        report.use(kept.name, *kept.columns)
    count_ends(steps, report)
    return steps


class _Edited(Exception):
    """A column no longer fits its description."""


def _ids(column: Column) -> Array:
    if column.fault or column.missing.any():
        raise _Edited
    return column.values


def _values(column: Column) -> Array:
    column = unlabelled(column)
    if column.fault or column.children is not None or column.missing.any():
        raise _Edited
    return column.values


def _decoded(table: Table, kept: ManifestField) -> Array | JpegFrames:
    is_jpeg, shape = kept.compress == "jpeg", kept.shape
    if is_jpeg:
        shape = [] if kept.stack_axis is None else shape[kept.stack_axis :][:1]
    if len(kept.columns) != math.prod(shape):
        raise _Edited
    cells = np.empty((len(table), len(kept.columns)), object)
    for place, name in enumerate(kept.columns):
        column = table.columns.get(name)
        if column is None or not (column.values.dtype == object or column.missing.all()):
            raise _Edited
        given: Iterable[Any] = np.where(
            column.missing, "", column.values.astype(object, copy=False)
        )
        if is_jpeg:
            given = [_file(table, row, name, cell) for row, cell in enumerate(given)]
        elif kept.quoted:
            given = list(map(_unquoted, given))
        cells[:, place] = np.fromiter(given, object, len(table))
    cells = cells.reshape(len(table), *shape)
    return JpegFrames(cells, kept.field()) if is_jpeg else cells


def _file(table: Table, row: int, name: str, cell: str | bytes) -> bytes:
    with suppress(ValueError):
        file = base64.b64decode(cell, validate=True) if isinstance(cell, str) else cell
        if file.startswith(b"\xff\xd8") and b"\xff\xd9" in file:
            return file
    raise table.error(
        row, f"'{name}' is no whole JPEG file. Spreadsheets cut long cells, so use the original."
    )


def _unquoted(cell: str) -> Any:
    """A cell that was typed in later has no quotation marks."""
    try:
        return json.loads(cell) if cell.startswith('"') else cell
    except ValueError:
        return cell


def _array(table: Table, kept: ManifestField) -> Array:
    dtype, shape = np.dtype(kept.dtype), (len(table), *kept.shape)
    given = [_values(table.columns[name]) for name in kept.columns]
    if sum(values.size for values in given) != np.prod(shape, dtype=object):
        raise _Edited
    if not given or not len(table):
        return np.zeros(shape, dtype)
    with np.errstate(all="ignore"):
        cast = [values.astype(dtype, copy=False) for values in given]
    if dtype.kind in "bui" and not all(map(np.array_equal, given, cast)):
        raise _Edited
    return (cast[0] if len(cast) == 1 else np.stack(cast, axis=1)).reshape(shape)
