"""Measure relive beside its peers, a table for each topic. `make bench` installs the peers."""

import argparse
import importlib
import inspect
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks.harness import DATA_VARIABLE, in_fresh_process, run_topic
from benchmarks.report import over_runs, setting, table

# Each is a module whose docstring is its method, and whose `run(quick)` yields results.
BUFFER_TOPICS = (
    "sample",
    "add",
    "vector",
    "memory",
    "startup",
    "pixels",
    "sequences",
    "gae",
    "snapshots",
    "sharing",
)
OTHER_TOPICS = (
    *("robots", "store", "scaling", "search", "workers", "postgres"),
    *("files", "viewer", "cluster"),
)
TOPICS = (*BUFFER_TOPICS, *OTHER_TOPICS)
PACKAGES = (
    "relive numpy numba torch rlox cpprb stable-baselines3 tianshou torchrl flashbax jax ale-py "
    "sqlalchemy psycopg pandas ray"
)
METHOD = """\
Each topic runs in its own process. Calls are timed through each library's public API, with its
inputs prepared beforehand in the form it takes. The libraries take turns of at least 20 ms, in a
rotating order, and a figure is the median of 25 rounds (7 with --quick, which also shrinks the
data). torch has one thread, so that none of its workers spins in another library's turn. A ratio
above 1 favours relive. With --runs, a figure is the median over the processes, and a ratio is their
range. A target is judged on the median ratio, against the first peer listed."""


def method(topics: list[str]) -> str:
    modules = [importlib.import_module(f"benchmarks.{name}") for name in ("workload", *topics)]
    return "\n\n".join([METHOD, *map(inspect.getdoc, modules)])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="topic", help=f"any of: {', '.join(TOPICS)}")
    parser.add_argument("--all", action="store_true", help="every topic, not only the buffers'")
    parser.add_argument("--data", type=Path, help="keep large inputs here for the next run")
    parser.add_argument("--runs", type=int, default=1, help="fresh processes for each topic")
    parser.add_argument("--quick", action="store_true", help="less data and fewer rounds")
    parser.add_argument("--method", action="store_true", help="say what is run, and run nothing")
    options = parser.parse_args()
    topics = options.topics or list(TOPICS if options.all else BUFFER_TOPICS)
    if unknown := [topic for topic in topics if topic not in TOPICS]:
        parser.error(f"there is no topic {unknown[0]!r}; choose from {', '.join(TOPICS)}")
    if options.method:
        print(method(topics))
        return 0

    if options.data:
        os.environ[DATA_VARIABLE] = str(options.data.resolve())
    print(setting(PACKAGES.split()), flush=True)
    results, failed = [], []
    for topic in topics:
        start = time.perf_counter()
        print(f"Measuring {topic} ...", file=sys.stderr, flush=True)
        try:
            runs = [in_fresh_process(run_topic, topic, options.quick) for _ in range(options.runs)]
            found = [over_runs(same_work) for same_work in zip(*runs, strict=True)]
        except Exception:
            traceback.print_exc()
            failed.append(topic)
            continue
        results += found
        print(f"\n{topic}, in {time.perf_counter() - start:.0f} s\n\n{table(found)}\n", flush=True)

    verdicts = [result.met() for result in results if result.target]
    print(f"{sum(verdicts)} of {len(verdicts)} targets met. A ratio above 1 favours relive.")
    if options.quick:
        print("This was a quick run on less data: the targets are set for the full one.")
    if failed:
        print(f"Failed, with the error above: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
