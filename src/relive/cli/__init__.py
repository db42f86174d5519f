"""The `relive` command. A command's code is imported only when it runs, so help comes at once."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from relive.cli.arguments import parser
from relive.cli.display import say, say_message
from relive.errors import ReliveError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Gives 0 for success, 1 for a failure, 2 for bad usage, 130 for Ctrl-C."""
    top = parser()
    try:
        options = top.parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if options.command is None:
        top.print_help(sys.stderr)
        return 2
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            status: int = import_module(f"relive.cli.{options.module}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ReliveError, OSError, MemoryError) as error:
        say_message("error", str(error) or "There is not enough memory.")
        return 1
    except KeyboardInterrupt:
        say("Interrupted.", sys.stderr)
        return 130
    return status


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Each text once, though a command makes several calls with one filter."""
    if str(message) not in shown:
        shown.add(str(message))
        say_message("warning", str(message))
