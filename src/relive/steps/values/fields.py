"""`Field`, what a user asks of a field, and `Leaf`, one array of it once a write has fixed it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from relive._arguments import whole
from relive._tensors import Array
from relive._trees import KeyPath, dotted
from relive.errors import ArgumentError, FieldError
from relive.steps.values import casts, jpeg

TEXT = np.dtype(object)
DEFAULT_QUALITY = 90


@dataclass(frozen=True)
class Field:
    """Overrides for what the first write would decide about a field.

    Given for a dict or a tuple, they apply to every array in it.

    Args:
        shape: Of one step's value.
        dtype: Of numbers or bools, or `str` for text, which batches hold as arrays of objects.
        stack_axis: The axis of one step's value along which frames are stacked, so that each
            is kept once.
        compress: `True` is lossless. `"jpeg"` is lossy, for uint8 images that are grey or RGB,
            with channels first or last. It needs the `jpeg` extra. Given a `shape`, such a field
            also takes the bytes of JPEG files, and keeps them as they are.
        quality: Of JPEG, from 1 to 100, and 90 unless given. Below 95, color is kept at half
            the resolution.
    """

    shape: tuple[int, ...] | None = None
    dtype: Any = None
    stack_axis: int | None = None
    compress: bool | Literal["jpeg"] = False
    _: KW_ONLY
    quality: int | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            sizes = self.shape if isinstance(self.shape, tuple | list) else [self.shape]
            object.__setattr__(self, "shape", tuple(whole("shape", size, 0) for size in sizes))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _stored_dtype(self.dtype))
        if self.stack_axis is not None:
            object.__setattr__(self, "stack_axis", whole("stack_axis", self.stack_axis, -64, 63))
        if not isinstance(self.compress, bool | str) or self.compress not in (False, True, "jpeg"):
            raise ArgumentError(f'compress must be True, False or "jpeg", not {self.compress!r}.')
        if self.compress == "jpeg":
            quality = DEFAULT_QUALITY if self.quality is None else self.quality
            object.__setattr__(self, "quality", whole("quality", quality, 1, 100))
        elif self.quality is not None:
            raise ArgumentError('quality is that of JPEG, so it needs compress="jpeg".')


Overrides = Mapping[str, Field | Mapping[str, Any] | tuple[Any, ...]]
"""The `fields=` argument of a buffer, whose parts may be nested or dotted."""


def _stored_dtype(given: Any) -> np.dtype[Any]:
    with suppress(TypeError, ValueError, SyntaxError):
        from_torch = type(given).__module__ == "torch"
        dtype = np.dtype(str(given).removeprefix("torch.") if from_torch else given)
        if dtype.kind in casts.NUMERIC:
            return np.dtype(dtype.name)
        # NumPy takes any class that it does not know for `object`.
        if dtype.kind in "UT" or given is object or (dtype == TEXT and not isinstance(given, type)):
            return TEXT
    raise ArgumentError(f"dtype must be a NumPy dtype of numbers or bools, or str, not {given!r}.")


def field_to_json(field: Field) -> dict[str, Any]:
    return {**asdict(field), "dtype": None if field.dtype is None else field.dtype.name}


def by_dotted_name(fields: Any, prefix: str = "") -> dict[str, Field]:
    """The `fields=` argument, whose parts may be nested, keyed by names such as "obs.image"."""
    if isinstance(fields, tuple) and prefix:
        fields = dict(enumerate(fields))
    if not isinstance(fields, Mapping):
        raise ArgumentError(
            f'fields must map names to Field objects, as in {{"obs": Field(dtype="uint8")}}, '
            f"but {prefix[:-1] or 'it'} is {fields!r}."
        )
    flat: dict[str, Field] = {}
    for key, value in fields.items():
        name = f"{prefix}{key}"
        flat |= {name: value} if isinstance(value, Field) else by_dotted_name(value, f"{name}.")
    return flat


def to_utf8(text: str) -> bytes:
    return str.encode(text, "utf-8", "surrogatepass")


def from_utf8(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


@dataclass(frozen=True)
class Leaf:
    """One array of a field. `default` holds the bytes that a write without the field stores."""

    path: KeyPath
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stack_axis: int | None = None
    compress: bool | Literal["jpeg"] = False
    default: bytes | None = None
    quality: int | None = None

    @property
    def name(self) -> str:
        return dotted(self.path)

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def field(self) -> Field:
        return Field(self.shape, self.dtype, self.stack_axis, self.compress, quality=self.quality)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def encoded(self) -> bool:
        """Whether it is kept as texts or JPEG files, whose sizes vary."""
        return self.is_text or self.compress == "jpeg"

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """How one step's frames, or its texts, are arranged."""
        if self.is_text:
            return self.shape
        return () if self.stack_axis is None else (self.shape[self.stack_axis],)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.stack_axis)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.dtype.itemsize

    def frames(self, array: Array) -> list[Array]:
        """A view of each frame in an array of steps, in order."""
        axes = array.ndim - len(self.shape)
        if self.stack_axis is not None:
            array, axes = np.moveaxis(array, axes + self.stack_axis, axes), axes + 1
        return [array[index] for index in np.ndindex(array.shape[:axes])]

    def check_encodable(self) -> None:
        if self.is_text and not self.nbytes:
            raise FieldError(f"'{self.name}' has the shape {self.shape}, which holds no text.")
        if self.compress == "jpeg" and not (
            self.dtype == np.uint8 and self.nbytes and jpeg.is_image(self.frame_shape)
        ):
            raise FieldError(
                f"'{self.name}' has frames of {self.dtype}{list(self.frame_shape)}, but JPEG takes "
                "uint8 images with 1 or 3 channels, first or last, or with none. Give "
                'compress="jpeg" only to images, with stack_axis if they are stacked, and with '
                "shape if they come as files."
            )

    def cast(self, value: Any, leading: tuple[int, ...] = ()) -> Array:
        """`value` as an array of this dtype, of shape `leading + self.shape`. It may be shared."""
        array = (casts.texts if self.is_text else casts.numeric)(self.name, value)
        if array.shape != leading + self.shape:
            if array.size == 0 and 0 in leading:
                return np.empty(leading + self.shape, self.dtype)
            raise FieldError(
                f"'{self.name}' has the shape {self.shape} in each step, so this call needs "
                f"{leading + self.shape}, not {array.shape}. {self._remedy(array, leading)}"
            )
        try:
            return (
                array if array.dtype == self.dtype else casts.exactly(self.name, array, self.dtype)
            )
        except FieldError:
            if self.compress != "jpeg":
                raise
            raise FieldError(
                f"'{self.name}' is stored as JPEG, which takes whole numbers from 0 to 255. Scale "
                f"these {array.dtype} values to that range, and make them uint8."
            ) from None

    def _remedy(self, array: Array, leading: tuple[int, ...]) -> str:
        if not leading and array.shape[1:] == self.shape and len(array) > 1:
            return "Reshape the value or, if it is many steps, write it with add_vector or extend."
        if leading and isinstance(self.path[-1], int):
            return "A tuple is a value with parts, so give a sequence of steps as a list."
        return "Reshape the value."

    def overridden(self, field: Field) -> "Leaf":
        leaf = replace(
            self,
            shape=self.shape if field.shape is None else field.shape,
            dtype=self.dtype if field.dtype is None else field.dtype,
            compress=field.compress or self.compress,
            quality=field.quality if field.compress else self.quality,
        )
        if leaf.is_text and leaf.compress != "jpeg":  # It shares a dict with what is compressed.
            return replace(leaf, stack_axis=None, compress=False)
        if leaf.is_text:  # So far it has been seen only as the bytes of files.
            leaf = replace(leaf, dtype=np.dtype(np.uint8))
        if field.stack_axis is None:
            return leaf
        if not -len(leaf.shape) <= field.stack_axis < len(leaf.shape):
            raise FieldError(
                f"'{self.name}' has the shape {leaf.shape}, which has no axis {field.stack_axis}. "
                "stack_axis counts the axes of one step's value."
            )
        return replace(leaf, stack_axis=field.stack_axis % len(leaf.shape))

    @property
    def default_value(self) -> Array:
        if self.is_text:
            return np.array(from_utf8(self.default or b""), TEXT)
        return np.frombuffer(self.default or b"", self.dtype).reshape(self.shape)

    def with_default(self, value: Any) -> "Leaf":
        array = self.cast(value)
        if self.is_text and self.shape:
            raise FieldError(f"The default of '{self.name}' must be one text, not {self.shape}.")
        return replace(self, default=to_utf8(array.item()) if self.is_text else array.tobytes())

    def to_json(self) -> dict[str, Any]:
        default = None if self.default is None else self.default.hex()
        return {"path": self.path, "field": field_to_json(self.field), "default": default}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Leaf":
        field = Field(**data["field"])
        default = None if data["default"] is None else bytes.fromhex(data["default"])
        path = tuple(data["path"])
        leaf = Leaf(path, (), np.dtype(bool), default=default).overridden(field)
        named = isinstance(path[0], str) and all(type(key) in (str, int) for key in path)
        fits = not leaf.shape if leaf.is_text else len(default or b"") == leaf.nbytes
        if not named or not (default is None or fits):
            raise ValueError(f"the field {path} is not described correctly")
        return leaf
