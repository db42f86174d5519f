"""Tables in memory: data frames of pandas, Polars or PyArrow, and dicts of columns."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from relive._extras import require
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.arrow import batch_table, rows_of
from relive.formats.tables.cells import from_array
from relive.formats.tables.columns import Table, distinct_names
from relive.formats.tables.nested_episodes import Row, are_episodes, table_of_episode
from relive.formats.tables.options import Options

_NAME = "The data frame"


def is_frame(given: object) -> bool:
    """Whether this is a table in memory: of pandas, Polars or PyArrow, or a dict of columns."""
    return _is_pandas(given) or isinstance(given, Mapping) or hasattr(given, "__arrow_c_stream__")


def _is_pandas(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def read(frame: Any, options: Options, report: Report) -> list[Table]:
    """The table of a data frame, or one for each row if those are episodes."""
    if isinstance(frame, Mapping):
        return [table_of(frame, "The dict", options, report)]
    mapping, is_pandas = options.mapping, _is_pandas(frame)
    frame = _flattened(frame) if is_pandas else require("pyarrow", "parquet").table(frame)

    def rows() -> Iterator[Row]:
        if is_pandas:
            return (dict(zip(frame, row, strict=True)) for row in frame.itertuples(False, None))
        return rows_of([frame], mapping)

    if are_episodes(rows(), options):
        numbered = enumerate(rows())
        return [table_of_episode(row, f"{_NAME}, row {n}", options, report) for n, row in numbered]
    if not is_pandas:
        return [batch_table(frame, _NAME, mapping, 0)]
    columns = {}
    for name, series in frame.items():
        missing = series.isna().to_numpy()
        present = (series[~missing] if missing.any() else series).to_numpy()
        columns[name] = from_array(present, mapping.use(name)).spread(missing)
    return [Table.of_rows(columns, _NAME, len(frame))]


def _flattened(frame: Any) -> Any:
    """A frame of pandas with one text for each column's name. A named index counts as a column."""
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    header = [
        ".".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n in frame
    ]
    frame.columns = distinct_names(header, _NAME)
    return frame
