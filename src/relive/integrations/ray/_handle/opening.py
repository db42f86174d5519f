"""A handle on a buffer that is new, loaded or found by name, and saving and closing that buffer."""

import copy
from pathlib import Path
from typing import Any

from relive._tensors import torch_device
from relive.integrations.ray import _folder
from relive.integrations.ray._handle import asking, launch
from relive.integrations.ray._handle.links import ShardError
from relive.integrations.ray._handle.state import Handle
from relive.integrations.ray._spec import Board, Sampler, Spec
from relive.steps import Prioritized


def start(
    spec: Spec, sampler: Sampler, device: Any, name: str | None, actor_options: Any
) -> Handle:
    device = None if device is None else torch_device(device)
    links = launch.start(spec, name, actor_options)
    handle = Handle(links, sampler, device, spec.seed)
    if spec.snapshots:
        try:
            save(handle, Path(spec.snapshots))
        except BaseException:
            close(handle)
            raise
    return handle


def find(name: str, namespace: str | None, device: Any) -> Handle:
    device = None if device is None else torch_device(device)
    links = launch.find(name, namespace)
    sampler = copy.copy(links.spec.sampler)
    if isinstance(sampler, Prioritized) and (tuning := Board(links.spec.run).get("tuning")):
        sampler.alpha, sampler.eps = tuning
    return Handle(links, sampler, device)


def save(handle: Handle, folder: Path) -> None:
    _folder.check_replaceable(folder)
    asking.flush(handle)
    links = handle.links
    links.ask_all("hello", links.to_each())
    saved = links.collect(links.send("save", links.to_each(str(folder))), patient=True)
    if died := set(range(handle.spec.shards)) - saved.keys():
        raise ShardError(f"Shard {min(died)} died while it was saving. Save again.")
    _folder.write(folder, handle.spec, handle.sampler)


def close(handle: Handle) -> None:
    handle.feeds.clear()
    handle.outbox.stop_timer()
    launch.stop(handle.links)
