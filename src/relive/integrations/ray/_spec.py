"""What all shards and handles of one buffer agree on."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from relive.steps import Prioritized, Uniform

Sampler = Prioritized | Uniform
Tuning = tuple[float, float]


def tuning_of(sampler: Sampler) -> Tuning | None:
    """The part of a sampler that the shards need. `beta` is each handle's own."""
    return (sampler.alpha, sampler.eps) if isinstance(sampler, Prioritized) else None


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Spec:
    """A buffer's settings. `lineage` is kept by save and load."""

    capacity: int | None
    shards: int
    max_episodes: int | None
    sampler: Sampler
    fields: Any
    seed: int | None
    write_batch: int
    write_delay: float
    prefetch: int
    timeout: float
    snapshots: str | None = None
    snapshot_every: float = 60.0
    loaded_from: str | None = None
    lineage: str = field(default_factory=new_token)

    def share(self, total: int | None, shard: int) -> int | None:
        """One shard's part of a limit on the whole."""
        return None if total is None else (total + self.shards - 1 - shard) // self.shards
