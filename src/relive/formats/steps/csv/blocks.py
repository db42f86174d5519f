"""The columns of a block of regular CSV lines, with no Python object for a plain number."""

from typing import NamedTuple

import numpy as np

from relive.formats.steps.csv import scanner
from relive.formats.steps.csv.numbers import EMPTY, FLOAT, INTEGER, OTHER, padded
from relive.formats.tables.cells import SAMPLE, Use, from_uniform_text, from_values
from relive.formats.tables.columns import Array, Column


class Block(NamedTuple):
    """`lines` has each row's line in the block, from 1."""

    columns: list[Column]
    lines: Array
    line_count: int


def scanned(text: bytes, separator: str, mark: str | None, uses: list[Use]) -> Block | None:
    """The columns of `text`, or None unless every line is blank or a regular row."""
    codes = padded(text)
    room = scanner.line_count(codes)
    if separator == " " or room * len(uses) > 4 * len(codes):  # Blank lines would waste the room.
        return None
    kinds, values = np.empty((len(uses), room), np.uint8), np.empty((len(uses), room), np.int64)
    lines, is_id = np.empty(room, np.int64), np.array([use is Use.LABEL for use in uses])
    rows = scanner.scan(codes, ord(separator), ord(mark or "."), is_id, kinds, values, lines)
    if rows <= 0:
        return None
    kinds, values, columns = kinds[:, :rows], values[:, :rows], []
    for index, seen in enumerate(np.bitwise_or.reduce(kinds, axis=1).tolist()):
        column = _column(codes, kinds[index], values[index], seen, uses[index], mark)
        if column is None:
            return None
        columns.append(column)
    return Block(columns, lines[:rows], room)


def _column(
    codes: Array, kinds: Array, values: Array, seen: int, use: Use, mark: str | None
) -> Column | None:
    missing = kinds == EMPTY
    if not seen & (INTEGER | FLOAT):
        if seen == EMPTY:
            return Column.blank(len(kinds))
        spans = values[~missing] if seen & EMPTY else values
        column = _lists(codes, spans) if use is Use.VALUE else None
        return (column or _others(codes, spans, use, mark)).spread(missing)
    numbers = _numbers(kinds, values, seen)
    if seen & OTHER:
        rest = kinds == OTHER
        others = _others(codes, values[rest], use, mark)
        plain = not others.fault and others.children is None and others.values.ndim == 1
        if not plain or others.values.dtype == np.uint64:
            return None
        numbers = numbers.astype(np.result_type(numbers, others.values))
        numbers[rest], missing[rest] = others.values, others.missing
    return Column(numbers.copy() if numbers.base is not None else numbers, missing)


def _numbers(kinds: Array, values: Array, seen: int) -> Array:
    """`seen` is the union of `kinds`."""
    if not seen & FLOAT:
        return values
    floats = values.view(np.float64)
    return np.where(kinds == INTEGER, values, floats) if seen & INTEGER else floats


def _lists(codes: Array, spans: Array) -> Column | None:
    """The cells, if all are lists of plain numbers, in the shape of the first."""
    start, stop = divmod(int(spans[0]), 1 << 32)
    if codes[start] != ord("["):
        return None
    model = from_values([codes[start:stop].tobytes().decode(errors="replace")]).values
    if model.ndim < 2 or not 0 < model.size * len(spans) < len(codes):
        return None
    pattern = b"#"
    for size in reversed(model.shape[1:]):
        pattern = b"[%b]" % b",".join([pattern] * size)
    kinds, values = (np.empty(model.size * len(spans), dtype) for dtype in (np.uint8, np.int64))
    if not scanner.scan_lists(codes, spans, np.frombuffer(pattern, np.uint8), kinds, values):
        return None
    numbers = _numbers(kinds, values, int(np.bitwise_or.reduce(kinds)))
    return Column.of(numbers.reshape(len(spans), *model.shape[1:]))


def _others(codes: Array, spans: Array, use: Use, mark: str | None) -> Column:
    """The cells that are not plain numbers. Each different one is read once."""
    numbers, out = np.empty(len(spans), np.int64), np.empty(len(codes), np.uint8)
    text = out[: scanner.distinct(codes, spans, numbers, out) - 1].tobytes()
    column = None
    if use is Use.VALUE:
        start = [
            cell.decode(errors="surrogateescape") for cell in text.split(b"\n", SAMPLE)[:SAMPLE]
        ]
        column = from_uniform_text(start, int(numbers.max()) + 1, lambda: text, mark)
    if column is None:
        cells = text.decode(errors="surrogateescape").split("\n")
        if use is Use.LABEL and b".0" not in text and cells == list(map(str.strip, cells)):
            return Column(numbers, np.zeros(len(numbers), bool), labels=cells)
        column = from_values(cells, use, mark)
    return column.repeated(numbers)
