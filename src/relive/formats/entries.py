"""What the registry knows of a format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.columns import Table
from relive.formats.tables.loading import Steps
from relive.formats.tables.options import Options


@dataclass(frozen=True)
class StepFormat:
    """A format of steps."""

    name: str
    claims: Callable[[Probe], bool]
    """Whether a file is in this format, given that no earlier entry has claimed it."""
    read: Callable[[Probe, Options, Report], Iterable[Table | Steps]]
    """A file's rows, in pieces; or its `Steps`, where the format fixes what they mean."""
    write: Callable[..., None] | None = None
    """Takes an `Export`, a path, a `Report`, and any of `write_options` as keywords."""
    write_options: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    is_folder: Callable[[Path], bool] | None = None
    """Whether a folder is one data set, and not files to be read one by one."""
    count: Callable[[Probe, Options], int] | None = None
    """At most how many steps a file gives. With it, they go into a mapped folder as they come."""
