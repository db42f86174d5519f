"""Checks on the arguments that no `ReplayBuffer` checks for the handle."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from relive._arguments import folder_path, integers, offsets_by_name, real, whole
from relive._tensors import Array
from relive.errors import ArgumentError, IdError
from relive.integrations.ray._messages import Offsets

MANIFEST = "relive-shards.json"
_MAX_SHARDS = 4096


def field_names(fields: Any) -> tuple[str, ...] | None:
    if fields is None:
        return None
    listed = isinstance(fields, Iterable) and not isinstance(fields, str)
    names = tuple(fields) if listed else ()
    if not listed or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"fields must be a list of names, not {fields!r}.")
    return names


def offset_items(offsets: Any) -> Offsets:
    return () if offsets is None else tuple(offsets_by_name(offsets).items())


def id_array(ids: Any) -> Array:
    """A private int64 copy of `ids`."""
    array = integers("ids", ids).copy()
    if (array < -1).any():
        raise IdError(f"This buffer never gave out the id {array[array < -1][0]}.")
    return array


def seconds(name: str, value: Any) -> float:
    if not (number := real(name, value)):
        raise ArgumentError(f"{name} must be a number of seconds above 0, not {value!r}.")
    return number


def checked_limits(capacity: Any, shards: Any, max_episodes: Any) -> dict[str, Any]:
    shards = whole("shards", shards, most=_MAX_SHARDS)
    limits = {"shards": shards, "capacity": capacity, "max_episodes": max_episodes}
    for name in ("capacity", "max_episodes"):
        if limits[name] is not None:
            limits[name] = whole(name, limits[name], most=2**48)
            if limits[name] < shards:
                raise ArgumentError(
                    f"{name} is split evenly, so it must be at least the number of shards "
                    f"({shards}), not {limits[name]}."
                )
    return limits


def checked_options(
    snapshots: Any,
    snapshot_every: Any,
    write_batch: Any,
    write_delay: Any,
    prefetch: Any,
    timeout: Any,
    loaded_from: Path | None = None,
) -> dict[str, Any]:
    folder = None if snapshots is None else folder_path(snapshots)
    resumes = folder and loaded_from and folder.resolve() == loaded_from.resolve()
    if folder and (folder / MANIFEST).exists() and not resumes:
        raise ArgumentError(
            f"{folder} holds a saved buffer, which the snapshots would overwrite. Go on from "
            "it with ShardedBuffer.load(folder, snapshots=folder), or choose another folder."
        )
    return {
        "snapshots": None if folder is None else str(folder),
        "snapshot_every": seconds("snapshot_every", snapshot_every),
        "write_batch": whole("write_batch", write_batch, most=2**31),
        "write_delay": seconds("write_delay", write_delay),
        "prefetch": whole("prefetch", prefetch, 0, 2**31),
        "timeout": seconds("timeout", timeout),
    }
