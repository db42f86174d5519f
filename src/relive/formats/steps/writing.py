"""Chooses the writer for a buffer's steps."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import relive
from relive.errors import ArgumentError
from relive.formats.files.sources import is_minari, plain_suffix
from relive.formats.report import Report
from relive.formats.steps import arrow, csv, minari, npz
from relive.formats.tables.export import Export

FORMATS = ("parquet", "csv", "tsv", "npz", "minari")


def write_steps(
    buffer: relive.ReplayBuffer, path: Path, format: str | None, options: dict[str, Any]
) -> Report:
    format = format or _format_of(path)
    if format not in FORMATS:
        raise ArgumentError(
            f"Steps cannot be written as {format!r}. Choose from {', '.join(FORMATS)}."
        )
    if unknown := options.keys() - ({"dataset_id"} if format == "minari" else set()):
        raise ArgumentError(f"Writing steps as {format} has no option {min(unknown)!r}.")
    report = Report(format, "steps", files=1)
    steps = Export(buffer, report)
    report.count = len(steps.ids)
    match format:
        case "minari":
            minari.write(steps, path, report, **options)
        case "parquet":
            arrow.write_parquet(steps, path)
        case "npz":
            npz.write(steps, path)
        case _:
            csv.write(steps, path, "\t" if format == "tsv" else ",")
    return report


def _format_of(path: Path) -> str:
    if re.search(r"-v\d+$", path.name) or is_minari(path):
        return "minari"
    if (suffix := plain_suffix(path).removeprefix(".")) not in FORMATS:
        raise ArgumentError(
            f"The name {path.name!r} does not say how to write steps. End it with .parquet, .csv, "
            ".tsv or .npz, or choose the format 'minari'. For a snapshot, call save."
        )
    return suffix
