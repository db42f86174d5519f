"""Data sets that Minari writes are read as it reads them, and it loads those that relive writes."""

import json
import shutil

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import relive
from relive import _trees as trees
from relive.formats import read_with_report
from relive.formats.tables.columns import take
from tests.formats.support import lengths, listed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPACES = {
    "box": spaces.Box(-1, 1, (2, 3)),
    "image": spaces.Box(0, 255, (32, 32, 3), np.uint8),
    "nested": spaces.Dict(
        goal=spaces.Box(-1, 1, (1,)),
        parts=spaces.Tuple(
            [spaces.Discrete(3), spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(2)]
        ),
    ),
}


@pytest.fixture(autouse=True)
def _data_sets_live_here(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def samples(space, count):
    if isinstance(space, spaces.Dict):
        return {key: samples(part, count) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(samples(part, count) for part in space)
    values = [space.sample() for _ in range(count)]
    return values if isinstance(space, spaces.Text) else np.stack(values)


def create(space, episodes=(3, 1), **options):
    space.seed(0)
    buffers = [
        EpisodeBuffer(
            observations=samples(space, count + 1),
            actions=np.arange(count) % 2,
            rewards=list(np.arange(count) + 0.5),
            terminations=[False] * (count - 1) + [number == 0],
            truncations=[False] * (count - 1) + [number == 1],
            infos={"goal": np.arange(2.0 * count + 2).reshape(-1, 2)},
        )
        for number, count in enumerate(episodes)
    ]
    return minari.create_dataset_from_buffers(
        "made-v0", buffers, observation_space=space, action_space=spaces.Discrete(2), **options
    )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(("space", "jpeg"), [*((name, False) for name in SPACES), ("image", True)])
def test_a_data_set_is_read_as_minari_reads_it(space, jpeg, data_format, tmp_path):
    dataset = create(SPACES[space], data_format=data_format, jpeg_encoding=jpeg)
    buffer = relive.read(tmp_path / "made-v0")
    for ours, theirs in zip(buffer.episodes, dataset.iterate_episodes(), strict=True):
        assert listed(ours) == listed(
            {
                "obs": take(theirs.observations, slice(-1)),
                "next_obs": take(theirs.observations, slice(1, None)),
                "action": theirs.actions,
                "reward": theirs.rewards,
                "terminated": theirs.terminations,
                "truncated": theirs.truncations,
                "infos": {"goal": theirs.infos["goal"][1:]},
            }
        )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_text_is_left_out_and_episodes_keep_their_order(data_format, tmp_path):
    space = spaces.Dict(mission=spaces.Text(5), x=spaces.Discrete(4))
    create(space, range(1, 13), data_format=data_format)
    buffer, report = read_with_report(tmp_path)
    assert lengths(buffer) == list(range(1, 13))
    assert "Left out 'obs.mission': it holds text." in report.lines()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_columns_reach_into_a_data_set_and_name_its_text(data_format, tmp_path):
    space = spaces.Dict(mission=spaces.Text(5, min_length=5), x=spaces.Discrete(4))
    theirs = create(space, data_format=data_format)[0].observations
    columns = {"obs": "observations.x", "task": "observations.mission"}
    ours = relive.read(tmp_path / "made-v0", columns=columns).episodes[0]
    assert listed(ours["next_obs"]) == listed(theirs["x"][1:])
    assert listed(ours["task"]) == theirs["mission"][:-1]


def test_text_and_jpeg_frames_are_written_and_read_back(tmp_path):
    buffer = relive.ReplayBuffer(4, fields={"obs.image": relive.Field(compress="jpeg")})
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    obs = {"image": images, "room": np.array(["hall", "7", "café"], object)}
    fields = {"obs": take(obs, slice(2)), "next_obs": take(obs, slice(1, 3)), "task": ["go", ""]}
    buffer.extend(**fields, action=[0, 1], reward=[0, 1], done=[0, 1])
    relive.write(buffer, tmp_path / "ours-v0")
    dataset = minari.load_dataset("ours-v0")
    assert dataset[0].observations["room"] == ["hall", "7", "café"]
    assert dataset.observation_space["room"].contains("café")
    back = relive.read(tmp_path / "ours-v0").episodes[0]
    assert listed(back["next_obs"]) == listed(buffer.episodes[0]["next_obs"])
    assert listed(back["infos"]) == {"task": ["go", ""]}
    buffer.update([0], task="a\0b")
    with pytest.raises(relive.ArgumentError, match="Minari cannot hold 'task'"):
        relive.write(buffer, tmp_path / "ours-v0")


def test_the_environment_that_a_file_names_is_not_built(tmp_path):
    create(SPACES["box"])
    path = tmp_path / "made-v0" / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["observation_space"], metadata["action_space"]
    path.write_text(json.dumps({**metadata, "env_spec": '{"entry_point": "absent:Env"}'}))
    assert lengths(relive.read(path.with_name("main_data.hdf5"))) == [3, 1]


def test_an_absent_episode_is_noticed(tmp_path):
    create(SPACES["box"], data_format="arrow")
    shutil.rmtree(tmp_path / "made-v0" / "data" / "1")
    with pytest.raises(relive.FormatError, match="has 1 of its 2 episodes"):
        relive.read(tmp_path / "made-v0")


@pytest.mark.parametrize("space", [*SPACES.values(), spaces.Box(0, 1, (2,), bool)], ids=str)
def test_minari_loads_what_relive_writes(space, tmp_path):
    obs = samples(space, 6)
    buffer = relive.ReplayBuffer(10)
    for rows in (np.arange(2), np.arange(2, 4), np.arange(4, 5)):
        fields = {"obs": take(obs, rows), "next_obs": take(obs, rows + 1)}
        buffer.extend(**fields, action=rows % 3, reward=rows, done=rows == 1, cost=rows / 2)
        if rows[0] == 2:
            buffer.end_episode()
    for _ in range(2):
        with pytest.warns(relive.DataWarning, match="had not ended"):
            relive.write(buffer, tmp_path / "ours-v0")
    dataset = minari.load_dataset("ours-v0")
    first, cut, unfinished = dataset.iterate_episodes()
    assert (dataset.total_steps, dataset.action_space) == (5, spaces.Discrete(3))
    assert dataset.observation_space.contains(trees.tree_map(lambda x: x[0], cut.observations))
    assert listed(cut.observations) == listed(take(obs, np.arange(2, 5)))
    assert (listed(first.terminations), listed(first.truncations)) == ([0, 1], [0, 0])
    assert (listed(cut.truncations), listed(unfinished.truncations)) == ([0, 1], [1])
    assert listed(cut.infos) == {"cost": [0, 1, 1.5]}
    back = relive.read(tmp_path / "ours-v0")
    assert listed(back.get(back.ids)["next_obs"]) == listed(buffer.get(buffer.ids)["next_obs"])


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    buffer = relive.ReplayBuffer(4)
    buffer.add(obs=0, action=0, reward=0, next_obs=1)
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(relive.ArgumentError, match="something other than a Minari data set"):
        relive.write(buffer, tmp_path, "minari")
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_a_step_that_is_done_and_truncated_is_not_written_as_terminated(tmp_path):
    buffer, obs = relive.ReplayBuffer(4), np.arange(2.0)
    buffer.extend(obs=obs, next_obs=obs, action=obs, reward=obs, done=[1, 1], truncated=[1, 0])
    relive.write(buffer, tmp_path / "walk-v0")
    assert relive.read(tmp_path / "walk-v0").get([0, 1])["terminated"].tolist() == [False, True]
