"""`Handle`: one process's hold on a buffer in memory."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.errors import ArgumentError
from relive.steps.kernels.priorities import reweigh
from relive.steps.samplers import Prioritized, Sampler, Uniform
from relive.steps.state import arrays, forks, rebuild
from relive.steps.state import ring as rings
from relive.steps.state.interrupts import locked
from relive.steps.state.refusals import frozen
from relive.steps.state.relayout import relaid
from relive.steps.state.ring import Ring
from relive.steps.state.settings import MAX_CAPACITY, Settings
from relive.steps.state.streams import Streams
from relive.steps.state.turns import Turn
from relive.steps.values.schema import Schema

if TYPE_CHECKING:
    from relive.steps.keeping.folder_lock import FolderLock
    from relive.steps.operations.device import Mirror


class Handle:
    """A ring with the lock that guards it. Use `ring` only while holding `lock`."""

    path: Path | None = None

    def __init__(
        self,
        ring: Ring,
        streams: Streams,
        sampler: Sampler | None,
        lock: "FolderLock | None" = None,
    ) -> None:
        self.streams = streams
        # Reentrant, so that a signal handler can save the buffer.
        self.thread_lock = threading.RLock() if lock is None else lock.threads
        self.is_held: Callable[[], bool] = self.thread_lock._is_owned  # type: ignore[attr-defined]
        self.lock: AbstractContextManager[Any] = lock or self.thread_lock
        self.rate = ring.settings.rate
        self.mirror: Mirror | None = None
        self.metadata: dict[str, Any] = {}
        self.forks = 0
        self.install(ring)
        self.sampler = sampler or _stored_sampler(ring)
        if isinstance(self.sampler, Prioritized):
            self.sampler._buffers.add(self)
        forks.handles.add(self)

    @property
    def device(self) -> Any:
        return self.mirror and self.mirror.device

    def install(self, ring: Ring) -> None:
        ring.record["streams"] = self.streams.address
        self.ring = ring

    def turn(self, steps: int, *, writing: bool = False) -> AbstractContextManager[Any]:
        """The lock, after any wait that the rate limit asks of this many steps."""
        return self.lock if self.rate is None else Turn(self, self.rate, steps, writing=writing)

    def unwind(self) -> None:
        """After an exception: let go of the lock, and finish what an interrupt left half done."""
        while self.is_held():
            self.thread_lock.release()
        with self.thread_lock:
            if self.ring.state["dirty"]:
                rebuild.rederive(self.ring)

    def check_writable(self) -> None:
        if self.ring.state["frozen"]:
            raise frozen()

    def fix_schema(self, schema: Schema) -> None:
        """Give an empty buffer its fields."""
        ring = rings.build(replace(self.ring.settings, schema=schema))
        ring.arrays["state"][:] = self.ring.arrays["state"]
        rebuild.derive(ring)
        self.install(ring)

    def make_room(self, steps: int, *, appending: bool = False) -> None:
        """Grow, so that `steps` more steps or edits are sure to fit."""
        settings, state = self.ring.settings, self.ring.state
        needed = int(state["head"] - state["oldest"]) + steps
        if appending and settings.capacity is None and needed > settings.room:
            room = max(needed, min(2 * settings.room + 1, MAX_CAPACITY))
            self.reshape(replace(settings, room=room))
        old = self.ring
        self.grow(rings.array_sizes(old.settings, old.sizes_with_room(steps)))

    def grow(self, sizes: dict[str, int]) -> None:
        old = self.ring
        grown = {
            name: arrays.copy_spans(arrays.zeros(nbytes), old.arrays[name], old.spans(name))
            for name, nbytes in sizes.items()
            if nbytes > len(old.arrays[name])
        }
        self.install(Ring(old.settings, sizes, lambda name, _: grown.get(name, old.arrays[name])))

    def reshape(self, settings: Settings) -> None:
        """Move to another capacity, or to more fields."""
        self.install(relaid(self.ring, settings))

    def read_metadata(self) -> dict[str, Any]:
        return self.metadata

    def replace_metadata(self, metadata: dict[str, Any]) -> None:
        self.metadata = metadata

    def tuning(self, name: str) -> float:
        return float(self.ring.state[name])

    @locked
    def tune(self, name: str, value: float) -> None:
        """Set the sampler's alpha, beta or eps."""
        ring, state = self.ring, self.ring.state
        if name == "beta" or state[name] == value:
            state[name] = value
            return
        tuning = {"alpha": state["alpha"], "eps": state["eps"], name: value}
        if not rebuild.mass_fits(state["max_priority"], **tuning):
            raise ArgumentError(
                f"With {name}={value}, the priority {state['max_priority']} would overflow."
            )
        state["dirty"], state[name] = 1, value
        reweigh(ring.address)
        rebuild.outdate_indexes(ring)
        state["dirty"] = 0

    def after_fork(self) -> None:
        self.streams.branch(self.forks)


def _stored_sampler(ring: Ring) -> Sampler:
    if not ring.settings.prioritized:
        return Uniform()
    return Prioritized(*(float(ring.state[name]) for name in ("alpha", "beta", "eps")))
