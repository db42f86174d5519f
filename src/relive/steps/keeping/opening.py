"""Turning a buffer's arguments into the right kind of handle."""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from relive.errors import ArgumentError
from relive.steps.keeping import snapshots
from relive.steps.keeping.copies import in_memory, on_device
from relive.steps.keeping.documents import folder_path
from relive.steps.rate import RateLimit
from relive.steps.samplers import Prioritized, Uniform
from relive.steps.state.handle import Handle, Sampler, empty_ring, start_state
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
    if path is None:
        return on_device(Handle(empty_ring(settings, sampler), Streams(seed), sampler), device)
    start = partial(start_state, like=sampler)
    return _in_folder(path, device)(settings, {}, start, Streams(seed), sampler)


def load(folder: Any, device: Any, path: Any) -> Handle:
    place = in_memory if path is None else _in_folder(path, device)
    return on_device(snapshots.load(folder_path(folder), place), device)


def _in_folder(path: Any, device: Any) -> Callable[..., Handle]:
    if device is not None:
        raise ArgumentError("Give path= or device=, not both. Move each batch with batch.to.")
    return partial(_mapped().create, folder_path(path))


def open_folder(path: Any, seed: Any) -> Handle:
    handle: Handle = _mapped().open_folder(folder_path(path), seed)
    return handle


def _mapped() -> ModuleType:
    if os.name != "posix":
        raise ArgumentError("path= needs Linux or macOS. Keep the buffer in memory, and use save.")
    from relive.steps.keeping import mapped

    return mapped
