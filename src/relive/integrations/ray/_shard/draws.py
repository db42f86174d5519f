"""A shard's part of a draw."""

from contextlib import suppress
from typing import Any

import numpy as np

from relive.errors import NotEnoughData
from relive.integrations.ray._messages import Draws, Request
from relive.steps import Batch, Prioritized, ReplayBuffer


def draw(buffer: ReplayBuffer, request: Request, count: int, replace: bool) -> Draws | None:
    """`count` draws, or without `replace` as many as there are. None if nothing is eligible."""
    if not len(buffer):
        return None
    options: dict[str, Any] = {"gamma": request.gamma, "fields": request.fields}
    if request.length is None:
        total = buffer.mass(complete=request.complete)
        options |= {"n_step": request.n_step, "complete": request.complete}
        options |= {"offsets": dict(request.offsets) or None, "pad": request.offsets_pad}
        if not total:
            return None
        batch = buffer.sample(count, **options) if replace else _distinct(buffer, count, options)
        starts = batch.ids
    else:
        cross, pad = request.cross_episodes, request.pad
        total = buffer.mass() if pad else buffer.mass(length=request.length, cross_episodes=cross)
        if not total:
            return None
        batch = buffer.sample_sequences(
            count, request.length, pad=pad, cross_episodes=cross, **options
        )
        starts = batch.ids[:, 0]
    masses, sampler = np.ones(len(starts)), buffer.sampler
    if isinstance(sampler, Prioritized):
        masses = (buffer.priorities(starts) + sampler.eps) ** sampler.alpha
    weightless = not masses.any()
    batch.weights = masses + weightless
    return Draws(batch, total, weightless)


def _distinct(buffer: ReplayBuffer, count: int, options: dict[str, Any]) -> Batch:
    # The buffer does not say how many steps are eligible, so bisect.
    enough, too_many = 1, min(count, len(buffer)) + 1
    with suppress(NotEnoughData):
        return buffer.sample(too_many - 1, replace=False, **options)
    while too_many - enough > 1:
        middle = (enough + too_many) // 2
        try:
            buffer.sample(middle, replace=False, complete=options["complete"], fields=[])
            enough = middle
        except NotEnoughData:
            too_many = middle
    return buffer.sample(enough, replace=False, **options)
