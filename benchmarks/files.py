"""files: `relive.read` of a CSV file into a full buffer, beside `pandas.read_csv` of the same file
into a data frame, both with default arguments and from the page cache. The plain file has an
episode, a step, 6 observation columns, an action, a reward and a flag, in episodes of 200 rows.
The shuffled file has the same rows in random order, with text ids. The Coach file also has a list
and a text in each row, which pandas keeps as text, and blank cells at each episode's end. A figure
is the median of 9 interleaved rounds (3 for the growth of JSON Lines). Memory for a table is the
growth of a fresh process's peak resident size, the buffer included.

`relive --help` is the median of 21 whole processes. `relive import` puts generated tau-bench trials
into a new SQLite file, in one run in a fresh process, whose start is timed and whose whole peak is
its memory. A trial has 27 messages of words drawn from 5,000, and takes about 17 kB.
"""

import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import relive
from benchmarks.harness import data_folder, in_fresh_process, medians, resident_bytes, seconds
from benchmarks.report import RELIVE, Result, at_most, count
from relive.cli import main

EPISODE_ROWS = 200
PANDAS = "pandas.read_csv"


def run(quick: bool) -> Iterator[Result]:
    rows = 100_000 if quick else 1_000_000
    with data_folder("files") as folder:
        yield from tables(folder, rows, rounds=3 if quick else 9)
        yield from json_lines(folder, rows // 5)
        yield from commands(folder, trials=rows // 40, runs=5 if quick else 21)


def tables(folder: Path, rows: int, rounds: int) -> Iterator[Result]:
    import pandas as pd

    def csv(layout: Callable[[int], Any], rows: int) -> Path:
        return made(folder / f"{layout.__name__}-{rows}.csv", lambda to: save_csv(layout(rows), to))

    def beside_pandas(work: str, path: Path, steps: int) -> Result:
        contenders = {
            RELIVE: lambda: seconds(lambda: load(path, steps)),
            PANDAS: lambda: seconds(lambda: pd.read_csv(path)),
        }
        medians(contenders, 1)  # Imports and compiled code.
        return Result(f"{work} of {count(rows)} rows", "s", medians(contenders, rounds))

    whole, tenth = csv(plain, rows), csv(plain, rows // 10)
    yield beside_pandas("Plain CSV", whole, rows)
    yield beside_pandas("Shuffled CSV", csv(shuffled, rows), rows)
    yield beside_pandas("Coach CSV", csv(coach, rows), rows - rows // EPISODE_ROWS)
    yield from growth("CSV", tenth, whole, rows, rounds)


def json_lines(folder: Path, rows: int) -> Iterator[Result]:
    def log(rows: int) -> Path:
        def save(path: Path) -> None:
            plain(rows).assign(note="x" * 2000).to_json(path, orient="records", lines=True)

        return made(folder / f"steps-{rows}.jsonl", save)

    yield from growth("JSON Lines", log(rows // 10), log(rows), rows, rounds=3)


def growth(format: str, tenth: Path, whole: Path, rows: int, rounds: int) -> Iterator[Result]:
    contenders = {
        "tenth": lambda: seconds(lambda: load(tenth, rows // 10)),
        "whole": lambda: seconds(lambda: load(whole, rows)),
    }
    times = medians(contenders, rounds)
    work = f"{format}: time for {count(rows)} rows over that for a tenth"
    yield Result(work, "times", {RELIVE: times["whole"] / times["tenth"]}, at_most(11, "times"))
    work = f"Memory for {megabytes(whole)} of {format}"
    yield Result(work, "MB", {RELIVE: in_fresh_process(memory_to_read, tenth, whole)})


def commands(folder: Path, trials: int, runs: int) -> Iterator[Result]:
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, "-m", "relive", "--help"]
    ask = partial(subprocess.check_output, command, env=environment)
    taken = statistics.median(seconds(ask) for _ in range(runs))
    yield Result("relive --help", "s", {RELIVE: taken}, at_most(0.3, "s"))
    for number in (trials // 10, trials):
        yield from agent_import(folder, number)


def agent_import(folder: Path, trials: int) -> Iterator[Result]:
    log = made(folder / f"trials-{trials}.jsonl", lambda path: save_trials(trials, path))
    work = f"relive import of {trials:,} agent episodes, {megabytes(log)}"
    with tempfile.TemporaryDirectory() as temporary:
        dest, peaks = Path(temporary, "runs.db"), []
        taken = seconds(lambda: peaks.append(in_fresh_process(memory_to_import, log, dest)))
        with relive.EpisodeStore(dest, read_only=True) as store:
            if len(store) != trials:
                raise RuntimeError(f"{log.name} gave {len(store):,} episodes.")
    yield Result(work, "s", {RELIVE: taken})
    yield Result("Its memory", "MB", {RELIVE: peaks[0]})


def memory_to_import(log: Path, dest: Path) -> float:
    with redirect_stdout(io.StringIO()):
        return peak_bytes(lambda: main(["import", str(log), str(dest)])) / 1e6


def load(path: Path, steps: int) -> None:
    with warnings.catch_warnings(action="ignore"):
        buffer = relive.read(path)
    if len(buffer) != steps:
        raise RuntimeError(f"{path.name} gave {len(buffer):,} steps, not {steps:,}.")


def memory_to_read(small: Path, path: Path) -> float:
    with warnings.catch_warnings(action="ignore"):
        relive.read(small)
        before = resident_bytes()
        return (peak_bytes(lambda: relive.read(path)) - before) / 1e6


def peak_bytes(work: Callable[[], object]) -> int:
    if sys.platform != "linux":
        work()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    Path("/proc/self/clear_refs").write_text("5")  # A new process begins with its parent's peak.
    work()
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.0f} MB"


def made(path: Path, save: Callable[[Path], object]) -> Path:
    if not path.exists():
        save(draft := path.with_suffix(".part"))
        draft.rename(path)
    return path


def plain(rows: int) -> Any:
    import pandas as pd

    rng, index = np.random.default_rng(0), np.arange(rows)
    return pd.DataFrame(
        {
            "episode": index // EPISODE_ROWS,
            "step": index % EPISODE_ROWS,
            **{f"obs_{i}": rng.normal(size=rows) for i in range(6)},
            "action": rng.integers(3, size=rows),
            "reward": rng.normal(size=rows).round(3),
            "done": index % EPISODE_ROWS == EPISODE_ROWS - 1,
        }
    )


def shuffled(rows: int) -> Any:
    frame = plain(rows)
    frame["episode"] = "run-" + frame["episode"].astype(str)
    return frame.sample(frac=1, random_state=0)


def coach(rows: int) -> Any:
    chances = np.random.default_rng(0).dirichlet(np.ones(3), rows).round(8)
    lists = np.array([str(row).replace(" ", "") for row in chances.tolist()], object)
    frame = plain(rows).astype({"action": "Int64", "step": "Int64"})
    frame = frame.assign(all_action_probabilities=lists, episode_name="acrobot")
    frame.loc[frame.pop("done"), ["action", "reward", "step", "all_action_probabilities"]] = None
    return frame


def save_csv(frame: Any, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv

    csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path)


def save_trials(trials: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    words = [
        bytes(rng.integers(97, 123, rng.integers(2, 9)).tolist()).decode() for _ in range(5000)
    ]
    corpus = " ".join(rng.choice(words, 2_000_000))

    def message(role: str, size: int, **more: Any) -> dict[str, Any]:
        start = rng.integers(len(corpus) - size)
        return {"role": role, "content": corpus[start : start + size], **more}

    policy = message("system", 6000)
    with path.open("w") as file:
        for number in range(trials):
            messages = [policy]
            for turn in range(6):
                function = {"name": words[turn], "arguments": json.dumps({"id": number})}
                call = {"id": f"call-{turn}", "type": "function", "function": function}
                messages += [
                    message("user", 150),
                    message("assistant", 0, tool_calls=[call]),
                    message("tool", 900, tool_call_id=call["id"]),
                    message("assistant", 350),
                ]
            messages += [message("user", 150), message("assistant", 350)]
            record = {"task_id": number // 4, "trial": number % 4, "reward": int(rng.integers(2))}
            print(json.dumps({**record, "traj": messages}), file=file)
