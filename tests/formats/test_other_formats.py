"""JSON, RLlib, Parquet, Arrow, NPZ and D4RL, and the real files with their published figures."""

import json
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import relive
from relive.formats import read_with_report
from tests.formats.support import CLEAN, DROPPED, lengths, read_steps, saved
from tests.support import real_data

FRAME = pd.DataFrame(
    {
        "episode": list("aaabb"),
        "obs": [[0.5, 1], [1.5, 2], [2.5, 3], [7.5, 4], [8.5, 5]],
        "action": [0, 1, 0, 2, 1],
        "reward": [1.5, -2, 0, 0.25, 9],
    }
)


def as_stream(path):
    table = pa.Table.from_pandas(FRAME)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


WRITERS = {
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json array": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "json columns": FRAME.to_json,
    "json split": lambda path: FRAME.to_json(path, orient="split"),
    "json wrapped": lambda path: FRAME.to_json(path, orient="table", index=False),
    "json lists": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "parquet": lambda path: FRAME.to_parquet(path, row_group_size=2),
    "feather": FRAME.to_feather,
    "arrow stream": as_stream,
    "csv": FRAME.to_csv,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_what_pandas_writes_is_read(kind, tmp_path):
    WRITERS[kind](tmp_path / "log")
    beside = "Left out 'schema': the steps are in 'data'. " * (kind == "json wrapped")
    found, said = read_steps(tmp_path / "log")
    assert (found, said.replace(beside, ""), beside in said) == (CLEAN, DROPPED, True)


def test_an_arrow_table_with_structs_and_maps_is_read():
    counts = pa.array([[("x", 1)], [("y", 2)]], pa.map_(pa.string(), pa.int8()))
    table = pa.table({"obs": [{"a": 1, "b": None}, {"a": 2, "b": [3, 4]}], "seen": counts})
    steps, _ = read_steps(table)
    assert steps["obs"] == {"a": [1, 2], "b": [[0, 0], [3, 4]]}
    assert steps["seen"] == {"x": [1, 0], "y": [0, 2]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"reward": "much"}', "line 5001: 'reward' holds the text 'much'"),
        ('{"obs": 1}', "line 5001: 'reward' is empty"),
        ("17", "line 5001 is not a JSON object"),
        ('{"reward": 1', "line 5002 is not valid JSON.*from line 5001"),
    ],
)
def test_a_bad_line_of_json_is_named(line, message, tmp_path):
    with pytest.raises(relive.FormatError, match=message):
        relive.read(saved(tmp_path, *['{"reward": 1}'] * 5000, line, '{"reward": 1}'))


def test_json_lines_are_not_held_in_memory(tmp_path):
    line = json.dumps({"obs": 0, "action": 0, "reward": 1, "note": "x" * 20_000})
    read_steps(saved(tmp_path, line))
    path = saved(tmp_path, *[line] * 5000)
    tracemalloc.start()
    steps, _ = read_steps(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(steps["reward"]) == 5000
    assert peak < path.stat().st_size / 3


def batch(ids, obs, dones, **more):
    columns = {"eps_id": ids, "obs": obs, "new_obs": [x + 1 for x in obs], "dones": dones}
    return {"type": "SampleBatch", **columns, "rewards": [1] * len(ids), **more}


def test_rllib_episodes_run_over_lines(tmp_path):
    lines = [batch([9, 4], [0, 10], [0, 0]), batch([9, 4, 4], [1, 11, 12], [1, 0, 1])]
    with pytest.warns(UserWarning, match="order of the file"):
        buffer = relive.read(saved(tmp_path, *map(json.dumps, lines)))
    assert [episode["obs"].tolist() for episode in buffer.episodes] == [[10, 11, 12], [0, 1]]


def test_rllib_agents_have_their_own_episodes(tmp_path):
    policies = {
        f"p{i}": batch([7, 7], [0, 1], [0, 1], agent_index=[i, i], t=[0, 1]) for i in (0, 1)
    }
    line = json.dumps({"type": "MultiAgentBatch", "count": 2, "policy_batches": policies})
    assert lengths(relive.read(saved(tmp_path, line))) == [2, 2]


def test_rllibs_pickled_columns_are_refused(tmp_path):
    line = json.dumps({**batch([1], [0], [1]), "obs": "BCJNGGhA"})
    with pytest.raises(relive.FormatError, match=r"line 1: 'obs' is a compressed pickle"):
        relive.read(saved(tmp_path, line))


def test_a_line_can_be_an_episode_with_its_final_observation(tmp_path):
    line = json.dumps({"observations": [0, 1, 2], "actions": [1, 0], "rewards": [1, 2]})
    steps, _ = read_steps(saved(tmp_path, line, line))
    assert (steps["next_obs"], steps["terminated"]) == ([1, 2, 1, 2], [0, 1, 0, 1])


def test_the_format_can_say_that_a_list_of_rewards_is_one_steps(tmp_path):
    path = saved(tmp_path, '{"actions": [0, 1], "rewards": [1, 2]}')
    assert read_steps(path, format="jsonl")[0]["reward"] == [[1, 2]]


def test_npz_leaves_out_pickles_and_arrays_of_another_length(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    arrays = {"obs": np.arange(4), "rewards": np.ones(3), "returns": [3], "seed": 1}
    np.savez(tmp_path / "a.npz", **arrays, infos=np.array([Trap()] * 3))
    steps, said = read_steps(tmp_path / "a.npz")
    assert (steps["obs"], steps["next_obs"]) == ([0, 1, 2], [1, 2, 3])
    assert "'infos': it is a pickle" in said
    assert "'returns': it does not have a row for each step" in said
    assert not (tmp_path / "sprung").exists()


def test_d4rl_never_borrows_the_next_episodes_first_observation(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = np.arange(5)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["observations"], file["rewards"] = np.array([0, 1, 2, 10, 11]), np.arange(5.0)
        file["terminals"], file["timeouts"] = np.arange(5) == 4, np.arange(5) == 2
        file["infos/qpos"], file["metadata/algorithm"] = np.arange(5), "SAC"
        file["linked"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "x")
    steps, said = read_steps(tmp_path / "a.hdf5")
    assert steps == {
        "obs": [0, 1, 10, 11],
        "next_obs": [1, 2, 11, 11],
        "reward": [0, 1, 3, 4],
        "infos": {"qpos": [0, 1, 3, 4]},
        "terminated": [0, 0, 0, 1],
        "truncated": [0, 1, 0, 0],
    }
    assert "'linked': it is a link" in said


@pytest.mark.parametrize(
    "name", ["a.npz", "a.parquet", "a.csv.gz", "a.csv.bz2", "a.csv.zst", "a-v0"]
)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    relive.write(relive.read(FRAME), tmp_path / name)
    path = next(iter(tmp_path.rglob("*.hdf5")), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(relive.FormatError, match=r"damaged or incomplete"):
        relive.read(tmp_path / name)


def test_the_coach_file_gives_its_published_figures():
    buffer, report = read_with_report(real_data("coach/acrobot_dataset.csv"), time_limit=500)
    steps = buffer.get(buffer.ids)
    starts = buffer.get(steps.ids[steps.first], n_step=None, gamma=0.99)
    assert (len(buffer), len(buffer.episodes), steps["reward"].sum()) == (9804, 30, -9787)
    assert (steps["terminated"].sum(), steps["truncated"].sum()) == (17, 13)
    assert starts["reward"].mean() == pytest.approx(-87.617, abs=5e-4)
    assert (steps["action"].dtype, steps["all_action_probabilities"].shape) == (np.int64, (9804, 3))
    assert report.lines() == [
        "Left out 'episode_name': it holds text, which is read only where columns= names it."
    ]


def test_the_rllib_file_tells_its_time_limit_from_a_fall():
    buffer = relive.read(real_data("rllib/cartpole_large.json"), time_limit=200)
    assert sorted(lengths(buffer)) == [137] + [200] * 20
    assert buffer.get(buffer.ids)["terminated"].sum() == 1


def test_the_imitation_file_is_read_without_its_pickle():
    path = real_data("imitation/cartpole_final.npz")
    with pytest.warns(relive.DataWarning, match="'infos': it is a pickle"):
        buffer = relive.read(path)
    assert (len(buffer), len(buffer.episodes)) == (26_964, 57)
    np.testing.assert_equal(buffer.episodes[-1]["next_obs"][-1], np.load(path)["obs"][-1])


def test_an_id_in_text_is_the_same_with_a_point_and_a_zero():
    table = pa.table({"episode": ["7", "7.0", "7"], "obs": [1, 2, 3], "action": [0, 1, 0]})
    assert read_steps(table)[0]["next_obs"] == [2, 3]
