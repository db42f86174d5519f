"""Turns what users hand over into plain data, or refuses it by its path."""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import sys
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relive._tensors import to_numpy
from relive._warnings import warn
from relive.errors import DataWarning, FieldError

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 100
MAX_STEPS = 1_000_000

_SMALL = frozenset({int, float, bool, type(None)})
_ARRAY_KINDS = "biufcSU"
_SET_ASIDE_FROM = 1024


class _Refusal(Exception):
    """Collects the path to a bad value on its way up, so that good values pay nothing for it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


class Cleaner:
    """Copies the values of one episode as plain data, counting them against the limits.

    `set_aside` takes each image, and each long data URL or `bytes`, and gives what stands for it.
    """

    def __init__(self, set_aside: Callable[[Any], Any] | None = None) -> None:
        self._set_aside = set_aside
        self._size = 0
        self._in_model = False
        # Conversations repeat their messages turn after turn: each is cleaned once.
        self._seen: dict[int, tuple[Any, Any, int, int]] = {}

    def clean(self, value: Any, path: str) -> Any:
        """`value` as JSON values, arrays, bytes and images, or a `FieldError`."""
        try:
            return self._container(value, 0)
        except _Refusal as refusal:
            parts = refusal.path[::-1]
            where = path + "".join(parts[:12]) + ("..." if len(parts) > 12 else "")
            raise FieldError(f"{where.lstrip('.')} {refusal.reason}") from None

    def _container(self, value: Any, depth: int) -> Any:
        known = self._seen.get(id(value))
        if known is not None and depth <= known[3]:
            result = known[1]
            self._size += known[2]
        else:
            if depth > MAX_DEPTH:
                raise _Refusal(f"is nested over {MAX_DEPTH} deep, or contains itself. Flatten it.")
            before = self._size
            if type(value) is dict:
                result = self._dict(value, depth + 1)
            elif type(value) is list:
                result = self._list(value, depth + 1)
            else:
                result = self._object(value, depth)
            self._seen[id(value)] = (value, result, self._size - before, depth)
        if self._size > MAX_BYTES:
            raise _Refusal(too_large("takes the episode"))
        return result

    def _dict(self, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
        result = value.copy()
        before, size = self._size, 2 * len(value)
        for key, item in value.items():
            if type(key) is not str and type(key) is not int:
                self._size = before
                return self._dict({_dict_key(key): item for key, item in value.items()}, depth)
            kind = type(item)
            if kind is str and (len(item) < _SET_ASIDE_FROM or not item.startswith("data:")):
                size += len(item)
            elif kind not in _SMALL:
                try:
                    result[key] = self._container(item, depth)
                except _Refusal as refusal:
                    refusal.path.append(f".{key}")
                    raise
        self._size += size
        return result

    def _list(self, value: list[Any], depth: int) -> list[Any]:
        self._size += len(value)
        if self._size > MAX_BYTES or _SMALL.issuperset(map(type, value)):
            return value
        result = []
        for index, item in enumerate(value):
            if type(item) is str and len(item) < _SET_ASIDE_FROM:
                self._size += len(item)
            elif type(item) not in _SMALL:
                try:
                    item = self._container(item, depth)
                except _Refusal as refusal:
                    refusal.path.append(f"[{index}]")
                    raise
            result.append(item)
        return result

    def _object(self, value: Any, depth: int) -> Any:
        if type(value) in _SMALL:
            return value
        if isinstance(value, enum.Enum):
            return self._container(value.value, depth + 1)
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in _ARRAY_KINDS:
                raise _Refusal(f"is an array of dtype {value.dtype}. Convert it with .tolist().")
            if np.ma.is_masked(value):
                warn(
                    "A masked array is stored without its mask, so its hidden values show. "
                    "Convert it with .filled() or .tolist().",
                    DataWarning,
                )
            self._size += value.nbytes
            return np.asarray(value)
        if isinstance(value, str):
            text = str.__str__(value)
            return self._bulk(text, len(text), text.startswith("data:"))
        if isinstance(value, bytes | bytearray | memoryview):
            data = bytes(value)
            return self._bulk(data, len(data), True)
        if is_image(value):
            return self._image(value)
        if isinstance(value, np.bool_):
            return bool(value)
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            return int(value)
        if isinstance(value, float | np.floating):
            return float(value)
        if isinstance(value, Mapping):
            return self._dict(dict(value), depth + 1)
        if isinstance(value, list | tuple):
            return self._list(list(value), depth + 1)
        if (fields := model_fields(value)) is not None:
            outer, self._in_model = self._in_model, True
            result = self._dict(fields, depth + 1)
            self._in_model = outer
            return result
        if hasattr(value, "__dlpack__"):
            return self._object(to_numpy(value), depth)
        if self._in_model and isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if self._in_model and isinstance(value, uuid.UUID | decimal.Decimal | pathlib.PurePath):
            return str(value)
        raise _Refusal(
            f"is of type {type(value).__name__}, which cannot be stored. Convert it to text, "
            "bytes, a number, a list, a dict or an array, or leave it out."
        )

    def _bulk(self, value: Any, size: int, is_media: bool) -> Any:
        if self._set_aside and is_media and _SET_ASIDE_FROM <= size <= MAX_BYTES:
            return self._set_aside(value)
        self._size += size
        return value

    def _image(self, image: Any) -> Any:
        size = image.width * image.height * len(image.getbands())
        try:
            if size <= MAX_BYTES:
                image.load()
        except (OSError, ValueError, AssertionError, AttributeError) as error:
            raise _Refusal(
                f"is an image that cannot be read ({error}). Call .load() before its file closes."
            ) from None
        return self._bulk(image, size, True)


def too_large(subject: str) -> str:
    return (
        f"{subject} past the limit of {MAX_BYTES >> 20} MiB before compression. "
        "Split the episode, or keep large files elsewhere and store their paths."
    )


def model_fields(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or a Pydantic model, or None for anything else."""
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        dumped = value.model_dump()
        return dumped if isinstance(dumped, dict) else None
    return None


def check_tokens(step: dict[str, Any], path: str) -> None:
    """Refuse a turn whose `token_ids`, `logprobs` and `loss_mask` do not line up."""
    token_ids = step["token_ids"]
    if not _is_vector(token_ids, {int}, "iu"):
        raise FieldError(f"{path}.token_ids must be a flat list or array of whole numbers.")
    for name, kinds in (("logprobs", {float, int, type(None)}), ("loss_mask", {int, bool, float})):
        values = step.get(name)
        if values is None:
            continue
        if not _is_vector(values, kinds, "biuf"):
            raise FieldError(f"{path}.{name} must be a flat list or array of numbers.")
        if len(values) != len(token_ids):
            raise FieldError(
                f"{path}.{name} has {len(values)} values, but token_ids has {len(token_ids)}. "
                "Give one for every token of the prompt and the reply, with 0 for the prompt's."
            )


def _is_vector(values: Any, item_types: set[Any], dtype_kinds: str) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim == 1 and (values.dtype.kind in dtype_kinds or not len(values))
    return isinstance(values, list) and item_types.issuperset(map(type, values))


def is_image(value: Any) -> bool:
    """Whether it is a PIL image, without importing Pillow."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def image_content(image: Any) -> list[Any]:
    """A PIL image's mode, size and pixels, and any palette's mode and colours."""
    pixels = image.tobytes()  # which loads a file's image, and with it the palette
    palette = image.palette and [image.palette.mode, bytes(image.getpalette(image.palette.mode))]
    return [image.mode, image.size, pixels, palette]


def _dict_key(key: Any) -> str | int:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return int(key)
    raise _Refusal(f"has a key of type {type(key).__name__}. Use text or whole numbers as keys.")


def same(left: Any, right: Any) -> bool:
    """Whether two plain values are equal, with arrays compared whole and NaN equal to NaN."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return (
            isinstance(left, np.ndarray)
            and isinstance(right, np.ndarray)
            and left.dtype == right.dtype
            and np.array_equal(left, right, equal_nan=left.dtype.kind in "fc")
        )
    if is_image(left) and is_image(right):
        return image_content(left) == image_content(right)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, bool) != isinstance(right, bool):
        return False
    return bool(left == right or (left != left and right != right))
