"""Opening HDF5 files, without following their links."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from relive._extras import require
from relive.formats.files.sources import Source, blamed
from relive.formats.report import Report


@contextmanager
def open_hdf5(source: Source) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    with source.on_disk() as path, blamed(source), h5py.File(path, "r") as file:
        yield file


def members(group: Any, report: Report) -> dict[str, Any]:
    """What an HDF5 group itself holds. Links could lead to any file, and are not followed."""
    import h5py

    names = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    found = {name: group[name] for name in names}
    own = {
        name: item
        for name, item in found.items()
        if isinstance(item, h5py.Group)
        or (isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual)
    }
    for name in group:
        if name not in own:
            report.note(f"Left out '{name}': it is a link to another array or file.")
    return own


def is_group(parent: Any, name: str) -> bool:
    """Whether `parent` itself holds a group of this name."""
    import h5py

    is_own = isinstance(parent.get(name, getlink=True), h5py.HardLink)
    return is_own and isinstance(parent[name], h5py.Group)


def hdf5_tree(item: Any, report: Report, depth: int = 0) -> Any:
    """A data set as an array, or a group as a dict."""
    if not hasattr(item, "keys"):
        return np.asarray(item.asstr(errors="replace")[()] if _is_text(item) else item[()])
    if depth > 12:
        raise ValueError("its groups are nested more than 12 deep")
    return {
        name: hdf5_tree(child, report, depth + 1) for name, child in members(item, report).items()
    }


def _is_text(dataset: Any) -> bool:
    import h5py

    return h5py.check_string_dtype(dataset.dtype) is not None
