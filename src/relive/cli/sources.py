"""Opening what a command is given to read."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relive.cli.arguments import read_options
from relive.cli.display import say_notes
from relive.errors import ArgumentError
from relive.formats import Report, is_store, read_with_report


@contextmanager
def opened(options: Namespace) -> Iterator[tuple[Any, Report]]:
    """The container at `options.path`, which is never migrated, and how it was read."""
    container, report = read_with_report(options.path, read_only=True, **read_options(options))
    try:
        say_notes(report)
        if not is_store(container):
            _refuse_for_steps(options)
        yield container, report
    finally:
        if is_store(container):
            container.close()


def _refuse_for_steps(options: Namespace) -> None:
    for name in ("by", "where", "images"):
        if getattr(options, name, None) is not None:
            raise ArgumentError(f"--{name} is for agent episodes, and these are steps. Drop it.")
