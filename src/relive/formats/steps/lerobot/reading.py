"""A data set's rows, with their cameras and tasks, an episode at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import relive
from relive._trees import KeyPath, dotted, leaves, nest
from relive.errors import ArgumentError, FormatError
from relive.formats.files.progress import Bar
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.steps.lerobot.cameras import Frames, Videos, image_frames
from relive.formats.steps.lerobot.folder import DataSet, damage, data_files, parquet_file
from relive.formats.tables.arrow import batch_table, column_of
from relive.formats.tables.cells import Use
from relive.formats.tables.columns import Array, Column, Fault, Table
from relive.formats.tables.interpretation import steps_of
from relive.formats.tables.loading import Steps, episode_rows
from relive.formats.tables.mapping import USUAL, key_of, listed
from relive.formats.tables.options import Options

_DETAILS = "The cameras and the task were left out. They come with transitions=False."


class _Cell(NamedTuple):
    """Holds an image's place while a table's rows are put in order and its columns get names."""

    frames: Frames
    row: int


def count(probe: Probe, options: Options) -> int:
    return 0 if options.transitions else _count_rows(data_files(probe.source.path))


def _count_rows(paths: list[Path]) -> int:
    rows = 0
    for path in paths:
        with parquet_file(path) as file:
            rows += file.metadata.num_rows
    return rows


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table | Steps]:
    root = probe.source.path
    if not options.transitions:
        yield from _Reader(DataSet(root), options, report).steps()
        return
    report.note(_DETAILS)
    paths = data_files(root)
    try:
        _episodes_on_disk(DataSet(root), paths, report)
    except FormatError as error:  # Transitions need nothing but the rows.
        report.note(str(error))
    with Bar("Reading", len(paths)) as bar:
        for path in paths:
            with parquet_file(path) as file, damage(path):
                rows = file.read([f.name for f in file.schema_arrow if not _is_image(f.type)])
            yield _table(rows, str(path), options)
            bar.advance()


def _episodes_on_disk(data_set: DataSet, paths: list[Path], report: Report) -> set[int]:
    """Those that have rows. The report says how they differ from those that `meta` describes."""
    files: dict[int, Path] = {}
    for path in paths:
        with parquet_file(path) as file, damage(path):
            numbers = _numbers(file.read(["episode_index"]), "episode_index")
        for number in np.unique(numbers).tolist():
            if files.setdefault(number, path) != path:
                raise FormatError(
                    f"Episode {number} has rows in both {files[number]} and {path}. If one is a "
                    "copy, or is left from another version of the data set, move it away."
                )
    if len(files) < data_set.total_episodes:
        report.note(
            f"{data_set.root} has the rows of {len(files):,} of its "
            f"{data_set.total_episodes:,} episodes."
        )
    if data_set.episodes and (unlisted := files.keys() - data_set.episodes.keys()):
        report.note(
            f"'meta' does not list {len(unlisted):,} of the episodes on disk, the first being "
            f"episode {min(unlisted)} in {files[min(unlisted)]}."
        )
    return set(files)


def _is_image(type: Any) -> bool:
    return {type.field(i).name for i in range(type.num_fields)} == {"bytes", "path"}


def _table(rows: Any, origin: str, options: Options) -> Table:
    table = batch_table(rows, origin, options.mapping, 0)
    if "next.truncated" in table.columns and "truncated" not in table.columns:
        # With transitions the column is a field too, as it is of the same Parquet file alone.
        taken = table.columns.__getitem__ if options.transitions else table.columns.pop
        table.columns["truncated"] = taken("next.truncated")
    return table


class _Reader:
    """Gives every episode the same cameras: those that are wanted, and have videos on disk."""

    def __init__(self, data_set: DataSet, options: Options, report: Report) -> None:
        self._data_set, self._options, self._report = data_set, options, report
        self._paths = data_files(data_set.root)
        unwanted = [name for name, use in options.mapping.given.items() if not use]
        self._unwanted = set(map(key_of, unwanted))
        known = set(map(key_of, [*data_set.features, *USUAL, "task"]))
        if unknown := [name for name in unwanted if key_of(name) not in known]:
            report.note(
                f"columns= leaves out {listed(unknown)}, but the data set's features are "
                f"{listed(list(data_set.features))}."
            )
        self._videos: dict[str, Videos] = {}
        self._episodes = self._choose_episodes()
        if not data_set.tasks and "task" not in self._unwanted:
            report.note("Left out 'task': the file of tasks under 'meta' is absent or empty.")

    def _choose_episodes(self) -> set[int]:
        """Those with rows, and with a video from each camera that has any."""
        data_set, report = self._data_set, self._report
        on_disk = _episodes_on_disk(data_set, self._paths, report)
        whole = set(on_disk)
        for camera in (name for name in data_set.videos if key_of(name) not in self._unwanted):
            filmed = {episode for episode in on_disk if data_set.clip(camera, episode)}
            if not filmed or data_set.is_depth(camera):
                why = "relive reads no videos of depth" if filmed else "it has no video on disk"
                if not (data_set.is_v2 or data_set.episodes):
                    why = "'meta/episodes', which says where its frames are, is absent"
                report.note(f"Left out '{camera}': {why}.")
                continue
            self._videos[camera] = Videos(data_set.fps)
            whole &= filmed
            remedy = f'To read the rows without that camera, pass columns={{"{camera}": None}}.'
            if not whole:
                raise FormatError(
                    f"No episode of {data_set.root} has a video from '{camera}' and from each "
                    f"other camera. {remedy}"
                )
            if lacking := on_disk - filmed:
                report.note(
                    f"Left out episodes with no video from '{camera}' on disk: {len(lacking):,}, "
                    f"the first being episode {min(lacking)}. {remedy}"
                )
        return whole

    def steps(self) -> Iterator[Steps]:
        info = self._data_set.info
        names = {name: how.get("names") for name, how in self._data_set.features.items()}
        metadata = {"fps": info["fps"], "robot_type": info.get("robot_type"), "names": names}
        with Bar("Reading", _count_rows(self._paths)) as bar:
            for path in self._paths:
                with parquet_file(path) as file, damage(path):
                    wanted = [n for n in file.schema_arrow.names if not self._skips(file, n)]
                    content = file.read(wanted)
                    episodes = _numbers(content, "episode_index")
                for rows in episode_rows(episodes):
                    if (number := int(episodes[rows[0]])) in self._episodes:
                        table = self._episode(content.take(rows), number, path)
                        steps = steps_of(replace(table, numbers=rows), self._options, self._report)
                        yield replace(_with_frames(steps), metadata=metadata)
                    bar.advance(len(rows))

    def _skips(self, file: Any, name: str) -> bool:
        return key_of(name) in self._unwanted and _is_image(file.schema_arrow.field(name).type)

    def _episode(self, rows: Any, number: int, path: Path) -> Table:
        data_set = self._data_set
        if (length := data_set.episodes.get(number, {}).get("length", len(rows))) != len(rows):
            self._report.note(
                f"Episode {number} has {len(rows):,} rows in {path}, but 'meta' gives it {length}."
            )
        images = [field.name for field in rows.schema if _is_image(field.type)]
        table = _table(rows.drop_columns(images), str(path), self._options)
        table.columns |= _texts(rows, self._options)
        if self._options.mapping.field_of("is_last") is None:
            # Sets that came from RLDS keep this flag, but here the last row has an action too.
            table.columns.pop("is_last", None)
        cameras = {name: image_frames(rows[name], f"{path}, '{name}'") for name in images}
        with damage(path):
            for name, videos in self._videos.items():
                if clip := data_set.clip(name, number):
                    cameras[name] = videos.frames(clip, _numbers(rows, "timestamp"))
            if data_set.tasks and "task_index" in table.columns and "task" not in self._unwanted:
                table.columns["task"] = Column.of(self._tasks(_numbers(rows, "task_index"), path))
        for name, frames in cameras.items():
            cells = (_Cell(frames, row) for row in range(len(rows)))
            table.columns[name] = Column.of(np.fromiter(cells, object, len(rows)))
        if (done := table.columns.get("next.done")) is not None:
            # Some recorders set it on all rows from the success on, which are still one episode.
            is_set = np.count_nonzero(done.values.reshape(len(rows), -1), axis=1) > 0
            done.values = done.values.copy()
            done.values[:-1][is_set[:-1] & is_set[1:]] = 0
        return table

    def _tasks(self, numbers: Array, path: Path) -> Array:
        tasks = self._data_set.tasks
        if unknown := set(numbers.tolist()) - tasks.keys():
            raise FormatError(
                f"{path} has the task_index {min(unknown)}, which the tasks under 'meta' lack. "
                'Add it, or pass columns={"task": None}.'
            )
        return np.array([tasks[number] for number in numbers.tolist()], object)


def _texts(rows: Any, options: Options) -> dict[str, Column]:
    """Strings stay text, even in an episode where all of them look like numbers or flags."""
    columns = {}
    for name in (field.name for field in rows.schema if field.type in ("string", "large_string")):
        if (use := options.mapping.use(name)) is Use.NAMED:
            columns[name] = Column.of(column_of(rows[name].fill_null(""), Use.TEXT).values)
        elif use is Use.VALUE:
            columns[name] = Column.faulty(len(rows), Fault(0, "holds text", len(rows)))
    return columns


def _numbers(rows: Any, name: str) -> Array:
    """A column that has one number in each row, if only as a list of one."""
    numbers = np.array(rows[name].to_pylist(), np.float64).reshape(len(rows))
    if not np.isfinite(numbers).all():
        raise ValueError(f"a row has no {name}")
    return numbers if name == "timestamp" else numbers.astype(np.int64)


def _with_frames(steps: Steps) -> Steps:
    """Put each camera's frames where its cells ended up, and keep those of 8 bits as JPEG."""
    values, storage = _split_at_dots(dict(leaves(steps.fields))), {}
    for path, array in values.items():
        if array.dtype != object or not any(isinstance(cell, _Cell) for cell in array[:1].flat):
            continue
        if array.ndim > 1:
            raise ArgumentError(
                f"columns= joins a camera with other columns in '{dotted(path)}'. Name it alone."
            )
        values[path] = frames = array[0].frames.of_rows([cell.row for cell in array])
        is_bytes = frames.first.dtype == np.uint8
        storage[dotted(path)] = relive.Field(compress="jpeg" if is_bytes else True)
    return replace(steps, fields=nest(values.items()), storage=storage)


def _split_at_dots(values: dict[KeyPath, Array]) -> dict[KeyPath, Any]:
    """Make "images.top" a key within "images", unless that is an array itself."""
    names = {"next", *map(dotted, values)}  # A dict "next" would be taken for TorchRL's.

    def split(path: KeyPath) -> KeyPath:
        parts = dotted(path).split(".")
        is_free = names.isdisjoint(".".join(parts[:end]) for end in range(1, len(parts)))
        return tuple(parts) if is_free else path

    return {split(path): array for path, array in values.items()}
