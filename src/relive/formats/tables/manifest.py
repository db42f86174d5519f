"""The manifest in relive's own files of steps, by which they read back exactly."""

import json
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

import relive
from relive._migration import Format
from relive._trees import dotted, nest
from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables.cells import unlabelled
from relive.formats.tables.columns import Array, Column, Table
from relive.formats.tables.loading import Steps, count_ends, mention_lost_starts

FORMAT = Format[dict[str, Any]]()
MANIFEST_COLUMN = "relive"
MANIFEST_START = '{"format":"relive-steps"'


class Stored(msgspec.Struct, omit_defaults=True):
    """One array of a field, and the columns that hold its values, in C order."""

    path: list[str | int]
    dtype: str
    shape: list[int]
    columns: list[str]
    stack_axis: int | None = None
    compress: bool = False


class Manifest(msgspec.Struct):
    """`episode`, `step` and `cut` name the columns that keep the boundaries."""

    fields: list[Stored]
    episode: str
    step: str
    cut: str
    metadata: dict[str, Any]

    def to_json(self) -> str:
        body = {"format": "relive-steps", "version": FORMAT.version, **msgspec.to_builtins(self)}
        return json.dumps(body, separators=(",", ":"))


def restored(table: Table, report: Report, wanted: bool = True) -> Steps | None:
    """The steps as they were written, or None if the table has been edited beyond that.

    A newer version is refused even where they are not `wanted`, as its columns may mean more.
    """
    if table.manifest is None:
        return None
    try:
        body = json.loads(table.manifest)
        FORMAT.migrate(body, body["version"], table.name)
        manifest = msgspec.convert(body, Manifest)
        storage = {
            dotted(tuple(kept.path)): relive.Field(None, kept.dtype, kept.stack_axis, kept.compress)
            for kept in manifest.fields
        }
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        if isinstance(error, FormatError):
            raise
        raise FormatError(
            f"{table.name} has a damaged description of its fields: {error}"
        ) from None
    expected = {manifest.episode, manifest.step, manifest.cut}
    expected.update(name for kept in manifest.fields for name in kept.columns)
    if not wanted or table.columns.keys() - {MANIFEST_COLUMN} != expected - {MANIFEST_COLUMN}:
        return None
    try:
        episode = _ids(table.columns[manifest.episode])
        step, cut = (_values(table.columns[name]) for name in (manifest.step, manifest.cut))
        fields = nest((tuple(kept.path), _array(table, kept)) for kept in manifest.fields)
    except _Edited:
        return None
    order = np.argsort(episode, kind="stable")
    if ((np.diff(episode[order]) == 0) & (np.diff(step[order]) != 1)).any():
        return None
    mention_lost_starts(episode, step, report)
    settings = {name: replace(field, dtype=None) for name, field in storage.items()}
    steps = Steps(fields, episode, cut.astype(bool), table.name, settings, manifest.metadata)
    report.recognise("written by relive")
    for kept in manifest.fields:
        report.use(dotted(tuple(kept.path)), *kept.columns)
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


def _array(table: Table, kept: Stored) -> Array:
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
