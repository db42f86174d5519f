"""What a store hands back: episodes, and groups of them with their advantages."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive.episodes.values import same
from relive.errors import ArgumentError

Label = str | int

FIELDS = (
    *("id", "task", "group", "reward", "success", "quality", "version", "length", "finished"),
    *("created", "uses", "last_used", "tags", "steps"),
)


class Episode:
    """One attempt at a task. It is a copy: change the stored one with `EpisodeStore.update`.

    Args:
        task: What was attempted. Attempts at one task are compared with each other.
        steps: A dict for each turn, message or action.
        id: Unique in a store, which makes one up for None.
        group: Compares only the episodes that share it, in place of all of the task's.
        reward: By default the sum of the steps' rewards.
        success: What success rates and pass@k count.
        quality: A score, by which `Best` keeps episodes unless told otherwise.
        version: Of the policy that made it.
        finished: False while steps are being appended. Draws pass over such episodes.
        created: A Unix time; by default when it is stored.
        uses: The number of draws, the one that returned it included.
        last_used: The Unix time of the latest draw.
        tags: Anything else to filter by or keep.
        **more_tags: Further tags.
    """

    __slots__ = tuple(name for name in FIELDS if name != "length")

    def __init__(
        self,
        task: Label,
        steps: Iterable[dict[str, Any]] = (),
        *,
        id: Label | None = None,
        group: Label | None = None,
        reward: float | None = None,
        success: bool | None = None,
        quality: float | None = None,
        version: int | None = None,
        finished: bool = True,
        created: float | None = None,
        uses: int = 0,
        last_used: float | None = None,
        tags: Mapping[str, Any] | None = None,
        **more_tags: Any,
    ) -> None:
        more_tags.pop("length", None)  # so that Episode(**episode.to_dict()) is a copy
        self.id = id
        self.task = task
        self.group = group
        self.steps = list(steps)
        self.reward = total_reward(self.steps) if reward is None else reward
        self.success = success
        self.quality = quality
        self.version = version
        self.finished = finished
        self.created = created
        self.uses = uses
        self.last_used = last_used
        self.tags = {**(tags or {}), **more_tags}

    @property
    def length(self) -> int:
        """The number of steps."""
        return len(self.steps)

    def to_dict(self) -> dict[str, Any]:
        """Every attribute by name, in the form that `EpisodeStore.add` takes back."""
        return {name: getattr(self, name) for name in FIELDS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and same(self.to_dict(), other.to_dict())

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        shown = ("id", "task", "group", "reward", "success", "quality", "version", "length")
        values = ((name, getattr(self, name)) for name in shown)
        parts = [f"{name}={value!r:.80}" for name, value in values if value is not None]
        return f"Episode({', '.join(parts)})"


def aworld_meta(step: dict[str, Any]) -> dict[str, Any] | None:
    """If the step is one of AWorld's rows, of either form, the part that says where it belongs."""
    meta = step.get("exp_meta") or step.get("meta")
    return meta if type(meta) is dict and ("exp_meta" in step or "task_id" in meta) else None


def step_reward(step: Any) -> Any:
    """A step's `reward`. In AWorld's newer rows that is a dict, whose `score` is the number."""
    if not isinstance(step, dict):
        return getattr(step, "reward", None)
    reward = step.get("reward")
    return reward.get("score") if type(reward) is dict and aworld_meta(step) else reward


def total_reward(steps: Iterable[Any]) -> float | None:
    """The sum of the steps' rewards, or None where no step has one."""
    given = [reward for reward in map(step_reward, steps) if reward is not None]
    return math.fsum(given) if given else None


def informative(rewards: Iterable[float | None]) -> bool:
    return len(set(rewards) - {None}) > 1


class Group:
    """Attempts that are compared with each other, as in GRPO.

    Args:
        episodes: The members.
        scale: Divide advantages by the rewards' standard deviation. False is as in Dr. GRPO.

    Raises:
        ArgumentError: A member is not an episode, or its reward is not finite.
    """

    def __init__(self, episodes: Iterable[Episode], scale: bool = True) -> None:
        self.episodes = list(episodes)
        self.scale = scale
        for index, episode in enumerate(self.episodes):
            reward = getattr(episode, "reward", "")
            if reward is None or (isinstance(reward, numbers.Real) and math.isfinite(reward)):
                continue
            raise ArgumentError(
                f"episodes[{index}] must be an Episode whose reward is a finite number or None, "
                f"not {episode!r:.80}."
            )

    @property
    def key(self) -> Label | None:
        """What the members share: their `group`, else their `task`."""
        if not self.episodes:
            return None
        first = self.episodes[0]
        return first.task if first.group is None else first.group

    @property
    def rewards(self) -> NDArray[np.float64]:
        """Each member's reward, NaN where it is None."""
        return np.array([episode.reward for episode in self.episodes], dtype=np.float64)

    @property
    def informative(self) -> bool:
        """Whether two members' rewards differ, so that there is something to learn."""
        return informative(episode.reward for episode in self.episodes)

    @property
    def advantages(self) -> NDArray[np.float64]:
        """(r - mean) / (std + 1e-4) with ddof 1, or r - mean without `scale`.

        Exactly 0 where all rewards are equal, and for a member whose reward is None.
        """
        if not self.informative:
            return np.zeros(len(self.episodes))
        rewards = self.rewards
        centred: NDArray[np.float64] = np.nan_to_num(rewards - np.nanmean(rewards))
        return centred / (np.nanstd(rewards, ddof=1) + 1e-4) if self.scale else centred

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    def __repr__(self) -> str:
        return f"Group({self.key!r:.80}, rewards={[episode.reward for episode in self.episodes]})"
