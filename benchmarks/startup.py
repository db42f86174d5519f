"""startup: in a new interpreter that has imported NumPy, the time to import relive, make a
prioritized buffer, add a step, sample with 3-step returns and update the priorities. Numba's cache
is an empty folder for the cold figure (the median of 3 runs), and that folder afterwards for the
warm one (of 6).
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.report import RELIVE, Result, at_most

FIRST_CALLS = """
import time
import numpy as np

start = time.perf_counter()
import relive

obs = np.zeros(17, np.float32)
buffer = relive.ReplayBuffer(1_000_000, sampler=relive.Prioritized())
buffer.add(obs=obs, action=obs[:6], reward=1.0, next_obs=obs, terminated=False, truncated=False)
batch = buffer.sample(256, n_step=3)
buffer.update_priorities(batch.ids, batch["reward"])
print(time.perf_counter() - start)
"""


def run(quick: bool) -> Iterator[Result]:
    colds, warms = [], []
    for _ in range(1 if quick else 3):
        with tempfile.TemporaryDirectory() as cache:
            colds.append(first_calls(cache))
            warms += first_calls(cache), first_calls(cache)
    cold, warm = statistics.median(colds), statistics.median(warms)
    yield Result("Import and first calls, Numba's cache warm", "s", {RELIVE: warm}, at_most(1, "s"))
    yield Result("The same, cache cold", "s", {RELIVE: cold}, at_most(15, "s"))


def first_calls(cache: str) -> float:
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    return float(subprocess.check_output([sys.executable, "-c", FIRST_CALLS], env=environment))
