"""How a CSV file is laid out: its separator, its header and its decimal mark."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

from relive.errors import FormatError
from relive.formats.files.records import MAX_RECORD_BYTES
from relive.formats.files.sources import Source
from relive.formats.tables.cells import Use
from relive.formats.tables.literals import decimal_mark, parse
from relive.formats.tables.mapping import ColumnMapping

SEPARATORS = (",", ";", "\t", "|")
MAX_TITLE_LINES = 100
SAMPLE_SIZE = 1 << 16
_MOST_SAMPLED = 1 << 21


@dataclass
class Dialect:
    """`header_line` is the number of the header's last line, and `mark` the decimal mark."""

    separator: str
    header: list[str]
    header_line: int
    recognised: int
    mark: str | None = None


def sniff(source: Source, mapping: ColumnMapping) -> Dialect | None:
    """How the file is laid out, going by its start; None if it is not text."""
    lines: list[str] = []
    size = 0
    with source.open_text() as file:
        while line := file.readline(MAX_RECORD_BYTES + 1):
            if len(line) > MAX_RECORD_BYTES:
                raise too_long(source, len(lines))
            lines.append(line)
            size += len(line)
            if size > SAMPLE_SIZE and len(lines) > (MAX_TITLE_LINES if size < _MOST_SAMPLED else 1):
                break
    if not lines or "\0" in lines[0] or (dialect := _find_header(lines, mapping)) is None:
        return None
    sample = list(_rows(lines[dialect.header_line :], dialect.separator))
    if _has_row_names(sample, len(dialect.header)):
        dialect.header.insert(0, "")
    counted = [mapping.use(name) not in (Use.LABEL, Use.ORDER) for name in dialect.header]
    dialect.mark = decimal_mark(cell for row in sample for cell in compress(row, counted))
    return dialect


def _find_header(lines: list[str], mapping: ColumnMapping) -> Dialect | None:
    """The line and the separator that together give the most names with a meaning."""
    best, best_score = None, (-1, 0)
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        for separator in [mark for mark in SEPARATORS if mark in line] or [",", " "]:
            row = _header_cells(line, separator)
            known = sum(len(cell) < 200 and mapping.role(cell) is not None for cell in row)
            # Any sentence splits at spaces, so only a line of mostly known names counts there.
            if not any(row) or (separator == " " and 2 * known <= len(row)):
                continue
            below = next(_rows(lines[number : number + 1], separator), [])
            score = (known, len(row) if len(below) == len(row) or known else 0)
            if score > best_score:
                best, best_score = Dialect(separator, row, number, known), score
                if known > 1 and _is_data(below, len(row)):
                    return best
    return best


def _header_cells(line: str, separator: str) -> list[str]:
    if not line.isascii() and re.search("[\udc80-\udcff]", line):
        line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
    row = next(_rows([line.lstrip("\ufeff").removeprefix("# ")], separator), [])
    return [cell.strip() for cell in row]


def _is_data(row: list[str], width: int) -> bool:
    return len(row) == width > 1 and any(
        type(parse(cell, ".")) in (int, float) for cell in row[:50]
    )


def lacks_header(dialect: Dialect) -> bool:
    """Whether the best line is all numbers, none of which `columns=` names."""
    numbers = (type(parse(cell, dialect.mark)) in (int, float) for cell in dialect.header)
    return not dialect.recognised and all(numbers)


def _has_row_names(rows: list[list[str]], width: int) -> bool:
    """Whether the rows begin with a count for which the header has no cell, as R writes them."""
    firsts = [row[0] if len(row) == width + 1 and row[-1] else "" for row in rows if row]
    counts = ([str(n) for n in range(start, start + len(firsts))] for start in (0, 1))
    return len(firsts) > 1 and firsts in counts


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    """The rows of a sample, as far as it can be read."""
    try:
        with long_cells():
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        rows = []
    return iter(rows)


@contextmanager
def long_cells() -> Iterator[None]:
    before = csv.field_size_limit(MAX_RECORD_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def too_long(source: Source, before: int) -> FormatError:
    return FormatError(
        f"{source} has a line, after line {before}, that is longer than the limit of "
        f"{MAX_RECORD_BYTES >> 20} MiB."
    )
