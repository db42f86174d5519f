"""The figures, charts and frames of a buffer's pages, read without a browser."""

import base64
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import relive
from relive.viewer import _charts
from relive.viewer._buffer import pages, scans
from tests.viewer.support import add_episode, crawl, get, mixed_buffer, readings, robot_buffer


def test_the_overview_counts_whole_episodes_and_every_ending(view):
    buffer = mixed_buffer()
    buffer.update_priorities(buffer.ids, [0.0, 0.001, *[2.0] * 7, -50.0])
    answer = get(view(buffer))
    assert "Steps 10 25.0% of 40 Episodes 3 held from start to end; 1 more in part" in answer.text
    assert "Mean return 10 of 3 whole" in answer.text
    assert [row[-1] for row in answer.rows("endings")] == ["1"] * 4
    returns, lengths, priorities = readings(answer)
    assert (returns, lengths) == (["6", "20", "4"], ["3", "2", "4"])
    assert sum(map(int, priorities)) == 9
    assert "without 1 at 0" in answer.text
    assert "least 0 median 2 99th percentile 50 greatest 50" in answer.text
    assert ["obs", "", f"{buffer.nbytes_by_field['obs']} B"] in answer.rows("memory")


def test_a_buffer_of_tensors_gives_the_same_pages(view):
    pytest.importorskip("torch")
    arrays, tensors = view(mixed_buffer()), view(mixed_buffer(device="cpu"))
    for path in ("/", "/episodes", "/episode?step=1"):
        # A device lays its values out differently, so only the memory may differ.
        first, second = (
            re.sub(r"[\d.]+ k?B", "", get(url, path).text) for url in (tensors, arrays)
        )
        assert first == second


def test_episodes_sort_and_narrow_by_ending(view):
    url = view(mixed_buffer())
    assert get(url, "/episodes", sort="-return").rows("episodes") == [
        ["3", "20", "2", "truncated"],
        ["0", "6", "3", "terminated"],
        ["5", "4", "4", "cut"],
        ["9", "partial 5", "1", "open"],
    ]
    assert get(url, "/episodes", ending="cut").rows("episodes") == [["5", "4", "4", "cut"]]


STEPS = st.tuples(st.integers(0, 2), st.integers(-3, 3), st.sampled_from("---TXCR"))


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=1, max_size=40), st.integers(1, 30))
def test_the_table_of_episodes_agrees_with_the_buffer(steps, capacity):
    buffer = relive.ReplayBuffer(capacity)
    for stream, reward, event in steps:
        new = buffer.add(stream=stream, reward=reward, done=event == "T", truncated=event == "X")
        if event == "C":
            buffer.end_episode(stream)
        elif event == "R":
            buffer.remove([max(new - 2, -1)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scans, "STEPS_PER_PIECE", 7)
        table = scans.episode_table(buffer)
    found = zip(table.first_id, table.length, table.total_reward, table.whole, strict=True)
    assert [row[:3] for row in found if row[3]] == sorted(
        (episode.ids[0], episode.size, episode["reward"].sum()) for episode in buffer.episodes
    )
    stats, endings = buffer.stats(), [scans.ENDINGS[index] for index in table.ending]
    assert (endings.count("cut"), endings.count("open")) == (stats["cuts"], stats["open_episodes"])
    assert table.held.sum() == len(buffer)


def test_values_that_are_not_finite_are_counted_and_lead_to_their_step(view):
    buffer, values = relive.ReplayBuffer(20_000), np.ones((20_000, 2), np.float32)
    values[9000], values[15_000, 0], values[3, 1] = (np.nan, -np.inf), np.nan, -4
    buffer.extend(obs={"arm": values}, count=np.full(20_000, 2**53 + 1))
    url = view(buffer)
    arm, count = get(url).rows("fields")
    assert arm == ["obs.arm", "2 NaN 1 infinite", "float32[2]", "-4", "0.9999", "1", "all"]
    assert count[3] == "9,007,199,254,740,993"
    assert "/episode?step=9000" in get(url).links()
    assert "obs.arm NaN -inf not finite" in get(url, "/episode", step=9000).text


def test_a_sample_is_called_one_and_reading_every_step_finds_what_it_missed(view, monkeypatch):
    monkeypatch.setattr(scans, "FLOAT_BYTES", 8000)
    buffer, wide = relive.ReplayBuffer(500), np.zeros((500, 100), np.float32)
    wide[123, 4] = np.nan
    buffer.extend(wide=wide, reward=np.zeros(500))
    url = view(buffer)
    assert [(row[1], row[-1]) for row in get(url).rows("fields")] == [
        ("finite in the sample", "15"),
        ("finite", "all"),
    ]
    assert get(url, scan="all").rows("fields")[0][1] == "1 NaN"


def test_a_writer_that_evicts_during_a_pass_costs_only_the_steps_that_left():
    buffer = relive.ReplayBuffer(1000)
    buffer.extend(reward=np.zeros(1000))

    def read_while_writing(ids):
        buffer.extend(reward=np.zeros(10))
        return buffer.get(ids).ids

    row_bytes = scans.BYTES_PER_PIECE // 100
    read = np.concatenate(list(scans.in_pieces(buffer, buffer.ids, row_bytes, read_while_writing)))
    assert read.tolist() == list(range(read[0], 1000))
    assert 10 <= read[0] < 150


def test_an_episode_holds_only_its_own_streams_steps(view):
    buffer = relive.ReplayBuffer(100)
    for time in range(4):
        buffer.add_vector(reward=[time, 100 + time])
    assert readings(get(view(buffer), "/episode", step=3)) == [["100", "101", "102", "103"]]


def test_a_long_episode_that_lost_its_start_comes_a_stretch_at_a_time(view, monkeypatch):
    monkeypatch.setattr(pages, "MOST_STEPS_PLOTTED", 4)
    buffer = relive.ReplayBuffer(8)
    add_episode(buffer, np.arange(10.0))
    url = view(buffer)
    assert get(url, "/episodes").rows("episodes") == [
        ["0", "partial 44", "10", "open the last 8 steps held"]
    ]
    first, second = (get(url, "/episode", step=step) for step in (2, 4))
    assert [readings(first)[1], readings(second)[1]] == [["2", "3"], ["4", "5", "6", "7"]]
    assert {"/episode?episode=0&step=3", "/episode?episode=0&step=8"} <= second.links()
    assert "Earlier steps" not in first.text
    assert readings(get(url, "/episode", step=0)) == readings(first)


def test_an_episode_that_lost_its_start_has_one_length_and_sorts_after_whole_ones(view):
    buffer = relive.ReplayBuffer(206)
    for rewards in ([1.0] * 260, [100.0] * 3, [1.0] * 3):
        add_episode(buffer, rewards, "terminated")
    url = view(buffer)
    for sort, returns in (("return", ["3", "300"]), ("-return", ["300", "3"])):
        rows = get(url, "/episodes", sort=sort).rows("episodes")
        assert [row[1] for row in rows] == [*returns, "partial 200"]
    assert rows[-1][2:] == ["260", "terminated the last 200 steps held"]
    assert "260 steps" in get(url, "/episode", step=0).text


def test_a_step_that_has_left_gives_the_oldest_of_its_own_episode_or_none(view):
    buffer = relive.ReplayBuffer(7)
    for time in range(6):
        buffer.add_vector(reward=[time, 100 + time], done=[time == 1, False])
    url = view(buffer)
    assert "reward 102 " in get(url, "/step", id=3, episode=1).text
    assert get(url, "/episode", step=2, episode=0).status == 404


def test_a_step_that_is_done_and_truncated_is_a_truncation(view):
    buffer = relive.ReplayBuffer(4)
    buffer.extend(reward=[0, 0], done=[True, True], truncated=[True, False])
    rows = get(view(buffer), "/episodes", sort="episode").rows("episodes")
    assert [row[-1] for row in rows] == ["truncated", "terminated"]


@pytest.mark.parametrize(
    ("lengths", "is_told"), [([2, 3] + [4] * 5, True), ([4] * 9, False), ([3] * 4 + [4] * 5, False)]
)
def test_terminations_that_pile_up_at_one_length_are_told_of(view, lengths, is_told):
    buffer = relive.ReplayBuffer(100)
    for length in lengths:
        add_episode(buffer, [1.0] * length, "terminated")
    assert ("time limit, write them as truncated" in get(view(buffer)).text) == is_told


def test_a_vector_reward_is_labelled_as_a_mean(view):
    buffer = relive.ReplayBuffer(4)
    buffer.add(reward=[1.0, 2.0, 6.0], done=True)
    url = view(buffer)
    assert "Mean return 3 of 1 whole, undiscounted; mean of 3 components" in get(url).text
    assert "mean of 3 components" in get(url, "/episodes").text


def test_cameras_neither_shorten_the_charts_nor_hide_a_nan_beside_them(view):
    buffer = robot_buffer(300)
    buffer.update([123], {"obs": {"state": np.full((1, 26), np.nan)}})
    url = view(buffer)
    assert {len(chart) for chart in readings(get(url, "/episode", step=0))} == {300}
    fields = {row[0]: (row[1], row[-1]) for row in get(url).rows("fields")}
    assert fields["obs.state"] == ("26 NaN", "all")
    assert fields["obs.left"][1] != "all"


def test_every_component_of_a_wide_field_can_be_reached(view):
    buffer = relive.ReplayBuffer(4)
    buffer.add(obs=np.arange(10))
    url = view(buffer)
    (more,) = [link for link in get(url, "/episode", step=0).links() if "from.obs" in link]
    assert readings(get(url, more)) == [["8  9"]]


def test_a_spike_among_many_points_stays_in_the_chart():
    values = np.zeros(100_000)
    values[777] = 1000
    svg = _charts.lines(np.arange(100_000), [values]).svg
    assert ">1000</text>" in svg
    band = re.search(r'class="band series0">\s*<path d="([^"]*)"', svg)[1]
    heights = np.array(re.findall(r"[\d.]+", band)[1::2], float)
    assert np.ptp(heights) > 140


@pytest.mark.parametrize(
    ("shape", "stack_axis", "newest"),
    [
        ((8, 6), None, lambda array: array),
        ((8, 6, 3), None, lambda array: array),
        ((3, 8, 6), None, lambda array: array.transpose(1, 2, 0)),
        ((8, 6, 1), None, lambda array: array[..., 0]),
        ((4, 8, 6), None, lambda array: array[-1]),
        ((8, 6, 4), None, lambda array: array[..., -1]),
        ((3, 8, 6), 0, lambda array: array[-1]),
        ((8, 6, 3), -1, lambda array: array[..., -1]),
        ((2, 8, 6, 3), 0, lambda array: array[-1]),
    ],
)
@pytest.mark.parametrize("scale", [1, 255], ids=["bytes", "floats"])
def test_a_frame_has_the_stored_pixels(view, shape, stack_axis, newest, scale):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    buffer = relive.ReplayBuffer(2, fields={"obs.eye": relive.Field(stack_axis=stack_axis)})
    buffer.add(obs={"eye": pixels if scale == 1 else pixels / scale})
    (png,) = re.findall(rb'"data:image/png;base64,([^"]*)"', get(view(buffer), "/step", id=0).body)
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(png))), newest(pixels))


@pytest.mark.parametrize(
    ("shape", "stack_axis"),
    [((8, 6, 3), None), ((3, 8, 6), None), ((2, 8, 6, 3), 0), ((8, 6, 3), 2)],
)
def test_a_jpeg_camera_shows_its_stored_file_beside_the_instruction(view, shape, stack_axis):
    pixels = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    camera = relive.Field(compress="jpeg", stack_axis=stack_axis)
    buffer = relive.ReplayBuffer(2, fields={"obs.eye": camera})
    buffer.extend(obs={"eye": pixels}, task=["Wait", "Lift the <red> cup"])
    url = view(buffer)
    answer = get(url, "/episode", step=1)
    assert "task Lift the <red> cup" in answer.text
    (shown,) = re.findall(rb'"data:image/jpeg;base64,([^"]*)"', answer.body)
    assert base64.b64decode(shown) == relive.steps.jpeg_bytes(buffer, "obs.eye", [1]).flat[-1]
    assert [row[2].split()[-1] for row in get(url).rows("fields")] == ["JPEG", "text"]


@pytest.mark.parametrize(
    "fields",
    [
        {"x": np.zeros((3, 0)), "y": np.ones((3, 2, 2, 2, 2, 2))},
        {"reward": [np.nan, np.inf, 1.0], "done": [True, True, True]},
        {"reward": np.ones((3, 2)), "pair": ([1, 2, 3], np.array([1j, 2, 3]))},
        {"x": np.array([1.7e308, -1.7e308, 5e-324]), "image": np.full((3, 6, 6), np.nan)},
        {"x": np.array([65504, 1, 0], np.float16), "y": np.array([2**64 - 1, 0, 1], np.uint64)},
        {f"field {number}": [1, 2, 3] for number in range(14)},
        {"note": ["", "\udc80", "x" * 20_000], "pair": {"words": [["a", "b"]] * 3}},
        {"image": np.zeros((3, 6, 6), np.uint8)},
    ],
    ids=[
        "shapes",
        "not finite",
        "vector reward",
        "extremes",
        "dtypes",
        "many",
        "texts",
        "only an image",
    ],
)
def test_odd_fields_break_no_page(view, fields):
    buffer = relive.ReplayBuffer(None, sampler=relive.Prioritized())
    buffer.extend(fields)
    buffer.metadata = {"note": "kept"}
    answers = crawl(view(buffer), 14)
    assert {answer.status for answer in answers.values()} == {200}
    assert "/episode?step=0" in answers
    assert '"note": "kept"' in answers["/"].text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/episode", 400),
        ("/episode?step=-1", 400),
        ("/episode?step=10", 404),
        ("/episodes?sort=x", 400),
        ("/episodes?ending=x", 400),
        ("/step?id=10", 404),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(view, path, status):
    answer = get(view(mixed_buffer()), path)
    assert answer.status == status
    assert "Back to the overview" in answer.text
