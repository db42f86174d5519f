"""The layouts in which other libraries keep steps."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import relive
from relive.formats.tables import gathering
from tests.formats.support import lengths, read_steps, transitions
from tests.support import real_data

pytestmark = pytest.mark.filterwarnings("ignore::relive.DataWarning")


def hdf5(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


OBS = [0, 1, 2, 7, 8, 9]
D3RLPY = {"observations": OBS, "actions": [1] * 6, "episode_terminals": [0, 0, 1] * 2}
RLDS = {"observation": OBS, "action": [1, 1, 0] * 2, "is_first": [1, 0, 0] * 2}
RLDS |= {"is_last": [0, 0, 1] * 2, "is_terminal": [0, 0, 1, 0, 0, 0]}
ROBOT = {"episode_index": [0, 0, 0, 1, 1, 1], "observation.state": OBS, "action": [1] * 6}


@pytest.mark.parametrize(
    ("table", "expected", "by_row"),
    [
        ({**D3RLPY, "terminals": [0] * 6}, "0>1 1>2X 7>8 8>9X", "0 1 2X 7 8 9X"),
        ({**D3RLPY, "terminals": [0, 1, 1, 0, 0, 0]}, "0>1 1>2 2>2T 7>8 8>9X", "0 1 2T 7 8 9X"),
        (RLDS, "0>1 1>2T 7>8 8>9X", "0 1T 7 8X"),
        ({**ROBOT, "next.done": [0, 1, 1] * 2}, "0>1 1>2 2>2T 7>8 8>9 9>9T", "0 1 2T 7 8 9T"),
        (
            {**ROBOT, "next.done": [0, 0, 1] * 2, "next.truncated": [0, 0, 1, 0, 0, 0]},
            "0>1 1>2X 7>8 8>9 9>9T",
            "0 1 2X 7 8 9T",
        ),
        (
            {**ROBOT, "next.terminated": [0, 0, 1, 0, 0, 0]},
            "0>1 1>2 2>2T 7>8 8>9X",
            "0 1 2T 7 8 9X",
        ),
        ({**ROBOT, "action": [1, 1, None] * 2}, "0>1 1>2T 7>8 8>9T", "0 1T 7 8T"),
        ({**ROBOT, "step": [0, 1, 3, 0, 1, 2]}, "0>1X 7>8 8>9T", "0 1X 2T 7 8 9T"),
    ],
)
def test_flags_mean_what_their_writer_meant(table, expected, by_row, tmp_path):
    pd.DataFrame(table).to_csv(tmp_path / "log.csv")
    for source in (table, tmp_path / "log.csv"):
        for wanted, flag in ((expected, True), (by_row, False)):
            columns = {"obs": "observation.state"} if "observation.state" in table else None
            assert transitions(source, columns=columns, transitions=flag) == wanted


def test_the_pendulum_file_gives_its_published_figures():
    path = real_data("d3rlpy/pendulum.h5")
    buffer = relive.read(path, transitions=False)
    assert lengths(buffer) == [199] * 500
    assert buffer.stats()["mean_return"] == pytest.approx(-180.481, abs=1e-3)
    assert not buffer.get(buffer.ids)["terminated"].any()
    assert lengths(relive.read(path)) == [198] * 500


def test_a_dump_of_d3rlpy_2_has_arrays_for_each_episode(tmp_path):
    arrays = {"columns": ["observations", "actions"], "num_episodes": 11, "version": "2.1"}
    for i in range(11):
        arrays |= {f"observations_{i}": [[10.0 * i], [10.0 * i + 1]], f"actions_{i}": [[0], [0]]}
        arrays |= {f"rewards_{i}": [[i], [0]], f"terminated_{i}": i == 0}
    path = hdf5(tmp_path / "dump.h5", arrays)
    others = " ".join(f"{i}0>{i}1X" for i in range(1, 11))
    assert transitions(path) == f"0>1 1>1T {others}"
    assert read_steps(path, transitions=False)[0]["reward"][::2] == list(range(11))
    with pytest.raises(relive.FormatError, match="it has 11 of its 12 episodes"):
        relive.read(hdf5(path, arrays | {"num_episodes": 12}))


TORCHRL = {
    "observation": [0, 1, 7, 8],
    "action": [1] * 4,
    "done": [False] * 4,
    "terminated": [False] * 4,
    "step_count": [0, 1, 0, 1],
    "next/observation": [1, 2, 8, 9],
    "next/reward": [1, 2, 3, 4],
    "next/done": [False, True, False, True],
    "next/terminated": [False, True, False, False],
    "next/step_count": [1, 2, 1, 2],
}


@pytest.mark.parametrize("form", ["hdf5", "batched", "dots", "underscores", "json"])
def test_torchrl_has_what_follows_a_step_under_next(form, tmp_path):
    source = tmp_path / "log"
    if form in ("hdf5", "batched"):
        shape = (4, 1) if form == "hdf5" else (2, 2, 1)
        hdf5(source, {name: np.reshape(cells, shape) for name, cells in TORCHRL.items()})
    elif form == "json":
        rows = [{"next": {}} for _ in range(4)]
        for name, cells in TORCHRL.items():
            for row, cell in zip(rows, cells, strict=True):
                (row["next"] if "/" in name else row)[name.removeprefix("next/")] = cell
        source.write_text("\n".join(map(json.dumps, rows)))
    else:
        mark = "." if form == "dots" else "_"
        source = {name.replace("/", mark): cells for name, cells in TORCHRL.items()}
    assert transitions(source) == "0>1 1>2T 7>8 8>9X"
    buffer, report = relive.read_with_report(source)
    assert [float(episode["reward"].sum()) for episode in buffer.episodes] == [3, 7]
    assert buffer.get(buffer.ids)["next_step_count"].ravel().tolist() == [1, 2, 1, 2]
    assert "TorchRL" in report.layouts


def test_a_batch_of_torchrls_collector_has_an_id_for_each_step():
    batch = {name: np.reshape(cells, (1, 4, 1)) for name, cells in TORCHRL.items()}
    buffer, report = relive.read_with_report(
        batch | {"collector/traj_ids": np.array([[0, 0, 2, 2]])}
    )
    assert (lengths(buffer), len(report.lines())) == ([2, 2], 1)


@pytest.mark.parametrize("prefix", ["steps/", "steps.", "data/"])
def test_columns_may_be_within_one_group(prefix, tmp_path):
    table = {prefix + name: cells for name, cells in RLDS.items()}
    pd.DataFrame(table).to_csv(tmp_path / "log.csv")
    for source in (table, tmp_path / "log.csv"):
        assert transitions(source) == "0>1 1>2T 7>8 8>9X"
        ends = {"terminated by is_terminal": 1, "truncated by is_last": 1}
        assert relive.read_with_report(source)[1].ends == ends
    columns = {"obs": f"{prefix}observation", "start": f"{prefix}is_first"}
    assert transitions(table, columns=columns) == "0>1 1>2T 7>8 8>9T"


@pytest.mark.parametrize("extents", [{"meta/episode_ends": [2, 6]}, {"traj_lengths": [2, 4]}])
def test_flat_arrays_may_come_with_the_extents_of_episodes(extents):
    table = {"states": OBS, "actions": [1] * 6, **extents}
    assert transitions(table, transitions=False) == "0 1T 2 7 8 9T"
    assert "does not have a row for each step" in read_steps(table | {"episode": [0] * 6})[1]
    assert (
        "does not have a row" in read_steps({"states": OBS[1:], "actions": OBS[1:], **extents})[1]
    )


LISTS = [
    {"seed": 5, "obs": [[0.0], [1], [2]], "action": [1, 1], "reward": [3, 4], "terminated": True},
    {"seed": 6, "obs": [[7.0], [8]], "action": [1], "reward": [5], "terminated": False},
]
NESTED = [
    {
        "seed": seed,
        "steps": pd.DataFrame(RLDS | {"reward": [3, 4, 0, 5, 0, 0]})[rows].to_dict("records"),
    }
    for seed, rows in ((5, slice(3)), (6, slice(3, 5)))
]


@pytest.mark.parametrize("form", ["jsonl", "json", "wrapped", "parquet", "pandas", "arrow"])
@pytest.mark.parametrize("rows", [LISTS, NESTED], ids=["lists", "steps"])
def test_a_row_may_be_a_whole_episode(rows, form, tmp_path):
    source = tmp_path / "log"
    if form == "parquet":
        parquet.write_table(pa.Table.from_pylist(rows), source, row_group_size=1)
    elif form == "wrapped":
        source.write_text(json.dumps({"runs": rows}))
    elif "json" in form:
        source.write_text(json.dumps(rows) if form == "json" else "\n".join(map(json.dumps, rows)))
    else:
        source = pd.DataFrame(rows) if form == "pandas" else pa.Table.from_pylist(rows)
    assert transitions(source) == "0>1 1>2T 7>8X"
    steps, _ = read_steps(source)
    assert (steps["reward"], steps["seed"]) == ([3, 4, 5], [5, 5, 6])


def test_episodes_in_rows_keep_their_dtypes_and_one_ragged_column_is_still_a_fault():
    cells = [np.ones(2, "f4"), np.ones(3, "f4")]
    table = pa.table({"obs": cells, "action": cells})
    assert relive.read(table).fields["obs"].dtype == np.float32
    for source in (table.append_column("reward", [[0, 1]]), table.append_column("step", [[0, 1]])):
        with pytest.raises(relive.FormatError, match="holds a list of 3, not a list of 2"):
            relive.read(source)


@pytest.mark.parametrize("group", ["", "episode", "data/ep_"])
def test_the_groups_of_episodes_have_many_names(group, tmp_path):
    arrays = {f"{group}{i}/obs": [i, i + 1] for i in (10, 2)}
    assert transitions(hdf5(tmp_path / "log.h5", arrays)) == "2>3T 10>11T"


GRID = np.array([[0, 1, 2, 3], [7, 8, 9, 10]], np.float32)[..., None]
ACTED = {"actions": np.ones((2, 3, 1)), "rewards": np.ones((2, 3))}
ENDS = np.array([[0, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"states": GRID, **ACTED}, "0>1 1>2 2>3T 7>8 8>9 9>10T"),
        ({"states": GRID, **ACTED, "lengths": [2, 3]}, "0>1 1>2T 7>8 8>9 9>10T"),
        ({"states": GRID, **ACTED, "mask": [[1, 0, 0], [1, 1, 1]]}, "0>1T 7>8 8>9 9>10T"),
        ({"states": GRID, **ACTED, "terminated": [1, 0]}, "0>1 1>2 2>3T 7>8 8>9 9>10X"),
        ({"states": GRID[:, :3], **ACTED}, "0>1 1>2T 7>8 8>9T"),
        (
            {"states": GRID, "actions": [[1, 1, 0], [1] * 3], "rewards": ENDS, "dones": ENDS},
            "0>1 1>2T 7>8 8>9 9>10T",
        ),
        (
            {
                "obs": GRID[:, :3].swapaxes(0, 1),
                "next_obs": GRID[:, 1:].swapaxes(0, 1),
                "actions": np.ones((3, 2)),
                "dones": ENDS.T,
            },
            "0>1 1>2T 2>3X 7>8 8>9 9>10T",
        ),
    ],
)
def test_arrays_with_an_axis_of_time_are_unfolded(arrays, expected, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    assert transitions(tmp_path / "log.npz") == expected


def test_unfolded_arrays_keep_their_dtypes_and_can_be_read_row_for_row():
    arrays = {"states": GRID, **ACTED}
    fields = relive.read(arrays).fields
    assert (fields["obs"].dtype, fields["action"].dtype) == (np.float32, np.float64)
    assert transitions(arrays, transitions=False) == "0 1 2T 7 8 9T"
    assert len(relive.read(arrays, format="table")) == 2


def test_an_axis_of_agents_is_not_taken_for_time():
    table = {"obs": GRID[:, :3], **ACTED, "done": [0, 1]}
    buffer, report = relive.read_with_report(table)
    assert (len(buffer), buffer.fields["obs"].shape, report.lines()) == (2, (3, 1), [])


def test_robomimic_has_a_group_for_each_episode(tmp_path):
    arrays = {"mask/train": ["demo_2"]}
    for number, dones in ((10, [0, 0, 0]), (2, [1, 0, 1])):
        obs = np.arange(4.0) + number
        demo = {"obs/eef": obs[:3], "next_obs/eef": obs[1:], "actions": np.ones((3, 2))}
        demo |= {"rewards": dones, "dones": dones, "states": np.zeros((3, 5))}
        arrays |= {f"data/demo_{number}/{name}": array for name, array in demo.items()}
    path = hdf5(tmp_path / "low_dim.hdf5", arrays)
    steps, said = read_steps(path)
    assert steps["next_obs"] == {"eef": [3, 4, 5, 11, 12, 13]}
    assert (steps["terminated"], steps["truncated"]) == ([0, 0, 1, 0, 0, 0], [0] * 5 + [1])
    assert "Left out 'mask'" in said
    assert "An end flag comes before its episode's last row" in said
    for columns in ({"obs": "obs.eef"}, {"obs": "obs.eef", "next_obs": "next_obs/eef"}):
        assert transitions(path, columns=columns) == "2>3 3>4 4>5T 10>11 11>12 12>13X"


@pytest.mark.parametrize("following", ["next_obs", "next/obs"])
def test_a_part_that_leaves_obs_leaves_next_obs_too(following):
    table = {"obs/x": [0], "obs/goal": [5], f"{following}/x": [1], f"{following}/goal": [6]}
    table |= {"done": [1]}
    steps, _ = read_steps(table, columns={"goal": "obs.goal"})
    assert (steps["obs"], steps["next_obs"]) == ({"x": [0]}, {"x": [1]})
    assert (steps["goal"], steps["next_goal"]) == ([5], [6])
    steps, _ = read_steps(table, columns={"obs.goal": None})
    assert (steps["obs"], steps["next_obs"]) == ({"x": [0]}, {"x": [1]})


def test_a_group_may_have_one_more_observation_than_steps(tmp_path):
    demo = {"obs": [0, 1, 2], "actions": [1, 1], "terminated": [0, 1], "env_states/x": [0, 0, 0]}
    arrays = {f"traj_{i}/{name}": array for i in range(2) for name, array in demo.items()}
    path = hdf5(tmp_path / "trajectory.h5", arrays)
    assert transitions(path) == "0>1 1>2T 0>1 1>2T"
    assert transitions(path, transitions=False) == "0 1T 0 1T"


@pytest.mark.parametrize("room", [1, 1 << 26])
def test_aloha_has_a_file_for_each_episode(room, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_BYTES_OF_EPISODES", room)
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (0, 0, 250)).save(file, "JPEG")  # OpenCV's red.
    frames = np.tile(np.frombuffer(file.getvalue() + bytes(9), np.uint8), (3, 1))
    for i in range(2):
        qpos = np.arange(6.0).reshape(3, 2) + 10 * i
        arrays = {"action": qpos, "observations/qpos": qpos, "observations/images/top": frames}
        hdf5(tmp_path / "set" / f"episode_{i}.hdf5", arrays | {"compress_len": [[1, 2, 3]]})
    assert lengths(relive.read(tmp_path / "set")) == [2, 2]
    buffer = relive.read(tmp_path / "set", transitions=False, path=tmp_path / "mapped")
    batch = buffer.get(buffer.ids)
    assert (lengths(buffer), "next_obs" in batch) == ([3, 3], False)
    assert batch["action"][:, 0].tolist() == [0, 2, 4, 10, 12, 14]
    np.testing.assert_allclose(batch["obs"]["images"]["top"][5, 4, 4], [250, 0, 0], atol=3)


def test_files_that_are_named_as_episodes_are_episodes(tmp_path):
    for i in range(2):
        np.savez(tmp_path / f"episode_{i}.npz", obs=np.arange(3) + 7 * i, action=np.ones(3))
    assert transitions(tmp_path) == "0>1 1>2T 7>8 8>9T"


def test_a_minari_episode_may_lack_its_final_observation(tmp_path):
    arrays = {}
    for i, (count, ends) in enumerate([(3, "X"), (2, "X"), (2, "T")]):
        episode = {"observations": np.arange(count) + 10 * i, "actions": [0, 0], "rewards": [1, 1]}
        episode |= {"terminations": [0, ends == "T"], "truncations": [0, ends == "X"], "odd": [1]}
        arrays |= {f"episode_{i}/{name}": array for name, array in episode.items()}
    path = hdf5(tmp_path / "main_data.hdf5", arrays)
    assert transitions(path) == "0>1 1>2X 10>11X 20>21 21>21T"
    assert transitions(path, transitions=False) == "0 1X 10 11X 20 21T"
    said = read_steps(path)[1]
    assert "last steps without a next observation: 1" in said
    assert "Left out 'odd'" in said


def test_rllibs_parquet_is_read_if_it_is_plain_and_else_refused_by_name(tmp_path):
    path = tmp_path / "run.parquet"
    plain = {"eps_id": ["a"], "agent_id": [None], "obs": [[0.0]], "new_obs": [[1.0]]}
    plain |= {"actions": [0], "rewards": [1.0], "terminateds": [True], "truncateds": [False]}
    parquet.write_table(pa.table(plain), path)
    assert transitions(path) == "0>1T"
    for packed in ({"item": [b"\x81\xa3id_\xa1a"]}, plain | {"obs": ["BCJNGGhA"]}):
        parquet.write_table(pa.table(packed), path)
        with pytest.raises(relive.FormatError, match=r"RLlib.*output_write_episodes=False"):
            relive.read(path)
