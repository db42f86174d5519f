"""Fields that are nested in dicts and tuples."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from relive.formats.tables.threads import in_shares

KeyPath = tuple[str | int, ...]


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(tree, Mapping | tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def nest(items: Iterable[tuple[KeyPath, Any]]) -> Any:
    """The tree with these leaves. Whole numbers in a path are positions in a tuple."""
    groups: dict[str | int, list[tuple[KeyPath, Any]]] = {}
    for path, leaf in items:
        if not path:
            return leaf
        groups.setdefault(path[0], []).append((path[1:], leaf))
    if groups and all(isinstance(key, int) for key in groups):
        return tuple(nest(groups[key]) for key in sorted(groups))
    return {key: nest(group) for key, group in groups.items()}


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: mapped(function, child) for key, child in tree.items()}
    if isinstance(tree, tuple):
        return tuple(mapped(function, child) for child in tree)
    return function(tree)


def take(tree: Any, rows: Any) -> Any:
    if isinstance(rows, slice):
        return mapped(lambda array: array[rows], tree)
    return mapped(lambda array: _taken(array, rows), tree)


def _taken(array: Any, rows: Any) -> Any:
    if len(rows) < 1024 or not 0 <= rows.min() <= rows.max() < len(array):
        return array.take(rows, axis=0)
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    # In its default mode, `take` would fill a temporary array first.
    in_shares(lambda part: array.take(rows[part], 0, taken[part], "clip"), len(rows), taken.nbytes)
    return taken


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves under their dotted names."""
    return {dotted(path): leaf for path, leaf in leaves(tree)}


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
