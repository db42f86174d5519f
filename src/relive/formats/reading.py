"""The way in: `read`."""

from __future__ import annotations

import inspect
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import relive
from relive.errors import ArgumentError, CapacityError, ReliveError
from relive.formats import outcome
from relive.formats.conversations.entries import ImportState
from relive.formats.detection import Found, Kind, find
from relive.formats.episodes import loading as episode_loading
from relive.formats.episodes.accounting import log_columns, spelt_for_logs
from relive.formats.episodes.reading import read_episodes
from relive.formats.files import progress
from relive.formats.registry import EPISODE_FORMATS, STEP_FORMATS
from relive.formats.report import Report
from relive.formats.steps import frames
from relive.formats.steps.frames import is_frame
from relive.formats.stored import is_store, is_url, new_store, stored_kind
from relive.formats.tables import loading
from relive.formats.tables.export import Export
from relive.formats.tables.gathering import steps_of_files
from relive.formats.tables.loading import Transform
from relive.formats.tables.mapping import ColumnMapping, Columns
from relive.formats.tables.options import Options

Container: TypeAlias = "relive.ReplayBuffer | relive.EpisodeStore"


@dataclass
class _Data:
    """`items` are `Steps`, or episodes, and are read only as they are taken.

    `state` is that of an import of agent logs. `bound` gives a
    bound on the number of steps without reading them, or 0.
    """

    kind: Kind
    items: Iterable[Any]
    state: ImportState | None = None
    bound: Callable[[], int] = lambda: 0


def read(
    source: Any = None,
    /,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transitions: bool = True,
    transform: Transform | None = None,
    into: Container | None = None,
    read_only: bool = False,
    **container_options: Any,
) -> Any:
    """Read steps into a `ReplayBuffer`, or agent episodes into an `EpisodeStore`.

    Whatever is left out, filled in or in doubt comes as one `DataWarning`.

    Args:
        source: A file, a folder, a glob, a list of them, a data frame or a dict of columns. A
            snapshot, a mapped folder or a database is opened as it is.
        format: Such as "csv". By default the content decides.
        columns: From relive's names to the file's. Each is a name, which may be dotted to reach
            into a nested column; a glob; a list of them; or None, to leave that column out. A
            column of text is read only if it is named alone. In an agent's log, each is the key
            of "messages", "prompt", "completion", or a field such as "reward" or "task".
        time_limit: An episode of this many steps is truncated, unless the file itself tells
            truncations from terminations.
        episodic: Whether, in a table without end flags, the end of an episode is a termination.
        transitions: Whether to take `next_obs` from the next row, where the file has none. That
            uses up each episode's last row. If false, every row with an action is a step.
        transform: Maps one episode's fields to new ones, or to None to drop it.
        into: A container to add the data to. Faulty data adds nothing.
        read_only: Open a database or a mapped folder without migrating or changing it.
        **container_options: For the new container, such as `capacity=`, or `path=` for a mapped
            buffer. With no other source, `path=` is the source.

    Returns:
        The buffer or the store, whichever `source` holds, or `into`.

    Raises:
        FormatError: The data is damaged or ambiguous. The message names the file and the line.
    """
    container, report = _read(
        source,
        format=format,
        columns=columns,
        time_limit=time_limit,
        episodic=episodic,
        transitions=transitions,
        transform=transform,
        into=into,
        read_only=read_only,
        **container_options,
    )
    report.warn()
    return container


def read_with_report(source: Any = None, /, **arguments: Any) -> tuple[Any, outcome.Report]:
    """Do as `read` does, with the same arguments, and say how the source was understood.

    Returns:
        The container, and a `Report` in place of the warning. Print it to see the layout, which
        column became what, how episodes were ended, and what was left out.
    """
    container, report = _read(source, **arguments)
    return container, report.finished()


def _read(source: Any, /, **arguments: Any) -> tuple[Container, Report]:
    if source is None:
        source = arguments.pop("path", None)
    container, report = read_deferring_signals(source, **arguments)
    for number in report.signals:
        signal.raise_signal(number)
    return container, report


def read_deferring_signals(
    source: Any,
    /,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transitions: bool = True,
    transform: Transform | None = None,
    into: Container | None = None,
    read_only: bool = False,
    **container_options: Any,
) -> tuple[Container, Report]:
    """As `read_with_report`, but the caller deals with `Report.signals`."""
    source, report = _alone(source), Report()
    options = Options(
        ColumnMapping(columns), time_limit, episodic, transitions, format and str(format).lower()
    )
    if into is None and transform is None and not options.given:
        opened = _opened(source, container_options, read_only, report)
        if opened is not None:
            return opened, report
    with _data(source, format, options, transform, report) as data:
        if into is not None:
            _check_destination(data.kind, into, container_options)
            return _filled(into, data, report), report
        _check_options(data.kind, container_options)
        if data.kind == "steps":
            return loading.new_buffer(data.items, container_options, report, data.bound), report
        with new_store(container_options) as store:
            return _filled(store, data, report), report


def _filled(container: Any, data: _Data, report: Report) -> Any:
    if data.kind == "steps":
        loading.add_to(container, data.items, report)
    else:
        episode_loading.add_to(container, data.items, data.state or ImportState(report))
    return container


def kind_of(path: Any, format: str | None = None, columns: Columns | None = None) -> Kind:
    """Whether `path` holds steps or agent episodes, going by the start of its files."""
    path = _alone(path)
    if stored := stored_kind(path):
        return "episodes" if stored == "database" else "steps"
    return "steps" if is_frame(path) else find(path, format, ColumnMapping(columns), Report()).kind


def _alone(path: Any) -> Any:
    path = path[0] if isinstance(path, list | tuple) and len(path) == 1 else path
    if isinstance(path, str) and is_url(path) and not re.match("sqlite|postgres", path, re.I):
        raise ArgumentError(
            f"relive does not fetch {path.split(':')[0]} URLs. Download the file and give its "
            "path, or give the URL of a SQLite or PostgreSQL store."
        )
    return path


def _opened(
    path: Any, options: Mapping[str, Any], read_only: bool, report: Report
) -> Container | None:
    """The container that lives at `path`, or None if there is none, or `options` ask for a copy."""
    stored = stored_kind(path)
    container: Container
    if stored == "database" and "url" not in options:
        _check_options("episodes", options)
        if not read_only:
            relive.EpisodeStore(path, read_only=True).close()  # A writer would create it.
        container = relive.EpisodeStore(path, read_only=read_only, **options)
        report.unit = "episodes"
    elif stored == "snapshot" and options.keys() <= {"device"}:
        container = relive.load(path, **options)
    elif stored == "mapped" and options.keys() <= {"seed"}:
        container = relive.ReplayBuffer.open(path, read_only=read_only, **options)
    else:
        return None
    report.format, report.count = stored, len(container)
    return container


@contextmanager
def _data(
    path: Any, format: str | None, options: Options, transform: Transform | None, report: Report
) -> Iterator[_Data]:
    if transform is not None and not callable(transform):
        raise ArgumentError(f"transform must be a function of one episode, not {transform!r}.")
    try:
        with ExitStack() as stack:
            data = _untransformed(path, format, options, report, stack)
            if transform is not None:
                apply = loading.transformed if data.kind == "steps" else episode_loading.transformed
                data = _Data(data.kind, apply(data.items, transform, report), data.state)
            yield data
    except MemoryError as error:
        if isinstance(error, ReliveError):
            raise
        raise CapacityError(f"The data does not fit in memory ({error}). Split it.") from error


def _untransformed(
    path: Any, format: str | None, options: Options, report: Report, stack: ExitStack
) -> _Data:
    if is_frame(path):
        report.format = "table"
        return _Data("steps", steps_of_files([frames.read(path, options, report)], options, report))
    stored = stored_kind(path)
    found = None if stored else find(path, format, options.mapping, report)
    columns = log_columns(options.mapping.given)
    for name in options.mapping.given if found and found.kind == "episodes" else ():
        if (meant := spelt_for_logs(name)) != name:
            raise ArgumentError(
                f"columns= has {name!r}, which an agent's log calls {meant!r}. Use that name or, "
                'to read the source as steps, pass format="table".'
            )
    only_for_steps = columns is None or options.time_limit is not None or not options.episodic
    if options.given if found is None else found.kind == "episodes" and only_for_steps:
        raise ArgumentError(
            "columns, time_limit and episodic describe a table of steps, and this source is "
            f"{'a ' + stored if stored else 'of agent episodes'}. Leave them out."
        )
    if not options.transitions and (stored == "database" or (found and found.kind == "episodes")):
        raise ArgumentError("transitions is for steps, and these are agent episodes. Leave it out.")
    if found is None:
        container: Any = _opened(path, {}, True, report)
        report.count = 0
        if stored == "database":
            return _Data("episodes", stack.enter_context(container).iterate())
        return _Data("steps", [Export(container, report).steps(str(path), report)])
    stack.enter_context(progress.reading([probe.source for probe, _ in found.files]))
    if found.kind == "steps":
        return _steps(found, options, report)
    files = [(probe, EPISODE_FORMATS[name]) for probe, name in found.files]
    state = ImportState(report)
    return _Data("episodes", read_episodes(files, columns or {}, state), state)


def _steps(found: Found, options: Options, report: Report) -> _Data:
    files = [(probe, STEP_FORMATS[name]) for probe, name in found.files]

    def bound() -> int:
        counts = [entry.count(probe, options) for probe, entry in files if entry.count]
        return sum(counts) if len(counts) == len(files) else 0

    pieces = (entry.read(probe, options, report) for probe, entry in files)
    return _Data("steps", steps_of_files(pieces, options, report), bound=bound)


def _check_destination(kind: Kind, into: Any, options: Mapping[str, Any]) -> None:
    if not (isinstance(into, relive.ReplayBuffer) if kind == "steps" else is_store(into)):
        wanted = "a ReplayBuffer" if kind == "steps" else "an EpisodeStore"
        raise ArgumentError(
            f"The source holds {kind}, which go into {wanted}, not into a "
            f"{type(into).__name__}. Choose another destination."
        )
    if options:
        raise ArgumentError(f"{min(options)}= is for a new container. Drop it, or drop into=.")


def _check_options(kind: Kind, options: Mapping[str, Any]) -> None:
    container = relive.ReplayBuffer if kind == "steps" else relive.EpisodeStore
    known = inspect.signature(container).parameters
    if unknown := [name for name in options if name not in known]:
        raise ArgumentError(
            f"The source holds {kind}, and {container.__name__} has no option {unknown[0]!r}. "
            f"Its options are {', '.join(known)}."
        )
