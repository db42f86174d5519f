"""Writing CSV and TSV that read back exactly."""

import base64
import csv
import io
from pathlib import Path

import numpy as np

from relive.formats.files.output import atomic_file
from relive.formats.files.progress import Bar
from relive.formats.report import Report
from relive.formats.tables.columns import Array
from relive.formats.tables.export import Export
from relive.formats.tables.literals import Unreadable, parse
from relive.formats.tables.manifest import MANIFEST_COLUMN

MAX_COLUMNS_OF_A_FIELD = 512

# The one float32 whose shortest digits, read as a float64 and then narrowed, give its neighbour.
_ROUNDED_TWICE = np.array(0x15AE43FD, np.uint32).view(np.float32)


def write(export: Export, path: Path, report: Report, separator: str = ",") -> None:
    export.refuse_complex("CSV")
    manifest = export.manifest(_column_names, _stays_text)
    with atomic_file(path) as file, Bar("Writing", len(export.ids)) as bar:
        file.write(_line([*export.columns(manifest, slice(0)), MANIFEST_COLUMN], separator))
        description = _line([manifest.to_json()], separator).decode().removesuffix("\n")
        for rows in export.pieces(1 << 19):
            cells = [_cells(array) for array in export.columns(manifest, rows).values()]
            cells.append([description, *[""] * (len(cells[0]) - 1)])
            file.write("\n".join([*map(separator.join, zip(*cells, strict=True)), ""]).encode())
            description = ""
            bar.reach(rows.stop)


def _column_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A column for each item of a short vector. No name starts as a spreadsheet's formula does."""
    name = " ".join(name.split()) or "field"
    name = f"'{name}" if name[0] in "=+-@" else name
    if len(shape) == 1 and shape[0] <= MAX_COLUMNS_OF_A_FIELD:
        return [f"{name}_{index}" for index in range(shape[0])]
    return [name]


def _stays_text(text: str) -> bool:
    """Whether a spreadsheet would show it as it is, and not as a formula, a number or a flag."""
    is_plain = text[:1].isalpha() and text.isprintable() and not text.endswith(" ")
    return not text or (is_plain and isinstance(parse(text, "."), Unreadable))


def _line(cells: list[str], separator: str) -> bytes:
    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def _cells(array: Array) -> list[str]:
    """The shortest text that reads back as each value. An array in a cell is a quoted list."""
    flat = array.reshape(-1)
    if flat.dtype == object:
        texts = (c if isinstance(c, str) else base64.b64encode(c).decode() for c in flat)
        return ['"' + text.replace('"', '""') + '"' for text in texts]
    if flat.dtype == np.float32:
        cells: list[str] = flat.astype(str).tolist()
        for row in np.flatnonzero(np.abs(flat) == _ROUNDED_TWICE):
            cells[row] = repr(float(flat[row]))
    else:
        cells = list(map(repr, flat.tolist()))
    if array.size == len(array):
        return cells
    for size in reversed(array.shape[1:]):
        cells = [f"[{','.join(cells[at : at + size])}]" for at in range(0, len(cells), size)]
    return [f'"{cell}"' for cell in cells]
