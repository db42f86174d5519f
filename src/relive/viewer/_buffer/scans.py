"""Passes over a step buffer, in pieces so small that a writer hardly waits for one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from relive._tensors import Array, to_numpy
from relive.errors import IdError
from relive.formats import by_name
from relive.steps import Field, Prioritized, ReplayBuffer

Result = TypeVar("Result")

ENDINGS = ("open", "terminated", "truncated", "cut")
BYTES_PER_PIECE = 1 << 20
STEPS_PER_PIECE = 8192
# What one page reads to find the ranges, unless it is asked to read everything.
FLOAT_BYTES, OTHER_BYTES = 256 << 20, 32 << 20


def leaves(batch: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays of a batch by dotted name, as NumPy."""
    return {name: to_numpy(array) for name, array in by_name(batch).items()}


def columns(buffer: ReplayBuffer) -> dict[str, dict[str, Field]]:
    """For each name that `fields=` takes, its arrays by dotted name."""
    fields = buffer.fields
    blank = buffer.get([-1]) if fields else {}
    return {
        top: {name: fields[name] for name in leaves({top: blank[top]}) if name in fields}
        for top in blank
    }


def step_bytes(fields: Mapping[str, Field]) -> int:
    return sum(math.prod(field.shape or ()) * field.dtype.itemsize for field in fields.values())


def in_pieces(
    buffer: ReplayBuffer, ids: Array, row_bytes: int, read: Callable[[Array], Result]
) -> Iterator[Result]:
    """`read` of each piece of `ids`, without the steps that leave before their turn."""
    size = max(1, min(STEPS_PER_PIECE, BYTES_PER_PIECE // max(row_bytes, 1)))
    margin = 0
    while len(ids):
        try:
            yield read(ids[:size])
            ids = ids[size:]
        except IdError:
            # The writer evicts the oldest, so skip ever more of them until we are ahead of it.
            ids = ids[np.isin(ids, buffer.ids[margin:])]
            margin = 4 * margin + 1


def _read_pieces(
    buffer: ReplayBuffer, ids: Array, tops: Sequence[str], row_bytes: int
) -> Iterator[tuple[Array, dict[str, Array]]]:
    return in_pieces(
        buffer, ids, row_bytes, lambda ids: (ids, leaves(buffer.get(ids, fields=tops)))
    )


def read_whole(
    buffer: ReplayBuffer, ids: Array, tops: Sequence[str], row_bytes: int
) -> tuple[Array, dict[str, Array]]:
    """Those of `ids` that could be read, and their arrays by dotted name."""
    pieces = list(_read_pieces(buffer, ids, tops, row_bytes))
    names = pieces[0][1] if pieces else ()
    arrays = {name: np.concatenate([piece[name] for _, piece in pieces]) for name in names}
    return np.concatenate([ids[:0], *(read for read, _ in pieces)]), arrays


@dataclass(frozen=True)
class EpisodeTable:
    """The episodes that have a step in the buffer, oldest first. `whole`: from start to end."""

    first_id: Array
    oldest_id: Array
    length: Array
    total_reward: Array | None
    ending: Array  # an index into ENDINGS
    whole: Array


def episode_table(buffer: ReplayBuffer) -> EpisodeTable:
    held = columns(buffer)
    flags = ("terminated" if "terminated" in held else "done", "truncated")
    names = [name for name in ("reward", *flags) if name in held and name in held[name]]

    def read(ids: Array) -> tuple[Array, ...]:
        batch, place = buffer.get(ids, fields=names), buffer.locate(ids)
        rows = {name: array.reshape(len(ids), -1) for name, array in leaves(batch).items()}
        ending = to_numpy(batch.last) * np.int8(ENDINGS.index("cut"))
        for name, kind in ((flags[1], "truncated"), (flags[0], "terminated")):
            if name in rows:
                ending[rows[name].any(1) & (ending > 0)] = ENDINGS.index(kind)
        reward = rows["reward"].real.mean(1, np.float64) if "reward" in rows else np.zeros(len(ids))
        return _by_episode(place.episode, ids, np.ones(len(ids)), reward, ending)

    with np.errstate(all="ignore"):
        pieces = list(in_pieces(buffer, buffer.ids, 0, read)) or [(np.zeros(0, np.int64),) * 5]
        merged = _by_episode(*map(np.concatenate, zip(*pieces, strict=True)))
    first, oldest, length, reward, ending = merged
    return EpisodeTable(
        first,
        oldest,
        length.astype(np.int64),
        reward if "reward" in names else None,
        ending,
        (first == oldest) & (ending > 0),
    )


def _by_episode(
    episode: Array, ids: Array, length: Array, reward: Array, ending: Array
) -> tuple[Array, ...]:
    """Merge the rows of each episode, which come in order of their ids."""
    order = np.argsort(episode, kind="stable")
    starts = np.flatnonzero(np.diff(episode[order], prepend=-1))
    return (
        episode[order[starts]],
        ids[order[starts]],
        np.add.reduceat(length[order], starts),
        np.add.reduceat(reward[order], starts),
        np.maximum.reduceat(ending[order], starts),
    )


def is_prioritized(buffer: ReplayBuffer) -> bool:
    return isinstance(buffer.sampler, Prioritized)


def priorities(buffer: ReplayBuffer) -> Array | None:
    """The size of each step's raw priority, or None where the sampler has none."""
    if not is_prioritized(buffer):
        return None
    return np.concatenate([[], *map(np.abs, in_pieces(buffer, buffer.ids, 0, buffer.priorities))])


@dataclass
class Range:
    """What an array held in `steps` steps. `low`, `high` and `mean` are of its finite values."""

    steps: int = 0
    low: Any = None
    high: Any = None
    finite: int = 0
    total: float = 0.0
    nans: int = 0
    infinities: int = 0
    first_bad_id: int | None = None
    sampled: bool = False

    @property
    def mean(self) -> float | None:
        return self.total / self.finite if self.finite else None

    def include(self, ids: Array, values: Array) -> None:
        self.steps += len(ids)
        if not values.size:
            return
        values = np.abs(values) if values.dtype.kind == "c" else values
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = np.isfinite(values)
            nans = int(np.isnan(values).sum())
            self.nans += nans
            self.infinities += values.size - int(finite.sum()) - nans
            if self.first_bad_id is None:
                self.first_bad_id = int(ids[finite.reshape(len(ids), -1).all(1).argmin()])
            values = values[finite]
            if not values.size:
                return
            low, high = values.min(), values.max()
        self.low = low if self.low is None else min(self.low, low)
        self.high = high if self.high is None else max(self.high, high)
        self.finite += values.size
        self.total += float(values.sum(dtype=np.float64))


def ranges(buffer: ReplayBuffer, *, every_step: bool = False) -> dict[str, Range]:
    """The range of each array. The widest are judged from a sample, unless `every_step`."""
    held, ids = columns(buffer), buffer.ids
    found = {name: Range() for fields in held.values() for name in fields}
    plan = {len(ids): list(held)} if every_step else _steps_to_read(held, len(ids))
    for count, tops in plan.items():
        chosen = ids if count == len(ids) else ids[_spread(len(ids), count)]
        row_bytes = sum(step_bytes(held[top]) for top in tops)
        with np.errstate(all="ignore"):
            for piece, arrays in _read_pieces(buffer, chosen, tops, row_bytes):
                for name, values in arrays.items():
                    found[name].include(piece, values)
                    found[name].sampled = count < len(ids)
    return found


def _steps_to_read(held: Mapping[str, Mapping[str, Field]], steps: int) -> dict[int, list[str]]:
    """Names by how many steps of them to read. Narrow ones go first, and floats get more."""
    floats = [top for top in held if any(f.dtype.kind in "fc" for f in held[top].values())]
    others = [top for top in held if top not in floats]
    plan: dict[int, list[str]] = {}
    for tops, budget in ((floats, FLOAT_BYTES), (others, OTHER_BYTES)):
        for done, top in enumerate(sorted(tops, key=lambda top: step_bytes(held[top]))):
            width = max(1, step_bytes(held[top]))
            count = min(steps, max(1, budget // (len(tops) - done) // width))
            budget -= count * width
            plan.setdefault(count, []).append(top)
    return plan


def _spread(total: int, count: int) -> Array:
    """One place from each of `count` equal stretches: a fixed stride could miss an environment."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
