"""DQN on Pong in plain torch, with prioritized 3-step replay of stacked, compressed frames.

Kill it at any moment and run it again: the network, the optimizer and the buffer resume from
the same checkpoint, in new games. Needs `pip install ".[gymnasium,torch]" ale-py`.
"""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from torch import nn

import relive

ENVS, GAMMA = 4, 0.99
WARM_UP, SYNC_EVERY, SAVE_EVERY, ANNEAL = 500, 1000, 1000, 250_000  # Steps; multiples of ENVS.


def save(folder, step, buffer, parts):
    """Write the weights under a new name, then commit them with the buffer's atomic snapshot."""
    weights = folder / f"weights-{step}.pt"
    with weights.open("wb") as file:
        torch.save([part.state_dict() for part in parts], file)
        file.flush()
        os.fsync(file.fileno())
    buffer.metadata["step"] = step
    buffer.save(folder)
    for old in set(folder.glob("weights-*.pt")) - {weights}:
        old.unlink()


def resume(folder, parts):
    """Return the last checkpoint's step and buffer, and load its weights; or start afresh."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "relive-snapshot.json").exists():
        fields = {"obs": relive.Field(stack_axis=0, compress=True)}
        sampler = relive.Prioritized(alpha=0.6)
        return 0, relive.ReplayBuffer(1_000_000, sampler=sampler, fields=fields, seed=0)
    buffer = relive.load(folder)
    step = buffer.metadata["step"]
    for part, state in zip(parts, torch.load(folder / f"weights-{step}.pt"), strict=True):
        part.load_state_dict(state)
    print(f"resumed at step {step}")
    return step, buffer


def main(steps, folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # ALE's own vector environment makes the grey 84x84 stacks of 4, and clips the rewards.
    games = AtariVectorEnv("pong", ENVS, num_threads=1)
    actions = games.single_action_space.n
    q = nn.Sequential(
        *(nn.Conv2d(4, 8, 8, stride=4), nn.ReLU(), nn.Conv2d(8, 16, 4, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 9 * 9, 64), nn.ReLU(), nn.Linear(64, actions)),
    )
    target_q = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-4, fused=True)
    parts = q, target_q, optimizer

    start, buffer = resume(folder, parts)
    random = np.random.default_rng(start)
    envs = relive.integrations.gymnasium.Record(games, buffer)
    obs, _ = envs.reset(seed=start)  # This cuts the episodes that the checkpoint left open.

    for step in range(start + ENVS, steps + 1, ENVS):
        progress = min(1, step / ANNEAL)
        with torch.no_grad():
            greedy = q(torch.as_tensor(obs) / 255).argmax(dim=1).numpy()
        explore = random.random(ENVS) < 1 - 0.98 * progress
        obs, *_ = envs.step(np.where(explore, random.integers(actions, size=ENVS), greedy))

        if step > WARM_UP:
            buffer.sampler.beta = 0.4 + 0.6 * progress
            batch = buffer.sample(32, n_step=3, gamma=GAMMA).to("cpu")
            with torch.no_grad():
                next_value = target_q(batch["next_obs"] / 255).amax(dim=1)
                target = batch["reward"] + batch.discount * next_value
            value = q(batch["obs"] / 255).gather(1, batch["action"][:, None])[:, 0]
            losses = nn.functional.huber_loss(value, target, reduction="none")
            optimizer.zero_grad()
            (batch.weights * losses).mean().backward()
            optimizer.step()
            buffer.update_priorities(batch.ids, target - value)

        if step % SYNC_EVERY == 0:
            target_q.load_state_dict(q.state_dict())
        if step % SAVE_EVERY == 0 or step + ENVS > steps:
            save(folder, step, buffer, parts)
            print(f"step {step}: saved {len(buffer)} steps, {buffer.nbytes / 1e6:.1f} MB in memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000, help="in total, over all runs")
    parser.add_argument("--folder", type=Path, default=Path("atari-run"))
    main(**vars(parser.parse_args()))
