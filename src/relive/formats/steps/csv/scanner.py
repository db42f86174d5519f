"""Compiled loops that split regular CSV lines and read their plain numbers exactly.

They know only the commonest forms. Any other cell is handed back as a span of the text, and any
other line makes the scan give up, so that the general reader decides what those mean.
"""

from typing import Any

import numpy as np

from relive._jit import inline, long_kernel
from relive.formats.tables.columns import Array

INTEGER, FLOAT, EMPTY, OTHER = 1, 2, 4, 8
"""The kinds of cell. The value of a FLOAT is its bits, and that of an OTHER is its span."""

_LEAST_POWER, _GREATEST_POWER = -330, 310
_NEWLINE, _SPACE, _QUOTE, _HASH, _PLUS, _MINUS, _ZERO, _E = b'\n "#+-0e'
_u = np.uint64


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 128 bits of 10 ** power, as two words."""
    bits: int = 10**power << 128 if power >= 0 else (1 << 1400) // 10**-power
    return divmod(bits >> (bits.bit_length() - 128), 1 << 64)


_POWERS = np.array([_leading_bits(p) for p in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@inline
def _product(a: Any, b: Any) -> tuple[Any, Any]:
    """The high and the low word of a * b."""
    half, low = _u(32), _u(0xFFFFFFFF)
    across = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    back = (a & low) * (b >> half) + (across & low)
    return (a >> half) * (b >> half) + (across >> half) + (back >> half), a * b


@inline
def _float_bits(digits: Any, power: int) -> Any:
    """The bits of the float nearest to digits * 10 ** power, or -1 where that is too close to call.

    This is the method of Eisel and Lemire, "Number Parsing at a Gigabyte per Second".
    """
    if digits < _u(1 << 53) and -22 <= power <= 22:
        scale = _EXACT_POWERS[abs(power)]
        return np.float64(digits * scale if power >= 0 else digits / scale).view(np.int64)
    if not digits or not _LEAST_POWER <= power <= _GREATEST_POWER:
        return -1
    shift = 1086 - (np.float64(digits).view(np.int64) >> 52)
    shift += (digits << _u(shift)) >> _u(63) == _u(0)  # The conversion may have rounded up.
    digits <<= _u(shift)
    high, low = _product(digits, _POWERS[power - _LEAST_POWER, 0])
    spare = _u(0x1FF)
    if high & spare == spare and low + digits < digits:
        carry = _product(digits, _POWERS[power - _LEAST_POWER, 1])[0]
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
def _digits(text: Array, at: int, value: Any) -> tuple[int, Any]:
    """Append the digits that start at `at` to `value`, and say where they stop."""
    while True:
        digit = _u(text[_u(at)]) - _u(_ZERO)
        if digit > _u(9):
            return at, value
        value = value * _u(10) + digit
        at += 1


@inline
def _number(text: Array, start: int, mark: int) -> tuple[int, Any, int]:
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
        point = at = at + 1
        if count == 1 and not digits:
            while text[_u(at)] == _ZERO:
                at += 1
            count = point - at
        at, digits = _digits(text, at, digits)
        count, power = count + at - point, point - at
    if text[_u(at)] | 32 == _E:
        sign = text[_u(at + 1)]
        first = at + 1 + (sign == _MINUS or sign == _PLUS)  # noqa: SIM109
        at, exponent = _digits(text, first, _u(0))
        kind = kind if 0 < at - first <= 3 else OTHER
        power += int(np.int64(exponent)) * (-1 if sign == _MINUS else 1)
    bits = _float_bits(digits, power) if kind == FLOAT and count <= 19 else -1
    return FLOAT if bits >= 0 else OTHER, bits | np.int64(negative) << 63, at


@long_kernel
def line_count(text: Array) -> int:
    count = 0
    for start in range(0, len(text), 128):
        block, few = text[start : start + 128], np.uint8(0)  # Bytes are summed many at a time.
        for at in range(len(block)):
            few = np.uint8(few + (block[at] == _NEWLINE))
        count += int(few)
    return count


@long_kernel
def scan(
    text: Array, separator: int, mark: int, is_id: Array, kinds: Array, values: Array, lines: Array
) -> int:
    """Fill `kinds` and `values`, of shape (columns, rows), and each row's line; return the rows.

    `text` must end with a newline, and the arrays must have room for a row for each line. The
    result is -1 if a line is a comment, has another number of cells, or ends within quotes.
    """
    at = row = line = 0
    while at < len(text):
        line += 1
        if text[_u(at)] == _NEWLINE:
            at += 1
            continue
        if text[_u(at)] == _HASH:
            return -1
        for column in range(len(is_id)):
            while text[_u(at)] == _SPACE:
                at += 1
            quoted = text[_u(at)] == _QUOTE
            start = at + quoted
            kind, value, at = _number(text, start, mark if quoted or mark != separator else -1)
            read_to = at
            if quoted:
                while text[_u(at)] != _QUOTE or text[_u(at + 1)] == _QUOTE:
                    if text[_u(at)] == _NEWLINE:
                        return -1
                    at += 1 + (text[_u(at)] == _QUOTE)
            else:
                while text[_u(at)] != separator and text[_u(at)] != _NEWLINE:
                    at += 1
            if at == start:
                kind, value = EMPTY, 0
            elif at != read_to or kind == OTHER or is_id[column]:
                kind, value = OTHER, start << 32 | at
            kinds[column, row], values[column, row] = kind, value
            at += quoted
            if text[_u(at)] != (separator if column < len(is_id) - 1 else _NEWLINE):
                return -1
            at += 1
        lines[row] = line
        row += 1
    return row


@long_kernel
def distinct(text: Array, spans: Array, codes: Array, out: Array) -> int:
    """Copy each different span to `out`, a line each, and give every span its line's number.

    The result is the number of bytes copied. `out` must be as long as `text`.
    """
    size = 16
    while size < 2 * len(spans):
        size *= 2
    firsts = np.zeros(size, np.int32)
    count = used = 0
    for row in range(len(spans)):
        start, stop = spans[row] >> 32, spans[row] & 0xFFFFFFFF
        code = _u(0)
        for at in range(start, stop):
            code = (code ^ _u(text[_u(at)])) * _u(0x9E3779B97F4A7C15)
        slot = np.int64(code >> _u(36)) & (size - 1)
        while firsts[slot] and not _same(text, spans[firsts[slot] - 1], start, stop):
            slot = (slot + 1) & (size - 1)
        if firsts[slot]:
            codes[row] = codes[firsts[slot] - 1]
            continue
        firsts[slot], codes[row] = row + 1, count
        count += 1
        quoted = start > 0 and text[start - 1] == _QUOTE
        while start < stop:
            out[_u(used)] = text[_u(start)]
            used += 1
            start += 1 + (quoted and text[_u(start)] == _QUOTE)
        out[used] = _NEWLINE
        used += 1
    return used


@inline
def _same(text: Array, span: int, start: int, stop: int) -> bool:
    other = span >> 32
    equal = (span & 0xFFFFFFFF) - other == stop - start
    for offset in range(stop - start if equal else 0):
        equal &= text[_u(other + offset)] == text[_u(start + offset)]
    return equal
