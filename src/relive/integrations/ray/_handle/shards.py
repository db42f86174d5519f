"""One handle's calls to the shards, and what it knows of their health."""

import os
import time
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from relive._warnings import warn
from relive.errors import ReliveError
from relive.integrations.ray._coordinator import ask
from relive.integrations.ray._errors import ShardError, ShardWarning
from relive.integrations.ray._messages import Reply
from relive.integrations.ray._spec import Spec

Calls = Mapping[int, tuple[Any, ...]]
"""The arguments for each shard that is called."""

_PATIENCE = 10.0
_PROBE_EVERY = 0.1
_DEATHS_UNTIL_GONE = 5
"""Ray may report a death for the few calls that were under way, even if it restarts the actor."""


class Shards:
    """A shard that fails a call, or is slow to answer, is left out until it answers a probe."""

    def __init__(self, spec: Spec, coordinator: Any, actors: list[Any]) -> None:
        self.spec, self.coordinator, self.actors = spec, coordinator, actors
        self.largest_priority = [1.0] * spec.shards
        self.sampled = 0
        self.gone: set[int] = set()
        self._lives: dict[int, int] = {}
        self._deaths = [0] * spec.shards
        self._probes: dict[int, tuple[Any, float]] = {}
        self._troubles: dict[int, str | None] = {}
        self._news: list[str] = []
        self._pid = os.getpid()

    def up(self) -> list[int]:
        self.check_connected()
        for shard, (probe, sent) in list(self._probes.items()):
            if time.monotonic() - sent > _PROBE_EVERY and is_ready(probe):
                if self.open(shard, probe) is None:
                    self._probe(shard)
                else:
                    del self._probes[shard]
        shards = range(self.spec.shards)
        return [shard for shard in shards if shard not in self._probes and shard not in self.gone]

    def close(self) -> None:
        for shard in range(self.spec.shards):
            self.give_up(shard)

    def give_up(self, shard: int) -> None:
        self.gone.add(shard)
        self._probes.pop(shard, None)

    def check_open(self) -> None:
        """The part of `check_connected` that is cheap enough for every step."""
        if len(self.gone) == self.spec.shards:
            raise self.unreachable(0)
        if os.getpid() != self._pid:
            raise ShardError(
                "Ray does not work in a forked process, such as a worker of a DataLoader or an "
                "AsyncVectorEnv. Use the buffer in the parent, or pass it to a Ray task or actor."
            )

    def check_connected(self) -> None:
        self.check_open()
        if not ray.is_initialized():  # Any call to Ray would start a new cluster.
            raise ShardError("This process has left the Ray cluster that held the buffer.")

    def send(self, method: str, calls: Calls) -> dict[int, Any]:
        self.check_connected()
        sent = {}
        for shard, arguments in calls.items():
            sent[shard] = self.actors[shard].call.remote(method, arguments, self.sampled)
            self.sampled = 0
        return sent

    def collect(self, sent: Mapping[int, Any], *, patient: bool = False) -> dict[int, Any]:
        """The value from each shard that answers. An error that one of them raised is raised."""
        self.check_connected()
        timeout = self.spec.timeout
        patience = None if patient else max(min(_PATIENCE, timeout), timeout / 6)
        ready, _ = ray.wait(list(sent.values()), num_returns=len(sent), timeout=patience)
        values = {}
        for shard, reference in sent.items():
            if reference in ready and (reply := self.open(shard, reference)):
                values[shard] = reply.value
            else:
                self.mark_down(shard)
        self.warn()
        for value in values.values():
            if isinstance(value, ReliveError):
                raise value
        return values

    def ask_coordinator(self, method: str, *arguments: Any) -> Any:
        self.check_connected()
        return ask(self.coordinator, method, *arguments)

    def ask_any(self, method: str, calls: Calls, *, one: bool = False) -> dict[int, Any]:
        """The answers of the shards that are up, or of the first. It waits if all are down."""
        deadline = self.deadline()
        while True:
            shards = [shard for shard in self.up() if shard in calls][: 1 if one else None]
            if values := self.collect(self.send(method, {s: calls[s] for s in shards})):
                return values
            if self.gone >= calls.keys() or time.monotonic() > deadline:
                raise self.unreachable(next(iter(calls)))
            time.sleep(_PROBE_EVERY)

    def ask_all(self, method: str, calls: Calls) -> dict[int, Any]:
        """The answer of every shard in `calls`. It waits for those that are down."""
        deadline, sent, values = self.deadline(), dict[int, Any](), dict[int, Any]()
        while True:
            shards = [shard for shard in self.up() if shard in calls and shard not in values]
            # A shard that was only slow has done the call, and must not do it twice.
            undone = [shard for shard in shards if shard not in sent or not _was_done(sent[shard])]
            sent |= self.send(method, {shard: calls[shard] for shard in undone})
            values |= self.collect({shard: sent[shard] for shard in shards})
            missing = [shard for shard in calls if shard not in values]
            if not missing:
                return {shard: values[shard] for shard in calls}
            self.check_hope(missing, deadline)
            time.sleep(_PROBE_EVERY)

    def to_each(self, *arguments: Any) -> Calls:
        return dict.fromkeys(range(self.spec.shards), arguments)

    def open(self, shard: int, reference: Any) -> Reply | None:
        """The reply to a call that has ended, or None if the shard failed."""
        try:
            reply: Reply = ray.get(reference)
        except RayTaskError:
            raise
        except RayError as error:
            self.mark_down(shard)
            self._deaths[shard] += isinstance(error, ActorDiedError)
            if self._deaths[shard] >= _DEATHS_UNTIL_GONE:
                self.give_up(shard)
            return None
        self._deaths[shard] = 0
        if reply.life > self._lives.setdefault(shard, reply.life):
            self._lives[shard] = reply.life
            self._news.append(
                f"Shard {shard} has restarted {reply.origin.rstrip('.')}. "
                "It has lost the steps and priorities that it was given since."
            )
        if reply.trouble and reply.trouble != self._troubles.get(shard):
            self._news.append(f"Shard {shard} {reply.trouble}")
        self._troubles[shard] = reply.trouble
        self.largest_priority[shard] = reply.largest_priority
        return reply

    def mark_down(self, shard: int) -> None:
        if shard not in self._probes and shard not in self.gone:
            self._probe(shard)
            self._news.append(
                f"Shard {shard} of {self.spec.shards} is not answering. Until it is back, "
                "sampling goes on from the other shards, and writes to it wait."
            )

    def _probe(self, shard: int) -> None:
        if shard not in self.gone:
            self._probes[shard] = self.send("hello", {shard: ()})[shard], time.monotonic()

    def warn(self) -> None:
        """Pass on the news. Only the user's own calls do so, never the background timer."""
        while self._news:
            warn(self._news.pop(0), ShardWarning)

    def deadline(self) -> float:
        return time.monotonic() + self.spec.timeout

    def check_hope(self, awaited: list[int], deadline: float) -> None:
        """Raise if there is no point in waiting any longer for these shards."""
        for shard in awaited:
            if shard in self.gone or time.monotonic() > deadline:
                raise self.unreachable(shard)

    def unreachable(self, shard: int) -> ShardError:
        if shard in self.gone:
            return ShardError(
                f"Shard {shard} is gone for good: the buffer was closed, the process that made it "
                "has ended, or the actor was killed without a restart. Load it from a snapshot."
            )
        return ShardError(
            f"Shard {shard} did not answer within {self.spec.timeout:g} s. Try again once Ray has "
            "restarted it, or pass a longer timeout= when you create the buffer."
        )


def _was_done(reference: Any) -> bool:
    try:
        ray.get(reference, timeout=_PATIENCE)
    except RayError:
        return False
    return True


def is_ready(reference: Any) -> bool:
    return bool(ray.wait([reference], timeout=0)[0])
