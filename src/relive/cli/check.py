"""`relive check`."""

from argparse import Namespace

from relive.cli import sources
from relive.cli.display import counted, public_name, say, say_json
from relive.errors import FormatError
from relive.formats import is_store


def run(options: Namespace) -> int:
    name, contents = public_name(options.path), ""
    try:
        with sources.opened(options) as (container, _):
            if not (problems := container.check()):
                unit = "episodes" if is_store(container) else "steps"
                contents = counted(len(container), unit)
    except FormatError as error:
        problems = [str(error)]
    if options.json:
        say_json({"path": name, "ok": not problems, "problems": problems})
    elif problems:
        say("\n  ".join([f"{name} has {counted(len(problems), 'problems')}:", *problems]))
    else:
        say(f"{name} is sound: {contents}.")
    return int(bool(problems))
