"""postgres: the topics `store` and `scaling` on PostgreSQL, without the floor and the room. Each
set of stores gets a throwaway cluster on loopback, with 4 GB of shared buffers and commits that
wait for the disk. The stores are loaded in bulk, then vacuumed, analysed and checkpointed. Nothing
is kept between runs, so scaling compares 25,000 episodes with 250,000; in the smaller, one task has
too few episodes to fill a sample. The targets beside the baseline are set for SQLite alone.
"""

import dataclasses
from collections.abc import Iterator

from benchmarks.report import RELIVE, Result
from benchmarks.scaling import as_it_grows
from benchmarks.store import BASELINE, CONTENDERS, beside_peers
from benchmarks.store.places import on_a_server


def run(quick: bool) -> Iterator[Result]:
    kinds = {name: CONTENDERS[name] for name in (RELIVE, BASELINE)}
    for result in beside_peers(on_a_server, kinds, 4000 if quick else 200_000, quick):
        yield dataclasses.replace(result, target=None)
    yield from as_it_grows(on_a_server, 1000 if quick else 25_000, quick)
