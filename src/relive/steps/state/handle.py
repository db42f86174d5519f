"""`Handle`: one process's hold on a buffer in memory."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from relive.errors import ArgumentError, ReadOnlyError
from relive.steps.kernels.priorities import reweigh
from relive.steps.rate import Turn
from relive.steps.samplers import Prioritized, Uniform
from relive.steps.state import arrays, rebuild
from relive.steps.state import ring as rings
from relive.steps.state.relayout import relaid
from relive.steps.state.ring import Ring
from relive.steps.state.settings import MAX_CAPACITY, Settings
from relive.steps.state.streams import Streams
from relive.steps.values.schema import Schema

if TYPE_CHECKING:
    from relive.steps.operations.device import Mirror

Sampler = Uniform | Prioritized


class Handle:
    """A ring with the lock that guards it. Use `ring` only while holding `lock`."""

    path: Path | None = None

    def __init__(self, ring: Ring, streams: Streams, sampler: Sampler | None = None) -> None:
        self.streams = streams
        # Reentrant, so that a signal handler can save the buffer.
        self.thread_lock = threading.RLock()
        self.is_held: Callable[[], bool] = self.thread_lock._is_owned  # type: ignore[attr-defined]
        self.lock: AbstractContextManager[Any] = self.thread_lock
        self.rate = ring.settings.rate
        self.mirror: Mirror | None = None
        self.metadata: dict[str, Any] = {}
        self.forks = 0
        self.install(ring)
        self.sampler = sampler or _stored_sampler(ring)
        if isinstance(self.sampler, Prioritized):
            self.sampler._buffers.add(self)
        _handles.add(self)

    def install(self, ring: Ring) -> None:
        ring.record["handle"] = self.streams.address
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
        self.install(empty_ring(replace(self.ring.settings, schema=schema), self.ring))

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

    def tune(self, name: str, value: float) -> None:
        """Set the sampler's alpha, beta or eps."""
        nested = self.is_held()
        try:
            self._tune(name, value)
        except BaseException:
            if not nested:
                self.unwind()
            raise

    def _tune(self, name: str, value: float) -> None:
        with self.lock:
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


def empty_ring(settings: Settings, like: Ring | Sampler) -> Ring:
    """A ring in memory with no steps, and the state of a ring or the tuning of a sampler."""
    ring = rings.build(settings)
    start_state(ring, like)
    return ring


def start_state(ring: Ring, like: Ring | Sampler) -> None:
    if isinstance(like, Ring):
        ring.arrays["state"][:] = like.arrays["state"]
    else:
        ring.state["max_priority"] = 1.0
    if isinstance(like, Prioritized):
        for name in ("alpha", "beta", "eps"):
            ring.state[name] = getattr(like, name)
    rebuild.derive(ring)


def frozen() -> ReadOnlyError:
    return ReadOnlyError("The buffer is frozen, so it takes no writes. Write to another buffer.")


# A fork copies one thread. Holding every lock across it keeps the child from starting mid-write.
_handles: WeakSet[Handle] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.handles = sorted(_handles, key=id)
    for handle in _forking.handles:
        handle.thread_lock.acquire()
        handle.forks += 1


def _after_fork(*, child: bool) -> None:
    for handle in _forking.__dict__.pop("handles", ()):
        handle.thread_lock.release()
        if child:
            handle.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
