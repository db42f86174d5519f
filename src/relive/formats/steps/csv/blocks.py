"""The columns of a block of regular CSV lines, with no Python object for a plain number."""

from typing import NamedTuple

import numpy as np

from relive.formats.steps.csv import scanner
from relive.formats.tables.cells import SAMPLE, Use, from_uniform_text, from_values, plain_numbers
from relive.formats.tables.columns import Array, Column


class Block(NamedTuple):
    """`lines` has each row's line in the block, from 1."""

    columns: list[Column]
    lines: Array
    line_count: int


def scanned(text: str, separator: str, mark: str | None, uses: list[Use]) -> Block | None:
    """The columns of `text`, or None unless every line is blank or a regular row."""
    if separator == " ":
        return None
    raw = (text if text.endswith("\n") else f"{text}\n").encode(errors="surrogateescape")
    codes = np.frombuffer(raw, np.uint8)
    if (cells := _scan(codes, separator, mark or ".", uses)) is None:
        return None
    kinds, values, lines, line_count = cells
    columns = []
    for index, seen in enumerate(np.bitwise_or.reduce(kinds, axis=1).tolist()):
        column = _column(codes, kinds[index], values[index], seen, uses[index], mark)
        if column is None:
            return None
        columns.append(column)
    return Block(columns, lines, line_count)


def _scan(
    codes: Array, separator: str, mark: str, uses: list[Use]
) -> tuple[Array, Array, Array, int] | None:
    """The cells' kinds and values, each row's line, and the number of lines."""
    room = scanner.line_count(codes)
    if room * len(uses) > 4 * len(codes):  # Mostly blank lines, which would waste the room.
        return None
    kinds, values = np.empty((len(uses), room), np.uint8), np.empty((len(uses), room), np.int64)
    lines, is_id = np.empty(room, np.int64), np.array([use is Use.LABEL for use in uses])
    rows = scanner.scan(codes, ord(separator), ord(mark), is_id, kinds, values, lines)
    return (kinds[:, :rows], values[:, :rows], lines[:rows], room) if rows > 0 else None


def _numbers(lines: bytes) -> Array | None:
    cells = _scan(np.frombuffer(lines + b"\n", np.uint8), ",", ".", [Use.VALUE])
    if cells is None or b'"' in lines or (cells[0] > scanner.FLOAT).any():
        return plain_numbers(lines)
    kinds, values = cells[0][0], cells[1][0]
    is_whole = kinds == scanner.INTEGER
    numbers: Array = values if is_whole.all() else np.where(is_whole, values, values.view(float))
    return numbers


def _column(
    codes: Array, kinds: Array, values: Array, seen: int, use: Use, mark: str | None
) -> Column | None:
    missing = kinds == scanner.EMPTY
    if not seen & (scanner.INTEGER | scanner.FLOAT):
        spans = values[~missing]
        return (
            _others(codes, spans, use, mark).spread(missing)
            if len(spans)
            else Column.blank(len(kinds))
        )
    numbers = values.view(np.float64) if seen & scanner.FLOAT else values
    if seen & scanner.FLOAT and seen & scanner.INTEGER:
        numbers = np.where(kinds == scanner.INTEGER, values, numbers)
    if seen & scanner.OTHER:
        rest = kinds == scanner.OTHER
        others = _others(codes, values[rest], use, mark)
        plain = not others.fault and others.children is None and others.values.ndim == 1
        if not plain or others.values.dtype == np.uint64:
            return None
        numbers = numbers.astype(np.result_type(numbers, others.values))
        numbers[rest], missing[rest] = others.values, others.missing
    return Column(numbers.copy() if numbers.base is not None else numbers, missing)


def _others(codes: Array, spans: Array, use: Use, mark: str | None) -> Column:
    """The cells that are not plain numbers. Each different one is read once."""
    numbers, out = np.empty(len(spans), np.int64), np.empty(len(codes), np.uint8)
    text = out[: scanner.distinct(codes, spans, numbers, out) - 1].tobytes()
    column = None
    if use is Use.VALUE:
        start = [
            cell.decode(errors="surrogateescape") for cell in text.split(b"\n", SAMPLE)[:SAMPLE]
        ]
        column = from_uniform_text(start, int(numbers.max()) + 1, lambda: text, mark, _numbers)
    if column is None:
        cells = text.decode(errors="surrogateescape").split("\n")
        if use is Use.LABEL and b".0" not in text and cells == list(map(str.strip, cells)):
            return Column(numbers, np.zeros(len(numbers), bool), labels=cells)
        column = from_values(cells, use, mark)
    return column.repeated(numbers)
