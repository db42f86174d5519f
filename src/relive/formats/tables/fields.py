"""A field's arrays from its columns: what is left out, what is filled in, and what is refused."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from relive._trees import leaves, nest
from relive.errors import FormatError
from relive.formats.files.sources import natural_order
from relive.formats.report import Report
from relive.formats.tables.cells import Use, from_array, from_values, unlabelled
from relive.formats.tables.columns import Array, Column, Table, common_dtype, with_nan
from relive.formats.tables.manifest import MANIFEST_COLUMN
from relive.formats.tables.mapping import ESSENTIAL, ORDERING, Selection, listed

_VITAL = (*ESSENTIAL, "next_obs")
_ROUNDED_ID = re.compile(r"[1-9]([.,][0-9]{1,5})?E\+[1-9][0-9]")


class FieldReader:
    """Reads fields out of one table. Arrays have a row for every row of the table."""

    def __init__(self, table: Table, report: Report) -> None:
        self._table, self._report = table, report
        self.texts: dict[str, int] = {}
        """The columns of text that were left out, with the length of a cell of each."""

    def single(self, field: str, selection: Selection, rows: Array | None = None) -> Column:
        """The one column of ids, step numbers or flags. It must have a value in all of `rows`."""
        if len(selection.names) > 1:
            raise FormatError(f"'{field}' must be one column, not {selection.names}.")
        name = selection.names[0]
        column = self._table.columns[name]
        if column.values.dtype == object:
            cells = np.where(column.missing, None, column.values).tolist()  # type: ignore[call-overload]
            column = from_values(cells, ORDERING.get(field, Use.VALUE))
        if column.fault:
            raise self._refusal(field, name, column)
        if column.children is not None or column.values.size != len(column):
            raise self._table.error(
                column.missing.argmin(),
                f"'{name}' must be a single value in each row, to serve as '{field}'. "
                f"Give each step its own row, or {_ignore(field)}.",
            )
        if rows is not None:
            self._require(field, name, column.missing, rows)
        self._report.use(field, name)
        if rounded := next(filter(_ROUNDED_ID.fullmatch, column.labels or ()), None):
            self._report.note(
                f"'{name}' has ids such as {rounded}, which a spreadsheet seems to have rounded. "
                "Episodes whose ids became equal were joined. Save the column as text."
            )
        if ORDERING.get(field) is Use.LABEL and column.labels is None:  # It was part of another.
            return from_array(column.values, Use.LABEL)
        return Column(column.values.reshape(-1), column.missing, labels=column.labels)

    def flag(self, field: str, selection: Selection, rows: Array) -> Array:
        values = self.single(field, selection).values
        self._mention_short(selection.names[0])
        if len(odd := rows[((values != 0) & (values != 1))[rows]]):
            raise self._table.error(
                odd[0],
                f"'{selection.names[0]}' is {values[odd[0]]}, but a flag is true, false, 1 "
                f"or 0. Mend the cell, or {_ignore(field)}.",
            )
        return values.astype(bool)

    def absent(self, selection: Selection) -> Array:
        """The rows in which all of the field's cells are empty."""
        missing = [self._table.columns[name].missing for name in selection.names]
        return np.logical_and.reduce(missing)  # type: ignore[no-any-return]

    def unknown(self, selection: Selection) -> Array:
        """The rows in which all of the field's cells are empty or NaN."""
        rows = np.ones(len(self._table), bool)
        for column in map(self._table.columns.__getitem__, selection.names):
            rows &= column.missing | _all_nan(column.values)
        return rows

    def read(self, field: str, selection: Selection, rows: Array) -> Any:
        """The field's array or dict of arrays, or None if it is left out. Only `rows` matter."""
        parts, used = {}, []
        for name, key in zip(selection.names, selection.keys or selection.names, strict=True):
            if (value := self._column(field, name, self._table.columns[name], rows)) is not None:
                parts[key] = value
                used.append(name)
        if used:
            self._report.use(field, *used)
        values = list(parts.values())
        if not values or selection.keys:
            return parts or None
        if len(values) == 1 and (not selection.stack or np.ndim(values[0]) != 1):
            return values[0]
        if any(isinstance(value, dict) for value in values):
            return parts
        dtype = common_dtype(values)
        flat = [value.reshape(len(value), -1).astype(dtype, copy=False) for value in values]
        return np.concatenate(flat, axis=1)

    def _column(self, field: str, name: str, column: Column, rows: Array, key: bool = False) -> Any:
        column = unlabelled(column)
        if column.fault:
            if field == "reward" or (field in _VITAL and not column.is_text):
                raise self._refusal(field, name, column)
            where = self._table.where(column.fault.row)
            text = "it holds text, which is read only where columns= names it"
            why = text if column.is_text else f"at {where} it {column.fault.cause}"
            self._report.note(f"Left out '{name}': {why}.")
            if column.is_text:
                self.texts[name] = column.fault.length
            return None
        if not key and field in ("action", "reward"):
            self._require(field, name, column.missing, rows)
        if column.missing.all() or not column.values.size or column.children == {}:
            if name != MANIFEST_COLUMN:
                self._report.note(f"Left out '{name}': it is empty.")
            return None
        if column.values.dtype == object:
            return np.where(column.missing, "", column.values.T).T
        if column.children is not None:
            children = {
                child: self._column(field, f"{name}.{child}", column.children[child], rows, True)
                for child in sorted(column.children, key=natural_order)
            }
            if not key:
                self._mention_empty(name, column.missing, rows, "0")
                if field in _VITAL:
                    self._mention_absent_keys(name, column, rows[~column.missing[rows]])
            return {child: value for child, value in children.items() if value is not None} or None
        if not key and field in ("action", "reward") and (nan := _all_nan(column.values)).any():
            if len(kept := rows[nan[rows]]):
                where = self._table.where(kept.min())
                self._report.note(f"'{name}' is NaN in {len(kept):,} steps, first at {where}.")
            elif field == "action":  # Only final observations have none.
                values = column.values.copy()
                values[nan] = 0
                return _whole_again(values)
        if column.has_nulls and len(holed := rows[_any_nan(column.values)[rows]]):
            where = self._table.where(holed.min())
            self._report.note(f"Nulls within the lists of '{name}' became NaN, first at {where}.")
        if key or not column.missing.any():
            return column.values
        if self._mention_empty(name, column.missing, rows, "NaN"):
            return with_nan(column.values, column.missing)
        return _whole_again(column.values) if field == "action" else column.values

    def _mention_empty(self, name: str, missing: Array, rows: Array, filler: str) -> bool:
        empty = np.unique(rows[missing[rows]])
        self._refuse_short(empty)
        if len(empty):
            self._report.note(
                f"Empty cells of '{name}' became {filler}: {len(empty):,}, the first at "
                f"{self._table.where(empty[0])}."
            )
        return bool(len(empty))

    def _mention_absent_keys(self, name: str, column: Column, rows: Array) -> None:
        parts = column.leaves(name).items()
        if sparse := [n for n, part in parts if not part.fault and part.missing[rows].any()]:
            self._report.note(f"Keys that some rows lack became 0 there: {listed(sparse)}.")

    def _require(self, field: str, name: str, missing: Array, rows: Array) -> None:
        if missing.any() and len(empty := rows[missing[rows]]):
            self._refuse_short(empty)
            message = f"'{name}' is empty. Fill it in, delete the row, or {_ignore(field)}."
            if field == "action" and empty.min() == 0 and len(empty) < len(rows):
                message = (
                    f"'{name}' is empty in the first row. If a row holds the action and the reward "
                    "that led to its observation, move them up by one row. Otherwise fill it in, "
                    f"or {_ignore(field)}."
                )
            raise self._table.error(empty.min(), message)

    def _mention_short(self, flag: str) -> None:
        """Say if lines end just before a flag, as they would had any earlier cell been lost."""
        short = np.array(self._table.short, np.int64)
        for (_, before), (name, column) in pairwise(self._table.columns.items()):
            if name == flag and len(cut := short[column.missing[short] & ~before.missing[short]]):
                self._report.note(
                    f"Lines that end before '{flag}' were read as false there: {len(cut):,}, the "
                    f"first at {self._table.where(cut[0])}."
                )

    def _refuse_short(self, empty: Array) -> None:
        if len(short := np.intersect1d(empty, np.array(self._table.short, np.int64))):
            message = "the line has fewer cells than the header. Mend or delete it."
            raise self._table.error(short[0], message)

    def _refusal(self, field: str, name: str, column: Column) -> FormatError:
        row, cause, *_ = column.fault or (0, "")
        return self._table.error(row, f"'{name}' {cause}. Mend the cell, or {_ignore(field)}.")


def _ignore(field: str) -> str:
    return f'leave the column out with columns={{"{field}": None}}'


def _all_nan(values: Array) -> Array:
    if values.dtype.kind != "f" or not values.size:
        return np.zeros(len(values), bool)
    return np.isnan(values).all(axis=tuple(range(1, values.ndim)))  # type: ignore[return-value]


def _any_nan(values: Array) -> Array:
    return np.asarray((values != values).reshape(len(values), -1).any(axis=1))


def _whole_again(values: Array) -> Array:
    """Undo what pandas does to whole numbers when a column has empty cells."""
    whole = values.dtype == np.float64 and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values


def matched(value: Any, following: Any) -> tuple[Any, Any]:
    """`x` and `next_x` with the same keys, 0 where one lacks them, and the same dtypes."""
    if isinstance(value, dict) != isinstance(following, dict):
        return value, following
    own, next_ = dict(leaves(value)), dict(leaves(following))
    for path in sorted(own.keys() | next_.keys(), key=natural_order):
        pair = [side[path] for side in (own, next_) if path in side]
        for side in (own, next_):
            array = side[path] if path in side else np.zeros_like(pair[0])
            side[path] = array.astype(common_dtype(pair), copy=False)
    return nest(own.items()), nest((path, next_[path]) for path in own)
