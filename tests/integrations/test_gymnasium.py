"""`Record` stores what the environments themselves say that they did, and nothing else."""

import copy
from functools import partial
from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from relive import ArgumentError, FieldError, ReplayBuffer, RolloutBuffer
from relive.integrations.gymnasium import Record, RecordVector

COUNT = spaces.Box(0, 1e6, (1,), np.float32)
NESTED = spaces.Dict(count=COUNT, pair=spaces.Tuple((spaces.Discrete(2), COUNT)))


class Counter(gym.Env):
    """Counts up from 1000 times its number, in one reused array, and logs every real step."""

    action_space = spaces.Discrete(5)

    def __init__(self, number=0, nested=False):
        self.observation_space = NESTED if nested else COUNT
        self.count, self.random = np.float32([1000 * number]), np.random.default_rng(number)
        self.log = []

    def observe(self):
        nested = {"count": self.count, "pair": (int(self.count[0]) % 2, -self.count + 1e5)}
        return nested if self.observation_space == NESTED else self.count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = self.count + 10  # In place, this would spoil Gymnasium's own final_obs.
        return self.observe(), {}

    def step(self, action):
        before = self.count.item()
        self.count += 1
        terminated, truncated = (self.random.random(2) < 0.2).tolist()
        self.log.append((before, int(action), before / 2, before + 1, terminated, truncated))
        return self.observe(), before / 2, terminated, truncated, {}


class Still(gym.Env):
    """Always shows 0, so that no observation betrays a boundary."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if isinstance(action, np.ndarray):
            action[:] = 0
        return 0, 0, False, False, {}


def stored(buffer):
    batch = buffer.get(buffer.ids)
    for name in ("obs", "next_obs"):
        if isinstance(batch[name], dict):
            count, (parity, rest) = batch[name]["count"], batch[name]["pair"]
            assert (parity == count[:, 0] % 2).all()
            assert (rest == 1e5 - count).all()
            batch[name] = count
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return sorted(zip(*(batch[name].ravel().tolist() for name in names), strict=True))


def vector(mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv, nested=False, **options):
    makers = [partial(Counter, number, nested) for number in range(3)]
    return kind(makers, autoreset_mode=mode, **options)


def play(envs, steps=60, *, by_hand=False, reset_every=1000):
    envs.action_space.seed(0)
    envs.reset(seed=0)
    for t in range(1, steps + 1):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if t % reset_every == 0:
            envs.reset()
        elif by_hand and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    return sorted(step for log in envs.unwrapped.get_attr("log") for step in log)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_stores_its_real_steps_only(mode, copies, nested):
    buffer = ReplayBuffer(1000)
    envs = Record(vector(mode, copy=copies, nested=nested), buffer)
    truth = play(envs, by_hand=mode is AutoresetMode.DISABLED)
    assert stored(buffer) == truth
    assert buffer.stats()["cuts"] == 0
    assert len(buffer.episodes) == sum(any(step[4:]) for step in truth) > 30


@pytest.mark.parametrize("shared_memory", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_environments_in_other_processes_may_be_reset_at_any_time(mode, shared_memory):
    buffer = ReplayBuffer(1000)
    envs = Record(vector(mode, AsyncVectorEnv, nested=True, shared_memory=shared_memory), buffer)
    try:
        truth = play(envs, 40, by_hand=mode is AutoresetMode.DISABLED, reset_every=5)
    finally:
        envs.close()
    assert stored(buffer) == truth


@pytest.mark.parametrize("how", [{"reset_every": 4}, {"by_hand": True}])
def test_a_reset_cancels_the_filler_step(how):
    buffer = ReplayBuffer(1000)
    truth = play(Record(vector(), buffer), **how)
    assert stored(buffer) == truth


class Undeclared(gym.vector.VectorEnv):
    """Hides the mode of `inner`, and so has only the `metadata` that all such classes share."""

    def __init__(self, inner):
        self.reset, self.step, self.get_attr = inner.reset, inner.step, inner.unwrapped.get_attr
        self.num_envs, self.action_space = inner.num_envs, inner.action_space
        self.single_observation_space = inner.single_observation_space
        self.single_action_space = inner.single_action_space


@pytest.mark.parametrize("anothers", [None, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_missing_autoreset_mode_is_found_out(mode, anothers, monkeypatch):
    monkeypatch.setitem(gym.vector.VectorEnv.metadata, "autoreset_mode", anothers)
    buffer = ReplayBuffer(1000)
    truth = play(Record(Undeclared(vector(mode)), buffer), by_hand=mode is AutoresetMode.DISABLED)
    assert stored(buffer) == truth


@pytest.mark.parametrize(("mode", "anothers"), list(permutations(AutoresetMode, 2)))
def test_the_mode_is_the_environments_own_whatever_shared_metadata_says(mode, anothers):
    buffer, envs = ReplayBuffer(1000), gym.vector.VectorWrapper(vector(mode))
    envs.unwrapped.metadata = {"autoreset_mode": anothers}
    truth = play(Record(envs, buffer), by_hand=mode is AutoresetMode.DISABLED)
    assert stored(buffer) == truth


def test_a_second_atari_environment_costs_the_first_no_step():
    from ale_py.vector_env import AtariVectorEnv

    make = partial(AtariVectorEnv, "pong", 1, max_num_frames_per_episode=12, noop_max=0)
    first = make(autoreset_mode=AutoresetMode.SAME_STEP, use_fire_reset=False)
    make().close()
    envs = Record(first, ReplayBuffer(20))
    envs.reset(seed=0)
    ends = sum(envs.step(np.zeros(1, int))[3].item() for _ in range(12))
    envs.close()
    assert (len(envs.buffer), len(envs.buffer.episodes)) == (12, ends)
    assert ends > 1


class LikeManiSkill(gym.vector.VectorWrapper):
    """Resets in the same step, and gives the whole batch from before that, as tensors."""

    def step(self, actions):
        obs, reward, terminated, truncated, _ = self.env.step(actions)
        ended, info = terminated | truncated, {}
        if ended.any():
            info = {"final_observation": tensors(obs), "_final_observation": torch.tensor(ended)}
            obs, _ = self.env.reset(options={"reset_mask": ended})
        return *map(tensors, (obs, reward, terminated, truncated)), info


def tensors(value):
    if isinstance(value, dict):
        return {key: tensors(part) for key, part in value.items()}
    return tuple(map(tensors, value)) if isinstance(value, tuple) else torch.tensor(value)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("declared", [False, True])
def test_a_whole_batch_of_final_observations_is_understood(nested, declared):
    buffer, envs = ReplayBuffer(1000), LikeManiSkill(vector(AutoresetMode.DISABLED, nested=nested))
    if declared:
        envs.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    truth = play(Record(envs if declared else Undeclared(envs), buffer))
    assert stored(buffer) == truth
    assert buffer.stats()["cuts"] == 0


@pytest.mark.parametrize("as_list", [False, True])
def test_the_name_from_before_gymnasium_1_is_understood(as_list):
    class OldNames(gym.vector.VectorWrapper):
        def step(self, actions):
            *rest, info = self.env.step(actions)
            return *rest, {key.replace("_obs", "_observation"): info[key] for key in info}

    buffer, envs = ReplayBuffer(1000), OldNames(vector(AutoresetMode.SAME_STEP, nested=True))
    envs = gym.wrappers.vector.DictInfoToList(envs) if as_list else envs
    truth = play(Record(Undeclared(envs), buffer))
    assert stored(buffer) == truth


def test_final_observations_are_found_in_a_list_of_infos():
    buffer = ReplayBuffer(1000)
    envs = gym.wrappers.vector.DictInfoToList(vector(AutoresetMode.SAME_STEP))
    truth = play(Record(envs, buffer))
    assert stored(buffer) == truth


def test_a_lost_final_observation_is_an_error_and_not_a_wrong_step():
    class WithoutInfo(gym.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    with pytest.raises(FieldError, match="final_obs"):
        play(Record(WithoutInfo(vector(AutoresetMode.SAME_STEP)), ReplayBuffer(1000)))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("autoreset", [False, True])
def test_a_single_environment_stores_its_real_steps_only(autoreset, nested):
    buffer, counter = ReplayBuffer(100), Counter(nested=nested)
    env = Record(gym.wrappers.Autoreset(counter) if autoreset else counter, buffer)
    env.reset()
    for t in range(60):
        if any(env.step(t % 5)[2:4]) and not autoreset:
            env.reset()
    assert stored(buffer) == counter.log
    assert buffer.stats()["cuts"] == 0


def test_native_cartpole_gives_episodes_with_its_own_returns():
    buffer = ReplayBuffer(2000)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(
        Record(gym.make_vec("CartPole-v1", 4), buffer)
    )
    envs.reset(seed=0)
    for _ in range(100):
        envs.step(np.ones(4, int))
    assert [episode["reward"].sum() for episode in buffer.episodes] == list(envs.return_queue)
    assert len(buffer.episodes) > 30


def test_a_reset_to_the_same_observation_still_ends_the_episode():
    buffer = ReplayBuffer(10)
    env = Record(Still(), buffer)
    for _ in range(2):
        env.reset()
        env.step([0])
        env.step([0])
    assert buffer.get(buffer.ids).first.tolist() == [True, False, True, False]


def test_a_partial_reset_ends_only_those_episodes():
    buffer = ReplayBuffer(10)
    envs = Record(SyncVectorEnv([Still, Still]), buffer)
    envs.reset()
    envs.step(np.zeros((2, 1)))
    envs.reset(options={"reset_mask": np.array([False, True])})
    envs.step(np.zeros((2, 1)))
    assert buffer.get(buffer.ids).first.tolist() == [True, True, False, True]


def test_an_action_is_stored_as_given_in_the_form_of_its_space():
    buffer = ReplayBuffer(10)
    env = Record(Still(), buffer)
    env.reset()
    for action in (1, np.array([0.5]), torch.tensor([0.25], requires_grad=True)):
        env.step(action)
    actions = buffer.get(buffer.ids)["action"]
    assert (actions.tolist(), actions.dtype) == ([[1.0], [0.5], [0.25]], np.float32)


def test_dict_and_tuple_actions_keep_their_shape():
    class Steered(Still):
        action_space = spaces.Dict(gear=spaces.Discrete(3), keys=spaces.Tuple([COUNT, COUNT]))

    buffer = ReplayBuffer(10)
    envs = Record(SyncVectorEnv([Steered, Steered]), buffer)
    envs.reset()
    envs.step(actions := envs.action_space.sample())
    assert buffer.get([0, 1], fields=["action"]) == {"action": actions}


def test_wrappers_that_share_a_buffer_do_not_share_streams():
    buffer = ReplayBuffer(1000)
    singles = SyncVectorEnv([lambda: Record(Still(), buffer)] * 2)
    vectors = [singles, Record(SyncVectorEnv([Still] * 2), buffer)]
    for envs in vectors:
        envs.reset()
    for envs in vectors * 2:
        envs.step(np.zeros((2, 1)))
    assert buffer.locate(buffer.ids).episode.tolist() == [0, 1, 2, 3] * 2


def test_a_stream_can_be_chosen():
    buffer = ReplayBuffer(10)
    env = Record(Still(), buffer, stream=7)
    env.reset()
    env.step([0])
    buffer.end_episode(7)
    assert len(buffer.episodes) == 1


def test_extra_fields_go_with_their_step_and_not_with_filler():
    buffer = ReplayBuffer(1000)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(record := Record(vector(), buffer))
    obs, _ = envs.reset()
    for t in range(30):
        if t % 2:
            obs = record.step(np.zeros(3, int), log_prob=-obs[:, 0], mask=obs)[0]
        else:
            record.attach(log_prob=torch.tensor(-obs[:, 0], requires_grad=True), mask=obs)
            obs = envs.step(np.zeros(3, int))[0]
    batch = buffer.get(buffer.ids)
    assert 50 < batch.size < 90
    assert (batch["log_prob"] == -batch["obs"][:, 0]).all()
    assert (batch["mask"] == batch["obs"]).all()


@pytest.mark.parametrize("as_given", [lambda obs: obs, torch.from_numpy])
@pytest.mark.parametrize("many", [False, True])
def test_extra_fields_are_copied_before_the_environment_reuses_them(many, as_given):
    buffer = ReplayBuffer(100)
    env = Record(vector(copy=False) if many else gym.wrappers.Autoreset(Counter()), buffer)
    obs, _ = env.reset()
    for _ in range(10):
        env.attach(nested={"pair": (as_given(obs),)})
        obs = env.step(env.action_space.sample(), seen=as_given(obs))[0]
    batch = buffer.get(buffer.ids)
    assert batch["seen"].tolist() == batch["nested"]["pair"][0].tolist() == batch["obs"].tolist()


def test_workers_of_an_async_environment_record_into_a_mapped_buffer(tmp_path):
    buffer = ReplayBuffer(100, path=tmp_path / "buffer")
    envs = AsyncVectorEnv([lambda: Record(Still(), buffer)] * 2)
    try:
        envs.reset()
        for _ in range(3):
            envs.step(np.zeros((2, 1), np.float32))
    finally:
        envs.close()
    assert sorted(buffer.locate(buffer.ids).index) == [0, 0, 1, 1, 2, 2]


def test_after_a_refused_step_the_next_is_still_right():
    buffer, counter = ReplayBuffer(10), Counter()
    env = Record(counter, buffer)
    env.reset()
    env.step(0, log_prob=0.5)
    with pytest.raises(FieldError, match="log_prob"):
        env.step(1)
    with pytest.raises(FieldError, match="'reward' itself"):
        env.step(1, reward=2)
    env.step(2, log_prob=0.5)
    assert stored(buffer) == [counter.log[0], counter.log[2]]


def test_a_copy_records_into_its_own_buffer():
    env = Record(Still(), ReplayBuffer(10))
    env.reset()
    twin = copy.deepcopy(env)
    twin.step([0])
    assert (len(env.buffer), len(twin.buffer)) == (0, 1)


def test_what_cannot_be_recorded_is_refused_at_once():
    talker = Still()
    talker.observation_space = spaces.Dict(said=spaces.Text(5))
    with pytest.raises(ArgumentError, match="fixed shape"):
        Record(talker, ReplayBuffer(1))
    with pytest.raises(ArgumentError, match="not a RolloutBuffer"):
        Record(Still(), RolloutBuffer(1))
    with pytest.raises(ArgumentError, match="not str"):
        Record("CartPole-v1", ReplayBuffer(1))
    with pytest.raises(ArgumentError, match="Use Record"):
        RecordVector(Still(), ReplayBuffer(1))
    with pytest.raises(ArgumentError, match="stream"):
        Record(Still(), ReplayBuffer(1), stream=-1)
    with pytest.raises(gym.error.ResetNeeded):
        Record(vector(), ReplayBuffer(1)).step(np.zeros(3, int))
