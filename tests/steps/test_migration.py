"""Snapshots and mapped folders go from version 1 to the current one, and nothing is lost."""

import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest

import relive
from relive import FormatError, ReadOnlyError, ReplayBuffer
from relive.steps import retiring
from tests.compatibility.write_fixtures import step
from tests.steps.support import buffer_of_episodes, run_in_child, state, steps
from tests.support import ROOT

OLDER_PROCESS = """
import sys, relive
for line in sys.stdin:
    try:
        exec(line)
        print("done", flush=True)
    except relive.ReliveError as error:
        print(error, flush=True)
"""


@pytest.fixture
def old(tmp_path):
    for kind in ("snapshot", "mapped"):
        shutil.copytree(ROOT / "tests/compatibility/format-1" / kind, tmp_path / kind)
    return tmp_path


@pytest.fixture
def older_process(release_env):
    """Runs a statement in one process of the first release, and gives "done" or its error."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OLDER_PROCESS], env=release_env, **pipes) as older:

        def run(statement):
            print(statement, file=older.stdin, flush=True)
            return older.stdout.readline().strip()

        yield run


def version(folder):
    [manifest] = [path for path in folder.glob("*.json") if "metadata" not in path.name]
    return json.loads(manifest.read_text().splitlines()[0])["version"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_opening_migrates_a_mapped_folder(old):
    before = state(ReplayBuffer.open(old / "mapped", read_only=True))
    assert version(old / "mapped") == 1
    assert state(ReplayBuffer.open(old / "mapped")) == before
    assert version(old / "mapped") == 2
    assert '"quality":null' in (old / "mapped/relive-buffer.json").read_text()


def test_loading_leaves_a_snapshot_as_it_is_and_saving_migrates_it(old):
    before = files(old / "snapshot")
    buffer = relive.load(old / "snapshot")
    assert files(old / "snapshot") == before
    buffer.save(old / "snapshot")
    assert version(old / "snapshot") == 2
    assert state(relive.load(old / "snapshot")) == state(buffer)


def test_a_damaged_folder_is_not_migrated(old):
    rows = old / "mapped/rows.relive"
    rows.write_bytes(b"\x7f" * rows.stat().st_size)
    with pytest.raises(FormatError, match="damaged"):
        ReplayBuffer.open(old / "mapped")
    assert version(old / "mapped") == 1


def die_at_line(position, migrate, folder):
    """Be killed at that line of those that the code of persistence runs."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == position:
            os.kill(os.getpid(), signal.SIGKILL)
        stages = ("_recover", "_migrate", "save", "write", "_delete_unlisted")
        return trace if frame.f_code.co_name in stages else None

    sys.settrace(trace)
    migrate(folder)


@pytest.mark.parametrize(
    ("kind", "opener", "migrate"),
    [
        ("mapped", ReplayBuffer.open, ReplayBuffer.open),
        ("snapshot", relive.load, lambda folder: relive.load(folder).save(folder)),
    ],
    ids=["mapped", "snapshot"],
)
def test_a_kill_at_any_line_leaves_one_version_whole(old, kind, opener, migrate):
    expected, versions = state(opener(shutil.copytree(old / kind, old / "whole"))), set()
    for position in itertools.count():
        folder = shutil.copytree(old / kind, old / str(position))
        if not run_in_child(die_at_line, position, migrate, folder):
            break
        versions.add(version(folder))
        assert state(opener(folder)) == expected
        migrate(folder)
        assert version(folder) == 2
        assert not list(folder.glob("*.part"))
    assert versions == {1, 2}


def test_an_older_process_writes_until_the_migration_and_no_longer(tmp_path, older_process):
    assert older_process(f"b = relive.ReplayBuffer(8, path={str(tmp_path)!r})") == "done"
    assert older_process("b.add(x=1)") == "done"
    reader = ReplayBuffer.open(tmp_path, read_only=True)
    assert older_process("b.add(x=2); b.metadata['run'] = 'a'") == "done"
    assert len(reader) == 2

    writer = ReplayBuffer.open(tmp_path)
    for statement in ("b.add(x=3)", "b.add(x=3)", "b.clear()", "b.metadata['run'] = 'b'"):
        assert "Upgrade relive" in older_process(statement)
    writer.add(x=4)
    assert (reader.get(reader.ids)["x"].tolist(), reader.metadata) == ([1, 2, 4], {"run": "a"})

    writer.save(tmp_path / "saved")
    assert "Upgrade relive" in older_process(f"relive.load({str(tmp_path / 'saved')!r})")
    assert "Upgrade" in older_process(f"relive.ReplayBuffer(1).save({str(tmp_path / 'saved')!r})")


def test_an_older_process_notices_that_its_folder_was_replaced(tmp_path, older_process):
    folder = tmp_path / "live"
    assert older_process(f"b = relive.ReplayBuffer(8, path={str(folder)!r}); b.add(x=1)") == "done"
    with retiring(folder):
        shutil.rmtree(folder)
    assert "replaced" in older_process("b.add(x=2)")


def test_reading_only_changes_no_byte(old):
    before = files(old / "mapped")
    reader = pickle.loads(pickle.dumps(ReplayBuffer.open(old / "mapped", read_only=True)))
    reader.sample(4, n_step=2)
    assert reader.check() == []
    for write in (
        lambda: reader.add(step(50)),
        lambda: reader.update([9], reward=0.0),
        lambda: reader.update_priorities([9], [1.0]),
        lambda: reader.remove([9]),
        lambda: reader.metadata.update(run="b"),
        lambda: setattr(reader.sampler, "alpha", 0.1),
        reader.clear,
        reader.end_episode,
    ):
        with pytest.raises(ReadOnlyError, match="read_only"):
            write()
    reader.freeze()
    reader.save(old / "saved")
    assert files(old / "mapped") == before
    assert not relive.load(old / "saved").frozen


def test_a_reader_follows_a_folder_that_grows(tmp_path):
    writer = ReplayBuffer(500, path=tmp_path)
    reader = ReplayBuffer.open(tmp_path, read_only=True)
    for start in range(0, 900, 3):  # Cuts, so that the files grow.
        writer.extend(**steps(start, 2))
    assert state(reader) == state(writer)
    assert set(reader.sample_sequences(64, 2).ids[:, 0] % 2) == {0}
    assert writer.stats()["sampled"] == 0


def test_a_newer_mapped_folder_is_refused_and_left_alone(tmp_path):
    buffer_of_episodes([3], path=tmp_path)
    manifest = tmp_path / "relive-buffer.json"
    manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 3'))
    before = files(tmp_path)
    for read_only in (False, True):
        with pytest.raises(FormatError, match="Upgrade relive"):
            ReplayBuffer.open(tmp_path, read_only=read_only)
    assert files(tmp_path) == before
