"""Checking a write's values and joining them into the one block that the kernels take."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from relive.steps.values import encoding
from relive.steps.values.fields import Leaf
from relive.steps.values.layout import Layout

_join = b"".join
_ndarray = np.ndarray
_BOOLS = [bool, np.bool_]
_INTEGERS = [bool, int, np.int64, np.int32, np.uint8]
_FLOATS = [*_INTEGERS, float, np.float64, np.float32]

Convert = Callable[[Any], Any]


def stored_form(leaf: Leaf, leading: tuple[int, ...], value: Any) -> Any:
    """A checked value as a contiguous buffer, with its frames one after another."""
    array = leaf.cast(value, leading)
    if leaf.stack_axis:
        array = np.moveaxis(array, len(leading) + leaf.stack_axis, len(leading))
    return array if array.flags.c_contiguous else array.copy()


def _scalar_packers(leaf: Leaf) -> dict[type, Convert]:
    """For each type of scalar that `struct` casts as strictly as `Leaf.cast`, a faster way."""
    if leaf.shape or leaf.dtype.char not in "?bBhHiIlLqQfd":
        return {}
    code = {"l": "q", "L": "Q"}.get(leaf.dtype.char) if leaf.nbytes == 8 else None
    kinds = {"b": _BOOLS, "f": _FLOATS}.get(leaf.dtype.kind, _INTEGERS)
    return dict.fromkeys(kinds, struct.Struct(f"<{code or leaf.dtype.char}").pack)


class Packer:
    """Packs writes for one layout. An array that is already right is copied once, and no more."""

    def __init__(self, layout: Layout) -> None:
        self.schema = layout.schema
        self.positions = list(layout.places)
        self.layout, self.encodes = layout, layout.encoded
        self._flat = self.schema.is_flat
        self._recipes: dict[tuple[int, ...], list[tuple[Any, ...]]] = {}

    def pack(self, values: Mapping[Any, Any], leading: tuple[int, ...]) -> bytes:
        recipe = self._recipes.get(leading) or self._recipe(leading)
        given = values if self._flat else self.schema.flatten(values)
        if len(given) == len(recipe) and not self.encodes:
            try:
                parts = []
                for key, dtype, shape, scalars, convert in recipe:
                    value = given[key]
                    if type(value) is not _ndarray:
                        value = scalars.get(type(value), convert)(value)
                    elif value.dtype is not dtype or value.shape != shape:
                        value = convert(value)
                    parts.append(value)
                return _join(parts)
            except (KeyError, TypeError, OverflowError, struct.error):
                pass  # A wrong name, a strided array or a lossy scalar: look again with care.
        return self._pack_slowly(values, leading)

    def _pack_slowly(self, values: Mapping[str, Any], leading: tuple[int, ...]) -> bytes:
        found = self.schema.with_defaults(self.schema.flatten(values), leading)
        return self.join({position: found[position] for position in self.positions}, leading)

    def join(self, values: Mapping[int, Any], leading: tuple[int, ...]) -> bytes:
        """The block of just these leaves, by their positions, in this order."""
        parts = dict(values)
        for position, value in values.items():
            if not (leaf := self.schema.leaves[position]).encoded:
                parts[position] = stored_form(leaf, leading, value)
        return encoding.join(self.layout, parts, leading) if self.encodes else _join(parts.values())

    def _recipe(self, leading: tuple[int, ...]) -> list[tuple[Any, ...]]:
        recipe = []
        for position in self.positions:
            leaf = self.schema.leaves[position]
            ready = None if leaf.stack_axis else leading + leaf.shape
            scalars = {} if leading else _scalar_packers(leaf)
            key = leaf.path[0] if self._flat else position
            recipe.append((key, leaf.dtype, ready, scalars, partial(stored_form, leaf, leading)))
        if len(self._recipes) > 256:
            self._recipes.clear()
        self._recipes[leading] = recipe
        return recipe
