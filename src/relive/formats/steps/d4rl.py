"""Flat HDF5, such as D4RL's: an array for each column."""

from relive.formats.entries import StepFormat
from relive.formats.files.hdf5 import hdf5_tree, members, open_hdf5
from relive.formats.files.progress import Bar
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Table
from relive.formats.tables.options import Options


def read(probe: Probe, options: Options, report: Report) -> list[Table]:
    source, arrays = probe.source, {}
    with open_hdf5(source) as file:
        held = members(file, report)
        if held.pop("metadata", None) is not None:
            report.note("Left out 'metadata': it describes the policy, not the steps.")
        with Bar("Reading", len(held)) as bar:
            for name, item in held.items():
                arrays[name] = hdf5_tree(item, report)
                bar.advance()
    return [table_of(arrays, str(source), options, report)]


FORMAT = StepFormat("d4rl", lambda probe: probe.carrier == "hdf5", read)
