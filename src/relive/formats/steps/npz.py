"""NPZ: flat arrays, the layout of `imitation`, and relive's own."""

import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relive.errors import ArgumentError, FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.drafts import atomic_path
from relive.formats.files.progress import Bar
from relive.formats.files.sources import Source, blamed
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Array, Table
from relive.formats.tables.export import Export
from relive.formats.tables.manifest import (
    MANIFEST_COLUMN,
    MANIFEST_START,
    ManifestField,
    mapping_for,
)
from relive.formats.tables.mapping import listed
from relive.formats.tables.options import Options

_AT_ONCE = 1 << 23


def claims(probe: Probe) -> bool:
    """Other archives, such as torch's weights, may lie in a folder beside the data."""
    return probe.carrier == "zip" and (probe.source.named or b".npy" in probe.source.head)


def read(probe: Probe, options: Options, report: Report) -> list[Table]:
    source, arrays = probe.source, {}
    with source.on_disk() as path, blamed(source), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise FormatError(f"{source} is a ZIP archive without arrays. Unpack it first.")
        if others := [name for name in archive.namelist() if not name.endswith((".npy", "/"))]:
            report.note(f"Left out {listed(others)}: only the archive's arrays hold steps.")
        with Bar("Reading", sum(member.file_size for member in members)) as bar:
            for member in members:
                name = member.filename.removesuffix(".npy")
                if (array := _unless_pickled(archive, member)) is not None:
                    arrays[name] = array
                else:
                    report.note(f"Left out '{name}': it is a pickle, which could run code.")
                bar.advance(member.file_size)
    manifest = arrays.get(MANIFEST_COLUMN)
    if manifest is not None and not manifest.shape and str(manifest).startswith(MANIFEST_START):
        del arrays[MANIFEST_COLUMN]
        options = replace(options, mapping=mapping_for(str(manifest), source, options.mapping))
        table = table_of(arrays, str(source), options, report, split=False)
        table.manifest = str(manifest)
        return [table]
    if {"obs", "acts", "indices", "terminal"} <= arrays.keys():
        report.recognise("imitation")
        arrays = _from_imitation(arrays, source)
        if not options.transitions:
            del arrays["next_obs"]
    return [table_of(arrays, str(source), options, report)]


def _unless_pickled(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array | None:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "Object arrays" in str(error):
                return None
            raise


def _from_imitation(arrays: dict[str, Array], source: Source) -> dict[str, Array]:
    """`indices` split the steps into episodes, each of which has one more row in `obs`."""
    obs, splits, terminal = (arrays.pop(name) for name in ("obs", "indices", "terminal"))
    with blamed(source):
        stops = np.append(splits, len(arrays["acts"])).astype(np.int64)
        lengths = np.diff(stops, prepend=0)
        if (lengths < 0).any() or len(terminal) != len(stops) or len(obs) != stops[-1] + len(stops):
            raise ValueError("'indices' and 'terminal' do not fit the lengths of 'obs' and 'acts'")
    episode = np.repeat(np.arange(len(stops)), lengths)
    rows = np.arange(stops[-1]) + episode
    done = np.zeros(stops[-1], bool)
    done[stops[lengths > 0] - 1] = terminal[lengths > 0]
    return {"episode": episode, "obs": obs[rows], "next_obs": obs[rows + 1], "done": done, **arrays}


def write(export: Export, path: Path, report: Report) -> None:
    if path.suffix.lower() != ".npz" and path.stem.lower().endswith(".npz"):
        raise ArgumentError(f"An NPZ file is compressed already. Write to {path.stem}.")
    manifest = export.manifest(
        lambda name, _: [name.replace("/", ".").replace("\0", "")],
        lambda text: not text.endswith("\0"),  # NumPy pads its strings with those.
    )
    whole = {manifest.episode: export.episode, manifest.step: export.step, manifest.cut: export.cut}
    with (
        atomic_path(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        Bar("Writing", len(export.ids) * len(manifest.fields)) as bar,
    ):
        for kept in manifest.fields:
            for name, dtype, shape, pieces in _arrays(export, kept):
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array_header_1_0(file, header)
                    for piece in pieces:
                        file.write(piece.astype(dtype, copy=False).tobytes())
                        bar.advance(len(piece) / len(kept.columns))
        for name, array in {**whole, MANIFEST_COLUMN: np.array(manifest.to_json())}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _arrays(
    export: Export, kept: ManifestField
) -> Iterator[tuple[str, np.dtype[Any], tuple[int, ...], Iterable[Array]]]:
    """The name, dtype, shape and pieces of each column. Texts and files are padded to one size."""
    count = len(export.ids)
    if kept.is_encoded:
        for name, cells in export.cells(kept, slice(None)).items():
            size = max(map(len, cells), default=0) or 1
            dtype = np.dtype(f"S{size}" if kept.compress == "jpeg" else f"U{size}")
            yield name, dtype, (count,), np.array_split(cells, count * size // _AT_ONCE + 1)
    elif kept.columns:
        pieces = (export.stored(kept.name, export.ids[rows]) for rows in export.pieces(_AT_ONCE))
        yield kept.columns[0], np.dtype(kept.dtype), (count, *kept.shape), pieces


FORMAT = StepFormat("npz", claims, read, write)
