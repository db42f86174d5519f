"""Stable-Baselines3: a replay buffer for its off-policy algorithms, and a prioritized DQN.

SB3 is extended through private names. All use of them is here, and its tests list them.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from relive import steps
from relive._arguments import real, whole
from relive._extras import require
from relive._tensors import Array
from relive._warnings import warn
from relive.errors import ArgumentError, FieldError, IdError

require("stable_baselines3", "sb3")

import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

__all__ = ["PrioritizedDQN", "ReplayBuffer"]

Samples: TypeAlias = ReplayBufferSamples | DictReplayBufferSamples


class ReplayBuffer(buffers.ReplayBuffer):
    """The `replay_buffer_class` of DQN, SAC or TD3. `buffer` is the `relive.ReplayBuffer` inside.

    Uniform draws use NumPy's global random state just as SB3's own buffer does, so a seed gives the
    same batches. Each observation is stored once, whatever `optimize_memory_usage` says.
    `observations`, `rewards` and SB3's other arrays are copies: change steps with `buffer.update`.
    Continuous actions are stored as SB3 gives them, scaled to [-1, 1].

    A second `learn()` resets the environments without telling the buffer. The last step then
    becomes a cut, unless the reset gives the very observation that it ended on.

    Args:
        n_steps: For n-step returns. Like the rest below, it goes in `replay_buffer_kwargs`.
        gamma: Give it with `n_steps`: SB3 passes neither of the algorithm's to a custom buffer.
        fields: As for `relive.ReplayBuffer`. Name a part of a `Dict` as "obs.image".
        path: A new mapped folder.
        sampler: SB3's own training updates no priority, so it warns. Use `PrioritizedDQN`, or a
            `train` of your own with `sample_with_weights`.
    """

    pos: int
    full: bool
    _warned = False

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        fields: Mapping[str, Any] | None = None,
        sampler: steps.Uniform | steps.Prioritized | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_steps, self.gamma = whole("n_steps", n_steps), real("gamma", gamma, 0, 1)
        rows = max(buffer_size // n_envs, 1)
        # The parent's own constructor would allocate its arrays.
        buffers.BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        # Follows the algorithm's seed, without moving the state that exploration draws from.
        random = np.random.RandomState()
        random.set_state(np.random.get_state())
        seed = int(random.randint(2**31))
        self.buffer = steps.ReplayBuffer(
            rows * n_envs, fields=fields, sampler=sampler, path=path, seed=seed
        )
        self._no_timeouts = np.zeros(n_envs, bool)

    @property
    def buffer(self) -> steps.ReplayBuffer:
        """The steps. Assign what `relive.load` gives to go on from a snapshot."""
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: steps.ReplayBuffer) -> None:
        if not isinstance(buffer, steps.ReplayBuffer) or buffer.device is not None:
            raise ArgumentError(
                f"buffer must be a relive.ReplayBuffer without a device, not {buffer!r}. "
                "Assign relive.load(folder): batches move to the model's device anyway."
            )
        self._buffer, self._next_id = buffer, int(buffer.stats()["added"])
        self.full = self.size() >= self.buffer_size
        self.pos = self._next_id // self.n_envs % self.buffer_size if self.full else self.size()

    def add(
        self,
        obs: Array | dict[str, Array],
        next_obs: Array | dict[str, Array],
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one step of each environment.

        A `done` whose info has "TimeLimit.truncated" is stored as `truncated`, and bootstraps.

        Raises:
            FieldError: A value does not fit its space.
        """
        timed_out, flags = self._no_timeouts, [info.get("TimeLimit.truncated") for info in infos]
        if self.handle_timeout_termination and any(flags):
            done = np.asarray(done, bool).reshape(self.n_envs)
            timed_out = done & np.array(flags, bool)
            done = done & ~timed_out
        step = {
            "obs": obs,
            "action": action,
            "reward": reward,
            "next_obs": next_obs,
            "terminated": done,
            "truncated": timed_out,
        }
        try:
            # The first write fixes the dtypes. Later ones nearly always fit as they are.
            ids = self.buffer.add_vector(**(step if self._next_id else self._conformed(step)))
        except FieldError:
            ids = self.buffer.add_vector(**self._conformed(step))
        self._next_id = ids.item(-1) + 1
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True

    def _conformed(self, step: dict[str, Any]) -> dict[str, Any]:
        """The step, cast and reshaped as SB3's own buffer would."""

        def rows(value: Any, dtype: Any, shape: Any = ()) -> Any:
            return np.asarray(value, dtype).reshape(self.n_envs, *shape)

        def observations(value: Any, space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: observations(value[key], part) for key, part in space.items()}
            return rows(value, space.dtype, space.shape)

        actions = self.action_space
        return step | {
            "obs": observations(step["obs"], self.observation_space),
            "action": rows(step["action"], self._maybe_cast_dtype(actions.dtype), actions.shape),
            "reward": rows(step["reward"], np.float32),
            "next_obs": observations(step["next_obs"], self.observation_space),
            "terminated": rows(step["terminated"], bool),
        }

    def size(self) -> int:
        """The number of steps held for each environment."""
        return len(self.buffer) // int(self.n_envs)

    def reset(self) -> None:
        """Remove every step."""
        self.buffer.clear()
        super().reset()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Samples:
        """Random transitions in SB3's form, normalized by the `VecNormalize` given as `env`."""
        if not self._warned and isinstance(self.buffer.sampler, steps.Prioritized):
            self._warned = True
            warn(
                "SB3's own training never updates priorities, so this Prioritized sampler does "
                "nothing. Use PrioritizedDQN, or a train method that calls sample_with_weights."
            )
        return self._samples(self._draw(batch_size), env)

    def sample_with_weights(
        self, batch_size: int, env: VecNormalize | None = None
    ) -> tuple[Samples, Array, torch.Tensor]:
        """Draw for a `train` method that updates priorities.

        Returns:
            What `sample` gives, the ids for `buffer.update_priorities`, and the importance
            weights as a `(batch_size, 1)` tensor.

        Raises:
            NotEnoughData: The buffer is empty.
        """
        batch = self._draw(batch_size)
        return self._samples(batch, env), batch.ids, self._tensor(batch.weights)

    def _draw(self, batch_size: int) -> steps.Batch:
        rows = self._rows_written()
        uniform = isinstance(self.buffer.sampler, steps.Uniform)
        if uniform and 0 < rows * self.n_envs == len(self.buffer):
            try:
                return self._read_rows(np.random.randint(0, rows, size=batch_size))
            except IdError:
                pass  # Steps were added or removed through `buffer`, so SB3's rows do not fit.
        return self.buffer.sample(batch_size, n_step=self.n_steps, gamma=self.gamma)

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        return self._samples(self._read_rows(np.asarray(batch_inds)), env)

    def _read_rows(self, rows: Any) -> steps.Batch:
        ids = self._first_ids(rows)
        if self.n_envs > 1:
            ids += np.random.randint(0, self.n_envs, size=len(ids))
        return self.buffer.get(ids, n_step=self.n_steps, gamma=self.gamma)

    def _first_ids(self, rows: Any) -> Any:
        """The id of the first environment's step in each row of SB3's ring."""
        if self.full:
            rows = (rows - self.pos) % self.buffer_size
        oldest = self._next_id - self._rows_written() * self.n_envs
        return oldest + (rows if self.n_envs == 1 else rows * self.n_envs)

    def _rows_written(self) -> int:
        return int(self.buffer_size) if self.full else self.pos

    def _samples(self, batch: steps.Batch, env: Any) -> Any:
        reward, discounts = batch["reward"], None
        if self.n_steps == 1:
            reward = self._normalize_reward(reward, env)
        else:
            window = self.buffer.shift(batch.ids[:, None], np.arange(self.n_steps))
            lengths = (window >= 0).sum(axis=1, keepdims=True, dtype=np.float32)
            discounts = self._tensor(np.float32(self.gamma) ** lengths)
            if env is not None and env.norm_reward:
                # Normalizing clips, so it must come before the sum. Padding is 0, and stays so.
                rewards = env.normalize_reward(self.buffer.get(window, fields=["reward"])["reward"])
                reward = (rewards * self.gamma ** np.arange(self.n_steps)).sum(axis=1)
        kind = DictReplayBufferSamples if isinstance(self.obs_shape, dict) else ReplayBufferSamples
        return kind(
            observations=self._tensor(self._normalize_obs(batch["obs"], env)),
            actions=self._tensor(batch["action"].reshape(-1, self.action_dim)),
            next_observations=self._tensor(self._normalize_obs(batch["next_obs"], env)),
            dones=self._tensor(batch["terminated"].astype(np.float32)),
            rewards=self._tensor(reward.astype(np.float32, copy=False)),
            discounts=discounts,
        )

    def _tensor(self, value: Any) -> Any:
        """The value on the device. SB3 wants a column where there is one number for each step."""
        if isinstance(value, dict):
            return {key: self._tensor(part) for key, part in value.items()}
        tensor = torch.from_numpy(value if value.ndim > 1 else value[:, None])
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    def _column(self, name: str, shape: Any = ()) -> Any:
        """A copy of one field, laid out as SB3's arrays are: `(buffer_size, n_envs, ...)`."""
        if not len(self.buffer):
            raise AttributeError("The buffer is empty, so it has no arrays to read yet.")
        rows = np.arange(self.buffer_size)[:, None]
        ids = self._first_ids(rows) + np.arange(self.n_envs)
        held = (rows < self._rows_written()) & np.isin(ids, self.buffer.ids)
        column = self.buffer.get(np.where(held, ids, -1), fields=[name])[name]
        if isinstance(shape, dict):
            return {key: column[key].reshape(ids.shape + shape[key]) for key in shape}
        return column.reshape(ids.shape + shape)

    observations = property(lambda self: self._column("obs", self.obs_shape))
    next_observations = property(lambda self: self._column("next_obs", self.obs_shape))
    actions = property(lambda self: self._column("action", (self.action_dim,)))
    rewards = property(lambda self: self._column("reward"))
    timeouts = property(lambda self: self._column("truncated").astype(np.float32))
    # With optimize_memory_usage, a second learn() marks a step as done in this array. The mark is
    # lost with the copy, and rightly: the step keeps its own next_obs, and becomes a cut.
    dones = property(lambda self: self._column("terminated") + self.timeouts)


class PrioritizedDQN(DQN):
    """DQN with prioritized replay (Schaul et al., 2016). It takes all of DQN's arguments.

    Steps are drawn in proportion to `(|TD error| + eps) ** alpha`. The exponent of the importance
    weights goes linearly from `beta` to `final_beta` over `learn`, and is logged as `train/beta`.
    `n_steps` and `gamma` reach the buffer without `replay_buffer_kwargs`, and every reset cuts the
    episode. To go on from a model that `DQN` saved, call
    `PrioritizedDQN.load(path, env, replay_buffer_class=None)`.
    """

    n_steps: int
    replay_buffer_class: Any
    replay_buffer_kwargs: dict[str, Any]

    def __init__(
        self,
        *args: Any,
        alpha: float = 0.6,
        beta: float = 0.4,
        final_beta: float = 1.0,
        eps: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        self.alpha, self.eps = alpha, eps
        self.beta, self.final_beta = real("beta", beta, 0, 1), real("final_beta", final_beta, 0, 1)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        self.replay_buffer_class = self.replay_buffer_class or ReplayBuffer
        if not issubclass(self.replay_buffer_class, ReplayBuffer):
            raise ArgumentError(
                f"{self.replay_buffer_class} keeps no priorities. Pass replay_buffer_class=None, "
                "also to load a model that DQN saved, or a class derived from "
                "relive.integrations.sb3.ReplayBuffer."
            )
        given, n_steps = self.replay_buffer_kwargs, self.n_steps
        if "sampler" in given:
            raise ArgumentError("Pass alpha, beta and eps to PrioritizedDQN, not a sampler.")
        sampler = steps.Prioritized(self.alpha, self.beta, self.eps)
        ours = {"n_steps": n_steps, "gamma": self.gamma, "sampler": sampler}
        # Seeing n_steps, SB3 would warn that a custom buffer ignores it.
        self.replay_buffer_kwargs, self.n_steps = ours | given, 1
        try:
            super()._setup_model()
        finally:
            self.replay_buffer_kwargs, self.n_steps = given, n_steps

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Callable[..., Any] | None = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._sampler()
        if reset_num_timesteps or self._last_obs is None:
            # SB3 is about to reset the environments, perhaps to the observation they stopped at.
            for stream in range(self.n_envs):
                self.replay_buffer.buffer.end_episode(stream)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _sampler(self) -> steps.Prioritized:
        if isinstance(self.replay_buffer, steps.ReplayBuffer):
            raise ArgumentError(
                "model.replay_buffer must be SB3's kind of buffer, and is a relive.ReplayBuffer. "
                "Assign that to model.replay_buffer.buffer instead."
            )
        ours = isinstance(self.replay_buffer, ReplayBuffer)
        sampler = self.replay_buffer.buffer.sampler if ours else None
        if not isinstance(sampler, steps.Prioritized):
            raise ArgumentError(
                "This replay buffer keeps no priorities. Load one that a PrioritizedDQN saved."
            )
        return sampler

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Take gradient steps on the weighted Huber loss, and make the TD errors the priorities."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        sampler, remaining = self._sampler(), max(self._current_progress_remaining, 0.0)
        sampler.beta = self.final_beta + (self.beta - self.final_beta) * remaining
        losses = [self._gradient_step(batch_size) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))
        self.logger.record("train/beta", sampler.beta)

    def _gradient_step(self, batch_size: int) -> float:
        replay = self.replay_buffer
        data, ids, weights = replay.sample_with_weights(batch_size, self._vec_normalize_env)
        discounts = self.gamma if data.discounts is None else data.discounts
        with torch.no_grad():
            next_values = self.q_net_target(data.next_observations).amax(dim=1, keepdim=True)
            targets = data.rewards + (1 - data.dones) * discounts * next_values
        values = self.q_net(data.observations).gather(1, data.actions.long())
        losses = torch.nn.functional.smooth_l1_loss(values, targets, reduction="none")
        loss = (weights * losses).mean()
        replay.buffer.update_priorities(ids, targets - values.detach())

        self.policy.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        return float(loss.item())
