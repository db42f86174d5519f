"""Snapshots and mapped folders of earlier versions read back exactly, and take more writes."""

import numpy as np
import pytest

import relive
from tests.compatibility.write_fixtures import observation, step

IDS = [2, 3, 4, 5, 6, 7, 9, 10, 11]
TIMES = [2, 10, 11, 20, 21, 30, 32, 40, 41]
OPENERS = {"snapshot": relive.load, "mapped": relive.ReplayBuffer.open}


@pytest.fixture(params=OPENERS)
def kind(request):
    return request.param


@pytest.fixture
def buffer(old, kind):
    return OPENERS[kind](old / kind)


def assert_observations(batch, times):
    for name, offset in (("obs", 0), ("next_obs", 1)):
        for part in ("position", "screen", "depth", "map"):
            expected = np.stack([observation(t + offset)[part] for t in times])
            np.testing.assert_array_equal(batch[name][part], expected, strict=True)


def test_the_values_are_those_written(buffer):
    assert buffer.ids.tolist() == IDS
    batch = buffer.get(IDS)
    assert batch["reward"].tolist() == TIMES
    assert batch["action"][0].tolist() == [2, 1, 2, 2, 0, 0, 2, 1, 2]
    assert batch["action"][1].tolist() == [0.5, 2.5, 2.75, 5, 5.25, 7.5, 8, 10, 10.25]
    assert batch["obs"]["position"][4].tolist() == [21, -10.5]
    assert batch["next_obs"]["screen"][4, :, 7, 2:5].tolist() == [[2, 3, 4], [2, 123, 4], [2, 3, 4]]
    assert_observations(batch, TIMES)
    assert buffer.check() == []


def test_the_boundaries_are_where_they_were(buffer):
    batch = buffer.get(IDS)
    assert batch.ids[batch["terminated"]].tolist() == [2, 9]
    assert batch.ids[batch["truncated"]].tolist() == [4]
    assert batch.ids[batch.first].tolist() == [3, 5, 7, 9, 10]
    assert batch.ids[batch.last].tolist() == [2, 4, 6, 7, 9]
    assert tuple(buffer.locate(2)) == (0, 2, 0)
    assert sorted(episode.ids.tolist() for episode in buffer.episodes) == [[3, 4], [5, 6], [7], [9]]

    returns = buffer.get(IDS, n_step=3, gamma=0.5)
    assert returns["reward"].tolist() == [2, 15.5, 11, 30.5, 21, 30, 32, 60.5, 41]
    assert returns.discount.tolist() == [0, 0.25, 0.5, 0.25, 0.5, 0.5, 0, 0.25, 0.5]


def test_the_settings_and_counters_are_kept(buffer):
    assert buffer.capacity == 10
    assert buffer.metadata == {"updates": 7, "run": {"name": "café"}}
    assert buffer.fields["obs.screen"] == relive.Field((3, 16, 16), np.dtype("uint8"), 0, True)
    stats = buffer.stats()
    assert [stats[name] for name in ("added", "sampled", "cuts", "open_episodes")] == [12, 5, 2, 1]


def test_the_priorities_decide_the_draws(buffer):
    assert (buffer.sampler.alpha, buffer.sampler.beta, buffer.sampler.eps) == (0.5, 0.25, 0)
    assert buffer.priorities(IDS).tolist() == [3, 64, 0, 6, 7, 8, 10, 11, 12]
    drawn = buffer.sample(1000, fields=["reward"]).ids
    assert set(drawn.tolist()) == set(IDS) - {4}
    assert np.mean(drawn == 3) == pytest.approx(0.29, abs=0.005)


def test_it_takes_more_writes_and_opens_again(old, kind, buffer):
    assert [buffer.add(step(t)) for t in range(50, 55)] == [12, 13, 14, 15, 16]
    buffer.update([9], reward=-1.0)
    buffer.remove([10])
    if kind == "snapshot":
        buffer.save(old / kind)

    again = OPENERS[kind](old / kind)
    batch = again.get(again.ids)
    assert batch.ids.tolist() == [7, 9, 11, 12, 13, 14, 15, 16]
    assert batch["reward"].tolist() == [30, -1, 41, 50, 51, 52, 53, 54]
    assert_observations(batch, [30, 32, 41, 50, 51, 52, 53, 54])
    assert again.priorities([11, 12]).tolist() == [12, 64]
    assert again.check() == []


def test_a_snapshot_goes_on_with_its_open_episode(old):
    buffer = relive.load(old / "snapshot")
    buffer.add(step(42, terminated=True))
    assert buffer.episodes[-1]["reward"].tolist() == [40, 41, 42]


def test_a_snapshot_keeps_an_added_field_and_its_default(old):
    buffer = relive.load(old / "snapshot")
    assert buffer.get([4, 5, buffer.add(step(42))])["cost"].tolist() == [1.5, 2.5, 1.5]


def test_a_snapshot_keeps_its_random_state(old):
    buffers = [relive.load(old / "snapshot") for _ in range(2)]
    first, second = ([buffer.sample(1).ids[0] for _ in range(20)] for buffer in buffers)
    assert first == second


@pytest.mark.parametrize(
    ("name", "steps", "distinct", "windows"),
    [
        ("snapshot", [3, 6, 7, 2, 3, 10, 11, 9], [6, 10, 3, 2], [10, 3, 5]),
        ("uniform-snapshot", [41, 11, 48, 15, 14, 23, 46, 16], [38, 28, 49, 35], [45, 21, 47]),
    ],
)
def test_a_seeded_snapshot_gives_the_batches_that_its_writer_would_have(
    old, name, steps, distinct, windows
):
    buffer = relive.load(old / name)
    assert buffer.sample(8, n_step=3).ids.tolist() == steps
    assert buffer.sample(4, replace=False).ids.tolist() == distinct
    assert buffer.sample_sequences(3, 2).ids[:, 0].tolist() == windows


@pytest.mark.parametrize("read_only", [False, True])
def test_a_folder_whose_writer_was_killed_in_mid_write_has_only_whole_steps(old, read_only):
    _, dirty, head = np.fromfile(old / "killed" / "state.relive", np.int64, 3).tolist()
    assert dirty
    buffer = relive.ReplayBuffer.open(old / "killed", read_only=read_only)
    times = buffer.ids.tolist()
    assert times in (list(range(head - 10, head)), list(range(head - 11, head - 1)))
    batch = buffer.get(times)
    assert batch["reward"].tolist() == times
    assert batch["terminated"].tolist() == [t % 4 == 3 for t in times]
    assert_observations(batch, times)
    assert buffer.check() == []
    if not read_only:
        assert buffer.add(step(0)) == times[-1] + 1


@pytest.mark.parametrize("suffix", ["parquet", "csv", "tsv", "npz"])
def test_an_exact_export_reads_back(old, suffix):
    with pytest.warns(relive.DataWarning, match="first steps had been evicted"):
        buffer = relive.read(old / "exports" / f"steps.{suffix}")
    batch = buffer.get(buffer.ids)
    assert batch["reward"].tolist() == TIMES
    assert batch["action"][0].tolist() == [2, 1, 2, 2, 0, 0, 2, 1, 2]
    assert_observations(batch, TIMES)
    assert batch["reward"][batch["terminated"]].tolist() == [2, 32]
    assert batch["reward"][batch.last].tolist() == [2, 11, 21, 30, 32]
    assert buffer.metadata == {"updates": 7, "run": {"name": "café"}}
    assert buffer.fields["obs.screen"] == relive.Field((3, 16, 16), np.dtype("uint8"), 0, True)
