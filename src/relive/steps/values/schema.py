"""The fields of a buffer: their nesting, their arrays, and the names that mean something."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from relive import _trees
from relive._tensors import Array, is_tensor
from relive._trees import KeyPath, dotted
from relive.errors import FieldError
from relive.steps.values import casts
from relive.steps.values.fields import Field, Leaf
from relive.steps.values.tensors import without_values


class Schema:
    """Leaves in a fixed order. `tree` nests their positions as the fields are nested."""

    def __init__(self, leaves: Iterable[Leaf] = ()) -> None:
        self.leaves = tuple(leaves)
        self.tree: dict[str, Any] = _trees.nest(
            (leaf.path, i) for i, leaf in enumerate(self.leaves)
        )
        self.paired = paired_names(self.tree)
        self.reward = self.position("reward")
        self.is_flat = all(len(leaf.path) == 1 for leaf in self.leaves)

    @staticmethod
    def infer(
        values: Mapping[str, Any],
        leading_axes: int = 0,
        overrides: Mapping[str, Field] | None = None,
    ) -> "Schema":
        """The schema that a first write fixes. `overrides` is keyed by dotted names."""
        if not values:
            raise FieldError("A write needs at least one field, as in add(obs=obs).")
        given = _trees.leaves(values, strict=True)
        leaves = {path: _first_leaf(path, value, leading_axes) for path, value in given}
        paired = paired_names(values)
        for name, field in sorted((overrides or {}).items(), key=lambda item: len(item[0])):
            named = [path for path in leaves if f"{dotted(path)}.".startswith(f"{name}.")]
            if not named:
                raise FieldError(
                    f"fields= names '{name}', but the write has only {_listed(leaves.values())}."
                )
            for path in named:
                kept = twin(path) if str(path[0]).removeprefix("next_") in paired else path
                leaves[kept] = leaves.get(kept, leaves[path]).overridden(field)
        for name in paired:
            _match_twins(leaves, name)
        schema = Schema(leaves.values())
        schema.check_flags()
        return schema

    def check_flags(self) -> None:
        for name in self.flag_names:
            position = self.position(name)
            leaf = None if position is None else self.leaves[position]
            if leaf is None or leaf.nbytes != leaf.dtype.itemsize or leaf.dtype.kind in "cO":
                raise FieldError(
                    f"'{name}' ends an episode, so it must be one bool for each step. Write many "
                    "steps with extend or add_vector, or give this field another name."
                )

    def refuse_nan_flags(self, values: Mapping[str, Any], written: Array | None = None) -> None:
        """Check a write whose shapes are right. Only the steps marked in `written` count."""
        for name in self.float_flags:
            flags = values.get(name, 0.0)
            if type(flags) is float and not math.isnan(flags):
                continue
            unknown = np.isnan(casts.numeric(name, flags))
            if np.count_nonzero(unknown if written is None else unknown[written]):
                raise nan_flag(name)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The position of each leaf of an x, with that of its twin in next_x."""
        by_path = {leaf.path: position for position, leaf in enumerate(self.leaves)}
        following = self.positions(f"next_{name}" for name in self.paired)
        return [(by_path[twin(self.leaves[position].path)], position) for position in following]

    @cached_property
    def float_flags(self) -> list[str]:
        floats = [leaf.name for leaf in self.leaves if leaf.dtype.kind == "f"]
        return [name for name in self.flag_names if name in floats]

    @property
    def flag_names(self) -> list[str]:
        return flag_names(self.tree)

    def position(self, name: str) -> int | None:
        """Where the field is among the leaves, if it is a single array."""
        node = self.tree.get(name)
        return node if isinstance(node, int) else None

    def positions(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [i for i, leaf in enumerate(self.leaves) if leaf.path[0] in wanted]

    def flatten(self, values: Mapping[str, Any], *, partial: bool = False) -> dict[int, Any]:
        """The value given for each leaf, by position. Only a leaf with a default may be absent.

        With `partial`, any field and any key of a dict may be absent, and names may be dotted.
        """
        if self.is_flat and type(values) is dict and values.keys() == self.tree.keys():
            return {position: values[name] for name, position in self.tree.items()}
        found: dict[int, Any] = {}
        if partial:
            values = dict(values.items())
            for name in [name for name in values if name not in self.tree]:
                if path := isinstance(name, str) and _trees.path_to(self.tree, name):
                    node = _trees.part(self.tree, name)
                    self._collect(node, values.pop(name), tuple(path), found, partial)
        self._collect(self.tree, values, (), found, partial)
        return found

    def _collect(
        self, node: Any, value: Any, path: KeyPath, found: dict[int, Any], partial: bool
    ) -> None:
        if isinstance(node, int):
            if node in found:
                raise FieldError(f"'{dotted(path)}' is given twice. Leave one of them out.")
            found[node] = value
            return
        if isinstance(node, tuple):
            if not isinstance(value, tuple) or len(value) != len(node):
                raise FieldError(f"'{dotted(path)}' must be a tuple of {len(node)} values.")
            node, value = dict(enumerate(node)), dict(enumerate(value))
        elif not isinstance(value, Mapping):
            raise FieldError(f"'{dotted(path)}' must be a dict with the keys {list(node)}.")
        elif type(value) is not dict:
            value = dict(value.items())  # A TensorDict would iterate over its leading axis.
        for key in value:
            if key not in node:
                raise FieldError(
                    f"'{dotted((*path, key))}' is not among the fields {_listed(self.leaves)}. "
                    "Leave it out, or add it first with add_field."
                )
        for key, child in node.items():
            if key in value:
                self._collect(child, value[key], (*path, key), found, partial)
            elif not partial and (path or self.leaves[self.positions([key])[0]].default is None):
                raise FieldError(
                    f"'{dotted((*path, key))}' is missing. Every write needs all of "
                    f"{_listed(self.leaves)}."
                )

    def with_defaults(self, found: dict[int, Any], leading: tuple[int, ...]) -> dict[int, Any]:
        """What `flatten` found in a write, and the default of each leaf that it lacks."""
        for position, leaf in enumerate(self.leaves if len(found) < len(self.leaves) else ()):
            if position not in found:
                found[position] = np.broadcast_to(leaf.default_value, leading + leaf.shape)
        return found

    def nest(
        self, arrays: Sequence[Any] | Mapping[int, Any], names: Iterable[str]
    ) -> dict[str, Any]:
        """The fields `names`, from an array for each of their leaves."""
        return {name: _trees.tree_map(arrays.__getitem__, self.tree[name]) for name in names}

    def with_field(self, name: str, default: Any) -> "Schema":
        """This schema and one more field, which writes may leave out."""
        added = Schema.infer({name: default})
        if name in self.tree:
            raise FieldError(f"'{name}' is a field already. Change its values with update.")
        casts_of = zip(added.leaves, added.flatten({name: default}).values(), strict=True)
        leaves = [leaf.with_default(value) for leaf, value in casts_of]
        schema = Schema([*self.leaves, *leaves])
        if (schema.paired, schema.flag_names) != (self.paired, self.flag_names):
            raise FieldError(
                f"A field named '{name}' would decide where episodes end, so it must be in the "
                "first write. Choose another name."
            )
        return schema


def leading_shape(values: Mapping[str, Any], axes: int) -> tuple[int, ...]:
    """The leading axes of a write of many steps, going by its first array."""
    first = next(iter(values.values()), None)
    if type(first) is np.ndarray and first.ndim >= axes:
        return first.shape[:axes]  # type: ignore[no-any-return]
    if is_tensor(first) and len(shape := first.shape) >= axes:  # type: ignore[union-attr]
        return tuple(shape)[:axes]
    for path, value in _trees.leaves(values, strict=True):
        shape = casts.as_array(dotted(path), without_values(value)).shape
        if len(shape) < axes and shape != (0,):
            raise _no_leading_axes(path, shape, axes)
        return (*shape, 0)[:axes]
    raise FieldError("A write needs at least one field, as in extend(obs=observations).")


def flag_names(present: Container[str]) -> list[str]:
    """The fields that end episodes. `done` counts only where `terminated` is absent."""
    names = ["terminated" if "terminated" in present else "done", "truncated"]
    return [name for name in names if name in present]


def paired_names(names: Iterable[str]) -> list[str]:
    """Each x that has a next_x. Of x, next_x and next_next_x, only the first two pair up."""
    present, paired = set(names), list[str]()
    for name in sorted(present, key=lambda name: (len(name), name)):
        if f"next_{name}" in present and name.removeprefix("next_") not in paired:
            paired.append(name)
    return paired


def twin(path: KeyPath) -> KeyPath:
    """The path in x of a path in next_x."""
    return (str(path[0]).removeprefix("next_"), *path[1:])


def _first_leaf(path: KeyPath, value: Any, leading_axes: int) -> Leaf:
    array = casts.as_array(dotted(path), without_values(value))
    if array.ndim < leading_axes:
        raise _no_leading_axes(path, array.shape, leading_axes)
    dtype = np.dtype(np.float32) if path[0] == "reward" else casts.natural_dtype(value, array)
    return Leaf(path, array.shape[leading_axes:], dtype)


def nan_flag(name: str) -> FieldError:
    return FieldError(
        f"'{name}' is NaN, so it does not say whether the episode ends there. "
        "Give it as bools, or as 0 and 1."
    )


def _no_leading_axes(path: KeyPath, shape: tuple[int, ...], axes: int) -> FieldError:
    if axes > 1:
        return FieldError(
            f"'{dotted(path)}' has the shape {shape}, but this call needs two leading axes: "
            "time, and then environments."
        )
    return FieldError(
        f"'{dotted(path)}' is a single value, but this call needs one for each step or "
        "environment. Give it a leading axis, or write one step with add."
    )


def _match_twins(leaves: dict[KeyPath, Leaf], name: str) -> None:
    """Give each leaf of next_x the settings of its leaf in x."""
    following = [path for path in leaves if path[0] == f"next_{name}"]
    if {twin(path) for path in following} != {path for path in leaves if path[0] == name}:
        raise FieldError(
            f"'next_{name}' must be nested like '{name}', since it is the next step's '{name}'. "
            "If it is something else, give it another name."
        )
    for path in following:
        leaves[path] = replace(leaves[twin(path)], path=path)


def _listed(leaves: Iterable[Leaf]) -> list[str]:
    return [leaf.name for leaf in leaves]
