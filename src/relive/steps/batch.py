"""`Batch`: what every read of a step buffer returns."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from relive._extras import require
from relive._tensors import is_tensor, to_device, to_numpy, torch_device
from relive._trees import leaves, tree_map
from relive.errors import ArgumentError
from relive.steps.values.fields import dotted

ATTRIBUTES = ("ids", "weights", "discount", "mask", "first", "last")


class Batch(MutableMapping[str, Any]):
    """A mapping from field names to arrays that the caller owns.

    What the library adds is an attribute, so that it never hides a field:

    - `ids`: each step's id, or -1 for padding.
    - `weights`: each draw's importance weight. A sequence is one draw.
    - `discount`: what to multiply the value of `next_obs` by. It is shaped like `reward`.
    - `mask`: False for padding.
    - `first`, `last`: whether the step begins or ends an episode, cuts included.
    """

    __slots__ = ("_fields", "_n_step", "discount", "first", "ids", "last", "mask", "weights")

    def __init__(
        self,
        fields: Mapping[str, Any] | None = None,
        ids: Any = None,
        weights: Any = None,
        discount: Any = None,
        mask: Any = None,
        first: Any = None,
        last: Any = None,
    ) -> None:
        self._fields = {} if fields is None else {**fields}
        self.ids = ids
        self.weights = weights
        self.discount = discount
        self.mask = mask
        self.first = first
        self.last = last
        self._n_step = False  # Whether `reward` is a sum, which hindsight cannot relabel.

    @property
    def size(self) -> int:
        """The length of the leading axis. `len` counts the fields, as for any mapping."""
        leading = self.ids
        if leading is None:
            leading = next((array for _, array in leaves(self._fields)), ())
        return len(leading) if np.ndim(leading) else 1

    def __getitem__(self, key: Any) -> Any:
        """A field by its name, or a batch of the rows that any NumPy index picks."""
        if isinstance(key, str):
            return self._fields[key]
        if isinstance(key, tuple) and any(part is Ellipsis for part in key):
            raise ArgumentError("Index a batch by its leading axes, without '...'.")
        picked = self._map(lambda array: array[key], weights=False)
        if self.weights is not None:
            picked.weights = self._weights_of(key)
        return picked

    def _weights_of(self, key: Any) -> Any:
        if self.ids is None or self.weights.ndim == self.ids.ndim:
            return self.weights[key]
        # Sequences have one weight each, unless the index takes them apart into steps.
        rows, *times = key if isinstance(key, tuple) else (key,)
        if all(isinstance(time, slice) for time in times) and np.ndim(rows) < 2:
            return self.weights[rows]
        return (self.weights[..., None] * (self.ids == self.ids))[key]

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"A field's name must be a string, not {name!r}.")
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __eq__(self, other: object) -> bool:
        """Whether the fields hold the same values, counting NaN as equal to NaN."""
        if not isinstance(other, Mapping):
            return NotImplemented
        ours, theirs = dict(leaves(self)), dict(leaves(other))
        return ours.keys() == theirs.keys() and all(
            np.array_equal(to_numpy(array), to_numpy(theirs[path]), equal_nan=True)
            for path, array in ours.items()
        )

    def __repr__(self) -> str:
        described = [
            f"{dotted(path)}: {getattr(array, 'dtype', type(array).__name__)}"
            f"{list(getattr(array, 'shape', ()))}"
            for path, array in leaves(self._fields)
        ]
        return f"Batch({', '.join(described)})"

    def __copy__(self) -> "Batch":
        return self._map(lambda array: array)

    def _map(self, function: Callable[[Any], Any], *, weights: bool = True) -> "Batch":
        attributes = {
            name: function(value)
            for name in ATTRIBUTES
            if (value := getattr(self, name)) is not None and (weights or name != "weights")
        }
        batch = Batch(tree_map(function, self._fields), **attributes)
        batch._n_step = self._n_step
        return batch

    def to(self, device: Any) -> "Batch":
        """The batch as torch tensors on `device`. On the CPU they share this batch's memory."""
        device = torch_device(device)
        return self._map(lambda array: to_device(array, device))

    def jax(self) -> "Batch":
        """The batch as JAX arrays, and a pytree. `ids` stays in NumPy, which keeps all 64 bits."""
        jax = require("jax", "jax")
        _register_pytree(jax)

        def convert(value: Any) -> Any:
            array = to_numpy(value)
            result = jax.numpy.asarray(array)
            if array.dtype.kind in "iu" and not np.array_equal(result, array):
                raise ArgumentError(
                    "This batch has integers that do not fit in JAX's 32 bits. "
                    "Enable jax_enable_x64, or leave that field out with fields=[...]."
                )
            return result

        batch = self.__copy__()
        batch.ids = None
        batch = batch._map(convert)
        batch.ids = None if self.ids is None else to_numpy(self.ids)
        return batch

    @staticmethod
    def concat(batches: Iterable["Batch"]) -> "Batch":
        """Join batches with the same fields along their leading axis."""
        batches = list(batches)
        if not batches or not all(isinstance(batch, Batch) for batch in batches):
            raise ArgumentError("concat needs a list of one or more Batch objects.")
        shapes = [
            {dotted(path): tuple(np.shape(array))[1:] for path, array in leaves(batch)}
            for batch in batches
        ]
        for other in shapes[1:]:
            if other != shapes[0]:
                raise ArgumentError(
                    f"concat needs the same fields and shapes, not {shapes[0]} and {other}."
                )
        parts = {name: [getattr(batch, name) for batch in batches] for name in ATTRIBUTES}
        attributes = {
            name: _join(*arrays)
            for name, arrays in parts.items()
            if all(array is not None for array in arrays)
        }
        joined = Batch(tree_map(_join, *(batch._fields for batch in batches)), **attributes)
        joined._n_step = any(batch._n_step for batch in batches)
        return joined


def _join(*arrays: Any) -> Any:
    for array in arrays:
        if is_tensor(array):
            return sys.modules["torch"].cat([to_device(a, array.device) for a in arrays])
    if isinstance(arrays[0], np.ndarray) or "jax" not in type(arrays[0]).__module__:
        return np.concatenate(arrays)
    return sys.modules["jax"].numpy.concatenate(arrays)


_pytrees: set[type] = set()


def _register_pytree(jax: Any) -> None:
    if Batch not in _pytrees:
        _pytrees.add(Batch)
        jax.tree_util.register_pytree_node(
            Batch,
            lambda batch: ((batch._fields, *(getattr(batch, name) for name in ATTRIBUTES)), None),
            lambda _, children: Batch(*children),
        )
