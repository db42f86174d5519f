"""Ids that are unique across shards, and across the lives of one shard.

A shard that restarts from a snapshot counts on from there, and so uses its own ids a second time.
The id that users see therefore also holds the life in which the step was written:
`life << 48 | own id * shards + shard`.
"""

import numpy as np

from relive._tensors import Array
from relive.errors import CapacityError, IdError

_LIFE_SHIFT = 48
_PLACE = (1 << _LIFE_SHIFT) - 1
_MAX_LIFE = (1 << 63 - _LIFE_SHIFT) - 1


def shard_of(ids: Array, shards: int) -> Array:
    """The shard of each id, and -1 for -1."""
    return np.where(ids < 0, -1, (ids & _PLACE) % shards)


class Numbering:
    """One shard's ids. `history` lists each life, with the first own id that it gave out."""

    def __init__(self, shard: int, shards: int, history: list[list[int]]) -> None:
        self.shard, self.shards, self.history = shard, shards, history
        self._lives, self._starts = np.array(history, np.int64).T
        if self._lives[-1] > _MAX_LIFE:
            raise CapacityError(
                f"A shard can be restarted or loaded {_MAX_LIFE:,} times. "
                "Copy the steps into a new buffer."
            )

    def public(self, own: Array) -> Array:
        lives = self._lives[np.searchsorted(self._starts, own, "right") - 1]
        return np.where(own < 0, -1, lives << _LIFE_SHIFT | own * self.shards + self.shard)

    def own(self, ids: Array, head: int) -> Array:
        """The own id of each, or -1 if this life has no such step. `head` is the next own id."""
        own = (ids & _PLACE) // self.shards
        return np.where((own < head) & (self.public(own) == ids), own, -1)

    def check(self, ids: Array, head: int) -> None:
        """Refuse ids that lie in the future."""
        unknown = ids[ids >= self.public(np.array(head))]
        if unknown.size:
            raise IdError(f"This buffer never gave out the id {unknown[0]}.")
