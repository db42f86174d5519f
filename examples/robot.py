"""Imitation with action chunks: import a LeRobot data set, train on it, then mix in online steps.

Without an argument, a simulated arm's demonstrations are recorded first. With a data set of your
own, only the offline part runs, since there is no robot here to try the policy on.
"""

import argparse
import tempfile

import numpy as np
import torch
from torch import nn

import relive

CHUNK, BATCH, EPISODE_STEPS = 8, 64, 16
STATE, PIXELS = "obs.state", 16


class Arm:
    """It knows where its hand is, and only its camera shows where the cube is."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.hand, self.cube = self.random.uniform(-0.8, 0.8, (2, 2)).astype(np.float32)

    def observe(self):
        distances = np.linalg.norm(np.mgrid[-1:1:32j, -1:1:32j].T - self.cube, axis=-1)
        image = np.exp(-((distances[..., None] / 0.4) ** 2)) * [255, 80, 40]
        return {"state": self.hand, "images": {"top": image.astype(np.uint8)}}

    def expert_action(self):
        return np.clip(0.3 * (self.cube - self.hand), -0.2, 0.2)


def run_episodes(arm, count, policy=None, buffer=None):
    """The mean distance left to the cube. Whoever moves the arm, the expert's action is kept."""
    distances = []
    for _ in range(count):
        arm.reset()
        for step in range(EPISODE_STEPS):
            obs, action = arm.observe(), arm.expert_action()
            if buffer is not None:
                is_last = step == EPISODE_STEPS - 1
                buffer.add(obs=obs, action=action, task="Reach the cube.", truncated=is_last)
            if policy is not None and step % (CHUNK // 2) == 0:
                plan = iter(policy.plan(obs["state"], obs["images"]["top"]))
            arm.hand = arm.hand + (action if policy is None else next(plan))
        distances.append(np.linalg.norm(arm.cube - arm.hand))
    return np.mean(distances)


def new_buffer():
    fields = {"obs.images.top": relive.Field(compress="jpeg")}
    return relive.ReplayBuffer(100_000, fields=fields, seed=0)


class Policy(nn.Module):
    """From a state and an image to the next `CHUNK` actions, normalised."""

    def __init__(self, stats):
        super().__init__()
        self.scales = {
            name: [torch.tensor(stats[name][key]).float() for key in ("mean", "std")]
            for name in (STATE, "action")
        }
        inputs, actions = (stats[name]["mean"].size for name in (STATE, "action"))
        self.layers = nn.Sequential(
            nn.Linear(inputs + 3 * PIXELS**2, 128),
            nn.ReLU(),
            nn.Linear(128, CHUNK * actions),
            nn.Unflatten(-1, (CHUNK, actions)),
        )

    def normalised(self, name, values):
        mean, std = self.scales[name]
        return (values - mean) / (std + 1e-6)

    def forward(self, state, image):
        small = nn.functional.adaptive_avg_pool2d(image.movedim(-1, -3) / 255, PIXELS)
        return self.layers(torch.cat([self.normalised(STATE, state), small.flatten(-3)], -1))

    @torch.no_grad()
    def plan(self, state, image):
        mean, std = self.scales["action"]
        return (self(torch.from_numpy(state), torch.from_numpy(image)) * std + mean).numpy()


def train(policy, camera, buffers, updates):
    """Each buffer gives an equal share of a batch. Returns the first loss and the last."""
    optimizer, losses = torch.optim.Adam(policy.parameters(), 3e-3), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    wanted = {"fields": [STATE, camera, "action"], "offsets": {"action": range(CHUNK)}}
    for _ in range(updates):
        shares = [buffer.sample(BATCH // len(buffers), **wanted) for buffer in buffers]
        batch = relive.Batch.concat(shares).to("cpu")
        errors = policy(batch[STATE], batch[camera]) - policy.normalised("action", batch["action"])
        loss = errors[batch.masks["action"]].abs().mean()  # Not the padding past an episode's end.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


def main(data_set, updates):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as recorded:
        if data_set is None:
            run_episodes(Arm(seed=0), 10, buffer=(demonstrations := new_buffer()))
            relive.write(demonstrations, recorded, "lerobot", fps=10)
        offline = relive.read(data_set or recorded, transitions=False, seed=0)
    print(offline)

    camera = next(name for name, field in offline.fields.items() if field.compress == "jpeg")
    policy = Policy(offline.field_stats([STATE, "action"]))
    print("loss: from {:.3f} to {:.3f}".format(*train(policy, camera, [offline], updates)))
    if data_set is not None:
        return
    print(f"offline: misses by {1000 * run_episodes(Arm(seed=1), 20, policy):.0f} mm")

    online = new_buffer()
    run_episodes(Arm(seed=2), 60, policy, online)
    train(policy, camera, [offline, online], updates)
    print(f"with online steps: misses by {1000 * run_episodes(Arm(seed=1), 20, policy):.0f} mm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", nargs="?", help="the folder of a LeRobot data set")
    parser.add_argument("--updates", type=int, default=300)
    main(**vars(parser.parse_args()))
