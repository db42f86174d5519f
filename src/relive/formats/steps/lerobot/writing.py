"""A buffer as a data set of version 3.0, in which each file holds many episodes."""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from relive._arguments import real
from relive._extras import require
from relive._trees import by_name
from relive.errors import ArgumentError
from relive.formats.files.drafts import atomic_path, clear_leftovers
from relive.formats.files.progress import Bar
from relive.formats.report import Report
from relive.formats.steps.lerobot.features import Features
from relive.formats.steps.lerobot.folder import INFO, TASKS, is_lerobot
from relive.formats.steps.lerobot.forks import open_video
from relive.formats.tables.columns import Array
from relive.formats.tables.export import Export
from relive.formats.tables.loading import episode_rows, mention_lost_starts

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_OWN_FILES = (
    *("data/chunk-*/*.parquet", "videos/*/*/*.mp4", "meta/episodes/chunk-*/*.parquet"),
    *(INFO, TASKS, "meta/stats.json", "meta/tasks.jsonl", "meta/episodes*.jsonl"),
)
_FILES_IN_CHUNK, _DATA_MB, _VIDEO_MB = 1000, 100, 200
_SECONDS_IN_FILE = 600
"""LeRobot finds frames to within 0.1 ms in float32, which is too coarse from about 1,000 s on."""
_BYTES_AT_ONCE = 2**24
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLED_SIDE, _SAMPLED_EVERY = 32, 8
"""A camera's statistics are of a grid of pixels in some of its frames."""
_MOST_COMPONENTS = 4096
"""A larger matrix, such as a map of depth, gets no statistics: they would outgrow the data."""


def write(
    export: Export,
    path: Path,
    report: Report,
    fps: float | None = None,
    task: str | None = None,
    robot_type: str | None = None,
    videos: bool | None = None,
) -> None:
    """`fps` and `robot_type` default to the buffer's metadata. `task` is for steps without one."""
    export.refuse_complex("LeRobot")
    clear_leftovers(path.resolve().parent)  # That may put back a folder at `path`.
    _check_target(path)
    metadata = export.buffer.metadata
    if (fps := metadata.get("fps") if fps is None else fps) is None:
        raise ArgumentError("LeRobot needs to know the steps in a second. Pass them, as fps=30.")
    rate = Fraction(real("fps", fps, 0.01, 1000)).limit_denominator(1001)
    robot_type = metadata.get("robot_type") if robot_type is None else robot_type
    if not isinstance(robot_type, str | None):
        raise ArgumentError(f"robot_type must be text, not {robot_type!r}.")
    features = Features(export, rate, task, videos, report)
    mention_lost_starts(export.episode, export.step, report)
    with atomic_path(path) as draft, Bar("Writing", len(export.ids)) as bar:
        writer = _Writer(export, features, draft, bar)
        for number, episodes in enumerate(_files(episode_rows(export.episode), features)):
            chunk, file = divmod(number, _FILES_IN_CHUNK)
            writer.write_files(episodes, chunk_index=chunk, file_index=file)
        writer.write_meta(robot_type)


def _check_target(path: Path) -> None:
    """Only a data set is replaced, and only if nothing else would go with it."""
    others = {file for file in (path, *path.rglob("*")) if file.is_file()}
    if is_lerobot(path):
        others -= {file for pattern in _OWN_FILES for file in path.glob(pattern)}
    if others:
        raise ArgumentError(
            f"Writing {path} would delete {min(others)}, which is no part of a LeRobot data set. "
            "Choose a new folder."
        )


def _files(episodes: list[Array], features: Features) -> Iterator[list[Array]]:
    """The episodes that share a file. One that is too long for any has a file to itself."""
    most = min(_DATA_MB * 2**20 / features.row_bytes, _SECONDS_IN_FILE * float(features.fps))
    together: list[Array] = []
    held = 0
    for rows in episodes:
        if together and held + len(rows) > most:
            yield together
            together, held = [], 0
        together.append(rows)
        held += len(rows)
    yield together


class _Writer:
    """Writes the rows and videos, and gathers what `meta` says of them."""

    def __init__(self, export: Export, features: Features, root: Path, bar: Bar) -> None:
        self._export, self._features, self._root, self._bar = export, features, root, bar
        self._pa, self._parquet = (require(n, "parquet") for n in ("pyarrow", "pyarrow.parquet"))
        self._episodes: list[dict[str, Any]] = []
        self._tasks: dict[str, int] = {}
        self._numbers: list[dict[str, Array]] = []
        self._written = 0

    def write_files(self, episodes: list[Array], **place: int) -> None:
        features, tables, first = self._features, [], self._written
        with ExitStack() as stack:
            encoders = {
                name: stack.enter_context(
                    _video(self._new(_VIDEO_PATH, video_key=name, **place), how, features.fps)
                )
                for name, how in features.videos.items()
            }
            for rows in episodes:
                start = self._written - first
                table, described = self._episode(rows, encoders)
                described |= {f"data/{key}": number for key, number in place.items()}
                for name in encoders:
                    times = {"from_timestamp": start, "to_timestamp": start + len(rows)}
                    where = place | {key: float(row / features.fps) for key, row in times.items()}
                    described |= {f"videos/{name}/{key}": value for key, value in where.items()}
                self._episodes.append(described)
                tables.append(table)
        self._parquet.write_table(self._pa.concat_tables(tables), self._new(_DATA_PATH, **place))

    def _episode(self, rows: Array, encoders: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """An episode's table, and its entry in `meta`. Its videos are encoded on the way."""
        features, ids = self._features, self._export.ids[rows]
        values, tasks = features.values(rows)
        number, frames = len(self._episodes), np.arange(len(rows))
        task_index = [self._tasks.setdefault(task, len(self._tasks)) for task in tasks]
        values |= {
            "timestamp": (frames / float(features.fps)).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(len(rows), number),
            "index": self._written + frames,
            "task_index": np.array(task_index, np.int64),
        }
        columns = {name: _column(self._pa, array) for name, array in values.items()}
        numbers = {
            name: array
            for name, array in values.items()
            if array.dtype != object and (array.ndim < 3 or array[0].size <= _MOST_COMPONENTS)
        }
        for name in features.cameras:
            files, pixels = [], []
            for row, image in enumerate(self._images(name, ids)):
                if row % _SAMPLED_EVERY == 0:
                    down, across = (side // _SAMPLED_SIDE + 1 for side in image.shape[:2])
                    pixels.append(image[::down, ::across].reshape(-1, image.shape[2], 1, 1).copy())
                if name in encoders:
                    encoders[name](image)
                else:
                    files.append({"bytes": _png(image), "path": f"frame-{row:06d}.png"})
            if files:
                columns[name] = self._pa.array(files)
            numbers[name] = np.concatenate(pixels)
        self._numbers.append(numbers)
        stats = self._statistics([numbers])
        self._written += len(rows)
        self._bar.advance(len(rows))
        return self._pa.table(columns), {
            "episode_index": number,
            "tasks": list(dict.fromkeys(tasks)),
            "length": len(rows),
            "dataset_from_index": self._written - len(rows),
            "dataset_to_index": self._written,
            "meta/episodes/chunk_index": 0,
            "meta/episodes/file_index": 0,
            **{f"stats/{n}/{k}": v for n, own in stats.items() for k, v in own.items()},
        }

    def _images(self, name: str, ids: Array) -> Iterator[Array]:
        field = self._features.cameras[name]
        count = _BYTES_AT_ONCE // int(np.prod(self._features.described[name]["shape"])) + 1
        for start in range(0, len(ids), count):
            images = by_name(self._export.read(ids[start : start + count], [field]))[field]
            yield from self._features.channels_last(name, images)

    def _statistics(self, episodes: list[dict[str, Array]]) -> dict[str, dict[str, Any]]:
        """What LeRobot's policies normalise with. Its pixels go from 0 to 1."""
        count, found = sum(len(episode["index"]) for episode in episodes), {}
        for name in episodes[0]:
            array = np.concatenate([episode[name] for episode in episodes], dtype=np.float64)
            values = array.reshape(len(array), *(array.shape[1:] or [1]))
            values /= 255 if name in self._features.cameras else 1
            with np.errstate(invalid="ignore", over="ignore"):
                stats = {key: getattr(values, key)(0) for key in ("min", "max", "mean", "std")}
                stats |= {key: np.quantile(values, q, axis=0) for key, q in _QUANTILES.items()}
            found[name] = {key: value.tolist() for key, value in stats.items()} | {"count": [count]}
        return found

    def write_meta(self, robot_type: str | None) -> None:
        features, pa = self._features, self._pa
        episodes = self._new(f"meta/episodes/{_FILE}.parquet", chunk_index=0, file_index=0)
        self._parquet.write_table(pa.Table.from_pylist(self._episodes), episodes)
        # LeRobot reads the tasks with pandas, and takes each text from the index.
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": _TASK_COLUMNS}
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        table = pa.table(tasks, metadata={"pandas": json.dumps(pandas)})
        self._parquet.write_table(table, self._new(TASKS))
        self._new("meta/stats.json").write_text(
            json.dumps(self._statistics(self._numbers), indent=1)
        )
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "total_episodes": len(self._episodes),
            "total_frames": self._written,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_CHUNK,
            "data_files_size_in_mb": _DATA_MB,
            "video_files_size_in_mb": _VIDEO_MB,
            "fps": features.plain_fps,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if features.videos else None,
            "features": features.described,
        }
        self._new(INFO).write_text(json.dumps(info, indent=1))

    def _new(self, template: str, **values: Any) -> Path:
        path = self._root / template.format(**values)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


_TASK_COLUMNS = [
    {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
    for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
]


def _column(pa: Any, array: Array) -> Any:
    """LeRobot keeps a vector of one number as that number, and more axes as nested lists."""
    values = pa.array(array.reshape(-1), pa.string() if array.dtype == object else None)
    if array.ndim == 2 and array.shape[1] > 1:
        return pa.FixedSizeListArray.from_arrays(values, array.shape[1])
    for size in reversed(array.shape[1:]) if array.ndim > 2 else ():
        starts = np.arange(0, len(values) + 1, size, dtype=np.int32)
        values = pa.ListArray.from_arrays(starts, values)
    return values


def _png(image: Array) -> bytes:
    file, pillow = io.BytesIO(), require("PIL.Image", "lerobot")
    pixels = image[..., 0] if image.shape[2] == 1 else image
    pillow.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


@contextmanager
def _video(path: Path, described: dict[str, Any], fps: Fraction) -> Iterator[Any]:
    """A function that appends an image. Every second frame is a key frame, for random access."""
    av = require("av", "lerobot")
    with open_video(av, path, "w") as container:
        stream = container.add_stream("libx264", fps, {"g": "2", "crf": "20", "preset": "veryfast"})
        stream.height, stream.width = described["video.height"], described["video.width"]
        stream.pix_fmt = described["video.pix_fmt"]

        def append(image: Array) -> None:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            container.mux(stream.encode(frame))

        yield append
        container.mux(stream.encode())
