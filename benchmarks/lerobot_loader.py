"""LeRobot's side of the topic `robots`. It runs in LeRobot's own environment, without relive.

    python lerobot_loader.py DATA_SET SCRATCH_FOLDER BATCH CHUNK

Each line of input names some cores. The answer is the seconds that a batch takes on them.
"""

import json
import os
import shutil
import sys
import time
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import pandas as pd
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.v30.convert_dataset_v21_to_v30 import convert_dataset
from torch.utils.data import DataLoader, RandomSampler

BATCHES_PER_CORE = 2


def renumbered(source: Path, target: Path) -> None:
    """Copy the episodes of a partial v2.1 download as episodes 0, 1, ..., which LeRobot needs."""
    numbers, rows = {}, 0
    for path in sorted(source.glob("data/*/*.parquet")):
        table, new = pd.read_parquet(path), len(numbers)
        numbers[int(table["episode_index"].iloc[0])] = new
        table["episode_index"], table["index"] = new, range(rows, rows := rows + len(table))
        for old in (path, *source.glob(f"videos/*/*/{path.stem}.mp4")):
            copy = (target / old.relative_to(source)).with_stem(f"episode_{new:06d}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if old == path:
                table.to_parquet(copy)
            else:
                shutil.copyfile(old, copy)
    shutil.copytree(source / "meta", target / "meta", copy_function=shutil.copyfile)
    (target / "meta").chmod(0o755)
    for path in (target / "meta").glob("episodes*.jsonl"):
        records = {r["episode_index"]: r for r in map(json.loads, path.read_text().splitlines())}
        kept = (records[old] | {"episode_index": new} for old, new in numbers.items())
        path.write_text("".join(json.dumps(record) + "\n" for record in kept))
    info = json.loads((target / "meta/info.json").read_text())
    totals = {"total_episodes": len(numbers), "total_frames": rows}
    (target / "meta/info.json").write_text(json.dumps(info | totals))


def opened(root: Path, scratch: Path, chunk: int) -> LeRobotDataset:
    info = json.loads((root / "meta/info.json").read_text())
    if info["codebase_version"] == "v2.1":  # Its converter joins the videos without encoding them.
        renumbered(root, scratch / "robot")
        convert_dataset("robot", root=scratch, push_to_hub=False)
        root = scratch / "robot"
    times = {"action": [step / info["fps"] for step in range(chunk)]}
    return LeRobotDataset("robot", root, delta_timestamps=times, video_backend="torchcodec")


def main(root: str, scratch: str, batch: int, chunk: int) -> None:
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        data_set = opened(Path(root), Path(scratch), chunk)

    @cache
    def loader(cores: int) -> DataLoader:
        rows = RandomSampler(data_set, num_samples=BATCHES_PER_CORE * cores * batch)
        workers = {"num_workers": cores, "persistent_workers": True} if cores > 1 else {}
        return DataLoader(data_set, batch, sampler=rows, **workers)

    for line in sys.stdin:
        cores = [int(core) for core in line.split()]
        os.sched_setaffinity(0, cores)
        start = time.perf_counter()
        # A whole epoch, so that no worker loads ahead during the other side's turn.
        shapes = [each["action"].shape[:2] for each in loader(len(cores))]
        assert set(shapes) == {(batch, chunk)}
        print((time.perf_counter() - start) / len(shapes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
