"""The actor: an ordinary `ReplayBuffer`, which comes back from its last snapshot."""

import copy
import os
import secrets
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import ray

from relive._tensors import Array
from relive.errors import CutWarning, DataWarning, FormatError, IdError, ReliveError
from relive.integrations.ray._coordinator import ask
from relive.integrations.ray._ids import Numbering
from relive.integrations.ray._manifest import shard_folder
from relive.integrations.ray._messages import (
    Draws,
    Item,
    Message,
    Priorities,
    Reply,
    Request,
    Steps,
)
from relive.integrations.ray._shard.draws import draw
from relive.integrations.ray._spec import Spec, tuning_of
from relive.steps import Batch, Prioritized, ReplayBuffer, load

_SENDERS_KEPT = 2**14


class Shard:
    """Handles call only `call` and `receive`. The first reaches the other methods by name."""

    def __init__(self, spec: Spec, coordinator: tuple[str, str | None], index: int) -> None:
        for category in (CutWarning, DataWarning):  # The handle that wrote the steps has warned.
            warnings.simplefilter("ignore", category)
        self._spec, self._coordinator, self._index = spec, ray.get_actor(*coordinator), index
        self._lock = threading.Lock()
        self._trouble: str | None = None
        self._load_error: ReliveError | None = None
        self._restore()
        self._begin_life()
        _warm_up()
        if spec.snapshots:
            threading.Thread(target=self._keep_saving, args=[spec.snapshots], daemon=True).start()

    def _restore(self) -> None:
        spec, index = self._spec, self._index
        newest = ask(self._coordinator, "check_in", index)
        folders = [spec.loaded_from] if newest is None else [newest, spec.snapshots]
        self._origin = "empty, since it had no snapshot"
        for folder in filter(None, folders):
            try:
                self._buffer = load(shard_folder(Path(folder), spec.lineage, index))
                if self._buffer.metadata.get("shard") != [spec.lineage, index, spec.shards]:
                    raise FormatError(f"{folder} is damaged: shard {index} is not its own.")
                self._origin = f"from its snapshot in {folder}, with {len(self._buffer):,} steps"
                self._load_error = None
                return
            except ReliveError as error:
                self._load_error = error
                self._origin = f"empty, and takes no snapshot until the next save: {error}"
        self._buffer = ReplayBuffer(
            spec.share(spec.capacity, index),
            max_episodes=spec.share(spec.max_episodes, index),
            sampler=copy.copy(spec.sampler),
            fields=spec.fields,
            seed=None if spec.seed is None else hash((spec.seed, index)) % 2**63,
        )

    def _begin_life(self) -> None:
        saved = self._buffer.metadata
        history = saved.get("history", [])
        last_saved = max((life for life, _ in history), default=-1)
        self._life = ask(self._coordinator, "next_life", self._index, last_saved)
        self._head = self._buffer.stats()["added"]
        history = [*history, [self._life, self._head]]
        self._ids = Numbering(self._index, self._spec.shards, history)
        self._largest: float = saved.get("largest_priority", 1.0)
        self._sampled: int = saved.get("sampled", 0)
        # For each handle: the number of its next message, and the salt of its stream numbers.
        self._senders: dict[str, list[int]] = saved.get("senders", {})
        self._unsaved = False
        if tuning := tuning_of(self._spec.sampler):
            self.tune(*ask(self._coordinator, "tuning") or tuning)
        if self._buffer.fields:
            ask(self._coordinator, "template", (dict(self._buffer.get([])), self._buffer.fields))

    def call(self, method: str, arguments: tuple[Any, ...], sampled: int = 0) -> Reply:
        """`sampled` is how many steps the handle has returned since it last told any shard."""
        with self._lock:
            self._sampled += sampled
            try:
                value = getattr(self, method)(*arguments)
            except ReliveError as error:
                value = error
            return Reply(value, self._life, self._origin, self._trouble, self._largest)

    @ray.method(max_task_retries=-1)  # type: ignore[untyped-decorator]
    def receive(self, message: Message) -> Reply:
        return self.call("_apply", (message,))

    def _apply(self, message: Message) -> ReliveError | None:
        """Apply each item that can be applied, and return the first error."""
        expected, salt = self._senders.get(message.sender, (-1, 0))
        if message.number < expected:
            return None
        if message.number > expected:
            # A new handle, or one whose earlier steps were lost: nothing may join on to those.
            salt = secrets.randbits(63)
        self._senders.pop(message.sender, None)
        self._senders[message.sender] = [message.number + 1, salt]
        if len(self._senders) > _SENDERS_KEPT:
            del self._senders[next(iter(self._senders))]
        first_error = None
        for item in message.items:
            try:
                self._apply_item(item, salt)
            except ReliveError as error:
                first_error = first_error or error
                if isinstance(item, Steps):
                    salt = self._senders[message.sender][1] = secrets.randbits(63)
        self._largest = max(self._largest, message.largest_priority)
        self._unsaved = True
        return first_error

    def _apply_item(self, item: Item, salt: int) -> None:
        if isinstance(item, Steps):
            priority = item.priorities
            if priority is not None:
                priority = np.where(item.default, np.maximum(priority, self._largest), priority)
            self._adopt_fields()
            self._buffer.extend(item.values, stream=item.streams ^ salt, priority=priority)
            self._head += item.size
        elif isinstance(item, Priorities):
            # Many calls are merged in one item, so a wrong id must not take the others with it.
            self._buffer.update_priorities(self._ids.own(item.ids, self._head), item.values)
            self.check_ids(item.ids)
        else:
            self._buffer.end_episode(item.stream ^ salt)

    def _adopt_fields(self) -> None:
        """Take the fields that the first write to any shard fixed."""
        if not self._buffer.fields and (agreed := ask(self._coordinator, "template")):
            self._buffer.extend(agreed[0])

    def hello(self) -> None:
        """The reply shows that the shard is up, and has done the caller's earlier calls."""

    def load_error(self) -> ReliveError | None:
        return self._load_error

    def tune(self, alpha: float, eps: float) -> None:
        sampler = self._buffer.sampler
        if isinstance(sampler, Prioritized) and (sampler.alpha, sampler.eps) != (alpha, eps):
            sampler.alpha, sampler.eps = alpha, eps

    def draw(self, request: Request, count: int, replace: bool) -> Draws | None:
        draws = draw(self._buffer, request, count, replace)
        if draws is not None:
            draws.batch.ids = self._ids.public(draws.batch.ids)
        return draws

    def get(self, ids: Array, options: dict[str, Any]) -> Batch:
        self._adopt_fields()
        batch = self._buffer.get(self._held(ids), **options)
        batch.ids = ids
        return batch

    def shift(self, ids: Array, offsets: Array, cross_episodes: bool) -> Array:
        moved = self._buffer.shift(self._held(ids), offsets, cross_episodes=cross_episodes)
        return self._ids.public(moved)

    def priorities(self, ids: Array) -> Array:
        return self._buffer.priorities(self._held(ids))

    def _held(self, ids: Array) -> Array:
        self.check_ids(ids)
        own = self._ids.own(ids, self._head)
        try:
            self._buffer.priorities(own)
            gone = ids[(own < 0) & (ids >= 0)]
        except IdError:
            gone = ids[~np.isin(own, self._buffer.ids) & (ids >= 0)]
        if gone.size:
            raise IdError(
                f"Step {gone[0]} has left the buffer: it was evicted or removed, or its shard "
                "restarted without it. buffer.ids lists the steps that it holds."
            )
        return own

    def check_ids(self, ids: Array) -> None:
        self._ids.check(ids, self._head)

    def update(self, ids: Array, values: dict[str, Any]) -> int:
        own, self._unsaved = self._ids.own(ids, self._head), True
        return self._buffer.update(own, values) + int(((own < 0) & (ids >= 0)).sum())

    def remove(self, ids: Array) -> int:
        own, self._unsaved = self._ids.own(ids, self._head), True
        return self._buffer.remove(own) + len(np.unique(ids[(own < 0) & (ids >= 0)]))

    def clear(self) -> None:
        self._unsaved = True
        self._buffer.clear()

    def ids(self) -> Array:
        return self._ids.public(self._buffer.ids)

    def length(self) -> int:
        return len(self._buffer)

    def stats(self) -> dict[str, Any]:
        return {**self._buffer.stats(), "sampled": self._sampled}

    def status(self) -> dict[str, Any]:
        node = ray.get_runtime_context().get_node_id()
        held = {"steps": len(self._buffer), "nbytes": self._buffer.nbytes}
        return {**held, "node": node, "pid": os.getpid()}

    def save(self, folder: str) -> None:
        self._buffer.metadata = {
            "shard": [self._spec.lineage, self._index, self._spec.shards],
            "history": self._ids.history,
            "largest_priority": self._largest,
            "sampled": self._sampled,
            "senders": self._senders,
        }
        self._buffer.save(shard_folder(Path(folder), self._spec.lineage, self._index))
        ask(self._coordinator, "note_snapshot", self._index, folder)
        self._load_error = None
        if folder == self._spec.snapshots:
            self._unsaved, self._trouble = False, None

    def _keep_saving(self, folder: str) -> None:
        while True:
            time.sleep(self._spec.snapshot_every)
            with self._lock:
                # A snapshot that could not be read may be sound, so it is not overwritten.
                if self._unsaved and self._load_error is None:
                    try:
                        self.save(folder)
                    except ReliveError as error:
                        self._trouble = f"cannot take its snapshot. {error}"


def _warm_up() -> None:
    """Load or compile the kernels now, since a long first call would look like a dead shard."""
    buffer = ReplayBuffer(2, sampler=Prioritized())
    buffer.update_priorities(buffer.extend(reward=[0.0, 0.0]), 1.0)
    buffer.sample_sequences(1, 2)
    buffer.mass()
