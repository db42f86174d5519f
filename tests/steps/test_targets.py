"""Ordinary ways of writing steps give the right target, or say why they cannot."""

import warnings

import numpy as np
import pytest

from relive import ArgumentError, DataWarning, FieldError, Prioritized, ReplayBuffer, RolloutBuffer
from tests.steps.support import plain, refused

DONE, TRUNCATED = [True, True, False, False], [True, False, True, False]


@pytest.mark.parametrize("dtype", [bool, np.float32, np.uint8])
@pytest.mark.parametrize("write", ["extend", "add_vector"])
def test_done_bootstraps_where_the_step_is_also_truncated(write, dtype):
    buffer = ReplayBuffer(9)
    ids = getattr(buffer, write)(done=np.array(DONE, dtype), truncated=TRUNCATED, reward=[1] * 4)
    batch = buffer.get(ids, n_step=3, gamma=0.5)
    assert batch.discount.tolist() == [0.5, 0, 0.5, 0.5]
    assert batch.last.tolist() == [True, True, True, False]


def test_terminated_wins_over_truncated_and_done():
    buffer = ReplayBuffer(9)
    ids = buffer.extend(terminated=DONE, truncated=TRUNCATED, done=[True, True, True, False])
    assert buffer.get(ids, gamma=0.5).discount.tolist() == [0, 0, 0.5, 0.5]


def test_a_rollout_bootstraps_where_done_is_also_truncated():
    rollout, zeros = RolloutBuffer(1, 4), np.zeros(4)
    rollout.add(reward=zeros, value=zeros, final_value=zeros + 8, done=DONE, truncated=TRUNCATED)
    rollout.compute_advantages(2.0, gamma=0.5)
    assert rollout["returns"].tolist() == [[4, 0, 4, 1]]


@pytest.mark.parametrize("name", ["terminated", "truncated", "done"])
@pytest.mark.parametrize("first", [True, False])
def test_a_flag_of_nan_is_refused(name, first):
    buffer = ReplayBuffer(9)
    if not first:
        buffer.add({name: 0.0})
    for nan in (float("nan"), np.float32("nan"), np.array(np.nan)):
        with refused(buffer, FieldError, f"'{name}' is NaN"):
            buffer.add({name: nan})
    for write in (buffer.extend, buffer.add_vector):
        with refused(buffer, FieldError, f"'{name}' is NaN"):
            write({name: np.float32([0, np.nan])})
    assert bool(buffer.fields) != first
    assert buffer.add_vector({name: np.float32([1, np.nan])}, mask=[True, False])[1] == -1


def test_a_rollout_refuses_a_flag_of_nan_except_in_filler():
    rollout, row = RolloutBuffer(2, 2), {"reward": [1, 1], "value": [0, 0], "done": [0, np.nan]}
    with pytest.raises(FieldError, match="'done' is NaN"):
        rollout.add(row)
    rollout.add(row, mask=[True, False])
    rollout.compute_advantages(0.0)
    assert len(rollout) == 1
    rollout["done"][0, 0] = np.nan
    with pytest.raises(FieldError, match="'done' is NaN"):
        rollout.compute_advantages(0.0)


def test_clear_forgets_the_largest_priority():
    buffer = ReplayBuffer(4, sampler=Prioritized())
    buffer.add(x=0, priority=1000.0)
    buffer.clear()
    assert buffer.priorities([buffer.add(x=1)]).tolist() == [1]


def warnings_of(buffer, names, times=2):
    fields = {
        name: {"obs": [0], "reward": [0]} if name == "next" else [0] for name in names.split()
    }
    write = buffer.add if isinstance(buffer, RolloutBuffer) else buffer.add_vector
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(times):
            write(fields)
    return caught


@pytest.mark.parametrize(
    ("names", "right"),
    [
        ("dones", "'terminated'.*'done'"),
        ("not_done", "'terminated'"),
        ("terminal", "'terminated'"),
        ("terminals done", "'terminated'"),
        ("Terminated", "'terminated'"),
        ("termianted", "'terminated'"),
        ("time_outs done", "'truncated'"),
        ("rewards", "'reward'"),
        ("obs_next obs", "'next_obs'"),
        ("new_obs obs", "'next_obs'"),
        ("next_obs observation", "'next_observation'"),
        ("nextGoal goal", "'next_goal'"),
        ("next obs", "'next_obs', 'reward'"),
    ],
)
def test_a_name_close_to_one_with_a_meaning_gets_one_warning(names, right):
    [warning] = warnings_of(ReplayBuffer(9), names)
    assert (warning.category, warning.filename) == (DataWarning, __file__)
    with pytest.warns(DataWarning, match=f"'{names.split()[0]}'.*{right}"):
        warnings.warn(warning.message, stacklevel=1)


@pytest.mark.parametrize(
    "names",
    [
        "done",
        "done terminated",
        "x next_x reward next_reward",
        "next_obs next_value",
        "dones terminated",
        "dones done",
        "terminal done truncated",
        "rewards reward",
        "obs obs_next next_obs",
        "next next_obs reward",
        "episode_start episode_starts is_first first",
        "logprob new_logprob reward_2 forward returns terminal_obs timestep",
    ],
)
def test_a_name_that_works_or_is_beside_the_right_one_gets_none(names):
    assert warnings_of(ReplayBuffer(9), names) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("write", "given", "meant"),
    [
        ("extend", "streams", "stream"),
        ("add_vector", "stream", "streams"),
        ("extend_vector", "stream", "streams"),
    ],
)
def test_the_keyword_for_streams_of_another_write_gets_a_warning(write, given, meant):
    buffer, fields = ReplayBuffer(9), {"x": [[1, 2]], given: [[0, 1]]}
    with pytest.raises(DataWarning, match=f"'{given}' .* takes {meant}="):
        getattr(buffer, write)(**fields)
    assert not buffer.fields
    getattr(buffer, write)(fields)
    assert list(buffer.fields) == ["x", given]


def test_priorities_in_place_of_priority_gets_a_warning_where_priorities_count():
    steps = {"x": [1, 2], "priorities": [3.0, 4.0]}
    with pytest.warns(DataWarning, match="'priorities' .* takes priority="):
        ReplayBuffer(9, sampler=Prioritized()).extend(**steps)
    assert warnings_of(ReplayBuffer(9), "x priorities") == []


def test_a_rollout_warns_of_the_names_that_its_advantages_need():
    rollout = RolloutBuffer(2)
    [warning] = warnings_of(rollout, "dones obs obs_next")
    assert "'dones'" in str(warning.message)
    rollout.clear()
    assert warnings_of(rollout, "dones obs obs_next") == []


@pytest.mark.filterwarnings("error")
def test_a_warning_raised_as_an_error_leaves_the_fields_open():
    buffer = ReplayBuffer(9)
    with pytest.raises(DataWarning):
        buffer.add(dones=False)
    assert buffer.add(done=False) == 0


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_nested_tensordict_is_written_like_dicts(device):
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    arm = {"joints": torch.rand(3, 2), "grip": {"force": torch.arange(3)}}
    dicts = {"obs": arm, "reward": torch.rand(3)}
    nested = tensordict.TensorDict(dicts, batch_size=[3])
    expected = plain(dicts)
    for write in (
        lambda buffer: [buffer.add(nested[i]) for i in range(3)],
        lambda buffer: buffer.extend(nested),
        lambda buffer: buffer.extend(tensordict.lazy_stack(list(nested))),
        lambda buffer: buffer.add_vector(obs=nested["obs"], reward=nested["reward"]),
    ):
        buffer = ReplayBuffer(9, device=device)
        for _ in range(2):
            ids = write(buffer)
            assert plain(buffer.get(ids)) == expected
        buffer.update(ids, obs=nested["obs"].apply(torch.zeros_like))
        assert not buffer.get(ids)["obs"]["joints"].any()
    rollout = RolloutBuffer(2, 3, device=device)
    rollout.add(nested)
    assert plain(next(rollout.epoch(3, shuffle=False))) == expected


def lists_that_contain_themselves():
    once, twice, late, boxed = [], [], [[1.0]], []
    once.append(once)
    twice += twice, twice
    late += late, late
    boxed += (boxed,), (boxed,)
    return [once, twice, late, boxed]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("index", range(4))
def test_a_list_that_contains_itself_is_refused(index):
    value, buffer = lists_that_contain_themselves()[index], ReplayBuffer(9)
    for _ in range(2):
        for write in (buffer.add, buffer.extend, buffer.add_vector, RolloutBuffer(1).add):
            with refused(buffer, FieldError, "'x' is (a list that contains itself|not an array)"):
                write(x=value)
        buffer.add(x=0)
    with refused(buffer, ArgumentError, "ids must be an array"):
        buffer.get(value)


def test_a_tensor_that_torch_negates_lazily_is_written_to_a_device():
    torch = pytest.importorskip("torch")
    buffer = ReplayBuffer(9, device="cpu")
    ids = buffer.extend(x=torch.tensor([1j, 2j]).conj().imag)
    assert buffer.get(ids)["x"].tolist() == [-1, -2]
