"""Python's `csv` module decides what a file means, and PyArrow splits the regular blocks."""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from relive.errors import FormatError
from relive.formats.files.records import MAX_RECORD_BYTES
from relive.formats.files.sources import Source
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.steps.csv.blocks import split_regular
from relive.formats.tables.arrow import column_of
from relive.formats.tables.cells import Use, from_values
from relive.formats.tables.columns import Table
from relive.formats.tables.dialect import SAMPLE_SIZE, Dialect, lacks_header, long_cells, too_long
from relive.formats.tables.literals import decimal_mark
from relive.formats.tables.manifest import MANIFEST_COLUMN, MANIFEST_START, mapping_for
from relive.formats.tables.mapping import ColumnMapping
from relive.formats.tables.options import Options

BLOCK_SIZE = 1 << 22

_POINT_OR_THOUSANDS = re.compile(r'(^|;)[ "]*-?[1-9][0-9]{0,2}\.[0-9]{3}[ "]*(;|$)', re.M)
_LIST_WITH_COMMAS = re.compile(r"\[(?=[-\d ,;]*\d,\d)[-\d ,;]*\]")


def claims(probe: Probe) -> bool:
    """A file that was merely found in a folder must have names with a meaning, and not in prose."""
    dialect = probe.dialect if probe.carrier == "text" else None
    if dialect is None or (len(dialect.header) < 2 and not dialect.recognised):
        return False
    in_prose = dialect.header_line > 1 and probe.source.suffix not in (".csv", ".tsv")
    return probe.source.named or (probe.describes_steps(dialect.header) and not in_prose)


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    source, dialect = probe.source, probe.dialect
    if dialect is None or lacks_header(dialect):
        raise FormatError(
            f"{source} has no line of column names. Add one; or, if its columns are named by "
            'numbers, say which is which, as in columns={"obs": ["0", "1"], "action": "2"}.'
        )
    if dialect.mark == dialect.separator:
        report.note(f"The commas within the numbers of {source} were read as decimal marks.")
    return _Reader(source, dialect, options.mapping, report).tables()


def _block_size(columns: int) -> int:
    return min(max(BLOCK_SIZE, 4096 * columns), 4 * BLOCK_SIZE)


class _Reader:
    def __init__(
        self, source: Source, dialect: Dialect, mapping: ColumnMapping, report: Report
    ) -> None:
        self._report = report
        self._source, self._dialect, self._line = source, dialect, dialect.header_line
        self._names = [name or f"Unnamed: {i}" for i, name in enumerate(dialect.header)]
        self._mapping, self._uses = mapping, [mapping.use(name) for name in self._names]
        self._faulty: set[str] = set()
        self._is_mark_open = dialect.mark is None and dialect.separator != ","
        seen: set[str] = set()
        for name in self._names:
            if name in seen:
                raise self._error(self._line, f"two columns are called '{name}'. Rename one.")
            seen.add(name)

    def tables(self) -> Iterator[Table]:
        with closing(self._blocks()) as blocks:
            text = next(blocks, "")
            self._mention_lists(text)
            yield self._carefully(text, blocks)
            for text in blocks:
                table = self._quickly(text)
                yield self._carefully(text, blocks) if table is None else table

    def _blocks(self) -> Generator[str, None, None]:
        """Whole lines below the header. The first block is small: a small file needs no Arrow."""
        with self._source.open_text() as file:
            for _ in range(self._dialect.header_line):
                file.readline()
            size = SAMPLE_SIZE
            while text := file.read(size):
                if len(rest := file.readline(MAX_RECORD_BYTES + 1)) > MAX_RECORD_BYTES:
                    raise too_long(self._source, self._line)
                self._is_mark_open &= "." not in text and "." not in rest
                self._mention_points(text + rest)
                yield text + rest
                size = _block_size(len(self._names))

    def _mention_points(self, text: str) -> None:
        """Where semicolons are the custom, 1.250 is often a whole number."""
        is_open = self._dialect.separator == ";" and not self._dialect.mark and "." in text
        if (
            is_open
            and _POINT_OR_THOUSANDS.search(text)
            and not decimal_mark(re.split('[;"\n]', text))
        ):
            self._report.note(
                f"In {self._source}, a point before three digits, as in 1.250, was read as a "
                "decimal mark. If it marks thousands, save the file without it."
            )

    def _mention_lists(self, text: str) -> None:
        """Say if a list's items are parted in two ways, as in [1,5, 2,5] and [1,5; 2,5]."""
        if self._dialect.mark == "." or self._names[-1] == MANIFEST_COLUMN:
            return
        lists = _LIST_WITH_COMMAS.findall(text)
        doubted = (c for c in lists if (not self._dialect.mark if ";" in c else ", " in c))
        if cell := next(doubted, None):
            self._report.note(
                f"In {self._source}, each comma in a list such as {cell:.40} was read as the end "
                "of a number. If some mark decimals, write those as points."
            )

    def _quickly(self, text: str) -> Table | None:
        """The block's table, or None unless its lines are rows like those before them."""
        block = split_regular(text, self._dialect.separator, len(self._names))
        if block is None:
            return None
        columns = {
            name: column_of(cells, use, self._dialect.mark)
            for name, cells, use in zip(self._names, block.columns, self._uses, strict=True)
        }
        if any(column.fault and name not in self._faulty for name, column in columns.items()):
            return None
        table = Table(columns, [str(self._source)], block.lines + self._line)
        self._line += block.line_count
        return table

    def _carefully(self, text: str, following: Iterator[str]) -> Table:
        rows, numbers, short = self._split(text, following)
        cells: list[Any] = list(zip(*rows, strict=True)) or [()] * len(self._names)
        if self._is_mark_open and not self._dialect.mark:  # All numbers so far were whole.
            values = (c for c, use in zip(cells, self._uses, strict=True) if use is Use.VALUE)
            self._dialect.mark = decimal_mark(chain.from_iterable(values))
        manifest = None
        if rows and self._names[-1] == MANIFEST_COLUMN and rows[0][-1].startswith(MANIFEST_START):
            manifest, cells[-1] = rows[0][-1], [None] * len(rows)
            self._uses = [*map(mapping_for(manifest, self._source, self._mapping).use, self._names)]
        columns = {
            name: from_values(column, use, self._dialect.mark)
            for name, column, use in zip(self._names, cells, self._uses, strict=True)
        }
        self._faulty |= {name for name, column in columns.items() if column.fault}
        lines = np.array(numbers, np.int64)
        return Table(columns, [str(self._source)], lines, short=short, manifest=manifest)

    def _split(
        self, text: str, following: Iterator[str]
    ) -> tuple[list[list[str]], list[int], list[int]]:
        """The block's rows, their lines, and which were short.

        Where a quoted cell runs past the block, the blocks that it reaches are read with it.
        """
        line_count, width = 0, len(self._names)

        def lines_of(block: str) -> list[str]:
            nonlocal line_count
            lines = io.StringIO(block).readlines()
            line_count += len(lines)
            return lines

        reader = csv.reader(
            chain(lines_of(text), chain.from_iterable(map(lines_of, following))),
            delimiter=self._dialect.separator,
            skipinitialspace=True,
            strict=True,
        )
        rows: list[list[str]] = []
        numbers, short = [], []
        first_name = self._dialect.header[0]
        with long_cells():
            while reader.line_num < line_count:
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
