"""Writes the containers that every later version must open.

    python -m tests.compatibility.write_fixtures tests/compatibility/format-N [NAME ...]

Run it once for each new format, and keep the older folders as they are: they stand for users' data.
It writes only what the folder lacks. To add to an old one, put that release's `src` on PYTHONPATH.
"""

import multiprocessing
import pickle
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

import relive
from tests.episodes.cluster import Cluster, find_programs

FIELDS = {
    "obs.position": relive.Field(dtype="float16"),
    "obs.screen": relive.Field(stack_axis=0, compress=True),
    "obs.depth": relive.Field(stack_axis=-1),
    "obs.map": relive.Field(compress=True),
}


def frame(t):
    """A dot that moves over a still, striped background."""
    pixels = np.tile(np.arange(16, dtype=np.uint8), (16, 1))
    pixels[t % 16, 3] = 100 + t
    return pixels


def observation(t):
    frames = [frame(t), frame(t + 1), frame(t + 2)]
    return {
        "position": np.array([t, -t / 2], np.float16),
        "screen": np.stack(frames),
        "depth": np.stack(frames, axis=-1)[:4, :4],
        "map": np.tile(frame(t), (2, 2)),
    }


def step(t, terminated=False, truncated=False):
    return {
        "obs": observation(t),
        "next_obs": observation(t + 1),
        "action": (t % 3, t / 4),
        "reward": float(t),
        "terminated": terminated,
        "truncated": truncated,
    }


def filled_buffer(path=None):
    sampler = relive.Prioritized(alpha=0.5, beta=0.25, eps=0.0)
    buffer = relive.ReplayBuffer(10, sampler=sampler, fields=FIELDS, path=path, seed=0)
    steps = [
        *(step(0), step(1), step(2, terminated=True)),  # The ring evicts the first two.
        *(step(10), step(11, truncated=True)),
        *(step(20), step(21)),  # Cut by the jump that follows.
        *(step(30), step(31), step(32, terminated=True)),
        *(step(40), step(41)),  # Left open.
    ]
    for number, fields in enumerate(steps):
        buffer.add(fields, priority=number + 1)
    buffer.update_priorities([3, 4], [64.0, 0.0])
    buffer.remove([8])
    buffer.sample(5)
    buffer.metadata = {"updates": 7, "run": {"name": "café"}}
    return buffer


def write_snapshot(folder):
    buffer = filled_buffer()
    buffer.add_field("cost", 1.5)
    buffer.update([5], cost=2.5)
    buffer.save(folder)


def photo(t, side=120):
    """A ramp whose blue rises with `t`. Its grain takes a JPEG file past one page of the heap."""
    y, x = np.mgrid[:side, :side]
    grain = (x * x * 31 + y * y * 17 + x * y * 7) % 41
    return (np.stack([x, y, np.full_like(x, 20 * t)], axis=-1) + grain[..., None]).astype(np.uint8)


def robot_step(t):
    def obs(t):
        wrist = np.stack([photo(t, 16)[..., 2], photo(t + 1, 16)[..., 2]])
        return {"camera": photo(t), "wrist": wrist, "note": f"{t} "}

    task = "plié le linge 🧺 " * 100 if t < 3 else ""  # Several pages, and none.
    return {"obs": obs(t), "next_obs": obs(t + 1), "task": task, "terminated": t == 2}


def robot_buffer(path=None):
    """Since version 2: fields of JPEG and of text. Step t has id t, and step 0 is evicted."""
    fields = {
        "obs.camera": relive.Field(compress="jpeg", quality=100),
        "obs.wrist": relive.Field(compress="jpeg", stack_axis=0),
    }
    buffer = relive.ReplayBuffer(4, fields=fields, path=path, seed=0)
    for t in range(5):
        buffer.add(robot_step(t))
    return buffer


def write_store(path):
    turn = {
        "token_ids": np.array([5, 6, 70_000], np.int32),
        "logprobs": np.array([0, -0.5, -0.25], np.float32),
        "loss_mask": [0, 1, 1],
    }
    odd = {"large": 2**70, "text": "naïve \ud83d", "none": None, "nested": [{"a": [1.5, True]}]}
    with relive.EpisodeStore(path, capacity=4, keep=relive.Best("quality", per="topic")) as store:
        sums = {"task": "sum", "group": "g", "topic": "math"}
        store.add(id="evicted", task="sum", topic="math", quality=0.125)
        store.add(id="won", steps=[turn], reward=1.0, success=True, quality=0.75, version=3, **sums)
        store.add(id="lost", steps=[turn], reward=0.0, success=False, quality=0.5, **sums)
        store.add(id=7, task="odd", steps=[odd], topic="code", quality=0.25, env={"level": 2})

        store.append("late", {"id": "b", "step": 1, "agent": "critic"}, task="review")
        store.append("late", {"id": "a", "step": 0, "agent": "coder"})
        store.finish("late", topic="code", quality=1.0)
        store.append("late", {"id": "a", "reward": 0.5})

        store.append("removed", {"step": 0})
        store.remove(relive.F.id == "removed")
        store.append("open", [{"id": "x", "step": 0}, {"id": "z", "step": 2}], task="plan")
        store.sample(1, where=relive.F.id == "won")


def write_claims(path):
    """Since version 2: claims, bytes and images."""
    from PIL import Image

    with relive.EpisodeStore(path, capacity=2) as store:
        shot = {"png": b"\x89PNG\0", "screen": Image.new("RGB", (3, 2), (1, 2, 3))}
        store.add_many({"id": n, "task": "t", "steps": [shot, shot]} for n in range(2))
        store.sample_groups(1, order_by="-id", claim="step 7")
        store.add_many({"id": n, "task": "t"} for n in range(2, 5))


def write_postgresql(path):
    """The store as SQL that names no schema, and that runs without psql."""
    cluster = Cluster()
    try:
        write_store(cluster.url)
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", cluster.url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    finally:
        cluster.destroy()
    settings = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    lines = [line for line in dump.splitlines() if line and not line.startswith(settings)]
    path.write_text("\n".join(lines).replace("public.", "") + "\n")


def write_killed(folder):
    """A mapped folder whose writer died with entries in the journal. Step t has id t."""

    def write_until_killed(buffer):
        steps = [step(t, terminated=t % 4 == 3) for t in range(12, 150)]
        for fields in steps[:60]:  # until the files have stopped growing
            buffer.add(fields)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which kills
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.003))
        for fields in steps[60:]:
            buffer.add(fields)

    def first_numbers(name):
        return np.fromfile(folder / f"{name}.relive", np.int64, 2)

    while True:
        buffer = relive.ReplayBuffer(10, sampler=relive.Prioritized(), fields=FIELDS, path=folder)
        for t in range(12):
            buffer.add(step(t, terminated=t % 4 == 3))
        writer = multiprocessing.get_context("fork").Process(
            target=write_until_killed, args=[buffer]
        )
        writer.start()
        writer.join()
        if first_numbers("state")[1] and first_numbers("journal")[0] > 1:
            return
        shutil.rmtree(folder)


def write_sharded(folder):
    from examples.apex_cluster import local_cluster

    with local_cluster(1):
        sampler = relive.Prioritized(alpha=0.5, beta=0.25, eps=0.0)
        sharded = relive.integrations.ray.ShardedBuffer
        buffer = sharded(11, shards=2, sampler=sampler, fields=FIELDS, seed=0, timeout=200)
        for t in range(7):
            buffer.add(step(t, terminated=t == 3), stream=0, priority=t + 1)
        for t in range(20, 23):
            buffer.add(step(t), stream=1, priority=t + 1)
        buffer.save(folder.absolute())
        buffer.close()


def write_sb3(folder):
    from relive.integrations.sb3 import PrioritizedDQN

    small = {"buffer_size": 50, "learning_starts": 20, "policy_kwargs": {"net_arch": [4]}}
    model = PrioritizedDQN("MlpPolicy", "CartPole-v1", n_steps=2, seed=0, **small).learn(70)
    model.save(folder / "model.zip")
    model.save_replay_buffer(folder / "buffer.pkl")
    held = model.replay_buffer
    priorities = held.buffer.priorities(held.buffer.ids)
    arrays = ("observations", "next_observations", "actions", "rewards", "dones")
    np.savez(folder / "held.npz", priorities=priorities, **{a: getattr(held, a) for a in arrays})


def write_pickles(folder):
    rollout = relive.RolloutBuffer(3, 2, seed=0)
    for t in range(2):
        obs = {"position": np.array([[t, 0], [t, 1]], np.float32)}
        rollout.add(obs=obs, reward=[1.0, 2.0], value=[0.5, 0.25], terminated=[False, t == 0])
    buffer = filled_buffer()
    with relive.EpisodeStore() as store:
        for reward in (0.0, 1.0):
            store.add(id=int(reward), task="sum", steps=[{"reward": reward}], level=2)
        [group] = store.sample_groups(1)
    others = {
        "batch": buffer.get([3, 4], n_step=2, gamma=0.5),
        "metadata": buffer.metadata,
        "group": group,
        "filter": (relive.F.level >= 2) & ~relive.F.steps.agent.isin(["critic"]),
        "settings": [
            *(FIELDS["obs.screen"], relive.Uniform(), buffer.sampler, relive.RateLimit(2, 3, 4)),
            *(relive.Best("quality", per="topic"), relive.Newest(), relive.Reservoir()),
        ],
    }
    folder.mkdir()
    for name, value in {"replay": buffer, "rollout": rollout, **others}.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))


def write_exports(folder):
    folder.mkdir()
    for suffix in ("parquet", "csv", "tsv", "npz"):
        relive.write(filled_buffer(), folder / f"steps.{suffix}")
    copy = shutil.copy(folder.parent / "store.db", folder / "copy.db")
    with relive.EpisodeStore(copy) as store:
        for suffix in ("jsonl", "parquet"):
            relive.write(store, folder / f"episodes.{suffix}")
    Path(copy).unlink()


def write_encoded_exports(folder):
    """Texts and JPEG frames, which format 1 did not have."""
    buffer = relive.ReplayBuffer(3, fields={"obs": relive.Field(compress="jpeg", quality=80)})
    shades = np.stack([np.full((8, 8, 3), shade, np.uint8) for shade in (10, 90, 170, 250)])
    texts = {"task": ["lift", "café", ""], "note": ["007", "=1\n\ud83d", "a\0"]}
    buffer.extend(obs=shades[:-1], next_obs=shades[1:], done=[0, 1, 0], **texts)
    folder.mkdir()
    for suffix in ("parquet", "csv", "tsv", "npz"):
        relive.write(buffer, folder / f"steps.{suffix}")


def write_uniform(folder):
    buffer = relive.ReplayBuffer(40, seed=7)
    buffer.extend(reward=np.arange(50.0), terminated=np.arange(50) % 5 == 4)
    buffer.sample(3)
    buffer.save(folder)


WRITERS = {
    "snapshot": write_snapshot,
    "uniform-snapshot": write_uniform,
    "mapped": filled_buffer,
    "killed": write_killed,
    "robot-snapshot": lambda folder: robot_buffer().save(folder),
    "robot-mapped": robot_buffer,
    "sharded": write_sharded,
    "store.db": write_store,
    "claims.db": write_claims,
    "store.sql": write_postgresql,
    "sb3": write_sb3,
    "pickles": write_pickles,
    "exports": write_exports,
    "encoded-exports": write_encoded_exports,
}

if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(exist_ok=True)
    for name in sys.argv[2:] or WRITERS:
        if not (target / name).exists():
            WRITERS[name](target / name)
