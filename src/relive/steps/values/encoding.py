"""Encoding a write's texts and JPEG frames, and joining them with its other values in one block.

In a block, such a leaf has a `VALUE` record for each text or frame. The bytes of the distinct ones
follow the last leaf, and then comes the `Room` that each pool of encoded values may need.
"""

import struct
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from relive._tensors import Array
from relive.errors import FieldError
from relive.steps.kernels.records import VALUE_BYTES
from relive.steps.values import casts, jpeg
from relive.steps.values.fields import Leaf, to_utf8
from relive.steps.values.layout import MAX_LEAF_BYTES, Layout

_THREE_NUMBERS = struct.Struct("<3q")
_REMEMBERED_BYTES = 2**24


class Room(NamedTuple):
    """The most that a block's values can take in one pool, and the most that one of them can."""

    frames: int
    pages: int
    largest: int


def fingerprint(encoded: bytes) -> int:
    return xxhash.xxh3_64_intdigest(encoded) >> 33


class _Recent:
    """The latest JPEG files by their frames, which stacks and `next_obs` bring again and again."""

    def __init__(self) -> None:
        self.files: dict[tuple[Any, ...], bytes] = {}
        self.nbytes = 0


_recent = _Recent()


def join(layout: Layout, values: Mapping[int, Any], leading: tuple[int, ...]) -> bytes:
    """The block of these leaves, by position. Those that are not encoded are ready arrays."""
    parts, end = dict(values), 0
    encoded: dict[int, tuple[int, list[bytes]]] = {}
    for position, value in values.items():
        if (leaf := layout.schema.leaves[position]).encoded:
            items = (_encode_texts if leaf.is_text else _encode_images)(leaf, value, leading)
            encoded[position], end = (end, items), end + VALUE_BYTES * len(items)
        else:
            end += value.nbytes
    if _recent.nbytes > _REMEMBERED_BYTES:
        _recent.files, _recent.nbytes = {}, 0
    found: dict[bytes, tuple[int, int]] = {}
    by_pool: dict[int | None, list[bytes]] = {}
    for position, (at, items) in encoded.items():
        records = []
        for item in items:
            if item not in found:
                found[item], end = (end, fingerprint(item)), end + len(item)
            start, hashed = found[item]
            records.append(_THREE_NUMBERS.pack(start - at, len(item), hashed))
            at += VALUE_BYTES
        parts[position] = b"".join(records)
        by_pool.setdefault(layout.places[position].pool, []).extend(items)
    rooms = (
        _THREE_NUMBERS.pack(*_room(by_pool.get(index, []), pool.page_bytes))
        for index, pool in enumerate(layout.pools)
    )
    return b"".join([*parts.values(), *found, *rooms])


def _encode_images(leaf: Leaf, value: Any, leading: tuple[int, ...]) -> list[bytes]:
    array = casts.as_array(leaf.name, value)
    if array.dtype == object:
        return _checked_files(leaf, array, leading)
    frames, quality = leaf.frames(leaf.cast(array, leading)), leaf.quality or 0
    keys = [
        (xxhash.xxh3_128_digest(np.ascontiguousarray(f).data), f.shape, quality) for f in frames
    ]
    known = _recent.files  # Another thread may replace it meanwhile.
    new = {key: frame for key, frame in zip(keys, frames, strict=True) if key not in known}
    files = jpeg.in_parallel(
        partial(jpeg.encode, quality=quality), [*new.values()], leaf.frame_bytes
    )
    known.update(zip(new, files, strict=True))
    _recent.nbytes += sum(map(len, files))
    return [known[key] for key in keys]


def _encode_texts(leaf: Leaf, value: Any, leading: tuple[int, ...]) -> list[bytes]:
    texts = leaf.cast(value, leading).reshape(-1).tolist()
    distinct = {text: to_utf8(text) for text in set(texts)}
    if max(map(len, distinct.values()), default=0) > MAX_LEAF_BYTES:
        raise FieldError(f"A text in '{leaf.name}' is longer than {MAX_LEAF_BYTES:,} bytes.")
    return [distinct[text] for text in texts]


def _checked_files(leaf: Leaf, array: Array, leading: tuple[int, ...]) -> list[bytes]:
    """JPEG files that are stored as they are. Each is decoded once, so that every read succeeds."""
    files: list[bytes] = array.reshape(-1).tolist()
    if array.shape != leading + leaf.stack_shape or not all(isinstance(f, bytes) for f in files):
        raise FieldError(
            f"'{leaf.name}' takes uint8 images, or the bytes of a JPEG file for each frame, which "
            f"this call needs in the shape {leading + leaf.stack_shape}."
        )
    try:
        jpeg.in_parallel(
            lambda file: jpeg.decode(file, np.empty(leaf.frame_shape, np.uint8)),
            [*set(files)],
            leaf.frame_bytes,
        )
    except ValueError as error:
        raise FieldError(
            f"'{leaf.name}' needs whole JPEG files of frames of the shape {leaf.frame_shape}, but "
            f"one is not: {error}."
        ) from error
    return files


def _room(items: list[bytes], page_bytes: int) -> Room:
    """A value is stored again if it is evicted and comes back, but never held twice at once."""
    pieces = [len(item) // page_bytes + 2 for item in set(items)]
    end_to_end = sum(max(len(item), 1) for item in items) // page_bytes + 1
    return Room(sum(pieces), min(sum(pieces), end_to_end), max(pieces, default=0))


def rooms_of(block: bytes, layout: Layout) -> list[Room]:
    """For each pool, the room that the encoded values in a block of `join` may need."""
    trailer = block[len(block) - _THREE_NUMBERS.size * len(layout.pools) :]
    return [Room(*numbers) for numbers in _THREE_NUMBERS.iter_unpack(trailer)]
