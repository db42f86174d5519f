"""Reading CSV and its kin: any separator, decimal commas, and titles above the header.

Python's `csv` module decides what a file means. Blocks of regular lines take a compiled short cut.
"""

import csv
import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from relive.errors import FormatError
from relive.formats.files.records import MAX_RECORD_BYTES
from relive.formats.files.sources import Source
from relive.formats.report import Report
from relive.formats.steps.csv.dialect import (
    SAMPLE_SIZE,
    Dialect,
    _lines,
    lacks_header,
    long_cells,
    sniff,
)
from relive.formats.tables.cells import from_values
from relive.formats.tables.columns import Table
from relive.formats.tables.layout import LAYOUT_COLUMN, LAYOUT_START
from relive.formats.tables.names import Names
from relive.formats.tables.threads import THREADS

if TYPE_CHECKING:
    from relive.formats.steps.csv.blocks import Block

BLOCK_SIZE = 1 << 21


def read(source: Source, names: Names, report: Report) -> Iterator[Table]:
    dialect = sniff(source, names)
    if dialect is None or lacks_header(dialect):
        raise FormatError(
            f"{source} has no line of column names. Add one; or, if its columns are named by "
            'numbers, say which is which, as in columns={"obs": ["0", "1"], "action": "2"}.'
        )
    if dialect.mark == dialect.separator:
        report.note(f"The commas within the numbers of {source} were read as decimal marks.")
    return _Reader(source, dialect, names).tables()


class _Reader:
    def __init__(self, source: Source, dialect: Dialect, names: Names) -> None:
        self._source, self._dialect, self._line = source, dialect, dialect.header_line
        self._names = [name or f"Unnamed: {i}" for i, name in enumerate(dialect.header)]
        self._uses = [names.use(name) for name in self._names]
        self._faulty: set[str] = set()
        seen: set[str] = set()
        for name in self._names:
            if name in seen:
                raise self._error(self._line, f"two columns are called '{name}'. Rename one.")
            seen.add(name)

    def tables(self) -> Iterator[Table]:
        with self._source.open_text() as file:
            for _ in range(self._line):
                file.readline()
            text = self._block(file, SAMPLE_SIZE)
            yield self._carefully(text, file)
            yield from self._scanned(file)

    def _scanned(self, file: IO[str]) -> Iterator[Table]:
        """The tables of the remaining blocks, which threads scan a little ahead."""
        from relive.formats.steps.csv.blocks import scanned  # It loads Numba.

        size = min(max(BLOCK_SIZE, 4096 * len(self._names)), 8 * BLOCK_SIZE)
        how = self._dialect.separator, self._dialect.mark, self._uses
        ahead: deque[tuple[str, Future[Block | None]]] = deque()
        with ThreadPoolExecutor(THREADS) as pool:
            while True:
                while len(ahead) <= THREADS and (text := self._block(file, size)):
                    ahead.append((text, pool.submit(scanned, text, *how)))
                if not ahead:
                    return
                text, block = ahead.popleft()
                table = self._table(block.result())
                while table is None and ahead and '"' in text:  # A quoted cell may run on.
                    text += ahead.popleft()[0]
                yield self._carefully(text, file) if table is None else table

    def _block(self, file: IO[str], size: int) -> str:
        text = file.read(size)
        rest = file.readline(MAX_RECORD_BYTES + 1)
        if len(rest) > MAX_RECORD_BYTES:
            raise FormatError(
                f"{self._source} has a line, after line {self._line}, that is longer than the "
                f"limit of {MAX_RECORD_BYTES >> 20} MiB."
            )
        return text + rest

    def _table(self, block: "Block | None") -> Table | None:
        """The block's table, or None unless its lines are rows like those before them."""
        if block is None:
            return None
        columns = dict(zip(self._names, block.columns, strict=True))
        if any(column.fault and name not in self._faulty for name, column in columns.items()):
            return None
        table = Table(columns, [str(self._source)], block.lines + self._line)
        self._line += block.line_count
        return table

    def _carefully(self, text: str, file: IO[str]) -> Table:
        rows, numbers, short = self._split(text, file)
        cells: list[Any] = list(zip(*rows, strict=True)) or [()] * len(self._names)
        layout = None
        if rows and self._names[-1] == LAYOUT_COLUMN and rows[0][-1].startswith(LAYOUT_START):
            layout, cells[-1] = rows[0][-1], [None] * len(rows)
        columns = {
            name: from_values(column, use, self._dialect.mark)
            for name, column, use in zip(self._names, cells, self._uses, strict=True)
        }
        self._faulty |= {name for name, column in columns.items() if column.fault}
        lines = np.array(numbers, np.int64)
        return Table(columns, [str(self._source)], lines, short=short, layout=layout)

    def _split(self, text: str, file: IO[str]) -> tuple[list[list[str]], list[int], list[int]]:
        """The block's rows, their lines, and which were short. A quoted cell may run past it."""
        lines, width = io.StringIO(text).readlines(), len(self._names)
        more = _lines(self._source, file, self._line + len(lines))
        reader = csv.reader(
            chain(lines, more),
            delimiter=self._dialect.separator,
            skipinitialspace=True,
            strict=True,
        )
        rows: list[list[str]] = []
        numbers, short = [], []
        first_name = self._dialect.header[0]
        with long_cells():
            while reader.line_num < len(lines):
                number = self._line + reader.line_num + 1
                try:
                    row = next(reader)
                except csv.Error as error:
                    cause = f"a quotation mark is out of place ({error}). Mend the line."
                    raise self._error(number, cause) from None
                usual = len(row) == width and first_name not in row[0] and "#" not in row[0]
                if not usual and self._is_no_row(row):
                    continue
                if len(row) > width:
                    row = self._trimmed(row, number)
                elif len(row) < width:
                    short.append(len(rows))
                    row += [""] * (width - len(row))
                rows.append(row)
                numbers.append(number)
        self._line += reader.line_num
        return rows, numbers, short

    def _is_no_row(self, row: list[str]) -> bool:
        """Whether this is a blank line, a comment, or the header again, as after `cat *.csv`."""
        cells = [cell.strip().lstrip("\ufeff") for cell in row]
        if not any(cells) or cells == self._dialect.header:
            return True
        return cells[0].startswith(("#", "```")) and (
            len(row) != len(self._names) or not any(cells[1:])
        )

    def _trimmed(self, row: list[str], number: int) -> list[str]:
        width = len(self._names)
        if any(map(str.strip, row[width:])):
            raise self._error(
                number,
                f"the line has {len(row)} cells, but the header has {width}. Put quotation marks "
                f"around each cell that holds a {self._dialect.separator!r}.",
            )
        return row[:width]

    def _error(self, line: int, message: str) -> FormatError:
        return FormatError(f"{self._source}, line {line}: {message}")
