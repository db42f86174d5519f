"""The estimators, against a small MDP that is solved exactly, plain loops, and a real log."""

import csv
import itertools
import json
import math

import numpy as np
import pytest

import relive
from relive import evaluation
from tests.support import real_data

# Three states, two actions, and episodes that end after three steps or in state 2.
HORIZON, GAMMA = 3, 0.9
MOVE = np.array(
    [
        [[0.7, 0.3, 0.0], [0.1, 0.7, 0.2]],
        [[0.5, 0.4, 0.1], [0.2, 0.4, 0.4]],
    ]
)
REWARD = np.array([[0.0, 1.0], [-1.0, 3.0]])
LOGGING = np.array([[0.6, 0.4], [0.5, 0.5]])
TARGET = np.array([[0.3, 0.7], [0.2, 0.8]])


def exact_q(policy):
    q = np.zeros((HORIZON + 1, 2, 2))
    for t in reversed(range(HORIZON)):
        q[t] = REWARD + GAMMA * MOVE[:, :, :2] @ (policy * q[t + 1]).sum(axis=1)
    return q


def exact_reward_per_logged_step():
    visits = sum(
        np.linalg.matrix_power(np.einsum("sa,san->sn", LOGGING, MOVE[:, :, :2]), t)[0]
        for t in range(HORIZON)
    )
    return visits @ (TARGET * REWARD).sum(axis=1) / visits.sum()


Q = exact_q(TARGET)
RETURN = TARGET[0] @ Q[0, 0]
PER_STEP = exact_reward_per_logged_step()


def target(batch):
    return TARGET[batch["state"]]


def rewards(batch):
    return REWARD[batch["state"]]


def q_values(batch):
    return Q[batch["t"], batch["state"]]


def wrong_model(batch):
    return np.tile([2.0, -1.0], (batch.size, 1))


def play(episodes, seed):
    """A log in which all episodes are interleaved, each on its own stream."""
    random = np.random.default_rng(seed)
    buffer = relive.ReplayBuffer(episodes * HORIZON, seed=seed)
    streams, state = np.arange(episodes), np.zeros(episodes, np.int64)
    for t in range(HORIZON):
        action = (random.random(len(state)) < LOGGING[state, 1]).astype(np.int64)
        after = (random.random((len(state), 1)) > MOVE[state, action, :2].cumsum(axis=1)).sum(1)
        buffer.add_vector(
            streams=streams,
            state=state,
            t=np.full(len(state), t),
            action=action,
            action_prob=LOGGING[state, action],
            reward=REWARD[state, action],
            terminated=after == 2,
            truncated=np.full(len(state), t == HORIZON - 1),
        )
        streams, state = streams[after != 2], after[after != 2]
    return buffer


def log_of(*episodes, capacity=None):
    """A buffer of episodes of (logged probability, policy's probability, reward) steps."""
    buffer = relive.ReplayBuffer(capacity)
    for episode in episodes:
        logged, new, reward = np.array(episode, np.float64).T
        last = np.arange(len(reward)) == len(reward) - 1
        buffer.extend(action_prob=logged, new=new, reward=reward, terminated=last)
    return buffer


def stored_policy(batch):
    return batch["new"]


@pytest.fixture(scope="module")
def log():
    return play(20_000, seed=0).split(0.5)[1]


@pytest.mark.parametrize(
    ("estimator", "models", "options", "truth"),
    [
        (evaluation.inverse_propensity, [], {}, PER_STEP),
        (evaluation.direct_method, [rewards], {}, PER_STEP),
        (evaluation.doubly_robust, [rewards], {}, PER_STEP),
        (evaluation.doubly_robust, [wrong_model], {}, PER_STEP),
        (evaluation.doubly_robust, [rewards], {"logged": lambda b: b["t"] * 0 + 0.9}, PER_STEP),
        (evaluation.inverse_propensity, [], {"gamma": GAMMA}, RETURN),
        (evaluation.direct_method, [q_values], {"episodic": True}, RETURN),
        (evaluation.sequential_doubly_robust, [q_values], {"gamma": GAMMA}, RETURN),
        (evaluation.sequential_doubly_robust, [wrong_model], {"gamma": GAMMA}, RETURN),
        (evaluation.weighted_importance_sampling, [], {"gamma": GAMMA}, RETURN),
    ],
)
def test_an_estimate_finds_the_exact_value(log, estimator, models, options, truth):
    found = estimator(log, target, *models, confidence=0.999, **options)
    low, high = found.interval
    assert low - 1e-9 <= truth <= high + 1e-9
    assert low - 1e-9 <= found.value <= high + 1e-9
    assert high - low < 0.2 * truth
    # The logging policy's own value is far off, so the log alone would fail.
    assert LOGGING[0] @ exact_q(LOGGING)[0, 0] < 0.6 * RETURN


def test_the_direct_method_trusts_a_wrong_model(log):
    found = evaluation.direct_method(log, target, wrong_model)
    assert found.interval[1] < 0 < PER_STEP
    assert (found.effective_size, found.size) == (None, len(log))


def test_a_good_model_narrows_the_interval(log):
    plain = evaluation.inverse_propensity(log, target, gamma=GAMMA)
    helped = evaluation.sequential_doubly_robust(log, target, q_values, gamma=GAMMA)
    assert np.diff(helped.interval) < 0.6 * np.diff(plain.interval)


@pytest.mark.parametrize(
    ("estimator", "options", "truth"),
    [
        (evaluation.inverse_propensity, {}, PER_STEP),
        (evaluation.weighted_importance_sampling, {"gamma": GAMMA}, RETURN),
    ],
)
def test_an_interval_covers_as_often_as_it_says(estimator, options, truth):
    intervals = [
        estimator(play(300, seed), target, confidence=0.8, resamples=200, **options).interval
        for seed in range(150)
    ]
    assert 0.7 < np.mean([low <= truth <= high for low, high in intervals]) < 0.9


def test_sequential_doubly_robust_follows_its_recurrence():
    buffer = play(50, seed=1)
    values = []
    for episode in buffer.episodes:
        value = 0.0
        for t in reversed(range(episode.size)):
            state, action = episode["state"][t], episode["action"][t]
            q = wrong_model(episode)[t]
            ratio = TARGET[state, action] / LOGGING[state, action]
            value = TARGET[state] @ q + ratio * (episode["reward"][t] + GAMMA * value - q[action])
        values.append(value)
    found = evaluation.sequential_doubly_robust(buffer, target, wrong_model, gamma=GAMMA)
    assert (found.value, found.size) == (pytest.approx(np.mean(values)), 50)


def test_two_episodes_worked_by_hand():
    buffer = log_of([(0.5, 1.0, 1), (0.5, 0.75, 2)], [(0.5, 0.5, 10)])
    weighted = evaluation.weighted_importance_sampling(buffer, stored_policy, gamma=0.5)
    assert (float(weighted), weighted.effective_size) == pytest.approx((16 / 4, 16 / 10))
    per_step = evaluation.inverse_propensity(buffer, stored_policy)
    assert (per_step.value, per_step.effective_size) == pytest.approx((15 / 3, 4.5**2 / 7.25))
    per_episode = evaluation.inverse_propensity(buffer, stored_policy, gamma=0.5)
    assert per_episode.value == pytest.approx((2 + 3 + 10) / 2)
    capped = evaluation.inverse_propensity(buffer, stored_policy, max_weight=1.25)
    assert (capped.value, capped.clipped) == (pytest.approx(13.75 / 3), 2)


def test_an_impossible_action_spoils_only_the_rest_of_its_episode():
    buffer = log_of([(0.5, 0.5, 1), (0.5, 0, 7), (0.5, 1, 7)], [(0.5, 0.5, 4)])
    assert evaluation.inverse_propensity(buffer, stored_policy, gamma=1).value == 2.5
    weighted = evaluation.weighted_importance_sampling(buffer, stored_policy)
    assert (weighted.value, weighted.interval, weighted.effective_size) == (4, (4, 4), 1)
    with pytest.raises(relive.NotEnoughData, match="probability 0"):
        evaluation.weighted_importance_sampling(log_of([(0.5, 0, 1)]), stored_policy)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("new", [0.9, 0.001])
def test_long_episodes_neither_overflow_nor_vanish(new):
    long = [(0.1, new, 0)] * 5000
    buffer = log_of([*long, (0.1, 0.3, 1)], [*long, (0.1, 0.1, 5)])
    weighted = evaluation.weighted_importance_sampling(buffer, stored_policy, gamma=1)
    assert (weighted.value, *weighted.interval) == pytest.approx((2, 1, 5))
    plain = evaluation.inverse_propensity(buffer, stored_policy, gamma=1)
    assert np.isfinite([plain.value, *plain.interval, plain.effective_size]).all()
    assert (plain.clipped > 0) == (new > 0.1)


def test_returns_come_only_from_episodes_held_from_start_to_end():
    buffer = log_of([(1, 1, 100)] * 3, [(1, 1, 1)] * 2, [(1, 1, 4)], capacity=6)
    buffer.add(action_prob=1.0, new=1.0, reward=100.0, terminated=False)
    found = evaluation.weighted_importance_sampling(buffer, stored_policy, gamma=1)
    assert (found.value, found.size) == (3, len(buffer.episodes))
    assert evaluation.inverse_propensity(buffer, stored_policy).size == 6


def test_a_bandit_log_without_episodes_is_resampled_by_step():
    buffer = relive.ReplayBuffer(400)
    buffer.extend(propensity=np.full(400, 0.5), new=np.full(400, 0.5), reward=np.arange(400) % 2)
    found = evaluation.inverse_propensity(buffer, stored_policy)
    assert found.interval == pytest.approx((0.5 - 0.049, 0.5 + 0.049), abs=0.01)
    assert found == evaluation.inverse_propensity(buffer, stored_policy)
    with pytest.raises(relive.NotEnoughData, match="bandit"):
        evaluation.weighted_importance_sampling(buffer, stored_policy)


def test_one_episode_gives_no_false_confidence():
    found = evaluation.weighted_importance_sampling(log_of([(1, 1, 3)]), stored_policy)
    assert (found.value, found.interval) == (3, (-math.inf, math.inf))


def test_a_policy_may_give_a_tensor_that_needs_grad():
    torch = pytest.importorskip("torch")
    buffer, table = play(50, seed=2), torch.tensor(TARGET, requires_grad=True)
    found = evaluation.inverse_propensity(buffer, lambda b: table[torch.as_tensor(b["state"])])
    assert found == evaluation.inverse_propensity(buffer, target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": TARGET}, "policy must be a function"),
        ({"policy": lambda b: TARGET[0]}, r"shape \(2,\) for a batch"),
        ({"policy": lambda b: np.log(target(b))}, "negative"),
        ({"policy": lambda b: 2 * target(b)}, "sum to 1"),
        ({"policy": lambda b: target(b) * np.nan}, "not finite"),
        ({"policy": lambda b: {"logits": target(b)}}, "array of numbers"),
        ({"policy": lambda b: target(b)[:, 0]}, "one number per step and action"),
        ({"policy": lambda b: target(b).argmax(axis=1)}, "looks like an action"),
        ({"model": None}, "model must be a function"),
        ({"model": lambda b: b["reward"]}, "one number per step and action"),
        ({"logged": "mu"}, "needs a field 'mu'"),
        ({"logged": "t"}, r"taken is 0 \(step 0\)"),
        ({"gamma": 1.5}, "gamma"),
        ({"gamma": None}, "gamma"),
        ({"confidence": 95}, "confidence"),
        ({"resamples": 0}, "resamples"),
        ({"seed": -1}, "seed"),
        ({"max_weight": math.inf}, "max_weight"),
        ({"buffer": [1, 2]}, "must be a ReplayBuffer"),
    ],
)
def test_bad_input_is_named(options, message):
    arguments = {"buffer": play(20, seed=3), "policy": target, "model": q_values} | options
    with pytest.raises(relive.ReliveError, match=message):
        evaluation.sequential_doubly_robust(**arguments)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (None, "empty"),
        ({"action": 0, "reward": 1.0}, "logged='its_name'"),
        ({"action": 0, "action_prob": 0.5}, "needs a field 'reward'"),
        ({"action": -1, "reward": 1.0, "action_prob": 0.5}, "from 0 to 1"),
        ({"action": 0.5, "reward": 1.0, "action_prob": 0.5}, "whole number"),
        ({"action": [0, 1], "reward": 1.0, "action_prob": 0.5}, "density"),
    ],
)
def test_an_unfit_log_is_named(fields, message):
    buffer = relive.ReplayBuffer(1)
    if fields:
        buffer.add(fields)
    with pytest.raises(relive.ReliveError, match=message):
        evaluation.inverse_propensity(buffer, lambda batch: [[0.5, 0.5]])


def test_the_logging_policy_of_the_acrobot_file_gets_its_own_return():
    with real_data("coach/acrobot_dataset.csv").open() as file:
        rows = list(csv.DictReader(file))
    buffer = relive.ReplayBuffer(len(rows))
    for _, episode in itertools.groupby(rows, lambda row: row["episode_id"]):
        steps = list(episode)[:-1]  # The last row holds only the final observation.
        buffer.extend(
            action=[int(row["action"]) for row in steps],
            reward=[float(row["reward"]) for row in steps],
            all_action_probabilities=[json.loads(row["all_action_probabilities"]) for row in steps],
        )
        buffer.end_episode()
    found = evaluation.weighted_importance_sampling(
        buffer, lambda batch: batch["all_action_probabilities"], gamma=0.99
    )
    assert (len(buffer), round(found.value, 3), found.effective_size) == (9804, -87.617, 30)
    assert found.interval[0] < found.value < found.interval[1]
