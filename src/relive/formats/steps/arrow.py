"""Parquet, which is read and written, and Arrow files and streams, which are read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relive._extras import require
from relive.errors import FormatError
from relive.formats.files.output import atomic_file
from relive.formats.files.progress import Bar
from relive.formats.files.sources import Source
from relive.formats.tables.cells import (
    SAMPLE,
    Use,
    from_array,
    from_uniform_text,
    from_values,
    ragged,
)
from relive.formats.tables.columns import Array, Column, Fault, Table, distinct_names
from relive.formats.tables.export import Export
from relive.formats.tables.names import Names

LAYOUT_KEY = b"relive.steps"


def column_of(array: Any, use: Use = Use.VALUE, mark: str | None = ".") -> Column:
    """A column from an Arrow array."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.FixedShapeTensorArray) and len(array) and not array.null_count:
        return Column.of(array.to_numpy_ndarray())
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        return Column.blank(len(array))
    if array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return column_of(array.drop_null(), use, mark).spread(missing)
    if pa.types.is_primitive(array.type):
        return from_array(array.to_numpy(zero_copy_only=False), use)
    if pa.types.is_string(array.type) and (column := _text(array, use, mark)) is not None:
        return column
    if use is Use.VALUE and pa.types.is_nested(array.type):
        return _nested(array)
    return from_values(array.to_pylist(), use, mark)


def _text(array: Any, use: Use, mark: str | None) -> Column | None:
    """A column of strings, where that needs no Python object for each cell."""
    import pyarrow as pa
    from pyarrow import compute

    array = compute.utf8_trim_whitespace(array) if use is Use.LABEL else array
    empty = compute.equal(array, "").to_numpy(zero_copy_only=False)
    if empty.any():
        return column_of(array.filter(~empty), use, mark).spread(empty)
    if use is Use.LABEL:
        encoded = array.dictionary_encode()
        return from_values(encoded.dictionary.to_pylist(), use).repeated(encoded.indices.to_numpy())

    def joined() -> bytes:
        lines = compute.binary_join(pa.ListArray.from_arrays([0, len(array)], array), "\n")
        return bytes(lines[0].as_buffer())

    column = from_uniform_text(array[:SAMPLE].to_pylist(), len(array), joined, mark)
    return None if column is None or (column.fault and use is Use.ORDER) else column


def _nested(array: Any) -> Column:
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        parts = zip(array.type, array.flatten(), strict=True)
        return Column.nested({field.name: column_of(part) for field, part in parts}, len(array))
    if pa.types.is_map(array.type):
        return from_values([dict(pairs) for pairs in array.to_pylist()])
    if not hasattr(array, "value_lengths"):
        return Column.faulty(len(array), Fault(0, f"has the type {array.type}"))
    lengths = array.value_lengths().to_numpy()
    if fault := ragged(lengths):
        return Column.faulty(len(array), fault)
    return column_of(array.flatten()).grouped(len(array), int(lengths[0]))


def read(source: Source, names: Names) -> Iterator[Table]:
    """The row groups of a Parquet file, or the batches of an Arrow file or stream."""
    pa = require("pyarrow", "parquet")
    with source.on_disk() as path, Bar("Reading", None) as bar:
        try:
            with pa.OSFile(str(path)) as file:
                schema, batches = batches_of(file)
                layout = (schema.metadata or {}).get(LAYOUT_KEY, b"").decode(errors="replace")
                rows, empty = 0, pa.RecordBatch.from_pylist([], schema)
                yield batch_table(empty, str(source), names, rows, layout or None)
                for batch in batches:
                    yield batch_table(batch, str(source), names, rows)
                    rows += len(batch)
                    bar.reach(rows)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise FormatError(f"{source} is damaged or incomplete: {error}") from error


def batches_of(file: Any) -> tuple[Any, Iterator[Any]]:
    """The schema and the batches of an open Parquet file, Arrow file or Arrow stream."""
    import pyarrow as pa
    from pyarrow import parquet

    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        reader = parquet.ParquetFile(file, page_checksum_verification=True)
        groups = (reader.read_row_group(index) for index in range(reader.num_row_groups))
        return reader.schema_arrow, (batch for group in groups for batch in group.to_batches())
    if magic == b"ARROW1":
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(file)
    return reader.schema, map(_validated, batches)


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on bad ones.
    return batch


def batch_table(
    batch: Any, name: str, names: Names, before: int, layout: str | None = None
) -> Table:
    header = distinct_names(batch.schema.names, name)
    columns = {
        column: column_of(array, names.use(column))
        for column, array in zip(header, batch.columns, strict=True)
    }
    table = Table.of_rows(columns, name, len(batch), before)
    table.layout = layout
    return table


def write_parquet(export: Export, path: Path) -> None:
    pa, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    export.refuse_complex("Parquet")
    layout = export.layout(lambda name, _: [name])

    def table(rows: slice) -> Any:
        arrays = {
            name: _to_arrow(pa, array) for name, array in export.columns(layout, rows).items()
        }
        return pa.table(arrays, metadata={LAYOUT_KEY: layout.to_json()})

    options = {"compression": "zstd", "write_page_checksum": True}
    with (
        atomic_file(path) as file,
        parquet.ParquetWriter(file, table(slice(0)).schema, **options) as writer,
        Bar("Writing", len(export.ids)) as bar,
    ):
        for rows in export.pieces(1 << 23):
            writer.write_table(table(rows))
            bar.reach(rows.stop)


def _to_arrow(pa: Any, array: Array) -> Any:
    values = pa.array(array.reshape(-1))
    for size in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values
