"""Asynchronous GRPO that survives crashes: rollout workers, and a learner of two ranks.

The toy policy learns a secret reply to each of four prompts. Any process can be killed and started
again, and the last checkpoint has still trained on each group exactly once. To try it, pass a
folder to keep the run in, and perhaps a PostgreSQL URL after it.
"""

import asyncio
import json
import multiprocessing
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np

import relive
from relive import F

SECRETS = [2, 0, 3, 1]
GROUP_SIZE, GROUPS_PER_STEP, CHECKPOINT_EVERY = 4, 2, 5
BACKLOG = 32  # Workers pause above this many unused episodes, so that only used ones are evicted.
CAPACITY = 4 * BACKLOG


def load_checkpoint(path):
    if path.exists():
        return json.loads(path.read_text())
    return {"step": 0, "logits": np.zeros((4, 4)).tolist(), "seen": [[], []]}


def save_checkpoint(path, state):
    path.with_suffix(".new").write_text(json.dumps(state))
    path.with_suffix(".new").replace(path)


def policy(logits):
    odds = np.exp(logits)
    return odds / odds.sum(axis=1, keepdims=True)


def roll_out(state, rng):
    """One group of replies to a random prompt."""
    prompt, group = rng.integers(len(SECRETS)), uuid.uuid4().hex
    return [
        {
            "task": prompt,
            "group": group,
            "version": state["step"],
            "reward": float(reply == SECRETS[prompt]),
            "steps": [{"token_ids": [prompt, reply], "loss_mask": [0, 1]}],
        }
        for reply in rng.choice(4, GROUP_SIZE, p=policy(state["logits"])[prompt])
    ]


def worker(url, checkpoint):
    async def produce(store, rng):
        while True:
            await asyncio.sleep(0.02)  # where an inference server would be awaited
            if await store.aio.count(F.uses < 1) < BACKLOG:
                await store.aio.add_many(roll_out(load_checkpoint(checkpoint), rng))

    async def main():
        with relive.EpisodeStore(url) as store:
            await asyncio.gather(*(produce(store, np.random.default_rng()) for _ in range(3)))

    asyncio.run(main())


def gradient(logits, batch):
    prompts, replies = batch["token_ids"].T
    scores = np.eye(4)[replies] - policy(logits)[prompts]
    total = np.zeros((4, 4))
    np.add.at(total, prompts, batch["advantages"][:, 1:] * scores)
    return total


def learner(url, checkpoint, steps, rank, other_rank):
    """One rank. `other_rank` is a pipe, in place of torch.distributed."""
    state = load_checkpoint(checkpoint)
    with relive.EpisodeStore(url) as store:
        for step in range(state["step"], steps):
            # The claim gives both ranks the same groups, and gives them again after a crash.
            groups = store.sample_groups(
                GROUPS_PER_STEP,
                size=GROUP_SIZE,
                where=F.uses < 1,
                order_by="created",
                wait=60,
                claim=step,
            )
            mine = gradient(state["logits"], relive.collate(groups[rank::2]))
            seen = [episode.id for group in groups for episode in group]
            other_rank.send((mine, seen))
            theirs, seen_by_them = other_rank.recv()
            state["logits"] = (state["logits"] + 0.1 * (mine + theirs)).tolist()
            state["seen"][rank] += seen
            state["seen"][1 - rank] += seen_by_them
            state["step"] = step + 1
            if rank == 0 and (state["step"] % CHECKPOINT_EVERY == 0 or state["step"] == steps):
                save_checkpoint(checkpoint, state)
                store.release([key for key in store.claims() if key <= step])


def start(job, *arguments):
    process = multiprocessing.Process(target=job, args=arguments, daemon=True)
    process.start()
    return process


def start_learner(url, checkpoint, steps):
    pipe = multiprocessing.Pipe()
    return [start(learner, url, checkpoint, steps, rank, pipe[rank]) for rank in (0, 1)]


def main(folder, url=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    url, checkpoint = url or Path(folder, "rollouts.db"), Path(folder, "checkpoint.json")
    relive.EpisodeStore(url, capacity=CAPACITY).close()
    workers = [start(worker, url, checkpoint) for _ in range(2)]
    for rank in start_learner(url, checkpoint, steps=60):
        rank.join()
    for process in workers:
        process.kill()
        process.join()
    state = load_checkpoint(checkpoint)
    first, second = state["seen"]
    print(f"Trained on {len(first)} episodes, {len(set(first))} of them distinct.")
    print("Both ranks saw the same batches:", first == second)
    print("Learnt replies:", np.argmax(state["logits"], axis=1).tolist(), "Secrets:", SECRETS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:] or [scratch])
