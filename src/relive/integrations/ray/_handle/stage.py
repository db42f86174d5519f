"""Where a handle's writes gather, checked and copied, until there are enough for a message.

A small `ReplayBuffer` checks, casts and copies them. A large `extend` whose arrays already have the
fields' shapes and dtypes has nothing to cast, so it is copied once and goes past that buffer.
"""

import copy
import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._tensors import Array, to_numpy
from relive.integrations.ray import _blocks
from relive.integrations.ray._mail import Run, Steps
from relive.integrations.ray._spec import Board, Spec
from relive.steps import Field, Prioritized, ReplayBuffer

BATCH_BYTES = 2**24
_LEAST_BYTES_ALONE = 2**15
"""A smaller write costs less in the buffer than as an item of its own."""
_GIVEN = -1.0
"""In place of the least default priority: the step came with its own."""

Given = tuple[Mapping[str, Any], ...]


class Checker:
    """Refuses the streams and priorities that a shard would, in a `ReplayBuffer`'s words."""

    def __init__(self, spec: Spec) -> None:
        self._buffer = ReplayBuffer(1, sampler=copy.copy(spec.sampler))
        self._buffer.add(unused=0)

    def stream(self, stream: Any) -> int:
        self._buffer.end_episode(stream)
        return int(stream)

    def priorities(self, ids: Array, priorities: Any) -> Array:
        """The size of each priority, flat. Those of the id -1 may be anything."""
        self._buffer.update_priorities(np.minimum(ids, 0), priorities)
        return np.broadcast_to(np.abs(to_numpy(priorities), dtype=np.float64).ravel(), ids.size)


class Stage:
    """It holds `size` steps, and `limit` make a batch. Stream 0 goes to `first_shard`.

    `largest` is the largest priority that the handle has given. A step without one gets at least
    that, which is its floor, and the shard raises it to the largest of any handle.
    """

    def __init__(
        self, spec: Spec, first_shard: int, template: dict[str, Any], fields: dict[str, Any]
    ) -> None:
        self._spec, self._first_shard, self._template = spec, first_shard, template
        self._fields = {name: Field(dtype=field.dtype) for name, field in fields.items()}
        self._step_bytes = sum(math.prod(f.shape) * f.dtype.itemsize for f in fields.values())
        self.limit = max(1, min(spec.write_batch, BATCH_BYTES // max(1, self._step_bytes)))
        self.size, self.largest = 0, 1.0
        self._checker, self._buffer = Checker(spec), self._empty_buffer()
        self._streams, self._floors = array("q"), array("d")
        self._parts: list[tuple[int, Run | Steps]] = []

    def _empty_buffer(self) -> ReplayBuffer:
        buffer = ReplayBuffer(None, sampler=copy.copy(self._spec.sampler), fields=self._fields)
        buffer.extend(self._template)
        return buffer

    def shard_of(self, streams: Any) -> Any:
        shards = self._spec.shards
        return (streams % shards + self._first_shard) % shards

    def add(self, given: Given, keywords: dict[str, Any]) -> None:
        self._buffer.add(*given, **keywords)
        self._streams.append(int(keywords["stream"]))
        self._floors.append(self.largest if keywords["priority"] is None else _GIVEN)
        self.size += 1

    def extend(self, given: Given, keywords: dict[str, Any]) -> None:
        fields = dict(keywords)
        stream, priority = fields.pop("stream"), fields.pop("priority")
        values = given[0] if given else fields
        count = 0 if given and fields else _blocks.ready_steps(values, self._template)
        if count * self._step_bytes >= _LEAST_BYTES_ALONE:
            self._copy_run(values, count, self._checker.stream(stream), priority)
        else:
            ids = self._buffer.extend(*given, **keywords)
            self._note(np.full(len(ids), int(stream)), priority)

    def add_vector(self, given: Given, keywords: dict[str, Any]) -> None:
        ids, streams = self._buffer.add_vector(*given, **keywords), keywords["streams"]
        streams = np.arange(len(ids)) if streams is None else to_numpy(streams)
        self._note(streams if keywords["mask"] is None else streams[ids >= 0], keywords["priority"])

    def _note(self, streams: Array, priority: Any) -> None:
        self._streams.frombytes(streams.astype(np.int64, copy=False).tobytes())
        self._floors += array("d", [self.largest if priority is None else _GIVEN]) * len(streams)
        self.size += len(streams)

    def _copy_run(self, values: Any, count: int, stream: int, priority: Any) -> None:
        if priority is not None:
            priority = self._checker.priorities(np.zeros(count, np.int64), priority)
        self._empty_the_buffer()
        priorities = None
        if isinstance(self._spec.sampler, Prioritized):
            priorities = np.full(count, self.largest) if priority is None else priority
            self.largest = max(self.largest, float(priorities.max()))
        parts = []
        for start in range(0, count, self.limit):
            stop = min(start + self.limit, count)
            block = _blocks.pack(values, self._template, start, stop)
            chosen = None if priorities is None else priorities[start:stop]
            parts.append((self.shard_of(stream), Run(block, stream, chosen, priority is None)))
        self._parts += parts
        self.size += count

    def take(self) -> list[tuple[int, Run | Steps]]:
        """Empty the stage into parts of at most `limit` steps, each with its shard."""
        self._empty_the_buffer()
        parts, self._parts, self.size = self._parts, [], 0
        return parts

    def _empty_the_buffer(self) -> None:
        if not self._streams:
            return
        buffer, parts = self._buffer, []
        ids, streams, floors = buffer.ids, np.array(self._streams), np.array(self._floors)
        default, priorities = floors != _GIVEN, None
        if isinstance(buffer.sampler, Prioritized):
            priorities = np.maximum(buffer.priorities(ids), floors)
            self.largest = max(self.largest, float(priorities.max()))
        owners = self.shard_of(streams)
        for shard in np.flatnonzero(np.bincount(owners)).tolist():
            owned = np.flatnonzero(owners == shard)
            for start in range(0, len(owned), self.limit):
                rows = owned[start : start + self.limit]
                chosen = None if priorities is None else priorities[rows]
                values = dict(buffer.get(ids[rows]))
                parts.append((shard, Steps(values, streams[rows], chosen, default[rows])))
        self._parts += parts
        self._streams, self._floors = array("q"), array("d")
        if len(ids) > 4 * self.limit:  # Give back the memory of one very large write.
            self._buffer = self._empty_buffer()
        else:
            buffer.clear()


def agreed_fields(spec: Spec, method: str, given: Given, keywords: dict[str, Any]) -> Any:
    """The fields that the first write of any handle fixed: as empty arrays, and as `Field`s.

    None if there are none yet, and this write is of empty lists, which fix nothing.
    """
    board = Board(spec.run)
    if agreed := board.get("template"):
        return agreed
    trial = ReplayBuffer(1, sampler=copy.copy(spec.sampler), fields=spec.fields)
    getattr(trial, method)(*given, **keywords)
    return board.propose("template", (dict(trial.get([])), trial.fields)) if trial.fields else None
