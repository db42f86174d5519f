"""Cutting a rollout into sequences, for a recurrent policy."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from relive._tensors import Array
from relive._trees import tree_map
from relive.steps.batch import Batch
from relive.steps.rollout.memory import Host


def episode_ends(memory: Host, before: Any, flags: Iterable[Any], mask: Array) -> Any:
    """Whether each environment was between episodes before each row, and after the newest.

    `before` says so for the first row. Filler is passed over. Nothing is read back from a device.
    """
    rows, envs = mask.shape
    ended, flagged = (memory.empty((count, envs), np.dtype(bool)) for count in (rows + 1, rows))
    ended[0], ended[1:] = before, False
    for flag in flags:
        flagged[:] = flag.reshape(rows, envs)
        ended[1:] |= flagged
    latest = np.zeros((rows + 1, envs), np.int64)
    np.maximum.accumulate(mask * np.arange(1, rows + 1)[:, None], out=latest[1:])
    return memory.gather(ended, memory.hold(latest * envs + np.arange(envs)))


def starts(drawable: Array, length: int) -> Array:
    """The first id of each sequence that has a step to draw."""
    rows = np.arange(0, len(drawable), length)
    chunks, envs = np.nonzero(np.logical_or.reduceat(drawable, rows))
    return rows[chunks] * drawable.shape[1] + envs  # type: ignore[no-any-return]


def gather(
    memory: Host, fields: dict[str, Any], ended: Any, drawable: Array, first_ids: Array, length: int
) -> Batch:
    """The sequences from `first_ids` on. `ended` is from `episode_ends`."""
    ids = first_ids[:, None] + np.arange(length) * drawable.shape[1]
    is_padding = ids >= drawable.size
    ids[is_padding] = 0
    is_real = drawable.reshape(-1)[ids] & ~is_padding
    places, mask = memory.hold(ids), memory.hold(is_real)
    padding = np.nonzero(is_padding)

    def padded(rows: Any) -> Any:
        values = memory.gather(rows, places)
        if len(padding[0]):
            values[padding] = "" if rows.dtype == object else 0
        return values

    return Batch(
        tree_map(padded, fields),
        ids=memory.hold(np.where(is_real, ids, -1)),
        weights=memory.hold(np.ones(len(ids), np.float32)),
        mask=mask,
        first=memory.gather(ended[:-1], places) & mask,
        last=memory.gather(ended[1:], places) & mask,
    )
