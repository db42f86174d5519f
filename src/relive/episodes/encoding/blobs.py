"""Keeps each image of an episode once, beside the steps, which only refer to it."""

from typing import Any

import xxhash

from relive.episodes.encoding import codec
from relive.episodes.values import MAX_BYTES, too_large
from relive.errors import FieldError

Blob = tuple[int, int, bytes]  # its chunk's `start`, its size, and its compressed data


class Blobs:
    """The images, bytes and data URLs of the steps of one call."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: dict[int, Blob] = {}
        self._references: dict[Any, tuple[object, Any]] = {}

    def set_aside(self, value: Any) -> object:
        known = value if isinstance(value, str | bytes) else id(value)
        if known not in self._references:
            raw = codec.pack(value)
            # Named by content, so that later appends find it there. -1 is the header's.
            start = -2 - (xxhash.xxh3_64_intdigest(raw) >> 2)
            if start not in self._chunks:
                self.size += len(raw)
                if self.size > MAX_BYTES:
                    raise FieldError(too_large("The steps' images take the episode"))
                self._chunks[start] = start, len(raw), codec.compress(raw)
            self._references[known] = codec.reference(start), value  # which keeps its id taken
        return self._references[known][0]

    def chunks(self) -> list[Blob]:
        return list(self._chunks.values())
