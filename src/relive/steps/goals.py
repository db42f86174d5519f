"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from relive._arguments import integers, real
from relive._tensors import Array, is_tensor, to_device, to_numpy
from relive._trees import tree_map
from relive.errors import ArgumentError, FieldError
from relive.steps.batch import Batch
from relive.steps.buffer import ReplayBuffer
from relive.steps.operations import reading, walking
from relive.steps.state.handle import Handle
from relive.steps.state.interrupts import locked

STRATEGIES = ("future", "final", "episode")
_GOAL = "next_obs.achieved_goal"
_RELABELLED = re.compile(r"reward|(next_)?obs(\.(achieved|desired)_goal(\..*)?)?")


def hindsight(
    buffer: ReplayBuffer,
    batch: Batch,
    reward_fn: Callable[[Any, Any], Any],
    strategy: Literal["future", "final", "episode"] = "future",
    fraction: float = 0.8,
) -> Batch:
    """A copy of `batch` in which `fraction` of the steps aim at a goal that their episode reached.

    The new goal is the `next_obs["achieved_goal"]` of some step, and replaces `desired_goal` in
    `obs` and `next_obs`. Flags stay as they are, and so do steps that have left the buffer.

    Args:
        buffer: The buffer that `batch` was read from. Its seed decides the choices.
        batch: Single steps, with `obs`, `next_obs` and `reward`.
        reward_fn: Called once, as `reward_fn(achieved, desired)` with a row for each relabelled
            step. It gives their rewards.
        strategy: Whose goal to take: the step's own or a later one's (`future`), that of the
            episode's newest step (`final`), or that of any of its steps that is held (`episode`).
        fraction: The share of the steps to relabel.

    Raises:
        FieldError: `obs` or `next_obs` is not a dict with `achieved_goal` and `desired_goal`.
        ArgumentError: The batch was read with `n_step`, or with offsets on its goals or rewards.
    """
    _check(batch, strategy)
    fraction = real("fraction", fraction, 0.0, 1.0)
    rows, goals = _draw_goals(buffer._handle, integers("ids", batch.ids), strategy, fraction)
    result = batch._map(lambda array: array.clone() if is_tensor(array) else np.array(array))
    if len(rows[0]):
        for name in ("obs", "next_obs"):
            tree_map(lambda old, new: _put(old, rows, new), result[name]["desired_goal"], goals)
        achieved, desired = (
            tree_map(lambda array: array[rows], result["next_obs"][key])
            for key in ("achieved_goal", "desired_goal")
        )
        _put(result["reward"], rows, _rewards(reward_fn(achieved, desired), result["reward"][rows]))
    return result


@locked
def _draw_goals(handle: Handle, ids: Array, strategy: str, fraction: float) -> Any:
    generator = handle.streams.generator()
    held = np.flatnonzero(handle.ring.holds(ids))
    share = fraction * len(held)
    chosen = np.sort(generator.permutation(held)[: int(share + generator.random())])
    rows = np.unravel_index(chosen, ids.shape)
    goal_ids = _goal_ids(handle, ids[rows], strategy, generator)
    return rows, reading.get(handle, goal_ids, 1, 1.0, [_GOAL])[_GOAL]


def _check(batch: Batch, strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise ArgumentError(f"strategy must be one of {STRATEGIES}, not {strategy!r}.")
    if not isinstance(batch, Batch) or batch.ids is None or not np.ndim(batch.ids):
        raise ArgumentError("hindsight needs a batch that was read from the buffer.")
    if any(_RELABELLED.fullmatch(name) for name in batch.masks):
        raise ArgumentError("hindsight relabels single steps. Give goals and rewards no offsets.")
    if batch._n_step:
        raise ArgumentError("hindsight relabels single steps. Read the batch with n_step=1.")
    for name in ("obs", "next_obs"):
        value = batch.get(name)
        if not (isinstance(value, Mapping) and {"achieved_goal", "desired_goal"} <= value.keys()):
            raise FieldError(
                f"hindsight needs '{name}' to be a dict with 'achieved_goal' and 'desired_goal'."
            )
    if "reward" not in batch:
        raise FieldError("hindsight needs the field 'reward' in the batch.")


def _goal_ids(handle: Handle, ids: Array, strategy: str, generator: np.random.Generator) -> Array:
    location, earlier = walking.locate(handle, ids)
    latest = location.remaining
    earliest: Any = {"future": 0, "final": latest, "episode": -earlier}[strategy]
    return walking.shift(handle, ids, generator.integers(earliest, latest + 1))


def _rewards(given: Any, old: Any) -> Array:
    rewards = to_numpy(given)
    if rewards.shape[:1] != tuple(old.shape[:1]) or rewards.size != np.prod(tuple(old.shape)):
        raise ArgumentError(
            f"reward_fn must give one reward for each row, in the shape {tuple(old.shape)}, "
            f"not {rewards.shape}. Reduce over the last axis only."
        )
    return rewards.reshape(old.shape)


def _put(array: Any, rows: tuple[Array, ...], values: Any) -> None:
    if is_tensor(array):
        array[rows] = to_device(values, array.device).to(array.dtype)
    else:
        array[rows] = to_numpy(values)
