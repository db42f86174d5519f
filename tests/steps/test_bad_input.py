"""A call that fails says why, and changes nothing."""

import numpy as np
import pytest

from relive import (
    ArgumentError,
    CapacityError,
    Field,
    FieldError,
    IdError,
    Prioritized,
    RateLimit,
    ReadOnlyError,
    ReplayBuffer,
)
from tests.steps.support import buffer_of_episodes, contents, refused, state, step, steps


def full_buffer():
    return buffer_of_episodes([3], open_steps=3, capacity=5, sampler=Prioritized())


def without(name, fields):
    return {key: value for key, value in fields.items() if key != name}


ONE, TWO = step(6), steps(6, 2)
BAD_CALLS = [
    (FieldError, "reward", lambda b: b.add(without("reward", ONE))),
    (FieldError, "rewrd", lambda b: b.add(without("reward", ONE) | {"rewrd": 1})),
    (FieldError, r"obs.*\(2,\)", lambda b: b.add(ONE | {"obs": [6, 7]})),
    (FieldError, "truncated", lambda b: b.add(ONE | {"truncated": "no"})),
    (FieldError, "truncated", lambda b: b.add(ONE | {"truncated": 0.5})),
    (FieldError, "next_obs", lambda b: b.add(ONE | {"next_obs": object()})),
    (FieldError, "obs", lambda b: b.extend(ONE)),
    (FieldError, "reward", lambda b: b.extend(TWO | {"reward": [1, 2, 3]})),
    (FieldError, "reward", lambda b: b.extend(TWO | {"reward": [1]})),
    (FieldError, "reward", lambda b: b.extend(TWO | {"reward": [1, [2, 3]]})),
    (FieldError, "truncated", lambda b: b.add_vector(TWO | {"truncated": [0, 7]})),
    (ArgumentError, "stream", lambda b: b.add(ONE, stream=0.5)),
    (ArgumentError, "stream", lambda b: b.add(ONE, stream=2**70)),
    (ArgumentError, "stream", lambda b: b.end_episode(stream=None)),
    (ArgumentError, "streams", lambda b: b.add_vector(TWO, streams=[0])),
    (ArgumentError, "streams", lambda b: b.add_vector(TWO, streams=[1, 1])),
    (ArgumentError, "mask", lambda b: b.add_vector(TWO, mask=[0, 1])),
    (ArgumentError, "mask", lambda b: b.add_vector(TWO, mask=[True])),
    (ArgumentError, "priorit", lambda b: b.add(ONE, priority=np.nan)),
    (ArgumentError, "priorit", lambda b: b.extend(TWO, priority=[50, np.inf])),
    (ArgumentError, "priorit", lambda b: b.extend(TWO, priority=[1, 2, 3])),
    (ArgumentError, "mapping", lambda b: b.add([1, 2])),
    (FieldError, "terminated", lambda b: b.update([3], reward=[1], terminated=[True])),
    (FieldError, "truncated", lambda b: b.update([3], truncated=[True])),
    (FieldError, "missing", lambda b: b.update([3], obs=[1], missing=[1])),
    (FieldError, "reward", lambda b: b.update([3, 4], obs=[1, 2], reward=[1, 2, 3])),
    (IdError, "99", lambda b: b.update([3, 99], reward=[1, 2])),
    (IdError, "99", lambda b: b.update_priorities([3, 99], [50, 2])),
    (IdError, "99", lambda b: b.remove([3, 99])),
    (IdError, "99", lambda b: b.locate([99])),
    (ArgumentError, "ids", lambda b: b.remove([3.5])),
    (ArgumentError, "ids", lambda b: b.remove(np.array([True, True]))),
    (ArgumentError, "ids", lambda b: b.get("3")),
    (ArgumentError, "offsets", lambda b: b.shift([3], [0.5])),
    (ArgumentError, "shape|broadcast", lambda b: b.shift([3, 4], [1, 2, 3])),
    (FieldError, "obs", lambda b: b.add_field("obs", 0.0)),
    (FieldError, "note", lambda b: b.add_field("note", None)),
    (FieldError, "absent", lambda b: b.sample(2, fields=["absent"])),
    (ArgumentError, "batch_size", lambda b: b.sample(-1)),
    (ArgumentError, "batch_size", lambda b: b.sample(2.5)),
    (ArgumentError, "batch_size", lambda b: b.epoch(0)),
    (CapacityError, "bytes", lambda b: b.sample(10**14)),
    (ArgumentError, "n_step", lambda b: b.sample(2, n_step=0)),
    (ArgumentError, "n_step", lambda b: b.get([3], n_step=1.5)),
    (ArgumentError, "gamma", lambda b: b.sample(2, gamma=1.5)),
    (ArgumentError, "gamma", lambda b: b.sample(2, gamma=np.nan)),
    (ArgumentError, "length", lambda b: b.sample_sequences(2, 0)),
    (ArgumentError, "count", lambda b: b.sample_episodes(-1)),
    (ArgumentError, "train_fraction", lambda b: b.split(1.5)),
    (ArgumentError, "capacity", lambda b: b.resize(0)),
    (CapacityError, "bytes", lambda b: b.resize(10**14)),
    (ArgumentError, "alpha", lambda b: setattr(b.sampler, "alpha", -1)),
    (ArgumentError, "beta", lambda b: setattr(b.sampler, "beta", np.nan)),
]


@pytest.mark.parametrize(
    ("error", "cause", "call"), BAD_CALLS, ids=[cause for _, cause, _ in BAD_CALLS]
)
def test_a_bad_call_names_its_cause_and_leaves_no_trace(error, cause, call):
    buffer, untouched = full_buffer(), full_buffer()
    with refused(buffer, error, cause):
        call(buffer)
    assert buffer.add(**ONE) == untouched.add(**ONE)
    assert contents(buffer.sample(64, n_step=2)) == contents(untouched.sample(64, n_step=2))


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("capacity", lambda: ReplayBuffer(0)),
        ("capacity", lambda: ReplayBuffer(2.5)),
        ("capacity", lambda: ReplayBuffer("10")),
        ("max_episodes", lambda: ReplayBuffer(4, max_episodes=0)),
        ("sampler", lambda: ReplayBuffer(4, sampler="prioritized")),
        ("obs", lambda: ReplayBuffer(4, fields={"obs": "float32"})),
        ("rate", lambda: ReplayBuffer(4, rate=2)),
        ("seed", lambda: ReplayBuffer(4, seed="x")),
        ("alpha", lambda: Prioritized(alpha=-1)),
        ("beta", lambda: Prioritized(beta=np.inf)),
        ("eps", lambda: Prioritized(eps=-1)),
        ("dtype", lambda: Field(dtype="datetime64[s]")),
        ("shape", lambda: Field(shape=(-1,))),
        ("samples_per_insert", lambda: RateLimit(0, 1, 1)),
        ("tolerance", lambda: RateLimit(1, 1, -1)),
        ("timeout", lambda: RateLimit(1, 1, 1, timeout=-1)),
        ("min_size", lambda: ReplayBuffer(4, rate=RateLimit(1, 5, 10))),
    ],
)
def test_a_bad_setting_is_refused_at_once(cause, make):
    with pytest.raises((ArgumentError, FieldError), match=cause):
        make()


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {}),
        ({"obs": None}, {}),
        ({"obs": [1, [2]]}, {}),
        ({"obs": np.zeros(2), "next_obs": np.zeros(3)}, {}),
        ({"obs": 1, "terminated": [True, False]}, {}),
        ({"obs": 1}, {"priority": np.nan}),
    ],
)
def test_a_failed_first_write_fixes_no_schema(fields, options):
    buffer = ReplayBuffer(4, sampler=Prioritized())
    with refused(buffer, (ArgumentError, FieldError)):
        buffer.add(fields, **options)
    assert buffer.add(other=np.zeros(5)) == 0


def test_an_empty_list_fixes_no_shape():
    buffer = ReplayBuffer(4)
    assert buffer.extend(obs=[]).tolist() == []
    assert buffer.add(obs=np.zeros(3)) == 0


def test_a_misspelt_override_is_not_ignored():
    buffer = ReplayBuffer(4, fields={"observation": Field(dtype="uint8")})
    with refused(buffer, FieldError, "observation"):
        buffer.add(obs=1)


def test_a_capacity_that_cannot_fit_says_how_many_bytes_it_needs():
    with pytest.raises(CapacityError, match=r"\d.*bytes"):
        ReplayBuffer(10**9).add(obs=np.zeros((1000, 1000), np.uint8))


def test_a_draw_of_more_episodes_than_fit_is_refused():
    buffer = buffer_of_episodes([2])
    with refused(buffer, (ArgumentError, CapacityError)):
        buffer.sample_episodes(10**13)


def test_a_uniform_buffer_checks_priorities_and_then_ignores_them():
    buffer, untouched = buffer_of_episodes([2]), buffer_of_episodes([2])
    with refused(buffer, ArgumentError, "priorit"):
        buffer.update_priorities([0], [np.nan])
    assert buffer.update_priorities([0], [100]) == 0
    assert contents(buffer.sample(64)) == contents(untouched.sample(64))


def test_empty_writes_are_harmless():
    buffer = full_buffer()
    before = state(buffer)
    assert buffer.extend(steps(0, 0)).tolist() == []
    assert buffer.add_vector(TWO, mask=np.zeros(2, bool)).tolist() == [-1, -1]
    assert buffer.update([], reward=[]) == buffer.update_priorities([], []) == 0
    buffer.remove([])
    assert state(buffer) == before


@pytest.mark.parametrize(
    "write",
    [
        lambda b: b.add(ONE),
        lambda b: b.extend(TWO),
        lambda b: b.add_vector(TWO),
        lambda b: b.end_episode(),
        lambda b: b.update([3], reward=[0]),
        lambda b: b.update_priorities([3], [1]),
        lambda b: b.add_field("latent", 0.0),
        lambda b: b.remove([3]),
        lambda b: b.clear(),
        lambda b: b.resize(9),
    ],
)
def test_a_frozen_buffer_refuses_every_write_and_still_samples(write):
    buffer = full_buffer()
    buffer.freeze()
    with refused(buffer, ReadOnlyError, "froze|freeze"):
        write(buffer)
    assert buffer.sample(2).size == 2
