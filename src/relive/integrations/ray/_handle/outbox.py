"""A handle's changes on their way to the shards, in batches and with back-pressure.

Each shard has at most one message from the handle in flight. That keeps the changes in order,
however often Ray retries it.
"""

import atexit
import threading
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import ray

from relive._tensors import Array
from relive.errors import ReliveError
from relive.integrations.ray._errors import ShardError
from relive.integrations.ray._handle.shards import Shards, is_ready
from relive.integrations.ray._handle.staging import Checker, Given, StagingArea, open_area
from relive.integrations.ray._ids import shard_of
from relive.integrations.ray._messages import EndEpisode, Item, Message, Priorities
from relive.integrations.ray._spec import new_token
from relive.steps import Prioritized

_TIMER_NAME = "relive-outbox"


class _Queue:
    """What waits for one shard. Each item's `load` is its size, as a share of a full batch."""

    def __init__(self) -> None:
        self.items: deque[tuple[Item, float]] = deque()
        self.load = 0.0
        self.flight: Any = None
        self.sent = 0

    def put(self, item: Item, load: float) -> None:
        self.items.append((item, load))
        self.load += load

    def take(self) -> list[Item]:
        taken, load = [], 0.0
        while self.items and load < 1:
            item, item_load = self.items.popleft()
            taken.append(item)
            load += item_load
        self.load = self.load - load if self.items else 0.0
        return taken


class Outbox:
    """The caller holds `lock`, which the timer that sends the last few steps takes too."""

    def __init__(self, shards: Shards) -> None:
        self.lock = threading.RLock()
        self._shards, self._spec, self._sender = shards, shards.spec, new_token()
        self._queues = [_Queue() for _ in shards.actors]
        self._staged: StagingArea | None = None
        self._updates: list[Priorities] = []
        self._updated = 0
        self._largest = 1.0
        self._error: ReliveError | None = None
        self._timer: threading.Timer | None = None
        self._checker = Checker(shards.spec)

    def write(self, method: str, given: Given, keywords: dict[str, Any]) -> None:
        self._shards.check_open()
        if self._staged is None:
            self._shards.check_connected()
            self._staged = open_area(self._spec, self._shards.coordinator, method, given, keywords)
            self._raise_largest(self._largest)
        if (staged := self._staged) is None:
            return
        if not staged.size:
            self._make_room()
        staged.write(method, given, keywords)
        if staged.size >= staged.limit:
            self.post()
        self._start_timer()

    def end_episode(self, stream: Any) -> None:
        stream = self._checker.stream(stream)
        if self._staged is not None:
            self._make_room()
            self._seal()
            queue = self._queues[self._staged.shard_of(stream)]
            queue.put(EndEpisode(stream), 1 / self._spec.write_batch)
            self._start_timer()

    def update_priorities(self, ids: Array, priorities: Any) -> None:
        self._shards.check_open()
        values = self._checker.priorities(ids, priorities)
        if not isinstance(self._spec.sampler, Prioritized):
            return
        real = ids.ravel() >= 0
        values = values[real]
        self._updates.append(Priorities(ids.ravel()[real], values))
        self._updated += len(values)
        self._raise_largest(values.max(initial=0.0))
        if self._updated >= self._spec.write_batch:
            self.post()
            if any(queue.load > 1 for queue in self._queues):
                self.settle()
        self._start_timer()

    def _raise_largest(self, priority: float) -> None:
        self._largest = max(self._largest, float(priority))
        if self._staged is not None:
            self._staged.largest = self._largest

    def _seal(self) -> None:
        """Share out what has gathered among the shards' queues."""
        if self._staged is not None and self._staged.size:
            for shard, steps in self._staged.take():
                self._queues[shard].put(steps, steps.size / self._staged.limit)
            self._raise_largest(self._staged.largest)
        if self._updates:
            ids, values = map(np.concatenate, zip(*self._updates, strict=True))
            self._updates, self._updated = [], 0
            owners, up = shard_of(ids, self._spec.shards), self._shards.up()
            for shard, queue in enumerate(self._queues):
                rows = np.flatnonzero(owners == shard)
                # A learner never waits for a shard that is down: its updates are dropped instead.
                if len(rows) and (shard in up or queue.load < 1):
                    load = len(rows) / self._spec.write_batch
                    queue.put(Priorities(ids[rows], values[rows]), load)

    def post(self) -> None:
        """Send what can be sent without waiting."""
        self._shards.check_connected()
        self._seal()
        for shard, queue in enumerate(self._queues):
            if queue.flight is not None and is_ready(queue.flight):
                self._land(shard, queue)
            if queue.flight is None and self._owes(shard) and shard not in self._shards.gone:
                message = Message(self._sender, queue.sent, queue.take(), self._largest)
                queue.flight = self._shards.actors[shard].receive.remote(message)
                queue.sent += 1

    def _land(self, shard: int, queue: _Queue) -> None:
        flight, queue.flight = queue.flight, None
        if reply := self._shards.open(shard, flight):
            self._error = self._error or reply.value
        else:  # Ray retries a message for as long as the actor can come back.
            self._shards.give_up(shard)
            self._error = self._error or self._shards.unreachable(shard)

    def _owes(self, shard: int) -> bool:
        behind = self._largest > self._shards.largest_priority[shard]
        return bool(self._queues[shard].items) or (behind and shard not in self._shards.gone)

    def _make_room(self) -> None:
        """Wait until less than a batch is queued in all."""
        self._shards.check_connected()
        deadline = self._shards.deadline()
        while sum(queue.load for queue in self._queues) >= 1:
            deadline = self._wait([s for s, q in enumerate(self._queues) if q.items], deadline)
        self._shards.warn()

    def _wait(self, shards: list[int], deadline: float) -> float:
        """Wait a little for these shards. Any progress renews the deadline, which is returned."""
        flights = [flight for s in shards if (flight := self._queues[s].flight) is not None]
        if flights and ray.wait(flights, timeout=0.1)[0]:
            deadline = self._shards.deadline()
        self.post()
        self._shards.warn()
        self._shards.check_hope([s for s in shards if self._is_busy(s)], deadline)
        return deadline

    def _is_busy(self, shard: int) -> bool:
        return self._queues[shard].flight is not None or self._owes(shard)

    def settle(self) -> None:
        """Put every change ahead of the handle's next call, on each shard that is up."""
        self.post()
        while behind := [shard for shard in self._shards.up() if self._queues[shard].items]:
            self._shards.collect(self._shards.send("hello", dict.fromkeys(behind, ())))
            self.post()

    def flush(self) -> None:
        self.post()
        deadline = self._shards.deadline()
        while busy := [shard for shard in range(self._spec.shards) if self._is_busy(shard)]:
            deadline = self._wait(busy, deadline)
        self.stop_timer()
        if self._shards.sampled:
            self._shards.ask_any("hello", self._shards.to_each(), one=True)
        self._shards.warn()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(self._spec.write_delay, self._on_timer)
            self._timer.daemon, self._timer.name = True, _TIMER_NAME
            self._timer.start()

    def stop_timer(self) -> None:
        """A timer that touches Ray while its process leaves the cluster can abort that process."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _on_timer(self) -> None:
        with self.lock, suppress(ShardError):  # The handle's next call raises it.
            self._timer = None
            self.post()
            if any(q.items and s not in self._shards.gone for s, q in enumerate(self._queues)):
                self._start_timer()


@atexit.register
def _stop_timers() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.name == _TIMER_NAME:
            thread.cancel()
            thread.join(1.0)
