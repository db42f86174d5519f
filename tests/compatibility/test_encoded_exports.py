"""Exported texts and JPEG frames read back in every later version, and the release refuses them."""

import subprocess
import sys
from pathlib import Path

import pytest

import relive
from tests.compatibility import release

FILES = sorted(Path(__file__).parent.glob("format-*/encoded-exports/*"))
assert FILES, "The exported files are missing."


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parts[-3]}{path.suffix}")
def test_texts_and_frames_read_back(path):
    buffer = relive.read(path)
    batch = buffer.get(buffer.ids)
    assert buffer.fields["obs"] == relive.Field((8, 8, 3), "uint8", compress="jpeg", quality=80)
    assert batch["obs"][:, 3, 3, 0].tolist() == pytest.approx([10, 90, 170], abs=1)
    assert batch["next_obs"][:, 3, 3, 0].tolist() == pytest.approx([90, 170, 250], abs=1)
    assert batch["task"].tolist() == ["lift", "café", ""]
    assert batch["note"].tolist() == ["007", "=1\n\ud83d", "a\0"]
    assert batch.last.tolist() == [False, True, False]


def test_the_release_asks_for_an_upgrade(tmp_path):
    command = [sys.executable, "-c", "import relive, sys; relive.read(sys.argv[1])", FILES[0]]
    result = subprocess.run(command, env=release.environment(tmp_path), capture_output=True)
    assert b"Upgrade relive" in result.stderr
