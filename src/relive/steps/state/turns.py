"""Making writers and samplers wait for each other."""

import time
from typing import TYPE_CHECKING

from relive.errors import RateLimitTimeout
from relive.steps.rate import RateLimit

if TYPE_CHECKING:
    from relive.steps.state.handle import Handle

_SHORTEST_NAP, _LONGEST_NAP = 20e-6, 2e-3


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
