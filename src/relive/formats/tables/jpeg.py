"""JPEG frames on their way from one buffer to another, which encoding again would blur."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import relive
from relive._trees import dotted, leaves, nest
from relive.formats.tables.columns import Array


@dataclass(frozen=True)
class JpegFrames:
    """Stands in for the array of a JPEG field. Indexing it decodes those rows.

    `files` has the bytes of each frame, with a second axis for a stack.
    """

    files: Array
    field: relive.Field

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.files), *(self.field.shape or ()))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, rows: Array | slice) -> Array:
        files = self.files[rows]
        decoder = relive.ReplayBuffer(max(len(files), 1), fields={"frames": self.field})
        images: Array = decoder.get(decoder.extend(frames=files))["frames"]
        return images


def as_files(values: dict[str, Any], fields: Mapping[str, Any]) -> Any:
    """`values`, with their files in place of those frames that `fields` would keep the same way."""

    def kept(name: str, value: Any) -> Any:
        is_alike = isinstance(value, JpegFrames) and fields.get(name) == value.field
        return value.files if is_alike else value

    return nest((path, kept(dotted(path), value)) for path, value in leaves(values))
