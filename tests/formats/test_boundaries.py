"""Which rows are steps, where episodes end, and which columns make each field."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relive
from relive.formats import read_with_report
from tests.formats.support import lengths, read_steps, saved, transitions

OBS = {"obs": [0, 1, 2, 3, 4]}
IDS = {"episode": [7, 7, 7, 3, 3], **OBS}
FINAL = {**OBS, "action": [1, 1, None, 1, None]}


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (IDS, {}, "0>1 1>2T 3>4T"),
        (IDS, {"time_limit": 2}, "0>1 1>2X 3>4T"),
        (IDS, {"episodic": False}, "0>1 1>2X 3>4X"),
        ({**OBS, "episode_starts": [1, 0, 0, 1, 0]}, {}, "0>1 1>2T 3>4T"),
        ({**IDS, "done": [0, 0, 1, 0, 0]}, {}, "0>1 1>2 2>2T 3>4X"),
        ({**IDS, "done": [0, 0, 1, 0, 1]}, {"time_limit": 3}, "0>1 1>2X 3>4 4>4T"),
        ({**IDS, "done": [0, 0, 1, 0, 1], "timeout": [0, 0, 1, 0, 0]}, {}, "0>1 1>2X 3>4 4>4T"),
        ({**OBS, "terminals": [0, 1, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0]}, {}, "0>1 1>1T 2>3X"),
        ({**OBS, "terminals": [0] * 5}, {"time_limit": 3}, "0>1 1>2X 3>4X"),
        ({**OBS, "done": [0, 1, 0, 0, 1], "action": [1, 1, None, 1, None]}, {}, "0>1 1>2T 3>4T"),
        ({**OBS, "done": [0] * 5, "t": [0, 1, 2, 0, 1]}, {}, "0>1 1>2X 3>4X"),
        ({**OBS, "done": [0] * 5, "env_id": [0, 1, 0, 1, 0]}, {}, "0>2 2>4X 1>3X"),
        ({**OBS, "episode": [0] * 5, "step": [0, 1, 2, 4, 5]}, {}, "0>1 1>2X 3>4T"),
        ({**OBS, "episode": [0] * 5, "step": [3, 10, 12, 40, 45]}, {}, "0>1 1>2 2>3 3>4T"),
        ({**OBS, "terminated": [0] * 5, "done": [0, 0, 1, 0, 0]}, {}, "0>1 1>2X 3>4X"),
        ({**FINAL, "done": [0, 0, 1, 0, 1]}, {"time_limit": 3}, "0>1 1>2T 3>4T"),
        ({**FINAL, "done": [0, 0, 1, 0, 1]}, {"time_limit": 2}, "0>1 1>2X 3>4T"),
        (
            {**FINAL, "terminated": [0, 0, 1, 0, 0], "done": [0, 0, 1, 0, 1]},
            {"time_limit": 2},
            "0>1 1>2T 3>4X",
        ),
        (
            {**FINAL, "terminated": [0, 1, 0, 1, 0], "timeout": [0, 1, 0, 0, 0]},
            {},
            "0>1 1>2TX 3>4T",
        ),
        ({**IDS, "next_obs": [1, 2, 3, 4, 5]}, {}, "0>1 1>2 2>3T 3>4 4>5T"),
        (
            {**OBS, "next_obs": [1, None, 3, 4, 5], "done": [0, 1, 0, 0, 0]},
            {},
            "0>1 1>1T 2>3 3>4 4>5X",
        ),
    ],
)
def test_no_transition_is_invented(table, options, expected):
    assert transitions(table, **options) == expected


@given(
    episodes=st.lists(st.tuples(st.integers(1, 4), st.sampled_from("TX-")), min_size=1, max_size=6),
    random=st.randoms(use_true_random=False),
)
def test_shuffled_rows_give_what_a_plain_loop_over_episodes_does(episodes, random):
    rows, expected = [], []
    for number, (count, end) in enumerate([*episodes, (2, "X")], 8):
        states = [10 * number + step for step in range(count)]
        for step, state in enumerate(states):
            ending = end if step == count - 1 else "-"
            rows.append((f"run-{number}", step, state, ending == "T", ending == "X"))
        moves = [f"{state}>{state + 1}" for state in states[:-1]]
        if end == "T":
            expected += [*moves, f"{states[-1]}>{states[-1]}T"]
        elif moves:
            expected += [*moves[:-1], f"{moves[-1]}X"]
    random.shuffle(rows)
    frame = pd.DataFrame(rows, columns=["episode", "step", "obs", "terminated", "truncated"])
    assert sorted(transitions(frame).split()) == sorted(expected)


def test_episodes_of_one_row_and_gaps_are_reported():
    _, said = read_steps({"episode": [0, 1, 1, 1, 1], "step": [0, 0, 1, 2, 4], **OBS})
    assert "Left out episodes of one row: 2." in said
    assert "Steps are absent in 1 places, first after The dict, row 3." in said


def test_a_bandit_log_is_read_row_for_row_and_can_be_split():
    log = {"context": [[1, 2], [3, 4]] * 2, "item": [5, 6, 7, 8], "click": [0, 1, 0, 0]}
    buffer = relive.read(log, columns={"action": "item", "reward": "click"})
    batch = buffer.get(buffer.ids, n_step=3)
    assert (batch["action"].tolist(), batch["reward"].tolist()) == ([5, 6, 7, 8], [0, 1, 0, 0])
    assert "next_obs" not in batch
    assert [len(half) for half in buffer.split(0.5)] == [2, 2]


def test_a_continuing_log_stays_one_stream():
    buffer = relive.read({"reward": [1, 2, 4]}, episodic=False)
    assert buffer.get([0], n_step=3, gamma=1)["reward"] == [7]


def test_a_continuing_log_is_cut_at_the_end_of_each_file(tmp_path):
    saved(tmp_path, "action,reward", "0,1", "0,2", name="1.csv")
    saved(tmp_path, "action,reward", "0,4", name="2.csv")
    buffer = relive.read(tmp_path, episodic=False)
    assert buffer.get([0], n_step=3, gamma=1)["reward"] == [3]


def test_transitions_without_ids_are_cut_where_they_do_not_join():
    buffer = relive.read({"obs": [0, 1, 5], "next_obs": [1, 2, 6]})
    assert (lengths(buffer), len(buffer)) == ([2], 3)


def test_numbered_columns_go_by_their_numbers():
    table = {f"state_{i}": [i] for i in sorted(range(12), key=str)}
    assert read_steps(table)[0]["obs"] == [list(range(12))]
    assert read_steps(table, columns={"obs": "STATE_1*"})[0]["obs"] == [[1, 10, 11]]


def test_next_columns_follow_the_order_of_the_observation():
    table = {"x": [1], "v": [2], "next_v": [4], "next_x": [3], "debug": [0], "p": [0.5]}
    steps, _ = read_steps(table, columns={"obs": ["x", "v"], "debug": None, "action_prob": "p"})
    assert steps == {"obs": [[1, 2]], "next_obs": [[3, 4]], "action_prob": [0.5]}


def test_dates_can_order_the_steps():
    times = ["2024-01-01T10:00:07", "2024-01-01T09:00:00", "2024-01-01T11:30:00"]
    table = {"user": ["u"] * 3, "at": times, "obs": [1, 0, 2]}
    columns = {"episode": "user", "step": "at"}
    assert transitions(table, columns=columns) == "0>1 1>2T"
    frame = pd.DataFrame({**table, "at": pd.to_datetime(times, utc=True)})
    assert transitions(frame, columns=columns) == "0>1 1>2T"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"x": [1]}, {}, "no column with a usual name.*Its columns are 'x'"),
        ({"x": [1]}, {"columns": {"obs": "y*"}}, r"'y\*' for 'obs', but no column.*are 'x'"),
        ({"obs": [1, 2], "done": [0, 2]}, {}, "row 1: 'done' is 2, but a flag is"),
        ({"obs": [1, 2], "episode": [0, 1]}, {}, "every episode has one row"),
        ({"obs": [1, 2, 3, 4], "reward": [0, 1]}, {}, "'obs' has 4 rows, and not 2"),
        ({"obs": [1]}, {"time_limit": 0}, "time_limit must be"),
        ({"obs": [1]}, {"columns": ["obs"]}, "columns must be like"),
        ({"obs": [1]}, {"capacty": 3}, "no option 'capacty'"),
        ({"obs": [1]}, {"transform": lambda fields: 3}, "transform must return"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises(relive.ReliveError, match=message):
        relive.read(table, **options)


def test_logs_that_reuse_ids_stay_apart_and_shards_join(tmp_path):
    saved(tmp_path, "episode,step,obs", "0,0,0", "0,1,1", name="logs/9.csv")
    saved(tmp_path, "episode,step,obs", "0,0,5", "0,1,6", name="logs/10.csv")
    assert transitions(tmp_path / "logs") == "0>1T 5>6T"
    saved(tmp_path, "episode,step,obs", "0,2,5", "0,3,6", name="logs/10.csv")
    assert transitions(tmp_path / "logs" / "*.csv") == "0>1 1>5 5>6T"


def test_transform_sees_each_episode_and_cannot_join_them():
    def doubled(episode):
        return {"x": 2 * episode["obs"]} if episode["obs"][0] != 2 else None

    table = {"episode": [0, 0, 1, 2], "obs": [0, 1, 2, 3], "next_obs": [1, 2, 3, 4]}
    buffer, report = read_with_report(table, transform=doubled)
    assert [episode["x"].tolist() for episode in buffer.episodes] == [[0, 2], [6]]
    assert report.lines() == ["Left out episodes for which transform gave None: 1."]


def test_transform_may_give_tensors_of_a_format_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    embedded = torch.tensor([0.5, 2.0], dtype=torch.bfloat16, requires_grad=True)
    table = {"episode": [0, 0], "obs": [0, 1], "next_obs": [1, 2]}
    buffer, _ = read_with_report(table, transform=lambda episode: {"x": embedded})
    assert buffer.episodes[0]["x"].tolist() == [0.5, 2]


def test_a_data_frame_keeps_its_dtypes_and_its_index_names_the_episodes():
    frame = pd.DataFrame(
        {
            "episode": pd.Categorical(["a", "a", "a"]),
            "obs": list(np.arange(12, dtype=np.uint8).reshape(3, 2, 2)),
            "action": [1, 0, np.nan],
            "reward": pd.array([1, 2, None], "Int64"),
        }
    ).set_index("episode")
    batch = relive.read(frame).get([0, 1])
    assert (batch["obs"].dtype, batch["action"].dtype) == (np.uint8, np.int64)
    assert batch["next_obs"][1].tolist() == [[8, 9], [10, 11]]


def test_mixed_episodes_whose_ids_were_not_found_are_refused(tmp_path):
    rows = [f"{user},{t},{10 * user + t},0,1,{int(t == 2)}" for t in range(3) for user in (1, 2)]
    path = saved(tmp_path, "user,t,obs,action,reward,done", *rows)
    with pytest.raises(relive.FormatError, match=r"line 5: step 1 follows step 1.*episode"):
        read_steps(path)
    assert read_steps(path, columns={"episode": "user"})[0]["next_obs"] == [11, 12, 12, 21, 22, 22]


def test_mixed_episodes_without_step_numbers_are_reported(tmp_path):
    path = saved(tmp_path, "episode,obs,action", "a,1,0", "b,5,0", "a,2,0", "b,6,0")
    found, said = read_steps(path)
    assert found["next_obs"] == [2, 6]
    assert "keeps the order of the file" in said


@pytest.mark.parametrize(
    ("first", "second", "next_obs"),
    [("0011", "1122", [1, 3, 4, 5, 7]), ("0011", "0011", [1, 3, 5, 7]), ("00", "00", [1, 3])],
)
def test_shards_without_step_numbers_may_split_an_episode(first, second, next_obs, tmp_path):
    rows = [f"{episode},{obs},0" for obs, episode in enumerate(first + second)]
    saved(tmp_path, "episode,obs,action", *rows[: len(first)], name="1.csv")
    saved(tmp_path, "episode,obs,action", *rows[len(first) :], name="2.csv")
    assert read_steps(tmp_path)[0]["next_obs"] == next_obs


def test_shards_may_differ_in_case_in_extra_columns_and_in_how_ids_are_written(tmp_path):
    saved(tmp_path, "episode,step,obs,action", "7,0,1,0", "7,1,2,0", name="1.csv")
    saved(tmp_path, "Episode,Step,Obs,Action,lives", "7.0,2,3,0,9", "7.0,3,4,0,9", name="2.csv")
    found, said = read_steps(tmp_path)
    assert (found["next_obs"], found["terminated"]) == ([2, 3, 4], [False, False, True])
    assert found["lives"][2] == 9
    assert "Empty cells of 'lives'" in said


def test_a_last_row_with_nan_for_its_action_is_a_final_observation(tmp_path):
    path = saved(tmp_path, "obs,action,reward,done", "1,0,1,0", "2,1,1,0", "3,nan,nan,1")
    found, said = read_steps(path)
    assert (found["next_obs"], found["terminated"], said) == ([2, 3], [False, True], "")
    assert list(map(type, found["action"])) == [int, int]


def test_a_reward_that_is_nan_is_reported(tmp_path):
    path = saved(tmp_path, "obs,action,reward", "1,0,1", "2,1,nan")
    assert f"'reward' is NaN in 1 steps, first at {path}, line 3" in read_steps(path)[1]


def test_a_large_shuffled_table_keeps_every_row_in_its_place():
    index = np.random.default_rng(0).permutation(50_000)
    table = {"episode": index // 100, "step": index % 100, "obs_0": index, "obs_1": -index}
    buffer = relive.read(table)
    found, expected = buffer.get(buffer.ids), np.arange(50_000).reshape(-1, 100, 1) * [1, -1]
    np.testing.assert_array_equal(found["obs"], expected[:, :-1].reshape(-1, 2))
    np.testing.assert_array_equal(found["next_obs"], expected[:, 1:].reshape(-1, 2))
