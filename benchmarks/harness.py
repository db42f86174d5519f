"""Measuring: interleaved rounds, medians, resident memory and fresh processes."""

import ctypes
import gc
import importlib
import mmap
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

SECONDS_PER_TURN = 0.02
DATA_VARIABLE = "RELIVE_BENCHMARK_DATA"


def interleave(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, list[Any]]:
    """Call each contender once a round, in a rotating order, so that all meet the same noise."""
    names = list(contenders)
    results: dict[str, list[Any]] = {name: [] for name in names}
    for round_index in range(rounds):
        first = round_index % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return results


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of the figure that each contender returns."""
    figures = interleave(contenders, rounds)
    return {name: statistics.median(values) for name, values in figures.items()}


def microseconds(calls: Mapping[str, Callable[[], object]], quick: bool) -> dict[str, float]:
    """The time of one call of each, after a warm-up: the median over rounds of a turn's mean."""
    # The peers' imports leave many objects, which would slow whoever sets off a collection.
    gc.collect()
    gc.freeze()
    try:
        turns = {name: _turn(call) for name, call in calls.items()}
        return medians(turns, rounds=7 if quick else 25)
    finally:
        gc.unfreeze()


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def _turn(call: Callable[[], object]) -> Callable[[], float]:
    call()
    repeats = 2
    while seconds(call, repeats) < SECONDS_PER_TURN:
        repeats *= 2
    return lambda: seconds(call, repeats) / repeats * 1e6


def resident_bytes() -> int:
    """This process's resident size, once garbage has been handed back to the system."""
    import psutil

    gc.collect()
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    return psutil.Process().memory_info().rss


def resident_growth(build: Callable[[int], object], warm_up: int, steps: int) -> int:
    """The bytes that `build(steps)` keeps resident, not counting imports and compiled code."""
    build(warm_up)
    before = resident_bytes()
    built = build(steps)
    growth = resident_bytes() - before
    del built
    return growth


@contextmanager
def data_folder(name: str) -> Iterator[Path]:
    """A folder for inputs that are slow to build. It outlives the run only under `--data`."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get(DATA_VARIABLE, temporary), name)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


@contextmanager
def in_memory(path: str | Path) -> Iterator[None]:
    """Keep a file in the system's cache, from which some virtual machines soon drop idle pages.

    Open the file as a database only within this: closing it here would drop SQLite's locks.
    """
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        start = np.frombuffer(pages, np.uint8).ctypes.data
        if ctypes.CDLL(None).mlock(ctypes.c_void_p(start), ctypes.c_size_t(len(pages))):
            print(f"{path} may leave the cache: raise `ulimit -l` to keep it.", file=sys.stderr)
        yield


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_topic(topic: str, quick: bool) -> list[Any]:
    return list(importlib.import_module(f"benchmarks.{topic}").run(quick))
