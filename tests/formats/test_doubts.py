"""Tables that look regular, and whose plain reading is wrong or in doubt."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import relive
from tests.formats.support import lengths, read_steps, saved, transitions


def advice(source):
    return json.loads(re.search(r"columns=(\{.*?\})", read_steps(source)[1])[1])


def test_nulls_within_lists_are_mentioned(tmp_path):
    table = {"obs": [[1, 2], [3, None]], "action": [0, 1]}
    lines = ['{"obs": [1, 2], "action": 0}'] * 5000 + ['{"obs": [3, null], "action": 1}']
    sources = {
        "row 1": pa.table(table),
        "line 5001": saved(tmp_path, *lines, name="log.jsonl"),
        "line 3": saved(tmp_path, "obs,action", '"[1, 2]",0', '"[3, None]",1'),
    }
    for where, source in sources.items():
        assert re.search(f"lists of 'obs' became NaN, first at .*{where}", read_steps(source)[1])
    assert read_steps(table | {"obs": [[1, 2], [3, np.nan]]})[1] == ""


def test_nulls_in_the_action_of_a_final_observation_are_no_loss():
    table = {"episode": [0, 0], "obs": [1, 2], "action": [[1, 2], [None, None]]}
    assert read_steps(table)[1] == ""


def test_keys_that_became_zero_are_mentioned():
    table = {"obs": [{"x": 1, "y": 2}, {"x": 1, "y": None}], "action": [0, 1]}
    assert read_steps(table)[1] == "Keys that some rows lack became 0 there: 'obs.y'."


@pytest.mark.parametrize("name", ["seed", "run_id", "worker"])
def test_runs_that_reuse_episode_ids_are_named(name):
    table = {name: [0, 0, 1, 1], "episode": [0] * 4, "obs": [0, 1, 5, 6]}
    assert transitions(table, columns=advice(table)) == "0>1T 5>6T"
    assert read_steps(table | {"episode": [0, 0, 1, 1]})[1] == ""


def test_the_parts_of_an_action_are_named():
    table = {"obs": [0, 1], "action_steer": [1, 2], "action_gas": [3, 4], "action_prob": [1, 1]}
    assert read_steps(table, columns=advice(table))[0]["action"] == [[1, 3], [2, 4]]


def test_a_flag_with_a_short_name_is_named():
    table = {"obs": [0, 1, 5, 6], "truncated": [0, 0, 0, 1], "term": [0, 1, 0, 0]}
    assert advice(table) == {"terminated": "term"}


def test_masks_beside_a_single_flag_are_named():
    table = {"obs": [0, 5], "next_obs": [1, 6], "dones": [1, 1], "masks": [1, 0]}
    assert "'masks' may say where or how episodes end" in read_steps(table)[1]
    assert read_steps(table | {"timeouts": [1, 0]})[1] == ""


def test_rows_that_were_sorted_by_another_column_are_mentioned():
    table = {"episode": [0] * 3, "timestamp": [0.2, 0.0, 0.1], "obs": [2, 0, 1]}
    assert transitions(table, columns=advice(table)) == "0>1 1>2T"
    assert read_steps(table | {"timestamp": [0.0, 0.1, 0.2]})[1] == ""


def test_the_unused_room_of_a_buffer_is_mentioned():
    table = {"obs": [1, 2, 0, 0], "action": [1, 1, 0, 0], "done": [0, 1, 0, 0]}
    assert "nothing but zeros" in read_steps(table)[1]
    assert read_steps(table | {"obs": [1, 2, 0, 3]})[1] == ""


def test_the_reset_rows_of_a_vector_environment_are_mentioned():
    states = np.array([0, 1, 2, 10, 11, 12, 20, 21])[:, None] * [1, 2]
    table = {"obs": states[:-1], "next_obs": states[1:], "done": [0, 1, 0, 0, 1, 0, 0]}
    assert "resets of a vector" in read_steps(table | {"reward": [1, 1, 0, 1, 1, 0, 1]})[1]
    assert read_steps(table | {"reward": [1] * 7})[1] == ""


def test_padding_that_is_not_zero_is_mentioned():
    table = {"obs": np.ones((2, 4, 3)), "dones": np.array([[0, 1, 0, 0], [0, 0, 0, 1]])}
    table["actions"] = np.array([[1, 1, -1, -1], [1, 1, 1, 1]])
    assert "If they are padding" in read_steps(table)[1]
    assert "If they are padding" not in read_steps(table | {"lengths": np.array([2, 4])})[1]


def test_ids_that_a_spreadsheet_rounded_are_mentioned(tmp_path):
    path = saved(tmp_path, "episode,obs", "1.23457E+17,0", "1.23457E+17,1")
    assert "seems to have rounded" in read_steps(path)[1]


def test_a_line_that_ends_before_its_flag_is_mentioned(tmp_path):
    path = saved(tmp_path, "obs,action,reward,done", "1,1,5,0", "2,5,0", "3,1,5,1")
    assert re.search("end before 'done' .* line 3", read_steps(path)[1])
    assert read_steps(saved(tmp_path, "obs,action,reward,done", "1,1,5,1", "2"))[1] == ""


def test_a_log_that_begins_with_the_reset_is_not_told_to_delete_it():
    table = {"episode": [0] * 3, "obs": [0, 1, 2], "action": [None, 1, 0], "reward": [None, 1, 1]}
    with pytest.raises(relive.FormatError, match="move them up by one row"):
        relive.read(table)


@pytest.mark.parametrize(
    "extents",
    [
        {"episode_ends": [2, 5]},
        {"episode_ends": [1, 4]},
        {"episode_starts": [0, 2]},
        {"episode_ends": [2, 5], "done": [0] * 5},
    ],
)
def test_episodes_by_their_first_or_last_rows(extents):
    table = {"obs": np.arange(5), "next_obs": np.arange(5) + 1, "action": [1] * 5}
    assert lengths(relive.read(table | extents)) == [2, 3]


def test_words_that_could_be_flags_are_text_among_other_words(tmp_path):
    path = saved(tmp_path, "obs,action", "1,F", "2,F", "3,F", "4,B")
    assert read_steps(path, columns={"action": "action"})[0]["action"] == list("FFFB")


def test_the_booleans_of_numpy_2(tmp_path):
    path = saved(tmp_path, "obs,done", '"[np.True_, np.False_]",np.True_')
    steps, _ = read_steps(path)
    assert (steps["obs"], steps["terminated"]) == ([[True, False]], [True])


def test_a_frame_saved_by_its_index(tmp_path):
    pd.DataFrame({"episode": [0, 0], "obs": [3, 4]}).to_json(tmp_path / "a.json", orient="index")
    assert transitions(tmp_path / "a.json") == "3>4T"


@pytest.mark.parametrize(("key", "role"), [("dones", "done"), ("episode_id", "episode")])
def test_a_key_of_columns_that_ends_no_episode_is_named(key, role):
    table = {"obs": [0, 1, 5, 6], "x": [0, 0, 1, 1]}
    assert f"call it '{role}'" in read_steps(table, columns={key: "x"})[1]
    assert read_steps(table, columns={key: "x", role: None})[1] == ""


def test_a_written_file_may_be_sorted_another_way(tmp_path):
    relive.write(relive.read({"episode": [0] * 3, "obs": [3, 4, 5]}), tmp_path / "log.csv")
    header, *rows = (tmp_path / "log.csv").read_text().splitlines()
    steps, warning = read_steps(saved(tmp_path, header, *reversed(rows)))
    assert (steps["next_obs"], "relive" in steps, warning) == ([4, 5], False, "")


def test_a_decimal_comma_may_first_come_far_down(tmp_path):
    lines = ["obs;action;reward", *["1000;1;0"] * 9000, "7;1;0,5"]
    assert read_steps(saved(tmp_path, *lines))[0]["reward"][-1] == 0.5
    with pytest.raises(relive.FormatError, match="line 9003"):  # 1.250 has been read as 1.25.
        relive.read(saved(tmp_path, lines[0], "1.250;1;0", *lines[1:]))


def test_a_log_whose_step_makes_no_groups_says_so(tmp_path):
    record = {"prompt": "Tea?", "completion": "Yes.", "reward": 1, "step": 3}
    path = saved(tmp_path, json.dumps(record), name="log.jsonl")
    assert "compared across steps" in str(relive.read_with_report(path)[1])
    assert [e.version for e in relive.read(path, columns={"version": "step"}).iterate()] == [3]


@pytest.mark.parametrize("format", [None, "trl"])
def test_a_misspelt_name_for_a_log_is_corrected(tmp_path, format):
    path = saved(tmp_path, '{"prompt": "Tea?", "completion": "Yes.", "x": 1}', name="log.jsonl")
    with pytest.raises(
        relive.ArgumentError, match="'rewards', which an agent's log calls 'reward'"
    ):
        relive.read(path, format=format, columns={"rewards": "x"})
    table = saved(tmp_path, "obs,reward,x", "1,2,3")
    assert read_steps(table, columns={"rewards": "x"})[0]["rewards"] == [3]


@pytest.mark.parametrize("before", [0, 9000])
def test_a_point_that_may_mark_thousands_is_mentioned(tmp_path, before):
    lines = ["obs;action;reward", *["1000;1;0"] * before, "7;1;1.250"]
    assert "If it marks thousands" in read_steps(saved(tmp_path, *lines))[1]
    assert read_steps(saved(tmp_path, *lines, "7;1;0.125"))[1] == ""
    assert read_steps(saved(tmp_path, "action,reward", "1,1.250"))[1] == ""


@pytest.mark.parametrize(
    ("cell", "reward", "is_doubted"),
    [
        ("[1,5, 2,5]", "0,5", True),
        ("[1,5; 2,5]", "1", True),
        ("[1,5; 2,5]", "0,5", False),
        ("[1,5,2,5]", "0,5", False),
        ("[[1,5], [2,5]]", "1", False),
    ],
)
def test_commas_that_may_mark_decimals_in_a_list(tmp_path, cell, reward, is_doubted):
    said = read_steps(saved(tmp_path, "obs;reward", f'"{cell}";{reward}'))[1]
    assert ("If some mark decimals" in said) == is_doubted


def test_a_log_may_change_from_done_to_terminated():
    table = {"obs": [0, 5, 7], "next_obs": [1, 6, 8], "truncated": [None, 0, 1]}
    changed = {"done": [1, None, None], "terminated": [None, 1, 0]}
    assert transitions(table | changed) == "0>1T 5>6T 7>8X"
    sparse = {"done": [1, 1, 1], "terminated": [None, 1, None]}
    assert transitions(table | sparse) == "0>1X 5>6T 7>8X"


def test_an_outcome_that_only_a_final_observation_has_is_mentioned():
    table = {"episode": [0] * 3, "obs": [0, 1, 2], "action": [1, 1, None], "clock": [0, 1, 2]}
    assert "only values of 'success':" in read_steps(table | {"success": [0, 0, 1]})[1]
    assert read_steps(table | {"success": [0, 1, 1]})[1] == ""


def test_reset_rows_without_next_obs_are_mentioned():
    table = {"obs": np.arange(11), "done": [0, 1, 0] * 3 + [0, 1]}
    assert (
        "resets of a vector"
        in read_steps(table | {"reward": [1, 1, 0] * 3 + [1, 1]}, transitions=False)[1]
    )
    assert "resets of a vector" in read_steps(table | {"reward": [1, 1, 0] * 3 + [1, 1]})[1]
    assert "resets" not in read_steps(table | {"reward": [0, 1, 0] * 3 + [0, 1]})[1]


def test_reset_rows_with_scalar_observations_are_mentioned():
    table = {"done": [0, 1, 0, 0, 1, 0, 0], "reward": [0, 1, 0, 0, 0, 0, 0]}
    for states, is_reset in ([0, 1, 15, 0, 4, 5, 0, 1], True), (list(range(8)), False):
        said = read_steps(table | {"obs": states[:-1], "next_obs": states[1:]})[1]
        assert ("resets of a vector" in said) == is_reset


def test_the_warnings_of_the_buffer_are_in_the_report(recwarn):
    table = {"obs": [0, 1], "action": [0, 1], "rewrad": [1, 2]}
    for into in (None, relive.ReplayBuffer(9)):
        assert read_steps(table, into=into)[1].count("'rewrad' is stored as plain data") == 1
    assert not recwarn
    with pytest.warns(relive.DataWarning, match="plain data"):
        relive.ReplayBuffer(9).add(obs=0, rewrad=1)
