"""Offsets, dotted names and `field_stats`. The model in machine.py checks offsets at every edge."""

import pickle

import numpy as np
import pytest

from relive import ArgumentError, Batch, Field, FieldError, NotEnoughData, ReplayBuffer, hindsight
from tests.steps.support import buffer_of_episodes, refused


@pytest.fixture
def robot():
    """Episodes of 3 and 2 steps, in which every value is the step's id plus 1."""
    buffer, times = ReplayBuffer(8, seed=0), np.arange(1, 6)
    camera = np.broadcast_to(times.astype(np.uint8)[:, None, None, None], (5, 16, 20, 3))
    obs = {"state": times * 1.0, "images": {"top": camera}, "arms": (times, -times)}
    buffer.extend(obs=obs, action=times, terminated=times % 3 == 0)
    return buffer


def test_a_chunk_of_actions_stops_at_its_episodes_end(robot):
    edge = robot.get([1, 3, -1], offsets={"action": range(3), "obs.state": [-1, 0]})
    assert edge["action"].tolist() == [[2, 3, 3], [4, 5, 5], [0, 0, 0]]
    assert edge.masks["action"].tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    assert edge["obs"]["state"].tolist() == [[1, 2], [4, 4], [0, 0]]
    assert edge["obs"]["images"]["top"].shape == (3, 16, 20, 3)
    zeros = robot.get([[3]], offsets={"obs": [-(2**63), 0, 2**63 - 1]}, pad="zeros")
    assert zeros["obs"]["images"]["top"][..., 0, 0, 0].tolist() == [[[0, 4, 0]]]


def test_the_offsets_of_a_part_go_before_those_of_its_field(robot):
    batch = robot.get(1, offsets={"obs.state": [1], "obs": [-1, 0]})
    assert (batch["obs.state"].tolist(), batch["obs.arms.1"].tolist()) == ([3], [-1, -2])


def test_offsets_do_not_change_which_steps_a_seed_draws():
    one, other = buffer_of_episodes([4, 5]), buffer_of_episodes([4, 5])
    assert one.sample(9).ids.tolist() == other.sample(9, offsets={"obs": [1]}).ids.tolist()
    assert one.stats() == other.stats()


def test_masks_follow_the_batch(robot):
    torch = pytest.importorskip("torch")
    batch = robot.get([0, 2], fields=["action"], offsets={"action": [0, 1]})
    joined = Batch.concat([batch[::-1], pickle.loads(pickle.dumps(batch))[:1]])
    expected = [[True, False], [True, True], [True, True]]
    assert isinstance(joined.to("cpu").masks["action"], torch.Tensor)
    assert joined.to("cpu").masks["action"].tolist() == expected
    jax = pytest.importorskip("jax")
    assert jax.jit(lambda b: b.masks["action"])(joined.jax()).tolist() == expected
    with pytest.raises(ArgumentError, match="same masks"):
        Batch.concat([batch, Batch(batch)])


def test_text_stays_on_the_host():
    torch = pytest.importorskip("torch")
    batch = Batch({"task": np.array(["up", "down"], object), "x": np.arange(2)}, np.arange(2))
    moved = batch.to("cpu")
    assert moved[torch.tensor([1])]["task"].tolist() == ["down"]
    assert Batch.concat([moved, moved])["task"].tolist() == ["up", "down"] * 2
    assert batch.jax()["task"] is batch["task"]
    assert moved == batch != {"task": np.array(["up", "up"], object), "x": np.arange(2)}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"offsets": [1]}, ArgumentError, "offsets must be like"),
        ({"offsets": {"obs": 1}}, ArgumentError, "a list of"),
        ({"offsets": {"obs": []}}, ArgumentError, "a list of"),
        ({"offsets": {"obs": range(10**30)}}, ArgumentError, "a list of"),
        ({"offsets": {"obs": [0.1]}}, ArgumentError, "whole numbers"),
        ({"offsets": {"ob": [0]}}, FieldError, "no field 'ob'"),
        ({"offsets": {"obs": [0]}, "fields": ["reward"]}, ArgumentError, "leaves out"),
        ({"offsets": {"reward": [0]}, "n_step": 2}, FieldError, "no offsets"),
        ({"pad": True}, ArgumentError, "'edge' or 'zeros'"),
    ],
)
def test_bad_offsets_are_refused_at_the_call(options, error, words):
    buffer = buffer_of_episodes([3])
    for call in (buffer.sample, buffer.get, buffer.epoch):
        with refused(buffer, error, words):
            call(1, **options)


def test_hindsight_refuses_windows_of_goals():
    buffer, goals = ReplayBuffer(4), {"achieved_goal": 1.0, "desired_goal": 2.0}
    buffer.add(obs=goals, next_obs=goals, action=0, reward=0.0)
    chunks = buffer.sample(2, offsets={"action": [0, 1]})
    assert hindsight(buffer, chunks, np.subtract).masks["action"].shape == (2, 2)
    with pytest.raises(ArgumentError, match="no offsets"):
        hindsight(buffer, buffer.sample(2, offsets={"obs": [0]}), np.subtract)


def test_a_dotted_name_reads_only_that_part(robot):
    batch = robot.get([1], fields=["action", "obs.arms.1", "obs.state"])
    assert batch == {"action": [2], "obs": {"arms": {"1": [-2]}, "state": [2]}}
    assert list(batch) == ["action", "obs"]
    assert isinstance(robot.sample(1, fields=["obs.arms.1", "obs.arms"])["obs"]["arms"], tuple)
    assert robot.episodes(fields=iter(["obs.state"]))[0] == {"obs": {"state": [1, 2, 3]}}
    with pytest.raises(FieldError, match=r"no field 'obs.stat'.*obs.state"):
        robot.sample_sequences(1, 2, fields=["obs.stat"])


def test_a_field_may_have_a_dot_in_its_own_name():
    buffer = ReplayBuffer(2)
    buffer.add({"obs.x": 1, "obs": {"y.z": 2, "y": 3}})
    assert buffer.get(0, fields=["obs.x", "obs.y.z"]) == {"obs.x": 1, "obs": {"y.z": 2}}
    assert buffer.get(0, fields=["obs"]) == {"obs": {"y.z": 2, "y": 3}}


def numpy_stats(values, axis):
    values = values.astype(np.float64)
    found = {name: getattr(values, name)(axis) for name in ("mean", "std", "min", "max")}
    return found | {"q01": np.quantile(values, 0.01, axis), "q99": np.quantile(values, 0.99, axis)}


@pytest.mark.parametrize(
    ("shape", "dtype", "stack_axis", "axes"),
    [
        ((), "f4", None, 0),
        ((2, 3), "i8", None, 0),
        ((9,), "u1", None, 0),
        ((6, 7, 3), "u1", None, (0, 1, 2)),
        ((3, 6, 7), "u1", None, (0, 2, 3)),
        ((2, 6, 7, 3), "u1", 0, (0, 1, 2, 3)),
        ((6, 7, 2), "u1", -1, (0, 1, 2, 3)),
    ],
)
def test_field_stats_are_numpys_over_the_steps_held(monkeypatch, shape, dtype, stack_axis, axes):
    monkeypatch.setattr("relive.steps.operations.field_stats._BYTES_AT_ONCE", 300)
    values = (np.random.default_rng(0).random((30, *shape)) ** 4 * 256).astype(dtype)
    values[:, ...] //= np.arange(1, shape[-1] + 1, dtype=dtype) if shape else 1
    buffer = ReplayBuffer(20, fields={"x": Field(stack_axis=stack_axis)})
    buffer.extend(x=values)
    buffer.remove([29])
    found = buffer.field_stats(["x"])["x"]
    assert found.pop("count") == 19
    assert found["mean"].dtype == ("f8" if dtype == "i8" else "f4")
    for name, expected in numpy_stats(values[10:29], axes).items():
        assert found[name].shape == (expected.shape or ((1,) if axes else ()))
        np.testing.assert_allclose(found[name], expected, rtol=1e-6)


def test_field_stats_leave_out_images_and_flags_unless_named(robot):
    assert list(robot.field_stats()) == ["obs.state", "obs.arms.0", "obs.arms.1", "action"]
    named = robot.field_stats(["obs.images", "terminated"])
    assert named["obs.images.top"]["mean"].tolist() == [3, 3, 3]
    assert named["terminated"]["mean"] == pytest.approx(0.2)
    robot.add_field("phase", 1j)
    with pytest.raises(FieldError, match="no real numbers"):
        robot.field_stats(["phase"])
    robot.clear()
    with pytest.raises(NotEnoughData):
        robot.field_stats()
