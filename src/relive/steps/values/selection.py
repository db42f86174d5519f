"""From the names in a read, such as "obs" or "obs.state", to the leaves that they stand for."""

from collections.abc import Iterable, Sequence
from typing import Any

from relive import _trees
from relive.errors import ArgumentError, FieldError
from relive.steps.values.schema import Schema


def named(schema: Schema, name: object) -> list[int]:
    """The positions of the leaves of one field, or of a dotted part of one."""
    part = _trees.part(schema.tree, name) if isinstance(name, str) else None
    if part is None:
        names = [leaf.name for leaf in schema.leaves]
        raise FieldError(f"There is no field {name!r}. The fields are {names}.")
    return [part] if type(part) is int else [position for _, position in _trees.leaves(part)]


def listed(names: Any) -> list[str]:
    """The `fields=` argument of a read, which may be an iterator, as a list."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise ArgumentError(f"fields must be a list of names, not {names!r}.")
    return list(names)


def select(schema: Schema, names: Iterable[str] | None) -> tuple[int, ...]:
    """The positions of the leaves that `fields=` asks for, each once, in the order asked."""
    if names is None:
        return tuple(range(len(schema.leaves)))
    return tuple({position: 0 for name in listed(names) for position in named(schema, name)})


def nested(schema: Schema, positions: Sequence[int]) -> dict[str, Any]:
    """The positions, nested as their fields are."""
    paths = [schema.leaves[position].path for position in positions]
    return _trees.pruned(schema.tree, paths)  # type: ignore[no-any-return]
