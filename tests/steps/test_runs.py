"""A write of many steps goes in runs, and must leave what single steps would."""

import numpy as np
import pytest

from relive import ArgumentError, FieldError, Prioritized, ReplayBuffer
from tests.steps.support import ATTRIBUTES, plain, refused

pytestmark = pytest.mark.filterwarnings("ignore::relive.CutWarning")


def history(rng, count):
    """Two paired fields, one nested and partly empty, that each jump now and then."""

    def rarely():
        return rng.random(count) < 0.01

    time = np.arange(count)
    columns = {"reward": rng.random(count), "terminated": rarely(), "truncated": -1.0 * rarely()}
    for prefix, at in (("", time), ("next_", time + 1)):
        columns[f"{prefix}obs"] = {
            "nothing": np.zeros((count, 0)),
            "place": np.stack([at, at + rarely()], axis=1),
        }
        columns[f"{prefix}state"] = (at + rarely()).astype(np.int16)
    return columns


def row(columns, index):
    if isinstance(columns, dict):
        return {name: row(column, index) for name, column in columns.items()}
    return columns[index]


def contents(buffer):
    batches = [buffer.get(buffer.ids, n_step=3), buffer.sample(16)]
    batches.append(buffer.sample_sequences(4, 5, pad=True))
    return {
        "batches": [(plain(b), [plain(getattr(b, name)) for name in ATTRIBUTES]) for b in batches],
        "priorities": plain(buffer.priorities(buffer.ids)),
        "places": [plain(part) for part in buffer.locate(buffer.ids)],
        "mass": buffer.mass(length=3),
        "stats": buffer.stats(),
    }


@pytest.mark.parametrize("max_episodes", [None, 2])
@pytest.mark.parametrize("capacity", [1, 2, 3, 63, 64, 65, 66, 500, None])
def test_extending_leaves_what_adding_each_step_would(capacity, max_episodes):
    rng = np.random.default_rng(capacity)
    together, singly = (
        ReplayBuffer(capacity, max_episodes=max_episodes, sampler=Prioritized(), seed=0)
        for _ in range(2)
    )
    for turn, count in enumerate([2, 300, 65, 7, 130, 700]):
        columns, given = history(rng, count), turn * rng.random(count) if turn % 2 else None
        together.extend(columns, stream=turn % 2, priority=given)
        for i in range(count):
            singly.add(
                row(columns, i), stream=turn % 2, priority=given if given is None else given[i]
            )
        assert together.check() == []
        assert contents(together) == contents(singly)
        gaps = together.ids[rng.random(len(together)) < 0.05]
        together.remove(gaps)
        singly.remove(gaps)


def rollout(rng, start, times, envs):
    time = (start + np.arange(times))[:, None] + 1000 * np.arange(envs)
    jumps, done, truncated = rng.random((3, times, envs)) < 0.03
    wide = np.zeros((times, envs, 17), np.float32)
    return {
        "obs": {"place": time, "wide": wide + (time + jumps)[..., None]},
        "next_obs": {"wide": wide + (time + 1)[..., None], "place": time + 1},
        "reward": rng.random((times, envs)),
        "done": done,
        "truncated": truncated,
    }


@pytest.mark.parametrize("envs", [1, 3, 64, 70])
@pytest.mark.parametrize("capacity", [1, 2, 63, 64, 65, 70, 71, 500, None])
def test_rollouts_rows_and_interleaved_steps_leave_what_single_steps_would(capacity, envs):
    rng = np.random.default_rng([capacity or 0, envs])
    buffers = [ReplayBuffer(capacity, sampler=Prioritized(), seed=0) for _ in range(4)]
    whole, by_rows, interleaved, singly = buffers
    start = 0
    for turn, times in enumerate([1, 4, 2, 1 + 130 // envs, 3]):
        columns, start = rollout(rng, start, times, envs), start + times
        mask = rng.random((times, envs)) < (0.9 if turn % 2 else 1)
        given = 3 * rng.random((times, envs)) if turn in (1, 2) else None
        streams = np.arange(envs) if turn < 3 else np.arange(envs) << 10 * (turn - 2)
        ids = whole.extend_vector(columns, streams=streams, mask=mask, priority=given)
        for t in range(times):
            priority = given if given is None else given[t]
            named = streams if turn >= 3 else None
            added = by_rows.add_vector(row(columns, t), named, mask[t], priority)
            assert added.tolist() == ids[t].tolist()
        each, given = streams[mask.nonzero()[1]], given if given is None else given[mask]
        added = interleaved.extend(row(columns, mask), stream=each, priority=given)
        assert added.tolist() == ids[mask].tolist()
        for i, stream in enumerate(each):
            singly.add(row(row(columns, mask), i), stream, given if given is None else given[i])
        expected = contents(singly)
        for buffer in buffers[:3]:
            assert (buffer.check(), contents(buffer)) == ([], expected)


@pytest.mark.parametrize("size", [1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97, 127, 128, 129, 300])
def test_a_change_in_any_byte_of_an_observation_is_a_cut(size):
    next_obs = np.random.default_rng(0).integers(0, 255, (2, size + 1, size), np.uint8)
    obs = np.stack([next_obs[1], next_obs[0] + np.eye(size + 1, size, dtype=np.uint8)])
    together, by_rows = ReplayBuffer(None), ReplayBuffer(None)
    for t in range(2):
        by_rows.add_vector(obs=obs[t], next_obs=next_obs[t])
    ids = together.extend_vector(obs=obs, next_obs=next_obs)
    for batch in (together.get(ids), by_rows.get(ids)):
        assert batch.last[0].tolist() == [True] * size + [False]
        assert plain(batch) == plain({"obs": obs, "next_obs": next_obs})


def test_a_rollout_takes_defaults_and_axes_in_any_order_in_memory():
    buffer, by_environment = ReplayBuffer(20), np.arange(6).reshape(3, 2)
    assert buffer.extend_vector(x=[]).shape == (0, 0)
    assert buffer.extend_vector(x=by_environment.T).tolist() == [[0, 1, 2], [3, 4, 5]]
    buffer.add_field("note", 7)
    ids = buffer.extend_vector(x=by_environment.T, mask=by_environment.T != 1, priority=2)
    assert ids.tolist() == [[6, 7, 8], [-1, 9, 10]]
    assert buffer.get(buffer.shift(2, [0, 1, 2, 3]))["x"].tolist() == [4, 5, 4, 5]
    assert buffer.get(ids)["note"].tolist() == [[7, 7, 7], [0, 7, 7]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": [1, 2]}, FieldError, "time, and then environments"),
        ({"y": [[1, 2]]}, FieldError, r"needs \(2, 2\), not \(1, 2\)"),
        ({"mask": [True, True]}, ArgumentError, r"mask must have the shape \(2, 2\)"),
        ({"streams": [1, 1]}, ArgumentError, "different numbers"),
        ({"streams": [0, -1]}, ArgumentError, "at least 0"),
        ({"priority": [1, 2]}, ArgumentError, "one value for each step"),
    ],
)
def test_a_bad_rollout_adds_nothing(options, error, message):
    buffer, good = ReplayBuffer(20), {"x": [[1, 2], [3, 4]], "y": [[1, 2], [3, 4]]}
    buffer.extend_vector(good)
    with refused(buffer, error, message):
        buffer.extend_vector(**good | options)
