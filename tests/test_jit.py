"""Kernels run, and are today's, whatever has happened to their cache or to Numba's settings."""

import re

from tests.support import ROOT, python

PACKAGE = ROOT / "src" / "relive"
KERNEL = """
from relive._jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), "cached" if double.stats.cache_hits else "compiled")
"""


FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)); "


def test_a_failed_write_never_leaves_old_machine_code_in_use(tmp_path):
    def run(before=""):
        return python("-Bc", before + "import tiny", cwd=tmp_path, NUMBA_CACHE_DIR="cache")

    (tmp_path / "tiny.py").write_text(KERNEL)
    assert run() == "42 compiled"
    [code], [index] = tmp_path.rglob("*.nbc"), tmp_path.rglob("*.nbi")
    old_code, old_index = code.read_bytes(), index.read_bytes()
    (tmp_path / "tiny.py").write_text(KERNEL.replace("2 * x", "3 * x"))
    assert run(FULL_DISK) == "63 compiled"
    assert code.read_bytes() == old_code
    assert index.read_bytes() != old_index
    assert run() == "63 compiled"
    assert run() == "63 cached"


def test_only_a_run_that_compiles_says_so_and_in_one_line(tmp_path):
    (tmp_path / "tiny.py").write_text(f"import sys; sys.stderr = sys.stdout{KERNEL}double(0.5)")
    said, result = python("tiny.py", cwd=tmp_path, NUMBA_CACHE_DIR="cache").splitlines()
    assert said.startswith("relive is compiling")
    assert result == "42 compiled"
    assert python("tiny.py", cwd=tmp_path, NUMBA_CACHE_DIR="cache") == "42 cached"


FORK_WHILE_COMPILING = """
import os, threading, time
from numba.core.compiler_lock import global_compiler_lock
from relive._jit import kernel

def compile_slowly():
    with global_compiler_lock:
        compiling.set()
        time.sleep(0.3)

compiling = threading.Event()
threading.Thread(target=compile_slowly).start()
compiling.wait()
if os.fork() == 0:
    import signal; signal.alarm(100)
    os._exit(kernel(lambda x: 2 * x)(21))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path):
    (tmp_path / "tiny.py").write_text(FORK_WHILE_COMPILING)
    assert python("tiny.py", cwd=tmp_path) == "42"


BESIDE_THE_USERS_CODE = """
import numba, numpy as np
from relive._jit import helper, kernel

@helper
def larger(a, b):
    return max(a, b)

@kernel
def top(values):
    return larger(values.sum(), 3)

print(top(np.arange(4)), len(top.signatures), type(numba.njit(lambda: 0)).__name__)
"""


def test_disabling_the_jit_affects_only_the_users_own_code(tmp_path):
    (tmp_path / "tiny.py").write_text(BESIDE_THE_USERS_CODE)
    for _ in ("compiled", "cached"):
        assert python("tiny.py", cwd=tmp_path, NUMBA_DISABLE_JIT="1") == "6 1 function"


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
print(len(pixels), "numba.np.arraymath" in sys.modules)
"""


def test_cached_kernels_run_without_loading_the_compiler(tmp_path):
    python("-c", EVERY_KIND_OF_KERNEL, cwd=tmp_path)
    assert python("-c", EVERY_KIND_OF_KERNEL, cwd=tmp_path) == "3 False"


def test_every_kernel_is_compiled_through_those_decorators():
    """So what holds for the tiny kernel holds for a buffer, which takes far longer to compile."""
    direct = re.compile(r"(@|numba\.|from numba import .*)\b(n?jit|(gu)?vectorize|cfunc)\b")
    users = [path.name for path in PACKAGE.rglob("*.py") if direct.search(path.read_text())]
    assert users == ["_jit.py"]
