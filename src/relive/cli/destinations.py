"""Guarding what is at a destination, and putting something new in its place."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

import relive
from relive._disk import sync_folder
from relive.errors import ArgumentError, StorageError
from relive.formats import (
    as_path,
    atomic_path,
    is_minari,
    is_url,
    read_with_report,
    scratch_folder,
    stored_kind,
    without_sqlite,
)


def check_apart(source: str, dest: str) -> None:
    """Refuse a destination that is the source, or a folder around it."""
    source, dest = without_sqlite(source), without_sqlite(dest)
    if is_url(source) or is_url(dest):
        return
    inner, outer = (Path(os.path.realpath(as_path(path))) for path in (source, dest))
    if inner.exists() and inner.is_relative_to(outer):
        raise ArgumentError(f"Writing {dest} would replace the source. Choose another DEST.")


def check_replaceable(path: Path, force: bool, otherwise: str = "") -> None:
    """Refuse to overwrite without `force`; and a folder with a user's own files, even with it."""
    if _is_vacant(path):
        return
    if path.is_dir() and (others := _other_files(path)):
        raise ArgumentError(
            f"{path} is a folder with other files in it, such as {min(others).relative_to(path)}. "
            "Choose a new or empty one."
        )
    if not force:
        raise ArgumentError(f"{path} exists. Pass --force to replace it{otherwise}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that then replaces `path`, unless that is in use or has gained a user's files."""
    with ExitStack() as held, atomic_path(path, any_kind=True) as draft:
        yield draft
        held.enter_context(_out_of_use(path))
        check_replaceable(path, force=True)
        for companion in ("-wal", "-shm"):  # SQLite would take these for the new file's.
            Path(f"{path.resolve()}{companion}").unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft of a folder at `path`. Of several that find `path` vacant, only the first lands."""
    if not _is_vacant(path) or path.is_file():
        with replacing(path) as draft:
            yield draft
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(target.parent) as folder:
        yield folder / "draft"
        try:
            (folder / "draft").rename(target)  # Atomic, and only an empty folder gives way.
        except OSError:
            if _is_vacant(path):
                raise
            raise ArgumentError(f"Another program has made {path} meanwhile. Try again.") from None
        sync_folder(target.parent)


@contextmanager
def new_store(dest: Path, capacity: int | None) -> Iterator[Path]:
    """A draft of a store. If another import has made `dest` meanwhile, it is added to that."""
    if os.path.lexists(dest):
        with replacing(dest) as draft:
            yield draft
        return
    dest.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(dest.parent) as folder:
        draft = folder / "draft.db"
        yield draft
        if not Path(f"{dest}-wal").exists():  # SQLite would take a deleted store's log for ours.
            with suppress(OSError):
                dest.hardlink_to(draft)
                sync_folder(dest.parent)
                return
        with relive.EpisodeStore(dest, capacity=capacity) as store:
            read_with_report(draft, into=store)


def _is_vacant(path: Path) -> bool:
    """Whether nothing would be lost: `mktemp` and `mkdir` leave an empty file or folder."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def _other_files(folder: Path) -> list[Path]:
    """What `folder` holds besides the files of one buffer, or of one Minari data set."""
    held, own = set(folder.iterdir()), set()
    if stored_kind(folder):
        from relive.steps import own_files  # It loads Numba.

        own = {folder / path.name for path in own_files(folder)}
    elif (data := folder / "data") in held and is_minari(data):
        held = (held - {data}) | {path for path in data.rglob("*") if not path.is_dir()}
        own = {data / "main_data.hdf5", data / "metadata.json"}
        own |= {*data.glob("[0-9]*/metadata.json"), *data.glob("[0-9]*/part-*")}
    return [
        path for path in held if path.is_dir() or (path not in own and path.name != ".DS_Store")
    ]


def _out_of_use(path: Path) -> AbstractContextManager[object]:
    """Refuses a container that another handle may write to, and keeps new ones out."""
    stored = stored_kind(path)
    if stored in ("snapshot", "mapped"):
        from relive.steps import retiring

        return retiring(path)
    return _only_connection(path) if stored == "database" else nullcontext()


@contextmanager
def _only_connection(path: Path) -> Iterator[None]:
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
        try:  # The checkpoint moves a dead writer's commits into the file, before its log goes.
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT; PRAGMA wal_checkpoint"
            )
        except sqlite3.DatabaseError as error:  # One that is damaged may be replaced.
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise StorageError(
                    f"{path} is open in another program. End that, or choose another DEST."
                ) from None
        yield
