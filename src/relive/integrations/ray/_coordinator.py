"""A small actor on the head node, which remembers what must outlive any one shard."""

from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from relive.integrations.ray._errors import ShardError
from relive.integrations.ray._spec import Spec, Tuning

Template = tuple[dict[str, Any], dict[str, Any]]
"""A buffer's fields: as empty arrays, and as `Field`s."""


class Coordinator:
    """It is never restarted: having forgotten the shards' lives, it would let ids repeat."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._writers = spec, 0
        self._tuning: Tuning | None = None
        self._template: Template | None = None
        self._lives: dict[int, int] = {}
        self._snapshots: dict[int, str | None] = {}

    def spec(self) -> Spec:
        return self._spec

    def tuning(self, new: Tuning | None = None) -> Tuning | None:
        """The newest `alpha` and `eps`, if they have changed since the start."""
        self._tuning = new or self._tuning
        return self._tuning

    def template(self, proposed: Template | None = None) -> Template | None:
        """The first fields that anyone proposed."""
        self._template = self._template or proposed
        return self._template

    def next_writer(self) -> int:
        self._writers += 1
        return self._writers - 1

    def check_in(self, shard: int) -> str | None:
        """Note that a shard has started, and give the folder that it last saved to."""
        return self._snapshots.setdefault(shard, None)

    def has_started(self, shard: int) -> bool:
        return shard in self._snapshots

    def note_snapshot(self, shard: int, folder: str) -> None:
        self._snapshots[shard] = folder

    def next_life(self, shard: int, last_saved: int) -> int:
        self._lives[shard] = 1 + max(self._lives.get(shard, -1), last_saved)
        return self._lives[shard]


def on_head_node(nodes: list[dict[str, Any]]) -> NodeAffinitySchedulingStrategy:
    """Any other node can die without ending the cluster."""
    head = max(nodes, key=lambda node: "node:__internal_head__" in node["Resources"])
    return NodeAffinitySchedulingStrategy(head["NodeID"], soft=False)


def ask(coordinator: Any, method: str, *arguments: Any) -> Any:
    try:
        return ray.get(getattr(coordinator, method).remote(*arguments))
    except RayActorError as error:
        raise ShardError(
            "The buffer's coordinator is gone for good: the buffer was closed, the process that "
            "made it has ended, or the actor was killed. Load the buffer from a snapshot."
        ) from error
