"""Flat HDF5, such as D4RL's: an array for each column."""

from relive.formats.files.hdf5 import hdf5_tree, members, open_hdf5
from relive.formats.files.progress import Bar
from relive.formats.files.sources import Source
from relive.formats.report import Report
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Table
from relive.formats.tables.names import Names


def read(source: Source, names: Names, report: Report) -> Table:
    arrays = {}
    with source.on_disk() as path, open_hdf5(path, source) as file:
        held = members(file)
        report.leave_out("links to other arrays or files", len(file) - len(held))
        if held.pop("metadata", None) is not None:
            report.note("Left out 'metadata': it describes the policy, not the steps.")
        with Bar("Reading", len(held)) as bar:
            for name, item in held.items():
                arrays[name] = hdf5_tree(item)
                bar.advance()
    return table_of(arrays, str(source), names, report)
