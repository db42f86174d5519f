"""Deriving a ring's counts, lists and tree from its primary arrays, and checking them."""

from typing import Any

import numpy as np

from relive._tensors import Array
from relive.errors import FormatError
from relive.steps.kernels import frames, priorities, scan
from relive.steps.kernels.records import EPISODE, FINISHED_LIST, LIVE, OPEN_LIST
from relive.steps.kernels.rows import JOURNAL_ENTRIES
from relive.steps.state import encoded
from relive.steps.state.ring import Ring, is_primary


def derive(ring: Ring) -> None:
    """Fill the derived arrays, which hold zeros. Raises `FormatError` if the rest is damaged."""
    state = ring.state
    head, oldest = int(state["head"]), int(state["oldest"])
    counters = (oldest, head - oldest, int(state["sampled"]), int(state["ranks"]), 2**62 - head)
    if min(counters) < 0 or (head and not ring.schema.leaves) or not _tuning_is_sound(ring):
        raise FormatError("its counters are out of range")
    state["oldest"] = max(oldest, head - ring.slots + 1)
    state["lap"], state["live"] = head - head % ring.slots, 0
    damaged = _count_steps(ring) if head > oldest else -1
    if damaged < 0 and head > oldest and ring.settings.prioritized:
        damaged = priorities.reweigh(ring.address)
    if damaged >= 0:
        raise FormatError(f"step {damaged} does not agree with what is stored around it")
    for pool in range(len(ring.pools) if state["live"] else 0):
        _count_frames(ring, pool)
    for cells in ring.all_cells:
        cells.chain_free()
    _list_episodes(ring)
    outdate_indexes(ring)


def _count_steps(ring: Ring) -> int:
    """The id of a damaged step, or -1."""
    state, users = ring.state, ring.side_cells.users
    oldest, head, ranks = (int(state[name]) for name in ("oldest", "head", "ranks"))
    damaged, live, first = scan.count_steps(
        ring.steps, oldest, head, ranks, ring.sides, users, episode_table(ring)
    )
    if damaged < 0:
        state["live"], state["oldest"] = live, first
    return damaged


def _count_frames(ring: Ring, index: int) -> None:
    pool, (frame_cells, page_cells) = ring.layout.pools[index], ring.pool_cells[index]
    live = ring.in_order(ring.steps["flags"]) & LIVE != 0
    used = [ring.in_order(ring.frame_numbers("rows", index))[live]]
    if pool.paired:
        used.append(ring.frame_numbers("sides", index)[ring.side_cells.users > 0])
    arrays = ring.frames(index), frame_cells.users, page_cells.users
    limits = pool.page_bytes, pool.frame_bytes, 2**31 if pool.encoded else frames.MAX_COST
    if not all(scan.count_frames(numbers.ravel(), *arrays, *limits) for numbers in used):
        raise FormatError("a step's frames do not agree with what is stored around them")


def _tuning_is_sound(ring: Ring) -> bool:
    largest, alpha, beta, eps = (ring.state[n] for n in ("max_priority", "alpha", "beta", "eps"))
    if not (largest >= 1 and min(alpha, beta, eps) >= 0 and np.isfinite(largest + alpha + beta)):
        return False
    return mass_fits(largest, alpha, eps)


def mass_fits(priority: float, alpha: float, eps: float) -> bool:
    with np.errstate(all="ignore"):
        mass = (np.float64(priority) + eps) ** alpha
    return bool(priority < priorities.LARGEST_MASS and mass <= priorities.LARGEST_MASS)


def outdate_indexes(ring: Ring) -> None:
    """Overrun the log of changes, so that whoever follows it starts again."""
    ring.state["changes"] = (int(ring.state["changes"]) + len(ring.log) + 1) % 2**62
    ring.state["episode_changes"] = (int(ring.state["episode_changes"]) + 1) % 2**62


def episode_table(ring: Ring) -> Array:
    """The derived record of each side entry. The open list's sentinel, at -1, is left out."""
    return ring.arrays["episodes"].view(EPISODE)[1:]


def _list_episodes(ring: Ring) -> None:
    table = ring.arrays["episodes"].view(EPISODE)
    held = np.flatnonzero(episode_table(ring)["held"][: ring.side_cells.top + 1])
    ranks = ring.sides["rank"][held]
    finished = held[ranks > 0][np.argsort(ranks[ranks > 0], kind="stable")]
    unfinished = held[ranks == 0][np.argsort(episode_table(ring)["newest"][held[ranks == 0]])]
    for sentinel, members in ((FINISHED_LIST, finished), (OPEN_LIST, unfinished)):
        circle = np.concatenate([[sentinel], members])
        table["after"][circle + 1] = np.roll(circle, -1)
        table["before"][circle + 1] = np.roll(circle, 1)
    ring.state["finished"] = len(finished)


def rederive(ring: Ring) -> None:
    """Derive again in place."""
    ring.state["dirty"] = 1
    for name, array in ring.arrays.items():
        if name != "state" and not is_primary(name):
            array[:] = 0
    for cells in ring.all_cells:
        cells.head["size"] = cells.size
    derive(ring)
    ring.state["dirty"] = 0


def undo_journal(ring: Ring) -> None:
    """Put back what a killed process had changed since its last whole step."""
    journal, targets = ring.arrays["journal"], [ring.arrays[n] for n in ("state", "rows", "sides")]
    count = journal[:8].view(np.int64)
    if not 0 <= count[0] <= JOURNAL_ENTRIES:
        raise FormatError("its journal is out of range")
    for entry in reversed(range(count[0])):
        start = 8 + entry * (24 + ring.layout.row_bytes)
        array, offset, size = journal[start : start + 24].view(np.int64).tolist()
        sound = 0 <= array < 3 and 0 <= size <= ring.layout.row_bytes
        if not (sound and 0 <= offset <= len(targets[array]) - size):
            raise FormatError("its journal is out of range")
        targets[array][offset : offset + size] = journal[start + 24 : start + 24 + size]
    count[0] = 0


def problems(ring: Ring, *, values: bool = True) -> list[str]:
    """How the derived state differs from what the rest implies. `values` reads every frame too."""
    given = {name: array for name, array in ring.arrays.items() if is_primary(name)}
    given["state"] = ring.arrays["state"].copy()
    twin = Ring(
        ring.settings,
        ring.sizes,
        lambda name, nbytes: given[name] if name in given else np.zeros(nbytes, np.uint8),
    )
    episodes = ring.in_order(ring.steps["episode"])
    try:
        derive(twin)
    except FormatError as error:
        return [f"The buffer is damaged: {error}."]
    found: dict[str, Any] = {
        "steps' episodes": (episodes, twin.in_order(twin.steps["episode"])),
        "counts": tuple([r.state[n] for n in ("oldest", "live", "finished")] for r in (ring, twin)),
        "sum tree": tuple(r.arrays.get("tree", 0) for r in (ring, twin)),
        "counts of users": (_users(ring), _users(twin)),
        "episode records": (_episode_records(ring), _episode_records(twin)),
    }
    listed = [
        f"The {name} do not agree with the steps."
        for name, (kept, derived) in found.items()
        if not np.array_equal(kept, derived)
    ]
    if values and (damaged := sum(_count_damaged(twin, pool) for pool in range(len(twin.pools)))):
        listed.append(f"{damaged} frames or texts have changed since they were written.")
    return listed


def _count_damaged(ring: Ring, pool: int) -> int:
    if ring.layout.pools[pool].encoded:
        return encoded.count_damaged(ring, pool)
    return frames.count_damaged(ring.pools[pool])


def _users(ring: Ring) -> Array:
    counts = []
    for cells in ring.all_cells:
        users = cells.users.clip(0)
        users[cells.head["open"]] -= cells.head["open"] > 0
        counts.append(users)
    return np.concatenate(counts)


def _episode_records(ring: Ring) -> Array:
    table = episode_table(ring)[: ring.side_cells.top + 1]
    held = np.flatnonzero(ring.side_cells.in_use() & (table["held"] > 0))
    finished = ring.sides["rank"][held] > 0
    columns = [table[name][held] for name in ("newest", "end", "held")]
    return np.stack([held, *columns, table["after"][held] * finished])
