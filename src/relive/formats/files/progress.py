"""A progress bar on standard error, for work that lasts, where that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from relive.formats.files.sources import Source

DELAY_SECONDS = 0.5


class Bar:
    """Work done out of `total`, or out of an unknown amount. A context manager."""

    def __init__(self, label: str, total: float | None) -> None:
        self._label, self._total, self._done = label, total, 0.0
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + DELAY_SECONDS if on_terminal else None
        self._display: Any = None

    def advance(self, amount: float = 1) -> None:
        self.reach(self._done + amount)

    def reach(self, done: float) -> None:
        self._done = done
        if self._due is not None and time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            self._display = self._display or self._start()
            self._display.update(self._display.task_ids[0], completed=done, refresh=True)

    def _start(self) -> Any:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        display.add_task(escape(self._label), total=self._total)
        display.start()
        return display

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()


@contextmanager
def reading(sources: Sequence[Source]) -> Iterator[None]:
    """Show one bar over the bytes of all `sources`, which moves as they are read."""
    with Bar("Reading", sum(source.size for source in sources)) as bar:
        before = 0
        for source in sources:
            source.on_read = partial(_after, bar.reach, before)
            before += source.size
        try:
            yield
        finally:
            for source in sources:
                source.on_read = None


def _after(reach: Callable[[float], None], before: int, position: int) -> None:
    reach(before + position)
