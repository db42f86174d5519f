"""Moving a ring's steps into a ring of another shape."""

import numpy as np

from relive.steps.state import arrays
from relive.steps.state.rebuild import derive
from relive.steps.state.ring import Ring, array_sizes, build, is_primary
from relive.steps.state.settings import Settings


def relaid(ring: Ring, settings: Settings) -> Ring:
    """A ring in memory with the newest steps of `ring`, under another room or with more leaves."""
    state = ring.arrays["state"].copy()
    wanted = array_sizes(settings, ring.sizes)
    kept = {
        name: array
        for name, array in ring.arrays.items()
        if is_primary(name) and name not in ("rows", "priorities") and len(array) == wanted[name]
    }
    new = build(settings, ring.sizes, {**kept, "state": state})
    for name in ring.arrays.keys() - {*kept, "rows", "priorities"}:
        if is_primary(name):
            arrays.copy_spans(new.arrays[name], ring.arrays[name], ring.spans(name))
    _copy_rows(ring, new)
    derive(new)
    return new


def _copy_rows(old: Ring, new: Ring) -> None:
    head, end = int(old.state["head"]), old.layout.end
    added = new.schema.leaves[len(old.schema.leaves) :]
    defaults = np.frombuffer(b"".join(leaf.default or b"" for leaf in added), np.uint8)
    source, target = (ring.arrays["rows"].reshape(ring.slots, -1) for ring in (old, new))
    step_id = max(int(old.state["oldest"]), head - new.slots + 1)
    while step_id < head:
        here, there = step_id % old.slots, step_id % new.slots
        count = min(head - step_id, old.slots - here, new.slots - there)
        target[there : there + count, :end] = source[here : here + count, :end]
        target[there : there + count, end : new.layout.end] = defaults
        if old.settings.prioritized:
            taken = old.arrays["priorities"][8 * here : 8 * (here + count)]
            new.arrays["priorities"][8 * there : 8 * (there + count)] = taken
        step_id += count


def trimmed(ring: Ring) -> Ring:
    """The same ring, with the memory of its free pages given back to the system."""
    heaps = {
        name: arrays.copy_spans(arrays.zeros(len(array)), array, ring.spans(name))
        for name, array in ring.arrays.items()
        if name.startswith("heap")
    }
    return Ring(ring.settings, ring.sizes, lambda name, _: heaps.get(name, ring.arrays[name]))
