"""Helpers shared by the whole suite."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def missing_service(reason):
    """Skip the test, except in CI, where every service must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def real_data(name):
    """The path of a public data file that is kept outside the repository, or a skip."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the data file {name} is not beside this checkout")
    return path


def python(*arguments, cwd, **environment):
    """What a new Python process prints. It must succeed."""
    environment = {**os.environ, **environment}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def complaints(result):
    """A process's standard error, without the notice that comes if it was the first to compile."""
    return [it for it in result.stderr.splitlines() if not it.startswith("relive is compiling")]
