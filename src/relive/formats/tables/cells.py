"""Turning a column's cells into an array, whether they are text, Python values or NumPy's."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, auto
from itertools import chain, compress, islice
from numbers import Integral, Real
from operator import not_
from typing import Any, TypeAlias

import msgspec
import numpy as np

from relive.formats.tables.columns import MAX_KEYS, Array, Column, Fault
from relive.formats.tables.literals import Unreadable, parse

MAX_DEPTH = 12

_decode_numbers = msgspec.json.Decoder(list[int | float]).decode
_DIGITS = b"0123456789.+-eE "
_DIGIT = re.compile("[0-9]")
_SAMPLE = 32


class Use(Enum):
    """What a column is for."""

    VALUE = auto()
    LABEL = auto()
    """Telling episodes apart."""
    ORDER = auto()
    """Putting steps in order."""
    NAMED = auto()
    """Its values, even if they are text."""
    TEXT = auto()
    """Its cells as they stand."""


Uses: TypeAlias = "Use | dict[str, Uses]"
"""A dict gives the uses of those parts of a nested column that have one."""


def from_array(array: Array, use: Uses = Use.VALUE) -> Column:
    kind = array.dtype.kind
    if kind in "mM" and use is Use.ORDER:
        return Column(array.astype(np.int64), np.isnat(array))
    if array.dtype.names:
        return Column.nested({k: from_array(array[k]) for k in array.dtype.names}, len(array))
    if use is Use.TEXT:
        return _text(array.tolist())
    if kind == "S":
        array, kind = np.char.decode(array, errors="replace"), "U"
    if kind not in "biufc":
        return from_values(array.tolist() if kind in "OUT" else array.astype(str).tolist(), use)
    if use is not Use.LABEL:
        return Column.of(array)
    if array.size != len(array):
        return from_values(array.tolist(), use)
    unique, codes = np.unique(array.reshape(-1), return_inverse=True)
    labelled = from_values(unique.tolist(), use)
    return Column(labelled.values[codes], labelled.missing[codes], labels=labelled.labels)


def from_values(cells: Sequence[Any], use: Uses = Use.VALUE, mark: str | None = ".") -> Column:
    """A column from Python values. `mark` is the decimal mark of those that are text."""
    if use is Use.LABEL:
        return _labels(cells)
    if use is Use.TEXT:
        return _text(cells)
    column = _from_values(cells, mark, 0)
    if isinstance(use, dict) and column.children:
        dicts = [(parse(cell, mark) if isinstance(cell, str) else cell) or {} for cell in cells]
        for key in use.keys() & column.children.keys():
            column.children[key] = from_values([cell.get(key) for cell in dicts], use[key], mark)
    if use is Use.NAMED and _are_words(cells, column):
        return _text(cells)
    if column.fault and use is Use.ORDER:
        return _from_values([_moment(cell) for cell in cells], mark, 0)
    return column


def _are_words(cells: Sequence[Any], column: Column) -> bool:
    """Whether the cells are text. Among other words, those such as "no" and "F" are no flags."""
    if not column.fault or not all(isinstance(cell, str | None) for cell in cells):
        return False
    return column.is_text or not any(map(_DIGIT.search, filter(None, cells)))


def unlabelled(column: Column) -> Column:
    """A column that was taken for ids, as the values that its cells stand for."""
    if not column.labels:
        return column
    meanings = from_values(column.labels)
    fault = meanings.fault and Fault(0, meanings.fault.cause, len(column))
    return Column(meanings.values[column.values], column.missing, fault=fault)


def _text(cells: Sequence[Any]) -> Column:
    shared: dict[Any, Any] = {None: ""}  # Equal cells become one object.
    values = np.fromiter((shared.setdefault(cell, cell) for cell in cells), object, len(cells))
    return Column(values, values == "")


def _labels(cells: Sequence[Any]) -> Column:
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        return _labels([None if cell is None else str(cell) for cell in cells])
    codes = {"": -1}
    code_of = {cell: codes.setdefault(_label(cell), len(codes) - 1) for cell in distinct}
    values = np.fromiter(map(code_of.__getitem__, cells), np.int64, len(cells))
    return Column(np.maximum(values, 0), values < 0, labels=list(codes)[1:])


def _label(cell: Any) -> str:
    if type(cell) is str:
        text = cell.strip()
        return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _moment(cell: Any) -> Any:
    """A date as microseconds, which sort as it does; anything else as it is."""
    try:
        moment = datetime.fromisoformat(str(cell).strip()) if isinstance(cell, str | date) else None
    except ValueError:
        return cell
    if moment is None:
        return cell
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)


def _from_values(cells: Sequence[Any], mark: str | None, depth: int) -> Column:
    types = set(map(type, cells))
    if types <= {type(None)}:
        return Column.blank(len(cells))
    if type(None) in types:
        missing = np.fromiter((cell is None for cell in cells), bool, len(cells))
        return _from_values([cell for cell in cells if cell is not None], mark, depth).spread(
            missing
        )
    if depth > MAX_DEPTH:
        return Column.faulty(len(cells), Fault(0, f"is nested more than {MAX_DEPTH} deep"))
    if types == {str}:
        return _from_text(cells, mark, depth)
    if any(issubclass(kind, str) for kind in types):
        parsed = [parse(cell, mark) if isinstance(cell, str) else cell for cell in cells]
        return _from_values(parsed, mark, depth + 1)
    forms = {kind: _form(kind) for kind in types}
    match list(set(forms.values())):
        case ["a number"]:
            return _numbers(cells, types)
        case ["a list"]:
            return _lists(cells, types, mark, depth)
        case ["a dict"]:
            keys = islice(dict.fromkeys(chain.from_iterable(cells)), MAX_KEYS + 1)
            children = {
                str(key): _from_values([cell.get(key) for cell in cells], mark, depth + 1)
                for key in keys
            }
            return Column.nested(children, len(cells))
    return Column.faulty(len(cells), _odd_one_out(cells, [forms[type(cell)] for cell in cells]))


def _form(kind: type) -> str | None:
    if issubclass(kind, Real | Decimal | np.bool_):
        return "a number"
    if issubclass(kind, list | tuple | np.ndarray) and kind is not Unreadable:
        return "a list"
    return "a dict" if issubclass(kind, Mapping) else None


def _odd_one_out(cells: Sequence[Any], forms: list[str | None]) -> Fault:
    if None not in forms:
        usual = Counter(forms).most_common(1)[0][0]
        row = next(row for row, form in enumerate(forms) if form != usual)
        return Fault(row, f"holds {forms[row]}, not {usual}")
    row = forms.index(None)
    others = [cell for cell, form in zip(cells, forms, strict=True) if form is None]
    text_cells = sum(cell.is_text if isinstance(cell, Unreadable) else 1 for cell in others)
    if isinstance(cells[row], Unreadable):
        return Fault(row, cells[row].cause, text_cells, cells[row].length)
    return Fault(row, f"holds a value of the type {type(cells[row]).__name__}", text_cells)


def _numbers(cells: Sequence[Any], types: set[type]) -> Column:
    dtypes: list[Any] = [np.float64]
    if len(types) == 1 and issubclass(kind := next(iter(types)), np.generic | bool):
        dtypes = [kind]
    elif all(issubclass(kind, Integral | np.bool_) for kind in types):
        dtypes = [np.int64, np.uint64]
    for dtype in dtypes:
        try:
            return Column.of(np.fromiter(cells, dtype, len(cells)))
        except OverflowError:
            continue
    row = max(range(len(cells)), key=lambda row: abs(cells[row]))
    return Column.faulty(len(cells), Fault(row, "holds a number of more than 64 bits"))


def _lists(cells: Sequence[Any], types: set[type], mark: str | None, depth: int) -> Column:
    if np.ndarray in types:
        if types == {np.ndarray} and len({cell.shape for cell in cells}) == 1:
            return from_array(np.stack(cells))
        listed = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
        return _from_values(listed, mark, depth + 1)
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    if fault := ragged(lengths, lambda row: _from_values([cells[row]], mark, depth + 1)):
        return Column.faulty(len(cells), fault)
    items = _from_values(list(chain.from_iterable(cells)), mark, depth + 1)
    return items.grouped(len(cells), len(cells[0]))


def ragged(lengths: Array, read_row: Callable[[int], Column]) -> Fault | None:
    """The fault of lists that differ in length. Of messages, it matters more that they are text."""
    if (lengths == lengths[0]).all():
        return None
    longest = int(lengths.argmax())
    if (fault := read_row(longest).fault) and fault.length:
        return fault._replace(row=longest, text_cells=len(lengths))
    counts = Counter(lengths.tolist())
    usual = counts.most_common(1)[0][0]
    row = int((lengths != usual).argmax())
    return Fault(row, f"holds a list of {lengths[row]}, not a list of {usual}")


def _from_text(cells: Sequence[str], mark: str | None, depth: int) -> Column:
    if not all(cells):
        missing = np.fromiter(map(not_, cells), bool, len(cells))
        return _from_values(list(compress(cells, cells)), mark, depth).spread(missing)
    if (column := _from_uniform_text(cells, mark)) is not None:
        return column
    meanings = {cell: parse(cell, mark) for cell in set(cells)}
    return _from_values(list(map(meanings.__getitem__, cells)), mark, depth + 1)


def _plain_numbers(lines: bytes) -> Array | None:
    """The number on each line, if all are written as JSON writes them."""
    try:
        numbers = _decode_numbers(b"[%b]" % lines.replace(b"\n", b","))
    except msgspec.DecodeError:
        return None
    column = _numbers(numbers, {float if any(byte in lines for byte in b".eE") else int})
    return None if column.fault else column.values


def _from_uniform_text(cells: Sequence[str], mark: str | None) -> Column | None:
    """The column, if its cells are all text, all plain numbers, or plain lists of one shape.

    The first few cells decide which to try.
    """
    start, rows = cells[:_SAMPLE], len(cells)
    first = parse(start[0], mark)
    values = (parse(cell, mark) for cell in start)
    if all(isinstance(value, Unreadable) and value.is_text for value in values):
        return Column.faulty(rows, Fault(0, first.cause, rows, first.length))
    if type(first) not in (int, float, list):
        return None
    text = "\n".join(cells).encode(errors="replace")
    if isinstance(first, list):
        shape = _from_values([first], mark, 0)
        skeleton = start[0].encode(errors="replace").translate(None, _DIGITS)
        if shape.fault or text.translate(None, _DIGITS) != b"\n".join([skeleton] * rows):
            return None
        wanted, text = (rows, *shape.values.shape[1:]), text.translate(None, b"[]")
    elif mark == "," and b"." in text:
        return None
    else:
        wanted, text = (rows,), text.replace(b",", b"." if mark == "," else b"?")
    numbers = _plain_numbers(text.replace(b",", b"\n"))
    if numbers is None or len(numbers) != math.prod(wanted):
        return None
    return Column.of(numbers.reshape(wanted))
