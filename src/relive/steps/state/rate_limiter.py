"""Making writers and samplers wait until a `RateLimit` allows their call."""

import itertools
import math
import time
from typing import Protocol

from relive.errors import RateLimitTimeout
from relive.steps.rate import RateLimit, allows
from relive.steps.state.locks import nap
from relive.steps.state.ring import Ring

_LOCK_PATIENCE = 1.0
"""The least wait for the lock, in seconds, so that a timeout of 0 outlasts an ordinary call."""


class Guarded(Protocol):
    ring: Ring

    def acquire(self, deadline: float) -> bool: ...
    def release(self) -> None: ...


class Admission:
    """Holds a buffer's lock, once `rate` lets `steps` be written or sampled."""

    def __init__(self, buffer: Guarded, rate: RateLimit, steps: int, writing: bool) -> None:
        self.buffer, self.rate, self.steps, self.writing = buffer, rate, steps, writing

    def __enter__(self) -> None:
        deadline = time.monotonic() + (math.inf if self.rate.timeout is None else self.rate.timeout)
        for attempt in itertools.count():
            if not self.buffer.acquire(max(deadline, time.monotonic() + _LOCK_PATIENCE)):
                raise self._timeout(
                    "Another process holds the buffer's lock. Check that none is stopped, or "
                    "raise the timeout."
                )
            allowed = False
            try:
                allowed = self._is_allowed()
            finally:
                if not allowed:
                    self.buffer.release()
            if allowed:
                return
            if not nap(attempt, deadline):
                raise self._timeout(self._imbalance())

    def __exit__(self, *_: object) -> None:
        self.buffer.release()

    def _is_allowed(self) -> bool:
        state = self.buffer.ring.state
        if state["frozen"] or not self.steps:
            return True
        held, added, sampled = int(state["live"]), int(state["head"]), int(state["sampled"])
        return allows(
            self.rate, self.steps, writing=self.writing, held=held, added=added, sampled=sampled
        )

    def _timeout(self, cause: str) -> RateLimitTimeout:
        action = "write" if self.writing else "sample"
        return RateLimitTimeout(
            f"Waited {self.rate.timeout:g} s to {action} {self.steps} steps. {cause}"
        )

    def _imbalance(self) -> str:
        state, episodes = self.buffer.ring.state, self.buffer.ring.settings.max_episodes
        others = "samplers" if self.writing else "writers"
        short = episodes and state["live"] < self.rate.min_size
        return (
            f"The buffer holds {state['live']} steps, with {state['head']} added and "
            f"{state['sampled']} sampled, under {self.rate}. Check that the {others} are running, "
            "or raise the timeout."
            + (f" max_episodes={episodes} may be keeping it below min_size." if short else "")
        )
