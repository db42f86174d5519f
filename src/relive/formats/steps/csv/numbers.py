"""Compiled reading of one plain number, rounded exactly as Python's `float` rounds it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from relive._jit import inline
from relive.formats.tables.columns import Array

INTEGER, FLOAT, EMPTY, OTHER = 1, 2, 4, 8
"""The kinds of cell. The value of a FLOAT is its bits, and that of an OTHER is its span."""

_LEAST_POWER, _GREATEST_POWER = -330, 310
_PLUS, _MINUS, _ZERO, _E = b"+-0e"
_u = np.uint64
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 128 bits of 10 ** power, as two words."""
    bits: int = 10**power << 128 if power >= 0 else (1 << 1400) // 10**-power
    return divmod(bits >> (bits.bit_length() - 128), 1 << 64)


_POWERS = np.array([_leading_bits(p) for p in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_WHOLE_POWERS = np.array([10**power for power in range(9)], np.uint64)


def padded(lines: bytes) -> Array:
    """The text as kernels take it: it ends with a newline, and has a word of room behind it."""
    room = np.empty(len(lines) + 9, np.uint8)
    room[: len(lines)], room[len(lines) :] = np.frombuffer(lines, np.uint8), ord("\n")
    return room[: len(lines) + (not lines.endswith(b"\n"))]


@_intrinsic
def word_at(_: Any, text: Any, at: Any) -> Any:
    """Eight bytes, the first one lowest. It may reach into the room that `padded` leaves."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, given[0]).data
        place = builder.bitcast(builder.gep(data, [given[1]]), ir.IntType(64).as_pointer())
        return builder.load(place, align=1)

    return types.uint64(text, types.int64), generate


@_intrinsic
def _high_product(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in given))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@_intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda c, b, s, given: b.ctlz(given[0], ir.IntType(1)(0))


@_intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda c, b, s, given: b.cttz(given[0], ir.IntType(1)(0))


@inline
def next_of(text: Array, at: int, one: int, other: int) -> int:
    """Where the first of two bytes is, from `at` on. One of them must occur."""
    ones = _u(0x0101010101010101)
    while True:
        word = word_at(text, at)
        a, b = word ^ ones * _u(one), word ^ ones * _u(other)
        found = ((a - ones) & ~a | (b - ones) & ~b) & ones << _u(7)
        if found:
            return at + (_trailing_zeros(found) >> 3)  # type: ignore[no-any-return]
        at += 8


@inline
def _float_bits(digits: Any, power: int) -> Any:
    """The bits of the float nearest to digits * 10 ** power, or -1 where that is too close to call.

    This is the method of Eisel and Lemire, "Number Parsing at a Gigabyte per Second".
    """
    if not digits:
        return 0
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return -1
    shift = _leading_zeros(digits)
    digits <<= _u(shift)
    scale = _POWERS[_u(power - _LEAST_POWER), 0]
    high, low = _high_product(digits, scale), digits * scale
    spare = _u(0x1FF)
    if high & spare == spare and low + digits < digits:
        carry = _high_product(digits, _POWERS[_u(power - _LEAST_POWER), 1])
        low += carry
        high += _u(low < carry)
        if high & spare == spare and low == ~_u(0):
            return -1
    top = np.int64(high >> _u(63))
    mantissa = np.int64(high >> _u(top + 9))
    if not low and not high & spare and mantissa & 3 == 1:
        return -1
    mantissa = (mantissa + 1) >> 1
    exponent = (217706 * power >> 16) + 1086 + top - shift + (mantissa >> 53)
    if not 0 < exponent < 0x7FF:
        return -1
    return exponent << 52 | (mantissa >> (mantissa >> 53)) & ((1 << 52) - 1)


@inline
def _rounded(digits: Any, count: int, power: int) -> Any:
    """As `_float_bits`. Up to 15 digits, both factors are exact, so one operation rounds right."""
    bits = -1 if count <= 15 and -22 <= power <= 22 else _float_bits(digits, power)
    if bits < 0 and digits < _u(1 << 53) and -22 <= power <= 22:
        whole, scale = np.int64(digits), _EXACT_POWERS[_u(abs(power))]
        return np.float64(whole * scale if power >= 0 else whole / scale).view(np.int64)
    return bits


@inline
def _digits(text: Array, at: int, value: Any) -> tuple[int, Any]:
    """Append the digits that start at `at` to `value`, and say where they stop."""
    while True:
        digit = _u(text[_u(at)]) - _u(_ZERO)
        if digit > _u(9):
            return at, value
        value = value * _u(10) + digit
        at += 1


@inline
def _many_digits(text: Array, at: int, value: Any) -> tuple[int, Any]:
    """As `_digits`, eight at a time, which is faster for a fraction."""
    while True:
        word = word_at(text, at) ^ _u(0x3030303030303030)
        others = (word + _u(0x7676767676767676) | word) & _u(0x8080808080808080)
        if others:
            count = _trailing_zeros(others) >> 3
            last = _eight_digits(word << _u(56 - 8 * count) << _u(8))
            return at + count, value * _WHOLE_POWERS[_u(count)] + last
        value = value * _u(10**8) + _eight_digits(word)
        at += 8


@inline
def _eight_digits(word: Any) -> Any:
    """The number that has a digit in each byte: pairs are joined, then fours, then all."""
    word = word * _u(10 << 8 | 1) >> _u(8) & _u(0x00FF00FF00FF00FF)
    word = word * _u(100 << 16 | 1) >> _u(16) & _u(0x0000FFFF0000FFFF)
    return word * _u(10000 << 32 | 1) >> _u(32)


@inline
def number_at(text: Array, start: int, mark: int) -> tuple[int, Any, int]:
    """The kind and the value of the number at `start`, and where it stops."""
    negative = text[_u(start)] == _MINUS
    first = start + negative
    at, digits = _digits(text, first, _u(0))
    count, power = at - first, 0
    if text[_u(at)] != mark and text[_u(at)] | 32 != _E:
        whole = np.int64(digits)
        return INTEGER if 0 < count <= 18 else OTHER, -whole if negative else whole, at
    kind = FLOAT if count else OTHER
    if text[_u(at)] == mark:
        point = at + 1
        at, digits = _many_digits(text, point, digits)
        count, power = count + at - point, point - at
        while count > 19 and (text[_u(first)] == _ZERO or first == point - 1):
            count -= first != point - 1  # Leading zeros take no room.
            first += 1
    if text[_u(at)] | 32 == _E:
        sign = text[_u(at + 1)]
        first = at + 1 + (sign == _MINUS or sign == _PLUS)  # noqa: SIM109
        at, exponent = _digits(text, first, _u(0))
        kind = kind if 0 < at - first <= 3 else OTHER
        power += int(np.int64(exponent)) * (-1 if sign == _MINUS else 1)
    bits = _rounded(digits, count, power) if kind == FLOAT and count <= 19 else -1
    return FLOAT if bits >= 0 else OTHER, bits | np.int64(negative) << 63, at
