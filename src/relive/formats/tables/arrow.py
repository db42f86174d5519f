"""Columns from Arrow's arrays. PyArrow is imported only once there is one."""

from collections.abc import Iterable, Iterator
from typing import Any

from relive.formats.tables.cells import Use, Uses, from_array, from_values, ragged
from relive.formats.tables.columns import Array, Column, Fault, Table, distinct_names
from relive.formats.tables.mapping import ColumnMapping


def column_of(array: Any, use: Uses = Use.VALUE, mark: str | None = ".") -> Column:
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
    if use is Use.TEXT:
        return from_values(array.to_pylist(), use)
    if pa.types.is_string(array.type):
        return _text(array, use, mark)
    if use not in (Use.LABEL, Use.ORDER) and pa.types.is_nested(array.type):
        return _nested(array, use if isinstance(use, dict) else {})
    return from_values(array.to_pylist(), use, mark)


def _text(array: Any, use: Uses, mark: str | None) -> Column:
    """A column of strings. Each different one is read once, unless all are plain numbers."""
    from pyarrow import compute

    empty = compute.equal(array, "").to_numpy(zero_copy_only=False)
    if empty.any():
        return column_of(array.filter(~empty), use, mark).spread(empty)
    if use is not Use.LABEL and (numbers := _plain_numbers(array, mark)) is not None:
        return Column.of(numbers)
    encoded = array.dictionary_encode()
    distinct = from_values(encoded.dictionary.to_pylist(), use, mark)
    return distinct.repeated(encoded.indices.to_numpy())


def _plain_numbers(array: Any, mark: str | None) -> Array | None:
    """Arrow's reading of the strings, unless it would differ from that of `literals.parse`."""
    import pyarrow as pa
    from pyarrow import compute

    text = bytes(
        compute.binary_join(pa.ListArray.from_arrays([0, len(array)], array), "")[0].as_buffer()
    )
    marks = text.translate(None, b"0123456789-")
    if marks.translate(None, b"+eE" + (mark or ".").encode()):
        return None
    if mark == ",":
        array = compute.replace_substring(array, ",", ".")
    try:
        numbers: Array = array.cast(pa.float64() if marks.strip(b"+") else pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return numbers


def _nested(array: Any, uses: dict[str, Uses]) -> Column:
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        parts = zip(array.type, array.flatten(), strict=True)
        children = {f.name: column_of(part, uses.get(f.name, Use.VALUE)) for f, part in parts}
        return Column.nested(children, len(array))
    if pa.types.is_map(array.type):
        return from_values([dict(pairs) for pairs in array.to_pylist()], uses)
    if not hasattr(array, "value_lengths"):
        return Column.faulty(len(array), Fault(0, f"has the type {array.type}"))
    lengths = array.value_lengths().to_numpy()
    if fault := ragged(lengths, lambda row: column_of(array[row : row + 1])):
        return Column.faulty(len(array), fault)
    return column_of(array.flatten()).grouped(len(array), int(lengths[0]))


def rows_of(batches: Iterable[Any], mapping: ColumnMapping) -> Iterator[dict[str, Any]]:
    """Each row, with a column of its items for each list in it, so that they keep their dtype."""
    import pyarrow as pa

    def value(cell: Any, name: str) -> Any:
        if cell.is_valid and isinstance(cell, pa.ListScalar):
            is_steps = pa.types.is_struct(cell.values.type) and mapping.role(name) is None
            uses = {f.name: mapping.use(f.name) for f in cell.values.type} if is_steps else None
            return column_of(cell.values, uses or mapping.use(name))
        if cell.is_valid and isinstance(cell, pa.StructScalar):
            return {key: value(part, f"{name}.{key}") for key, part in cell.items()}
        return cell.as_py()

    for batch in batches:
        for cells in zip(*batch.columns, strict=True):
            yield {n: value(cell, n) for n, cell in zip(batch.schema.names, cells, strict=True)}


def batch_table(
    batch: Any, name: str, mapping: ColumnMapping, before: int, manifest: str | None = None
) -> Table:
    header = distinct_names(batch.schema.names, name)
    columns = {
        column: column_of(array, mapping.use(column))
        for column, array in zip(header, batch.columns, strict=True)
    }
    table = Table.of_rows(columns, name, len(batch), before)
    table.manifest = manifest
    return table
