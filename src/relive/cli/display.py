"""Printing. Users' text reaches a terminal with its control characters spelled out."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relive.formats import Report

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# How the library's messages spell an argument, and how the command line does.
_SPELLINGS = {
    r'columns=\{"([\w.]+)": None\}': r"--column \1=",
    r'columns=\{"([\w.]+)": "([^"]+)"\}': r"--column \1=\2",
    r'columns=(?!\{"[\w.]+": (None|"[^"]+")\})': "--column NAME=COLUMN",
    r'format="(\w+)"': r"--format \1",
    "time_limit=": "--time-limit N",
    "episodic=False": "--no-episodic",
    "transitions=False": "--no-transitions",
    "capacity=": "--capacity N",
    "images=True": "--images",
    "fps=": "--fps N",
    "task=": "--task TEXT",
}


def say(text: str = "", file: IO[str] | None = None) -> None:
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    print(_visible(text).encode(encoding, "backslashreplace").decode(encoding), file=file)


def say_message(kind: str, message: str) -> None:
    """A message of the library, with the command line's spelling of the arguments that it names."""
    found = (
        f"{match[0]} is {match.expand(option)}"
        for pattern, option in _SPELLINGS.items()
        for match in re.finditer(pattern, message)
    )
    hints = " and ".join(dict.fromkeys(found))
    say(f"{kind}: {message}" + (f"\nOn the command line, {hints}." if hints else ""), sys.stderr)


def say_notes(report: "Report") -> None:
    for line in report.lines():
        say_message("note", line)


def say_json(value: Any) -> None:
    """Strict JSON: arrays become lists, and NaN and infinities become null."""
    print(json.dumps(_jsonable(value), indent=2))


def say_table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    """Aligned columns. Under a header, those without text are aligned on the right."""
    from rich.cells import cell_len

    rows = list(rows)
    texts = [[_cell(value) for value in row] for row in [header, *rows] if row]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    on_right = [
        bool(header) and not any(isinstance(row[index], str) for row in rows)
        for index in range(len(widths))
    ]
    for row in texts:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        cells = zip(row, gaps, on_right, strict=True)
        say("  ".join(gap + text if right else text + gap for text, gap, right in cells).rstrip())


def public_name(path: str) -> str:
    """`path`, or a URL without its password and its options, which can hold one."""
    if "://" not in path:
        return path
    return re.sub(r"(://[^:/@]*):.*@", r"\1:***@", path).partition("?")[0]


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def shortened(text: str, most: int | None) -> str:
    if most is None or len(text) <= most:
        return text
    return f"{text[:most]}... ({len(text):,} characters)"


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON on one line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_listed)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.3f}" if value == 0 or 0.01 <= abs(value) < 1e12 else f"{value:.3g}"
    return _visible(as_text(value)).replace("\n", "\\n").replace("\t", "\\t")


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    listed = _listed(value)
    return str(value) if type(listed) is type(value) else _jsonable(listed)
