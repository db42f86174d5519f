"""`relive view`."""

from argparse import Namespace
from contextlib import suppress
from importlib import import_module

from relive.cli.arguments import read_options


def run(options: Namespace) -> int:
    with suppress(KeyboardInterrupt):  # Ctrl-C is the way to stop it.
        serve = import_module("relive.viewer").serve
        serve(options.path, port=options.port, host=options.host, **read_options(options))
    return 0
