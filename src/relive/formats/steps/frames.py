"""Tables in memory: data frames of pandas, Polars or PyArrow, and dicts of columns."""

import sys
from collections.abc import Mapping
from typing import Any

from relive._extras import require
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.arrow import batch_table
from relive.formats.tables.cells import from_array
from relive.formats.tables.columns import Table, distinct_names
from relive.formats.tables.options import Options


def is_frame(given: object) -> bool:
    """Whether this is a table in memory: of pandas, Polars or PyArrow, or a dict of columns."""
    return _is_pandas(given) or isinstance(given, Mapping) or hasattr(given, "__arrow_c_stream__")


def _is_pandas(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def read(frame: Any, options: Options, report: Report) -> Table:
    """The table of a data frame. A named index of pandas counts as a column."""
    if isinstance(frame, Mapping):
        return table_of(frame, "The dict", options, report)
    name, mapping = "The data frame", options.mapping
    if not _is_pandas(frame):
        return batch_table(require("pyarrow", "parquet").table(frame), name, mapping, 0)
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(levels) if levels else frame
    header = [
        ".".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n in frame
    ]
    columns = {}
    for index, column in enumerate(distinct_names(header, name)):
        series = frame.iloc[:, index]
        missing = series.isna().to_numpy()
        present = (series[~missing] if missing.any() else series).to_numpy()
        columns[column] = from_array(present, mapping.use(column)).spread(missing)
    return Table.of_rows(columns, name, len(frame))
