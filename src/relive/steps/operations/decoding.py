"""Reading texts and JPEG frames. Each value that a call needs is decoded once."""

from typing import Any

import numpy as np

from relive._tensors import Array
from relive.errors import FieldError, FormatError
from relive.steps.kernels.bounds import DAMAGED
from relive.steps.kernels.records import NEXT
from relive.steps.state import encoded
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.state.refusals import id_error
from relive.steps.state.ring import Ring
from relive.steps.values import jpeg
from relive.steps.values.fields import Leaf, from_utf8


def read_texts(ring: Ring, pool: int, leaf: Leaf, numbers: Array) -> Array:
    texts = _each(ring, pool, numbers, from_utf8)
    return texts.reshape(numbers.shape[:-1] + leaf.shape)


def _each(ring: Ring, pool: int, numbers: Array, convert: Any) -> Array:
    """An object for each number, made from its value's bytes. 0 stands for no bytes."""
    distinct, places = np.unique(numbers.reshape(-1), return_inverse=True)
    values = np.full(len(distinct), convert(b""), object)
    held = distinct != 0
    values[held] = np.array(
        [*map(convert, encoded.read(ring, pool, distinct[held].tolist()))], object
    )
    return values[places]


def read_images(ring: Ring, pool: int, leaf: Leaf, numbers: list[Array]) -> list[Array]:
    """An array of images for each array of frame numbers. The number 0 gives zeros."""
    outputs = [np.empty(each.shape[:-1] + leaf.shape, np.uint8) for each in numbers]
    targets: dict[int, list[Array]] = {}
    for each, output in zip(numbers, outputs, strict=True):
        for number, frame in zip(each.reshape(-1).tolist(), leaf.frames(output), strict=True):
            targets.setdefault(number, []).append(frame)
    for frame in targets.pop(0, []):
        frame[...] = 0
    jobs = list(zip(encoded.read(ring, pool, targets), targets.values(), strict=True))
    try:
        jpeg.in_parallel(_decode, jobs, leaf.frame_bytes)
    except ValueError as error:
        raise FormatError(f"A frame of '{leaf.name}' is damaged: {error}.") from error
    return outputs


def _decode(job: tuple[bytes, list[Array]]) -> None:
    file, (first, *others) = job
    jpeg.decode(file, first)
    for frame in others:
        frame[...] = first


@locked
def jpeg_files(handle: Handle, name: str, ids: Array) -> Array:
    ring = handle.ring
    positions = {leaf.name: i for i, leaf in enumerate(ring.schema.leaves) if leaf.quality}
    if name not in positions:
        raise FieldError(f"There is no JPEG field {name!r}. The JPEG fields are {[*positions]}.")
    if not (ring.holds(ids) | (ids == -1)).all():
        raise id_error(ring, ids)
    leaf, place = ring.schema.leaves[positions[name]], ring.layout.places[positions[name]]
    assert place.pool is not None
    real, rows = ids.reshape(-1) >= 0, ring.frame_numbers("rows", place.pool)
    slots = ids.reshape(-1) % ring.slots
    numbers = rows[slots]
    if place.role == NEXT:
        steps, sides = ring.steps[slots], ring.frame_numbers("sides", place.pool)
        side = steps["side"] * real
        if not ((side >= 0) & (side < len(sides))).all():
            raise FormatError(DAMAGED)
        numbers = np.where(side[:, None], sides[side], rows[(slots + steps["next"]) % ring.slots])
    files = _each(ring, place.pool, numbers * real[:, None], bytes)
    return files.reshape(ids.shape + leaf.stack_shape)
