"""Turns a buffer and the user's functions into a few checked numbers per logged step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from relive._tensors import to_numpy
from relive.errors import ArgumentError, FieldError, NotEnoughData
from relive.evaluation._bootstrap import Floats, Ints

if TYPE_CHECKING:
    from relive.steps import Batch, ReplayBuffer

BatchFunction = Callable[["Batch"], Any]

USUAL_PROBABILITY_FIELDS = (
    "action_prob",
    "action_probs",
    "all_action_probabilities",
    "propensity",
    "propensity_score",
)
ROWS_PER_CALL = 1024
# Loose enough for a softmax in bfloat16, tight enough to catch logits and Q values.
SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Decisions:
    """Logged steps, episode after episode. A column that was not asked for holds zeros."""

    starts: Ints
    """The row at which each episode begins."""
    reward: Floats
    log_ratio: Floats
    """log(policy's probability / logged probability) of the logged action."""
    modelled: Floats
    """The model's value of the logged action."""
    expected: Floats
    """The model's value, averaged over the policy's actions."""

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts, append=len(self.reward))

    @property
    def time(self) -> Ints:
        """Each step's index in its episode."""
        return np.arange(len(self.reward)) - np.repeat(self.starts, self.lengths)

    def sum_by_episode(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    def running_log_ratio(self) -> Floats:
        """For each step, the sum of `log_ratio` over its episode up to and including it."""
        # Counted apart, because one -inf would spoil a running sum for all later episodes.
        impossible = np.isneginf(self.log_ratio)
        total = self._running_sum(np.where(impossible, 0.0, self.log_ratio))
        return np.where(self._running_sum(impossible.astype(np.float64)) > 0, -np.inf, total)

    def _running_sum(self, values: Floats) -> Floats:
        total = np.cumsum(values)
        before = np.concatenate([[0.0], total])[self.starts]
        total -= np.repeat(before, self.lengths)
        return total


def read_decisions(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    *,
    model: BatchFunction | None = None,
    logged: str | BatchFunction | None = None,
    ratios: bool = True,
    whole_episodes: bool,
) -> Decisions:
    """Call the user's functions on every step, or on the steps of finished, whole episodes."""
    if not hasattr(buffer, "locate"):
        raise ArgumentError(f"The log must be a ReplayBuffer, not a {type(buffer).__name__}.")
    require_function(policy, "policy")
    ids, starts = _in_episode_order(buffer, whole_episodes)
    columns = np.zeros((4, len(ids)))
    for begin in range(0, len(ids), ROWS_PER_CALL):
        rows = slice(begin, begin + ROWS_PER_CALL)
        steps = _Steps(buffer.get(ids[rows]), ids[rows])
        reward, log_ratio, modelled, expected = columns[:, rows]
        reward[:] = steps.reward()
        target = steps.target(policy)
        if ratios:
            with np.errstate(divide="ignore"):
                log_ratio[:] = np.log(steps.of_action(target)) - np.log(steps.logged(logged))
        if model is not None:
            modelled[:], expected[:] = steps.values(model, target)
    return Decisions(starts, *columns)


def require_function(function: object, name: str) -> None:
    if not callable(function):
        raise ArgumentError(
            f"The {name} must be a function that takes a Batch, not a {type(function).__name__}."
        )


def _in_episode_order(buffer: ReplayBuffer, whole_episodes: bool) -> tuple[Ints, Ints]:
    """The ids, with each episode's together and in order, and where each episode begins."""
    if len(buffer) == 0:
        raise NotEnoughData("The buffer is empty, so there is nothing to evaluate on.")
    ids = buffer.ids
    episode = buffer.locate(ids).episode
    order = np.argsort(episode, kind="stable")
    ids, episode = ids[order], episode[order]
    starts = np.flatnonzero(np.concatenate([[True], episode[1:] != episode[:-1]]))
    if not whole_episodes:
        return ids, starts
    lengths = np.diff(starts, append=len(ids))
    begun = to_numpy(buffer.get(ids[starts], fields=[]).first)
    ended = to_numpy(buffer.get(ids[starts + lengths - 1], fields=[]).last)
    whole = begun & ended
    if not whole.any():
        raise NotEnoughData(
            f"None of the buffer's {len(ids)} steps is in an episode that is held from start to "
            "end. Store 'terminated' and 'truncated', or call end_episode; for a bandit log, use "
            "inverse_propensity, direct_method or doubly_robust without gamma."
        )
    return ids[np.repeat(whole, lengths)], np.cumsum(lengths[whole]) - lengths[whole]


class _Steps:
    """One batch of logged steps, with the checks on what the user's functions make of it."""

    def __init__(self, batch: Batch, ids: Ints) -> None:
        self.batch = batch
        self.ids = ids

    def reward(self) -> Floats:
        reward = self._numbers(self._field("reward"), "The field 'reward'")
        if reward.ndim != 1:
            raise FieldError(f"'reward' must be one number per step, not {reward.shape[1]}.")
        return reward

    def probabilities(self, value: Any, source: str) -> Floats:
        """`value` as a probability per step and action, or that of each step's logged action."""
        numbers = self._numbers(value, source)
        self._refuse(numbers < 0, f"{source} gave a negative probability; undo any logarithm")
        if numbers.ndim == 2:
            self._refuse(
                np.abs(numbers.sum(axis=1) - 1) > SUM_TOLERANCE,
                f"{source} gave probabilities that do not sum to 1; apply a softmax to logits",
            )
        return numbers

    def target(self, policy: BatchFunction) -> Floats:
        """The probabilities of the policy under evaluation."""
        given = policy(self.batch)
        numbers = self.probabilities(given, "The policy")
        if numbers.ndim == 1 and to_numpy(given).dtype.kind in "iu":
            raise ArgumentError(
                "The policy gave an integer for each step, which looks like an action. It must "
                "give probabilities: numpy.eye(number_of_actions)[action] for a greedy policy."
            )
        return numbers

    def logged(self, source: str | BatchFunction | None) -> Floats:
        """The probability with which the logging policy took each action."""
        if source is None:
            source = self._usual_probability_field()
        if isinstance(source, str):
            table = self.probabilities(self._field(source), f"The field '{source}'")
        else:
            require_function(source, "logged probability, if not a field's name,")
            table = self.probabilities(source(self.batch), "The function `logged`")
        probability = self.of_action(table)
        self._refuse(probability == 0, "The logged probability of an action that was taken is 0")
        return probability

    def values(self, model: BatchFunction, target: Floats) -> tuple[Floats, Floats]:
        """The model's value of the logged action, and its mean under the probabilities `target`."""
        values = self._numbers(model(self.batch), "The model")
        if target.ndim != 2 or values.shape != target.shape:
            raise ArgumentError(
                "With a model, the policy and the model must each give one number per step and "
                f"action, but the policy gave shape {target.shape} and the model {values.shape}."
            )
        return self.of_action(values), (target * values).sum(axis=1) / target.sum(axis=1)

    def of_action(self, table: Floats) -> Floats:
        """The logged action's entry in each row; one number per step is that entry already."""
        if table.ndim == 1:
            return table
        action = self._numbers(self._field("action"), "The field 'action'")
        if action.ndim != 1:
            raise FieldError(
                f"'action' holds {action.shape[1]} numbers per step, so it cannot pick a column. "
                "Give the probability or density of the logged action, one number per step."
            )
        self._refuse(
            (action < 0) | (action >= table.shape[1]) | (action != np.floor(action)),
            f"With {table.shape[1]} columns per step, 'action' must be a whole number from 0 to "
            f"{table.shape[1] - 1}, and is not",
        )
        return table[np.arange(len(table)), action.astype(np.int64)]

    def _usual_probability_field(self) -> str:
        for name in USUAL_PROBABILITY_FIELDS:
            if name in self.batch:
                return name
        raise FieldError(
            f"None of the fields {list(self.batch)} is known to hold the logged action "
            "probabilities. Name it with logged='its_name', or pass a function of the batch."
        )

    def _field(self, name: str) -> Any:
        if name not in self.batch:
            raise FieldError(f"The buffer needs a field '{name}', and has {list(self.batch)}.")
        return self.batch[name]

    def _numbers(self, value: Any, source: str) -> Floats:
        """`value` as finite float64 of shape (steps,) or (steps, columns), with columns > 1."""
        try:
            numbers = to_numpy(value).astype(np.float64)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"{source} must give an array of numbers, not this {type(value).__name__}."
            ) from None
        if numbers.ndim not in (1, 2) or len(numbers) != len(self.ids):
            raise ArgumentError(
                f"{source} gave shape {numbers.shape} for a batch of {len(self.ids)} steps. "
                "It must give one number, or one row of numbers, per step."
            )
        self._refuse(~np.isfinite(numbers), f"{source} gave a value that is not finite")
        return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers

    def _refuse(self, wrong: NDArray[np.bool_], problem: str) -> None:
        if wrong.any():
            raise ArgumentError(f"{problem} (step {self.ids[np.nonzero(wrong)[0][0]]}).")
