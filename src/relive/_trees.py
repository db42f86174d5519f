"""Values that are nested in dicts and tuples. Any mapping counts as a dict, a `TensorDict` too."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from relive.errors import FieldError

KeyPath = tuple[str | int, ...]
"""The dict keys and tuple positions that lead to one leaf."""

MAX_DEPTH = 16


def leaves(tree: Any, path: KeyPath = (), *, strict: bool = False) -> Iterator[tuple[KeyPath, Any]]:
    """Each leaf, with its path. `strict` refuses a tree that a buffer could not give back."""
    if not isinstance(tree, Mapping | tuple):
        yield path, tree
        return
    if len(path) > MAX_DEPTH:
        raise FieldError(f"'{path[0]}' is nested more than {MAX_DEPTH} deep. Flatten it.")
    children = list(tree.items() if isinstance(tree, Mapping) else enumerate(tree))
    if strict and path and not children:
        raise FieldError(f"'{dotted(path)}' is empty. Leave it out.")
    for key, child in children:
        if strict and isinstance(tree, Mapping) and not isinstance(key, str):
            raise FieldError(f"The key {key!r} in '{dotted(path) or 'fields'}' must be a string.")
        yield from leaves(child, (*path, str(key) if isinstance(key, str) else key), strict=strict)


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


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to each leaf, and to its peers in `others`."""
    if isinstance(tree, Mapping):
        return {k: tree_map(function, v, *(other[k] for other in others)) for k, v in tree.items()}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *peers) for peers in zip(tree, *others, strict=True))
    return function(tree, *others)


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves under their dotted names."""
    return {dotted(path): leaf for path, leaf in leaves(tree)}


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
