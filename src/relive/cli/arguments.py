"""The commands, their options and their help."""

import argparse
import textwrap
from collections.abc import Callable
from typing import Any

from relive import __version__

_PATH = "a snapshot or mapped folder, a database file or URL, or any file that import reads"
_OVERVIEW = """\
examples:
  relive import rollouts.jsonl runs.db
  relive stats runs.db --by task
  relive export runs.db pairs.jsonl --format dpo
  relive import transitions.csv run
  relive show run 17

Each command has help of its own: relive import --help"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="relive",
        description="Import, inspect and export steps and agent episodes.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"relive {__version__}")
    commands = top.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for add in (_import, _export, _stats, _show, _check, _view):
        add(commands)
    return top


def read_options(options: argparse.Namespace) -> dict[str, Any]:
    """The options for reading that were given, as keywords of `relive.read`."""
    named: dict[str, list[str]] = {}
    for name, column in options.columns or ():
        named.setdefault(name, []).append(column)
    columns = {name: given if given[1:] else given[0] or None for name, given in named.items()}
    others = ("format", "time_limit", "episodic", "transitions")
    keywords = {"columns": columns or None} | {name: getattr(options, name) for name in others}
    return {name: value for name, value in keywords.items() if value is not None}


def _import(commands: Any) -> None:
    command = _command(
        commands,
        ("import", "importing"),
        "read files into a buffer or a store",
        "The format is found from the content. Steps become a snapshot folder. Agent episodes are "
        "added to a database, except those that it has already. A failure changes nothing.",
        "transitions.csv run",
        "log.csv run --column 'obs=state_*' --column action=item_id --time-limit 500",
        "more.parquet run --append",
        "lerobot_set/ run --no-transitions --mapped",
        "jobs/ runs.db",
        "'logs/**/*.jsonl.gz' postgresql://user@host/runs",
    )
    command.add_argument("sources", metavar="SOURCE", nargs="+", help="a file, folder or glob")
    command.add_argument("dest", metavar="DEST", help="a folder for steps, else a database")
    existing = command.add_mutually_exclusive_group()
    existing.add_argument("--append", action="store_true", help="add steps to the buffer at DEST")
    existing.add_argument(
        "--force", action="store_true", help="replace DEST, unless it is a store to add to"
    )
    command.add_argument("--mapped", action="store_true", help="make a mapped folder of the steps")
    command.add_argument(
        "--capacity", metavar="N", type=_whole(1), help="a new DEST keeps N steps or episodes"
    )
    _add_json(command)
    _add_reading(command)


def _export(commands: Any) -> None:
    command = _command(
        commands,
        ("export", "exporting"),
        "write a buffer or a store to a file",
        "Steps: parquet, csv, npz, minari or lerobot. Episodes: jsonl or parquet, csv for a "
        "summary, or a training set for TRL: sft, dpo or kto. A final .gz, .bz2, .xz or .zst "
        "compresses.",
        "run steps.parquet",
        "run cups/ --format lerobot --fps 30 --task 'Stack the cups.'",
        "runs.db episodes.jsonl.zst",
        "runs.db sft.jsonl --format sft --where 'success == True'",
    )
    command.add_argument("path", metavar="SOURCE", help=_PATH)
    command.add_argument("dest", metavar="DEST", help="the file to write")
    command.add_argument(
        "--format", dest="to", metavar="NAME", help="the format of DEST (default: by its suffix)"
    )
    command.add_argument("--force", action="store_true", help="replace DEST if it exists")
    command.add_argument(
        "--images", action="store_true", default=None, help="give an sft set its images"
    )
    _add_where(command)
    _add_json(command)
    robot = command.add_argument_group("writing a LeRobot data set")
    robot.add_argument("--fps", metavar="N", type=float, help="steps in a second, if not known")
    robot.add_argument("--task", metavar="TEXT", help="the instruction, if the steps have none")
    robot.add_argument("--robot-type", metavar="NAME", help="the robot's name")
    robot.add_argument(
        "--videos",
        action=argparse.BooleanOptionalAction,
        help="cameras as videos, or as exact images (default: videos of JPEG fields)",
    )
    _add_reading(command, "--from")


def _stats(commands: Any) -> None:
    command = _command(
        commands,
        ("stats", "stats"),
        "summarise a buffer, a store or a file",
        "Counts and means; for steps, the fields; for agent episodes, pass@k and pass^k.",
        "run",
        "transitions.csv --json",
        "runs.db --by task --by version --where 'length > 20'",
    )
    command.add_argument("path", metavar="PATH", help=_PATH)
    command.add_argument(
        "--by", metavar="KEY", action="append", help="a row for each value of a field or a tag"
    )
    _add_where(command)
    _add_json(command)
    _add_reading(command)


def _show(commands: Any) -> None:
    command = _command(
        commands,
        ("show", "show"),
        "print an episode or a step",
        "Without ID, list the episodes. The start of an episode's id is enough.",
        "runs.db --where 'reward < 1'",
        "runs.db --where \"'refund' in steps\"",
        "runs.db 3fa9c1 --full",
        "run 17 --json",
    )
    command.add_argument("path", metavar="PATH", help=_PATH)
    command.add_argument("id", metavar="ID", nargs="?", help="an agent episode's id, or a step's")
    command.add_argument("--full", action="store_true", help="do not shorten long values")
    command.add_argument(
        "--limit", metavar="N", type=_whole(1), default=20, help="episodes to list (default: 20)"
    )
    _add_where(command)
    _add_json(command)
    _add_reading(command)


def _check(commands: Any) -> None:
    command = _command(
        commands,
        ("check", "check"),
        "read everything, and report damage",
        "The exit status is 1 if there is a problem.",
        "run",
        "runs.db --json",
    )
    command.add_argument("path", metavar="PATH", help=_PATH)
    _add_json(command)
    _add_reading(command)


def _view(commands: Any) -> None:
    command = _command(
        commands,
        ("view", "view"),
        "browse a buffer or a store in a web page",
        "Serves until Ctrl-C.",
        "runs.db",
        "run --port 8080",
    )
    command.add_argument("path", metavar="PATH", help=_PATH)
    command.add_argument(
        "--port", metavar="N", type=_whole(0, 65535), default=8000, help="(default: 8000)"
    )
    command.add_argument(
        "--host", metavar="H", default="127.0.0.1", help="(default: 127.0.0.1, this machine only)"
    )
    _add_reading(command)


def _command(
    commands: Any, names: tuple[str, str], summary: str, details: str, *examples: str
) -> argparse.ArgumentParser:
    """A command, given its name and that of the module whose `run` carries it out."""
    name, module = names
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=textwrap.fill(f"{summary.capitalize()}. {details}", 78),
        epilog="\n".join(["examples:", *(f"  relive {name} {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.set_defaults(module=module)
    return command


def _add_where(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--where", metavar="TEXT", help="only the agent episodes that match, as in 'level >= 2'"
    )


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_reading(command: argparse.ArgumentParser, format_flag: str = "--format") -> None:
    group = command.add_argument_group("reading a file")
    group.add_argument(
        format_flag, dest="format", metavar="NAME", help="its format (default: by its content)"
    )
    group.add_argument(
        "--column",
        dest="columns",
        metavar="NAME=COLUMN",
        type=_column,
        action="append",
        help="the file's column, glob or key for obs, action, reward, episode, messages and so "
        "on; NAME= alone leaves it out",
    )
    group.add_argument(
        "--time-limit", metavar="N", type=_whole(1), help="an episode of N steps was truncated"
    )
    switches = {
        "episodic": "without end flags, every episode was truncated",
        "transitions": "a step for each row, with no next_obs; reads LeRobot's cameras and task",
    }
    for name, effect in switches.items():
        group.add_argument(
            f"--no-{name}", dest=name, action="store_const", const=False, help=effect
        )


def _whole(least: int, most: int = 2**62) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            number = least - 1
        if not least <= number <= most:
            span = f"from {least} to {most}" if most < 2**62 else f"of {least} or more"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {span}")
        return number

    return convert


def _column(text: str) -> tuple[str, str]:
    name, equals, column = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError("write a name, '=' and a column, as in action=item_id")
    return name.strip(), column
