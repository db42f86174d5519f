"""Which feature of a LeRobot data set each field of a buffer becomes."""

import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from relive._trees import by_name
from relive.errors import ArgumentError
from relive.formats.report import Report
from relive.formats.tables.columns import Array
from relive.formats.tables.export import Export
from relive.formats.tables.loading import flagged

_COUNTERS = {"timestamp": "float32"} | dict.fromkeys(
    ["frame_index", "episode_index", "index", "task_index"], "int64"
)
_FLAGS = ("terminated", "truncated", "done")
_SMALLEST_SIDE, _MOST_AXES = 8, 5


class Features:
    """`described` is for `info.json`. `cameras` has each camera's field; `videos`, its codec."""

    def __init__(
        self, export: Export, fps: Fraction, task: str | None, videos: bool | None, report: Report
    ) -> None:
        if not len(export.ids):
            raise ArgumentError("The buffer is empty, and a LeRobot data set cannot be.")
        if videos not in (None, True, False):
            raise ArgumentError(f"videos must be True, False or None, not {videos!r}.")
        self._export, self._report, self._task = export, report, task
        self._sample = sample = by_name(export.sample)
        self.fps, self.plain_fps = fps, int(fps) if fps.denominator == 1 else float(fps)
        self.described: dict[str, dict[str, Any]] = {}
        self.cameras: dict[str, str] = {}
        self.videos: dict[str, dict[str, Any]] = {}
        self._columns: dict[str, str] = {}
        self._check_task()
        for field, array in sample.items():
            if field.startswith("next_") and field[5:] in sample:
                report.note(f"Left out '{field.split('.')[0]}': LeRobot has no place for it.")
            elif field not in (*_COUNTERS, *_FLAGS, "task") and math.prod(array.shape[1:]):
                self._add(field, videos)
        self._flags = [name for name in _FLAGS if name in sample]
        self._terminated = self._terminations()
        self._truncates = self._terminated.sum() <= export.episode.max()
        for name in ["next.done"] + ["next.truncated"] * bool(self._truncates):
            self._describe(name, "bool", ())
        for name, dtype in _COUNTERS.items():
            self._describe(name, dtype, ())

    def _check_task(self) -> None:
        held = self._sample.get("task")
        if held is None and not isinstance(self._task, str):
            raise ArgumentError(
                "LeRobot needs each step's task in words. Give the buffer a text field 'task', or "
                'pass task="Pick up the cube."'
            )
        if held is not None and (held.dtype != object or held.ndim != 1 or self._task is not None):
            raise ArgumentError(
                "The buffer has a field 'task', which must be one text for each step, and leaves "
                "no room for task=. Rename the field, or drop the option."
            )

    def _terminations(self) -> Array:
        export = self._export
        flags = export.read(export.ids, self._flags) if self._flags else {}
        truncated = flagged({"truncated": flags.pop("truncated", ())}, len(export.ids))
        ended = flagged(flags, len(export.ids))
        if (ended | truncated | export.cut).sum() <= export.episode.max():
            self._report.note("Episodes that had not ended were written as truncated.")
        return ended if "terminated" in flags else ended & ~truncated

    def _add(self, field: str, videos: bool | None) -> None:
        array, how = self._sample[field], self._export.buffer.fields[field]
        shape, is_jpeg = array.shape[1:], how.compress == "jpeg"
        image = _image_shape(shape) if array.dtype == np.uint8 and how.stack_axis is None else None
        is_camera = image and (is_jpeg or (image[2] == 3 and min(image[:2]) >= _SMALLEST_SIDE))
        name = _feature_name(field, bool(is_camera))
        if "/" in name or "\\" in name:
            raise ArgumentError(f"LeRobot takes no slash in a name, as in '{field}'. Rename it.")
        if not image or not is_camera:
            if len(shape) > (0 if array.dtype == object else _MOST_AXES):
                raise ArgumentError(f"LeRobot cannot hold '{field}', of the shape {shape}.")
            self._columns[name] = field
            self._describe(name, "string" if array.dtype == object else array.dtype.name, shape)
            return
        self.cameras[name], (height, width, _) = field, image
        if is_jpeg if videos is None else videos:
            self._describe(name, "video", (height, width, 3))
            self.described[name]["info"] = self.videos[name] = {
                "video.height": height,
                "video.width": width,
                "video.codec": "h264",
                "video.pix_fmt": "yuv444p" if height % 2 or width % 2 else "yuv420p",
                "video.is_depth_map": False,
                "video.fps": self.plain_fps,
                "video.channels": 3,
                "has_audio": False,
            }
        else:
            self._describe(name, "image", image)
        self.described[name]["names"] = ["height", "width", "channels"]

    def _describe(self, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        if name in self.described:
            raise ArgumentError(f"Two fields would become LeRobot's '{name}'. Rename one.")
        known = self._export.buffer.metadata.get("names")
        names = known.get(name) if isinstance(known, dict) else None
        fits = len(shape) == 1 and len(_flat(names)) == shape[0]  # A transform may have cut it.
        self.described[name] = {
            "dtype": dtype,
            "shape": list(shape or [1]),
            "names": names if fits else None,
        }

    @property
    def row_bytes(self) -> int:
        """At most about how much a row takes in the file of rows."""
        sizes = (how for how in self.described.values() if how["dtype"] != "video")
        return sum(math.prod(how["shape"]) * (1 if how["dtype"] == "image" else 4) for how in sizes)

    def values(self, rows: Array) -> tuple[dict[str, Array], list[str]]:
        """One episode's columns, without cameras and counters, and each step's task."""
        fields = [*self._columns.values(), *["task"] * (self._task is None)]
        held = by_name(self._export.read(self._export.ids[rows], fields)) if fields else {}
        values = {name: held[field] for name, field in self._columns.items()}
        values["next.done"] = np.arange(len(rows)) == len(rows) - 1
        if self._truncates:
            values["next.truncated"] = values["next.done"] & ~self._terminated[rows]
        return values, held["task"].tolist() if self._task is None else [self._task] * len(rows)

    def channels_last(self, name: str, images: Array) -> Array:
        if images.ndim == 3:
            images = images[..., None]
        elif images.shape[3] not in (1, 3):
            images = np.moveaxis(images, 1, 3)
        return np.broadcast_to(images, (len(images), *self.described[name]["shape"]))


def _image_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Height, width and channels, if an array of this shape could be an image."""
    if len(shape) == 2:
        return (*shape, 1)
    orders = [shape, (*shape[1:], shape[0])] if len(shape) == 3 else []
    return next((order for order in orders if order[2] in (1, 3)), None)


def _feature_name(field: str, is_camera: bool) -> str:
    usual = {
        "obs": "observation.image" if is_camera else "observation.state",
        "reward": "next.reward",
    }
    return usual.get(field) or re.sub(r"^obs\.", "observation.", field)


def _flat(names: Any) -> list[Any]:
    """The names of a vector's components, which data sets nest in lists and dicts."""
    if isinstance(names, dict | list):
        parts = names.values() if isinstance(names, dict) else names
        return [name for part in parts for name in _flat(part)]
    return [] if names is None else [names]
