"""Frames to and from JPEG, on all cores."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from relive._extras import require
from relive._tensors import Array
from relive._threads import ThreadPool

LONGEST_SIDE = 65500
_FULL_COLOR_FROM = 95
"""Below this quality, color is kept at half the resolution (4:2:0)."""
_BYTES_WORTH_A_THREAD = 2**19
_MOST_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Where a frame of three axes has its 1 or 3 channels. Last wins where both would do."""
    return next((axis for axis in (2, 0) if len(shape) == 3 and shape[axis] in (1, 3)), None)


def is_image(shape: tuple[int, ...]) -> bool:
    has_pixels = all(0 < side <= LONGEST_SIDE for side in shape)
    return has_pixels and (len(shape) == 2 or channel_axis(shape) is not None)


def library() -> Any:
    return require("simplejpeg", "jpeg")


def _channels_last(frame: Array) -> Array:
    if frame.ndim == 2:
        return frame[..., None]
    return frame if channel_axis(frame.shape) else frame.transpose(1, 2, 0)


def _colorspace(image: Array) -> str:
    return "RGB" if image.shape[2] == 3 else "GRAY"


def encode(frame: Array, quality: int) -> bytes:
    image = np.ascontiguousarray(_channels_last(frame))
    color = "444" if quality >= _FULL_COLOR_FROM else "420"
    subsampling = color if image.shape[2] == 3 else "Gray"
    file: bytes = library().encode_jpeg(image, quality, _colorspace(image), subsampling)
    return file


def decode(file: bytes, frame: Array) -> None:
    """Fill `frame`. Raises `ValueError` unless `file` is a whole JPEG file of its size."""
    simplejpeg, image = library(), _channels_last(frame)
    height, width, colors, _ = simplejpeg.decode_jpeg_header(file)
    if (height, width) != image.shape[:2] or (image.shape[2] == 1 and colors != "Gray"):
        kind = "grey" if colors == "Gray" else "color"
        raise ValueError(f"it is a {kind} image, {height} high and {width} wide")
    if image.flags.c_contiguous:
        simplejpeg.decode_jpeg(file, _colorspace(image), buffer=image)
    else:
        image[...] = simplejpeg.decode_jpeg(file, _colorspace(image))


def in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], frame_bytes: int
) -> list[Result]:
    """`function` of each item, where that codes one frame. The library lets go of the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    worthwhile = len(items) * frame_bytes // _BYTES_WORTH_A_THREAD
    count = min(cores or 1, _MOST_THREADS, worthwhile, len(items))
    if count < 2:
        return [function(item) for item in items]
    shares = [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
    # Threads that end with the call cost little beside it, and a fork cannot strand them.
    with ThreadPool(count) as threads:
        done = threads.map(lambda share: [function(item) for item in share], shares)
        return [result for share in done for result in share]
