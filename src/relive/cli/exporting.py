"""`relive export`."""

from argparse import Namespace

from relive.cli import destinations, sources
from relive.cli.display import counted, public_name, say, say_json, say_notes
from relive.errors import ArgumentError
from relive.formats import (
    as_path,
    clear_leftovers,
    is_url,
    stored_kind,
    write_with_report,
)


def run(options: Namespace) -> int:
    if is_url(options.dest) or stored_kind(options.dest):
        raise ArgumentError(
            f"{public_name(options.dest)} is a buffer or a database, and export writes "
            "files. Choose another DEST, or use relive import."
        )
    dest = as_path(options.dest)
    clear_leftovers(dest.resolve().parent)
    destinations.check_apart(options.path, options.dest)
    destinations.check_replaceable(dest, options.force)
    given = {"where": options.where, "images": options.images}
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
