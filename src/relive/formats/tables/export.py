"""A buffer's steps on their way out, as columns that any format can write."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import relive
from relive._tensors import to_numpy
from relive._trees import by_name, dotted, leaves, nest, tree_map
from relive.errors import ArgumentError
from relive.formats.report import Report
from relive.formats.tables.columns import Array
from relive.formats.tables.jpeg import JpegFrames
from relive.formats.tables.loading import Steps, flagged, mention_lost_starts, storage_of
from relive.formats.tables.manifest import MANIFEST_COLUMN, Manifest, ManifestField


class Export:
    """The steps that a buffer holds now, oldest first, read a piece at a time."""

    def __init__(self, buffer: relive.ReplayBuffer, report: Report) -> None:
        # Other processes may write to a mapped buffer; a copy of it holds still.
        self.buffer = buffer if buffer.path is None else copy.deepcopy(buffer)
        self.ids = self.buffer.ids
        location = self.buffer.locate(self.ids)
        self.episode = np.unique(location.episode, return_inverse=True)[1]
        self.step = location.index
        self.sample = self.read(self.ids[:0]) if self.buffer.fields else {}
        self.cut = np.zeros(0, bool)
        if len(self.ids):
            names = [name for name in ("terminated", "done", "truncated") if name in self.sample]
            flags = self.buffer.get(self.ids, fields=names)
            self.cut = to_numpy(flags.last) & ~flagged(tree_map(to_numpy, flags), len(self.ids))
            is_prioritized = isinstance(self.buffer.sampler, relive.Prioritized)
            if is_prioritized and np.ptp(self.buffer.priorities(self.ids)):
                report.note("Left out the priorities. A snapshot, from buffer.save, keeps them.")

    def read(self, ids: Array, fields: list[str] | None = None) -> dict[str, Any]:
        return tree_map(to_numpy, self.buffer.get(ids, fields=fields))  # type: ignore[no-any-return]

    def stored(self, name: str, ids: Array) -> Array:
        """One array of a field, or its files if it is of JPEG."""
        from relive.steps import jpeg_bytes

        if self.buffer.fields[name].compress == "jpeg":
            return jpeg_bytes(self.buffer, name, ids)
        array: Array = by_name(self.read(ids, [name]))[name]
        return array

    def pieces(self, values_at_once: int) -> Iterator[slice]:
        width = sum(math.prod(array.shape[1:]) for _, array in leaves(self.sample))
        count = values_at_once // (width + 3) + 1
        return (slice(start, start + count) for start in range(0, len(self.ids), count))

    def steps(self, origin: str, report: Report) -> Steps:
        mention_lost_starts(self.episode, self.step, report)
        settings = self.buffer.fields

        def whole(name: str) -> Array | JpegFrames:
            values = self.stored(name, self.ids)
            return JpegFrames(values, settings[name]) if settings[name].quality else values

        fields = nest((path, whole(dotted(path))) for path, _ in leaves(self.sample))
        metadata = dict(self.buffer.metadata)
        return Steps(fields, self.episode, self.cut, origin, storage_of(settings), metadata)

    def manifest(
        self, columns_of: Callable[[str, tuple[int, ...]], list[str]], holds: Callable[[str], bool]
    ) -> Manifest:
        """The description of a file in which each array takes the columns `columns_of` names.

        `holds` says whether a cell of the file gives a text back as it is.
        """
        taken = {MANIFEST_COLUMN}

        def unused(name: str) -> str:
            while name in taken:
                name += "_"
            taken.add(name)
            return name

        fields = []
        for path, array in leaves(self.sample):
            name, shape = dotted(path), array.shape[1:]
            how = self.buffer.fields[name]
            kept = ManifestField(
                [*path], array.dtype.name, [*shape], [], how.stack_axis, how.compress, how.quality
            )
            parts = [(name, shape)] if math.prod(shape) else []
            if kept.is_encoded:
                count = math.prod(self.stored(name, self.ids[:0]).shape[1:])
                parts = [(name if count == 1 else f"{name}_{i}", ()) for i in range(count)]
            if array.dtype == object:
                kept.quoted = not all(map(holds, set(self.stored(name, self.ids).flat)))
            kept.columns = [unused(column) for part in parts for column in columns_of(*part)]
            fields.append(kept)
        metadata = dict(self.buffer.metadata)
        manifest = Manifest(fields, unused("episode"), unused("step"), unused("cut"), metadata)
        try:
            manifest.to_json()
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"The buffer's metadata must be JSON: {error}.") from None
        return manifest

    def columns(self, manifest: Manifest, rows: slice) -> dict[str, Array]:
        """These rows of every column of `manifest`."""
        columns = {manifest.episode: self.episode[rows], manifest.step: self.step[rows]}
        for kept in manifest.fields:
            columns |= self.cells(kept, rows)
        return {**columns, manifest.cut: self.cut[rows]}

    def cells(self, kept: ManifestField, rows: slice) -> dict[str, Array]:
        """These rows of the columns of one array."""
        array = self.stored(kept.name, self.ids[rows])
        if kept.quoted:
            array = np.vectorize(_quoted, [object])(array)
        if len(kept.columns) == 1 and not kept.is_encoded:
            return {kept.columns[0]: array}
        return dict(zip(kept.columns, array.reshape(len(array), len(kept.columns)).T, strict=True))

    def refuse_complex(self, format: str) -> None:
        for name, array in by_name(self.sample).items():
            if array.dtype.kind == "c" or array.dtype.itemsize > 8:
                raise ArgumentError(f"{format} cannot hold '{name}', a {array.dtype}. Write NPZ.")


def _quoted(text: str) -> str:
    """JSON in which letters stay readable, and only lone surrogates are escaped."""
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()
