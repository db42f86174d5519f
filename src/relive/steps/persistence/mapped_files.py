"""A mapped buffer's arrays, a file for each."""

import errno
import mmap
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from relive._tensors import Array
from relive.errors import CapacityError, FormatError
from relive.steps.persistence import manifest
from relive.steps.state.ring import Ring, array_sizes
from relive.steps.state.settings import Settings

ARRAY_FILE = re.compile(
    r"(state|rows|sides|side_cells|episodes|log|journal|priorities|tree"
    r"|(frames|frame_cells|heap|page_cells|lookup)-\d+)\.relive"
)


def array_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.relive"


def attach(folder: Path) -> Ring:
    """The ring in a folder. Its indexes have not been checked."""
    header = manifest.read(folder / manifest.MAPPED)
    settings = Settings.from_json(header["settings"])
    sizes = array_sizes(settings, header["sizes"])
    if sizes != header["sizes"] or settings.capacity is None:
        raise FormatError("its arrays are not those that its fields need")
    return Ring(settings, sizes, lambda name, nbytes: _map(array_file(folder, name), nbytes))


def lay_out(
    folder: Path,
    settings: Settings,
    sizes: dict[str, int],
    start: Callable[[Ring], None] = lambda ring: None,
) -> Ring:
    """Give the files these `sizes`. At no moment is one shorter than the manifest says."""
    paths = {name: array_file(folder, name) for name in sizes}
    before = {name: path.stat().st_size if path.exists() else 0 for name, path in paths.items()}
    needed = sum(max(sizes[name] - before[name], 0) for name in sizes)
    with manifest.writing_to(folder):
        try:
            if needed > shutil.disk_usage(folder).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            for name, path in paths.items():
                _lengthen(path, sizes[name])
        except OSError as error:
            for name, path in paths.items():
                with suppress(OSError):
                    os.truncate(path, before[name])
            if error.errno not in manifest.DISK_FULL:
                raise
            raise CapacityError(
                f"The buffer needs {needed:,} more bytes in {folder}: {error.strerror}. "
                "Free some space there, or lower the capacity."
            ) from error
        ring = Ring(settings, sizes, lambda name, nbytes: _map(paths[name], nbytes))
        start(ring)
        header = {"settings": settings.to_json(), "sizes": sizes}
        manifest.write(folder / manifest.MAPPED, header, durable=False)
        for name, path in paths.items():
            if before[name] > sizes[name]:
                os.truncate(path, sizes[name])
    return ring


def _lengthen(path: Path, nbytes: int) -> None:
    """Reserve real blocks: in a sparse file, a full disk would arrive later as a bus error."""
    with path.open("ab") as file:
        missing = nbytes - file.tell()
        if missing > 0 and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), file.tell(), missing)
            return
        for start in range(0, missing, 2**22):
            file.write(bytes(min(missing - start, 2**22)))


def _map(path: Path, nbytes: int) -> Array:
    with path.open("r+b") as file:
        if os.fstat(file.fileno()).st_size < nbytes:
            raise FormatError(f"{path.name} is shorter than it should be")
        return np.frombuffer(mmap.mmap(file.fileno(), nbytes), np.uint8)
