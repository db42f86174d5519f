"""`Batch`: what every read of a step buffer returns."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from relive._extras import require
from relive._tensors import is_tensor, to_device, to_numpy, torch_device
from relive._trees import by_name, leaves, part, tree_map
from relive.errors import ArgumentError

if TYPE_CHECKING:
    import torch

ATTRIBUTES = ("ids", "weights", "discount", "mask", "first", "last")


class Batch(MutableMapping[str, Any]):
    """A mapping from field names to arrays that the caller owns.

    The arrays are NumPy's, or torch's or JAX's after `to` or `jax`. Text is always a NumPy array
    of objects. What the library adds is an attribute, so that it never hides a field. Small arrays
    are views of one block, so copy one that you keep long after the rest.

    Attributes:
        ids: Each step's id, or -1 for padding.
        weights: Each draw's importance weight. A sequence is one draw.
        discount: What to multiply the value of `next_obs` by. It is shaped like `reward`.
        mask: False for padding.
        first: Whether the step begins an episode.
        last: Whether it ends one, if only as a cut.
    """

    __slots__ = ("_fields", "_masks", "_n_step", *ATTRIBUTES)

    def __init__(
        self,
        fields: Mapping[str, Any] | None = None,
        ids: Any = None,
        weights: Any = None,
        discount: Any = None,
        mask: Any = None,
        first: Any = None,
        last: Any = None,
        masks: Mapping[str, Any] | None = None,
    ) -> None:
        self._fields = {} if fields is None else {**fields}
        self.ids = ids
        self.weights = weights
        self.discount = discount
        self.mask = mask
        self.first = first
        self.last = last
        self._masks = {} if masks is None else {**masks}
        self._n_step = False  # Whether `reward` is a sum, which hindsight cannot relabel.

    @property
    def masks(self) -> dict[str, Any]:
        """For each name in the read's `offsets`, bools that are False where there is padding."""
        if not hasattr(self, "_masks"):  # Plain draws leave it out, and so do older pickles.
            self._masks = {}
        return self._masks

    @property
    def size(self) -> int:
        """The length of the leading axis. `len` counts the fields, as for any mapping."""
        leading = self.ids
        if leading is None:
            leading = next((array for _, array in leaves(self._fields)), ())
        return len(leading) if np.ndim(leading) else 1

    @overload
    def __getitem__(self, key: str) -> Any: ...
    @overload
    def __getitem__(self, key: ArrayLike | slice | tuple[Any, ...]) -> "Batch": ...
    def __getitem__(self, key: Any) -> Any:
        """A field by its name, a part of one as in "obs.state", or a batch of some rows.

        Any NumPy index of the leading axes picks rows, from the fields and attributes alike.
        """
        if isinstance(key, str):
            if key not in self._fields and (found := part(self._fields, key)) is not None:
                return found
            return self._fields[key]
        if isinstance(key, tuple) and any(index is Ellipsis for index in key):
            raise ArgumentError("Index a batch by its leading axes, without '...'.")
        picked = self._map(lambda array: _pick(array, key), weights=False)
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
        """Add or replace a whole field. Change a part through its dict: `batch["obs"]["state"]`."""
        if not isinstance(name, str):
            raise ArgumentError(f"A field's name must be a string, not {name!r}.")
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fields[name]

    def pop(self, name: str, /, *default: Any) -> Any:
        """Remove a whole field and return it, or return `default` if there is none."""
        return self._fields.pop(name, *default)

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
        return ours.keys() == theirs.keys() and all(_equal(ours[p], theirs[p]) for p in ours)

    def __repr__(self) -> str:
        described = [
            f"{name}: {getattr(array, 'dtype', type(array).__name__)}"
            f"{list(getattr(array, 'shape', ()))}"
            for name, array in by_name(self._fields).items()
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
        masks = tree_map(function, self.masks)
        batch = Batch(tree_map(function, self._fields), **attributes, masks=masks)
        batch._n_step = self._n_step
        return batch

    def to(self, device: "str | int | torch.device") -> "Batch":
        """The batch as torch tensors on `device`, with its attributes. Text stays as it is.

        On the CPU the tensors share this batch's memory.

        Raises:
            ArgumentError: torch cannot use this device here.
            MissingExtra: torch is not installed.
        """
        device = torch_device(device)
        return self._map(lambda array: array if _is_text(array) else to_device(array, device))

    def jax(self) -> "Batch":
        """The batch as JAX arrays, and a pytree.

        `ids` stays in NumPy, which keeps all 64 bits. So does text, which a jitted function
        cannot take: `pop` it first.

        Raises:
            ArgumentError: An integer does not fit in 32 bits, and `jax_enable_x64` is off.
            MissingExtra: JAX is not installed.
        """
        jax = require("jax", "jax")
        _register_pytree(jax)

        def convert(value: Any) -> Any:
            if _is_text(value):
                return value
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
        """Join batches along their leading axis, as for a mix of offline and online steps.

        If any holds tensors, so does the result, on the device of the first that does. An
        attribute is kept if every batch has it.

        Raises:
            ArgumentError: The batches differ in their fields, their shapes or their `masks`.
        """
        batches = list(batches)
        if not batches or not all(isinstance(batch, Batch) for batch in batches):
            raise ArgumentError("concat needs a list of one or more Batch objects.")
        for what, trees in ("fields", batches), ("masks", [batch.masks for batch in batches]):
            ours, *others = (
                {name: tuple(np.shape(array))[1:] for name, array in by_name(tree).items()}
                for tree in trees
            )
            for other in others:
                if other != ours:
                    raise ArgumentError(
                        f"concat needs the same {what} and shapes, not {ours} and {other}."
                    )
        parts = {name: [getattr(batch, name) for batch in batches] for name in ATTRIBUTES}
        attributes = {
            name: _join(*arrays)
            for name, arrays in parts.items()
            if all(array is not None for array in arrays)
        }
        fields = tree_map(_join, *(batch._fields for batch in batches))
        masks = tree_map(_join, *(batch.masks for batch in batches))
        joined = Batch(fields, **attributes, masks=masks)
        joined._n_step = any(batch._n_step for batch in batches)
        return joined


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU")


def _pick(array: Any, key: Any) -> Any:
    if _is_text(array):  # It is on the host, wherever the index is.
        key = tree_map(lambda index: to_numpy(index) if is_tensor(index) else index, key)
    return array[key]


def _equal(one: Any, other: Any) -> bool:
    one, other = to_numpy(one), to_numpy(other)
    return np.array_equal(one, other, equal_nan=not (_is_text(one) or _is_text(other)))


def _join(*arrays: Any) -> Any:
    for array in arrays:
        if is_tensor(array):
            return sys.modules["torch"].cat([to_device(a, array.device) for a in arrays])
    if isinstance(arrays[0], np.ndarray) or "jax" not in type(arrays[0]).__module__:
        return np.concatenate(arrays)
    return sys.modules["jax"].numpy.concatenate(arrays)


_pytrees: set[type] = set()


def _register_pytree(jax: Any) -> None:
    def children(batch: Batch) -> tuple[Any, None]:
        return (batch._fields, *(getattr(batch, name) for name in ATTRIBUTES), batch.masks), None

    if Batch not in _pytrees:
        _pytrees.add(Batch)
        jax.tree_util.register_pytree_node(Batch, children, lambda _, parts: Batch(*parts))
