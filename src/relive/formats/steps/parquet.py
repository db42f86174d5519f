"""Parquet, which is read and written, and Arrow files and streams, which are read."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from relive._extras import require
from relive.errors import FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.output import atomic_file
from relive.formats.files.progress import Bar
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.steps import rllib
from relive.formats.tables.arrow import batch_table, rows_of
from relive.formats.tables.columns import Array, Table
from relive.formats.tables.export import Export
from relive.formats.tables.manifest import mapping_for
from relive.formats.tables.nested_episodes import are_episodes, table_of_episode
from relive.formats.tables.options import Options

MANIFEST_KEY = b"relive.steps"

_SURROGATE = re.compile("[\ud800-\udfff]")


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    """The row groups of a Parquet file, or the batches of an Arrow file or stream."""
    pa, source, mapping = require("pyarrow", "parquet"), probe.source, options.mapping
    with source.on_disk() as path, Bar("Reading", None) as bar:
        try:
            with pa.OSFile(str(path)) as file:
                schema, batches = batches_of(file)
                manifest = (schema.metadata or {}).get(MANIFEST_KEY, b"").decode(errors="replace")
                mapping = mapping_for(manifest, source, mapping)
                first = list(islice(batches, 2))
                batches = chain(first, batches)
                if not manifest and are_episodes(rows_of(first, mapping), options):
                    for number, row in enumerate(rows_of(batches, mapping)):
                        yield table_of_episode(row, f"{source}, row {number}", options, report)
                        bar.advance()
                    return
                del first
                rows, empty = 0, pa.RecordBatch.from_pylist([], schema)
                yield batch_table(empty, str(source), mapping, rows, manifest or None)
                for batch in batches:
                    if not rows and len(batch) and not manifest:
                        rllib.refuse_packed(batch, source, mapping)
                    yield batch_table(batch, str(source), mapping, rows)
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


def write(export: Export, path: Path, report: Report) -> None:
    pa, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    export.refuse_complex("Parquet")
    manifest = export.manifest(lambda name, _: [name], lambda text: not _SURROGATE.search(text))
    types = {
        name: pa.binary() if kept.compress == "jpeg" else pa.string()
        for kept in manifest.fields
        if kept.is_encoded
        for name in kept.columns
    }

    def table(rows: slice) -> Any:
        arrays = {
            name: pa.array(array, types[name]) if name in types else _to_arrow(pa, array)
            for name, array in export.columns(manifest, rows).items()
        }
        return pa.table(arrays, metadata={MANIFEST_KEY: manifest.to_json()})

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


FORMAT = StepFormat("parquet", lambda probe: probe.carrier == "parquet", read, write)
ARROW = StepFormat("arrow", lambda probe: probe.carrier == "arrow", read, aliases=("feather",))
