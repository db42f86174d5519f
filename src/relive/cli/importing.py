"""`relive import`."""

from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import relive
from relive.cli import destinations
from relive.cli.arguments import read_options
from relive.cli.display import counted, public_name, say, say_json, say_notes
from relive.errors import ArgumentError
from relive.formats import (
    Report,
    as_path,
    clear_leftovers,
    holding_signals,
    is_url,
    kind_of,
    plain_suffix,
    read_deferring_signals,
    read_with_report,
    stored_kind,
    without_sqlite,
)

_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".npz", ".hdf5", ".h5")


def run(options: Namespace) -> int:
    if not is_url(file := without_sqlite(options.dest)):
        clear_leftovers(as_path(file).resolve().parent)
    for source in options.sources:
        destinations.check_apart(source, options.dest)
    if not is_url(options.dest) and plain_suffix(as_path(options.dest)) in _DATA_SUFFIXES:
        raise ArgumentError(
            f"The last argument, {options.dest}, is DEST, and its name is that of a data file. "
            "Add a DEST such as 'run' or 'runs.db'; or, to convert a file, use relive export."
        )
    arguments = {"read_only": True, **read_options(options)}  # A source is never migrated.
    kind = kind_of(options.sources, options.format, arguments.get("columns"))
    report, added, total = (_steps if kind == "steps" else _episodes)(options, arguments)
    say_notes(report)
    dest = public_name(options.dest)
    if options.json:
        counts = {"read": report.count, "added": added, "total": total, "files": report.files}
        details = {"left_out": report.left_out, "notes": report.notes, "reading": report.to_dict()}
        say_json({"kind": kind, "format": report.format, "dest": dest, **counts, **details})
        return 0
    files = f" in {report.files:,} files" if report.files > 1 else ""
    change = "" if added == report.count else f" and added {added:,}"
    say(
        f"Read {counted(report.count, kind)} ({report.format}){files}{change}. "
        f"{dest} holds {counted(total, kind)}."
    )
    if report.files:
        say("\n".join(report.summary()))
    return 0


def _steps(options: Namespace, arguments: dict[str, Any]) -> tuple[Report, int, int]:
    """The report, how many steps were added, and how many DEST then holds."""
    from relive.steps import retiring  # It loads Numba, which a store does not need.

    if is_url(options.dest):
        raise ArgumentError("These are steps, which are kept in a folder. Give one as DEST.")
    dest, stored = as_path(options.dest), stored_kind(options.dest)
    is_buffer = stored in ("snapshot", "mapped")
    if options.append and is_buffer:
        return _append_steps(options, arguments, dest, stored == "mapped")
    if stored == "database" and not options.force:
        raise ArgumentError(
            f"{dest} is an episode store, and these are steps. Choose another DEST."
        )
    in_place = stored == "snapshot" and options.force and not options.mapped
    if not in_place:
        destinations.check_replaceable(
            dest, options.force, ", or --append to add to it" * is_buffer
        )
    if options.capacity is not None:
        arguments["capacity"] = options.capacity
    with ExitStack() as stack:
        folder = dest if in_place else stack.enter_context(destinations.new_folder(dest))
        if options.mapped:
            arguments["path"] = folder
        buffer, report = read_with_report(options.sources, **arguments)
        if isinstance(buffer, relive.ReplayBuffer) and not options.mapped:
            with retiring(dest) if in_place else nullcontext():
                buffer.save(folder)
    return report, report.count, len(buffer)


def _append_steps(
    options: Namespace, arguments: dict[str, Any], dest: Path, is_mapped: bool
) -> tuple[Report, int, int]:
    from relive.steps import reserved

    if options.capacity is not None or options.mapped > is_mapped:
        raise ArgumentError(f"--append keeps {dest} as it was made. Drop --capacity and --mapped.")
    with reserved(dest):
        buffer = relive.ReplayBuffer.open(dest) if is_mapped else relive.load(dest)
        _, report = read_deferring_signals(options.sources, into=buffer, **arguments)
        if report.signals and not is_mapped:
            raise KeyboardInterrupt  # Nothing has reached the disk yet.
        if not is_mapped:
            with holding_signals():  # So the exit status says whether the steps were added.
                buffer.save(dest)
    return report, report.count, len(buffer)


def _episodes(options: Namespace, arguments: dict[str, Any]) -> tuple[Report, int, int]:
    if options.mapped:
        raise ArgumentError("--mapped is for steps, and these are agent episodes. Drop it.")
    with ExitStack() as stack:
        store = stack.enter_context(_destination_store(options, stack))
        before = len(store)
        _, report = read_with_report(options.sources, into=store, **arguments)
        return report, len(store) - before, len(store)


def _destination_store(options: Namespace, stack: ExitStack) -> "relive.EpisodeStore":
    """The store at DEST; or a draft of a new one, which takes its place when `stack` closes."""
    given = without_sqlite(options.dest)
    stored = stored_kind(given)
    if stored == "database":
        if options.capacity is not None:
            with relive.EpisodeStore(given) as store:
                if len(store):
                    raise ArgumentError("--capacity would evict what DEST holds already. Drop it.")
        return relive.EpisodeStore(given, capacity=options.capacity)
    dest = as_path(given)
    if dest.is_dir() and stored is None:
        raise ArgumentError(
            f"{dest} is a folder, and agent episodes are kept in a database file. "
            f"Give one as DEST, such as {dest / 'episodes.db'}."
        )
    destinations.check_replaceable(dest, options.force)
    draft = stack.enter_context(destinations.new_store(dest, options.capacity))
    return relive.EpisodeStore(draft, capacity=options.capacity)
