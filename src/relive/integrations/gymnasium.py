"""Gymnasium: a wrapper that stores every real step of a single or vector environment."""

import threading
from collections.abc import Mapping
from typing import Any, SupportsFloat
from weakref import WeakKeyDictionary

import numpy as np

from relive._arguments import whole
from relive._extras import require
from relive._tensors import is_tensor, to_numpy
from relive.errors import ArgumentError, FieldError

require("gymnasium", "gymnasium")

import gymnasium
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

__all__ = ["Record", "RecordVector"]

_FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)

_free_stream: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_claiming = threading.Lock()


class _Recording:
    """What both wrappers keep: the first stream, the last observation and extra fields."""

    def __init__(self, buffer: Any, stream: int | None, count: int) -> None:
        if not hasattr(buffer, "add_vector"):
            raise ArgumentError(f"Record writes to a ReplayBuffer, not a {type(buffer).__name__}.")
        with _claiming:
            free = _free_stream.get(buffer, 0)
            self.stream = free if stream is None else whole("stream", stream, 0)
            _free_stream[buffer] = max(free, self.stream + count)
        self.obs: Any = None
        self.attached: dict[str, Any] = {}

    def attach(self, fields: dict[str, Any]) -> None:
        if taken := fields.keys() & _FIELDS:
            raise FieldError(f"Record stores {min(taken)!r} itself. Give yours another name.")
        self.attached |= _own(fields)

    def begin_step(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The step's observation and extra fields."""
        if self.obs is None:
            raise gymnasium.error.ResetNeeded("Call reset on the Record wrapper before step.")
        self.attach(fields)
        attached, self.attached = self.attached, {}
        return {"obs": self.obs, **attached}


class Record(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that stores every real step of an environment, and passes on what it returns.

    The fields are `obs`, `action`, `reward`, `next_obs`, `terminated` and `truncated`, copied in
    their space's dtype. A step that only resets is left out, and a `reset` in mid-episode makes
    the last step a cut.

    Args:
        env: A single environment, or a vector one, which gives a `RecordVector`. Its spaces are
            `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Dict` or `Tuple` of those.
        buffer: A `ReplayBuffer`, or anything else with its `add`, `add_vector` and `end_episode`.
        stream: The first stream to write to. By default, wrappers that share a buffer take the
            next free ones from 0. Give it to keep clear of streams that you write by hand.

    Raises:
        ArgumentError: A space has no fixed shape, or `env` or `buffer` is something else.
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VectorEnv):
            return RecordVector(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, env: Any, buffer: Any, *, stream: int | None = None) -> None:
        if not isinstance(env, gymnasium.Env):
            raise ArgumentError(f"Record wraps a Gymnasium environment, not {type(env).__name__}.")
        _check_spaces(env.observation_space, env.action_space)
        super().__init__(env)
        self.buffer = buffer
        self._recording = _Recording(buffer, stream, 1)
        self._autoresets = _has_wrapper(env, gymnasium.wrappers.Autoreset)
        self._ended = True

    def attach(self, **fields: Any) -> None:
        """Store a copy of `fields` with the next step, for when an outer wrapper hides `step`.

        Raises:
            FieldError: A name is one of the six that `Record` stores itself.
        """
        self._recording.attach(fields)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the environment. An episode that had not ended is stored as cut."""
        obs, info = self.env.reset(seed=seed, options=options)
        self._recording.obs = _copy(obs, self.observation_space)
        self._ended = False
        self.buffer.end_episode(self._recording.stream)
        return obs, info

    def step(self, action: Any, **fields: Any) -> tuple[Any, SupportsFloat, bool, bool, Any]:
        """Take a step, store it, and return what the environment returned.

        Args:
            action: Stored as it is before the environment sees it.
            fields: More to store, such as `log_prob`. Give the same names at every step.

        Raises:
            FieldError: The buffer refused the step. The environment has taken it all the same.
        """
        recording = self._recording
        step = recording.begin_step(fields) | {"action": _copy(action, self.action_space)}
        next_obs, reward, terminated, truncated, _ = result = self.env.step(action)
        is_filler = self._autoresets and self._ended
        recording.obs = _copy(next_obs, self.observation_space)
        self._ended = bool(terminated or truncated)
        if not is_filler:
            step.update(reward=reward, next_obs=recording.obs)
            step.update(terminated=bool(terminated), truncated=bool(truncated))
            self.buffer.add(step, stream=recording.stream)
        return result


class RecordVector(VectorWrapper):
    """`Record` for a vector environment, with a stream for each member, and the same arguments.

    It follows the environment's `autoreset_mode`. One that gives none resets in the same step if
    its first episode ends with a `final_obs` or `final_observation`, and else in the next.
    """

    def __init__(self, env: Any, buffer: Any, *, stream: int | None = None) -> None:
        if not isinstance(env, VectorEnv):
            raise ArgumentError(
                f"RecordVector wraps a vector environment, not {type(env).__name__}. Use Record."
            )
        super().__init__(env)
        _check_spaces(env.single_observation_space, env.single_action_space)
        self.buffer = buffer
        self._recording = _Recording(buffer, stream, self.num_envs)
        self._mode = _declared_mode(env)
        self._filler = np.zeros(self.num_envs, bool)
        self._perhaps_filler = np.zeros(self.num_envs, bool)

    def attach(self, **fields: Any) -> None:
        """Store a copy of `fields`, each with a row for each environment, with the next step.

        Raises:
            FieldError: A name is one of the six that `Record` stores itself.
        """
        self._recording.attach(fields)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all environments, or those in `options["reset_mask"]`, and cut their episodes."""
        mask = (options or {}).get("reset_mask")  # Read first: the environment takes it out.
        obs, info = self.env.reset(seed=seed, options=options)
        mask = np.ones(self.num_envs, bool) if mask is None else to_numpy(mask).astype(bool)
        self._recording.obs = _copy(obs, self.single_observation_space, (self.num_envs,))
        inner = self.env.unwrapped
        if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory:
            # Such workers forget, in Gymnasium 1.4, that a reset cancels their own.
            self._perhaps_filler |= self._filler & mask
        self._filler = self._filler & ~mask
        for member in np.flatnonzero(mask).tolist():
            self.buffer.end_episode(self._recording.stream + member)
        return obs, info

    def step(self, actions: Any, **fields: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take a step, store its real rows, and return what the environment returned.

        Args:
            actions: A row for each environment.
            fields: More to store, such as `log_prob`, each with a row for each environment.

        Raises:
            FieldError: The buffer refused the step, or an environment that resets in the same
                step did not give its final observation.
        """
        recording, leading = self._recording, (self.num_envs,)
        step = recording.begin_step(fields)
        step["action"] = _copy(actions, self.single_action_space, leading)
        next_obs, reward, terminated, truncated, info = result = self.env.step(actions)
        step["next_obs"] = recording.obs = _copy(next_obs, self.single_observation_space, leading)
        step["reward"] = to_numpy(reward)
        step["terminated"] = to_numpy(terminated).astype(bool)
        step["truncated"] = to_numpy(truncated).astype(bool)
        ended, filler = step["terminated"] | step["truncated"], self._filler
        if self._perhaps_filler.any():
            idle = ~ended & ~step["reward"].reshape(self.num_envs, -1).any(axis=1)
            filler = filler | (self._perhaps_filler & idle)
            self._perhaps_filler[:] = False
        if self._mode is None and ended.any():
            same_step = _final_obs(info, int(ended.argmax())) is not None
            self._mode = AutoresetMode.SAME_STEP if same_step else AutoresetMode.NEXT_STEP
        if self._mode is AutoresetMode.NEXT_STEP:
            self._filler = ended
        elif self._mode is AutoresetMode.SAME_STEP and ended.any():
            step["next_obs"] = self._with_final_obs(recording.obs, ended, info)
        streams = recording.stream + np.arange(self.num_envs) if recording.stream else None
        self.buffer.add_vector(step, streams=streams, mask=~filler if filler.any() else None)
        return result

    def _with_final_obs(self, obs: Any, ended: Any, info: Any) -> Any:
        space = self.single_observation_space
        obs = _copy(obs, space, (self.num_envs,))
        for member in np.flatnonzero(ended).tolist():
            final = _final_obs(info, member)
            if final is None:
                raise FieldError(
                    "This environment resets in the same step, but its info has no 'final_obs' or "
                    "'final_observation', so the step's next_obs is unknown. Put Record inside the "
                    "wrapper that drops it, or correct env.unwrapped.autoreset_mode."
                )
            _set_row(obs, member, _copy(final, space))
        return obs


def _declared_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode | None:
    """The mode that `env` gives for itself, or None if its first episode's end must tell.

    Environments can share one `metadata` dict, in which the newest overwrites the others' mode.
    """
    mode, inner = env.metadata.get("autoreset_mode"), env.unwrapped
    if mode == inner.metadata.get("autoreset_mode") and hasattr(inner, "autoreset_mode"):
        mode = inner.autoreset_mode  # Where the two differ, a wrapper has changed the mode.
    elif env.metadata is VectorEnv.metadata and mode != AutoresetMode.SAME_STEP:
        return None  # It may be any environment's. A wrong SAME_STEP cannot pass in silence.
    return None if mode is None else AutoresetMode(mode)


def _final_obs(info: Any, member: int) -> Any:
    """The observation with which that environment's episode ended, if `info` has it."""
    for key in ("final_obs", "final_observation"):
        if not isinstance(info, Mapping):
            if key in info[member]:
                return info[member][key]
        elif key in info and (f"_{key}" not in info or info[f"_{key}"][member]):
            return _row(info[key], member)
    return None


def _row(rows: Any, index: int) -> Any:
    """One environment's part of an array of observations, or of a dict or tuple of batches."""
    if isinstance(rows, Mapping):
        return {key: _row(part, index) for key, part in rows.items()}
    return tuple(_row(part, index) for part in rows) if isinstance(rows, tuple) else rows[index]


def _has_wrapper(env: Any, kind: type) -> bool:
    is_wrapper = isinstance(env, gymnasium.Wrapper)
    return is_wrapper and (isinstance(env, kind) or _has_wrapper(env.env, kind))


def _check_spaces(*given: spaces.Space[Any]) -> None:
    for space in given:
        if isinstance(space, spaces.Dict):
            _check_spaces(*space.spaces.values())
        elif isinstance(space, spaces.Tuple):
            _check_spaces(*space.spaces)
        elif not isinstance(space, _ARRAY_SPACES):
            raise ArgumentError(
                f"A ReplayBuffer holds arrays of a fixed shape, which {space} does not give. "
                "Encode it with a wrapper inside Record, or use an EpisodeStore."
            )


def _copy(value: Any, space: Any, leading: tuple[int, ...] = ()) -> Any:
    """A copy that the environment cannot reuse, in the space's shape and dtype where it fits them.

    Otherwise a first action of 0 would make the field an integer one.
    """
    if isinstance(space, spaces.Dict):
        return {key: _copy(value[key], part, leading) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_copy(*pair, leading) for pair in zip(value, space.spaces, strict=True))
    given, shape = to_numpy(value), leading + space.shape
    if given.shape != shape and given.squeeze().shape == tuple(n for n in shape if n != 1):
        given = given.reshape(shape)
    cast = given.astype(space.dtype, order="C")
    fits = cast.dtype.kind == "f" or cast.dtype == given.dtype or np.array_equal(cast, given)
    return cast if fits else given.copy()


def _own(value: Any) -> Any:
    """A copy of an extra field, which may be an array that the coming step overwrites."""
    if isinstance(value, Mapping):
        return {key: _own(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_own, value)) if isinstance(value, tuple) else list(map(_own, value))
    if is_tensor(value):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _set_row(rows: Any, index: int, row: Any) -> None:
    if isinstance(rows, np.ndarray):
        rows[index] = row
    else:
        for key in rows if isinstance(rows, dict) else range(len(rows)):
            _set_row(rows[key], index, row[key])
