"""The command as a program: help, usage, exits and pipes."""

import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from types import SimpleNamespace

import pytest

import relive
from relive.cli import main
from relive.cli.arguments import parser
from tests.support import ROOT

COMMANDS = ["import", "export", "stats", "show", "check", "view"]


def test_the_script_is_declared():
    target = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["relive"]
    assert EntryPoint("relive", target, "console_scripts").load() is main


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "relive", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in COMMANDS)
    assert "argparse" in result.stderr
    assert not re.findall(r"\| +(numpy|numba|sqlalchemy|rich|pyarrow)$", result.stderr, re.M)


def test_version(relive_):
    assert relive_("--version").rows == [f"relive {relive.__version__}"]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_and_the_manual_parse(relive_, name):
    for text in (relive_(name, "--help").out, (ROOT / "docs/command-line.md").read_text()):
        examples = re.findall(rf"^(?:  |\$ )?relive ({name} .*)$", text, re.M)
        assert examples
        for example in examples:
            assert parser().parse_args(shlex.split(example, comments=True)).command == name


@pytest.mark.parametrize(
    "command",
    [
        "",
        "stat run",
        "import a",
        "import a b --capacity 0",
        "stats a --column x",
        "view a --port 70000",
    ],
)
def test_bad_usage_exits_with_two(relive_, command):
    result = relive_(*command.split())
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("usage: relive")


def test_view_serves_on_loopback_until_interrupted(relive_, monkeypatch):
    calls = []

    def serve(path, *, port, host, **read_options):
        calls.append((path, port, host, read_options))
        raise KeyboardInterrupt

    monkeypatch.setitem(sys.modules, "relive.viewer", SimpleNamespace(serve=serve))
    assert relive_("view", "run").status == 0
    relive_("view", "run", "--port", 0, "--host", "localhost", "--no-transitions")
    assert calls == [
        ("run", 8000, "127.0.0.1", {}),
        ("run", 0, "localhost", {"transitions": False}),
    ]


def test_a_closed_pipe_is_no_error(tmp_path):
    with relive.EpisodeStore(tmp_path / "runs.db") as store:
        store.add(id="e", task="t", steps=[{"content": "line\n" * 100_000}])
    command = [sys.executable, "-m", "relive", "show", tmp_path / "runs.db", "e", "--full"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
