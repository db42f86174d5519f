"""Checking tensors where they lie, and fetching what the host needs of them in one transfer.

On a device, a leaf's values are rows of integers with their bits. Those compare as bytes do,
carry no gradient, and suit every indexing operation of torch.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from relive._tensors import Array, is_tensor, to_device
from relive.steps.values.fields import Leaf

Tensor = Any

_WORDS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


@cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Formats that NumPy lacks become float32, as in `to_numpy`."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(np.float32 if "bfloat" in name or "float8" in name else name)


@cache
def word_of(dtype: np.dtype[Any]) -> Any:
    """The integers of torch that are as wide as a number of `dtype`, or each part of one."""
    return getattr(sys.modules["torch"], _WORDS[dtype.itemsize // (2 if dtype.kind == "c" else 1)])


def lies_on(value: Any, device: Any) -> bool:
    """Whether `value` is a plain tensor there. All others go the way of arrays."""
    return is_tensor(value) and value.device == device and not value.is_sparse


def without_values(value: Any) -> Any:
    """For a tensor, an array of zeros with its shape and dtype."""
    if not is_tensor(value):
        return value
    return np.broadcast_to(np.zeros((), _numpy_dtype(value.dtype)), value.shape)


def download(values: Sequence[Any], device: Any) -> list[Any]:
    """`values`, with arrays in place of the tensors on `device`, which cross over together."""
    torch, found = sys.modules["torch"], list(values)
    chosen = [i for i, value in enumerate(values) if lies_on(value, device)]
    if not chosen:
        return found
    joined = torch.cat([_bytes_of(values[i]) for i in chosen])
    # The meta device has shapes and no values.
    data = np.zeros(len(joined), np.uint8) if joined.is_meta else joined.cpu().numpy()
    start = 0
    for i in chosen:
        found[i] = np.ndarray(values[i].shape, _numpy_dtype(values[i].dtype), data, start)
        start += found[i].nbytes
    return found


def _bytes_of(value: Tensor) -> Tensor:
    torch = sys.modules["torch"]
    if value.stride() != (1,) or value.is_complex():
        value = value.reshape(-1).clone(memory_format=torch.contiguous_format)
    if value.dtype is not (widened := torch_dtype(_numpy_dtype(value.dtype))):
        value = value.to(widened)
    return value.view(torch.uint8)


class SplitValues:
    """The values of one call, by position, of which the `resident` ones are to stay on a device.

    `words` has a row for each step of each of those. Use them only after `fetch`, which refuses
    a cast that lost something.
    """

    def __init__(
        self,
        values: Mapping[int, Any],
        leading: tuple[int, ...],
        resident: Mapping[int, Leaf],
        device: Any,
    ) -> None:
        self._leading, self._device = leading, device
        self._others = {p: value for p, value in values.items() if p not in resident}
        self._casts: list[tuple[Leaf, Tensor, Tensor]] = []
        self.words = {
            p: self._words(leaf, values[p]) for p, leaf in resident.items() if p in values
        }

    def _words(self, leaf: Leaf, value: Any) -> Tensor:
        dtype, word = torch_dtype(leaf.dtype), word_of(leaf.dtype)
        is_there = lies_on(value, self._device)
        if is_there and value.shape != self._leading + leaf.shape:
            # That is enough for `cast` to say what is wrong.
            value, is_there = without_values(value), False
        if is_there and value.dtype is not dtype and _casts_alike(value.dtype, leaf.dtype):
            given, value = value.detach(), value.detach().to(dtype)
            if not np.can_cast(_numpy_dtype(given.dtype), leaf.dtype):
                self._casts.append((leaf, given, _lost(given, value).any()))
        elif not is_there or value.dtype is not dtype:
            value = to_device(leaf.cast(value, self._leading), self._device)
        if leaf.dtype.kind == "c":
            value = sys.modules["torch"].view_as_real(value.resolve_conj())
        shape = math.prod(self._leading), leaf.nbytes // word.itemsize
        return (value if value.shape == shape else value.reshape(shape)).resolve_neg().view(word)

    def fetch(self, *also: Any) -> tuple[dict[int, Any], list[Any]]:
        """On the host: the values that are not resident, and `also`."""
        losses = [lost for _, _, lost in self._casts]
        found = download([*self._others.values(), *losses, *also], self._device)
        others, found = dict(zip(self._others, found, strict=False)), found[len(self._others) :]
        for (leaf, given, _), lost in zip(self._casts, found, strict=False):
            if lost:
                leaf.cast(given, self._leading)  # It raises, and names the value.
        return others, found[len(losses) :]


def _casts_alike(given: Any, dtype: np.dtype[Any]) -> bool:
    """Whether torch can check this cast, and rounds as NumPy does."""
    codes = _numpy_dtype(given).char + dtype.char
    return all(code in "?Bbhilqefd" for code in codes) and codes != "de"


def _lost(given: Tensor, cast: Tensor) -> Tensor:
    """Where a cast has done more than round a float. See `casts.exactly`."""
    torch = sys.modules["torch"]
    if given.is_floating_point() and given.dtype.itemsize < 4:
        given = given.float()
    if cast.is_floating_point():
        return cast.isinf() & ~given.isinf()
    lost = (cast.to(given.dtype) != given) | ((cast < 0) != (given < 0))
    if given.is_floating_point() and cast.dtype is not torch.bool:
        lost |= given >= float(torch.iinfo(cast.dtype).max + 1)
    return lost


def from_words(words: Tensor, leaf: Leaf, leading: tuple[int, ...]) -> Tensor:
    values, shape = words.view(torch_dtype(leaf.dtype)), leading + leaf.shape
    return values if values.shape == shape else values.view(shape)


def bytes_on_host(words: Tensor) -> Array:
    """A row of bytes for each row of `words`."""
    return words.cpu().numpy().view(np.uint8)  # type: ignore[no-any-return]
