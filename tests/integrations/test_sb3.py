"""relive's buffer beside SB3's own, through SB3's training loop."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import relive
from relive import ArgumentError, Field, NotEnoughData
from relive.integrations.sb3 import PrioritizedDQN, ReplayBuffer

BOX = spaces.Box(-100, 100, (3,))
SCREEN = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict(position=BOX, room=spaces.Discrete(4), lamps=spaces.MultiBinary(2))
CHOICE, FORCE = spaces.Discrete(2), spaces.Box(-2, 2, (2,), np.float64)
COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
pytestmark = pytest.mark.usefixtures("one_torch_thread")


class Noise(gym.Env):
    """Random observations and rewards, in short episodes that end in every way."""

    def __init__(self, observation_space=BOX, action_space=CHOICE):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.1).tolist()
        return self.observe(), self.np_random.normal(), terminated, truncated, {}


def model_of(algorithm=DQN, space=BOX, *, n_envs=1, wrap=lambda envs: envs, **options):
    actions = CHOICE if issubclass(algorithm, DQN) else FORCE
    envs = wrap(make_vec_env(lambda: Noise(space, actions), n_envs))
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    small = {"buffer_size": 50, "batch_size": 8, "learning_starts": 40, "train_freq": 4}
    return algorithm(policy, envs, policy_kwargs={"net_arch": [8]}, seed=0, **small | options)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


def drawn(model):
    np.random.seed(1)
    return model.replay_buffer.sample(300, model.get_vec_normalize_env())._asdict()


def assert_same_training(ours, theirs):
    assert isinstance(ours.replay_buffer, ReplayBuffer)
    assert ours._n_updates > 0
    torch.testing.assert_close(drawn(ours), drawn(theirs), rtol=0, atol=0)
    assert torch.equal(weights(ours), weights(theirs))


@pytest.mark.parametrize(
    ("algorithm", "space", "options"),
    [
        (DQN, BOX, {}),
        (DQN, BOX, {"buffer_size": 1000, "gamma": 0.5}),
        (DQN, BOX, {"replay_buffer_kwargs": {"handle_timeout_termination": False}}),
        (DQN, spaces.Discrete(5), {"n_envs": 3}),
        (DQN, spaces.MultiDiscrete([3, 4]), {"n_envs": 2}),
        (DQN, DICT, {"n_envs": 3}),
        (SAC, BOX, {"n_envs": 3, "wrap": VecNormalize}),
        (SAC, DICT, {"wrap": lambda envs: VecNormalize(envs, norm_obs_keys=["position"])}),
        (TD3, BOX, {"n_envs": 2}),
    ],
)
def test_training_is_that_of_sb3s_own_buffer_to_the_bit(algorithm, space, options):
    theirs = model_of(algorithm, space, **options).learn(130)
    ours = model_of(algorithm, space, replay_buffer_class=ReplayBuffer, **options).learn(130)
    assert_same_training(ours, theirs)
    for name in (*COLUMNS, "pos", "full", "buffer_size"):
        np.testing.assert_equal(
            getattr(ours.replay_buffer, name), getattr(theirs.replay_buffer, name)
        )
    assert ours.replay_buffer.size() == theirs.replay_buffer.size()
    assert ours.replay_buffer.buffer.stats()["cuts"] == 0


@pytest.mark.parametrize("wrap", [lambda envs: envs, lambda e: VecNormalize(e, clip_reward=0.3)])
def test_n_step_samples_are_those_of_sb3(wrap):
    shared = {"n_envs": 3, "wrap": wrap, "gamma": 0.9}
    theirs = model_of(SAC, n_steps=4, **shared).learn(130)
    settings = {"n_steps": 4, "gamma": 0.9}
    ours = model_of(SAC, replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=settings, **shared)
    torch.testing.assert_close(drawn(ours.learn(130)), drawn(theirs), rtol=1e-4, atol=1e-4)
    assert len(drawn(ours)["discounts"].unique()) == 4


@pytest.mark.parametrize("nested", [False, True])
def test_stacked_and_compressed_frames_train_the_same_in_less_memory(nested):
    space = spaces.Dict(screen=SCREEN, position=BOX) if nested else SCREEN
    fields = {"obs.screen" if nested else "obs": Field(stack_axis=0, compress=True)}
    shared = {"n_envs": 2, "wrap": lambda envs: VecFrameStack(envs, 4), "learning_starts": 280}
    shared["buffer_size"] = 250
    theirs = model_of(DQN, space, **shared).learn(300)
    ours = model_of(
        DQN,
        space,
        replay_buffer_class=ReplayBuffer,
        replay_buffer_kwargs={"fields": fields},
        **shared,
    )
    assert_same_training(ours.learn(300), theirs)
    assert sum(ours.replay_buffer.buffer.nbytes_by_field.values()) < 250 * 36 * 36 * 2


def test_a_saved_model_and_buffer_go_on_as_sb3s_do(tmp_path):
    resumed = []
    for kind in (ReplayBuffer, None):
        model = model_of(SAC, DICT, n_envs=2, replay_buffer_class=kind).learn(70)
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "replay")
        model = SAC.load(tmp_path / "model", model.env)
        model.load_replay_buffer(tmp_path / "replay")
        resumed.append(model.learn(20, reset_num_timesteps=False))
    assert_same_training(*resumed)


def test_a_snapshot_without_pickle_can_take_the_buffers_place(tmp_path):
    first = model_of(replay_buffer_class=ReplayBuffer).learn(32).replay_buffer.buffer
    first.save(tmp_path)
    model = model_of(replay_buffer_class=ReplayBuffer, learning_starts=0)
    model.replay_buffer.buffer = relive.load(tmp_path)
    model.learn(4)
    assert model.replay_buffer.size() == 36
    assert set(drawn(model)["rewards"][:, 0].tolist()) >= set(
        first.get(first.ids)["reward"].tolist()
    )


@pytest.mark.parametrize("taken", [44, 72])
def test_a_run_resumed_from_a_snapshot_is_one_resumed_from_a_pickle(tmp_path, taken):
    shared = {"replay_buffer_class": ReplayBuffer, "n_envs": 2}
    first = model_of(**shared).learn(taken)
    first.save_replay_buffer(tmp_path / "pickle")
    first.replay_buffer.buffer.save(tmp_path / "snapshot")
    pickled, ours = model_of(**shared), model_of(**shared)
    pickled.load_replay_buffer(tmp_path / "pickle")
    ours.replay_buffer.buffer = relive.load(tmp_path / "snapshot")
    for name in (*COLUMNS, "pos", "full"):
        np.testing.assert_equal(
            getattr(ours.replay_buffer, name), getattr(first.replay_buffer, name)
        )
    for model in (pickled, ours):
        model.set_random_seed(3)
        model.learn(60)
    assert_same_training(ours, pickled)


@pytest.mark.parametrize("wrong", ["a folder", relive.ReplayBuffer(8, device="cpu")])
def test_only_a_buffer_of_arrays_can_take_the_buffers_place(wrong):
    with pytest.raises(ArgumentError, match=r"relive\.load"):
        ReplayBuffer(8, BOX, CHOICE).buffer = wrong


def test_a_removed_step_is_never_drawn():
    model = model_of(replay_buffer_class=ReplayBuffer).learn(60)
    buffer = model.replay_buffer.buffer
    buffer.remove(buffer.ids[::2])
    assert set(drawn(model)["rewards"][:, 0].tolist()) == set(
        buffer.get(buffer.ids)["reward"].tolist()
    )


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("frugal", [False, True])
def test_no_window_crosses_the_reset_of_a_second_learn(frugal):
    model = model_of(replay_buffer_class=ReplayBuffer, optimize_memory_usage=frugal).learn(8)
    buffer = model.replay_buffer.buffer
    before = buffer.get(7, n_step=3)
    assert not before.last
    model.learn(8)
    assert buffer.get(7, n_step=3) == before
    assert buffer.stats()["cuts"] == 1


def test_a_timeout_counts_only_where_the_episode_is_done():
    replay, obs = ReplayBuffer(8, BOX, CHOICE, "cpu", n_envs=2), np.zeros((2, 3))
    replay.add(obs, obs, np.zeros(2), np.zeros(2), [0, 1], [{"TimeLimit.truncated": True}] * 2)
    batch = replay.buffer.get([0, 1])
    assert batch["truncated"].tolist() == batch.last.tolist() == [False, True]
    assert not batch["terminated"].any()


def test_writes_by_hand_are_cast_and_reshaped_as_sb3_does():
    pair = [kind(8, BOX, CHOICE, "cpu", n_envs=2) for kind in (ReplayBuffer, buffers.ReplayBuffer)]
    timeout = [{}, {"TimeLimit.truncated": True}]
    for buffer in pair:
        for obs, action, done, infos in [
            (np.ones((2, 3), int), np.array([0, 1]), np.zeros(2), [{}, {}]),
            (np.full((2, 3), 0.1), np.array([[1.0], [0.0]]), np.ones(2), timeout),
            (np.full((2, 3), 0.2), np.array([1, 1]), [1, 0], [{}, {}]),
        ]:
            buffer.add(obs, obs + 1, action, obs[:, 0], done, infos)
    for name in COLUMNS:
        np.testing.assert_array_equal(*(getattr(buffer, name) for buffer in pair), strict=True)


def test_samples_follow_the_device():
    model = model_of(space=DICT, replay_buffer_class=ReplayBuffer).learn(4)
    model.replay_buffer.device = torch.device("meta")
    samples = model.replay_buffer.sample(2)
    assert {samples.observations["room"].device.type, samples.rewards.device.type} == {"meta"}


def test_reset_empties_the_buffer():
    model = model_of(replay_buffer_class=ReplayBuffer).learn(60)
    model.replay_buffer.reset()
    with pytest.raises(NotEnoughData):
        model.replay_buffer.sample(1)
    assert len(drawn(model.learn(4))["rewards"].unique()) == 4


@pytest.mark.parametrize("setting", [{"n_steps": 0}, {"n_steps": 1.5}, {"gamma": 2}])
def test_a_bad_setting_is_refused_before_training(setting):
    with pytest.raises(ArgumentError, match=next(iter(setting))):
        model_of(replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=setting)


@pytest.mark.filterwarnings("error")
def test_prioritized_dqn_weighs_the_loss_and_makes_td_errors_the_priorities(monkeypatch):
    model = model_of(PrioritizedDQN, n_steps=3, gamma=0.5, learning_rate=0.0, n_envs=2).learn(80)
    buffer, batches = model.replay_buffer.buffer, []
    sample = buffer.sample
    monkeypatch.setattr(
        buffer, "sample", lambda *a, **k: batches.append(sample(*a, **k)) or batches[0]
    )
    model.train(1, batch_size=32)

    batch = buffer.get(batches[0].ids, n_step=3, gamma=0.5).to("cpu")
    with torch.no_grad():
        target = batch["reward"] + batch.discount * model.q_net_target(batch["next_obs"]).amax(1)
        errors = (target - model.q_net(batch["obs"])[range(32), batch["action"]]).abs().numpy()
    np.testing.assert_allclose(buffer.priorities(batch.ids), errors, atol=1e-4)
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5)
    assert batches[0].weights.min() < 0.9
    expected = pytest.approx(np.mean(batches[0].weights * huber), rel=1e-4)
    assert model.logger.name_to_value["train/loss"] == expected


def test_beta_rises_over_the_run():
    model, betas = model_of(PrioritizedDQN, beta=0.2, final_beta=0.8, train_freq=1), []
    model.learn(
        100, callback=lambda *_: betas.append(model.replay_buffer.buffer.sampler.beta) or True
    )
    assert [betas[0], betas[50], betas[99]] == pytest.approx([0.2, 0.5, 0.794])


def test_prioritized_dqn_repeats_with_a_seed_and_resumes_with_its_priorities(tmp_path):
    model, twin = (model_of(PrioritizedDQN, DICT, alpha=0.8, n_steps=2).learn(80) for _ in range(2))
    assert torch.equal(weights(model), weights(twin))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    loaded = PrioritizedDQN.load(tmp_path / "model", model.env)
    assert (loaded.replay_buffer.n_steps, loaded.replay_buffer.buffer.sampler.alpha) == (2, 0.8)
    loaded.load_replay_buffer(tmp_path / "replay")
    loaded.set_logger(model.logger)
    for resumed in (model, loaded):
        resumed.train(3, 8)
    torch.testing.assert_close(drawn(loaded), drawn(model))


def test_prioritized_dqn_cuts_at_a_reset_that_changes_no_observation():
    model = model_of(PrioritizedDQN, spaces.Discrete(1)).learn(8).learn(8)
    assert model.replay_buffer.buffer.stats()["cuts"] == 1


def test_prioritized_dqn_refuses_a_buffer_without_priorities(tmp_path):
    with pytest.raises(ArgumentError, match="keeps no priorities"):
        model_of(PrioritizedDQN, replay_buffer_class=buffers.ReplayBuffer)
    with pytest.raises(ArgumentError, match="not a sampler"):
        model_of(PrioritizedDQN, replay_buffer_kwargs={"sampler": relive.Uniform()})
    model_of(replay_buffer_class=ReplayBuffer).save_replay_buffer(tmp_path / "replay")
    model = model_of(PrioritizedDQN)
    model.load_replay_buffer(tmp_path / "replay")
    with pytest.raises(ArgumentError, match="keeps no priorities"):
        model.learn(10)
    model.replay_buffer = relive.ReplayBuffer(8, sampler=relive.Prioritized())
    with pytest.raises(ArgumentError, match=r"model\.replay_buffer\.buffer instead"):
        model.learn(10)


def test_priorities_that_training_never_updates_are_warned_of_once():
    options = {"sampler": relive.Prioritized()}
    with pytest.warns(UserWarning, match="Use PrioritizedDQN") as warned:
        model_of(replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=options).learn(60)
    assert sum("PrioritizedDQN" in str(warning.message) for warning in warned) == 1


def test_a_run_goes_on_from_its_mapped_folder(tmp_path):
    options = {"path": tmp_path / "live"}
    first = model_of(replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=options).learn(24)
    first.save(tmp_path / "model")
    model = type(first).load(tmp_path / "model", first.env, replay_buffer_kwargs={})
    model.replay_buffer.buffer = relive.ReplayBuffer.open(tmp_path / "live")
    model.learn(24, reset_num_timesteps=False)
    assert first.replay_buffer.buffer.stats()["added"] == 48


def test_prioritized_dqn_goes_on_from_a_saved_dqn(tmp_path):
    plain = model_of(n_steps=2).learn(60)
    plain.save(tmp_path / "model")
    with pytest.raises(ArgumentError, match="replay_buffer_class=None, also to load"):
        PrioritizedDQN.load(tmp_path / "model", plain.env)
    model = PrioritizedDQN.load(tmp_path / "model", plain.env, replay_buffer_class=None)
    assert torch.equal(weights(model), weights(plain))
    assert not torch.equal(weights(model.learn(60)), weights(plain))
    assert model.replay_buffer.n_steps == 2


def test_prioritized_dqn_learns_which_action_pays():
    class Bandit(Noise):
        def step(self, action):
            reward, self.shown = float(action == self.shown), self.observe()
            return self.shown, reward, True, False, {}

        def reset(self, **arguments):
            self.shown, info = super().reset(**arguments)
            return self.shown, info

    env = Bandit(spaces.Discrete(4), spaces.Discrete(4))
    model = PrioritizedDQN("MlpPolicy", env, 1e-2, learning_starts=200, seed=0).learn(400)
    assert model.predict(np.arange(4), deterministic=True)[0].tolist() == [0, 1, 2, 3]


PRIVATE_METHODS = {
    (buffers.ReplayBuffer, "_get_samples"): "self batch_inds env",
    (buffers.ReplayBuffer, "_maybe_cast_dtype"): "dtype",
    (buffers.ReplayBuffer, "_normalize_obs"): "obs env",
    (buffers.ReplayBuffer, "_normalize_reward"): "reward env",
    (DQN, "_setup_learn"): "self total_timesteps callback reset_num_timesteps",
    (DQN, "_setup_model"): "self",
    (DQN, "_update_learning_rate"): "self optimizers",
}
PRIVATE_STATE = {"_current_progress_remaining", "_last_obs", "_n_updates", "_vec_normalize_env"}


def test_sb3_still_has_the_private_names_that_relive_stands_on():
    for (owner, name), expected in PRIVATE_METHODS.items():
        parameters = " ".join(inspect.signature(getattr(owner, name)).parameters)
        assert parameters.startswith(expected), f"SB3 has changed {owner.__name__}.{name}"
    assert vars(DQN("MlpPolicy", Noise(), buffer_size=1)).keys() >= PRIVATE_STATE
