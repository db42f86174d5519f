"""`Handle`: one process's hold on a buffer in memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from relive.errors import ArgumentError, ReliveError
from relive.steps.kernels.priorities import reweigh
from relive.steps.kernels.records import NEEDS_ROOM
from relive.steps.samplers import Prioritized, Sampler, Uniform
from relive.steps.state import arrays, encoded, locks, rebuild
from relive.steps.state import ring as rings
from relive.steps.state.device import Tables
from relive.steps.state.interrupts import locked
from relive.steps.state.rate_limiter import Admission
from relive.steps.state.refusals import frozen
from relive.steps.state.relayout import relaid
from relive.steps.state.ring import Ring
from relive.steps.state.settings import MAX_CAPACITY, Settings
from relive.steps.state.streams import Streams
from relive.steps.values.schema import Schema

_NEGLIGIBLE_BYTES = 2**22


class Handle:
    """A ring with the lock that guards it. Use `ring` only while holding `lock`."""

    ring: Ring
    path: Path | None = None
    read_only = False
    lock: AbstractContextManager[Any]
    is_held: Callable[[], bool]
    """Whether this thread holds the lock."""

    def __init__(self, ring: Ring, streams: Streams, sampler: Sampler | None) -> None:
        self.streams = streams
        self.rate = ring.settings.rate
        self._unfinished: Callable[[], None] | None = None
        self.metadata: dict[str, Any] = {}
        self._make_lock()
        self.install(ring)
        self.sampler = sampler or _stored_sampler(ring)
        if isinstance(self.sampler, Prioritized):
            self.sampler._buffers.add(self)
        locks.tell_after_fork(self)

    def _make_lock(self) -> None:
        self.lock = self._threads = locks.thread_lock()
        self.is_held = self._threads._is_owned  # type: ignore[attr-defined]

    @property
    def device(self) -> Any:
        return self.ring.settings.device

    def install(self, ring: Ring) -> None:
        if ring.settings.device is not None and ring.tables is None:
            ring.tables = Tables(ring, self.ring)
        ring.record["streams"] = self.streams.address
        self.ring = ring

    def rate_limited(self, steps: int, *, writing: bool = False) -> AbstractContextManager[Any]:
        """The lock, after any wait that the rate limit asks of this many steps."""
        return self.lock if self.rate is None else Admission(self, self.rate, steps, writing)

    def acquire(self, deadline: float) -> bool:
        """Take the lock, unless another process keeps it past that `time.monotonic()`."""
        return self._threads.acquire()

    def release(self) -> None:
        self._threads.release()

    def unwind(self) -> None:
        """After an exception: let go of the lock, and finish what an interrupt left half done."""
        while self.is_held():
            self.release()
        with self.lock:
            if self.ring.state["dirty"]:
                rebuild.rederive(self.ring)
            self.complete()
            self._unfinished = None

    def completing(self, on_device: Callable[[], None], change: Callable[[], int]) -> int:
        """Change the ring and then the device, which `unwind` finishes if an interrupt comes."""
        self._unfinished = on_device
        try:
            return change()
        finally:
            on_device()
            self._unfinished = None

    def complete(self) -> None:
        if self._unfinished is not None:
            self._unfinished()

    def stored_state(self) -> Any:
        """The counters that a copy or a snapshot takes over."""
        return self.ring.state

    def check_writable(self) -> None:
        if self.ring.state["frozen"]:
            raise frozen()

    def fix_schema(self, schema: Schema) -> None:
        """Give an empty buffer its fields."""
        ring = rings.build(replace(self.ring.settings, schema=schema))
        ring.arrays["state"][:] = self.ring.arrays["state"]
        rebuild.derive(ring)
        self.install(ring)

    def with_room(self, steps: int, change: Callable[[Ring], int], appending: bool = False) -> int:
        """Call a kernel that adds or edits `steps` steps, and grow first if it asks for room."""
        before = self.ring
        while (result := change(self.ring)) == NEEDS_ROOM:
            self._make_room(steps, appending)
        if result >= 0 and self.ring is not before:
            with suppress(ReliveError):  # The change is made, and spare room does no harm.
                self._give_back_room(steps)
        return result

    def _make_room(self, steps: int, appending: bool) -> None:
        """Grow, so that `steps` more steps or edits are sure to fit."""
        settings, state = self.ring.settings, self.ring.state
        needed = int(state["head"] - state["oldest"]) + steps
        if appending and settings.capacity is None and needed > settings.room:
            room = max(needed, min(2 * settings.room + 1, MAX_CAPACITY))
            self.reshape(replace(settings, room=room))
        old = self.ring
        self.grow(rings.array_sizes(old.settings, old.sizes_with_room(steps)))

    def _give_back_room(self, steps: int) -> None:
        """A large call reserves for its worst case, which a disk or a device really sets aside."""
        ring = self.ring
        if self.path is None and self.device is None:
            return
        sizes = rings.array_sizes(ring.settings, ring.sizes_in_use())
        spare, layout = sum(ring.sizes.values()) - sum(sizes.values()), ring.layout
        for position, _ in layout.resident_pairs:
            spare_sides = len(ring.sides) - sizes["sides"] // layout.side_bytes
            spare += spare_sides * layout.resident[position].nbytes
        # Small calls come often, and would each have to grow again.
        if spare > _NEGLIGIBLE_BYTES and (8 * steps > ring.slots or spare > sum(sizes.values())):
            self.grow(sizes)

    def make_room_for(self, block: bytes) -> None:
        """Grow, so that the texts and JPEG files in a write's block are sure to fit."""
        if self.ring.layout.encoded and (larger := encoded.sizes_for(self.ring, block)):
            self.check_writable()
            self.grow(rings.array_sizes(self.ring.settings, self.ring.sizes | larger))

    def grow(self, sizes: dict[str, int]) -> None:
        """Give the arrays these sizes. One may also shrink, down to the part that is in use."""
        old = self.ring
        grown = {
            name: arrays.copy_spans(arrays.zeros(size), old.arrays[name][:size], old.spans(name))
            for name, size in sizes.items()
            if size != len(old.arrays[name])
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

    def after_fork(self, number: int) -> None:
        self.streams.branch(number)


def _stored_sampler(ring: Ring) -> Sampler:
    if not ring.settings.prioritized:
        return Uniform()
    return Prioritized(*(float(ring.state[name]) for name in ("alpha", "beta", "eps")))
