"""Making writers and samplers wait for each other."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relive.errors import ArgumentError, RateLimitTimeout
from relive.steps.values.arguments import real, whole

if TYPE_CHECKING:
    from relive.steps.state.handle import Handle

_SHORTEST_NAP, _LONGEST_NAP = 20e-6, 2e-3


@dataclass(frozen=True)
class RateLimit:
    """Keeps the steps sampled near `samples_per_insert` times the steps added past `min_size`.

    Below `min_size` steps, samplers wait and writers do not. After that a call waits while it
    would put the two more than `tolerance` sampled steps apart. One that is larger than
    `tolerance` by itself goes as soon as its side is not ahead, so no sizes can deadlock.
    After `timeout` seconds, a wait raises `RateLimitTimeout`.
    """

    samples_per_insert: float
    min_size: int
    tolerance: float
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name in ("samples_per_insert", "tolerance"):
            object.__setattr__(self, name, real(name, getattr(self, name)))
        object.__setattr__(self, "min_size", whole("min_size", self.min_size, 0))
        if self.timeout is not None:
            object.__setattr__(self, "timeout", real("timeout", self.timeout))
        if not self.samples_per_insert:
            raise ArgumentError("samples_per_insert must be more than 0.")


class Turn:
    """Holds a buffer's lock, once its rate limit lets `steps` be written or sampled."""

    def __init__(self, handle: "Handle", rate: RateLimit, steps: int, *, writing: bool) -> None:
        self.handle, self.rate, self.steps, self.writing = handle, rate, steps, writing

    def __enter__(self) -> None:
        # Polling needs nothing from the other side, which may be another process, or dead.
        started, nap, lock = time.monotonic(), _SHORTEST_NAP, self.handle.lock
        while True:
            lock.__enter__()
            ready = False
            try:
                ready = self._may_go()
            finally:
                if not ready:
                    lock.__exit__(None, None, None)
            if ready:
                return
            if self.rate.timeout is not None and time.monotonic() - started >= self.rate.timeout:
                raise self._timeout()
            time.sleep(nap)
            nap = min(2 * nap, _LONGEST_NAP)

    def __exit__(self, *_: object) -> None:
        self.handle.lock.__exit__(None, None, None)

    def _may_go(self) -> bool:
        state, rate = self.handle.ring.state, self.rate
        if state["frozen"] or not self.steps:
            return True
        if state["live"] < max(rate.min_size, 1):
            return self.writing
        owed = int(state["head"] - rate.min_size) * rate.samples_per_insert - int(state["sampled"])
        if self.writing:
            return owed <= max(rate.tolerance - self.steps * rate.samples_per_insert, 0)
        return owed >= min(self.steps - rate.tolerance, 0)

    def _timeout(self) -> RateLimitTimeout:
        state = self.handle.ring.state
        action, others = ("write", "samplers") if self.writing else ("sample", "writers")
        episodes = self.handle.ring.settings.max_episodes
        short = episodes and state["live"] < self.rate.min_size
        return RateLimitTimeout(
            f"Waited {self.rate.timeout:g} s to {action} {self.steps} steps. The buffer holds "
            f"{state['live']} steps, with {state['head']} added and {state['sampled']} sampled, "
            f"under {self.rate}. Check that the {others} are running, or raise the timeout."
            + (f" max_episodes={episodes} may be keeping it below min_size." if short else "")
        )
