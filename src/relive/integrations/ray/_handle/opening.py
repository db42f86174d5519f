"""A handle on a buffer that is new, loaded or found by name, and saving and closing that buffer."""

import copy
from pathlib import Path
from typing import Any

from relive._tensors import torch_device
from relive.integrations.ray import _manifest
from relive.integrations.ray._errors import ShardError
from relive.integrations.ray._handle import launch, queries
from relive.integrations.ray._handle.state import Handle
from relive.integrations.ray._spec import Sampler, Spec
from relive.steps import Prioritized


def start(
    spec: Spec, sampler: Sampler, device: Any, name: str | None, actor_options: Any
) -> Handle:
    device = None if device is None else torch_device(device)
    shards = launch.start(spec, name, actor_options)
    handle = Handle(shards, sampler, device, spec.seed)
    if spec.snapshots:
        try:
            save(handle, Path(spec.snapshots))
        except BaseException:
            close(handle)
            raise
    return handle


def find(name: str, namespace: str | None, device: Any) -> Handle:
    device = None if device is None else torch_device(device)
    shards = launch.find(name, namespace)
    sampler = copy.copy(shards.spec.sampler)
    if isinstance(sampler, Prioritized) and (tuning := shards.ask_coordinator("tuning")):
        sampler.alpha, sampler.eps = tuning
    return Handle(shards, sampler, device)


def save(handle: Handle, folder: Path) -> None:
    _manifest.prepare(folder, handle.spec.lineage)
    queries.flush(handle)
    shards = handle.shards
    shards.ask_all("hello", shards.to_each())
    saved = shards.collect(shards.send("save", shards.to_each(str(folder))), patient=True)
    if died := set(range(handle.spec.shards)) - saved.keys():
        raise ShardError(f"Shard {min(died)} died while it was saving. Save again.")
    _manifest.write(folder, handle.spec, handle.sampler)


def close(handle: Handle) -> None:
    handle.prefetches.clear()
    handle.outbox.stop_timer()
    launch.stop(handle.shards)
