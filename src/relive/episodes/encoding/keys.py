"""Values as byte strings that compare in SQL as the values do in Python.

Text is its UTF-8. Every other kind starts with a byte that UTF-8 never uses, so each kind has a
range of its own: no comparison crosses kinds, and no collation or NUL can interfere.
"""

import math
import struct
from functools import lru_cache
from typing import Any

import xxhash

NUMBER, BOOL, NAN, COMPOUND, LONG_TEXT, ABSENT = (bytes([first]) for first in range(0xF8, 0xFE))
FALSE, TRUE = BOOL + b"0", BOOL + b"1"
# A step's facts are one string: ENTRY name IS key ENTRY name IS key ... ENTRY.
ENTRY, IS = b"\xfe", b"\xff"

MAX_STEP_TEXT = 256
MAX_NAME_BYTES = 512
_INDEXED_BYTES = 128
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1
_pack_float = struct.Struct(">d").pack


def text(value: str) -> bytes:
    return value.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=4096)
def number(value: float) -> bytes:
    """The float at or below `value` in sortable hex, then whatever a large int has beyond it."""
    if type(value) is float and value > 0:
        return b"\xf8%016x" % (int.from_bytes(_pack_float(value)) | _SIGN)
    if value != value:
        return NAN
    try:
        floor = float(value) + 0.0  # the sum turns -0.0 into 0.0
    except OverflowError:
        floor = math.inf if value > 0 else -math.inf
    if floor > value:
        floor = math.nextafter(floor, -math.inf)
    bits = int.from_bytes(_pack_float(floor))
    key = b"\xf8%016x" % (bits ^ _ALL_BITS if bits & _SIGN else bits | _SIGN)
    if floor == value:
        return key
    if floor == -math.inf:
        return key + b"~%x" % -int(value)  # below all floats, ints are told apart but not ordered
    rest = b"%x" % (int(value) - int(floor))
    return key + b"%08x" % len(rest) + rest


def encode(value: Any) -> bytes:
    if isinstance(value, str):
        return text(value)
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, int | float):
        return number(value)
    if getattr(value, "ndim", None) == 0 and value.dtype.kind in "biufU":
        return encode(value.item())
    return COMPOUND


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


@lru_cache(maxsize=4096)
def marker(name: str) -> bytes:
    """What precedes the key of `name` in a step's facts."""
    return ENTRY + text(name) + IS


def facts(step: dict[Any, Any], names: dict[str, bool]) -> bytes:
    """What filters can see of a step. `names` gains each path, with whether it held long text."""
    parts: list[bytes] = []
    _add_facts(step, "", parts, names)
    parts.append(ENTRY)
    return b"".join(parts)


def _add_facts(
    fields: dict[Any, Any], prefix: str, parts: list[bytes], names: dict[str, bool]
) -> None:
    for name, value in fields.items():
        if prefix or type(name) is not str:
            name = f"{prefix}{name}"
        if name not in names:
            names[name] = False
        kind = type(value)
        if kind is str:
            if len(value) > MAX_STEP_TEXT:
                names[name] = True
                parts += marker(name), LONG_TEXT
            else:
                parts += marker(name), value.encode("utf-8", "surrogatepass")
        elif kind is float or kind is int:
            parts += marker(name), number(value)
        elif kind is dict:
            parts += marker(name), COMPOUND
            _add_facts(value, name + ".", parts, names)
        elif value is not None:
            parts += marker(name), encode(value)


def step_order(step: dict[str, Any]) -> bytes:
    """Sorts steps by `step`, then `time`; one that lacks either comes after those that have it."""
    index, time = step.get("step"), step.get("time")
    return b"\x00\x00".join(ABSENT if value is None else encode(value) for value in (index, time))
