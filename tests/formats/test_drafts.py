"""What a killed run leaves on disk goes at the next one, and a live run's work stays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import relive
from relive.formats import atomic_path, clear_leftovers
from tests.formats.support import saved

WRITER = """
import os, sys
from pathlib import Path
from relive.formats.files.drafts import atomic_path

def pause(*_, **__):
    print(flush=True)
    sys.stdin.read()

target, stage = Path(sys.argv[1]), sys.argv[2]
with atomic_path(target) as draft:
    draft.mkdir()
    (draft / "log.csv").write_text("new")
    if stage == "writing":
        pause()
    elif stage == "swapping":
        os.replace = pause
    else:
        sys.modules["shutil"].rmtree = pause
"""


def paused_writer(target, stage):
    command = [sys.executable, "-c", WRITER, str(target), stage]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("stage", "kept"), [("writing", "old\n"), ("swapping", "old\n"), ("tidying", "new")]
)
def test_the_next_run_clears_up_before_it_writes(stage, kept, tmp_path):
    file = saved(tmp_path / "set", "old")
    with paused_writer(file.parent, stage) as writer:
        writer.kill()
    (leftover,) = tmp_path.glob(".relive-*")
    with atomic_path(tmp_path / "other") as draft:
        assert not leftover.exists()
        draft.touch()
    assert names(tmp_path) == ["other", "set"]
    assert file.read_text() == kept


def test_a_live_run_and_the_users_own_files_are_left_alone(tmp_path):
    saved(tmp_path / ".relive-draft-mine", "mine")
    with paused_writer(tmp_path / "set", "writing") as writer:
        clear_leftovers(tmp_path)
        writer.stdin.close()
        assert writer.wait() == 0
    assert names(tmp_path) == [".relive-draft-mine", "set"]
    assert (tmp_path / "set" / "log.csv").read_text() == "new"


def test_writers_in_one_folder_do_not_clear_each_other(tmp_path):
    def write(number):
        with atomic_path(tmp_path / str(number)) as draft:
            draft.write_text(str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        str(n): str(n) for n in range(200)
    }


def test_a_file_replaces_a_folder_only_if_asked(tmp_path):
    folder = saved(tmp_path / "set", "old").parent
    with pytest.raises(relive.StorageError), atomic_path(folder) as draft:
        draft.write_text("new")
    assert names(folder) == ["log.csv"]
    with atomic_path(folder, any_kind=True) as draft:
        draft.write_text("new")
    assert folder.read_text() == "new"
    assert names(tmp_path) == ["set"]
