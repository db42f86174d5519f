"""Changing what a buffer holds, other than by appending."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from relive._arguments import integers, whole
from relive._tensors import Array
from relive.errors import FieldError
from relive.steps.kernels import edit
from relive.steps.kernels.records import FROZEN
from relive.steps.operations.device import Edit
from relive.steps.state import rebuild
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.state.refusals import frozen, refusal
from relive.steps.state.relayout import trimmed
from relive.steps.state.ring import Ring
from relive.steps.state.settings import FIRST_ROOM, optional_count
from relive.steps.values import casts
from relive.steps.values.schema import Schema
from relive.steps.values.tensors import SplitValues, lies_on


@locked
def update(handle: Handle, ids: Any, values: Mapping[str, Any]) -> int:
    ring = handle.ring
    if not lies_on(ids, handle.device):
        ids = integers("ids", ids)
    shape = tuple(ids.shape)
    found = _changes(ring.schema, values, shape, handle.device)
    if handle.device is None:
        return _update(handle, ids, found)
    split = SplitValues(found, shape, ring.layout.resident, handle.device)
    found, [ids] = split.fetch(ids)
    ids, found = integers("ids", ids), found | ring.layout.stand_ins(split.words, shape)
    return handle.completing(Edit(handle, ids, split.words), lambda: _update(handle, ids, found))


def _changes(
    schema: Schema, values: Mapping[str, Any], shape: tuple[int, ...], device: Any
) -> dict[int, Any]:
    """The value of each leaf that an update names, with one step's value repeated for all."""
    if not values:
        raise FieldError("update needs at least one field, as in update(ids, reward=rewards).")
    for name in schema.flag_names:
        if name in values:
            raise FieldError(
                f"update cannot change '{name}', which would move an episode's end. "
                "Use end_episode or remove."
            )
    found = schema.flatten(values, partial=True)
    for position, value in found.items():
        leaf = schema.leaves[position]
        if lies_on(value, device):
            if value.shape == leaf.shape:
                found[position] = value.expand(shape + leaf.shape)
            continue
        array = found[position] = casts.as_array(leaf.name, value)
        one_step = leaf.stack_shape if leaf.encoded and array.dtype == object else leaf.shape
        if array.shape == one_step:
            found[position] = np.broadcast_to(array, shape + one_step)
    return found


def _update(handle: Handle, ids: Array, found: dict[int, Any]) -> int:
    block = handle.ring.packer.join(found, ids.shape)
    handle.make_room_for(block)

    def change(ring: Ring) -> int:
        leaves = ring.layout.leaf_table(found, ring.pools)
        return edit.update(ring.address, ids.flatten(), leaves, block)

    if (left := handle.with_room(2 * ids.size, change)) < 0:
        raise refusal(handle.ring, left, ids)
    return left


@locked
def remove(handle: Handle, ids: Array) -> int:
    if handle.device is None:
        return _remove(handle, ids)
    return handle.completing(Edit(handle, ids, {}), lambda: _remove(handle, ids))


def _remove(handle: Handle, ids: Array) -> int:
    ids = np.unique(ids)
    left = handle.with_room(len(ids), lambda ring: edit.remove(ring.address, ids))
    if left < 0:
        raise refusal(handle.ring, left, ids)
    return left


@locked
def end_episode(handle: Handle, stream: Any) -> None:
    stream = whole("stream", stream, 0)
    if edit.cut(handle.ring.address, handle.streams.newest(stream)) == FROZEN:
        raise frozen()


@locked
def clear(handle: Handle) -> None:
    handle.check_writable()
    state = handle.ring.state
    state["dirty"] = 1
    state["oldest"], state["max_priority"] = state["head"], 1.0
    rebuild.rederive(handle.ring)


@locked
def resize(handle: Handle, capacity: Any) -> None:
    capacity = optional_count("capacity", capacity)
    handle.check_writable()
    state = handle.ring.state
    held = int(state["head"] - state["oldest"])
    room = capacity or max(handle.ring.settings.room, FIRST_ROOM)
    handle.reshape(replace(handle.ring.settings, capacity=capacity, room=room))
    if room < held:
        handle.install(trimmed(handle.ring))


@locked
def add_field(handle: Handle, name: Any, default: Any) -> None:
    handle.check_writable()
    settings = handle.ring.settings
    if not settings.schema.leaves:
        raise FieldError(f"The buffer has no fields yet. Put {name!r} in its first write.")
    handle.reshape(replace(settings, schema=settings.schema.with_field(name, default)))


@locked
def freeze(handle: Handle) -> None:
    handle.ring.state["frozen"] = 1


@locked
def reseed(handle: Handle, seed: Any) -> None:
    handle.streams.reseed(seed)
