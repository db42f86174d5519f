"""What a path holds: which files, in which formats, and whether of steps or of agent episodes."""

from pathlib import Path
from typing import Literal, NamedTuple

from relive.errors import ArgumentError, FormatError
from relive.formats.episodes.accounting import log_columns, spelt_for_logs
from relive.formats.episodes.reading import detect, unknown_log
from relive.formats.files.sources import Source, find_sources
from relive.formats.probe import Probe
from relive.formats.registry import EPISODE_FORMATS, STEP_FORMATS, STEPS
from relive.formats.report import Report
from relive.formats.stored import stored_kind
from relive.formats.tables.mapping import ColumnMapping

Kind = Literal["steps", "episodes"]

_BY_CONTENT = ("table", "json", "jsonl", "parquet", "hdf5")
_HINTS = {
    b"\x80": "It is a pickle, which relive never reads. Save its arrays with numpy.savez.",
    b"\x93NUMPY": "It holds one array. Save obs, action and reward together with numpy.savez.",
    b"\xd0\xcf\x11\xe0": "It is a spreadsheet. Save it as CSV.",
    b"version https://git-lfs": "It only points to the data. Fetch that with 'git lfs pull'.",
    b"SQLite format 3": "It is a database. Name it alone, and uncompressed.",
}


class Found(NamedTuple):
    """Each file with the name of its format."""

    kind: Kind
    files: list[tuple[Probe, str]]


def find(path: object, format: str | None, mapping: ColumnMapping, report: Report) -> Found:
    """The files to read and their formats. Others in a folder are passed over, and reported."""
    known = dict.fromkeys([*STEP_FORMATS, *_BY_CONTENT, *EPISODE_FORMATS])
    if format is not None and (not isinstance(format, str) or format.lower() not in known):
        raise ArgumentError(f"There is no format {format!r}. Choose from {', '.join(known)}.")
    sources = find_sources(path, _is_data_set)
    found: dict[Kind, list[tuple[Probe, str]]] = {"episodes": [], "steps": []}
    for source in sources:
        probe = Probe(source, mapping)
        if identity := _identify(probe, format and format.lower(), mapping):
            found[identity[0]].append((probe, identity[1]))
        elif source.named:
            raise FormatError(_unknown(source))
    unknown_logs = [probe for probe, name in found["episodes"] if name == "records"]
    if unknown_logs and (format or "").lower() != "records":
        found["episodes"] = [file for file in found["episodes"] if file[1] != "records"]
        named = [probe for probe in unknown_logs if probe.source.named]
        if named or not any(found.values()):
            raise unknown_log((named or unknown_logs)[0])
    kind: Kind = "episodes" if found["episodes"] else "steps"
    if not found[kind]:
        for source in sources:
            if stored_kind(folder := source.path.parent):
                raise FormatError(
                    f"{path} holds no data files, but {folder} is a buffer. Name that."
                )
        raise FormatError(
            f"No file under {path} holds steps or agent episodes in a form that relive knows. "
            "Name one file to hear why, or give columns=."
        )
    if kind == "episodes" and (mixed := [p.source for p, _ in found["steps"] if p.source.named]):
        raise ArgumentError(
            f"{mixed[0]} holds steps, but {found[kind][0][0].source} holds episodes. "
            "Read them apart."
        )
    used = {probe.source.path for probe, _ in found[kind]}
    if others := [source.path.name for source in sources if source.path not in used]:
        shown = ", ".join(list(dict.fromkeys(others))[:3])
        report.leave_out(f"files that hold no {kind}, such as {shown}", len(others))
    report.unit, report.files = kind, len(found[kind])
    report.format = ", ".join(dict.fromkeys(name for _, name in found[kind]))
    return Found(kind, found[kind])


def _is_data_set(folder: Path) -> bool:
    return any(entry.is_folder(folder) for entry in STEPS if entry.is_folder)


def _identify(probe: Probe, format: str | None, mapping: ColumnMapping) -> tuple[Kind, str] | None:
    source, is_file = probe.source, probe.carrier != "folder"
    if format is not None and format not in _BY_CONTENT:
        told = source.named and is_file
        if entry := STEP_FORMATS.get(format):
            return ("steps", entry.name) if told or entry.claims(probe) else None
        if format == "records":
            return ("episodes", format) if told or probe.carrier in ("json", "parquet") else None
        is_known = told or _log_format(probe, mapping) not in (None, "records")
        return ("episodes", format) if is_known else None
    if is_file and source.head.startswith(tuple(_HINTS)):
        return None
    if format != "table" and (name := _log_format(probe, mapping)):
        return "episodes", name
    name = next((entry.name for entry in STEPS if entry.claims(probe)), None)
    if name == "rllib" and format == "jsonl":  # A step's vector of rewards looks like a batch.
        name = format
    return None if name is None else ("steps", name)


def _log_format(probe: Probe, mapping: ColumnMapping) -> str | None:
    """The format of an agent's log. `columns=` with a name that only steps have rules one out."""
    columns = log_columns({spelt_for_logs(name): keys for name, keys in mapping.given.items()})
    if columns is None or probe.carrier in ("folder", "hdf5"):
        return None
    format = detect(probe, columns)
    return None if format is None else format.name


def _unknown(source: Source) -> str:
    if source.path.is_dir():
        return f"{source} is a data set with a format of its own. Leave format= out."
    if not source.start:
        return f"{source} is empty."
    hints = (hint for magic, hint in _HINTS.items() if source.head.startswith(magic))
    known = f"It reads {', '.join(entry.name for entry in STEPS)}, and JSON of agent episodes."
    return f"{source} is in no format that relive knows. {next(hints, known)}"
