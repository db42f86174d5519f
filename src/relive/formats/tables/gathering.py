"""From what the readers give, file by file, to steps."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from relive.formats.report import Report
from relive.formats.tables import interpretation, layouts, manifest
from relive.formats.tables.columns import Table, join_tables
from relive.formats.tables.loading import Steps
from relive.formats.tables.options import Options

_BYTES_OF_EPISODES = 1 << 26


def steps_of_files(
    files: Iterable[Iterable[Table | Steps]], options: Options, report: Report
) -> Iterator[Steps]:
    """Tables in a row with the same main columns are read as one, as shards must be.

    Whole episodes wait only until they are many, since those with cameras may not fit in memory.
    """
    waiting: list[Table] = []
    nbytes = 0
    for part in _parts(files, options, report):
        if isinstance(part, Table):
            waiting.append(part)
            nbytes += part.nbytes * part.by_episode
        if isinstance(part, Steps) or nbytes > _BYTES_OF_EPISODES:
            yield from _interpreted(waiting, options, report)
            nbytes = 0
        if isinstance(part, Steps):
            yield part
    yield from _interpreted(waiting, options, report)


def _parts(
    files: Iterable[Iterable[Table | Steps]], options: Options, report: Report
) -> Iterator[Table | Steps]:
    """Each file's pieces as one table, or as the steps that relive wrote into it."""
    for file in files:
        for name, pieces in groupby(file, lambda p: p.files if isinstance(p, Table) else None):
            if name is None:
                yield from pieces
                continue
            table = join_tables(piece for piece in pieces if isinstance(piece, Table))
            if not len(table) and manifest.MANIFEST_COLUMN in table.columns:
                continue  # The CSV of an empty buffer has no row for its manifest.
            steps = manifest.restored(table, report, wanted=not options.mapping.given)
            yield layouts.by_step(table, options, report) if steps is None else steps


def _interpreted(waiting: list[Table], options: Options, report: Report) -> Iterator[Steps]:
    """The steps of the tables in `waiting`, which is left empty."""
    filled = [table for table in waiting if len(table)] or waiting[:1]
    report.leave_out("files without rows", len(waiting) - len(filled))
    waiting.clear()
    _spell_alike(filled)

    def layout(table: Table) -> tuple[bool, set[str]]:
        return table.by_episode, set(filter(options.mapping.role, table.columns))

    for _, group in groupby(filled, layout):
        yield interpretation.steps_of(join_tables(group), options, report)


def _spell_alike(parts: list[Table]) -> None:
    """Give a column the name that it first had, where files differ only in its case."""
    first: dict[str, str] = {}
    for table in parts:
        if len({name.lower() for name in table.columns}) == len(table.columns):
            table.columns = {first.setdefault(n.lower(), n): c for n, c in table.columns.items()}
