"""The way in: `read`."""

from __future__ import annotations

import inspect
import re
import signal
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

import relive
from relive.errors import ArgumentError, CapacityError, ReliveError
from relive.formats.agents.reading import read_episodes
from relive.formats.conversations import loading as episode_loading
from relive.formats.detection import Kind, find
from relive.formats.files import progress
from relive.formats.report import Report
from relive.formats.steps.frames import is_frame
from relive.formats.steps.reading import Options, read_files, read_frame
from relive.formats.stored import is_store, is_url, new_store, stored_kind
from relive.formats.tables import loading
from relive.formats.tables.export import Export
from relive.formats.tables.loading import Transform
from relive.formats.tables.names import Names, Wishes

Container: TypeAlias = "relive.ReplayBuffer | relive.EpisodeStore"


class _Data(NamedTuple):
    """`items` are `Steps`, or episodes, and are read only as they are taken.

    `growing` gains the ids of the episodes to which a later log may add steps.
    """

    kind: Kind
    items: Iterable[Any]
    growing: Set[Any] = frozenset()


def read(
    source: Any = None,
    /,
    *,
    format: str | None = None,
    columns: Wishes | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transform: Transform | None = None,
    into: Container | None = None,
    read_only: bool = False,
    **container_options: Any,
) -> Any:
    """A `ReplayBuffer` or an `EpisodeStore`, whichever `source` holds.

    `source` is a file, a folder, a glob, a list of them, a data frame, or a container's own folder,
    file or URL. The format is found from the content. What is left out comes as a `DataWarning`.

    `columns` maps relive's names to the file's, by name or glob. Where a table has no end flags,
    an episode's end is a termination unless it has `time_limit` steps or `episodic` is false.
    `transform` maps one episode's fields to new ones, or to None to drop it.

    `into` is a container to add the data to, and to return; faulty data adds nothing. Otherwise
    the other keywords go to a new one, as `path=` for a mapped buffer does. With no other source,
    `path=` is it. `read_only` opens a database or a mapped folder without migrating or changing
    it, as a source that is copied always is.
    """
    if source is None:
        source = container_options.pop("path", None)
    container, report = read_with_report(
        source,
        format=format,
        columns=columns,
        time_limit=time_limit,
        episodic=episodic,
        transform=transform,
        into=into,
        read_only=read_only,
        **container_options,
    )
    for number in report.signals:
        signal.raise_signal(number)
    report.warn()
    return container


def read_with_report(
    source: Any,
    /,
    *,
    format: str | None = None,
    columns: Wishes | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transform: Transform | None = None,
    into: Container | None = None,
    read_only: bool = False,
    **container_options: Any,
) -> tuple[Container, Report]:
    """As `read`, with a `Report` in place of the warning. After an error nothing is left behind."""
    source, report = _alone(source), Report()
    options = Options(Names(columns), time_limit, episodic)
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
            return loading.new_buffer(data.items, container_options, report), report
        with new_store(container_options) as store:
            return _filled(store, data, report), report


def _filled(container: Any, data: _Data, report: Report) -> Any:
    if data.kind == "steps":
        loading.add_to(container, data.items, report)
    else:
        episode_loading.add_to(container, data.items, data.growing, report)
    return container


def kind_of(path: Any, format: str | None = None, columns: Wishes | None = None) -> Kind:
    """Whether `path` holds steps or agent episodes, going by the start of its files."""
    path = _alone(path)
    if stored := stored_kind(path):
        return "episodes" if stored == "database" else "steps"
    return "steps" if is_frame(path) else find(path, format, Names(columns), Report()).kind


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
                data = data._replace(items=apply(data.items, transform, report))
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
        return _Data("steps", read_frame(path, options, report))
    stored = stored_kind(path)
    found = None if stored else find(path, format, options.names, report)
    if options.given and (found is None or found.kind == "episodes"):
        raise ArgumentError(
            "columns, time_limit and episodic describe a table of steps, and this source is "
            f"{'a ' + stored if stored else 'of agent episodes'}. Leave them out."
        )
    if found is None:
        container: Any = _opened(path, {}, True, report)
        report.count = 0
        if stored == "database":
            return _Data("episodes", stack.enter_context(container).iterate())
        return _Data("steps", [Export(container, report).steps(str(path), report)])
    stack.enter_context(progress.reading([source for source, _ in found.files]))
    if found.kind == "steps":
        return _Data("steps", read_files(found.files, options, report))
    growing: set[Any] = set()
    return _Data("episodes", read_episodes(found.files, growing, report), growing)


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
