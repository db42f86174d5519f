"""What a buffer was made with, and its schema: with its arrays, the whole of its state."""

from dataclasses import asdict, dataclass, field
from typing import Any

from relive._arguments import whole
from relive.errors import ArgumentError, CapacityError
from relive.steps.rate import RateLimit
from relive.steps.values.fields import Field, Leaf, field_to_json
from relive.steps.values.layout import Layout
from relive.steps.values.schema import Schema

MAX_CAPACITY = 2**30 - 2
"""Links and side entries are numbered in 32 bits, and a ring may reserve two entries a slot."""

FIRST_ROOM = 1023


@dataclass(frozen=True)
class Settings:
    """`room` is the capacity or, where that is `None`, how many ids fit before the ring grows.

    The `device` is not stored: whoever loads a buffer chooses one.
    """

    capacity: int | None
    room: int
    max_episodes: int | None = None
    prioritized: bool = False
    rate: RateLimit | None = None
    overrides: dict[str, Field] = field(default_factory=dict)
    schema: Schema = field(default_factory=Schema)
    device: Any = None

    def __post_init__(self) -> None:
        if self.room > MAX_CAPACITY:
            row_bytes = 32 + sum(leaf.nbytes for leaf in self.schema.leaves)
            raise CapacityError(
                f"A capacity of {self.room:,} needs at least {self.room * row_bytes:,} bytes, and "
                f"one buffer holds at most {MAX_CAPACITY:,} steps. Lower the capacity."
            )
        if self.rate and self.capacity and self.rate.min_size > self.capacity:
            raise ArgumentError(
                f"min_size is {self.rate.min_size}, which a capacity of {self.capacity} never "
                "reaches. Lower min_size or raise the capacity."
            )
        for name, given in self.overrides.items() if self.device is not None else ():
            if given.compress != "jpeg" and (given.compress or given.stack_axis is not None):
                raise ArgumentError(
                    f"device= keeps every value whole, so '{name}' cannot be stacked or "
                    "compressed. Keep the buffer in memory, and move each batch with batch.to."
                )

    def layout(self) -> Layout:
        return Layout(self.schema, self.device is not None)

    def to_json(self) -> dict[str, Any]:
        return {
            "capacity": self.capacity,
            "room": self.room,
            "max_episodes": self.max_episodes,
            "prioritized": self.prioritized,
            "rate": self.rate and asdict(self.rate),
            "overrides": {name: field_to_json(field) for name, field in self.overrides.items()},
            "leaves": [leaf.to_json() for leaf in self.schema.leaves],
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Settings":
        capacity, room = optional_count("capacity", data["capacity"]), whole("room", data["room"])
        if capacity not in (None, room) or not isinstance(data["prioritized"], bool):
            raise ValueError("its settings disagree")
        schema = Schema(map(Leaf.from_json, data["leaves"]))
        schema.check_flags()
        return Settings(
            capacity,
            room,
            optional_count("max_episodes", data["max_episodes"]),
            data["prioritized"],
            None if data["rate"] is None else RateLimit(**data["rate"]),
            {name: Field(**field) for name, field in data["overrides"].items()},
            schema,
        )


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else whole(name, value)
