"""The way in: `read`, and `read_into` for a container that exists already."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

import relive
from relive.errors import ArgumentError, CapacityError, FieldError, FormatError, ReliveError
from relive.formats.agents.reading import read_episodes
from relive.formats.detection import Kind, find
from relive.formats.files import progress
from relive.formats.report import Report
from relive.formats.steps.frames import is_frame
from relive.formats.steps.reading import Options, read_files, read_frame
from relive.formats.stored import is_url, new_store, stored_kind
from relive.formats.tables import loading
from relive.formats.tables.export import Export
from relive.formats.tables.loading import Transform
from relive.formats.tables.names import Names, Wishes

Container: TypeAlias = "relive.ReplayBuffer | relive.EpisodeStore"

_OPENING_OPTIONS = {"snapshot": {"device"}, "mapped": {"seed"}}


class _Data(NamedTuple):
    """`items` are `Steps`, or episodes, and are read only as they are taken."""

    kind: Kind
    items: Iterable[Any]


def read(
    source: Any = None,
    /,
    *,
    format: str | None = None,
    columns: Wishes | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transform: Transform | None = None,
    **container_options: Any,
) -> Any:
    """A `ReplayBuffer` or an `EpisodeStore`, whichever `source` holds.

    `source` is a file, a folder, a glob, a list of them, a data frame, or a container's own folder,
    file or URL. The format is found from the content. What is left out comes as a `DataWarning`.

    `columns` maps relive's names to the file's, by name or glob. Where a table has no end flags,
    an episode's end is a termination unless it has `time_limit` steps or `episodic` is false.
    `transform` maps one episode's fields to new ones, or to None to drop it. Other keywords go
    to the container, as `path=` for a mapped buffer does. With no other source, `path=` is it.
    """
    if source is None:
        source = container_options.pop("path", None)
    how: dict[str, Any] = {"columns": columns, "time_limit": time_limit, "episodic": episodic}
    container, report = read_with_report(
        source, format=format, transform=transform, **how, **container_options
    )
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
    **container_options: Any,
) -> tuple[Container, Report]:
    """As `read`, with a `Report` in place of the warning. After an error nothing is left behind."""
    source, report = _alone(source), Report()
    options = Options(Names(columns), time_limit, episodic)
    if transform is None and not options.given:
        opened = _opened(source, container_options, report)
        if opened is not None:
            return opened, report
    with _data(source, format, options, transform, report) as data:
        _check_options(data.kind, container_options)
        if data.kind == "steps":
            return loading.new_buffer(data.items, container_options, report), report
        with new_store(container_options) as store:
            _add_episodes(store, data.items, report)
        return store, report


def read_into(
    container: Container,
    path: Any,
    *,
    format: str | None = None,
    columns: Wishes | None = None,
    time_limit: int | None = None,
    episodic: bool = True,
    transform: Transform | None = None,
) -> Report:
    """Add what `read` would give to a container. If the data has a fault, nothing is added."""
    report, options = Report(), Options(Names(columns), time_limit, episodic)
    with _data(_alone(path), format, options, transform, report) as data:
        if data.kind == "steps" and isinstance(container, relive.ReplayBuffer):
            loading.add_to(container, data.items, report)
        elif data.kind == "episodes" and hasattr(container, "add_many"):
            _add_episodes(container, data.items, report)
        else:
            wanted = "a ReplayBuffer" if data.kind == "steps" else "an EpisodeStore"
            raise ArgumentError(
                f"The source holds {data.kind}, which go into {wanted}, not into a "
                f"{type(container).__name__}. Choose another destination."
            )
    return report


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


def _opened(path: Any, options: Mapping[str, Any], report: Report) -> Container | None:
    """The container that lives at `path`, or None if there is none, or `options` ask for a copy."""
    stored = stored_kind(path)
    container: Container
    if stored == "database" and "url" not in options:
        _check_options("episodes", options)
        relive.EpisodeStore(path, read_only=True).close()  # To open it for writing would create it.
        container, report.unit = relive.EpisodeStore(path, **options), "episodes"
    elif stored in _OPENING_OPTIONS and options.keys() <= _OPENING_OPTIONS[stored]:
        container = (relive.load if stored == "snapshot" else relive.ReplayBuffer.open)(
            path, **options
        )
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
            kind, items = _untransformed(path, format, options, report, stack)
            if transform is not None:
                apply = loading.transformed if kind == "steps" else _transformed_episodes
                items = apply(items, transform, report)
            yield _Data(kind, items)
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
        container: Any = _opened(path, {"read_only": True} if stored == "database" else {}, report)
        report.count = 0
        if stored == "database":
            return _Data("episodes", stack.enter_context(container).iterate())
        return _Data("steps", [Export(container).steps(str(path))])
    stack.enter_context(progress.reading([source for source, _ in found.files]))
    if found.kind == "steps":
        return _Data("steps", read_files(found.files, options, report))
    return _Data("episodes", read_episodes(found.files, report))


def _transformed_episodes(
    episodes: Iterable[Any], transform: Transform, report: Report
) -> Iterator[Any]:
    for episode in episodes:
        result = transform(dict(episode) if isinstance(episode, Mapping) else episode.to_dict())
        if result is None:
            report.leave_out("episodes for which transform gave None")
        else:
            yield result


def _add_episodes(store: Any, episodes: Iterable[Any], report: Report) -> None:
    try:
        ids = store.add_many(episodes)
    except FieldError as error:
        if not report.where or not (prefix := re.match(r"episodes\[\d+\]: ", str(error))):
            raise
        raise FormatError(f"{report.where}: {str(error)[prefix.end() :]}") from None
    report.count = len(ids)
    read = len(set(ids))
    report.leave_out("copies of an episode that was read already", len(ids) - read)
    if read > (held := len(store)):
        report.note(f"The {read:,} episodes exceed the store's limits, so it holds {held:,}.")


def _check_options(kind: Kind, options: Mapping[str, Any]) -> None:
    container = relive.ReplayBuffer if kind == "steps" else relive.EpisodeStore
    known = inspect.signature(container).parameters
    if unknown := [name for name in options if name not in known]:
        raise ArgumentError(
            f"The source holds {kind}, and {container.__name__} has no option {unknown[0]!r}. "
            f"Its options are {', '.join(known)}."
        )
