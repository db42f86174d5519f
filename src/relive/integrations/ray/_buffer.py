"""`ShardedBuffer`, the handle, which checks arguments, locks and delegates."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from relive._arguments import folder_path
from relive._tensors import Array
from relive.integrations.ray import _manifest
from relive.integrations.ray._arguments import checked_limits, checked_options, id_array
from relive.integrations.ray._handle import drawing, opening, queries
from relive.integrations.ray._handle.shards import Shards
from relive.integrations.ray._handle.state import Handle
from relive.integrations.ray._spec import Sampler, Spec
from relive.steps import Batch, ReplayBuffer, Uniform

Folder = str | os.PathLike[str]
FieldNames = Iterable[str] | None
Value = ArrayLike | Mapping[str, Any] | Sequence[Any]
Values = Mapping[str, Value] | None
Offsets = Mapping[str, ArrayLike] | None
Pad = Literal["edge", "zeros"]


class ShardedBuffer:
    """One replay buffer, spread over `shards` Ray actors that each hold a `ReplayBuffer`.

    The calls mean what they do on a `ReplayBuffer`, but writes are batched and return nothing, and
    samples are prefetched. Each copy of the handle, as passed to a task or an actor, has its own
    streams. One stream fills only one shard, so use at least as many streams as shards.

    Args:
        capacity: Split evenly among the shards, like `max_episodes`. Each evicts on its own.
        shards: They are placed on each node that has CPUs in turn, and reserve no CPU.
        sampler: As for `ReplayBuffer`, like `fields`.
        device: Batches arrive as tensors there. The shards keep their steps in main memory.
        seed: Of the shards and the first handle. Draws still depend on timing.
        name: For `find`.
        snapshots: A folder that all nodes share, for a shard that dies to come back from.
        snapshot_every: The seconds between the saves of a shard that has changed.
        write_batch: A handle sends its steps once it has that many, or 16 MiB.
        write_delay: Or once it has held one for that many seconds.
        prefetch: The most batches in one fetch, up to 16 MiB. With 0, each is drawn on demand.
        timeout: The seconds that a call waits for a shard that it needs, before `ShardError`.
            Ray gets that long, and at least 60 s, to start new shards.
        actor_options: Ray's options for each shard, such as `{"num_cpus": 1}`. With a `name`,
            `{"lifetime": "detached"}` lets the buffer outlive its job.
    """

    def __init__(
        self,
        capacity: int | None,
        shards: int = 2,
        *,
        max_episodes: int | None = None,
        sampler: Sampler | None = None,
        fields: Mapping[str, Any] | None = None,
        device: Any = None,
        seed: int | None = None,
        name: str | None = None,
        snapshots: Folder | None = None,
        snapshot_every: float = 60.0,
        write_batch: int = 131_072,
        write_delay: float = 0.25,
        prefetch: int = 32,
        timeout: float = 60.0,
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        ReplayBuffer(1, sampler=copy.copy(sampler), fields=fields, seed=seed)  # It checks them.
        sampler = Uniform() if sampler is None else sampler
        spec = Spec(
            sampler=copy.copy(sampler),
            fields=copy.deepcopy(fields),
            seed=None if seed is None else int(seed),
            **checked_limits(capacity, shards, max_episodes),
            **checked_options(
                snapshots, snapshot_every, write_batch, write_delay, prefetch, timeout
            ),
        )
        self._handle = opening.start(spec, sampler, device, name, actor_options)

    @classmethod
    def load(
        cls,
        folder: Folder,
        *,
        device: Any = None,
        name: str | None = None,
        snapshots: Folder | None = None,
        snapshot_every: float = 60.0,
        write_batch: int = 131_072,
        write_delay: float = 0.25,
        prefetch: int = 32,
        timeout: float = 60.0,
        actor_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Start new shards from what `save` or `snapshots=` wrote.

        The steps keep their ids, and the number of shards stays. The keywords are the
        constructor's.

        Raises:
            FormatError: The folder is damaged, or of a newer version.
        """
        path = folder_path(folder)
        options = checked_options(
            snapshots, snapshot_every, write_batch, write_delay, prefetch, timeout, path
        )
        spec = Spec(seed=None, loaded_from=str(path), **_manifest.read(path), **options)
        return cls._around(
            opening.start(spec, copy.copy(spec.sampler), device, name, actor_options)
        )

    @classmethod
    def find(cls, name: str, *, namespace: str | None = None, device: Any = None) -> Self:
        """A new handle on the running buffer that was given `name`."""
        return cls._around(opening.find(name, namespace, device))

    @classmethod
    def _around(cls, handle: Handle) -> Self:
        buffer = cls.__new__(cls)
        buffer._handle = handle
        return buffer

    def add(
        self,
        values: Values = None,
        /,
        *,
        stream: int = 0,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> None:
        """Queue one step for the shard of its stream, with the arguments of `ReplayBuffer.add`.

        Like every write, it returns no id, leaves within `write_delay`, and waits only while the
        queue is full. End each writer with `flush`: what is still queued dies with the process.

        Raises:
            FieldError: The step does not fit the fields that the first write of any handle fixed.
            ShardError: The queue stayed full for `timeout`. The call has written nothing.
        """
        self._write("add", values, {**fields, "stream": stream, "priority": priority})

    def extend(
        self,
        values: Values = None,
        /,
        *,
        stream: int = 0,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> None:
        """Queue consecutive steps of a stream, as `add` does one. The leading axis is time."""
        self._write("extend", values, {**fields, "stream": stream, "priority": priority})

    def add_vector(
        self,
        values: Values = None,
        /,
        *,
        streams: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> None:
        """Queue one step from each environment, but for those that `mask` leaves out."""
        options = {"streams": streams, "mask": mask, "priority": priority}
        self._write("add_vector", values, fields | options)

    def extend_vector(
        self,
        values: Values = None,
        /,
        *,
        streams: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> None:
        """Queue a rollout, whose leading axes are time and environments."""
        options = {"streams": streams, "mask": mask, "priority": priority}
        self._write("extend_vector", values, fields | options)

    def _write(self, method: str, values: Values, keywords: dict[str, Any]) -> None:
        with self._handle.lock:
            self._handle.outbox.write(method, () if values is None else (values,), keywords)

    def end_episode(self, stream: int = 0) -> None:
        """Make the stream's newest step a cut, unless it already ends its episode."""
        with self._handle.lock:
            self._handle.outbox.end_episode(stream)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set raw priorities. Steps that have left, or that a restart lost, are skipped."""
        with self._handle.lock:
            self._handle.outbox.update_priorities(id_array(ids), priorities)

    def flush(self) -> None:
        """Wait until the shards hold this handle's writes, and raise if they refused one.

        Prefetched batches are dropped, so the next sample sees everything flushed before it.
        """
        with self._handle.lock:
            queries.flush(self._handle)

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int | None = 1,
        gamma: float = 0.99,
        replace: bool = True,
        complete: bool = False,
        fields: FieldNames = None,
        offsets: Offsets = None,
        pad: Pad = "edge",
    ) -> Batch:
        """Draw random steps, with the chances and weights that one big buffer would give them.

        The arguments are those of `ReplayBuffer.sample`. The batch was drawn at most a second ago,
        from the shards that were up. After `flush`, or with `replace=False`, it is drawn afresh.

        Raises:
            NotEnoughData: No step can be drawn, or too few for `replace=False`.
            ShardError: No shard came up within `timeout`.
        """
        with self._handle.lock:
            return drawing.sample(
                self._handle, batch_size, n_step, gamma, replace, complete, fields, offsets, pad
            )

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        pad: bool = False,
        cross_episodes: bool = False,
        gamma: float = 0.99,
        fields: FieldNames = None,
    ) -> Batch:
        """Windows of consecutive steps, shaped `(batch_size, length, ...)`, with a weight each."""
        with self._handle.lock:
            return drawing.sample_sequences(
                self._handle, batch_size, length, pad, cross_episodes, gamma, fields
            )

    def get(
        self,
        ids: ArrayLike,
        *,
        n_step: int | None = 1,
        gamma: float = 0.99,
        fields: FieldNames = None,
        offsets: Offsets = None,
        pad: Pad = "edge",
    ) -> Batch:
        """Read steps by id, in the shape of `ids`, as `ReplayBuffer.get` does. -1 gives zeros.

        Raises:
            IdError: A step was evicted or removed, or its shard restarted without it.
            ShardError: Its shard did not come up within `timeout`.
        """
        with self._handle.lock:
            return queries.get(self._handle, ids, n_step, gamma, fields, offsets, pad)

    def shift(self, ids: ArrayLike, offsets: ArrayLike, *, cross_episodes: bool = False) -> Array:
        """The ids that many steps later, or earlier, in the same episode, else -1."""
        with self._handle.lock:
            return queries.shift(self._handle, ids, offsets, bool(cross_episodes))

    def priorities(self, ids: ArrayLike) -> Array:
        """The raw priority of each step: 1 under `Uniform`, and 0 for the id -1."""
        with self._handle.lock:
            return queries.priorities(self._handle, ids)

    def update(self, ids: ArrayLike, values: Values = None, /, **fields: Value) -> int:
        """Change these fields of these steps now, and return how many of them had left."""
        with self._handle.lock:
            return queries.update(self._handle, ids, values, fields)

    def remove(self, ids: ArrayLike) -> int:
        """Remove steps now, and return how many had left already."""
        with self._handle.lock:
            return queries.remove(self._handle, ids)

    def clear(self) -> None:
        """Remove every step. The fields stay, and no id is used again."""
        with self._handle.lock:
            queries.clear(self._handle)

    def stats(self) -> dict[str, Any]:
        """What `ReplayBuffer.stats` gives, over the shards that are up."""
        with self._handle.lock:
            return queries.stats(self._handle)

    def status(self) -> list[dict[str, Any] | None]:
        """Each shard's `steps`, `nbytes`, Ray `node` id and `pid`, or None while it is down."""
        with self._handle.lock:
            return queries.status(self._handle)

    def save(self, folder: Folder) -> None:
        """Flush, and snapshot every shard into a folder that all nodes share."""
        with self._handle.lock:
            opening.save(self._handle, folder_path(folder))

    def close(self) -> None:
        """End the shards, for every handle. What has not been saved is lost."""
        with self._handle.lock:
            opening.close(self._handle)

    @property
    def ids(self) -> Array:
        """The ids of the steps held: shard by shard, and oldest first within each."""
        with self._handle.lock:
            return queries.held_ids(self._handle)

    @property
    def sampler(self) -> Sampler:
        """`beta` is this handle's own. `alpha` and `eps` reach the shards at its next draw."""
        return self._handle.sampler

    @property
    def capacity(self) -> int | None:
        """The most steps held, over all shards."""
        return self._handle.spec.capacity

    @property
    def max_episodes(self) -> int | None:
        """The most episodes held, over all shards."""
        return self._handle.spec.max_episodes

    @property
    def device(self) -> Any:
        """Where this handle's batches arrive, or None for NumPy arrays."""
        return self._handle.device

    @property
    def shards(self) -> int:
        """How many actors hold the steps."""
        return self._handle.spec.shards

    def __len__(self) -> int:
        with self._handle.lock:
            return queries.length(self._handle)

    def __repr__(self) -> str:
        return f"ShardedBuffer({self.capacity}, shards={self.shards}, sampler={self.sampler})"

    def __getstate__(self) -> tuple[Any, ...]:
        handle = self._handle
        actors = handle.shards.coordinator, handle.shards.actors
        return handle.spec, *actors, copy.copy(handle.sampler), handle.device

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        spec, coordinator, actors, sampler, device = state
        self._handle = Handle(Shards(spec, coordinator, actors), sampler, device)
