"""Where a handle's writes gather until there are enough for a message.

A small `ReplayBuffer` checks, casts and copies them, so the errors are those of any buffer.
"""

import copy
import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._tensors import Array, to_numpy
from relive._trees import by_name, dotted, leaves, nest
from relive.integrations.ray._coordinator import Template, ask
from relive.integrations.ray._messages import Steps
from relive.integrations.ray._spec import Spec
from relive.steps import Field, Prioritized, ReplayBuffer, jpeg_bytes

BATCH_BYTES = 2**24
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


class StagingArea:
    """It holds `size` steps, and `limit` make a batch. Stream 0 goes to `first_shard`.

    `largest` is the largest priority that the handle has given. A step without one gets at least
    that, which is its floor, and the shard raises it to the largest of any handle.
    """

    def __init__(self, spec: Spec, first_shard: int, template: Template) -> None:
        self._spec, self._first_shard = spec, first_shard
        self._no_steps, fields = template
        # JPEG is encoded here, so that less travels. The shard does what is lossless.
        self._jpeg = {name: field for name, field in fields.items() if field.compress == "jpeg"}
        self._fields = {name: Field(dtype=f.dtype) for name, f in fields.items()} | self._jpeg
        step_bytes = sum(math.prod(f.shape) * f.dtype.itemsize for f in fields.values())
        self.limit = max(1, min(spec.write_batch, BATCH_BYTES // max(1, step_bytes)))
        self.largest = 1.0
        self._buffer = self._empty_buffer()
        self._streams, self._floors = array("q"), array("d")

    @property
    def size(self) -> int:
        return len(self._streams)

    def _empty_buffer(self) -> ReplayBuffer:
        buffer = ReplayBuffer(None, sampler=copy.copy(self._spec.sampler), fields=self._fields)
        buffer.extend(self._no_steps)
        return buffer

    def shard_of(self, streams: Any) -> Any:
        shards = self._spec.shards
        return (streams % shards + self._first_shard) % shards

    def write(self, method: str, given: Given, keywords: dict[str, Any]) -> None:
        """Call one of the buffer's writing methods, and note each new step's stream."""
        ids, before = getattr(self._buffer, method)(*given, **keywords), self.size
        if method == "add":
            self._streams.append(int(keywords["stream"]))
        else:
            streams = keywords.get("stream", keywords.get("streams"))
            streams = np.arange(ids.shape[-1]) if streams is None else to_numpy(streams)
            written = np.broadcast_to(streams, ids.shape)[ids >= 0]
            self._streams.frombytes(written.astype(np.int64).tobytes())
        floor = self.largest if keywords["priority"] is None else _GIVEN
        self._floors += array("d", [floor]) * (self.size - before)

    def take(self) -> list[tuple[int, Steps]]:
        """Empty the area into parts of at most `limit` steps, each with its shard."""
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
                values = self._values(ids[rows])
                parts.append((shard, Steps(values, streams[rows], chosen, default[rows])))
        self._streams, self._floors = array("q"), array("d")
        if len(ids) > 4 * self.limit:  # Give back the memory of one very large write.
            self._buffer = self._empty_buffer()
        else:
            buffer.clear()
        return parts

    def _values(self, ids: Array) -> dict[str, Any]:
        """The steps, with files in place of the frames of JPEG."""
        plain = [name for name in self._fields if name not in self._jpeg]
        found = by_name(self._buffer.get(ids, fields=plain))
        found |= {name: jpeg_bytes(self._buffer, name, ids) for name in self._jpeg}
        return dict(nest((path, found[dotted(path)]) for path, _ in leaves(self._no_steps)))


def open_area(
    spec: Spec, coordinator: Any, method: str, given: Given, keywords: dict[str, Any]
) -> StagingArea | None:
    """An area with the fields that the first write of any handle fixed.

    None if there are none yet, and this write is of empty lists, which fix nothing.
    """
    if (template := ask(coordinator, "template")) is None:
        trial = ReplayBuffer(1, sampler=copy.copy(spec.sampler), fields=spec.fields)
        getattr(trial, method)(*given, **keywords)
        if not trial.fields:
            return None
        template = ask(coordinator, "template", (dict(trial.get([])), trial.fields))
    # Writers take turns, so that those with one stream each spread evenly over the shards.
    return StagingArea(spec, ask(coordinator, "next_writer") % spec.shards, template)
