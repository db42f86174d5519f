"""Moving a ring's steps into a ring of another shape."""

from collections.abc import Iterable

import numpy as np

from relive._tensors import Array
from relive.steps.kernels.records import FRAME
from relive.steps.state import arrays, encoded, sweeping
from relive.steps.state.rebuild import derive
from relive.steps.state.ring import Ring, array_sizes, build, is_primary
from relive.steps.state.settings import Settings
from relive.steps.values.layout import TEXT_PAGE_BYTES


def relaid(ring: Ring, settings: Settings) -> Ring:
    """A ring in memory with the newest steps of `ring`, under another room or with more leaves."""
    state = ring.arrays["state"].copy()
    least, added = ring.sizes, settings.schema.leaves[len(ring.schema.leaves) :]
    texts = dict(
        enumerate((leaf.default or b"" for leaf in added if leaf.is_text), len(ring.pools))
    )
    for pool, text in texts.items():
        count = encoded.piece_count(text, TEXT_PAGE_BYTES)
        least[f"frames-{pool}"] = (count + 1) * FRAME.itemsize
        least[f"heap-{pool}"] = count * TEXT_PAGE_BYTES
    wanted = array_sizes(settings, least)
    kept = {
        name: array
        for name, array in ring.arrays.items()
        if is_primary(name) and name not in ("rows", "priorities") and len(array) == wanted[name]
    }
    new = build(settings, least, {**kept, "state": state})
    for name in ring.arrays.keys() - {*kept, "rows", "priorities"}:
        if is_primary(name):
            arrays.copy_spans(new.arrays[name], ring.arrays[name], ring.spans(name))
    for pool, text in texts.items():
        encoded.start_pool(new, pool, text)
    _copy_rows(ring, new)
    derive(new)
    return new


def _copy_rows(old: Ring, new: Ring) -> None:
    end, added = old.layout.end, new.layout.schema.leaves[len(old.schema.leaves) :]
    stored = (np.int32(1).tobytes() if leaf.is_text else leaf.default or b"" for leaf in added)
    defaults = np.frombuffer(b"".join(stored), np.uint8)
    source, target = (ring.arrays["rows"].reshape(ring.slots, -1) for ring in (old, new))
    moves: Iterable[tuple[slice | Array, slice | Array]] = old.moves_to(new)
    if new.sweeps and 2 * old.state["live"] < old.state["head"] - old.state["oldest"]:
        ids = old.ids()  # Copying the rows between them would bring those back into memory.
        moves = [(ids % old.slots, ids % new.slots)]
        sweeping.keep_only(target, ids[:0])
    for here, there in moves:
        target[there, :end] = source[here, :end]
        target[there, end : new.layout.end] = defaults
        if old.settings.prioritized:
            taken = old.arrays["priorities"].view(np.float64)[here]
            new.arrays["priorities"].view(np.float64)[there] = taken


def trimmed(ring: Ring) -> Ring:
    """The same ring, with the memory of its free pages given back to the system."""
    heaps = {
        name: arrays.copy_spans(arrays.zeros(len(array)), array, ring.spans(name))
        for name, array in ring.arrays.items()
        if name.startswith("heap")
    }
    return Ring(ring.settings, ring.sizes, lambda name, _: heaps.get(name, ring.arrays[name]))
