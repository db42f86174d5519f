"""For tools that replace a buffer's folder: which files are its own, and whether it is in use."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from relive.errors import StorageError
from relive.steps.persistence import manifest
from relive.steps.persistence.chunks import PACK_NAME
from relive.steps.persistence.folder_locks import first_hold, reserved
from relive.steps.persistence.mapped_files import ARRAY_FILE, array_file
from relive.steps.state.locks import FileLock


def own_files(folder: Path) -> set[Path]:
    """The files of the snapshot or mapped buffer in `folder`, with what killed writers left there.

    Raises:
        FormatError: A later release wrote the folder, so its files are not known.
    """
    names = set[str]()
    files = {path.name for path in folder.iterdir() if path.is_file()}
    if manifest.SNAPSHOT in files:
        names |= {manifest.SNAPSHOT, *filter(PACK_NAME.fullmatch, files)}
    if manifest.MAPPED in files:
        names |= {manifest.MAPPED, manifest.METADATA, array_file(folder, "lock").name}
        names |= {*filter(ARRAY_FILE.fullmatch, files)}
    for name in names & {manifest.SNAPSHOT, manifest.MAPPED}:
        manifest.read_if_sound(folder / name)
    names |= {f"{name}.part" for name in names if name.endswith(".json")}
    return {folder / name for name in names & files}


@contextmanager
def retiring(folder: Path) -> Iterator[None]:
    """Hold a buffer's folder while it is deleted or replaced.

    A handle that holds no sign of itself, being read-only or of the first release, fails at its
    next call once the folder has gone.

    Raises:
        StorageError: It is being saved, loaded or appended to, or is open for writing.
    """
    state = array_file(folder, "state")
    with reserved(folder, wait=False), ExitStack() as stack:
        if (folder / manifest.MAPPED).exists() and state.exists():
            _refuse_writers(state)  # Before waiting for the lock, which a stopped one may hold.
            stack.enter_context(first_hold(folder))
            _refuse_writers(state)
            with state.open("r+b", buffering=0) as file:
                generation = int.from_bytes(file.read(8), "little")
                os.pwrite(file.fileno(), ((generation + 1) % 2**63).to_bytes(8, "little"), 0)
        yield


def _refuse_writers(state: Path) -> None:
    with closing(FileLock(state, os.O_RDWR)) as lock:
        if not lock.acquire(wait=False):
            raise StorageError(
                f"The buffer in {state.parent} is open for writing. End the programs that use it, "
                "or choose another folder."
            )
