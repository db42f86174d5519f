"""What the `meta` folder of a data set says, and which of the files it names are on disk."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from relive._extras import require
from relive.errors import FormatError
from relive.formats.files.records import json_records
from relive.formats.files.sources import Source, blamed, natural_order

INFO, TASKS = "meta/info.json", "meta/tasks.parquet"

_PLACEHOLDER = re.compile(r"\{\w+(:0?\d?d)?\}")


class Clip(NamedTuple):
    """The stretch of a video, in seconds, that shows one episode."""

    path: Path
    start: float = 0.0
    stop: float = math.inf


def is_lerobot(folder: Path) -> bool:
    return (folder / INFO).is_file() and (
        any(folder.glob("data/chunk-*/*.parquet"))
        or "codebase_version" in (folder / INFO).read_bytes().decode(errors="replace")
    )


def is_download(folder: Path) -> bool:
    """Whether this is a data set, or what is left of one without its description."""
    parts = ("meta/episodes*", "data/chunk-*/*.parquet")
    return is_lerobot(folder) or all(any(folder.glob(pattern)) for pattern in parts)


def data_files(root: Path) -> list[Path]:
    found = (path for path in root.glob("data/**/*.parquet") if not path.name.startswith("."))
    if files := sorted(found, key=natural_order):
        return files
    raise FormatError(f"{root} is a LeRobot data set with no rows on disk. Download its 'data'.")


def parquet_file(path: Path) -> Any:
    """An open file, whose reads belong inside `damage(path)`."""
    refuse_pointer(path)
    with damage(path):
        return require("pyarrow.parquet", "parquet").ParquetFile(
            path, page_checksum_verification=True
        )


def damage(path: Path) -> Any:
    return blamed(path, require("pyarrow", "parquet").ArrowException, IndexError, AttributeError)


def refuse_pointer(path: Path) -> None:
    if Source(path).head.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} only points to the data. Fetch that with 'git lfs pull'.")


class DataSet:
    """A data set's description. Tasks and episodes whose files are absent are not in it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (root / INFO).is_file():
            raise FormatError(f"{root} is a LeRobot data set without its '{INFO}'. Download that.")
        with damage(root / INFO), Source(root / INFO).open_text() as file:
            self.info: dict[str, Any] = json.load(file)
            version = str(self.info["codebase_version"])
            if not re.match(r"v?[23](\.|$)", version):
                raise FormatError(
                    f"{root} is a LeRobot data set of {version}, and relive reads v2 and v3. "
                    "Upgrade relive, or convert the data set."
                )
            self.is_v2 = version.lstrip("v").startswith("2")
            self.fps = float(self.info["fps"])
            if not 0 < self.fps < math.inf:
                raise ValueError(f"its fps is {self.fps}")
            self.total_episodes = int(self.info.get("total_episodes") or 0)
            self.features = {name: dict(how) for name, how in self.info["features"].items()}
            self.videos = [name for name, how in self.features.items() if how["dtype"] == "video"]
        self.tasks = self._tasks()
        self.episodes = self._episodes()

    def is_depth(self, camera: str) -> bool:
        details = self.features[camera].get("info") or self.features[camera].get("video_info")
        return isinstance(details, dict) and any(
            details.get(key) is True for key in ("video.is_depth_map", "is_depth_map")
        )

    def clip(self, camera: str, episode: int) -> Clip | None:
        """Where an episode's frames are, or None if they are not on disk."""
        if self.is_v2:
            with damage(self.root / INFO):
                chunk = episode // max(1, int(self.info.get("chunks_size", 1000)))
            clip = Clip(self._video(camera, episode_chunk=chunk, episode_index=episode))
        elif (described := self.episodes.get(episode)) is None:
            return None
        else:
            with damage(self.root / "meta" / "episodes"):
                own = f"videos/{camera}"
                place = {k: int(described[f"{own}/{k}"]) for k in ("chunk_index", "file_index")}
                times = [float(described[f"{own}/{end}_timestamp"]) for end in ("from", "to")]
            clip = Clip(self._video(camera, **place), *times)
        return clip if clip.path.is_file() else None

    def _video(self, camera: str, **numbers: int) -> Path:
        with damage(self.root / INFO):
            template = self.info["video_path"]
            if "{" in _PLACEHOLDER.sub("", template):
                raise ValueError(f"its video_path is {template!r:.100}")
            path = Path(template.format(video_key=camera, **numbers))
            if path.anchor or ".." in path.parts:
                raise ValueError(f"its video_path leads out of the data set, to {path}")
        return self.root / path

    def _tasks(self) -> dict[int, str]:
        path = self.root / ("meta/tasks.jsonl" if self.is_v2 else TASKS)
        tasks: dict[int, str] = {}
        with damage(path):
            for row in _rows(path) if path.is_file() else ():
                # pandas wrote the text as its index, which need not have a name.
                text = row["task"] if "task" in row else row["__index_level_0__"]
                if not isinstance(text, str):
                    raise ValueError(f"task {row['task_index']} is {text!r:.60}, and not text")
                if tasks.setdefault(int(row["task_index"]), text) != text:
                    raise ValueError(f"task {row['task_index']} has two different texts")
        return tasks

    def _episodes(self) -> dict[int, dict[str, Any]]:
        pattern = "meta/episodes.jsonl" if self.is_v2 else "meta/episodes/*/[!.]*.parquet"
        episodes: dict[int, dict[str, Any]] = {}
        for path in self.root.glob(pattern):
            with damage(path):
                episodes |= {int(row["episode_index"]): row for row in _rows(path)}
        return episodes


def _rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".jsonl":
        return [record.value for record in json_records(Source(path))]
    with parquet_file(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        rows: list[dict[str, Any]] = file.read(names).to_pylist()
        return rows
