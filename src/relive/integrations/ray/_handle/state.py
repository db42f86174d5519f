"""All that one copy of a `ShardedBuffer` holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.integrations.ray._handle.links import Calls, Links
from relive.integrations.ray._handle.mixing import Feed
from relive.integrations.ray._handle.outbox import Outbox
from relive.integrations.ray._mail import Request
from relive.integrations.ray._spec import Sampler, tuning_of
from relive.steps import Batch, ReplayBuffer

_FEEDS_KEPT = 4


class Handle:
    """Its callers hold `lock`.

    `tuning` is the `alpha` and `eps` that it last knew the shards to have. `empty` is a buffer
    that checks the arguments of reads, so that the errors are those of `ReplayBuffer`.
    """

    def __init__(
        self, links: Links, sampler: Sampler, device: Any, seed: int | None = None
    ) -> None:
        self.links, self.spec, self.sampler, self.device = links, links.spec, sampler, device
        self.outbox = Outbox(links)
        self.lock = self.outbox.lock
        self.random = np.random.default_rng(seed)
        self.tuning = tuning_of(sampler)
        self.empty = ReplayBuffer(1)
        self.feeds: dict[Request, Feed] = {}

    def feed(self, request: Request) -> Feed:
        """The source of such batches. Only the few that were used last are kept."""
        feed = self.feeds.pop(request, None) or Feed(request, self.links, self.outbox, self.random)
        self.feeds[request] = feed
        if len(self.feeds) > _FEEDS_KEPT:
            del self.feeds[next(iter(self.feeds))]
        return feed

    def drop_prefetched(self) -> None:
        for feed in self.feeds.values():
            feed.expire()

    def ask(self, method: str, calls: Calls) -> list[Any]:
        """The answer of each shard in `calls`, which has this handle's writes by then."""
        self.outbox.settle()
        return list(self.links.ask_all(method, calls).values())

    def ask_those_up(self, method: str) -> Mapping[int, Any]:
        self.outbox.settle()
        return self.links.ask_any(method, self.links.to_each())

    def on_device(self, batch: Batch) -> Batch:
        return batch if self.device is None else batch.to(self.device)
