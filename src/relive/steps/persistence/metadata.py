"""A buffer's `metadata`: checking that it is JSON, and noticing when it changes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from relive.errors import ArgumentError

MAX_DEPTH = 64


def as_json(value: Any, path: str = "metadata", depth: int = 0) -> Any:
    """A copy of `value` made of JSON's types alone. NumPy's scalars and tuples are converted."""
    if depth > MAX_DEPTH:
        raise ArgumentError(f"metadata is nested more than {MAX_DEPTH} deep, or contains itself.")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [as_json(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        raise ArgumentError(
            f"{path} is a {type(value).__name__}, which JSON cannot hold. "
            "Use dicts, lists, strings, numbers, bools and None."
        )
    for key in value:
        if not isinstance(key, str):
            raise ArgumentError(
                f"{path} has the key {key!r}, but JSON's are strings. Use str(key)."
            )
    return {key: as_json(item, f"{path}[{key!r}]", depth + 1) for key, item in value.items()}


Change = Callable[[Callable[[Any], Any]], Any]


def _shared(base: type, methods: str) -> type:
    """A subclass of dict or list whose changing methods also run on the stored copy."""

    def forwarded(name: str) -> Any:
        @wraps(getattr(base, name))
        def method(self: Any, *args: Any, **keywords: Any) -> Any:
            def apply(stored: Any) -> tuple[Any, Any]:
                return getattr(stored, name)(*args, **keywords), stored

            result, stored = self._change(apply)
            base.clear(self)  # type: ignore[attr-defined]
            _fill(self, as_json(stored))
            if name == "setdefault":
                return self[args[0]]
            return self if result is stored else result

        return method

    members = {name: forwarded(name) for name in methods.split()}
    members["__reduce__"] = lambda self: (base, (as_json(self),))
    return type(base.__name__, (base,), members)


_Dict = _shared(dict, "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update")
_List = _shared(
    list,
    "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort",
)


def watched(value: Any, change: Change) -> Any:
    """A copy of `value` that makes each change, at any depth, by calling `change(apply)`.

    `change` passes the stored value to `apply`, stores it again, and returns `apply`'s result.
    """
    if not isinstance(value, dict | list):
        return value
    container = _Dict() if isinstance(value, dict) else _List()
    container._change = change
    _fill(container, value)
    return container


def _fill(container: Any, value: Any) -> None:
    change = container._change

    def child(key: Any) -> Any:
        return watched(value[key], lambda apply: change(lambda stored: apply(stored[key])))

    if isinstance(value, dict):
        dict.update(container, {key: child(key) for key in value})
    else:
        list.extend(container, map(child, range(len(value))))
