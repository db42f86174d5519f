"""What a format of agent episodes gives to the registry, and what its reader is given."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.formats.files.sources import Source
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode, EpisodeStore

Json = dict[str, Any]
Records = Iterator[tuple[Any, str]]
"""Records, each with its place in the file."""


@dataclass
class ImportState:
    """What the readers and the loader share during one import."""

    report: Report
    path: Path = Path()
    is_only_record: bool = False
    """Whether the file at `path` holds no record but the one that is being read."""
    corrected: bool = False
    """Set by a reader whose episodes the first release read otherwise, so under other ids."""
    growing: set[Any] = field(default_factory=set)
    """The ids of episodes that are logged a step at a time, to which a later log may add."""
    held: Callable[[Any], "Episode | None"] = lambda id: None
    """Gives the episode that the destination holds under an id."""
    known: int = 0
    """How many episodes were not passed on, since the destination holds them."""


@dataclass(frozen=True)
class EpisodeFormat:
    """A kind of record, and how it becomes episodes."""

    name: str
    matches: Callable[[Json], bool]
    read: Callable[[Any, ImportState], Iterable[Json]]
    uses: Mapping[str, str] | None
    """What `read` makes of each key that it keeps as no tag. None if it reports that itself."""
    aliases: tuple[str, ...] = ()
    grade: Callable[[Any], Json] = lambda value: {}
    """The reward and success that one of the format's own scores stands for, such as "C"."""
    claims: Callable[[Source], bool] = lambda source: False
    """Whether a file is one whose records only `records` can take apart."""
    records: Callable[[Source], Records] = lambda source: iter(())


@dataclass(frozen=True)
class ExportedEpisodes:
    """The episodes to write. They can be gone through any number of times."""

    store: "EpisodeStore"
    where: Any
    on_episode: Callable[[int], None]

    def __iter__(self) -> Iterator["Episode"]:
        for number, episode in enumerate(self.store.iterate(self.where, strict=True), 1):
            self.on_episode(number)
            yield episode


@dataclass(frozen=True)
class EpisodeExport:
    """A kind of file to write. `write` takes the episodes, a path, a `Report` and `options`."""

    name: str
    write: Callable[..., None]
    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
