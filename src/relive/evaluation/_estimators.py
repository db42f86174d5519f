"""The estimators. `rho` is the policy's probability of a logged action over the logged one."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from relive._arguments import real
from relive.errors import ArgumentError, NotEnoughData
from relive.evaluation._bootstrap import Bootstrap, Estimate, Floats, Ints
from relive.evaluation._decisions import BatchFunction, Decisions, read_decisions, require_function

if TYPE_CHECKING:
    from relive.steps import ReplayBuffer

# A weight has mean 1 under the logging policy, so a true log passes this once in 1e12 steps.
MAX_WEIGHT = 1e12


def inverse_propensity(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    *,
    gamma: float | None = None,
    logged: str | BatchFunction | None = None,
    max_weight: float = MAX_WEIGHT,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> Estimate:
    """The policy's mean reward per logged step: the mean of `rho * reward`.

    With `gamma`, its discounted return per episode instead, by per-decision importance sampling:
    the mean of `sum_t gamma**t * rho[0] * ... * rho[t] * reward[t]`.

    `policy` maps a `Batch` to probabilities of shape (steps, actions), or to the probability or
    density of each logged action. `logged` names the field with the logging policy's, or is a
    function too. A weight above `max_weight` is lowered to it. `confidence`, `resamples` and `seed`
    are those of the interval's bootstrap.
    """
    bootstrap = Bootstrap(confidence, resamples, seed)
    gamma = None if gamma is None else real("gamma", gamma, 0, 1)
    return _corrected(buffer, policy, None, gamma, logged, max_weight, bootstrap)


def direct_method(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    model: BatchFunction,
    *,
    episodic: bool = False,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> Estimate:
    """The policy's mean reward per logged step, by the model: the mean of `sum_a policy * model`.

    `policy` and `model` map a `Batch` to shape (steps, actions). With `episodic`, the model gives
    the policy's Q values and only each episode's first step counts, which estimates the return.
    The interval shows the spread of the logged states, and none of the model's error.
    """
    bootstrap = Bootstrap(confidence, resamples, seed)
    require_function(model, "model")
    log = read_decisions(buffer, policy, model=model, ratios=False, whole_episodes=episodic)
    if episodic:
        value, interval = _mean_per_episode(log.expected[log.starts], bootstrap)
        return Estimate(value, interval, None, len(log.starts))
    value, interval = _mean_per_step(log, log.expected, bootstrap)
    return Estimate(value, interval, None, len(log.reward))


def doubly_robust(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    model: BatchFunction,
    *,
    logged: str | BatchFunction | None = None,
    max_weight: float = MAX_WEIGHT,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> Estimate:
    """The direct method plus the mean of `rho * (reward - model[action])`.

    It estimates the mean reward per logged step, without bias if either the logged probabilities
    or the model of rewards is right. Arguments are as for `inverse_propensity` and `direct_method`.
    """
    bootstrap = Bootstrap(confidence, resamples, seed)
    require_function(model, "model")
    return _corrected(buffer, policy, model, None, logged, max_weight, bootstrap)


def sequential_doubly_robust(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    model: BatchFunction,
    *,
    gamma: float = 0.99,
    logged: str | BatchFunction | None = None,
    max_weight: float = MAX_WEIGHT,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> Estimate:
    """The policy's discounted return: the mean of DR[0] over whole episodes.

    `DR[t] = V[t] + rho[t] * (reward[t] + gamma * DR[t + 1] - Q[t])`, and 0 after the last step.
    `model` maps a `Batch` to the policy's Q values, of shape (steps, actions); `Q` is the logged
    action's, and `V` their mean under the policy. A product of ratios above `max_weight` is
    lowered to it. The other arguments are as for `inverse_propensity`.
    """
    bootstrap = Bootstrap(confidence, resamples, seed)
    require_function(model, "model")
    gamma = real("gamma", gamma, 0, 1)
    return _corrected(buffer, policy, model, gamma, logged, max_weight, bootstrap)


def weighted_importance_sampling(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    *,
    gamma: float = 0.99,
    logged: str | BatchFunction | None = None,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> Estimate:
    """The policy's discounted return: the mean of whole episodes' returns, weighted by `prod(rho)`.

    Arguments are as for `inverse_propensity`. Raises `NotEnoughData` if every episode has an action
    that the policy would never take.
    """
    bootstrap = Bootstrap(confidence, resamples, seed)
    gamma = real("gamma", gamma, 0, 1)
    log = read_decisions(buffer, policy, logged=logged, whole_episodes=True)
    returns = log.sum_by_episode(gamma**log.time * log.reward)
    log_weights = log.sum_by_episode(log.log_ratio)
    if np.isneginf(log_weights).all():
        raise NotEnoughData(
            f"Each of the {len(returns)} episodes has an action to which the policy gives "
            "probability 0. Soften the policy, or use sequential_doubly_robust."
        )

    def weighted_mean(episodes: Ints) -> float:
        weights = _relative(log_weights[episodes])
        return float(weights @ returns[episodes] / weights.sum()) if weights.any() else math.nan

    return Estimate(
        weighted_mean(np.arange(len(returns))),
        bootstrap.run(weighted_mean, len(returns)),
        _effective_size(log_weights),
        len(returns),
    )


def _corrected(
    buffer: ReplayBuffer,
    policy: BatchFunction,
    model: BatchFunction | None,
    gamma: float | None,
    logged: str | BatchFunction | None,
    max_weight: float,
    bootstrap: Bootstrap,
) -> Estimate:
    """The doubly robust estimate, per step or with `gamma` per episode. No model counts as 0."""
    episodic = gamma is not None
    if not (isinstance(max_weight, Real) and 0 < max_weight <= 1e100):
        raise ArgumentError(f"max_weight must be above 0 and at most 1e100, not {max_weight!r}.")
    log = read_decisions(buffer, policy, model=model, logged=logged, whole_episodes=episodic)
    log_weights = log.running_log_ratio() if episodic else log.log_ratio
    clipped = int(np.count_nonzero(log_weights > math.log(max_weight)))
    log_weights = np.minimum(log_weights, math.log(max_weight))
    weights = np.exp(log_weights)
    correction = weights * (log.reward - log.modelled)
    if gamma is None:
        value, interval = _mean_per_step(log, log.expected + correction, bootstrap)
    else:
        weights_before = np.roll(weights, 1)
        weights_before[log.starts] = 1
        terms = gamma**log.time * (weights_before * log.expected + correction)
        value, interval = _mean_per_episode(log.sum_by_episode(terms), bootstrap)
        log_weights = log_weights[log.starts + log.lengths - 1]
    return Estimate(value, interval, _effective_size(log_weights), len(log_weights), clipped)


def _mean_per_episode(values: Floats, bootstrap: Bootstrap) -> tuple[float, tuple[float, float]]:
    interval = bootstrap.run(lambda episodes: float(values[episodes].mean()), len(values))
    return float(values.mean()), interval


def _mean_per_step(
    log: Decisions, values: Floats, bootstrap: Bootstrap
) -> tuple[float, tuple[float, float]]:
    """Steps of an episode are resampled together, because they are not independent."""
    if len(log.starts) in (1, len(values)):
        return _mean_per_episode(values, bootstrap)
    totals, lengths = log.sum_by_episode(values), log.lengths
    interval = bootstrap.run(
        lambda episodes: float(totals[episodes].sum() / lengths[episodes].sum()), len(totals)
    )
    return float(values.mean()), interval


def _relative(log_weights: Floats) -> Floats:
    """The weights over the largest of them, which no length of episode can overflow."""
    largest = log_weights.max()
    weights: Floats = np.exp(log_weights - (largest if largest > -np.inf else 0.0))
    return weights


def _effective_size(log_weights: Floats) -> float:
    weights = _relative(log_weights)
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
