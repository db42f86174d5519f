"""Steps come back as they were written, and no boundary between them is crossed."""

import warnings

import numpy as np
import pytest

from relive import CutWarning, FieldError, IdError, NotEnoughData, ReplayBuffer
from tests.steps.support import buffer_of_episodes, contents, episode_ids, refused, step, steps


@pytest.mark.parametrize("earlier_steps", [0, 1, 2, 3, 7])
def test_a_truncated_step_keeps_its_own_next_observation(earlier_steps):
    buffer = ReplayBuffer(3)
    for obs in range(earlier_steps):
        buffer.add(**step(obs, end="terminated"))
    ids = [buffer.add(**s) for s in (step(10), step(11, end="truncated"), step(50))]
    batch = buffer.get(ids, gamma=0.5)
    assert batch["next_obs"].tolist() == [11, 12, 51]
    assert batch.discount.tolist() == [0.5, 0.5, 0.5]


@pytest.mark.parametrize(("end", "target"), [("truncated", 10), ("terminated", 1)])
def test_only_a_termination_stops_the_bootstrap(end, target):
    buffer = ReplayBuffer(4)
    buffer.add(**step(0, reward=1, end=end))
    batch = buffer.sample(1, gamma=0.9)
    assert batch["reward"] + batch.discount * 10 == pytest.approx([target])


def test_a_step_with_both_flags_is_terminated():
    buffer = ReplayBuffer(4)
    buffer.add(**step(0) | {"terminated": True, "truncated": True})
    assert buffer.get([0]).discount.tolist() == [0]


def test_done_stands_in_for_terminated():
    buffer = ReplayBuffer(4)
    buffer.extend(reward=[1, 2, 4], done=[False, True, False])
    batch = buffer.get([0, 2], n_step=3, gamma=0.5)
    assert (batch["reward"].tolist(), batch.discount.tolist()) == ([2, 4], [0, 0.5])


def test_one_step_episodes_are_whole_steps():
    buffer = ReplayBuffer(4)
    buffer.add(**step(1, end="terminated"))
    buffer.add(**step(7, end="terminated"))
    batch = buffer.get(buffer.ids)
    assert batch["next_obs"].tolist() == [2, 8]
    assert batch.first.tolist() == batch.last.tolist() == [True, True]


def test_masked_autoreset_filler_is_never_stored():
    buffer = ReplayBuffer(16)
    rows = [([0, 5], [1, 6], True), ([1, 6], [100, 7], False), ([100, 7], [101, 8], False)]
    ids = [
        buffer.add_vector(
            obs=obs, next_obs=next_obs, terminated=[ended, False], mask=np.array([t != 1, True])
        ).tolist()
        for t, (obs, next_obs, ended) in enumerate(rows)
    ]
    batch = buffer.get(buffer.ids)
    assert ids == [[0, 1], [-1, 2], [3, 4]]
    assert batch["obs"].tolist() == [0, 5, 6, 100, 7]
    assert batch["next_obs"].tolist() == [1, 6, 7, 101, 8]
    assert buffer.locate(buffer.ids).episode.tolist() == [0, 1, 1, 3, 1]


@pytest.mark.parametrize("fields", [{"a": 2, "b": 3}, {"b": 3}, {}])
def test_the_first_write_fixes_the_fields(fields):
    buffer = ReplayBuffer(4)
    buffer.add(a=1)
    with refused(buffer, FieldError):
        buffer.add(**fields)
    assert (len(buffer), buffer.get([0])["a"].tolist()) == (1, [1])


def test_an_extend_longer_than_the_ring_keeps_its_last_steps():
    buffer = ReplayBuffer(3)
    assert buffer.extend(**steps(0, 10)).tolist() == list(range(10))
    batch = buffer.get(buffer.ids)
    assert batch.ids.tolist() == batch["obs"].tolist() == [7, 8, 9]
    assert batch["next_obs"].tolist() == [8, 9, 10]


def test_a_nan_observation_does_not_cut():
    buffer = ReplayBuffer(4)
    buffer.add(**step(0, np.nan))
    buffer.add(**step(np.nan, 2))
    assert np.isnan(buffer.get([1])["obs"]).all()
    assert (buffer.shift([0], 1).tolist(), buffer.stats()["cuts"]) == ([1], 0)


def test_equal_values_with_other_bytes_cut():
    buffer = ReplayBuffer(4)
    buffer.add(**step(1, 0.0))
    buffer.add(**step(-0.0, 2))
    batch = buffer.get([0, 1])
    assert np.signbit([batch["next_obs"][0], batch["obs"][1]]).tolist() == [False, True]
    assert buffer.stats()["cuts"] == 1


def test_one_mismatched_pair_among_several_cuts():
    buffer = ReplayBuffer(4)
    buffer.add(obs=0, next_obs=1, state=10, next_state=11)
    buffer.add(obs=1, next_obs=2, state=99, next_state=12)
    batch = buffer.get([0, 1])
    assert batch["next_state"].tolist() == [11, 12]
    assert (batch.first.tolist(), batch.last.tolist()) == ([True, True], [True, False])


def test_a_cut_keeps_its_flags_and_bootstraps():
    buffer = ReplayBuffer(4)
    buffer.add(**step(0, reward=1))
    buffer.add(**step(50, reward=100))
    batch = buffer.get([0], n_step=2, gamma=0.5)
    assert [batch[name][0] for name in ("next_obs", "reward", "truncated")] == [1, 1, False]
    assert (batch.discount[0], episode_ids(buffer)) == (0.5, [[0]])


def test_mixed_streams_warn_once_and_name_the_field():
    buffer = ReplayBuffer(64)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for t in range(3000):
            buffer.add(position=t + 1000 * (t % 2), next_position=t + 1000 * (t % 2) + 2)
    assert [warning.category for warning in caught] == [CutWarning]
    assert "position" in str(caught[0].message)


@pytest.mark.filterwarnings("error")
def test_a_shuffled_data_set_fed_through_extend_does_not_warn():
    buffer = ReplayBuffer(4000)
    buffer.extend(obs=np.arange(0, 6000, 2), next_obs=np.arange(1, 6000, 2))
    buffer.add(obs=5999, next_obs=0)
    assert buffer.stats()["cuts"] == 2999


def test_an_idle_stream_does_not_write_into_the_row_that_replaced_its_step():
    buffer = ReplayBuffer(3)
    buffer.add(stream=1, **step(100))
    buffer.extend(**steps(0, 4))
    before = contents(buffer.get([3, 4]))
    buffer.add(stream=1, **step(101))
    assert contents(buffer.get([3, 4])) == before
    assert buffer.check() == []


def test_memory_does_not_grow_with_ever_new_streams():
    buffer = ReplayBuffer(100)
    sizes = {}
    for t in range(10_000):
        ends = t % 8 == 3  # Every other stream is abandoned with its episode open.
        buffer.add(stream=t // 4, **step(t, end="terminated" if ends else None))
        sizes[t + 1] = buffer.nbytes
    assert sizes[10_000] == sizes[1_000]


def test_a_step_takes_at_most_140_bytes():
    buffer = ReplayBuffer(100_000)
    obs = np.random.default_rng(0).random((1001, 17), np.float32)
    episode = steps(0, 1000, end="truncated") | {"obs": obs[:-1], "next_obs": obs[1:]}
    for _ in range(100):
        buffer.extend(action=np.zeros((1000, 6), np.float32), **episode)
    assert 96 <= buffer.nbytes / len(buffer) <= 140


def test_no_capacity_keeps_everything():
    buffer = ReplayBuffer(None)
    for start in range(0, 30_000, 1000):
        buffer.extend(**steps(start, 1000))
    assert np.array_equal(buffer.get(buffer.ids)["next_obs"], np.arange(1, 30_001))
    assert buffer.locate([29_999]).index.tolist() == [29_999]


def test_a_mapping_stores_fields_named_like_the_options():
    buffer = ReplayBuffer(4)
    fields = {"stream": 7, "streams": 8, "priority": 9, "mask": 10, "ids": 11, "size": 12}
    buffer.add(fields, stream=3)
    batch = buffer.get([0])
    assert {name: value[0] for name, value in batch.items()} == fields
    assert (batch.ids.tolist(), batch.size) == ([0], 1)


def test_update_leaves_the_previous_steps_next_observation():
    buffer = ReplayBuffer(4)
    buffer.extend(**steps(0, 2))
    assert buffer.update([1], obs=9) == 0
    batch = buffer.get([0, 1])
    assert (batch["obs"].tolist(), batch["next_obs"].tolist()) == ([0, 9], [1, 2])
    assert buffer.shift([0], 1).tolist() == [1]


def test_update_skips_padding_and_counts_the_steps_that_left():
    buffer = buffer_of_episodes([6], capacity=4)
    assert buffer.update([[0, -1], [3, 3], [1, 5]], reward=[[9, 9], [7, 8], [9, 6]]) == 2
    assert buffer.get(buffer.ids)["reward"].tolist() == [2, 8, 4, 6]


def test_add_field_fills_the_old_steps_and_those_written_without_it():
    buffer = buffer_of_episodes([2], capacity=4)
    buffer.add_field("latent", np.ones(2, np.float16))
    buffer.add(latent=[2, 3], **step(5))
    buffer.add(**step(6))
    latent = buffer.get(buffer.ids)["latent"]
    assert (latent.tolist(), latent.dtype) == ([[1, 1], [1, 1], [2, 3], [1, 1]], np.float16)


def test_a_removal_leaves_a_gap_until_the_ring_passes():
    buffer = buffer_of_episodes([], open_steps=4)
    buffer.remove([2])
    buffer.add(**step(4))
    assert buffer.ids.tolist() == [1, 3, 4]
    assert buffer.get([1]).last.tolist() == [True]
    assert buffer.get([1])["next_obs"].tolist() == [2]
    with pytest.raises(IdError, match="2"):
        buffer.get([1, 2])


def test_clear_keeps_the_schema_and_the_id_counter():
    buffer = buffer_of_episodes([2], open_steps=1)
    buffer.clear()
    with refused(buffer, NotEnoughData):
        buffer.sample(1)
    with refused(buffer, FieldError):
        buffer.add(other=1)
    assert buffer.add(**step(3)) == 3
    assert buffer.get([3]).first.tolist() == [True]


def test_stats_count_what_is_held():
    buffer = buffer_of_episodes([2, 3], open_steps=2, capacity=8)
    buffer.add(**step(50, reward=7))
    buffer.add(**step(51, reward=8))
    buffer.sample(5)
    assert buffer.stats() == {
        "steps": 8,
        "episodes": 2,
        "steps_in_episodes": 5,
        "open_episodes": 1,
        "cuts": 1,
        "mean_reward": 4.5,
        "mean_return": 10,
        "added": 9,
        "sampled": 5,
    }


def test_the_repr_gives_the_size_and_the_fields():
    text = repr(buffer_of_episodes([7], capacity=23))
    assert all(part in text for part in ("ReplayBuffer", "7", "23", "obs", "reward"))
    assert "ReplayBuffer" in repr(ReplayBuffer(None))


def test_adding_a_step_of_each_environment_at_once_suggests_add_vector():
    buffer = ReplayBuffer(8)
    buffer.add(obs=np.zeros(3))
    with pytest.raises(FieldError, match="add_vector"):
        buffer.add(obs=np.zeros((4, 3)))


@pytest.mark.parametrize("write", ["add", "add_vector"])
def test_the_warning_of_cuts_points_at_the_callers_line(write):
    method = getattr(ReplayBuffer(8), write)
    with pytest.warns(CutWarning) as caught:
        [method(obs=np.zeros(1), next_obs=np.ones(1)) for _ in range(40)]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_flag_of_minus_zero_ends_nothing(dtype):
    buffer = ReplayBuffer(8)
    buffer.extend(x=[0, 1, 2, 3], done=np.array([-0.0, -0.0, -1.0, 0.0], dtype))
    assert episode_ids(buffer) == [[0, 1, 2]]
