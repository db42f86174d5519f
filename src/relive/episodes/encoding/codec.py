"""Plain values to bytes and back: MessagePack with extensions, under Zstandard."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np
import zstandard
from msgspec.msgpack import Ext

from relive._extras import require
from relive.episodes.values import image_content, is_image
from relive.errors import FormatError

_ARRAY, _BIG_INT, _RAW_TEXT, _IMAGE, _REFERENCE = 1, 2, 3, 4, 5
_LONG_RANGE_FROM = 64 * 1024

Follow = Callable[[int], Any]


def reference(start: int) -> Ext:
    """What stands in a step for the value in the episode's chunk with this `start`."""
    return Ext(_REFERENCE, start.to_bytes(8, "big", signed=True))


def _encode_extension(value: Any) -> Any:
    if isinstance(value, _Key):
        return value.value
    if is_image(value):
        info = {key: it for key, it in value.info.items() if type(key) is str and _is_plain(it)}
        return Ext(_IMAGE, pack([*image_content(value), value.format, info]))
    return Ext(_ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes())))


def _is_plain(value: Any) -> bool:
    items = value if type(value) is tuple else [value]
    return all(type(item) in (int, float, bool, str, bytes) for item in items)


def _decode_image(data: memoryview) -> Any:
    mode, size, pixels, palette, file_format, info = _decode(data, None)
    image = require("PIL.Image", "images").frombytes(mode, size, pixels)
    if palette:
        image.putpalette(palette[1], palette[0])
    image.format = file_format
    image.info = {key: tuple(it) if type(it) is list else it for key, it in info.items()}
    return image


def _decode_extension(follow: Follow | None, code: int, data: memoryview) -> Any:
    if code == _REFERENCE:
        return (
            follow(int.from_bytes(data, "big", signed=True)) if follow else Ext(code, bytes(data))
        )
    if code == _IMAGE:
        return _decode_image(data)
    if code == _ARRAY:
        dtype, shape, content = msgspec.msgpack.decode(data)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    if code == _BIG_INT:
        return int.from_bytes(data, "big", signed=True)
    if code == _RAW_TEXT:
        return str(data, "utf-8", "surrogatepass")
    raise ValueError(f"unknown extension {code}")


def _escaped(value: Any) -> Any:
    """`value` with the two things wrapped that MessagePack has no room for."""
    if isinstance(value, dict):
        return {_Key(_escaped(key)): _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return Ext(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))
    if isinstance(value, str) and not value.isascii():
        return Ext(_RAW_TEXT, value.encode("utf-8", "surrogatepass"))
    return value


class _Key:
    """Lets an extension, which is not hashable, stand as a dict's key."""

    def __init__(self, value: Any) -> None:
        self.value = value


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_extension)


def _decode(raw: bytes | memoryview, follow: Follow | None) -> Any:
    return msgspec.msgpack.decode(raw, ext_hook=partial(_decode_extension, follow))


class _Contexts(threading.local):
    """Zstandard's contexts are dear to make, and not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def pack(value: Any) -> bytes:
    """A cleaned value as MessagePack."""
    try:
        return _encoder.encode(value)
    except (OverflowError, UnicodeEncodeError):
        return _encoder.encode(_escaped(value))


def pack_steps(steps: list[dict[str, Any]]) -> bytes:
    """The steps one after another with no list header, so that two runs join by concatenation."""
    return pack(steps)[1 if len(steps) < 16 else 3 if len(steps) < 2**16 else 5 :]


def compress(raw: bytes) -> bytes:
    if len(raw) < _LONG_RANGE_FROM:
        return _contexts.compressor.compress(raw)
    # A turn that repeats the conversation matches text that lies a whole turn back.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3,
        source_size=len(raw),
        window_log=min(27, len(raw).bit_length()),
        enable_ldm=True,
        write_checksum=True,
    )
    return zstandard.ZstdCompressor(compression_params=parameters).compress(raw)


def decompress(data: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompress(data)
    except (zstandard.ZstdError, TypeError) as error:
        raise _damaged(error) from None


def unpack(data: bytes, count: int, follow: Follow | None = None) -> list[Any]:
    """The `count` values of a compressed run. Without `follow`, references stay as they are."""
    raw = decompress(data)
    try:
        values: list[Any] = _decode(b"\xdd" + count.to_bytes(4, "big") + raw, follow)
    except (msgspec.DecodeError, ValueError, TypeError, KeyError) as error:
        raise _damaged(error) from None
    return values


def _damaged(error: Exception) -> FormatError:
    return FormatError(f"An episode's data is damaged ({error}). store.check() names the episode.")
