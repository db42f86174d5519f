"""Whatever a store can hold as strict JSON, and back.

What JSON has no room for is wrapped in an object with one key: `$array`, `$float`, `$int`,
`$text`, `$bytes`, `$image` or `$dict`.
"""

import base64
import math
import operator
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from relive._extras import require
from relive.errors import FormatError
from relive.formats.conversations.images import is_pil_image

_INTEGERS = range(-(2**63), 2**63)
_MOST_PIXELS = 1 << 27


def to_plain(value: Any) -> Any:
    """`value` with only what every JSON reader takes."""
    kind = type(value)
    if kind is str:
        return value if is_unicode(value) else {"$text": _b64(value.encode("utf-8", _LONE))}
    if kind is dict:
        if _has_plain_keys(value):
            return {key: to_plain(item) for key, item in value.items()}
        return {"$dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
    if kind is list:
        return value if _is_plain_numbers(value) else [to_plain(item) for item in value]
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is int:
        return value if value in _INTEGERS else {"$int": hex(value)}
    if kind is bytes:
        return {"$bytes": _b64(value)}
    if is_pil_image(value):
        return {"$image": _describe_image(value)}
    return {"$array": _describe(value)} if isinstance(value, np.ndarray) else value


def from_plain(value: Any) -> Any:
    """The inverse of `to_plain`. A wrapper that makes no sense is a `FormatError`."""
    if type(value) is list:
        nested = not {dict, list}.isdisjoint(map(type, value))
        return [from_plain(item) for item in value] if nested else value
    if type(value) is not dict:
        return value
    if len(value) == 1 and (name := next(iter(value))) in _UNWRAP:
        try:
            return _UNWRAP[name](value[name])
        except (
            ValueError,
            TypeError,
            LookupError,
            OverflowError,
            SyntaxError,
            zlib.error,
        ) as error:
            raise FormatError(f"a {name} value is damaged ({error!s:.100})") from None
    return {key: from_plain(item) for key, item in value.items()}


def escape_new_wrappers(value: Any) -> None:
    """From version 1 to 2, in which an object with only `$bytes` or `$image` became a wrapper."""
    if type(value) in (dict, list):
        for item in value.values() if type(value) is dict else value:
            escape_new_wrappers(item)
    if type(value) is dict and [*value] in (["$bytes"], ["$image"]):
        value["$dict"] = [list(value.popitem())]


def is_unicode(text: str) -> bool:
    """False for text with half a surrogate pair, as when a log cuts an emoji in two."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    if len(value) == 1 and next(iter(value)) in _UNWRAP:
        return False
    return all(type(key) is str and is_unicode(key) for key in value)


def _is_plain_numbers(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if kinds == {int}:
        return min(values) in _INTEGERS and max(values) in _INTEGERS
    return kinds == {float} and all(map(math.isfinite, values))


def _b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _describe(array: np.ndarray) -> dict[str, Any]:
    layout = {"dtype": array.dtype.str, "shape": list(array.shape)}
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        values = array.ravel().tolist()
        if array.dtype.kind == "b" or _is_plain_numbers(values):
            return {**layout, "values": values}
    return {**layout, "base64": _b64(array.tobytes())}


def _array(parts: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(parts["dtype"])
    if dtype.kind not in ("biuf" if "values" in parts else "biufcSU"):
        raise ValueError(f"the dtype {dtype} cannot be stored")
    if "values" not in parts:
        flat = np.frombuffer(base64.b64decode(parts["base64"], validate=True), dtype).copy()
    else:
        flat = np.array(parts["values"], dtype)
        if dtype.kind != "f" and flat.tolist() != parts["values"]:
            raise ValueError(f"its values do not fit {dtype}")
    return flat.reshape(parts["shape"])


def _describe_image(image: Any) -> dict[str, Any]:
    """Its pixels as they are in memory, since no one file format holds every mode."""
    pixels = _b64(zlib.compress(image.tobytes()))
    parts = {"mode": image.mode, "size": list(image.size), "zlib": pixels}
    if image.palette is not None:
        parts["palette"] = [image.palette.mode, image.getpalette(image.palette.mode)]
    info = {key: item for key, item in image.info.items() if type(item) in (str, int, bytes)}
    return {**parts, "info": to_plain(info)}


def _image(parts: dict[str, Any]) -> Any:
    pil = require("PIL.Image", "images")
    width, height = map(operator.index, parts["size"])
    if not 0 <= width * height <= _MOST_PIXELS:
        raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
    packed = base64.b64decode(parts["zlib"], validate=True)
    pixels = zlib.decompressobj().decompress(packed, 4 * width * height + 1)
    image = pil.frombytes(parts["mode"], (width, height), pixels)
    if "palette" in parts:
        image.putpalette(parts["palette"][1], parts["palette"][0])
    image.info.update(from_plain(parts["info"]))
    return image


_LONE = "surrogatepass"
_UNWRAP: dict[str, Callable[[Any], Any]] = {
    "$array": _array,
    "$bytes": lambda data: base64.b64decode(data, validate=True),
    "$dict": lambda pairs: {from_plain(key): from_plain(item) for key, item in pairs},
    "$float": float,
    "$image": _image,
    "$int": lambda digits: int(digits, 16),
    "$text": lambda data: base64.b64decode(data, validate=True).decode("utf-8", _LONE),
}
