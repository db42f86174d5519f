import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import relive
from relive import ArgumentError, EpisodeStore, FormatError, NotEnoughData, formats
from tests.formats.agents.samples import (
    OPENAI_MESSAGES,
    PLAIN_MESSAGES,
    TOOL,
    call,
    chat,
    episodes_in,
)

TEXT = st.text(max_size=4) | st.sampled_from(
    ["\ud83d", "\ud83d\ude00", "$array", "$dict", "$bytes", "\0", "1"]
)
LABELS = TEXT | st.integers()
ARRAYS = arrays.arrays(
    st.sampled_from(["?", "u1", ">i4", "u8", "f2", "f4", "f8", "c8", "S2", "U2"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=2),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | LABELS | ARRAYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(LABELS, inner, max_size=2),
    max_leaves=5,
)
NUMBERS = st.floats(-1e9, 1e9)
EPISODES = st.fixed_dictionaries(
    {"task": LABELS},
    optional={
        **{"id": LABELS, "group": LABELS, "reward": NUMBERS, "quality": NUMBERS},
        **{"success": st.booleans(), "finished": st.booleans(), "last_used": NUMBERS},
        **{"version": st.integers(-9, 2**60), "uses": st.integers(0, 9)},
        "tags": st.dictionaries(TEXT | st.sampled_from(["relive", "traj"]), VALUES, max_size=2),
        "steps": st.lists(
            st.fixed_dictionaries({"x": VALUES}, optional={"reward": NUMBERS}), max_size=3
        ),
    },
)


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
@settings(max_examples=60)
@given(episodes=st.lists(EPISODES, max_size=4, unique_by=lambda episode: episode.get("id")))
def test_episodes_read_back_equal(name, episodes, tmp_path):
    with EpisodeStore() as store:
        store.add_many(episodes)
        relive.write(store, tmp_path / name)
        assert episodes_in(tmp_path / name) == list(store)
        formats.read_with_report(tmp_path / name, into=store)
        assert len(store) == len(episodes)


@pytest.mark.parametrize("name", ["out.jsonl.gz", "out.jsonl.zst", "out.parquet.bz2"])
def test_compressed_files_read_back_equal(name, tmp_path):
    store = EpisodeStore()
    store.add(task="a", steps=OPENAI_MESSAGES)
    relive.write(store, tmp_path / name)
    assert episodes_in(tmp_path / name) == list(store)


def test_lines_are_strict_json_and_columns_are_typed(tmp_path):
    store = EpisodeStore()
    store.add(task=7, reward=0.5, steps=[{"x": float("nan"), "y": np.uint8([1, 2])}])
    relive.write(store, tmp_path / "out.jsonl")
    line = json.loads((tmp_path / "out.jsonl").read_text(), parse_constant=pytest.fail)
    array = {"dtype": "|u1", "shape": [2], "values": [1, 2]}
    assert line["steps"] == [{"x": {"$float": "nan"}, "y": {"$array": array}}]
    relive.write(store, tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet", columns=["task", "reward", "length"])
    assert table.to_pylist() == [{"task": "7", "reward": 0.5, "length": 1}]


def test_an_open_episode_goes_on_summing_its_rewards_after_a_round_trip(tmp_path):
    store = EpisodeStore()
    store.append("e", {"reward": 1})
    relive.write(store, tmp_path / "out.jsonl")
    copy = relive.read(tmp_path / "out.jsonl")
    copy.append("e", {"reward": 2})
    assert copy.get("e").reward == 3


def test_newer_and_damaged_parquet_is_refused(tmp_path):
    path = tmp_path / "out.parquet"
    store = EpisodeStore()
    store.add(task="a")
    relive.write(store, path)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"relive.episodes": "3"}), path)
    with pytest.raises(FormatError, match="Upgrade relive"):
        relive.read(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FormatError, match="damaged or incomplete"):
        relive.read(path)


def test_text_in_csv_stays_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", " @SUM(A1)", "-2", "\tx", "007", "12e45", "1/2", "TRUE", "'quoted"]
    store = EpisodeStore()
    store.add_many({"task": text, "reward": -1, "=tag": [1]} for text in [*risky, 'Zürich,\n"x"'])
    with pytest.warns(relive.DataWarning, match="without the steps"):
        relive.write(store, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        found = list(csv.DictReader(file))
    assert [row["task"] for row in found] == [f"'{text}" for text in risky] + ['Zürich,\n"x"']
    assert (found[0]["reward"], found[0]["'=tag"], found[0]["success"]) == ("-1.0", "[1]", "")


@pytest.fixture
def rows(tmp_path):
    def write(format, *episodes, **options):
        store = EpisodeStore()
        store.add_many({"task": "t", **episode} for episode in episodes)
        report = formats.write_with_report(store, tmp_path / "set.jsonl", format, **options)
        lines = (tmp_path / "set.jsonl").read_text().splitlines()
        assert report.count == len(lines)
        return [json.loads(line) for line in lines], " ".join(report.lines())

    return write


def test_sft_has_arguments_as_dicts_and_says_what_it_left_out(rows):
    found, notes = rows(
        "sft",
        {"steps": OPENAI_MESSAGES, "tools": [TOOL]},
        {"steps": [{"observation": "2+2?", "action": 5}], "success": False},
        {"steps": chat("a", "b")[:1]},
        {"steps": chat("a", "b"), "finished": False},
    )
    assert found == [{"messages": PLAIN_MESSAGES, "tools": [TOOL]}, {"messages": chat("2+2?", "5")}]
    assert "without a prompt and a reply: 1" in notes
    assert "unfinished episodes: 1" in notes
    assert "failed are among those to imitate: 1" in notes


def test_where_chooses_the_episodes(rows):
    episodes = [{"steps": chat("a", str(level)), "level": level} for level in (1, 2)]
    assert rows("sft", *episodes, where="level == 2")[0] == [{"messages": chat("a", "2")}]


def test_dpo_pairs_the_best_with_the_worst_after_all_that_they_share(rows):
    start = chat("hi", "hello")
    attempts = [
        {"steps": start + chat("2+2?", a), "reward": r} for a, r in (("5", 0), ("4", 2), ("3", -1))
    ]
    tied = [{"steps": chat("a", answer), "reward": 1, "task": "u"} for answer in "xy"]
    found, notes = rows("dpo", *attempts, *tied)
    assert found == [
        {
            "prompt": start + chat("2+2?", "")[:1],
            "chosen": chat("", "4")[1:],
            "rejected": chat("", "3")[1:],
        }
    ]
    assert "no episode did better than another: 1" in notes


def test_dpo_never_puts_a_reply_under_another_prompt(rows):
    attempts = [("a", "x", True), ("b", "y", True), ("c", "z", False), ("b", "w", False)]
    (row,), _ = rows("dpo", *({"steps": chat(q, a), "success": ok} for q, a, ok in attempts))
    assert (row["prompt"] + row["chosen"], row["prompt"] + row["rejected"]) == (
        chat("b", "y"),
        chat("b", "w"),
    )
    with pytest.raises(NotEnoughData, match="share no prompt"):
        rows("dpo", *({"steps": chat(q, a), "success": ok} for q, a, ok in attempts[:3]))


def test_dpo_takes_arrays_in_calls_and_passes_over_an_unanswered_conversation(rows):
    def steps(last):
        reply = {"role": "assistant", "tool_calls": [call({"x": np.array([1, last])})]}
        return [{"messages": chat("other", "")[:1]}, {"messages": [chat("q", "")[0], reply] * 2}]

    (row,), _ = rows(
        "dpo", *({"steps": steps(n), "reward": n, "tools": np.ones(2)} for n in (2, 3))
    )
    assert row["chosen"][0]["tool_calls"] == [call({"x": [1, 3]})]
    assert "tools" not in row


def test_kto_labels_by_success_and_else_by_the_mean_reward(rows):
    outcomes = [{"success": False, "reward": 9}, {"reward": 1}, {"reward": 8}, {}]
    steps = chat("a", "b") + chat("thanks", "")[:1]
    found, notes = rows("kto", *({"steps": steps, **outcome} for outcome in outcomes))
    assert [row["label"] for row in found] == [False, False, True]
    assert (found[0]["prompt"], found[0]["completion"]) == (steps[:1], steps[1:2])
    assert "the mean, 6," in notes


def test_equal_rewards_label_nothing(rows):
    with pytest.raises(NotEnoughData, match="KTO set would be empty"):
        rows("kto", *[{"steps": chat("a", "b"), "reward": 0.1}] * 3)


@pytest.mark.parametrize("format", ["dpo", "kto"])
@pytest.mark.parametrize("name", ["set.jsonl", "set.parquet"])
def test_a_preference_set_reads_back_as_its_outcomes(format, name, tmp_path):
    store = EpisodeStore()
    store.add_many({"task": "t", "steps": chat("q", a), "success": a == "y"} for a in "yn")
    relive.write(store, tmp_path / name, format)
    found = [(episode.steps, episode.success) for episode in episodes_in(tmp_path / name)]
    assert found == [(chat("q", "y"), True), (chat("q", "n"), False)]


@pytest.mark.parametrize(
    ("name", "format", "error"),
    [
        ("a.csv", "sft", ArgumentError),
        ("a.txt", None, ArgumentError),
        ("a.jsonl", "npz", ArgumentError),
        ("a.jsonl", "sft", NotEnoughData),
    ],
)
def test_a_failed_export_leaves_the_old_file(name, format, error, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(error):
        relive.write(EpisodeStore(), tmp_path / name, format)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
