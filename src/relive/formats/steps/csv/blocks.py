"""Splitting a block of lines with PyArrow, where it gives the cells that the `csv` module would."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from relive.formats.tables.columns import Array


class Block(NamedTuple):
    """`columns` are Arrow's arrays of strings. `lines` has each row's line in the block, from 1."""

    columns: list[Any]
    lines: Array
    line_count: int


def split_regular(text: str, separator: str, width: int) -> Block | None:
    """The cells of `text`, or None unless each line is blank or has `width` plain cells."""
    if separator == " " or not _has_arrow():
        return None
    import pyarrow as pa
    from pyarrow import compute, csv

    lines = text.removesuffix("\n").encode(errors="surrogateescape") + b"\n"
    # Arrow forgives a stray quote, keeps one that follows a space, and knows no comments.
    cell, mark = rf'(?:"(?:[^"\n]|"")*"|[^"#`\x{ord(separator):02x}\n]*)', f"[{separator}]"
    regular = rf"^(?:{cell}(?:{mark}{cell})*\n)*$"
    suspect = any(byte in lines for byte in b'"#`')
    if suspect and not compute.match_substring_regex(pa.scalar(lines), regular).as_py():
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.BufferReader(lines),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines) + 1),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = table.columns
    if b" " in lines:
        columns = [compute.ascii_ltrim(column, " ") for column in columns]
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
    filled = np.flatnonzero(np.diff(ends, prepend=-1) > 1) + 1
    return Block(columns, filled, len(ends)) if len(filled) == len(table) else None


@cache
def _has_arrow() -> bool:
    """PyArrow 26 and later cannot be imported beside NumPy 1, though pip installs them there."""
    try:
        import pyarrow.csv  # noqa: F401
    except ImportError:
        return False
    return True
