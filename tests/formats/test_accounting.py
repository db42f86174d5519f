"""Nothing in a table is passed over in silence, and `columns=` reaches all of it."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import relive
from tests.formats.support import lengths, read_steps, saved, transitions

TABLE = {"episode": [0, 0, 1, 1], "obs": [0, 1, 5, 6], "action": [1, None, 1, None]}


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("game_over", [0, 1, 0, 0], "done"),
        ("hitTimeLimit", [0, 1, 0, 0], "truncated"),
        ("dense_reward", [0.5, 0, 2, 0], "reward"),
        ("obs_after", [1, 2, 6, 7], "next_obs"),
        ("state_tp1", [1, 2, 6, 7], "next_obs"),
        ("obs2", [1, 2, 6, 7], "next_obs"),
        ("user_message", list("wxyz"), "user_message"),
    ],
)
def test_a_look_alike_is_named_with_the_columns_that_use_it(name, cells, role):
    table = {**TABLE, name: cells}
    advice = json.loads(re.search(r"columns=(\{.*?\})", read_steps(table)[1])[1])
    assert advice == {role: name}
    _, report = relive.read_with_report(table, columns=advice)
    assert (report.columns[role], report.lines()) == ([name], [])


def test_every_column_is_used_or_named():
    table = {**TABLE, "speed": [1] * 4, "void": [None] * 4, "who": list("wxyz"), "seed": 3}
    table |= {"info": {"lives": [3] * 4, "level": list("wxyz")}, "returns": [1, 2]}
    _, report = relive.read_with_report(table)
    assert report.columns == {name: [name] for name in (*TABLE, "speed", "info")}
    named = re.findall(r"Left out '(.*?)'", str(report))
    assert sorted(named) == ["info.level", "returns", "seed", "void", "who"]


def test_the_report_says_how_episodes_ended():
    table = {"episode": [0, 1, 2, 3], "obs": [0] * 4, "next_obs": [1] * 4}
    _, report = relive.read_with_report(table | {"dones": [1, 1, 1, 0], "timeouts": [0, 0, 1, 0]})
    ends = {"terminated by dones": 2, "truncated by timeouts": 1, "truncated without a flag": 1}
    assert report.ends == ends


def test_flags_within_an_id_end_episodes_and_are_mentioned():
    table = {"episode": [0] * 4, "obs": [0, 1, 5, 6], "done": [0, 1, 0, 1]}
    assert transitions(table) == "0>1 1>1T 5>6 6>6T"
    assert "first at The dict, row 1. Each starts a new episode" in read_steps(table)[1]


def test_a_dropped_row_is_mentioned_unless_it_is_padding():
    table = {**TABLE, "action": [3, 0, 4, 0], "reward": [1, 0, 1, 0]}
    assert read_steps(table)[1] == ""
    _, report = relive.read_with_report(table | {"reward": [0, 1, 0, 0]})
    assert report.left_out == {"rewards in the last rows of episodes": 1}
    assert read_steps(table | {"reward": [0, 1, 0, 0]}, transitions=False)[0]["reward"][1] == 1


def test_rows_that_seem_to_follow_each_other_are_mentioned():
    table = {"obs": np.arange(50.0), "action": np.zeros(50)}
    assert "seem to follow each other" in read_steps(table)[1]
    assert read_steps(table, columns={"episode": None})[1] == ""
    assert read_steps(table | {"obs": np.random.default_rng(0).random(50)})[1] == ""


def test_a_count_that_starts_again_is_mentioned():
    table = {"step": [0, 1, 2, 0, 1], "obs": [4, 0, 9, 1, 7], "action": [1] * 5}
    assert "seem to follow each other" in read_steps(table)[1]
    assert lengths(relive.read(table, episodic=False))[0] == 3
    assert read_steps(table | {"step": [0, 1, 2, 3, 4]})[1] == ""


def test_a_next_observation_that_was_stacked_into_obs_is_named():
    table = {"s0": [1, 2, 3, 8], "a": [1] * 4, "s1": [2, 3, 4, 9], "done": [0, 0, 1, 1]}
    assert 'columns={"obs": "s0", "next_obs": "s1"}' in read_steps(table)[1]
    assert read_steps(table | {"s1": [5, 5, 7, 1]})[1] == ""
    assert read_steps(table | {"s0": [0] * 4, "s1": [0] * 4})[1] == ""


def test_agents_whose_rows_are_mixed_are_named():
    table = {"episode": [0] * 4, "agent_id": [0, 1, 0, 1], "obs": [0, 5, 1, 6]}
    assert 'columns={"stream": "agent_id"}' in read_steps(table)[1]
    assert transitions(table, columns={"stream": "agent_id"}) == "0>1T 5>6T"
    assert read_steps(table | {"agent_id": [3] * 4})[1] == ""


def test_actions_that_lag_by_a_row_are_mentioned():
    table = {"is_first": [1, 0, 0] * 2, "obs": np.arange(6), "action": [0, 0.5, 0.2] * 2}
    assert "move them up by one row" in read_steps(table)[1]
    assert "move them up" not in read_steps(table | {"action": [0, 0.0, 0.2] * 2})[1]


def test_the_report_counts_breaks_that_only_next_obs_shows():
    table = {"obs": [0, 1, 7, 8], "next_obs": [1, 2, 8, 9], "done": [0, 0, 0, 1]}
    ends = {"terminated by done": 1, "cut where next_obs is not the next row's obs": 1}
    assert relive.read_with_report(table)[1].ends == ends


@pytest.mark.parametrize("last", ["6,3,7,2", "Total,,7,"])
def test_totals_that_cannot_be_a_step_are_refused_as_totals(last, tmp_path):
    path = saved(tmp_path, "obs,action,reward,done", "1,1,2,1", "2,1,1,0", "3,1,4,1", last)
    with pytest.raises(relive.FormatError, match=r"line 5 holds the sums.*delete it"):
        relive.read(path)


def test_a_row_of_means_is_mentioned(tmp_path):
    lines = ["obs,action,reward", "1,1,1", "2,0,2", "4,1,1", "7,1,1"]
    assert "line 6 holds the sums" in read_steps(saved(tmp_path, *lines, "3.5,0.75,1.25"))[1]
    assert read_steps(saved(tmp_path, *lines))[1] == ""


def test_a_dotted_name_that_is_absent_shows_those_that_there_are():
    with pytest.raises(relive.ArgumentError, match=r"Its columns are 'obs', 'obs\.a'"):
        relive.read({"obs": {"a": [1]}}, columns={"obs": "obs.b"})


def test_a_row_of_totals_is_left_out_or_mentioned(tmp_path):
    lines = ["episode,step,obs,action,reward,next_obs,done", "1,0,1,1,2,2,1", "2,0,2,1,3,3,1"]
    steps, said = read_steps(saved(tmp_path, *lines, "Total,0,3,2,5,5,2"))
    assert (steps["reward"], said) == ([2, 3], "Left out rows of totals: 1.")
    said = read_steps(saved(tmp_path, "obs,action,reward", "1,1,2", "2,1,3", "3,2,5"))[1]
    assert "line 4 holds the sums or the means of the rows above it" in said


@pytest.mark.parametrize(
    "lines",
    [
        ["episode,role,content,reward", "a,user,Tea?,0", "a,assistant,Yes.,1"],
        ["state,action,reward", "A dark room,go north,0", "A hall,open door,1"],
        ["question,answer,score", "Tea?,Yes.,1"],
    ],
)
def test_a_log_of_text_never_becomes_a_buffer(lines, tmp_path):
    path = saved(tmp_path, *lines)
    for source in (path, pd.read_csv(path)):
        with pytest.raises(relive.FormatError, match='format="records"'):
            relive.read(source)


ROWS = [
    {"at": {"run": run, "t": t}, "info": {"x": [0.5 + t], "gain": t, "goal": goal, "junk": 0}}
    for run, goal in (("b", "lift"), ("a", "push"))
    for t in (1, 0)
]


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv", "npz", "frame"])
def test_dotted_names_reach_into_nested_columns(form, tmp_path):
    source = tmp_path / f"log.{form}"
    if form == "jsonl":
        source.write_text("\n".join(map(json.dumps, ROWS)))
    elif form == "parquet":
        parquet.write_table(pa.Table.from_pylist(ROWS), source)
    elif form == "csv":
        pd.DataFrame(ROWS).to_csv(source, index=False)
    elif form == "npz":
        flat = pd.json_normalize(ROWS, sep="/").to_dict("list")
        np.savez(source, **flat)
    else:
        source = pd.DataFrame(ROWS)
    columns = {"episode": "at.run", "step": "at.t", "obs": "info.x", "reward": "info.gain"}
    columns |= {"task": "info.goal", "info.junk": None}
    assert read_steps(source, columns=columns, transitions=False) == (
        {
            "obs": [[0.5], [1.5]] * 2,
            "reward": [0, 1] * 2,
            "task": ["push", "push", "lift", "lift"],
            "terminated": [False, True] * 2,
            "truncated": [False] * 4,
        },
        "",
    )


def test_named_columns_keep_their_dtypes():
    table = pa.table({"x": pa.array([[1.5]], pa.list_(pa.float32())), "y": [{"z": np.int8(1)}]})
    fields = relive.read(table, columns={"obs": "x", "action": "y.z"}).fields
    assert (fields["obs"].dtype, fields["action"].dtype) == (np.float32, np.int8)


@pytest.mark.parametrize("repeats", [1, 3000])
def test_text_is_read_only_where_it_is_named(repeats, tmp_path):
    rows = ["A room,0,1,0,win", "A hall,1,2,1,", "A room,0,3,1,7 apples"] * repeats
    path = saved(tmp_path, "place,action,reward,done,goal", *rows)
    buffer, report = relive.read_with_report(path, columns={"obs": "place", "task": "goal"})
    batch = buffer.get(buffer.ids[-3:])
    assert batch["next_obs"].tolist() == ["A hall", "A hall", "A room"]
    assert batch["task"].tolist() == ["win", "", "7 apples"]
    assert (lengths(buffer)[:2], report.lines()) == ([2, 1], [])
    steps, said = read_steps(path, columns={"obs": "place"})
    assert "goal" not in steps
    assert "Left out 'goal': it holds text" in said
