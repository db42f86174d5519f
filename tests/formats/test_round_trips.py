"""What relive writes reads back equal: values, dtypes, order, cuts and open episodes."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relive
from relive import Field, ReplayBuffer
from relive._migration import Format
from relive.formats import atomic_path, write_with_report
from relive.formats.steps.csv.writing import _ROUNDED_TWICE
from relive.formats.tables import export, manifest
from tests.formats.support import lengths, read_steps, saved
from tests.steps.support import contents

NAMES = ["a.parquet", "a.csv", "a.npz"]


def assert_reads_back_equal(buffer, path):
    relive.write(buffer, path)
    back = relive.read(path)
    assert (back.fields, back.metadata) == (buffer.fields, buffer.metadata)
    assert contents(back.get(back.ids, n_step=3)) == contents(buffer.get(buffer.ids, n_step=3))
    assert back.stats() == buffer.stats()


@pytest.mark.parametrize("name", [*NAMES, "a.tsv", "a.csv.gz", "a.csv.bz2", "a.parquet.zst"])
def test_every_kind_of_field_reads_back_equal(name, tmp_path):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(7, 2, 3, 3), dtype=np.uint8)
    odd = np.array([np.nan, np.inf, -0.0, 1e-45, 0.1, _ROUNDED_TWICE], np.float32)
    buffer = ReplayBuffer(10, fields={"obs.image": Field(stack_axis=0, compress=True)})
    buffer.metadata["note"] = 'a "quoted", two-line\nnote'
    buffer.extend(
        {
            "obs": {"image": frames[:-1], "pair": (np.arange(6), np.ones((6, 1), bool))},
            "next_obs": {"image": frames[1:], "pair": (np.arange(1, 7), np.ones((6, 1), bool))},
            "reward": np.arange(6),
            "done": np.array([0, 0, 1, 0, 0, 0], np.float32),
            "odd": odd,
            "grid": np.tile(odd[:, None, None], (1, 2, 2)),
            "half": odd.astype(np.float16),
            "wide": rng.normal(size=(6, 600)),
            "huge": np.full(6, 2**64 - 1, np.uint64),
            "nothing": np.zeros((6, 0)),
            "episode": np.arange(6) / 2,
            "step": np.full((6, 2), 2**53 + 1),
            "relive": np.arange(6, dtype=np.int8),
            "=a, b/c": np.arange(6),
        }
    )
    assert_reads_back_equal(buffer, tmp_path / name)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(
    moves=st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from("...TXEJ")), min_size=1, max_size=25
    ),
    paired=st.booleans(),
)
def test_streams_cuts_and_open_episodes_read_back_equal(name, moves, paired, tmp_path):
    buffer, state = ReplayBuffer(100), [0, 0, 0]
    for stream, move in moves:
        following = {"next_obs": state[stream] + 1} if paired else {}
        flags = {"terminated": move == "T", "truncated": move == "X"}
        buffer.add(stream=stream, obs=state[stream], reward=len(buffer), **following, **flags)
        state[stream] += 5 if move == "J" else 1
        if move == "E":
            buffer.end_episode(stream)
    assert_reads_back_equal(buffer, tmp_path / name)


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_buffer_reads_back_empty(name, tmp_path):
    relive.write(ReplayBuffer(4), tmp_path / name)
    assert len(relive.read(tmp_path / name)) == 0


@pytest.mark.parametrize("name", NAMES)
def test_a_buffer_larger_than_one_piece_reads_back_equal(name, tmp_path, monkeypatch):
    pieces = export.Export.pieces
    monkeypatch.setattr(export.Export, "pieces", lambda self, _: pieces(self, 5000))
    obs = np.random.default_rng(0).normal(size=(3001, 3)).astype(np.float32)
    obs[2000, 1] = np.nan
    buffer = ReplayBuffer(3000, path=tmp_path / "live")
    buffer.extend(obs=obs[:-1], next_obs=obs[1:], done=np.arange(3000) % 70 == 9)
    assert_reads_back_equal(buffer, tmp_path / name)


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(10)
    buffer.extend({"obs": [[0, 1], [2, 3], [4, 5]], "reward": [1, 2, 3], "=cmd()": [1, 2, 3]})
    buffer.end_episode()
    return buffer


def test_pandas_reads_the_files_and_no_name_is_a_formula(buffer, tmp_path):
    relive.write(buffer, tmp_path / "a.csv")
    relive.write(buffer, tmp_path / "a.parquet")
    assert pd.read_csv(tmp_path / "a.csv")["obs_1"].tolist() == [1, 3, 5]
    assert pd.read_parquet(tmp_path / "a.parquet")["obs"][2].tolist() == [4, 5]
    assert "'=cmd()" in next(csv.reader((tmp_path / "a.csv").read_text().splitlines()))


def test_a_row_deleted_by_hand_is_not_stepped_over(tmp_path):
    buffer, path = ReplayBuffer(10), tmp_path / "a.csv"
    buffer.extend(obs=np.arange(6), reward=np.ones(6))
    relive.write(buffer, path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[:4] + lines[5:]))
    steps, said = read_steps(path)
    assert (steps["obs"], steps["next_obs"]) == ([0, 1, 4], [1, 2, 5])
    assert "Steps are absent" in said


def test_a_ring_that_has_wrapped_is_written_oldest_first(tmp_path):
    buffer = ReplayBuffer(4, device="cpu")
    buffer.extend(reward=np.arange(7), done=np.arange(7) % 5 == 4)
    relive.write(buffer, tmp_path / "a.npz")
    with pytest.warns(relive.DataWarning, match="evicted or removed now count as whole: 1"):
        back = relive.read(tmp_path / "a.npz")
    assert (back.get(back.ids)["reward"].tolist(), lengths(back)) == ([3, 4, 5, 6], [2])


def test_lost_starts_are_reported_by_minari_and_by_a_copy(tmp_path):
    buffer = ReplayBuffer(4)
    obs = np.arange(6)
    buffer.extend(obs=obs, next_obs=obs + 1, action=obs, reward=obs, done=obs % 3 == 2)
    buffer.save(tmp_path / "kept")
    with pytest.warns(relive.DataWarning, match="now count as whole: 1"):
        relive.write(buffer, tmp_path / "walk-v0")
    assert "now count as whole: 1" in read_steps(tmp_path / "kept", capacity=9)[1]


def test_priorities_that_a_file_cannot_keep_are_reported(tmp_path):
    buffer = ReplayBuffer(4, sampler=relive.Prioritized())
    ids = buffer.extend(reward=[1, 2])
    assert write_with_report(buffer, tmp_path / "a.csv").lines() == []
    buffer.update_priorities(ids, [1, 5])
    with pytest.warns(relive.DataWarning, match="Left out the priorities"):
        relive.write(buffer, tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz"])
@pytest.mark.parametrize("columns", [None, {"action": "reward"}])
def test_a_newer_layout_is_refused(name, columns, buffer, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(manifest, "FORMAT", Format([*manifest.FORMAT.migrations, print]))
        relive.write(buffer, tmp_path / name)
    with pytest.raises(relive.FormatError, match=rf"{name} is in format version .* Upgrade relive"):
        relive.read(tmp_path / name, columns=columns)


def test_an_older_layout_is_migrated(buffer, tmp_path, monkeypatch):
    relive.write(buffer, tmp_path / "a.csv")
    noting = Format([*manifest.FORMAT.migrations, lambda body: body["metadata"].update(seen=1)])
    monkeypatch.setattr(manifest, "FORMAT", noting)
    assert relive.read(tmp_path / "a.csv").metadata["seen"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_write_leaves_the_old_file(name, buffer, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(export.Export, "pieces", full_disk)
    with pytest.raises(relive.StorageError, match="No space left"):
        relive.write(buffer, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_that_cannot_be_replaced_is_put_back(tmp_path, monkeypatch):
    def fail(source, target):
        raise OSError(5, "Input/output error")

    folder = tmp_path / "set"
    saved(folder, "old")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(relive.StorageError, match="Input/output"), atomic_path(folder) as draft:
        saved(draft, "new")
    assert (list(tmp_path.iterdir()), (folder / "log.csv").read_text()) == ([folder], "old\n")


def test_output_is_on_disk_before_it_is_named_and_named_before_the_old_goes(tmp_path, disk_events):
    parent = tmp_path.stat().st_ino
    with atomic_path(tmp_path / "file") as draft:
        draft.write_text("new")
    assert disk_events[:3] == [(tmp_path / "file").stat().st_ino, "rename", parent]

    file = saved(tmp_path / "set", "old")
    disk_events.clear()
    with atomic_path(file.parent) as draft:
        saved(draft, "new")
    synced = [file.stat().st_ino, file.parent.stat().st_ino]
    assert disk_events[:6] == [*synced, "rename", "rename", parent, "delete"]


def test_write_refuses_what_it_cannot_do(buffer, tmp_path):
    buffer.save(tmp_path / "kept")
    with pytest.raises(relive.ArgumentError, match="holds a snapshot"):
        relive.write(buffer, tmp_path / "kept", "minari")
    with pytest.raises(relive.ArgumentError, match="does not say how to write"):
        relive.write(buffer, tmp_path / "a.xlsx")
    buffer.add_field("phase", 1j)
    with pytest.raises(relive.ArgumentError, match="cannot hold 'phase'"):
        relive.write(buffer, tmp_path / "a.csv")
    assert_reads_back_equal(buffer, tmp_path / "a.npz")
