"""Where the measured stores live, and how they are filled: SQLite files, or a PostgreSQL server."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import data_folder, in_memory
from benchmarks.store import workload
from tests.episodes.cluster import Cluster

_LOAD_BATCH = 10_000


class Contents(NamedTuple):
    """The first `size` episodes of the workload, in a store of the class `kind`."""

    kind: Callable
    size: int
    grouped: bool = True
    steps: int = 8

    @property
    def name(self) -> str:
        grouping = "grouped" if self.grouped else "by-task"
        return f"{self.kind.__name__}-{self.size}x{self.steps}-{grouping}"

    def following(self) -> Iterator[dict]:
        """The episodes that come after those held."""
        return workload.episodes(self.size, self.grouped, self.steps)

    def fill(self, url: str) -> None:
        print(f"Building {self.name} ...", file=sys.stderr, flush=True)
        episodes = workload.episodes(0, self.grouped, self.steps)
        with closing(self.kind(url)) as store:
            load = getattr(store, "load", store.add_many)
            for missing in range(self.size, 0, -_LOAD_BATCH):
                load(islice(episodes, min(missing, _LOAD_BATCH)))


def kept_file(folder: Path, contents: Contents) -> Path:
    """The file with these contents, which is built unless an earlier run finished it."""
    path = folder / f"{contents.name}.db"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, path.name)
            contents.fill(str(built))
            built.rename(path)
    return path


@contextmanager
def in_files(*contents: Contents) -> Iterator[list[str]]:
    """The path of a fresh copy of each, which is on the disk and in the system's cache."""
    with data_folder("stores") as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        kept = [kept_file(folder, each) for each in contents]
        copies = [shutil.copy(path, scratch) for path in kept]
        os.sync()
        with ExitStack() as stack:
            for copy in copies:
                stack.enter_context(in_memory(copy))
            yield copies


def kept_cluster(folder: Path, contents: tuple[Contents, ...]) -> Path:
    """The data of a cluster with a vacuumed schema for each, unless an earlier run finished it."""
    path = folder / "+".join(each.name for each in contents)
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch, running() as cluster:
            for number, each in enumerate(contents):
                cluster.execute(f"CREATE SCHEMA store_{number}")
                each.fill(cluster.url_of(f"store_{number}"))
            cluster.execute("VACUUM ANALYZE")
            cluster.keep(Path(scratch, "data"))
            Path(scratch, "data").rename(path)
    return path


@contextmanager
def running(data: Path | None = None, **settings: str) -> Iterator[Cluster]:
    cluster = Cluster(data, shared_buffers="4GB", **settings)
    try:
        yield cluster
    finally:
        cluster.destroy()


@contextmanager
def on_a_server(*contents: Contents) -> Iterator[list[str]]:
    """The URL of a fresh copy of each, in a throwaway cluster that has it in its shared buffers."""
    with (
        data_folder("clusters") as folder,
        running(kept_cluster(folder, contents), max_wal_size="16GB") as cluster,
    ):
        os.sync()
        cluster.execute("CREATE EXTENSION pg_prewarm")
        cluster.execute("SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i', 't')")
        yield [cluster.url_of(f"store_{number}") for number in range(len(contents))]
