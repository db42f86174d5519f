"""What travels between a handle and a shard."""

from typing import Any, NamedTuple

from relive._tensors import Array
from relive.steps import Batch

Offsets = tuple[tuple[str, tuple[int, ...]], ...]
"""The items of `offsets=`, in a form that can be hashed."""


class Steps(NamedTuple):
    """Checked steps in the order of writing. Where `default` is set, the priority is a floor."""

    values: dict[str, Any]
    streams: Array
    priorities: Array | None
    default: Array

    @property
    def size(self) -> int:
        return len(self.streams)


class Priorities(NamedTuple):
    ids: Array
    values: Array


class EndEpisode(NamedTuple):
    stream: int


Item = Steps | Priorities | EndEpisode


class Message(NamedTuple):
    """One handle's changes to one shard. `number` counts up, so that a retry is done once."""

    sender: str
    number: int
    items: list[Item]
    largest_priority: float


class Reply(NamedTuple):
    """The result of a call, or the `ReliveError` that it raised, and the shard's news."""

    value: Any
    life: int
    origin: str
    trouble: str | None
    largest_priority: float


class Request(NamedTuple):
    """What to draw: steps if `length` is None, and else sequences."""

    size: int
    gamma: float
    fields: tuple[str, ...] | None
    n_step: int | None = 1
    complete: bool = False
    offsets: Offsets = ()
    offsets_pad: str = "edge"
    length: int | None = None
    pad: bool = False
    cross_episodes: bool = False


class Draws(NamedTuple):
    """Draws in random order, whose `weights` are their masses, and the total they came from.

    Where every priority has the mass 0, `weightless` is set and each step counts as 1.
    """

    batch: Batch
    total: float
    weightless: bool
