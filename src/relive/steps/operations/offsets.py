"""`offsets=`: fields that a read takes from the steps around each one that was chosen."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from relive._arguments import offsets_by_name
from relive._tensors import Array
from relive.errors import ArgumentError, FieldError
from relive.steps.kernels.records import OWN_ROW
from relive.steps.operations import walking
from relive.steps.operations.plans import source_of
from relive.steps.state.handle import Handle
from relive.steps.state.ring import Ring
from relive.steps.values import selection

OffsetsByName = Mapping[str, ArrayLike]
Pad = Literal["edge", "zeros"]
_PADS = get_args(Pad)


class Window(NamedTuple):
    """Offsets that count from the chosen step or, `from_the_end`, from the last of its n steps."""

    offsets: tuple[int, ...]
    from_the_end: bool


class Offsets:
    """The `offsets` and `pad` of a read, checked against the leaves that it has `selected`.

    `own` are the leaves without offsets, `leaves` has those of each window, and `windows` has the
    window of each name.
    """

    def __init__(
        self, ring: Ring, selected: tuple[int, ...], given: Any, pad: Any, n_step: int
    ) -> None:
        given = offsets_by_name(given)
        self._repeats, self._n_step = pad == "edge", n_step
        self.windows: dict[str, Window] = {}
        window_of: dict[int, Window] = {}
        parts = {name: selection.named(ring.schema, name) for name in given}
        for name in sorted(parts, key=len):  # So that "obs.image" overrides "obs".
            if not set(selected) & set(parts[name]):
                raise ArgumentError(f"offsets names '{name}', which fields= leaves out. Add it.")
            if n_step != 1 and ring.schema.leaves[parts[name][0]].path[0] == "reward":
                raise FieldError(
                    "With n_step, 'reward' is a sum, so it takes no offsets. Leave one of them out."
                )
            from_the_end = n_step != 1 and source_of(ring, parts[name][0]) != OWN_ROW
            self.windows[name] = Window(given[name], from_the_end)
            window_of |= dict.fromkeys(parts[name], self.windows[name])
        self.tree = selection.nested(ring.schema, selected)
        self.own = tuple(position for position in selected if position not in window_of)
        self.leaves = {
            window: tuple(position for position in selected if window_of.get(position) == window)
            for window in self.windows.values()
        }

    def steps(self, handle: Handle, ids: Array) -> dict[Window, tuple[Array, Array]]:
        """For each window around `ids`: the ids to read, and whether each is the one asked for."""
        location, earlier = walking.locate(handle, ids)
        ids, later, earlier = ids[..., None], location.remaining[..., None], earlier[..., None]
        last = np.minimum(later, self._n_step - 1) if self._n_step else later
        found = {}
        for window in self.leaves:
            wanted = np.array(window.offsets) + (last if window.from_the_end else 0)
            nearest = np.minimum(np.maximum(wanted, -earlier), later)
            moved = walking.shift(handle, ids, nearest if self._repeats else wanted)
            found[window] = moved, (nearest == wanted) & (ids >= 0)
        return found


def check_pad(pad: Any) -> None:
    if not isinstance(pad, str) or pad not in _PADS:
        raise ArgumentError(f"pad must be 'edge' or 'zeros', not {pad!r}.")
