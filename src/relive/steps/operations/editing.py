"""Changing what a buffer holds, other than by appending."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from relive.errors import FieldError, IdError
from relive.steps.hints import Array
from relive.steps.kernels import edit, priorities
from relive.steps.kernels.records import FROZEN, NEEDS_ROOM, UNKNOWN_ID
from relive.steps.operations.writing import bad_priority, priority_values
from relive.steps.state import rebuild
from relive.steps.state.handle import Handle, frozen
from relive.steps.state.relayout import trimmed
from relive.steps.state.ring import Ring
from relive.steps.state.settings import FIRST_ROOM, optional_count
from relive.steps.values import casts
from relive.steps.values.arguments import integers, whole
from relive.steps.values.packing import stored_form


def id_error(ring: Ring, ids: Array) -> IdError:
    """Why these ids cannot be used: one was never given out, or one has left."""
    head = int(ring.state["head"])
    unknown = ids[(ids < -1) | (ids >= head)]
    if unknown.size:
        given = f"Its ids so far run from 0 to {head - 1}" if head else "It has had no steps yet"
        return IdError(f"This buffer never gave out the id {unknown[0]}. {given}.")
    gone = ids[(ids >= 0) & ~ring.holds(ids)]
    return IdError(
        f"Step {gone[0]} has left the buffer: it was evicted or removed. "
        "buffer.ids lists the steps that it holds."
    )


def _refusal(ring: Ring, result: int, ids: Array) -> Exception:
    return frozen() if result == FROZEN else id_error(ring, ids)


def update_priorities(handle: Handle, ids: Any, given: Any) -> int:
    if type(ids) is not np.ndarray or ids.dtype != np.int64:
        ids = integers("ids", ids)
    values = priority_values("priorities", given, ids.shape)
    with handle.lock:
        left = priorities.update_priorities(handle.ring.address, ids.tobytes(), values.tobytes())
        if left >= 0:
            return left
        if left in (FROZEN, UNKNOWN_ID):
            raise _refusal(handle.ring, left, ids)
        raise bad_priority(np.abs(values[ids >= 0]).max())


def update(handle: Handle, ids: Any, values: Mapping[str, Any]) -> int:
    ids = integers("ids", ids)
    with handle.lock:
        schema = handle.ring.schema
        if not values:
            raise FieldError("update needs at least one field, as in update(ids, reward=rewards).")
        for name in schema.flag_names:
            if name in values:
                raise FieldError(
                    f"update cannot change '{name}', which would move an episode's end. "
                    "Use end_episode or remove."
                )
        found, parts = schema.flatten(values, partial=True), []
        for position, value in found.items():
            leaf = schema.leaves[position]
            array = casts.numeric(leaf.name, value)
            if array.shape == leaf.shape:
                array = np.broadcast_to(array, ids.shape + leaf.shape)
            parts.append(stored_form(leaf, ids.shape, array))
        block = b"".join(parts)
        while True:
            ring = handle.ring
            leaves = ring.layout.leaf_table(found, ring.pools).tobytes()
            left = edit.update(ring.address, ids.tobytes(), leaves, block)
            if left >= 0:
                return left
            if left != NEEDS_ROOM:
                raise _refusal(ring, left, ids)
            handle.make_room(2 * ids.size)


def remove(handle: Handle, ids: Any) -> int:
    ids = np.unique(integers("ids", ids))
    with handle.lock:
        while (left := edit.remove(handle.ring.address, ids.tobytes())) == NEEDS_ROOM:
            handle.make_room(len(ids))
        if left < 0:
            raise _refusal(handle.ring, left, ids)
        return left


def end_episode(handle: Handle, stream: Any) -> None:
    stream = whole("stream", stream, 0)
    with handle.lock:
        if edit.cut(handle.ring.address, handle.streams.newest(stream)) == FROZEN:
            raise frozen()


def clear(handle: Handle) -> None:
    with handle.lock:
        handle.check_writable()
        state = handle.ring.state
        state["dirty"] = 1
        state["oldest"] = state["head"]
        rebuild.rederive(handle.ring)


def resize(handle: Handle, capacity: Any) -> None:
    capacity = optional_count("capacity", capacity)
    with handle.lock:
        handle.check_writable()
        state = handle.ring.state
        held = int(state["head"] - state["oldest"])
        room = capacity or max(held, FIRST_ROOM)
        handle.reshape(replace(handle.ring.settings, capacity=capacity, room=room))
        if room < held:
            handle.install(trimmed(handle.ring))


def add_field(handle: Handle, name: Any, default: Any) -> None:
    with handle.lock:
        handle.check_writable()
        settings = handle.ring.settings
        if not settings.schema.leaves:
            raise FieldError(f"The buffer has no fields yet. Put {name!r} in its first write.")
        handle.reshape(replace(settings, schema=settings.schema.with_field(name, default)))


def freeze(handle: Handle) -> None:
    with handle.lock:
        handle.ring.state["frozen"] = 1
