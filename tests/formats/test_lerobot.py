"""Reading LeRobot's data sets."""

import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relive
from relive.errors import ArgumentError, FormatError, MissingExtra
from tests.formats import lerobot_sets as sets
from tests.formats.lerobot_sets import TOP, WRIST, data_set, encode, picture, shown, video
from tests.formats.support import lengths, steps
from tests.support import python

ROWS = list(range(16))
VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def read(root, **options):
    buffer, report = relive.read_with_report(root, transitions=False, **options)
    return buffer, " ".join(report.lines())


def top(buffer):
    return shown(buffer.get(buffer.ids)["obs"]["images"]["top"])


@VERSIONS
@pytest.mark.parametrize(
    ("kind", "codec"), [("video", "libx264"), ("video", "libsvtav1"), ("image", None)]
)
def test_every_row_comes_with_its_frames_and_its_task(tmp_path, version, kind, codec):
    buffer, said = read(data_set(tmp_path, version, kind, codec=codec))

    batch = buffer.get(buffer.ids)
    assert (said, lengths(buffer)) == ("", [5, 7, 4])
    np.testing.assert_array_equal(batch["obs"]["state"], sets.STATE)
    np.testing.assert_array_equal(batch["action"], sets.ACTION)
    assert batch["task"].tolist() == [sets.TASKS[episode % 2] for episode in sets.EPISODE]
    for key, camera in {"top": TOP, "wrist": WRIST}.items():
        expected = [picture(row, camera) for row in ROWS]
        np.testing.assert_allclose(batch["obs"]["images"][key], expected, atol=5)
        assert buffer.fields[f"obs.images.{key}"].compress == "jpeg"
    assert "next_obs" not in batch
    assert (buffer.metadata["fps"], buffer.metadata["robot_type"]) == (10, "arm")


def test_a_data_set_that_lerobot_itself_recorded():
    """`LeRobotDataset.create` was given `picture(row)` for both cameras, and the row as state."""
    buffer, said = read(Path(__file__).with_name("lerobot-0.4.4"))

    batch = buffer.get(buffer.ids)
    assert (said, lengths(buffer)) == ("", [5, 7, 4])
    assert top(buffer) == shown(batch["obs.images.pic"]) == ROWS
    assert batch["obs.state"][:, 0].tolist() == (-batch["action"][:, 0]).tolist() == ROWS
    assert batch["task"].tolist() == [sets.TASKS[episode % 2] for episode in sets.EPISODE]


@VERSIONS
@pytest.mark.parametrize("kind", ["video", "image"])
def test_transitions_are_those_of_the_rows_and_need_no_extra(tmp_path, version, kind, monkeypatch):
    rows_alone = data_set(tmp_path / "plain", version, cameras=()) / "data"
    plain = steps(relive.read_with_report(rows_alone)[0])
    root = data_set(tmp_path / "set", version, kind)
    for module in ("av", "simplejpeg", "PIL", "PIL.Image"):
        monkeypatch.setitem(sys.modules, module, None)

    with pytest.warns(relive.errors.DataWarning, match="come with transitions=False"):
        buffer = relive.read(root, path=tmp_path / "mapped")

    assert steps(buffer) == plain
    assert (len(buffer), buffer.capacity) == (13, 13)
    counters, flags = {"timestamp", "index", "task_index"}, {"terminated", "truncated"}
    assert set(plain) == {"obs", "next_obs", "action", *counters, *flags}


@pytest.mark.parametrize("every", [2, 250])
def test_a_row_gets_the_frame_of_its_timestamp_and_not_of_its_place(tmp_path, every):
    ticks = [0, 2, 2, 9, 14, 15, 0, 1, 12, 3, 4, 5, 3, 2, 1, 0]
    jitter = np.resize([0.0, 0.2, -0.2], 16)
    root = data_set(tmp_path, "v2.1", cameras=[TOP], timestamp=(ticks + jitter) / 2)
    for episode in range(3):
        encode(video(root, TOP, episode), [picture(row) for row in ROWS], fps=2, every=every)

    assert top(read(root)[0]) == ticks


def test_rows_out_of_order_keep_their_frames(tmp_path):
    root = data_set(tmp_path, kind="image", cameras=[TOP])
    path = root / "data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(path).take([3, 11, 0, 1, 5, 2, 4, 10, 9, 8, 7, 6]), path)

    buffer, _ = read(root)

    assert top(buffer) == steps(buffer)["index"] == ROWS


def test_an_episode_goes_into_a_mapped_folder_without_being_decoded_whole(tmp_path):
    frames, shape = 150, (480, 640, 3)
    root = data_set(tmp_path / "set", "v2.1", cameras=[TOP])
    rows = pq.read_table(root / "data/chunk-000/episode_000000.parquet").take([0] * frames)
    rows = rows.drop_columns(["frame_index"])
    sets.save(root / "data/chunk-000/episode_000000.parquet", rows)
    for episode in (1, 2):
        (root / f"data/chunk-000/episode_{episode:06d}.parquet").unlink()
    encode(video(root, TOP, 0), [np.zeros(shape, np.uint8)])
    read(data_set(tmp_path / "warm"), path=tmp_path / "warm-mapped")

    tracemalloc.start()
    read(root, path=tmp_path / "mapped")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < frames * np.prod(shape) / 3
    opened = relive.ReplayBuffer.open(tmp_path / "mapped")
    assert (len(opened), opened.capacity, opened.metadata["fps"]) == (frames, frames, 10)


def test_columns_rename_and_leave_out_cameras_and_name_other_text(tmp_path):
    remarks = ["1"] * 5 + ["slow"] * 7 + [""] * 4
    root = data_set(tmp_path, remark=remarks)
    video(root, WRIST, 0).write_bytes(b"never opened")
    columns = {"obs": TOP, "state": "observation.state", WRIST: None, "task": None}

    buffer, said = read(root, columns=columns)
    named, _ = read(root, columns={**columns, "remark": "remark"})

    assert shown(buffer.get(buffer.ids)["obs"]) == ROWS
    assert "Left out 'remark'" in said
    assert set(buffer.fields) == set(named.fields) - {"remark"}
    assert not {"task", WRIST} & set(buffer.fields)
    assert steps(named)["remark"] == remarks


def test_a_camera_cannot_be_stacked_with_numbers(tmp_path):
    with pytest.raises(ArgumentError, match="joins a camera with other columns in 'obs'"):
        read(data_set(tmp_path), columns={"obs": ["observation.state", TOP]})


def test_fields_decide_how_one_camera_is_kept(tmp_path):
    fields = {"obs.images.top": relive.Field(compress=True)}
    buffer, _ = read(data_set(tmp_path, kind="image"), fields=fields)

    images = buffer.get(buffer.ids)["obs"]["images"]
    np.testing.assert_array_equal(images["top"], [picture(row) for row in ROWS])
    assert buffer.fields["obs.images.wrist"].compress == "jpeg"


def test_depth_is_never_made_lossy(tmp_path):
    depth = np.arange(16 * 48, dtype=np.uint16).reshape(16, 6, 8) * 80
    root = data_set(tmp_path, **{"observation.depth": [sets.png(image) for image in depth]})
    features = {TOP: {"dtype": "video", "info": {"video.is_depth_map": True}}}
    sets.edit_info(root, features=features)

    buffer, said = read(root)

    np.testing.assert_array_equal(buffer.get(buffer.ids)["obs"]["depth"], depth[..., None])
    assert said == f"Left out '{TOP}': relive reads no videos of depth."


def test_a_transform_gets_pixels_and_its_images_stay_jpeg(tmp_path):
    def halve(episode):
        images = episode["obs"]["images"]
        images |= {"top": images["top"][:, ::2, ::2], "wrist": images["wrist"] / 255}
        return episode

    buffer, _ = read(data_set(tmp_path), transform=halve)

    small, scaled = buffer.fields["obs.images.top"], buffer.fields["obs.images.wrist"]
    assert (small.shape, small.compress, scaled.compress) == ((32, 48, 3), "jpeg", False)
    assert top(buffer) == ROWS


def test_a_second_data_set_joins_the_first(tmp_path):
    buffer, _ = read(data_set(tmp_path / "a", "v2.1"))
    read(data_set(tmp_path / "b"), into=buffer)

    assert top(buffer) == top(read(tmp_path)[0]) == ROWS * 2
    assert lengths(buffer) == [5, 7, 4] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fps": 50}, "fps are 50 were joined, unchanged, with steps whose fps are 10"),
        ({"features": {"action": {"dtype": "float32", "names": ["y", "x"]}}}, "are ['y', 'x']"),
    ],
)
def test_joining_sets_of_another_rate_or_other_joints_is_mentioned(tmp_path, changes, message):
    first, second = (data_set(tmp_path / name, cameras=()) for name in "ab")
    assert read([first, second])[1] == ""
    sets.edit_info(second, **changes)

    assert message in read([first, second])[1]
    assert message in read(second, into=read(first)[0])[1]


def test_the_rows_of_a_set_of_images_can_be_read_alone(tmp_path):
    buffer, _ = read(data_set(tmp_path, kind="image") / "data")

    assert steps(buffer)["action"] == sets.ACTION.tolist()


def test_done_on_an_episodes_last_rows_ends_it_once(tmp_path):
    done = np.isin(ROWS, [3, 4, 11])
    buffer, _ = read(data_set(tmp_path, **{"next.done": done, "next.reward": done * 2.0}))

    values = steps(buffer)
    assert lengths(buffer) == [5, 7, 4]
    assert np.flatnonzero(values["terminated"]).tolist() == [4, 11]
    assert np.flatnonzero(values["truncated"]).tolist() == [15]
    assert values["reward"] == (done * 2.0).tolist()


@VERSIONS
def test_a_partial_download_gives_what_is_there(tmp_path, version):
    root = data_set(tmp_path, version)
    max(root.glob("data/*/*")).unlink()
    shutil.rmtree(video(root, WRIST, 0).parent)
    next(root.glob("meta/tasks.*")).rename(root / "tasks")

    buffer, said = read(root)

    assert "has the rows of 2 of its 3 episodes" in said
    assert f"Left out '{WRIST}': it has no video on disk" in said
    assert "Left out 'task'" in said
    assert top(buffer) == ROWS[:12]
    assert not {"task", "obs.images.wrist"} & set(buffer.fields)


def test_an_episode_that_lacks_one_of_its_videos_is_left_out_or_else_the_camera(tmp_path):
    root = data_set(tmp_path, "v2.1")
    video(root, WRIST, 1).unlink()

    buffer, said = read(root)

    assert top(buffer) == ROWS[:5] + ROWS[12:]
    assert f"no video from '{WRIST}' on disk: 1, the first being episode 1" in said
    assert top(read(root, columns={WRIST: None})[0]) == ROWS
    video(root, TOP, 0).unlink()
    video(root, TOP, 2).unlink()
    with pytest.raises(FormatError, match=r"No episode .* has a video from"):
        read(root)


def test_transitions_of_a_partial_download_say_what_is_missing(tmp_path):
    max(data_set(tmp_path, cameras=()).glob("data/*/*")).unlink()
    with pytest.warns(relive.errors.DataWarning, match="has the rows of 2 of its 3 episodes"):
        assert lengths(relive.read(tmp_path)) == [4, 6]


def test_videos_that_cannot_be_found_without_the_list_of_episodes_say_so(tmp_path):
    shutil.rmtree(data_set(tmp_path) / "meta/episodes")

    buffer, said = read(tmp_path)

    assert f"Left out '{TOP}': 'meta/episodes', which says where its frames are, is absent" in said
    assert lengths(buffer) == [5, 7, 4]


def test_rows_left_from_the_older_version_are_not_read_twice_in_silence(tmp_path):
    root, older = data_set(tmp_path / "set"), data_set(tmp_path / "older", "v2.1", cameras=())
    shutil.copytree(older / "data", root / "data", dirs_exist_ok=True)
    message = r"Episode 0 has rows in both .*episode_000000\.parquet and .*file-000\.parquet"

    with pytest.raises(FormatError, match=message):
        read(root)
    with pytest.warns(relive.errors.DataWarning, match=message):
        relive.read(root)


def test_an_episode_that_was_struck_from_the_list_is_mentioned(tmp_path):
    listing = data_set(tmp_path, "v2.1", cameras=()) / "meta/episodes.jsonl"
    listing.write_text("".join(listing.read_text().splitlines(keepends=True)[::2]))

    assert "not list 1 of the episodes on disk, the first being episode 1" in read(tmp_path)[1]


def test_leaving_out_what_is_no_feature_is_mentioned(tmp_path):
    columns = {"obs.images.top": None, WRIST: None, "task": None, "reward": None}
    _, said = read(data_set(tmp_path), columns=columns)

    assert said.startswith("columns= leaves out 'obs.images.top', but the data set's features are")


def test_a_set_that_came_from_rlds_keeps_its_last_actions(tmp_path):
    first, last = np.isin(ROWS, sets.STARTS), np.isin(ROWS, [4, 11, 15])
    flags = {"is_first": first, "is_last": last, "is_terminal": np.isin(ROWS, [11])}
    buffer, said = read(data_set(tmp_path, cameras=(), **flags))

    values = steps(buffer)
    assert (said, values["action"]) == ("", sets.ACTION.tolist())
    assert np.flatnonzero(values["terminated"]).tolist() == [11]
    assert np.flatnonzero(values["truncated"]).tolist() == [4, 15]


@pytest.mark.filterwarnings("error::relive.errors.DataWarning")
def test_success_beside_the_reward_is_a_field_and_gets_no_warning(tmp_path):
    last = np.isin(ROWS, [4, 11, 15])
    columns = {"next.reward": last * 1.0, "next.done": last, "next.success": last}
    buffer = relive.read(data_set(tmp_path, cameras=(), **columns), transitions=False)

    assert buffer.get(buffer.ids)["next.success"].tolist() == last.tolist()


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def cut_after_its_index(path):
    noise = np.random.default_rng(0).integers(256, size=(4, 64, 96, 3), dtype=np.uint8)
    encode(path, noise, options={"movflags": "faststart"})
    cut_in_half(path)


def scramble_a_frame(path):
    encode(path, np.random.default_rng(0).integers(256, size=(4, 64, 96, 3), dtype=np.uint8))
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    path.write_bytes(content)


def rename_the_codec(path):
    path.write_bytes(path.read_bytes().replace(b"avc1", b"zzzz"))


FAULTS = {
    "cut": (cut_in_half, "is damaged or incomplete"),
    "cut, with its index first": (cut_after_its_index, "damaged or incomplete|shorter than its"),
    "scrambled": (scramble_a_frame, "is damaged or incomplete"),
    "empty": (lambda path: path.write_bytes(b""), "is damaged or incomplete"),
    "unknown codec": (rename_the_codec, "no decoder"),
    "short": (lambda path: encode(path, [picture(0)] * 3), r"shorter than its rows.* 0\.300 s"),
    "gap": (lambda path: encode(path, [picture(0)] * 4, ticks=[0, 1, 3, 4]), r"frame at 0\.200"),
    "pointer": (lambda path: path.write_text("version https://git-lfs.example"), "git lfs pull"),
    "playlist": (
        lambda path: path.write_text("ffconcat version 1.0\nfile episode_000000.mp4\n"),
        "is damaged or incomplete",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_video_is_named_and_adds_nothing(tmp_path, fault):
    root = data_set(tmp_path / "set", "v2.1", cameras=[TOP])
    held, _ = read(root, capacity=16)
    spoil, message = FAULTS[fault]
    spoil(video(root, TOP, 2))
    ids = held.ids.tolist()

    for options in ({"into": held}, {"path": tmp_path / "mapped"}):
        with pytest.raises(FormatError, match=rf"episode_000002\.mp4 .*({message})"):
            read(root, **options)

    assert (held.ids.tolist(), top(held)) == (ids, ROWS)
    assert not (tmp_path / "mapped").exists()


def test_rows_never_take_the_next_episodes_frames(tmp_path):
    late = np.r_[0:4, 5, 0:7, 0:4] / sets.FPS
    with pytest.raises(FormatError, match=r"file-000\.mp4 has 0\.500 s of an episode"):
        read(data_set(tmp_path, timestamp=late))


def test_a_video_without_pyav_names_the_file_and_the_extra(tmp_path, monkeypatch):
    root = data_set(tmp_path)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingExtra, match=r"file-000\.mp4 is a video.*'lerobot' extra"):
        read(root)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v4.0"}, "of v4.0, and relive reads v2 and v3"),
        ({"fps": 0}, r"info\.json .* its fps is 0"),
        ({"features": []}, r"info\.json is damaged"),
        ({"video_path": "../{video_key}.mp4"}, "leads out of the data set"),
        ({"video_path": "{video_key.__class__}"}, "its video_path is"),
    ],
)
def test_a_faulty_description_is_refused(tmp_path, changes, message):
    sets.edit_info(data_set(tmp_path), **changes)
    with pytest.raises(FormatError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"task_index": [7] * 16}, "has the task_index 7"),
        ({"timestamp": pa.array([None] * 16, pa.float32())}, "a row has no timestamp"),
        ({"observation.side": [{"bytes": b"?", "path": ""}] * 16}, "side' is damaged"),
    ],
)
def test_faulty_rows_are_refused(tmp_path, columns, message):
    with pytest.raises(FormatError, match=rf"file-000\.parquet.*{message}"):
        read(data_set(tmp_path, **columns))


def test_a_download_without_rows_says_so(tmp_path):
    shutil.rmtree(data_set(tmp_path) / "data")
    with pytest.raises(FormatError, match="no rows on disk"):
        read(tmp_path)


@VERSIONS
def test_a_download_without_its_description_says_so(tmp_path, version):
    (data_set(tmp_path, version, cameras=()) / "meta/info.json").unlink()
    with pytest.raises(FormatError, match=r"without its 'meta/info\.json'"):
        read(tmp_path)
    buffer, report = relive.read_with_report(tmp_path)
    assert lengths(buffer) == [4, 6, 3]
    assert "without its 'meta/info.json'" in str(report)


def test_a_video_of_another_size_is_named(tmp_path):
    root = data_set(tmp_path, cameras=[TOP])
    encode(video(root, TOP, 1), [picture(row)[:32] for row in range(4)])
    with pytest.raises(relive.FieldError, match=r"file-001\.mp4: 'obs\.images\.top'"):
        read(root)


def test_an_empty_buffer_takes_the_rate_and_says_that_its_frames_are_raw(tmp_path):
    root = data_set(tmp_path, cameras=[TOP])
    buffer, said = read(root, into=relive.ReplayBuffer(99))
    assert "'obs.images.top' were stored raw" in said
    assert buffer.metadata["fps"] == 10
    fields = {"obs.images.top": relive.Field(compress="jpeg")}
    assert read(root, into=relive.ReplayBuffer(99, fields=fields))[1] == ""


def test_a_child_forked_after_videos_were_read_and_written_can_collect_its_garbage(tmp_path):
    program = """
import gc, os, signal, sys, relive
gc.disable()
relive.write(relive.read(sys.argv[1], transitions=False), "copy", format="lerobot")
if not os.fork():
    signal.alarm(20)
    gc.collect()
    os._exit(0)
print(os.wait()[1])
"""
    assert python("-c", program, data_set(tmp_path / "set", "v3.0"), cwd=tmp_path) == "0"
