"""Warnings that point at the user's own line."""

import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""Is told of doubtful names in place of a warning. Unlike `catch_warnings`, it is per thread."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called relive."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("relive."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
