"""Passes over a step buffer, in pieces so small that a writer hardly waits for one."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from relive._tensors import Array, to_numpy
from relive._trees import by_name
from relive.errors import IdError
from relive.steps import Field, Prioritized, ReplayBuffer

Result = TypeVar("Result")

ENDINGS = ("open", "terminated", "truncated", "cut")
BYTES_PER_PIECE = 1 << 20
STEPS_PER_PIECE = 8192
# What one page reads to find the ranges, unless it is asked to read everything.
FLOAT_BYTES, OTHER_BYTES = 256 << 20, 32 << 20


def read(buffer: ReplayBuffer, ids: Array, names: Sequence[str]) -> dict[str, Array]:
    """The arrays with these dotted names, as NumPy. No other is read or decoded."""
    arrays = by_name(buffer.get(ids, fields=names))
    return {name: to_numpy(arrays[name]) for name in names}


def step_bytes(fields: Iterable[Field]) -> int:
    return sum(math.prod(field.shape or ()) * field.dtype.itemsize for field in fields)


def is_text(field: Field) -> bool:
    return bool(field.dtype.kind == "O")


def in_pieces(
    buffer: ReplayBuffer, ids: Array, row_bytes: int, work: Callable[[Array], Result]
) -> Iterator[Result]:
    """`work` on each piece of `ids`, without the steps that leave before their turn."""
    size = max(1, min(STEPS_PER_PIECE, BYTES_PER_PIECE // max(row_bytes, 1)))
    margin = 0
    while len(ids):
        try:
            yield work(ids[:size])
            ids = ids[size:]
        except IdError:
            # The writer evicts the oldest, so skip ever more of them until we are ahead of it.
            ids = ids[np.isin(ids, buffer.ids[margin:])]
            margin = 4 * margin + 1


def _read_pieces(
    buffer: ReplayBuffer, ids: Array, fields: Mapping[str, Field]
) -> Iterator[tuple[Array, dict[str, Array]]]:
    row_bytes = step_bytes(fields.values())
    return in_pieces(buffer, ids, row_bytes, lambda ids: (ids, read(buffer, ids, list(fields))))


def read_whole(
    buffer: ReplayBuffer, ids: Array, fields: Mapping[str, Field]
) -> tuple[Array, dict[str, Array]]:
    """Those of `ids` that could be read, and their arrays by dotted name."""
    pieces = list(_read_pieces(buffer, ids, fields))
    names = fields if pieces else ()
    arrays = {name: np.concatenate([piece[name] for _, piece in pieces]) for name in names}
    return np.concatenate([ids[:0], *(held for held, _ in pieces)]), arrays


def at_or_after(
    buffer: ReplayBuffer, step_id: int, episode: int, work: Callable[[int], Result]
) -> Result:
    """`work` on that step or, if it has left, on the oldest that `episode` still has after it."""
    with contextlib.suppress(IdError):
        return work(step_id)
    ids = buffer.ids

    def of_episode(piece: Array) -> Array:
        ours: Array = piece[buffer.locate(piece).episode == episode]
        return ours

    for held in in_pieces(buffer, ids[ids > step_id], 0, of_episode):
        for result in in_pieces(buffer, held, BYTES_PER_PIECE, lambda one: work(int(one[0]))):
            return result
    raise IdError(f"The buffer holds neither step {step_id} nor a later one of its episode.")


@dataclass(frozen=True)
class EpisodeTable:
    """The episodes that have a step in the buffer, oldest first.

    `length` includes the steps that have left. `total_reward` is of the `held` ones.
    """

    first_id: Array
    length: Array
    held: Array
    total_reward: Array | None
    ending: Array  # an index into ENDINGS

    @cached_property
    def whole(self) -> Array:
        """Whether each is held from start to end."""
        return np.asarray((self.held == self.length) & (self.ending > 0))


def episode_table(buffer: ReplayBuffer) -> EpisodeTable:
    fields = buffer.fields
    # Where two flags are set, the later one here decides, as it does for the discount.
    kinds = {"done": "terminated", "truncated": "truncated", "terminated": "terminated"}
    flags = [
        name for name in kinds if name in fields and not (name == "done" and "terminated" in fields)
    ]
    names = [*flags, "reward"] if "reward" in fields else flags

    def summarise(ids: Array) -> tuple[Array, ...]:
        batch, place = buffer.get(ids, fields=names), buffer.locate(ids)
        rows = {name: to_numpy(batch[name]).reshape(len(ids), -1) for name in names}
        ending = to_numpy(batch.last) * np.int8(ENDINGS.index("cut"))
        for name in flags:
            ending[rows[name].any(1) & (ending > 0)] = ENDINGS.index(kinds[name])
        reward = rows["reward"].real.mean(1, np.float64) if "reward" in rows else np.zeros(len(ids))
        return _by_episode(place.episode, place.index + 1, np.ones_like(ids), reward, ending)

    with np.errstate(all="ignore"):
        pieces = list(in_pieces(buffer, buffer.ids, 0, summarise)) or [(np.zeros(0, np.int64),) * 5]
        first, length, held, reward, ending = _by_episode(
            *map(np.concatenate, zip(*pieces, strict=True))
        )
    return EpisodeTable(first, length, held, reward if "reward" in names else None, ending)


def _by_episode(
    episode: Array, length: Array, held: Array, reward: Array, ending: Array
) -> tuple[Array, ...]:
    """Merge the rows of each episode."""
    order = np.argsort(episode, kind="stable")
    starts = np.flatnonzero(np.diff(episode[order], prepend=-1))
    return (
        episode[order[starts]],
        np.maximum.reduceat(length[order], starts),
        np.add.reduceat(held[order], starts),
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
    """The range of each array of numbers. The widest are sampled, unless `every_step`."""
    found, ids = {name: Range() for name in buffer.fields}, buffer.ids
    fields = {name: field for name, field in buffer.fields.items() if not is_text(field)}
    plan = {len(ids): list(fields)} if every_step else _steps_to_read(fields, len(ids))
    for count, names in plan.items():
        chosen = ids if count == len(ids) else ids[_spread(len(ids), count)]
        with np.errstate(all="ignore"):
            for piece, arrays in _read_pieces(buffer, chosen, {n: fields[n] for n in names}):
                for name, values in arrays.items():
                    found[name].include(piece, values)
                    found[name].sampled = count < len(ids)
    return found


def _steps_to_read(fields: Mapping[str, Field], steps: int) -> dict[int, list[str]]:
    """Names by how many steps of them to read. Narrow ones go first, and floats get more."""
    widths = {name: max(1, step_bytes([field])) for name, field in fields.items()}
    floats = [name for name in fields if fields[name].dtype.kind in "fc"]
    others = [name for name in fields if name not in floats]
    plan: dict[int, list[str]] = {}
    for names, budget in ((floats, FLOAT_BYTES), (others, OTHER_BYTES)):
        for done, name in enumerate(sorted(names, key=widths.__getitem__)):
            count = min(steps, max(1, budget // (len(names) - done) // widths[name]))
            budget -= count * widths[name]
            plan.setdefault(count, []).append(name)
    return plan


def _spread(total: int, count: int) -> Array:
    """One place from each of `count` equal stretches: a fixed stride could miss an environment."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
