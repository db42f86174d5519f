"""Telling an image from other values, in the forms in which agents log them."""

import base64
import binascii
import io
import re
import sys
from typing import Any

import numpy as np

from relive._extras import require

_SIGNATURES = {
    "png": re.compile(rb"\x89PNG\r\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_AS_TEXT = re.compile(r"data:image/[^,]{1,80};base64,|(?=(iVBORw0KGgo|/9j/)[\w+/]{48})")
_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 16  # A smaller table of numbers is more likely a board or a state.


def is_image(value: Any) -> bool:
    """Whether `value` is a PIL image, pixels, or an encoded image as bytes, base64 or a URL."""
    if isinstance(value, str):
        return _AS_TEXT.match(value) is not None
    if isinstance(value, bytes):
        return media_type(value) is not None
    if isinstance(value, np.ndarray):
        return _are_pixels(value.shape, value.dtype == np.uint8)
    if isinstance(value, list):
        shape = []
        while isinstance(value, list) and value:
            shape.append(len(value))
            value = value[0]
        return type(value) in (int, float) and _are_pixels(tuple(shape), are_bytes=False)
    return is_pil_image(value)


def is_pil_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _are_pixels(shape: tuple[int, ...], are_bytes: bool) -> bool:
    is_large = len(shape) >= 2 and sorted(shape)[-2] >= _LEAST_SIDE
    has_channels = len(shape) >= 3 and (shape[-1] in _CHANNELS or shape[-3] in _CHANNELS)
    return is_large + has_channels + are_bytes >= 2


def media_type(data: bytes) -> str | None:
    return next((f"image/{kind}" for kind, mark in _SIGNATURES.items() if mark.match(data)), None)


def encoded(image: Any) -> bytes | None:
    """The image as a file's bytes: as it was given, else as PNG. None for a link or a path."""
    if isinstance(image, str):
        start = _AS_TEXT.match(image)
        try:
            image = base64.b64decode(image[start.end() if start else 0 :])
        except (binascii.Error, ValueError):
            return None
    if isinstance(image, bytes):
        return image if media_type(image) else None
    if not is_image(image):
        return None
    file = io.BytesIO()
    try:
        picture = image if is_pil_image(image) else _picture(np.asarray(image))
        picture.convert("RGB" if picture.mode in ("CMYK", "YCbCr") else picture.mode).save(
            file, "PNG"
        )
    except (ValueError, TypeError, OSError):  # Such as a stack of frames, or a map of depths.
        return None
    return file.getvalue()


def _picture(pixels: np.ndarray) -> Any:
    if pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = (pixels * 255).round()
    if not (pixels.min() >= 0 and pixels.max() <= 255):
        raise ValueError("not the values of pixels")
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return require("PIL.Image", "images").fromarray(pixels.astype(np.uint8))
