"""What all shards and handles of one buffer agree on."""

import pickle
import secrets
from dataclasses import dataclass, field
from typing import Any

from ray.experimental import internal_kv

from relive.steps import Prioritized, Uniform

Sampler = Prioritized | Uniform


def tuning_of(sampler: Sampler) -> tuple[float, float] | None:
    """The part of a sampler that the shards need. `beta` is each handle's own."""
    return (sampler.alpha, sampler.eps) if isinstance(sampler, Prioritized) else None


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Spec:
    """A buffer's settings. `lineage` is kept by save and load; `run` is new each time."""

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
    run: str = field(default_factory=new_token)

    def share(self, total: int | None, shard: int) -> int | None:
        """One shard's part of a limit on the whole."""
        return None if total is None else (total + self.shards - 1 - shard) // self.shards


class Board:
    """A few small values in the cluster's own key-value store, which outlives every shard."""

    def __init__(self, token: str) -> None:
        self._prefix = f"relive/{token}/"

    def get(self, key: str, default: Any = None) -> Any:
        stored = internal_kv._internal_kv_get(self._prefix + key)
        return default if stored is None else pickle.loads(stored)

    def set(self, key: str, value: Any) -> None:
        internal_kv._internal_kv_put(self._prefix + key, pickle.dumps(value))

    def propose(self, key: str, value: Any) -> Any:
        """The first value that anyone proposed for `key`."""
        internal_kv._internal_kv_put(self._prefix + key, pickle.dumps(value), overwrite=False)
        return self.get(key)

    def erase(self) -> None:
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True)
