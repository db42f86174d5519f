"""Leaving no lock held and nothing half done when Ctrl-C lands in the middle of a call.

`with` alone is not enough: an interrupt can arrive inside an `__exit__` that is written in Python.
"""

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def unwinding(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Any, /, *args: Any, **keywords: Any) -> Any:
        nested = self._handle.is_held()
        try:
            return method(self, *args, **keywords)
        except BaseException:
            if not nested:
                self._handle.unwind()
            raise

    return call


def unwinds(*, but: tuple[str, ...] = ()) -> Callable[[Class], Class]:
    """Apply `unwinding` to each method and property of a class whose objects have a `_handle`."""

    def decorate(cls: Class) -> Class:
        for name, member in list(vars(cls).items()):
            if name in ("__init__", "__setstate__", *but):
                continue
            if isfunction(member):
                setattr(cls, name, unwinding(member))
            elif isinstance(member, property) and member.fget:
                setter = member.fset and unwinding(member.fset)
                setattr(cls, name, property(unwinding(member.fget), setter))
        return cls

    return decorate
