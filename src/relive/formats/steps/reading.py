"""Telling the formats of steps apart, and turning their files into steps."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from typing import Any

from relive.errors import ArgumentError
from relive.formats.files import hdf5
from relive.formats.files.records import first_record, looks_like_json
from relive.formats.files.sources import Source
from relive.formats.report import Report
from relive.formats.steps import arrow, csv, d4rl, frames, jsonl, minari, npz, rllib
from relive.formats.tables import interpretation, layout
from relive.formats.tables.columns import Table, join_tables
from relive.formats.tables.loading import Steps
from relive.formats.tables.names import ESSENTIAL, Names

FORMATS = ("csv", "jsonl", "parquet", "arrow", "npz", "d4rl", "minari", "rllib")
ALIASES = {"tsv": "csv", "coach": "csv", "json": "jsonl", "feather": "arrow"}

_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"PK": "npz"}
_HDF5 = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class Options:
    """The arguments of `read` that say how to understand a table."""

    names: Names
    time_limit: int | None
    episodic: bool

    def __post_init__(self) -> None:
        limit = self.time_limit
        whole = isinstance(limit, Integral) and not isinstance(limit, bool)
        if limit is not None and not (whole and 0 < limit < 2**62):
            raise ArgumentError(f"time_limit must be a number of steps, at least 1, not {limit!r}.")
        if self.episodic not in (True, False):
            raise ArgumentError(f"episodic must be True or False, not {self.episodic!r}.")

    @property
    def given(self) -> bool:
        return bool(self.names.wishes) or self.time_limit is not None or not self.episodic


def detect(source: Source, names: Names) -> str | None:
    """The format that the content shows. A text file in a folder must have names with a meaning."""
    if source.path.is_dir():
        return "minari"
    if any(source.head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):
        with source.on_disk() as path, hdf5.open_hdf5(path, source) as file:
            return "minari" if "episode_0" in hdf5.members(file) else "d4rl"
    for magic, name in _MAGIC.items():
        if source.head.startswith(magic) and b"\0" in source.head:
            # Such as torch's weights, in a folder beside the data.
            other_archive = name == "npz" and not source.named and b".npy" not in source.head
            return None if other_archive else name
    if looks_like_json(source) or (source.named and _is_meant_as_json(source)):
        record = first_record(source)
        if record is not None and rllib.is_batch(record.value, names):
            return "rllib"
        keys = record.value if record and isinstance(record.value, dict) else ()
        return "jsonl" if source.named or _describe_steps(keys, names) else None
    dialect = csv.sniff(source, names)
    if dialect is None or (len(dialect.header) < 2 and not dialect.recognised):
        return None
    in_prose = dialect.header_line > 1 and source.suffix not in (".csv", ".tsv")
    return (
        "csv" if source.named or (_describe_steps(dialect.header, names) and not in_prose) else None
    )


def _is_meant_as_json(source: Source) -> bool:
    """Whether the name says JSON and so does some line, so that a fault is told in its terms."""
    return "json" in source.suffix and re.search(rb'\{\s*"', source.head) is not None


def _describe_steps(header: Iterable[str], names: Names) -> bool:
    return any(names.role(name) in (*ESSENTIAL, *names.wishes) for name in header)


def read_files(
    files: list[tuple[Source, str]], options: Options, report: Report
) -> Iterator[Steps]:
    """Tables in a row with the same main columns are read as one, as shards must be."""
    waiting: list[Table] = []
    for source, format in files:
        if format == "minari":
            if options.given:
                raise ArgumentError(
                    f"{source} is a Minari data set, which says what its fields are and how its "
                    "episodes end. Drop columns, time_limit and episodic, or use transform."
                )
            yield from _steps(waiting, options, report)
            yield from minari.read(source, report)
            continue
        table = join_tables(_pieces(source, format, options.names, report))
        if not len(table) and layout.LAYOUT_COLUMN in table.columns:
            continue  # The CSV of an empty buffer has no row for its description.
        if (steps := layout.restored(table, report, not options.names.wishes)) is None:
            waiting.append(table)
        else:
            yield from _steps(waiting, options, report)
            yield steps
    yield from _steps(waiting, options, report)


def read_frame(frame: Any, options: Options, report: Report) -> Iterator[Steps]:
    return _steps([frames.read(frame, options.names, report)], options, report)


def _pieces(source: Source, format: str, names: Names, report: Report) -> Iterable[Table]:
    match format:
        case "csv":
            return csv.read(source, names, report)
        case "jsonl":
            return jsonl.read(source, names)
        case "rllib":
            return rllib.read(source, names, report)
        case "npz":
            return [npz.read(source, names, report)]
        case "d4rl":
            return [d4rl.read(source, names, report)]
    return arrow.read(source, names)


def _steps(waiting: list[Table], options: Options, report: Report) -> Iterator[Steps]:
    """The steps of the tables in `waiting`, which is left empty."""
    filled = [table for table in waiting if len(table)] or waiting[:1]
    report.leave_out("files without rows", len(waiting) - len(filled))
    waiting.clear()
    _spell_alike(filled)
    for _, group in groupby(
        filled, lambda table: {n for n in table.columns if options.names.role(n)}
    ):
        arguments = options.names, options.time_limit, bool(options.episodic), report
        yield interpretation.steps_of(join_tables(group), *arguments)


def _spell_alike(parts: list[Table]) -> None:
    """Give a column the name that it first had, where files differ only in its case."""
    first: dict[str, str] = {}
    for table in parts:
        if len({name.lower() for name in table.columns}) == len(table.columns):
            table.columns = {first.setdefault(n.lower(), n): c for n, c in table.columns.items()}
