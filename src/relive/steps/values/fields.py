"""`Field`, what a user asks of a field, and `Leaf`, one array of it once a write has fixed it."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from relive._arguments import whole
from relive._tensors import Array
from relive.errors import ArgumentError, FieldError
from relive.steps.values import casts

Path = tuple[str | int, ...]
"""A field's name, then the dict keys and tuple positions that lead to one of its arrays."""


@dataclass(frozen=True)
class Field:
    """Overrides for what the first write would decide about a field.

    `shape` and `dtype` are those of one step. `stack_axis` is the axis of one step's value along
    which frames are stacked, so that each is kept once. `compress` is lossless.
    """

    shape: tuple[int, ...] | None = None
    dtype: Any = None
    stack_axis: int | None = None
    compress: bool = False
    quality: None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.shape is not None:
            sizes = self.shape if isinstance(self.shape, tuple | list) else [self.shape]
            object.__setattr__(self, "shape", tuple(whole("shape", size, 0) for size in sizes))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _numeric_dtype(self.dtype))
        if self.stack_axis is not None:
            object.__setattr__(self, "stack_axis", whole("stack_axis", self.stack_axis, -64, 63))
        if not isinstance(self.compress, bool):
            raise ArgumentError(f"compress must be True or False, not {self.compress!r}.")


def _numeric_dtype(given: Any) -> np.dtype[Any]:
    try:
        from_torch = type(given).__module__ == "torch"
        dtype = np.dtype(str(given).removeprefix("torch.") if from_torch else given)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in casts.NUMERIC:
        raise ArgumentError(f"dtype must be a NumPy dtype of numbers or bools, not {given!r}.")
    return np.dtype(dtype.name)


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


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


@dataclass(frozen=True)
class Leaf:
    """One array of a field. `default` holds the bytes that a write without the field stores."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stack_axis: int | None = None
    compress: bool = False
    default: bytes | None = None

    @property
    def name(self) -> str:
        return dotted(self.path)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def field(self) -> Field:
        return Field(self.shape, self.dtype, self.stack_axis, self.compress)

    def cast(self, value: Any, leading: tuple[int, ...] = ()) -> Array:
        """`value` as an array of this dtype, of shape `leading + self.shape`. It may be shared."""
        array = casts.numeric(self.name, value)
        if array.shape != leading + self.shape:
            if array.size == 0 and 0 in leading:
                return np.empty(leading + self.shape, self.dtype)
            raise FieldError(
                f"'{self.name}' has the shape {self.shape} in each step, so this call needs "
                f"{leading + self.shape}, not {array.shape}. {self._remedy(array, leading)}"
            )
        return array if array.dtype == self.dtype else casts.exactly(self.name, array, self.dtype)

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
            compress=self.compress or field.compress,
        )
        if field.stack_axis is None:
            return leaf
        if not -len(leaf.shape) <= field.stack_axis < len(leaf.shape):
            raise FieldError(
                f"'{self.name}' has the shape {leaf.shape}, which has no axis {field.stack_axis}. "
                "stack_axis counts the axes of one step's value."
            )
        return replace(leaf, stack_axis=field.stack_axis % len(leaf.shape))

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
        if not named or (default is not None and len(default) != leaf.nbytes):
            raise ValueError(f"the field {path} is not described correctly")
        return leaf
