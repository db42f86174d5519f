"""Which arrays are pictures, and those pictures as files for a browser."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from relive._tensors import Array
from relive.steps import Field, ReplayBuffer, jpeg_bytes
from relive.viewer._buffer import scans

LEAST_SIDE = 5
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class ImageLayout:
    """How to take one step's array apart: its axes in the order planes, rows, columns, colours."""

    axes: tuple[int, ...]
    planes: int
    height: int
    width: int

    def png(self, array: Array, plane: int) -> bytes:
        pixels = array.transpose(self.axes).reshape(self.planes, self.height, self.width, -1)
        pixels = _as_bytes(pixels)[plane]
        out = io.BytesIO()
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        image.save(out, "PNG", compress_level=1)
        return out.getvalue()


@dataclass(frozen=True)
class Frame:
    """One picture of a step, in a data URL."""

    url: str
    layout: ImageLayout
    is_finite: bool


def frame_of(
    buffer: ReplayBuffer, step_id: int, name: str, layout: ImageLayout, plane: int
) -> Frame:
    """A JPEG file goes as it is stored, which lets large cameras play at their own rate."""
    if buffer.fields[name].compress == "jpeg":
        kind, file, is_finite = "jpeg", jpeg_bytes(buffer, name, [step_id]).flat[plane], True
    else:
        array = scans.read(buffer, np.array([step_id]), [name])[name][0]
        kind, file, is_finite = "png", layout.png(array, plane), bool(np.isfinite(array).all())
    return Frame(f"data:image/{kind};base64,{base64.b64encode(file).decode()}", layout, is_finite)


def layout_of(field: Field) -> ImageLayout | None:
    """A grey or RGB image, channels first or last, or a stack of them; else None.

    Channels other than three count as a stack of grey frames.
    """
    shape = field.shape or ()
    if not 2 <= len(shape) <= 4 or field.dtype.kind in "cO" or 0 in shape:
        return None
    axes = list(range(len(shape)))
    stack = []
    if field.stack_axis is not None:
        stack.append(axes.pop(field.stack_axis))
    elif len(shape) == 4:
        stack.append(axes.pop(0))
    colours: list[int] = []
    if len(axes) == 3:
        first, last = shape[axes[0]], shape[axes[-1]]
        channel = axes.pop(-1 if last <= _MOST_CHANNELS or last < first else 0)
        (colours if shape[channel] == 3 else stack).append(channel)
    if len(axes) != 2 or min(shape[axis] for axis in axes) < LEAST_SIDE:
        return None
    planes = int(np.prod([shape[axis] for axis in stack]))
    return ImageLayout((*stack, *axes, *colours), planes, shape[axes[0]], shape[axes[1]])


def _as_bytes(pixels: Array) -> Array:
    """Bytes stay as they are, 0 to 1 is stretched to them, and so is any other range."""
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float64) / 2  # halved, so that no difference overflows
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=0.0), finite.max(initial=0.5)
    stretched = np.nan_to_num((values - low) / (high - low), nan=0.0, posinf=1.0, neginf=0.0)
    return np.asarray(np.rint(255 * stretched), np.uint8)
