"""Values as byte strings that compare in SQL as the values do in Python.

Text is its UTF-8. Every other kind starts with a byte that UTF-8 never uses, so each kind has a
range of its own: no comparison crosses kinds, and no collation or NUL can interfere.
"""

import math
import struct
from binascii import hexlify
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from relive.episodes.episode import aworld_meta

NUMBER, BOOL, NAN, COMPOUND, LIST, ABSENT = (bytes([first]) for first in range(0xF8, 0xFE))
FALSE, TRUE = BOOL + b"0", BOOL + b"1"

MAX_NAME_BYTES = 512
_INDEXED_BYTES = 128
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1
_pack_float = struct.Struct(">d").pack


def text(value: str) -> bytes:
    return value.encode("utf-8", "surrogatepass")


def real(value: float) -> bytes:
    """A float's bits in hex, changed so that they sort as the numbers do."""
    if value >= 0:
        return NUMBER + hexlify(_pack_float(-abs(value)))
    if value < 0:
        return NUMBER + b"%016x" % (int.from_bytes(_pack_float(value)) ^ _ALL_BITS)
    return NAN


@lru_cache(maxsize=4096)
def integer(value: int) -> bytes:
    """The key of the float at or below `value`, then whatever a large one has beyond it."""
    try:
        floor = float(value)
    except OverflowError:
        floor = math.inf if value > 0 else -math.inf
    if floor > value:
        floor = math.nextafter(floor, -math.inf)
    key = real(floor)
    if floor == value:
        return key
    if floor == -math.inf:
        return key + b"~%x" % -value  # below all floats, ints are told apart but not ordered
    rest = b"%x" % (value - int(floor))
    return key + b"%08x" % len(rest) + rest


def encode(value: Any) -> bytes:
    if isinstance(value, str):
        return text(value)
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, int):
        return integer(value)
    if isinstance(value, float):
        return real(value)
    if (plain := scalar(value)) is not value:
        return encode(plain)
    return LIST if type(value) is list else COMPOUND


def scalar(value: Any) -> Any:
    """An array without axes as the number, bool or text that it holds; anything else as it is."""
    if type(value) is np.ndarray and value.ndim == 0 and value.dtype.kind in "biufU":
        return value.item()
    return value


def decode(key: bytes) -> Any:
    """The text, number or bool behind a key. A whole number comes back as an int."""
    if key < NUMBER:
        return key.decode("utf-8", "surrogatepass")
    if key >= BOOL:
        return {TRUE: True, FALSE: False}.get(key, math.nan)
    if key[17:18] == b"~":
        return -int(key[18:], 16)
    bits = int(key[1:17], 16)
    bits = bits ^ _SIGN if bits & _SIGN else bits ^ _ALL_BITS
    (floor,) = struct.unpack(">d", bits.to_bytes(8, "big"))
    return int(floor) + int(key[25:] or b"0", 16) if floor.is_integer() else floor


def kind_range(value: Any) -> tuple[bytes, bytes]:
    """The half-open range that holds every key of the same kind as `value`."""
    if isinstance(value, str):
        return b"", NUMBER
    return (BOOL, NAN) if isinstance(value, bool) else (NUMBER, BOOL)


def shortened(key: bytes) -> bytes:
    """A stand-in for `key` that fits an index, and is equal only where the keys are."""
    if len(key) <= _INDEXED_BYTES:
        return key
    return key[:_INDEXED_BYTES] + xxhash.xxh3_128_digest(key)


def flatten(fields: dict[Any, Any], prefix: str = "") -> dict[str, bytes]:
    """The key of each value that is not None, by its dotted path through nested dicts."""
    found = {}
    for name, value in fields.items():
        if value is not None:
            found[f"{prefix}{name}"] = encode(value)
            if type(value) is dict:
                found.update(flatten(value, f"{prefix}{name}."))
    return found


def step_order(step: dict[str, Any]) -> bytes:
    """Sorts steps by `step`, then `time`; one that lacks either comes after those that have it."""
    index, time = step.get("step"), step.get("time")
    if index is None and (meta := aworld_meta(step)):
        index, time = meta.get("step"), meta.get("execute_time", time)
    return b"\x00\x00".join(ABSENT if value is None else encode(value) for value in (index, time))
