"""Work in progress on disk, which a kill leaves behind only until the next run.

Each run works in a hidden folder of its own, and holds a lock on a file in it. The system frees
the lock when the run dies, so a folder whose lock can be had is nobody's.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from relive._disk import sync_file, sync_folder
from relive.errors import ReliveError, StorageError

_PREFIX = ".relive-draft-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder under `parent`, or the system's temporary one, that goes at the end.

    What killed runs have left under `parent` goes first.
    """
    parent = Path(tempfile.gettempdir()) if parent is None else parent
    clear_leftovers(parent)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        # Until it is locked, another run may take the folder for a leftover, and delete it.
        with suppress(FileNotFoundError), ExitStack() as attempt:
            lock = attempt.enter_context((folder / "lock").open("ab"))
            with suppress(OSError):  # Where nothing can be locked, nothing is cleared either.
                _lock(lock, wait=True)
            (folder / "new").mkdir()
            held = attempt.pop_all()
            break
    with held:
        try:
            yield folder / "new"
        finally:
            _discard(folder, lock)


def clear_leftovers(parent: Path) -> None:
    """Delete what killed runs have left in `parent`, and put back what one was replacing."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.is_symlink() or not (folder / "lock").exists():
                folder.rmdir()
                continue
            with (folder / "lock").open("r+b") as lock:
                _lock(lock, wait=False)
                _discard(folder, lock)


@contextmanager
def atomic_path(path: Path, any_kind: bool = False) -> Iterator[Path]:
    """An unused path. What is made there, a file or a folder, then replaces `path`.

    After an error `path` is as it was. A folder replaces a folder, whatever that holds: the
    caller decides whether it may. A file replaces a folder, or the reverse, only with `any_kind`.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise StorageError(f"{path} is not a regular file. Write to one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(target.parent) as folder:
            yield folder / "draft"
            _put_in_place(folder / "draft", target, any_kind)
    except OSError as error:
        if isinstance(error, ReliveError):
            raise
        raise StorageError(f"{path} cannot be written: {error.strerror or error}.") from error


def _put_in_place(draft: Path, target: Path, any_kind: bool) -> None:
    for path in [*draft.rglob("*"), draft]:
        (sync_folder if path.is_dir() else sync_file)(path)
    folders = draft.is_dir() + target.is_dir()
    if target.exists() and folders != 1:
        shutil.copymode(target, draft)
    if target.exists() and (folders == 2 or (folders and any_kind)):
        # No rename replaces a folder. If the second of these two fails, `_discard` undoes this.
        aside = draft.parent.with_name("old")
        aside.mkdir()
        target.rename(aside / target.name)
    draft.replace(target)
    sync_folder(target.parent)


def _discard(folder: Path, lock: IO[bytes]) -> None:
    if os.path.lexists(folder / "new" / "draft"):
        for replaced in folder.glob("old/*"):
            if not os.path.lexists(home := folder.with_name(replaced.name)):
                replaced.rename(home)
    for part in ("old", "new"):  # In this order, so that no half of the old is ever put back.
        shutil.rmtree(folder / part, ignore_errors=True)
    if sys.platform == "win32":
        lock.close()  # An open file cannot be deleted there.
    with suppress(OSError):
        (folder / "lock").unlink()
        folder.rmdir()


def _lock(file: IO[bytes], wait: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
