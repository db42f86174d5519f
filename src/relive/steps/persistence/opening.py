"""Turning a buffer's arguments into the right kind of handle."""

from collections.abc import Callable
from functools import partial
from typing import Any

from relive._arguments import folder_path
from relive.errors import ArgumentError
from relive.steps.persistence import mapped, snapshots
from relive.steps.persistence.copies import in_memory, on_device
from relive.steps.persistence.manifest import SNAPSHOT
from relive.steps.rate import RateLimit
from relive.steps.samplers import Prioritized, Sampler, Uniform
from relive.steps.state.handle import Handle
from relive.steps.state.rebuild import derive
from relive.steps.state.ring import Ring
from relive.steps.state.settings import FIRST_ROOM, Settings, optional_count
from relive.steps.state.streams import Streams
from relive.steps.values.fields import by_dotted_name


def create(
    capacity: Any,
    max_episodes: Any,
    sampler: Any,
    fields: Any,
    path: Any,
    device: Any,
    rate: Any,
    seed: Any,
) -> Handle:
    sampler = Uniform() if sampler is None else sampler
    if not isinstance(sampler, Sampler):
        raise ArgumentError(f"sampler must be Uniform() or Prioritized(), not {sampler!r}.")
    if not isinstance(rate, RateLimit | None):
        raise ArgumentError(f"rate must be a RateLimit, not {rate!r}.")
    capacity = optional_count("capacity", capacity)
    settings = Settings(
        capacity,
        capacity or FIRST_ROOM,
        optional_count("max_episodes", max_episodes),
        isinstance(sampler, Prioritized),
        rate,
        {} if fields is None else by_dotted_name(fields),
    )
    if path is not None and (folder_path(path) / SNAPSHOT).exists():
        raise ArgumentError(
            f"{path} holds a snapshot, and path= would start an empty buffer beside it. "
            "Resume it with relive.load, or choose another folder."
        )
    start = partial(_start_empty, sampler)
    return on_device(_place(path, device)(settings, {}, start, Streams(seed), sampler, {}), device)


def _start_empty(sampler: Sampler, ring: Ring) -> None:
    ring.state["max_priority"] = 1.0
    if isinstance(sampler, Prioritized):
        for name in ("alpha", "beta", "eps"):
            ring.state[name] = getattr(sampler, name)
    derive(ring)


def load(folder: Any, device: Any, path: Any) -> Handle:
    return on_device(snapshots.load(folder_path(folder), _place(path, device)), device)


def _place(path: Any, device: Any) -> Callable[..., Handle]:
    if path is None:
        return in_memory
    if device is not None:
        raise ArgumentError("Give path= or device=, not both. Move each batch with batch.to.")
    return partial(mapped.create, folder_path(path))


def open_folder(path: Any, seed: Any, read_only: bool) -> Handle:
    return mapped.open_folder(folder_path(path), Streams(seed), read_only)
