"""The plain rings that people write for thousands of environments, and Flashbax's buffer.

A ring has an array for each field, shaped (time, environment, ...), and checks nothing.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.buffers import load_torch
from benchmarks.workload import Fields


class NumpyRing:
    """Full from the start, of copies of `step`, which has a leading axis of environments."""

    def __init__(self, steps: int, step: Fields) -> None:
        self.envs = len(step["reward"])
        self.rows, self.position = -(-steps // self.envs), 0
        self.fields = {name: np.repeat(value[None], self.rows, 0) for name, value in step.items()}

    def add(self, **step: Any) -> None:
        for name, value in step.items():
            self.fields[name][self.position] = value
        self.position = (self.position + 1) % self.rows


class TorchRing(NumpyRing):
    def __init__(self, steps: int, step: Fields) -> None:
        super().__init__(steps, step)
        self.torch = load_torch()
        self.fields = {name: self.torch.from_numpy(rows) for name, rows in self.fields.items()}

    def sample(self, count: int) -> dict[str, Any]:
        chosen = self.torch.randint(self.rows * self.envs, (count,))
        # On the CPU, index_select is several times as fast as the usual `rows[chosen]`.
        return {
            name: rows.flatten(0, 1).index_select(0, chosen) for name, rows in self.fields.items()
        }

    def sample_returns(
        self, count: int, n_step: int, gamma: float, take: Callable = operator.getitem
    ) -> dict[str, Any]:
        """With n-step returns, which stop at an episode's end. None starts near the write head."""
        torch, size, oldest = self.torch, self.rows * self.envs, self.position * self.envs
        flat = {name: rows.flatten(0, 1) for name, rows in self.fields.items()}
        first = (torch.randint(size - (n_step - 1) * self.envs, (count,)) + oldest) % size
        last, reward, discount = first, take(flat["reward"], first), torch.full((count,), gamma)
        for _ in range(n_step - 1):
            going = ~(take(flat["terminated"], last) | take(flat["truncated"], last))
            last = (last + going * self.envs) % size
            reward += going * discount * take(flat["reward"], last)
            discount = torch.where(going, discount * gamma, discount)
        batch = {name: take(flat[name], first) for name in ("obs", "action")}
        batch |= {name: take(flat[name], last) for name in ("next_obs", "terminated", "truncated")}
        return batch | {"reward": reward, "discount": discount * ~batch["terminated"]}


def flashbax_buffer(steps: int, step: Fields, batch_size: int) -> tuple[Any, Any]:
    """A full flat buffer and its state. It keeps no next_obs, and gives pairs of steps instead."""
    import flashbax
    import jax

    envs = len(step["reward"])
    buffer = flashbax.make_flat_buffer(steps, 2 * envs, batch_size, add_batch_size=envs)
    state = buffer.init({name: value[0] for name, value in step.items() if name != "next_obs"})
    given = {name: value for name, value in step.items() if name != "next_obs"}
    fill = jax.jit(
        lambda state: jax.lax.fori_loop(
            0, steps // envs + 1, lambda _, s: buffer.add(s, given), state
        ),
        donate_argnums=0,
    )
    return buffer, jax.block_until_ready(fill(state))
