"""What an installation needs: a whole wheel, and a light import."""

import zipfile

import pytest

from tests.support import ROOT, python

PACKAGE = ROOT / "src" / "relive"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source archive, so it has only what both hold."""
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    [path] = folder.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held >= {
        "relive/py.typed",
        "relive/viewer/static/viewer.js",
        "relive/viewer/templates/base.html",
    }
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and path.name[0] != "."]
    sources = [path for path in files if "__pycache__" not in path.parts]
    assert held == {path.relative_to(PACKAGE.parent).as_posix() for path in sources}


def test_the_wheel_installs_the_command(wheel):
    [name] = [name for name in wheel.namelist() if name.endswith("/entry_points.txt")]
    assert "relive = relive.cli:main" in wheel.read(name).decode()


@pytest.mark.parametrize(
    ("use", "loaded"),
    [
        ("relive.ReliveError", "[]"),
        ("relive.ReplayBuffer", "['numba']"),
        ("relive.EpisodeStore()", "['sqlalchemy']"),
    ],
)
def test_numba_and_sqlalchemy_load_only_with_the_container_that_needs_them(use, loaded, tmp_path):
    heavy = "{'numba', 'sqlalchemy', 'torch'}"
    code = f"import sys, relive; {use}; print(sorted({heavy} & set(sys.modules)))"
    assert python("-c", code, cwd=tmp_path) == loaded
