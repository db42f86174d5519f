"""Opening what a path names, and guarding what is at a destination."""

import os
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relive.cli.display import say
from relive.errors import ArgumentError
from relive.formats import (
    Report,
    as_path,
    atomic_path,
    is_minari,
    is_store,
    is_url,
    read_with_report,
    stored_kind,
)

_OWN_FILE = re.compile(r".*\.relive|\.?relive-.*|\.DS_Store")


@contextmanager
def opened(options: Namespace) -> Iterator[Any]:
    """The container at `options.path`, to read. What a file's reader left out is reported."""
    arguments = reading_arguments(options)
    if stored_kind(options.path) == "database":
        arguments["read_only"] = True
    container: Any
    container, report = read_with_report(options.path, **arguments)
    try:
        say_notes(report)
        yield container
    finally:
        if is_store(container):
            container.close()


def reading_arguments(options: Namespace) -> dict[str, Any]:
    columns: dict[str, list[str]] = {}
    for name, column in options.columns or ():
        columns.setdefault(name, []).append(column)
    return {
        "format": options.format,
        "columns": {name: c if c[1:] else c[0] or None for name, c in columns.items()} or None,
        "time_limit": options.time_limit,
        "episodic": options.episodic,
    }


def refuse_for_steps(options: Namespace, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ArgumentError(f"--{name} is for agent episodes, and these are steps. Drop it.")


def say_notes(report: Report) -> None:
    for line in report.lines():
        say(f"note: {line}", sys.stderr)


def public_name(path: str) -> str:
    """`path`, or a URL without its password and its options, which can hold one."""
    if not is_url(path):
        return path
    return re.sub(r"(://[^:/@]*):.*@", r"\1:***@", path).partition("?")[0]


def is_vacant(path: Path) -> bool:
    """Whether nothing would be lost: `mktemp` and `mkdir` leave an empty file or folder."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def check_apart(source: str, dest: str) -> None:
    """Refuse a destination that is the source, or a folder around it."""
    source, dest = (path.removeprefix("sqlite:///") for path in (source, dest))
    if is_url(source) or is_url(dest):
        return
    inner, outer = (Path(os.path.realpath(as_path(path))) for path in (source, dest))
    if inner.exists() and inner.is_relative_to(outer):
        raise ArgumentError(f"Writing {dest} would replace the source. Choose another DEST.")


def check_replaceable(path: Path, force: bool, otherwise: str = "") -> None:
    """Refuse to overwrite without `force`; and a folder with a user's own files, even with it."""
    if is_vacant(path):
        return
    if path.is_dir():
        names = [child.name for child in path.iterdir() if not _OWN_FILE.fullmatch(child.name)]
        if names and not (names == ["data"] and is_minari(path)):
            raise ArgumentError(
                f"{path} is a folder with other files in it, such as {min(names)}. "
                "Choose a new or empty one."
            )
    if not force:
        raise ArgumentError(f"{path} exists. Pass --force to replace it{otherwise}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that then replaces `path`, even where one is a file and the other a folder."""
    was_vacant = is_vacant(path)
    with atomic_path(path) as draft:
        yield draft
        if was_vacant and not is_vacant(path):
            raise ArgumentError(f"Another program has made {path} meanwhile. Try again.")
        if path.exists() and path.is_dir() != draft.is_dir():
            target = path.resolve()
            shutil.rmtree(target) if target.is_dir() else target.unlink()
        for companion in ("-wal", "-shm"):  # SQLite would take these for the new file's.
            Path(f"{path.resolve()}{companion}").unlink(missing_ok=True)
