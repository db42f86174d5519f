"""Columns and tables: what every reader of steps gives, before any name means anything."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relive._trees import tree_map
from relive.errors import FormatError

Array = NDArray[Any]

MAX_KEYS = 4096


class Fault(NamedTuple):
    """Why a column cannot be an array.

    `text_cells` counts its cells that are not numbers, and `length` is that of the first text.
    """

    row: int
    cause: str
    text_cells: int = 0
    length: int = 0


@dataclass
class Column:
    """An array with a row for each cell, which is zero where the cell is `missing`.

    Dict cells have `children` instead, and ids have `labels`, which `values` index. Text that
    was asked for is an array of objects. With `has_nulls`, some NaN stands for a null in a list.
    """

    values: Array
    missing: Array
    children: dict[str, "Column"] | None = None
    labels: list[str] | None = None
    fault: Fault | None = None
    has_nulls: bool = False

    @staticmethod
    def of(values: Array) -> "Column":
        return Column(values, np.zeros(len(values), bool))

    @staticmethod
    def blank(rows: int) -> "Column":
        return Column(np.zeros(rows, bool), np.ones(rows, bool))

    @staticmethod
    def nested(children: dict[str, "Column"], rows: int) -> "Column":
        if len(children) > MAX_KEYS:
            return Column.faulty(rows, Fault(0, f"has more than {MAX_KEYS:,} different keys"))
        return replace(Column.of(np.zeros(rows, bool)), children=children)

    @staticmethod
    def faulty(rows: int, fault: Fault) -> "Column":
        return replace(Column.of(np.zeros(rows, bool)), fault=fault)

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def is_text(self) -> bool:
        """Whether text is the rule here, and not a mistake among numbers."""
        return bool(self.fault and 2 * self.fault.text_cells > np.count_nonzero(~self.missing))

    def leaves(self, name: str) -> dict[str, "Column"]:
        """The columns within this one that have no children, by their dotted names."""
        if self.children is None:
            return {name: self}
        parts = (child.leaves(f"{name}.{key}") for key, child in self.children.items())
        return {dotted: leaf for part in parts for dotted, leaf in part.items()}

    def spread(self, missing: Array) -> "Column":
        """This column's rows, moved apart to leave an empty cell wherever `missing` says."""
        if not missing.any():
            return self
        rows = np.flatnonzero(~missing)
        values = np.zeros((len(missing), *self.values.shape[1:]), self.values.dtype)
        absent = missing.copy()
        values[rows], absent[rows] = self.values, self.missing
        children = self.children and {k: c.spread(missing) for k, c in self.children.items()}
        fault = self.fault and self.fault._replace(row=int(rows[self.fault.row]))
        return replace(self, values=values, missing=absent, children=children, fault=fault)

    def repeated(self, rows: Array) -> "Column":
        """The column whose cells are these `rows` of this one, each of which occurs."""
        children = self.children and {k: c.repeated(rows) for k, c in self.children.items()}
        fault = self.fault and self.fault._replace(
            row=int((rows == self.fault.row).argmax()),
            text_cells=self.fault.text_cells * len(rows) // len(self),
        )
        values, missing = self.values.take(rows, 0), self.missing[rows]
        return replace(self, values=values, missing=missing, children=children, fault=fault)

    def grouped(self, rows: int, width: int) -> "Column":
        """The items of `rows` lists of one width, as a column of those lists."""
        if self.fault:
            row, cause, cells, length = self.fault
            return Column.faulty(rows, Fault(row // width, cause, cells // width, length * width))
        if self.children is not None:
            length = sum(leaf.fault.length for leaf in self.leaves("").values() if leaf.fault)
            return Column.faulty(rows, Fault(0, "holds a list of dicts", rows, length * width))
        values = with_nan(self.values, self.missing)
        lists = Column.of(values.reshape(rows, width, *values.shape[1:]))
        return replace(lists, has_nulls=self.has_nulls or bool(self.missing.any()))


def take(tree: Any, rows: Array | slice) -> Any:
    """These rows of each array."""
    return tree_map(lambda array: array[rows], tree)


def all_different(values: Array) -> bool:
    return bool(np.diff(np.sort(values)).all())


def with_nan(values: Array, missing: Array) -> Array:
    if not missing.any():
        return values
    filled = values.astype(values.dtype if values.dtype.kind in "fc" else np.float64)
    filled[missing] = np.nan
    return filled


def common_dtype(arrays: Sequence[Array]) -> np.dtype[Any]:
    """NumPy's selection, except that large and small counts stay whole numbers together."""
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind == "f" and all(a.dtype.kind in "bui" and a.min(initial=0) >= 0 for a in arrays):
        return np.dtype(np.uint64)
    return dtype


def join(parts: Sequence[Column]) -> Column:
    """One column from its pieces, with the union of their keys and a dtype that holds them all."""
    if len(parts) == 1:
        return parts[0]
    missing = np.concatenate([part.missing for part in parts])
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    filled = [(at, part) for at, part in zip(starts, parts, strict=False) if not part.missing.all()]
    if not filled:
        return Column.blank(len(missing))
    if fault := _first_fault(filled):
        return Column(np.zeros(len(missing), bool), missing, fault=fault)
    model = filled[0][1]
    if model.children is not None:
        keys = list(dict.fromkeys(key for _, part in filled for key in part.children or ()))
        children = {
            key: join([(p.children or {}).get(key) or Column.blank(len(p)) for p in parts])
            for key in keys[: MAX_KEYS + 1]
        }
        return replace(Column.nested(children, len(missing)), missing=missing)
    dtype = common_dtype([part.values for _, part in filled])
    values = np.zeros((len(missing), *model.values.shape[1:]), dtype)
    codes: dict[str, int] = defaultdict(count().__next__)
    for at, part in filled:
        if part.labels is None:
            values[at : at + len(part)] = part.values
        else:
            renumbered = np.fromiter(
                map(codes.__getitem__, part.labels), np.int64, len(part.labels)
            )
            values[at : at + len(part)] = renumbered[part.values]
    labels = None if model.labels is None else list(codes)
    return Column(values, missing, labels=labels, has_nulls=any(p.has_nulls for p in parts))


def _first_fault(filled: list[tuple[int, Column]]) -> Fault | None:
    if faults := [
        part.fault._replace(row=at + part.fault.row) for at, part in filled if part.fault
    ]:
        return faults[0]._replace(text_cells=sum(fault.text_cells for fault in faults))
    model = _form(filled[0][1])
    for at, part in filled:
        if _form(part) != model:
            return Fault(at + int(part.missing.argmin()), f"holds {_form(part)}, not {model}")
    return None


def _form(column: Column) -> str:
    if column.children is not None:
        return "a dict"
    if column.values.dtype == object:
        return "text"
    shape = column.values.shape[1:]
    return f"a list of {' x '.join(map(str, shape))}" if shape else "a number"


@dataclass
class Table:
    """Named columns, and where each row came from: its file, and its line or row number there.

    `short` marks the lines that had fewer cells than the header. `manifest` is the description
    that relive puts in the files that it writes. With `by_episode`, each of `files` is one whole
    episode, and may be a group within a file.
    """

    columns: dict[str, Column]
    files: list[str]
    numbers: Array
    unit: str = "line"
    file_starts: list[int] = field(default_factory=lambda: [0])
    short: list[int] = field(default_factory=list)
    manifest: str | None = None
    by_episode: bool = False

    @staticmethod
    def of_rows(columns: dict[str, Column], name: str, rows: int, before: int = 0) -> "Table":
        """A table from a source without lines. Its rows count from 0, as an array's do."""
        return Table(columns, [name], np.arange(before, before + rows), "row")

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def name(self) -> str:
        others = len(self.files) - 1
        return f"{self.files[0]} (and {others:,} more)" if others else self.files[0]

    @property
    def nbytes(self) -> int:
        whole = Column(np.zeros(0), np.zeros(0), self.columns)
        return sum(leaf.values.nbytes for leaf in whole.leaves("").values())

    def parts(self) -> dict[str, tuple[dict[str, Column], str]]:
        """The dict and the key that hold each column and each part of one, by dotted name."""
        found: dict[str, tuple[dict[str, Column], str]] = {}
        waiting = [("", self.columns)]
        for prefix, columns in waiting:
            for key, column in columns.items():
                found.setdefault(prefix + key, (columns, key))
                waiting += [(f"{prefix}{key}.", column.children)] if column.children else []
        return found

    def lift(self, name: str) -> None:
        """Make a column of the part with this dotted name. What it leaves empty goes."""
        parts = self.parts()
        holder, key = parts[name]
        self.columns[name] = holder.pop(key)
        while not holder and (name := name.removesuffix(f".{key}")) in parts:
            holder, key = parts[name]
            del holder[key]

    def file_of_each_row(self) -> Array:
        return np.repeat(np.arange(len(self.files)), np.diff([*self.file_starts, len(self)]))

    def where(self, row: Any) -> str:
        file = self.files[np.searchsorted(self.file_starts, row, "right") - 1]
        return f"{file}, {self.unit} {self.numbers[row]}"

    def error(self, row: Any, message: str) -> FormatError:
        return FormatError(f"{self.where(row)}: {message}")


def distinct_names(header: list[str], name: str) -> list[str]:
    unique, counts = np.unique(header, return_counts=True)
    if len(unique) < len(header):
        raise FormatError(f"{name} has two columns called '{unique[counts.argmax()]}'. Rename one.")
    return header


def join_tables(pieces: Iterable[Table]) -> Table:
    """The rows of at least one piece, in order. The pieces give up their columns as this goes."""
    tables = list(pieces)
    files: list[str] = []
    file_starts, short, rows = [], [], 0
    for table in tables:
        if table.files != files[-1:]:
            files += table.files
            file_starts += [rows + start for start in table.file_starts]
        short += [rows + row for row in table.short]
        rows += len(table)
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {
        name: join(
            [t.columns.pop(name) if name in t.columns else Column.blank(len(t)) for t in tables]
        )
        for name in names
    }
    numbers = np.concatenate([table.numbers for table in tables])
    first, by_episode = tables[0], all(table.by_episode for table in tables)
    return Table(
        columns, files, numbers, first.unit, file_starts, short, first.manifest, by_episode
    )
