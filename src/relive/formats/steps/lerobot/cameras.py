"""A camera's frames, which stay in their files until a few of them are asked for."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from relive._extras import require
from relive.errors import FormatError, MissingExtra
from relive.formats.files.sources import blamed
from relive.formats.steps.lerobot.folder import Clip, refuse_pointer
from relive.formats.steps.lerobot.forks import open_video
from relive.formats.tables.columns import Array

_SEEK_BEYOND_SECONDS = 2.0
_CONTAINERS = "mov,mp4,matroska,webm,avi"  # Others, such as playlists, open further files and URLs.


@dataclass(frozen=True)
class Frames:
    """Stands in for an array of one episode's images, which could take gigabytes.

    `keys` has an entry for each row, from which `decode` makes its image.
    """

    keys: Array
    decode: Callable[[Any], Array]
    origin: str

    @cached_property
    def first(self) -> Array:
        return self.decode(self.keys[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.keys), *self.first.shape)

    @property
    def nbytes(self) -> int:
        return len(self.keys) * self.first.nbytes

    def of_rows(self, rows: list[int]) -> "Frames":
        return replace(self, keys=self.keys[rows])

    def __getitem__(self, rows: Array | slice) -> Array:
        keys, shape = self.keys[rows], self.first.shape
        images = np.empty((len(keys), *shape), self.first.dtype)
        for row, key in enumerate(keys):
            if (image := self.decode(key)).shape != shape:
                raise FormatError(f"{self.origin} has images of both {shape} and {image.shape}.")
            images[row] = image
        return images


def image_frames(cells: Any, origin: str) -> Frames:
    """From an Arrow column in which each cell has the `bytes` of an image file."""
    files = [cell and cell["bytes"] for cell in cells.to_pylist()]
    if not all(files):
        raise FormatError(f"{origin} lacks an image. Leave that camera out with columns=.")
    return Frames(np.array(files, object), partial(_image, origin), origin)


def _image(origin: str, file: bytes) -> Array:
    pillow = require("PIL.Image", "lerobot")
    with blamed(origin, pillow.DecompressionBombError):
        image = pillow.open(io.BytesIO(file), formats=["PNG", "JPEG", "TIFF", "WEBP", "BMP"])
        is_grey = pillow.getmodebase(image.mode) == "L" and len(image.getbands()) == 1
        return np.atleast_3d(image if is_grey else image.convert("RGB"))


class Videos:
    """One camera's videos. The latest stays open where it was, since rows come in order."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._open: _Video | None = None

    def frames(self, clip: Clip, timestamps: Array) -> Frames:
        times = clip.start + timestamps.astype(np.float64)
        if times.min() < clip.start - 0.5 / self._fps or times.max() > clip.stop - 0.5 / self._fps:
            raise FormatError(
                f"{clip.path} has {clip.stop - clip.start:.3f} s of an episode whose rows go from "
                f"{timestamps.min():.3f} to {timestamps.max():.3f} s. Mend the data set."
            )
        return Frames(times, partial(self._image, clip.path), str(clip.path))

    def _image(self, path: Path, time: float) -> Array:
        try:
            av = require("av", "lerobot")
        except MissingExtra as error:
            raise MissingExtra(f"{path} is a video. {error}") from error
        with blamed(path, av.FFmpegError):
            if self._open is None or self._open.path != path:
                self._open = _Video(av, path, self._fps)
            image: Array = self._open.frame_at(time).to_ndarray(format="rgb24")
            return image


class _Video:
    def __init__(self, av: Any, path: Path, fps: float) -> None:
        refuse_pointer(path)
        self.path = path
        allowed = {"format_whitelist": _CONTAINERS}
        self._container = open_video(av, path, container_options=allowed)
        if not self._container.streams.video:
            raise ValueError("it holds no video")
        self._stream = self._container.streams.video[0]
        if self._stream.codec_context is None:
            raise FormatError(
                f"{path} is in a codec for which this build of PyAV has no decoder. Install "
                "PyAV's own wheel, or convert the video to AV1 or H.264."
            )
        # A decoder would otherwise paint over the damage that it finds.
        self._stream.codec_context.options = {"err_detect": "crccheck+bitstream+explode"}
        self._reach = 0.5 / float(self._stream.guessed_rate or fps) + 1e-4
        self._coming: Iterator[Any] = iter(())
        self._frame: Any = None
        self._next: Any = None

    def frame_at(self, time: float) -> Any:
        """The nearest frame, which must be within half a frame of `time`."""
        ahead = -np.inf if self._frame is None else time - self._frame.time
        if not -self._reach <= ahead <= _SEEK_BEYOND_SECONDS:
            self._seek(time)
        while self._next is not None and self._next.time - time < time - self._frame.time:
            self._frame, self._next = self._next, next(self._coming, None)
        if self._frame is None or abs(self._frame.time - time) > self._reach:
            is_short = self._frame is None or (self._next is None and self._frame.time < time)
            lack = "is shorter than its rows: it has" if is_short else "has"
            raise FormatError(
                f"{self.path} {lack} no frame at {time:.3f} s. Download it again, or leave that "
                "camera out with columns=."
            )
        if self._frame.is_corrupt:
            raise ValueError(f"the frame at {time:.3f} s cannot be decoded")
        return self._frame

    def _seek(self, time: float) -> None:
        """To the last key frame before `time`."""
        tick = max(0, int((time - self._reach) / self._stream.time_base))
        self._container.seek(tick, stream=self._stream)
        self._coming = self._container.decode(self._stream)
        self._frame, self._next = next(self._coming, None), next(self._coming, None)
