"""What an installation needs: a whole wheel, a light import, and kernels without a sound cache."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "src" / "relive"
KERNEL = """
from relive._jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), "cached" if double.stats.cache_hits else "compiled")
"""


def python(*arguments, cwd, **environment):
    environment = {**os.environ, **environment}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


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


def test_a_broken_cache_is_compiled_again_and_mended(tmp_path):
    (tmp_path / "tiny.py").write_text(KERNEL)
    cache = tmp_path / "cache"

    def run():
        return python("tiny.py", cwd=tmp_path, NUMBA_CACHE_DIR=str(cache))

    assert run() == "42 compiled"
    files = list(cache.rglob("*.nb[ic]"))
    assert len(files) == 2
    for path in files:
        path.write_bytes(path.read_bytes()[:20])
    assert run() == "42 compiled"
    assert run() == "42 cached"


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    # A file where a folder should be stops root too, which permissions do not.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    (tmp_path / "tiny.py").write_text(KERNEL)
    places = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    assert python("tiny.py", cwd=tmp_path, **places) == "42 compiled"
    assert list(tmp_path.rglob("*.nb[ic]")) == []


EVERY_KIND_OF_KERNEL = """
import sys, numpy as np, relive
plain = relive.ReplayBuffer(9, sampler=relive.Prioritized())
pixels = relive.ReplayBuffer(9, fields={"obs": relive.Field(stack_axis=0, compress=True)})
for buffer in (plain, pixels):
    ids = buffer.extend(obs=np.zeros((4, 2, 9)), next_obs=np.zeros((4, 2, 9)), reward=[1, 2, 3, 4])
    buffer.update_priorities(buffer.sample(2, n_step=2).ids, 1.0)
    buffer.update(ids, reward=5.0), buffer.remove(ids[:1]), buffer.end_episode()
    buffer.sample_sequences(1, 2), buffer.sample(3, replace=False), buffer.sample_episodes(1)
    buffer.locate(buffer.shift(ids[1:], 1)), buffer.check()
rollout = relive.RolloutBuffer(1)
rollout.add(reward=[1.0], value=[0.0])
rollout.compute_advantages(0.0)
with open("steps.csv", "w") as file:
    file.write("obs,action,reward\\n" + '"[0.5, 1e-3]",1,2.5\\n' * 9000)
print(len(relive.read("steps.csv")), "numba.np.arraymath" in sys.modules)
"""


def test_cached_kernels_run_without_loading_the_compiler(tmp_path):
    python("-c", EVERY_KIND_OF_KERNEL, cwd=tmp_path)
    assert python("-c", EVERY_KIND_OF_KERNEL, cwd=tmp_path) == "9000 False"


def test_every_kernel_is_compiled_through_those_decorators():
    """So what holds for the tiny kernel holds for a buffer, which takes far longer to compile."""
    direct = re.compile(r"(@|numba\.|from numba import .*)\b(n?jit|(gu)?vectorize|cfunc)\b")
    users = [path.name for path in PACKAGE.rglob("*.py") if direct.search(path.read_text())]
    assert users == ["_jit.py"]
