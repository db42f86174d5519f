"""Texts and JPEG frames go through every exact export, and come back as they were."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relive
from relive import Field, ReplayBuffer
from relive.steps import jpeg_bytes
from tests.formats.support import steps

NAMES = ["a.parquet", "a.csv", "a.tsv", "a.npz"]
AWKWARD = ["", "007", "NA", "true", "=1+1", " a ", '"a"', "a\r\nb", "# a", "a\0", "\ud83d", "1,5"]
JPEG = {
    "obs.top": Field(compress="jpeg", quality=60),
    "obs.stack": Field(stack_axis=-1, compress="jpeg"),
}


@pytest.fixture
def buffer():
    noise = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    buffer = ReplayBuffer(4, fields=JPEG)
    buffer.extend(
        obs={"top": noise[:-1], "stack": noise[:-1, ..., :2], "room": list("abcd")},
        next_obs={"top": noise[1:], "stack": noise[1:, ..., :2], "room": list("bcde")},
        prompt=['Say "hi", twice', "é", "", "é"],
        env=["7", "=1", "x", "7"],
        options=[["a", "1"]] * 4,
        reward=np.arange(4),
        done=[0, 1, 0, 0],
    )
    return buffer


def assert_same_files(back, buffer):
    assert (back.fields, steps(back)) == (buffer.fields, steps(buffer))
    for name in ("obs.top", "next_obs.top", "obs.stack"):
        assert (jpeg_bytes(back, name, back.ids) == jpeg_bytes(buffer, name, buffer.ids)).all()


@pytest.mark.parametrize("name", NAMES)
def test_frames_are_not_encoded_again(name, buffer, tmp_path):
    relive.write(buffer, tmp_path / name)
    assert_same_files(relive.read(tmp_path / name), buffer)
    into = relive.read(tmp_path / name, path=tmp_path / "mapped")
    into.clear()
    assert_same_files(relive.read(tmp_path / name, into=into), buffer)


def test_a_copy_of_a_snapshot_keeps_its_files(buffer, tmp_path):
    buffer.save(tmp_path / "kept")
    assert_same_files(relive.read(tmp_path / "kept", capacity=9), buffer)


def test_frames_are_decoded_where_pixels_are_needed(buffer, tmp_path):
    relive.write(buffer, path := tmp_path / "a.parquet")
    assert steps(relive.read(path, into=ReplayBuffer(9))) == steps(buffer)
    raw = relive.read(path, fields={"obs.top": Field()})
    assert (raw.fields["obs.top"].compress, steps(raw)) == (False, steps(buffer))
    corner = relive.read(path, transform=lambda episode: {"x": episode["obs"]["top"][:, 0, 0]})
    assert steps(corner)["x"] == buffer.get(buffer.ids)["obs"]["top"][:, 0, 0].tolist()


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=15)
@given(texts=st.lists(st.text() | st.sampled_from(AWKWARD), min_size=1, max_size=4))
def test_any_text_reads_back(name, texts, tmp_path):
    buffer = ReplayBuffer(4)
    buffer.extend(task=texts, reward=np.zeros(len(texts)))
    relive.write(buffer, tmp_path / name)
    assert steps(relive.read(tmp_path / name))["task"] == texts


@pytest.mark.parametrize("name", NAMES)
def test_each_awkward_text_reads_back_from_a_long_file(name, tmp_path):
    buffer = ReplayBuffer(6000)
    texts = {f"text{place}": [text, "b"] * 3000 for place, text in enumerate(AWKWARD)}
    buffer.extend(**texts)
    relive.write(buffer, tmp_path / name)
    assert steps(relive.read(tmp_path / name)) == texts


def test_other_programs_see_text_and_no_formula(buffer, tmp_path):
    for name in NAMES:
        relive.write(buffer, tmp_path / name)
    prompts = steps(buffer)["prompt"]
    assert pd.read_parquet(tmp_path / "a.parquet")["prompt"].tolist() == prompts
    assert np.load(tmp_path / "a.npz")["prompt"].tolist() == prompts
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert ([row["prompt"] for row in rows], rows[1]["env"]) == (prompts, '"=1"')


def test_an_edited_file_keeps_its_texts_and_pixels(buffer, tmp_path):
    relive.write(buffer, path := tmp_path / "a.csv")
    frame = pd.read_csv(path, keep_default_na=False).drop(columns="cut")
    frame.to_csv(path, index=False)
    back = steps(relive.read(path, columns={"stream": None, "place": "env"}))
    held = steps(buffer)
    assert (back["obs"], back["next_obs"]) == (held["obs"], held["next_obs"])
    assert (back["place"], back["options"]) == (held["env"], held["options"])
    frame.loc[2, "obs.top"] = frame.loc[2, "obs.top"][:100]
    frame.to_csv(path, index=False)
    with pytest.raises(relive.FormatError, match=r"line 4: 'obs\.top' is no whole JPEG file"):
        relive.read(path)


def test_a_float_image_for_a_jpeg_field_is_told_to_become_bytes():
    buffer = relive.ReplayBuffer(9, fields={"obs": relive.Field(compress="jpeg")})
    buffer.add(obs=np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(relive.FieldError, match="JPEG, which takes whole numbers from 0 to 255"):
        buffer.add(obs=np.full((8, 8, 3), 0.5))
