"""Compiled loops that split regular CSV lines and read their plain numbers exactly.

They know only the commonest forms. Any other cell is handed back as a span of the text, and any
other line makes the scan give up, so that the general reader decides what those mean.
"""

from typing import Any

import numpy as np

from relive._jit import helper, inline, long_kernel
from relive.formats.steps.csv.numbers import EMPTY, OTHER, next_of, number_at, word_at
from relive.formats.tables.columns import Array

_NEWLINE, _SPACE, _QUOTE, _HASH, _POINT, _NINE = b'\n "#.9'
_u = np.uint64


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

    `text` must be `padded`, and the arrays must have room for a row for each line. The
    result is -1 if a line is a comment, has another number of cells, or ends within quotes.
    """
    at = row = line = 0
    bare_mark = -1 if mark == separator else mark
    while at < len(text):
        line += 1
        if text[_u(at)] == _NEWLINE:
            at += 1
            continue
        if text[_u(at)] == _HASH:
            return -1
        for column in range(len(is_id)):
            end = separator if column < len(is_id) - 1 else _NEWLINE
            kind, value, stop = number_at(text, at, bare_mark)
            if kind == OTHER or text[_u(stop)] != end or is_id[_u(column)]:
                kind, value, stop = _any_cell(text, at, separator, mark, is_id[_u(column)])
                if stop < 0 or text[_u(stop)] != end:
                    return -1
            kinds[_u(column), _u(row)], values[_u(column), _u(row)] = kind, value
            at = stop + 1
        lines[row] = line
        row += 1
    return row


@helper
def _any_cell(text: Array, at: int, separator: int, mark: int, is_id: bool) -> tuple[int, int, int]:
    """A cell's kind and value, and where it stops; that is -1 if a line ends within its quotes."""
    while text[_u(at)] == _SPACE:
        at += 1
    quoted = text[_u(at)] == _QUOTE
    start = at + quoted
    stop = next_of(text, start, _QUOTE if quoted else separator, _NEWLINE)
    while quoted and text[_u(stop)] == _QUOTE and text[_u(stop + 1)] == _QUOTE:
        stop = next_of(text, stop + 2, _QUOTE, _NEWLINE)
    if quoted and text[_u(stop)] == _NEWLINE:
        return OTHER, 0, -1
    if stop == start:
        return EMPTY, 0, stop + quoted
    if not is_id and text[_u(start)] <= _NINE:
        kind, value, read_to = number_at(text, start, mark if quoted or mark != separator else -1)
        if kind != OTHER and read_to == stop:
            return kind, value, stop + quoted
    return OTHER, start << 32 | stop, stop + quoted


@long_kernel
def scan_lists(text: Array, spans: Array, pattern: Array, kinds: Array, values: Array) -> bool:
    """Fill `kinds` and `values` with the spans' numbers, if all fit a `pattern` like "[#,#]"."""
    filled = 0
    for span in spans:
        at = span >> 32
        for expected in pattern:
            while text[_u(at)] == _SPACE:
                at += 1
            if expected == _HASH:
                kind, values[_u(filled)], at = number_at(text, at, _POINT)
                kinds[_u(filled)] = kind
                filled += 1
                if kind == OTHER:
                    return False
            elif text[_u(at)] == expected:
                at += 1
            else:
                return False
        if at != span & 0xFFFFFFFF:
            return False
    return True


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
        if row and _same(text, spans[row - 1], start, stop):
            codes[row] = codes[row - 1]
            continue
        code = _u(0)
        for at in range(start, stop, 8):
            code = (code ^ _word_before(text, at, stop)) * _u(0x9E3779B97F4A7C15)
            code = (code ^ code >> _u(32)) * _u(0x9E3779B97F4A7C15)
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
    for offset in range(0, stop - start if equal else 0, 8):
        own = _word_before(text, start + offset, stop)
        equal &= own == _word_before(text, other + offset, span & 0xFFFFFFFF)
    return equal


@inline
def _word_before(text: Array, at: int, stop: int) -> Any:
    return word_at(text, at) << _u(8 * max(0, at + 8 - stop))
