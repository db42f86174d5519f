"""Opening what a path names."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relive.cli.display import say
from relive.errors import ArgumentError
from relive.formats import Report, is_store, is_url, read_with_report


@contextmanager
def opened(options: Namespace) -> Iterator[Any]:
    """The container at `options.path`, to read. What a file's reader left out is reported."""
    container: Any
    container, report = read_with_report(options.path, **reading_arguments(options))
    try:
        say_notes(report)
        yield container
    finally:
        if is_store(container):
            container.close()


def reading_arguments(options: Namespace) -> dict[str, Any]:
    columns: dict[str, list[str]] = {}
    for name, column in options.columns or ():
        columns.setdefault(name, []).append(column)
    return {
        "read_only": True,  # So a source of an earlier release is never migrated.
        "format": options.format,
        "columns": {name: c if c[1:] else c[0] or None for name, c in columns.items()} or None,
        "time_limit": options.time_limit,
        "episodic": options.episodic,
    }


def refuse_for_steps(options: Namespace, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ArgumentError(f"--{name} is for agent episodes, and these are steps. Drop it.")


def say_notes(report: Report) -> None:
    for line in report.lines():
        say(f"note: {line}", sys.stderr)


def public_name(path: str) -> str:
    """`path`, or a URL without its password and its options, which can hold one."""
    if not is_url(path):
        return path
    return re.sub(r"(://[^:/@]*):.*@", r"\1:***@", path).partition("?")[0]
