"""LeRobot's data sets on the command line."""

import json
from pathlib import Path

import relive
from tests.formats.lerobot_sets import TOP, WRIST, data_set, shown, video


def info(root):
    return json.loads(Path(root, "meta/info.json").read_text())


def test_a_data_set_goes_into_a_mapped_folder_and_back(relive_):
    data_set(Path("set"), "v2.1")
    imported = relive_("import", "set", "run", "--no-transitions", "--mapped", f"--column={WRIST}=")
    assert imported.rows[0] == "Read 16 steps (lerobot). run holds 16 steps."
    assert relive_("check", "run").rows == ["run is sound: 16 steps."]

    exported = relive_("export", "run", "out", "--format", "lerobot", "--no-videos")

    assert exported.rows == ["Wrote 16 steps (lerobot) to out."]
    assert (info("out")["fps"], info("out")["features"][TOP]["dtype"]) == (10, "image")
    back = relive.read("out", transitions=False)
    images = back.get(back.ids)["obs"]["images"]
    assert (list(images), shown(images["top"])) == (["top"], list(range(16)))


def test_messages_spell_the_options_that_are_missing(relive_):
    data_set(Path("set"))
    export = ("export", "steps.csv", "out", "--format", "lerobot")
    assert "is --no-transitions" in relive_("import", "set", "run").err
    assert "is --fps N" in relive_(*export).err
    assert "is --task TEXT" in relive_(*export, "--fps=7.5").err
    assert "no option 'fps'" in relive_("export", "steps.csv", "out.npz", "--fps=5").err

    assert relive_(*export, "--fps=7.5", "--task=Go.", "--robot-type=arm").status == 0
    assert (info("out")["fps"], info("out")["robot_type"]) == (7.5, "arm")


def test_force_replaces_a_data_set_but_no_file_of_the_users(relive_, files):
    data_set(Path("out"))
    export = ("export", "steps.csv", "out", "--format=lerobot", "--fps=5", "--task=Go.")
    Path("out/README.md").write_text("Mine.")
    before = files()
    assert "Pass --force" in relive_(*export).err
    assert "would delete out/README.md" in relive_(*export, "--force").err
    assert files() == before

    Path("out/README.md").unlink()
    assert (relive_(*export, "--force").status, info("out")["total_frames"]) == (0, 3)


def test_a_damaged_video_is_named_and_imports_nothing(relive_, files):
    video(data_set(Path("set")), TOP, 1).write_bytes(b"")
    before = files()
    result = relive_("import", "set", "run", "--no-transitions", "--mapped")
    assert (result.status, "file-001.mp4 is damaged" in result.err) == (1, True)
    assert files() == before
