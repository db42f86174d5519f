"""What a path holds: which files, in which formats, and whether of steps or of agent episodes."""

from typing import Literal, NamedTuple

from relive.errors import ArgumentError, FormatError
from relive.formats.agents import reading as agents
from relive.formats.agents.parquet import is_parquet
from relive.formats.files.records import looks_like_json
from relive.formats.files.sources import Source, find_sources
from relive.formats.report import Report
from relive.formats.steps import reading as steps
from relive.formats.stored import stored_kind
from relive.formats.tables.names import Names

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
    kind: Kind
    files: list[tuple[Source, str]]


def find(path: object, format: str | None, names: Names, report: Report) -> Found:
    """The files to read and their formats. Others in a folder are passed over, and reported."""
    known = dict.fromkeys([*steps.FORMATS, *steps.ALIASES, *_BY_CONTENT, *agents.FORMATS])
    if format is not None and (not isinstance(format, str) or format.lower() not in known):
        raise ArgumentError(f"There is no format {format!r}. Choose from {', '.join(known)}.")
    sources = find_sources(path)
    found: dict[Kind, list[tuple[Source, str]]] = {"episodes": [], "steps": []}
    for source in sources:
        if identity := _identify(source, format and format.lower(), names):
            found[identity[0]].append((source, identity[1]))
        elif source.named:
            raise FormatError(_unknown(source))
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
    if kind == "episodes" and (mixed := [source for source, _ in found["steps"] if source.named]):
        raise ArgumentError(
            f"{mixed[0]} holds steps, but {found[kind][0][0]} holds episodes. Read them apart."
        )
    used = {source.path for source, _ in found[kind]}
    if others := [source.path.name for source in sources if source.path not in used]:
        shown = ", ".join(list(dict.fromkeys(others))[:3])
        report.leave_out(f"files that hold no {kind}, such as {shown}", len(others))
    report.unit, report.files = kind, len(found[kind])
    report.format = ", ".join(dict.fromkeys(name for _, name in found[kind]))
    return Found(kind, found[kind])


def _identify(source: Source, format: str | None, names: Names) -> tuple[Kind, str] | None:
    is_file = source.path.is_file()
    if format is not None and format not in _BY_CONTENT and format not in agents.FORMATS:
        format = steps.ALIASES.get(format, format)
        if (source.named and is_file) or steps.detect(source, names) == format:
            return "steps", format
        return None
    if format is not None and format not in _BY_CONTENT:
        claimed = is_file and (source.named or (_may_be_agents(source) and agents.detect(source)))
        return ("episodes", format) if claimed else None
    if is_file and source.head.startswith(tuple(_HINTS)):
        return None
    wants_steps = format == "table" or bool(names.wishes)
    if is_file and not wants_steps and _may_be_agents(source) and (name := agents.detect(source)):
        return "episodes", name
    name = steps.detect(source, names)
    if name == "rllib" and format == "jsonl":  # A step's vector of rewards looks like a batch.
        name = format
    return None if name is None else ("steps", name)


def _may_be_agents(source: Source) -> bool:
    return is_parquet(source) or looks_like_json(source)


def _unknown(source: Source) -> str:
    if source.path.is_dir():
        return f"{source} is a Minari data set. Leave format= out."
    if not source.head.decode(source.encoding, "ignore").strip():
        return f"{source} is empty."
    hints = (hint for magic, hint in _HINTS.items() if source.head.startswith(magic))
    known = f"It reads {', '.join(steps.FORMATS)}, and JSON of agent episodes."
    return f"{source} is in no format that relive knows. {next(hints, known)}"
