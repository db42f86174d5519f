"""Letting work that cannot be undone run to its end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def holding_signals() -> Iterator[list[int]]:
    """Keep Ctrl-C and `kill` from the block, and give those that came, for the caller to act on."""
    held: list[int] = []
    with ExitStack() as restore:
        for stop in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(stop) not in (None, signal.SIG_IGN):
                handler = signal.signal(stop, lambda number, _: held.append(number))
                restore.callback(signal.signal, stop, handler)
        yield held
