"""All that one copy of a `ShardedBuffer` holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.integrations.ray._handle.mixing import Prefetch
from relive.integrations.ray._handle.outbox import Outbox
from relive.integrations.ray._handle.shards import Calls, Shards
from relive.integrations.ray._messages import Request
from relive.integrations.ray._spec import Sampler, tuning_of
from relive.steps import Batch, ReplayBuffer

_PREFETCHES_KEPT = 4


class Handle:
    """Its callers hold `lock`.

    `tuning` is the `alpha` and `eps` that it last knew the shards to have. `empty` is a buffer
    that checks the arguments of reads, so that the errors are those of `ReplayBuffer`.
    """

    def __init__(
        self, shards: Shards, sampler: Sampler, device: Any, seed: int | None = None
    ) -> None:
        self.shards, self.spec, self.sampler, self.device = shards, shards.spec, sampler, device
        self.outbox = Outbox(shards)
        self.lock = self.outbox.lock
        self.random = np.random.default_rng(seed)
        self.tuning = tuning_of(sampler)
        self.empty = ReplayBuffer(1)
        self.prefetches: dict[Request, Prefetch] = {}

    def prefetch(self, request: Request) -> Prefetch:
        """The source of such batches. Only the few that were used last are kept."""
        prefetch = self.prefetches.pop(request, None) or Prefetch(
            request, self.shards, self.outbox, self.random
        )
        self.prefetches[request] = prefetch
        if len(self.prefetches) > _PREFETCHES_KEPT:
            del self.prefetches[next(iter(self.prefetches))]
        return prefetch

    def drop_prefetched(self) -> None:
        for prefetch in self.prefetches.values():
            prefetch.expire()

    def ask(self, method: str, calls: Calls) -> list[Any]:
        """The answer of each shard in `calls`, which has this handle's writes by then."""
        self.outbox.settle()
        return list(self.shards.ask_all(method, calls).values())

    def ask_those_up(self, method: str) -> Mapping[int, Any]:
        self.outbox.settle()
        return self.shards.ask_any(method, self.shards.to_each())

    def on_device(self, batch: Batch) -> Batch:
        return batch if self.device is None else batch.to(self.device)
