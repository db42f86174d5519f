"""The calls that wait for the shards: reads and edits by id, figures, and `flush`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._tensors import Array, to_numpy
from relive.errors import ArgumentError
from relive.integrations.ray._arguments import field_names, id_array, offset_items
from relive.integrations.ray._handle.drawing import share_tuning
from relive.integrations.ray._handle.state import Handle
from relive.integrations.ray._ids import shard_of
from relive.steps import Batch

_MEAN_OVER = {"mean_reward": "steps", "mean_return": "episodes"}


def flush(handle: Handle) -> None:
    handle.drop_prefetched()
    share_tuning(handle)
    handle.outbox.flush()


def get(
    handle: Handle, ids: Any, n_step: Any, gamma: Any, fields: Any, offsets: Any, pad: Any
) -> Batch:
    handle.empty.get([], n_step=n_step, gamma=gamma, pad=pad)
    ids = id_array(ids)
    flat = ids.ravel()
    options = {"n_step": n_step, "gamma": gamma, "fields": field_names(fields)}
    options |= {"offsets": dict(offset_items(offsets)) or None, "pad": pad}
    owners = shard_of(flat, handle.spec.shards)
    owners[owners < 0] = owners.max(initial=0)  # Any shard can give the zeros for -1.
    calls = {shard: (flat[owners == shard], options) for shard in np.unique(owners).tolist() or [0]}
    by_shard = Batch.concat(handle.ask("get", calls))
    places = np.argsort(np.argsort(owners, kind="stable"))
    return handle.on_device(by_shard[places.reshape(ids.shape)])


def shift(handle: Handle, ids: Any, offsets: Any, cross_episodes: bool) -> Array:
    ids = id_array(ids)
    nowhere = handle.empty.shift(np.full_like(ids, -1), offsets)
    moved = _ask_owners(handle, "shift", ids, to_numpy(offsets), cross_episodes)
    return np.asarray(np.max([nowhere, *moved], 0))


def priorities(handle: Handle, ids: Any) -> Array:
    ids = id_array(ids)
    return np.asarray(sum(_ask_owners(handle, "priorities", ids), np.zeros(ids.shape)))


def update(handle: Handle, ids: Any, values: Any, fields: dict[str, Any]) -> int:
    if not isinstance(values, Mapping | None):
        raise ArgumentError(
            f"Give the fields as keywords or as one mapping, not as {type(values).__name__}."
        )
    if twice := sorted(fields.keys() & set(values or ())):
        raise ArgumentError(f"{twice[0]!r} is given both in the mapping and as a keyword.")
    return _edit(handle, "update", id_array(ids), {**(values or {}), **fields})


def remove(handle: Handle, ids: Any) -> int:
    return _edit(handle, "remove", id_array(ids))


def _edit(handle: Handle, method: str, ids: Array, *arguments: Any) -> int:
    handle.drop_prefetched()
    _ask_owners(handle, "check_ids", ids)  # So that no shard changes if one would refuse.
    return sum(_ask_owners(handle, method, ids, *arguments))


def clear(handle: Handle) -> None:
    flush(handle)
    handle.ask("clear", handle.shards.to_each())


def _ask_owners(handle: Handle, method: str, ids: Array, *arguments: Any) -> list[Any]:
    """Call each shard that owns some of the ids, with -1 in place of the others."""
    owners = shard_of(ids, handle.spec.shards)
    shards = np.unique(owners[owners >= 0]).tolist()
    calls = {shard: (np.where(owners == shard, ids, -1), *arguments) for shard in shards}
    return handle.ask(method, calls)


def stats(handle: Handle) -> dict[str, Any]:
    parts = list(handle.ask_those_up("stats").values())
    return {
        key: _mean(parts, key) if key in _MEAN_OVER else sum(part[key] for part in parts)
        for key in parts[0]
    }


def _mean(parts: list[dict[str, Any]], key: str) -> float | None:
    known = [(part[key], part[_MEAN_OVER[key]]) for part in parts if part[key] is not None]
    return sum(mean * n for mean, n in known) / sum(n for _, n in known) if known else None


def status(handle: Handle) -> list[dict[str, Any] | None]:
    answers = handle.ask_those_up("status")
    return [answers.get(shard) for shard in range(handle.spec.shards)]


def held_ids(handle: Handle) -> Array:
    return np.concatenate(list(handle.ask_those_up("ids").values()))


def length(handle: Handle) -> int:
    return sum(handle.ask_those_up("length").values())
