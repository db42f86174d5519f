"""snapshots: a buffer of 8M steps, about 1 GB, in the system's temporary folder. NumPy saves (with
fsync) and loads one array of as many bytes as the snapshot. Each save is to a new place, both loads
read from the page cache, and a figure is the median of 5 rounds. What a second save writes is the
system's count for the process, after 1% of the steps have been overwritten.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import relive
from benchmarks import buffers
from benchmarks.harness import medians, seconds
from benchmarks.report import RELIVE, Result, at_most, within
from benchmarks.workload import buffer_size, episodes


def run(quick: bool) -> Iterator[Result]:
    import psutil

    steps, rounds = 8 * buffer_size(quick), 3 if quick else 5
    buffer = buffers.relive_buffer(steps)
    with tempfile.TemporaryDirectory() as temporary:
        folder, file = Path(temporary, "snapshot"), Path(temporary, "array.npy")
        buffer.save(folder)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        array = np.random.default_rng(0).random(size // 8)

        def save_relive() -> float:
            shutil.rmtree(folder)
            os.sync()
            return seconds(lambda: buffer.save(folder))

        def save_numpy() -> float:
            file.unlink(missing_ok=True)
            os.sync()
            return seconds(lambda: save_durably(file, array))

        figures = medians({RELIVE: save_relive, "np.save": save_numpy}, rounds)
        yield Result(f"First save of {size / 1e9:.2f} GB", "s", figures, within(1.5))
        loads = {
            RELIVE: lambda: seconds(lambda: relive.load(folder)),
            "np.load": lambda: seconds(lambda: np.load(file)),
        }
        yield Result("Load it", "s", medians(loads, rounds))

        if hasattr(psutil.Process, "io_counters"):  # macOS keeps no such count.
            for episode in episodes(steps // 100):
                buffer.extend({**episode, "reward": -episode["reward"]})
            before = psutil.Process().io_counters()
            buffer.save(folder)
            after = psutil.Process().io_counters()
            written = max(
                after.write_bytes - before.write_bytes, after.write_chars - before.write_chars
            )
            figures = {RELIVE: 100 * written / size}
            yield Result("Written again after a change of 1%", "%", figures, at_most(5, "%"))


def save_durably(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())
