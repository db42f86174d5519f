"""JPEG frames in files of steps."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import relive
from relive._extras import require
from relive._trees import dotted, leaves, nest
from relive.formats.tables.columns import Array


@dataclass(frozen=True)
class JpegFrames:
    """Stands in for the array of a JPEG field. Indexing it decodes those rows.

    It takes frames from one buffer to another, which encoding them again would blur. `files` has
    the bytes of each frame, with a second axis for a stack.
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


def is_jpeg(cell: Any) -> bool:
    """Whether a row of an array of bytes starts as a JPEG file does."""
    is_bytes = isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim == 1
    return is_bytes and cell[:3].tobytes() == b"\xff\xd8\xff"


def pixels_of(files: Array) -> Array:
    """The images in rows of bytes, as HDF5 holds them."""
    image = require("PIL.Image", "hdf5")
    return np.stack([image.open(io.BytesIO(file.tobytes()), formats=["JPEG"]) for file in files])


def as_files(values: dict[str, Any], fields: Mapping[str, Any]) -> Any:
    """`values`, with their files in place of those frames that `fields` would keep the same way."""

    def kept(name: str, value: Any) -> Any:
        is_alike = isinstance(value, JpegFrames) and fields.get(name) == value.field
        return value.files if is_alike else value

    return nest((path, kept(dotted(path), value)) for path, value in leaves(values))
