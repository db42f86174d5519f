"""Writing LeRobot's v3.0."""

import json

import numpy as np
import pandas as pd
import pytest

import relive
from relive.errors import ArgumentError
from relive.formats.steps.lerobot import writing
from relive.formats.writing import write_with_report
from tests.formats.lerobot_sets import TASKS, TOP, data_set, picture, shown
from tests.formats.support import lengths, steps


def read(root, **options):
    return relive.read(root, transitions=False, **options)


def written(buffer, root, **options):
    """The data set's description, and all that the report says."""
    report = write_with_report(buffer, root, "lerobot", **options)
    return json.loads((root / "meta/info.json").read_text()), " ".join(report.lines())


def collected(obs, **fields):
    """Episodes of 2, 3 and 1 steps, which terminate, are truncated and are still open."""
    buffer = relive.ReplayBuffer(10, fields=fields.pop("fields", None))
    ends = {"terminated": np.arange(6) == 1, "truncated": np.arange(6) == 4}
    buffer.extend(obs=obs, action=np.arange(6), reward=np.arange(6) / 2, **ends, **fields)
    return buffer


@pytest.mark.parametrize("seconds_in_file", [600, 1.2])
def test_a_data_set_comes_back(tmp_path, monkeypatch, seconds_in_file):
    monkeypatch.setattr(writing, "_SECONDS_IN_FILE", seconds_in_file)
    monkeypatch.setattr(writing, "_FILES_IN_CHUNK", 1)
    buffer = read(data_set(tmp_path / "in", "v2.1"))

    info, said = written(buffer, tmp_path / "out")

    before, after = buffer.get(buffer.ids), (back := read(tmp_path / "out")).get(back.ids)
    assert (said, back.fields, lengths(back)) == ("", buffer.fields, [5, 7, 4])
    for name in ("action", "task", "timestamp", "index", "task_index", "terminated", "truncated"):
        np.testing.assert_array_equal(after[name], before[name])
    np.testing.assert_array_equal(after["obs"]["state"], before["obs"]["state"])
    assert shown(after["obs"]["images"]["top"]) == list(range(16))
    assert len(list(tmp_path.glob("out/data/*/*"))) == (1 if seconds_in_file == 600 else 2)
    assert (info["fps"], info["robot_type"], info["total_frames"]) == (10, "arm", 16)
    assert info["features"]["action"]["names"] == {"motors": ["x", "y"]}
    assert info["features"][TOP]["dtype"] == "video"
    assert pd.read_parquet(tmp_path / "out/meta/tasks.parquet").index.tolist() == list(TASKS)


def test_collected_steps_keep_their_values_and_how_they_ended(tmp_path):
    obs = np.arange(18, dtype=np.float32).reshape(6, 3)
    grid, remark = np.arange(36).reshape(6, 2, 3), list("abcdef")
    buffer = collected(obs, next_obs=obs + 3, grid=grid, remark=remark)

    info, said = written(buffer, tmp_path, fps=29.97, task="Go.")

    values = steps(read(tmp_path, columns={"remark": "remark"}))
    assert (values["obs"], values["grid"]) == ({"state": obs.tolist()}, grid.tolist())
    assert (values["task"], values["remark"]) == (["Go."] * 6, remark)
    assert values["reward"] == [0, 0.5, 1, 1.5, 2, 2.5]
    assert np.flatnonzero(values["terminated"]).tolist() == [1]
    assert np.flatnonzero(values["truncated"]).tolist() == [4, 5]
    assert "Left out 'next_obs'" in said
    assert "had not ended were written as truncated" in said
    assert info["fps"] == 29.97


def test_the_statistics_are_of_all_steps(tmp_path):
    state = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    buffer = collected({"state": state, "top": np.stack([picture(0)] * 6)})

    written(buffer, tmp_path, fps=5, task="Go.")

    stats = json.loads((tmp_path / "meta/stats.json").read_text())
    for key, expected in buffer.field_stats()["obs.state"].items():
        np.testing.assert_allclose(stats["observation.state"][key], expected, rtol=1e-5)
    np.testing.assert_allclose(stats["observation.top"]["mean"], picture(0)[:1, :1].T / 255)
    episodes = pd.read_parquet(tmp_path / "meta/episodes/chunk-000/file-000.parquet")
    assert np.concatenate(episodes["stats/action/max"]).tolist() == [1, 4, 5]


def test_depth_is_written_exactly_and_without_statistics_for_each_pixel(tmp_path):
    depth = np.random.default_rng(0).integers(4000, size=(6, 60, 80, 1), dtype=np.uint16)

    written(collected({"depth": depth}), tmp_path, fps=5, task="Go.")

    np.testing.assert_array_equal((back := read(tmp_path)).get(back.ids)["obs.depth"], depth)
    assert "observation.depth" not in json.loads((tmp_path / "meta/stats.json").read_text())


def test_exact_images_stay_exact_with_their_channels_last(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 3, 9, 12), dtype=np.uint8)

    written(collected(images), tmp_path, fps=5, task="Go.")

    back = read(tmp_path, fields={"obs.image": relive.Field(compress=True)})
    np.testing.assert_array_equal(back.get(back.ids)["obs"]["image"], images.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("videos", [True, False])
@pytest.mark.parametrize("part", [np.s_[:33, :17], np.s_[..., 0]], ids=["odd", "grey"])
def test_videos_chooses_how_cameras_are_written(tmp_path, videos, part):
    images = np.stack([picture(row)[part] for row in range(6)])
    buffer = collected(images, fields={"obs": relive.Field(compress="jpeg")})

    info, _ = written(buffer, tmp_path, fps=5, task="Go.", videos=videos)

    back = (buffer := read(tmp_path)).get(buffer.ids)["obs"]["image"]
    assert info["features"]["observation.image"]["dtype"] == ("video" if videos else "image")
    assert list(back.shape[1:]) == info["features"]["observation.image"]["shape"]
    assert shown(back) == list(range(6))


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"task": "Go."}, "as fps=30"),
        ({}, {"fps": 0, "task": "Go."}, "fps must be"),
        ({}, {"fps": 5}, "task in words"),
        ({"task": ["Go."] * 6}, {"fps": 5, "task": "Stop."}, "no room for task="),
        ({"../up": np.zeros((6, 8, 8, 3), np.uint8)}, {"fps": 5, "task": "Go."}, "no slash"),
        ({"observation": {"state": np.ones(6)}}, {"fps": 5, "task": "Go."}, "Two fields"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, fields, options, message):
    with pytest.raises(ArgumentError, match=message):
        written(collected(np.ones((6, 2)), **fields), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_only_a_data_sets_own_files_are_replaced(tmp_path):
    root, buffer = data_set(tmp_path / "set"), collected(np.ones((6, 2)))
    written(buffer, root, fps=5, task="Go.")
    assert (len(read(root)), (root / "videos").exists()) == (6, False)

    (root / "meta/modality.json").write_text("{}")
    for target in (root, root / "data", root / "meta/modality.json"):
        with pytest.raises(ArgumentError, match=r"would delete .* Choose a new folder"):
            written(buffer, target, fps=5, task="Go.")
