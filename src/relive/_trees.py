"""Values that are nested in dicts and tuples. Any mapping counts as a dict, a `TensorDict` too."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from operator import getitem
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
        if not others:  # at half the cost, which every read of frames pays
            return {k: tree_map(function, v) for k, v in tree.items()}
        return {k: tree_map(function, v, *(other[k] for other in others)) for k, v in tree.items()}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *peers) for peers in zip(tree, *others, strict=True))
    return function(tree, *others)


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves under their dotted names."""
    return {dotted(path): leaf for path, leaf in leaves(tree)}


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def path_to(tree: Any, name: str) -> KeyPath | None:
    """The path that a dotted name stands for, or None. A key may itself have dots in it."""
    if isinstance(tree, Mapping) and name in tree:
        return (name,)
    if not isinstance(tree, Mapping | tuple):
        return None
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if name == str(key):
            return (key,)
        if name.startswith(f"{key}.") and (rest := path_to(child, name.removeprefix(f"{key}."))):
            return (key, *rest)
    return None


def part(tree: Any, name: str) -> Any:
    """The leaf or the subtree that a dotted name stands for, or None."""
    path = path_to(tree, name)
    return None if path is None else reduce(getitem, path, tree)


def pruned(tree: Any, paths: Iterable[KeyPath]) -> Any:
    """Only what lies at these paths. A tuple that loses parts becomes a dict, keyed "0", "1"."""
    groups: dict[str | int, list[KeyPath]] = {}
    for path in paths:
        if not path:
            return tree
        groups.setdefault(path[0], []).append(path[1:])
    kept = {key: pruned(tree[key], group) for key, group in groups.items()}
    if isinstance(tree, tuple) and len(kept) == len(tree):
        return tuple(kept[key] for key in sorted(kept))
    return {str(key): child for key, child in kept.items()}
