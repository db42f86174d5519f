"""Tries a draw again whenever the store has changed, holding no lock in between."""

import numbers
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from relive.errors import ArgumentError, NotEnoughData

Result = TypeVar("Result")

# Polling works on both databases and behind a pooler, where LISTEN does not.
_POLL_SECONDS = 0.04

cancelled: ContextVar[threading.Event] = ContextVar("cancelled")  # set, it ends the wait


class Shortfall(NamedTuple):
    ready: int
    writes: int  # that the store had had by then


def seconds(wait: object) -> float:
    if isinstance(wait, bool) or not isinstance(wait, numbers.Real) or not float(wait) >= 0:
        raise ArgumentError(f"wait must be 0 or more seconds, or math.inf, not {wait!r:.60}.")
    return float(wait)


def until_enough(
    draw: Callable[[], Result | Shortfall], writes: Callable[[], int], wait: float, wanted: str
) -> Result:
    deadline, stop = time.monotonic() + wait, cancelled.get(threading.Event())
    while True:
        start = time.monotonic()
        outcome = draw()
        if not isinstance(outcome, Shortfall):
            return outcome
        pause = max(_POLL_SECONDS, time.monotonic() - start)  # A slow draw leaves writers room.
        while True:
            left = deadline - time.monotonic()
            if left <= 0 or stop.wait(min(pause, left)):
                raise NotEnoughData(
                    f"Only {outcome.ready} of {wanted} were ready after {wait:g} s, so nothing was "
                    "drawn. Wait longer, ask for fewer, or loosen the filter."
                )
            if writes() != outcome.writes:
                break
            pause = _POLL_SECONDS
