"""HDF5 with a group for each episode: robomimic's `data/demo_<i>`, and kin such as `traj_<i>`."""

import re
from collections.abc import Iterator

from relive.errors import FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.hdf5 import hdf5_tree, is_group, members, open_hdf5
from relive.formats.files.progress import Bar
from relive.formats.files.sources import natural_order
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Table
from relive.formats.tables.mapping import ESSENTIAL, listed
from relive.formats.tables.options import Options

_EPISODE = re.compile(r"(data/)?((demo|traj|trajectory|episode|ep|rollout)[_-]?)?[0-9]+")


def claims(probe: Probe) -> bool:
    is_flat = any(probe.role(name) in ESSENTIAL for name in probe.paths if "/" not in name)
    return not is_flat and any(map(_EPISODE.fullmatch, probe.paths))


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    source = probe.source
    with open_hdf5(source) as file:
        held = members(file, report)
        if is_group(file, "data"):
            held |= {f"data/{n}": item for n, item in members(held.pop("data"), report).items()}
        episodes = {n: g for n, g in held.items() if _EPISODE.fullmatch(n) and hasattr(g, "keys")}
        if not episodes:
            raise FormatError(f"{source} has no group for an episode, such as data/demo_0.")
        if others := [name for name in held if name not in episodes]:
            report.note(f"Left out {listed(others)}: only the episodes' groups hold steps.")
        with Bar("Reading", len(episodes)) as bar:
            for name in sorted(episodes, key=natural_order):
                arrays = hdf5_tree(episodes.pop(name), report)
                yield table_of(arrays, f"{source}, {name}", options, report, is_episode=True)
                bar.advance()


FORMAT = StepFormat("robomimic", claims, read)
