"""Random batches and their weights, and keeping the shards to the handle's sampler."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from relive.errors import NotEnoughData
from relive.integrations.ray import _manifest
from relive.integrations.ray._arguments import field_names, offset_items
from relive.integrations.ray._handle import mixing
from relive.integrations.ray._handle.state import Handle
from relive.integrations.ray._messages import Request
from relive.integrations.ray._spec import tuning_of
from relive.steps import Batch, Prioritized


def sample(
    handle: Handle,
    size: Any,
    n_step: Any,
    gamma: Any,
    replace: bool,
    complete: bool,
    fields: Any,
    offsets: Any,
    pad: Any,
) -> Batch:
    with suppress(NotEnoughData):
        handle.empty.sample(size, n_step=n_step, gamma=gamma, pad=pad)
    steps = None if n_step is None else int(n_step)
    request = Request(int(size), float(gamma), field_names(fields), steps, bool(complete))
    return _draw(handle, request._replace(offsets=offset_items(offsets), offsets_pad=pad), replace)


def sample_sequences(
    handle: Handle, size: Any, length: Any, pad: bool, cross: bool, gamma: Any, fields: Any
) -> Batch:
    with suppress(NotEnoughData):
        handle.empty.sample_sequences(size, length, gamma=gamma)
    request = Request(int(size), float(gamma), field_names(fields), length=int(length))
    return _draw(handle, request._replace(pad=bool(pad), cross_episodes=bool(cross)), True)


def _draw(handle: Handle, request: Request, replace: bool) -> Batch:
    share_tuning(handle)
    if replace:
        batch = handle.prefetch(request).next()
    else:
        handle.outbox.settle()
        batch = mixing.distinct(request, handle.shards, handle.random)
    handle.shards.sampled += int(np.count_nonzero(batch.mask))
    beta = handle.sampler.beta if isinstance(handle.sampler, Prioritized) else 0.0
    masses = batch.weights
    batch.weights = ((masses.min() / masses) ** beta).astype(np.float32)
    return handle.on_device(batch)


def share_tuning(handle: Handle) -> None:
    """Pass a new `alpha` or `eps` to the shards, to their next lives, and to their snapshots."""
    wanted, spec = tuning_of(handle.sampler), handle.spec
    if wanted is not None and wanted != handle.tuning:
        handle.shards.ask_all("tune", handle.shards.to_each(*wanted))
        handle.shards.ask_coordinator("tuning", wanted)
        handle.tuning = wanted
        handle.drop_prefetched()
        if spec.snapshots:
            _manifest.write(Path(spec.snapshots), spec, handle.sampler)
