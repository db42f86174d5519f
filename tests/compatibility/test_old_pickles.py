"""Pickles of earlier versions, which name modules and attributes, load and go on."""

import pickle

import numpy as np
import pytest

import relive
from tests.compatibility.test_old_buffers import IDS, TIMES, assert_observations
from tests.compatibility.write_fixtures import step


@pytest.fixture
def unpickle(old):
    return lambda name: pickle.loads((old / "pickles" / f"{name}.pkl").read_bytes())


def test_a_replay_buffer_has_its_steps_and_its_next_batch(unpickle):
    buffer = unpickle("replay")
    assert buffer.ids.tolist() == IDS
    assert_observations(buffer.get(IDS), TIMES)
    assert buffer.metadata == {"updates": 7, "run": {"name": "café"}}
    assert buffer.sample(8, n_step=3).ids.tolist() == [3, 6, 7, 2, 3, 10, 11, 9]
    buffer.add(step(42, terminated=True))
    assert buffer.episodes[-1]["reward"].tolist() == [40, 41, 42]
    assert buffer.check() == []


def test_a_rollout_goes_on_from_the_middle(unpickle):
    rollout = unpickle("rollout")
    obs = {"position": np.array([[2, 0], [2, 1]], np.float32)}
    rollout.add(obs=obs, reward=[1.0, 2.0], value=[0.5, 0.25], terminated=[False, False])
    rollout.compute_advantages([1.0, 1.0], gamma=0.5, gae_lambda=1.0)
    [batch] = rollout.epoch(6)
    assert batch.ids.tolist() == [3, 2, 5, 4, 0, 1]
    assert batch["obs"]["position"].tolist() == [[1, 1], [1, 0], [2, 1], [2, 0], [0, 0], [0, 1]]
    assert batch["returns"].tolist() == [3.25, 1.75, 2.5, 1.5, 1.875, 2]


def test_a_batch_can_be_indexed_and_joined(unpickle):
    batch = unpickle("batch")
    joined = relive.Batch.concat([batch, batch[:1]])
    assert joined.ids.tolist() == [3, 4, 3]
    assert joined["reward"].tolist() == [15.5, 11, 15.5]
    assert joined.discount.tolist() == [0.25, 0.5, 0.25]


def test_a_group_and_a_filter_keep_their_meaning(unpickle):
    group = unpickle("group")
    assert sorted((e.reward, e.tags["level"]) for e in group.episodes) == [(0, 2), (1, 2)]
    assert sorted(np.sign(group.advantages)) == [-1, 1]
    with relive.EpisodeStore() as store:
        store.add(id="low", task="t", steps=[{"agent": "coder"}], level=1)
        store.add(id="high", task="t", steps=[{"agent": "coder"}], level=2)
        store.add(id="judged", task="t", steps=[{"agent": "critic"}], level=2)
        assert [episode.id for episode in store.iterate(unpickle("filter"))] == ["high"]


def test_settings_and_metadata_equal_new_ones(unpickle):
    assert unpickle("metadata") == {"updates": 7, "run": {"name": "café"}}
    assert unpickle("settings") == [
        relive.Field(stack_axis=0, compress=True),
        relive.Uniform(),
        relive.Prioritized(alpha=0.5, beta=0.25, eps=0.0),
        relive.RateLimit(2, 3, 4),
        relive.Best("quality", per="topic"),
        relive.Newest(),
        relive.Reservoir(),
    ]


def test_what_stable_baselines3_saved_goes_on_learning(old):
    sb3 = pytest.importorskip("relive.integrations.sb3")
    gymnasium = pytest.importorskip("gymnasium")
    model = sb3.PrioritizedDQN.load(old / "sb3" / "model.zip", gymnasium.make("CartPole-v1"))
    model.load_replay_buffer(old / "sb3" / "buffer.pkl")
    replay, held = model.replay_buffer, dict(np.load(old / "sb3" / "held.npz"))
    assert replay.buffer.priorities(replay.buffer.ids).tolist() == held.pop("priorities").tolist()
    for name, expected in held.items():
        np.testing.assert_array_equal(getattr(replay, name), expected, strict=True)
    before = replay.buffer.stats()["added"]
    model.learn(8, reset_num_timesteps=False)
    assert replay.buffer.stats()["added"] == before + 8
