"""postgres: the topics `store` and `scaling` on PostgreSQL, without the floor and the room. Each
set of stores gets a throwaway cluster on loopback, with 4 GB of shared buffers and commits that
wait for the disk. The stores are loaded in bulk, vacuumed and analysed, and a run works on a fresh
copy, read into the shared buffers. There are 100 samples, rounds of 200 adds or 2 batches, and in
scaling 15 rounds of draws and rounds of 100 adds. The targets beside the baseline are set for
SQLite alone.
"""

import dataclasses
from collections.abc import Iterator

from benchmarks import scaling, store
from benchmarks.report import RELIVE, Result
from benchmarks.store.places import on_a_server


def run(quick: bool) -> Iterator[Result]:
    kinds = {name: store.CONTENDERS[name] for name in (RELIVE, store.BASELINE)}
    work = store.QUICK if quick else (200_000, store.Effort(samples=100, adds=200, batches=2))
    for result in store.beside_peers(on_a_server, kinds, *work):
        yield dataclasses.replace(result, target=None)
    growth = scaling.QUICK if quick else (100_000, scaling.Effort(draw_rounds=15, adds=100))
    yield from scaling.as_it_grows(on_a_server, *growth)
