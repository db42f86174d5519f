"""`relive export`."""

from argparse import Namespace

from relive.cli import destinations, sources
from relive.cli.display import counted, public_name, say, say_json, say_notes
from relive.errors import ArgumentError
from relive.formats import as_path, clear_leftovers, is_url, stored_kind, write_with_report

_WRITE_OPTIONS = ("where", "images", "fps", "task", "robot_type", "videos")


def run(options: Namespace) -> int:
    if is_url(options.dest) or stored_kind(options.dest):
        raise ArgumentError(
            f"{public_name(options.dest)} is a buffer or a database, and export writes "
            "files. Choose another DEST, or use relive import."
        )
    dest = as_path(options.dest)
    clear_leftovers(dest.resolve().parent)
    destinations.check_apart(options.path, options.dest)
    # LeRobot's writer knows a data set's own files, and itself refuses a folder with others.
    if str(options.to).lower() != "lerobot" or not (dest / "meta" / "info.json").is_file():
        destinations.check_replaceable(dest, options.force)
    elif not options.force:
        raise ArgumentError(f"{dest} exists. Pass --force to replace it.")
    given = {name: getattr(options, name) for name in _WRITE_OPTIONS}
    chosen = {name: value for name, value in given.items() if value is not None}
    with sources.opened(options) as (container, _):
        report = write_with_report(container, dest, options.to, **chosen)
    say_notes(report)
    if options.json:
        counts = {"format": report.format, "unit": report.unit, "written": report.count}
        say_json(
            {"dest": options.dest, **counts, "left_out": report.left_out, "notes": report.notes}
        )
    else:
        say(f"Wrote {counted(report.count, report.unit)} ({report.format}) to {options.dest}.")
    return 0
