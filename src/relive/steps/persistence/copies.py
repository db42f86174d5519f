"""Taking a buffer's state apart and putting it together, for copies, pickles and snapshots."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relive._arguments import real, whole
from relive._tensors import Array, torch_device
from relive.errors import FormatError
from relive.steps.operations import editing, walking
from relive.steps.persistence import manifest
from relive.steps.persistence.metadata import as_json
from relive.steps.persistence.moving import moved, on_host
from relive.steps.samplers import Sampler
from relive.steps.state import arrays, rebuild
from relive.steps.state import ring as rings
from relive.steps.state.device import Tables
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked, unwinding
from relive.steps.state.relayout import trimmed
from relive.steps.state.ring import Ring, is_primary
from relive.steps.state.settings import Settings
from relive.steps.state.streams import Streams

COUNTERS = ("head", "oldest", "sampled", "ranks", "frozen")
TUNING = ("max_priority", "alpha", "beta", "eps")

Piece = tuple[str, int, Array]
"""An array's name, an offset in it, and the bytes from there."""


def spans_in_use(ring: Ring) -> dict[str, list[arrays.Span]]:
    return {name: ring.spans(name) for name in ring.arrays if is_primary(name)}


def describe(handle: Handle, ring: Ring) -> dict[str, Any]:
    """Everything but the arrays' bytes and the metadata, as JSON. The caller holds the lock."""
    state = handle.stored_state()
    return {
        "settings": ring.settings.to_json(),
        "state": {name: state[name].item() for name in COUNTERS + TUNING},
        "streams": handle.streams.to_json(int(ring.state["oldest"])),
        "sizes": {
            name: max((stop for _, stop in spans), default=0)
            for name, spans in spans_in_use(ring).items()
        },
    }


def in_memory(
    settings: Settings,
    least: dict[str, int],
    start: Callable[[Ring], None],
    streams: Streams,
    sampler: Sampler | None,
    metadata: dict[str, Any],
) -> Handle:
    """A buffer whose ring `start` fills. `mapped.create` is the other such place."""
    ring = rings.build(settings, least)
    start(ring)
    handle = Handle(ring, streams, sampler)
    handle.metadata = metadata
    return handle


def restore(
    header: dict[str, Any],
    fill: Callable[[Ring], None],
    *,
    proven: bool,
    place: Callable[..., Handle] = in_memory,
) -> Handle:
    """A buffer, from `describe`'s result plus `metadata`. `fill` fills its arrays and derives."""
    sizes = {name: whole(name, nbytes, 0) for name, nbytes in header["sizes"].items()}

    def start(ring: Ring) -> None:
        room = {name: nbytes for name, nbytes in ring.sizes.items() if is_primary(name)}
        if room.keys() != sizes.keys() or any(sizes[name] > room[name] for name in room):
            raise FormatError("its arrays are not those that its fields need")
        for name in COUNTERS:
            ring.state[name] = whole(name, header["state"][name], 0, 2**62)
        for name in TUNING:
            ring.state[name] = real(name, header["state"][name])
        if ring.state["head"] - ring.state["oldest"] >= ring.slots:
            raise FormatError("it has more steps than its capacity")
        fill(ring)

    streams = Streams.from_json(header["streams"], proven=proven)
    return place(
        Settings.from_json(header["settings"]), sizes, start, streams, None, header["metadata"]
    )


def on_device(handle: Handle, device: Any) -> Handle:
    if device is not None:
        handle.install(moved(handle.ring, torch_device(device)))
    return handle


def _fill(pieces: list[Piece], ring: Ring) -> None:
    for name, start, piece in pieces:
        ring.arrays[name][start : start + len(piece)] = piece
    rebuild.derive(ring)


def _pieces(ring: Ring) -> list[Piece]:
    return [
        (name, start, ring.arrays[name][start:stop])
        for name, spans in spans_in_use(ring).items()
        for start, stop in spans
    ]


@locked
def duplicate(handle: Handle, keep_rate: bool = True, /) -> Handle:
    """An independent copy, in memory or on the same device."""
    handle.complete()
    source, rate = handle.ring, handle.rate if keep_rate else None

    def fill(ring: Ring) -> None:
        _fill(_pieces(source), ring)
        if handle.device is not None:
            ring.tables = Tables(ring, source, share=False)

    def place(settings: Settings, *others: Any) -> Handle:
        return in_memory(replace(settings, rate=rate, device=handle.device), *others)

    header = {**describe(handle, source), "metadata": deepcopy(handle.read_metadata())}
    return restore(header, fill, proven=True, place=place)


@locked
def to_parts(handle: Handle) -> dict[str, Any]:
    """A buffer as plain values, for handing to another process."""
    ring = on_host(handle)
    return {
        **describe(handle, ring),
        "version": manifest.FORMAT.version,
        "pieces": [(name, start, piece.copy()) for name, start, piece in _pieces(ring)],
        "metadata": as_json(handle.read_metadata()),
        "device": handle.device and str(handle.device),
    }


def from_parts(parts: dict[str, Any]) -> Handle:
    manifest.FORMAT.migrate(parts, parts["version"], "This buffer")
    return on_device(restore(parts, partial(_fill, parts["pieces"]), proven=True), parts["device"])


@unwinding
def split(handle: Handle, fraction: float, shuffle: bool) -> list[Handle]:
    """Two copies, which share out the episodes and keep their ids."""
    with handle.lock:
        ids, generator = handle.ring.ids(), handle.streams.generator()
        first_ids = walking.locate(handle, ids)[0].episode
        _, episode, lengths = np.unique(first_ids, return_inverse=True, return_counts=True)
        order = generator.permutation(len(lengths)) if shuffle else np.arange(len(lengths))
        steps_before = np.concatenate([[0], np.cumsum(lengths[order])])
        in_train = np.isin(episode, order[: np.abs(steps_before - fraction * len(ids)).argmin()])
        halves = [duplicate(handle, False) for _ in range(2)]
    for number, (half, others) in enumerate(zip(halves, (~in_train, in_train), strict=True)):
        half.ring.state["frozen"] = half.ring.state["sampled"] = 0
        editing.remove(half, ids[others])
        half.install(trimmed(half.ring))
        half.streams.branch(number)
    return halves
