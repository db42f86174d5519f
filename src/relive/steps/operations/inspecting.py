"""Looking at what a buffer holds, without reading its steps."""

from numbers import Integral
from typing import TypedDict

import numpy as np

from relive._tensors import Array
from relive.errors import FormatError
from relive.steps.kernels.bounds import check_counters
from relive.steps.kernels.records import CUT, EPISODE, FRAME, HEADER, LIVE, NEXT
from relive.steps.operations.episodes import whole_episodes
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked
from relive.steps.state.rebuild import episode_table, problems
from relive.steps.values.fields import Field


class BufferStats(TypedDict):
    """What `ReplayBuffer.stats` returns."""

    steps: int
    episodes: int
    steps_in_episodes: int
    open_episodes: int
    cuts: int
    mean_reward: float | None
    mean_return: float | None
    added: int
    sampled: int


@locked
def count(handle: Handle) -> int:
    check_counters(handle.ring.address)
    return int(handle.ring.state["live"])


@locked
def ids(handle: Handle) -> Array:
    return handle.ring.ids()


@locked
def holds(handle: Handle, step_id: object) -> bool:
    is_id = isinstance(step_id, Integral) and 0 <= int(step_id) < 2**63
    return is_id and bool(handle.ring.holds(np.array(step_id, np.int64)))


@locked
def fields(handle: Handle) -> dict[str, Field]:
    return {leaf.name: leaf.field for leaf in handle.ring.schema.leaves}


@locked
def check(handle: Handle) -> list[str]:
    try:
        check_counters(handle.ring.address)
        return problems(handle.ring)
    except FormatError as error:
        return [str(error)]


@locked
def summary(handle: Handle) -> str:
    settings = handle.ring.settings
    room = "" if settings.capacity is None else f" of {settings.capacity:,}"
    parts = [f"{count(handle):,}{room} steps", repr(handle.sampler)]
    parts += [f"{leaf.name}: {leaf.dtype}{list(leaf.shape)}" for leaf in settings.schema.leaves]
    places = {"path": handle.path, "device": handle.device}
    parts += [f"{name}={str(place)!r}" for name, place in places.items() if place]
    return ", ".join(parts + ["frozen"] * bool(handle.ring.state["frozen"]))


@locked
def stats(handle: Handle) -> BufferStats:
    ring = handle.ring
    check_counters(ring.address)
    state, flags = ring.state, ring.in_order(ring.steps["flags"])
    live, (firsts, lengths) = flags & LIVE != 0, whole_episodes(ring)
    held = episode_table(ring)["held"][: ring.side_cells.top + 1] * ring.side_cells.in_use()
    mean_reward = mean_return = None
    if ring.schema.reward is not None and state["live"]:
        rewards = ring.in_order(ring.column(ring.schema.reward))[live].real.mean(1, np.float64)
        mean_reward = float(rewards.mean())
        if len(firsts):
            in_whole = np.isin(
                ring.in_order(ring.steps["episode"])[live],
                ring.steps["episode"][firsts % ring.slots],
            )
            mean_return = float(rewards[in_whole].sum() / len(firsts))
    return {
        "steps": int(state["live"]),
        "episodes": len(firsts),
        "steps_in_episodes": int(lengths.sum()),
        "open_episodes": int(np.count_nonzero(held) - state["finished"]),
        "cuts": int(np.count_nonzero(flags[live] & CUT)),
        "mean_reward": mean_reward,
        "mean_return": mean_return,
        "added": int(state["head"]),
        "sampled": int(state["sampled"]),
    }


@locked
def nbytes_by_field(handle: Handle) -> dict[str, int]:
    """The memory that each field's values take. A next_x counts only what x does not hold."""
    ring = handle.ring
    sizes, layout = dict.fromkeys(ring.schema.tree, 0), ring.layout
    for position, place in layout.places.items():
        name = str(ring.schema.leaves[position].path[0])
        size = layout.resident[position].nbytes if position in layout.resident else 0
        sizes[name] += (size + place.size) * (
            ring.side_cells.top if place.role == NEXT else ring.rows_in_memory
        )
        if place.pool is not None and place.role != NEXT:
            frames, pages = (int(cells.head["taken"]) for cells in ring.pool_cells[place.pool])
            sizes[name] += frames * (FRAME.itemsize + 4)
            sizes[name] += pages * (layout.pools[place.pool].page_bytes + 4)
    return sizes


@locked
def nbytes(handle: Handle) -> int:
    ring, layout = handle.ring, handle.ring.layout
    sampler = sum(ring.sizes.get(name, 0) for name in ("priorities", "tree"))
    sampler = sampler * min(int(ring.state["head"]), ring.slots) // ring.slots
    per_row = HEADER + layout.row_bytes - layout.end
    per_side = layout.side_bytes - layout.pair_bytes + EPISODE.itemsize + 4
    indexes = sum(len(rule.index[0]) for rule in ring.rules.values() if rule.index)
    bookkeeping = per_row * ring.rows_in_memory + per_side * ring.side_cells.top + sampler + indexes
    return sum(nbytes_by_field(handle).values()) + bookkeeping
