"""Leaving no lock held and nothing half done when Ctrl-C lands in the middle of a call.

`with` alone is not enough: an interrupt can arrive inside an `__exit__` that is written in Python.
So whatever takes a handle's lock goes through one of these decorators, which pass on no keywords.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Operation = TypeVar("Operation", bound=Callable[..., Any])


def unwinding(operation: Operation) -> Operation:
    """For a function that takes the lock of the handle that is its first argument."""

    @wraps(operation)
    def call(*arguments: Any) -> Any:
        nested = arguments[0].is_held()
        try:
            return operation(*arguments)
        except BaseException:
            if not nested:
                arguments[0].unwind()
            raise

    return cast(Operation, call)


def locked(operation: Operation) -> Operation:
    """For a function that needs that lock from start to end."""

    @wraps(operation)
    def call(*arguments: Any) -> Any:
        with arguments[0].lock:
            return operation(*arguments)

    return unwinding(cast(Operation, call))
