"""The images that an episode itself holds. An address is never one: nothing is fetched."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from xxhash import xxh3_128_digest

from relive.episodes import Episode
from relive.formats import encoded, is_image
from relive.viewer._buffer.frames import LEAST_SIDE
from relive.viewer._urls import label_text, link

# What a browser shows, and runs no script in. SVG stays text.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
_COLOURS = ((3,), (4,))


@dataclass(frozen=True, eq=False)
class StoredImage:
    """Stands in a step for an image, which the browser asks for at `url`."""

    url: str
    size: tuple[int, int]
    content: bytes | Image.Image = field(repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredImage) and self.content == other.content

    def __hash__(self) -> int:
        data = self.content
        return hash(xxh3_128_digest(data if isinstance(data, bytes) else data.tobytes()))

    def __repr__(self) -> str:
        return "<image of {}\N{MULTIPLICATION SIGN}{}>".format(*self.size)


def with_images(values: dict[str, Any], episode: Episode, *path: str | int) -> dict[str, Any]:
    """The step or the tags at `path` in the episode, with a `StoredImage` for each image."""

    def walk(value: Any, *path: str | int) -> Any:
        if found := _image(value):
            content, image = found
            url = link("/image", id=label_text(episode.id), path=json.dumps(path))
            return StoredImage(url, image.size, content)
        if isinstance(value, dict):
            return with_images(value, episode, *path)
        if isinstance(value, list) and not (value and isinstance(value[0], int | float)):
            return [walk(item, *path, index) for index, item in enumerate(value)]
        return value

    return {key: walk(value, *path, key) for key, value in values.items()}


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is no list or dict, with the nearest key above it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def file_at(episode: Episode, path: str) -> tuple[bytes, str] | None:
    """The bytes and the media type of the image whose `url` has this path."""
    value: Any = episode.to_dict()
    try:
        for key in json.loads(path):
            value = value[key]
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
    if not (found := _image(value)):
        return None
    content, image = found
    if isinstance(content, bytes):
        return content, Image.MIME[str(image.format)]
    file = encoded(image.convert("RGBA"))
    return (file, "image/png") if file else None


def _image(value: Any) -> tuple[bytes | Image.Image, Image.Image] | None:
    """The encoded bytes if there are any, else the image, and then the image."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] in _COLOURS:
        value = Image.fromarray(value) if min(value.shape[:2]) >= LEAST_SIDE else None
    if isinstance(value, Image.Image):
        return value, value
    try:
        if isinstance(value, dict) and value.get("type") == "base64":  # Anthropic's form
            value = encoded(value["data"])
        elif isinstance(value, str) and is_image(value):
            value = encoded(value)
        if isinstance(value, bytes):
            return value, Image.open(io.BytesIO(value), formats=_FORMATS)
    except (KeyError, TypeError, ValueError, OSError, Image.DecompressionBombError):
        pass  # It is shown as the text or the bytes that it is.
    return None
