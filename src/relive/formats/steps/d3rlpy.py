"""d3rlpy 2's dump: HDF5 with `observations_<i>`, `terminated_<i>` and so on for each episode."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from relive._trees import nest
from relive.errors import FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.hdf5 import hdf5_tree, members, open_hdf5
from relive.formats.files.progress import Bar
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Table
from relive.formats.tables.options import Options

_ARRAY = re.compile(r"(.+?)_([0-9]{1,9})(?:_([0-9]{1,9}))?")  # The last is a place in a tuple.


def claims(probe: Probe) -> bool:
    return {"num_episodes", "rewards_0", "terminated_0"} <= probe.paths


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    source = probe.source
    with open_hdf5(source) as file:
        episodes: dict[int, dict[tuple[str, ...], Any]] = defaultdict(dict)
        for name, item in (held := members(file, report)).items():
            if match := _ARRAY.fullmatch(name):
                episodes[int(match[2])][tuple(filter(None, match.group(1, 3)))] = item
            elif name not in ("columns", "num_episodes", "version"):
                report.note(f"Left out '{name}': it belongs to no episode.")
        if len(episodes) < (total := int(held["num_episodes"][()])):
            raise FormatError(
                f"{source} is incomplete: it has {len(episodes):,} of its {total:,} episodes."
            )
        with Bar("Reading", total) as bar:
            for number, items in sorted(episodes.items()):
                arrays = nest((keys, hdf5_tree(item, report)) for keys, item in items.items())
                if arrays["rewards"].shape[1:] == (1,):
                    arrays["rewards"] = arrays["rewards"][:, 0]
                is_last = np.arange(len(arrays["rewards"]))[::-1] == 0
                arrays["terminated"] = is_last & bool(arrays["terminated"])
                yield table_of(
                    arrays, f"{source}, episode {number}", options, report, is_episode=True
                )
                bar.advance()


FORMAT = StepFormat("d3rlpy", claims, read)
