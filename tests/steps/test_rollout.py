"""`RolloutBuffer`: writing a rollout, and drawing from it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive import ArgumentError, CapacityError, Field, FieldError, NotEnoughData, RolloutBuffer
from tests.steps.support import assert_frequencies, contents, plain


@pytest.fixture(params=[None, "cpu"], ids=["numpy", "torch"])
def device(request):
    if request.param:
        pytest.importorskip("torch")
    return request.param


def row(t):
    """Two environments' steps, whose `id` field is the id that the rollout gives them."""
    ids = np.array([2 * t, 2 * t + 1])
    obs = {"image": np.full((2, 3), ids[:, None], np.int16), "pose": (ids / 2, ids > 2)}
    return {"id": ids, "obs": obs, "reward": [1, 1], "value": [0, 0]}


def filled(rows=4, *, steps=4, filler=(), seed=0, **options):
    rollout = RolloutBuffer(steps, 2, seed=seed, **options)
    for t in range(rows):
        rollout.add(row(t), mask=~np.isin(row(t)["id"], filler))
    return rollout


def everything(rollout):
    return len(rollout), repr(rollout), plain(rollout.mask), plain(rollout["obs"])


def test_a_field_is_shaped_rows_by_environments(device):
    rollout = filled(3, filler=[2], device=device)
    assert rollout["id"].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert plain(rollout["obs"]["image"][1]) == plain(row(1)["obs"]["image"])
    assert rollout.mask.tolist() == [[True, True], [False, True], [True, True]]
    assert (len(rollout), rollout.full, "obs" in rollout, "x" in rollout) == (5, False, True, False)


def test_a_full_rollout_refuses_a_row_until_it_is_cleared(device):
    rollout = filled(filler=[0], device=device)
    with pytest.raises(CapacityError, match="clear"):
        rollout.add(row(9))
    earlier = rollout["id"]
    rollout.clear()
    assert (len(rollout), list(rollout.epoch(2))) == (0, [])
    with pytest.raises(FieldError, match="other"):
        rollout.add(other=[1, 2])
    rollout.add(row(9))
    assert (len(rollout), rollout["id"].tolist(), earlier[0].tolist()) == (2, [[18, 19]], [0, 1])


@pytest.mark.parametrize(
    ("error", "cause", "change"),
    [
        (FieldError, "value", {"value": [0, 0, 0]}),
        (FieldError, "value", {"value": 0}),
        (FieldError, "id", {"id": [0.5, 1]}),
        (FieldError, "extra", {"extra": [0, 0]}),
        (FieldError, "pose", {"obs": {"image": np.zeros((2, 3))}}),
        (ArgumentError, "mask", {"mask": [1, 0]}),
        (ArgumentError, "mask", {"mask": [True]}),
    ],
)
def test_a_bad_row_changes_nothing(device, error, cause, change):
    rollout = filled(2, device=device)
    rollout.compute_advantages(0)
    before = everything(rollout)
    with pytest.raises(error, match=cause):
        rollout.add(**row(2) | change)
    assert everything(rollout) == before


def test_a_bad_first_row_fixes_no_fields():
    rollout = RolloutBuffer(2, 2)
    with pytest.raises(FieldError, match="obs"):
        rollout.add(obs=np.zeros((3, 5)))
    rollout.add({"mask": [1, 2]})
    assert rollout["mask"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("steps", {"steps": 0}),
        ("num_envs", {"steps": 1, "num_envs": 1.5}),
        ("device", {"steps": 1, "device": "abacus"}),
        ("compress", {"steps": 1, "fields": {"obs": Field(compress=True)}}),
    ],
)
def test_a_bad_setting_is_refused(cause, options):
    if "device" in options:
        pytest.importorskip("torch")
    with pytest.raises(ArgumentError, match=cause):
        RolloutBuffer(**options)


def test_a_rollout_that_cannot_fit_says_how_many_bytes_it_needs(device):
    with pytest.raises(CapacityError, match="1,000,000,000,000,000 bytes"):
        RolloutBuffer(10**12, device=device).add(obs=np.zeros((1, 1000), np.uint8))


def test_values_are_floats_even_if_the_first_are_integers(device):
    rollout = RolloutBuffer(2, fields={"action": Field(dtype="float16")}, device=device)
    rollout.add(value=[0], action=[0])
    rollout.add(value=[0.5], action=[0.5])
    assert rollout["value"].tolist() == rollout["action"].tolist() == [[0], [0.5]]


def test_the_callers_arrays_are_not_kept(device):
    rollout, obs, mask = RolloutBuffer(2, device=device), np.zeros((1, 2)), np.array([True])
    rollout.add(obs=obs, mask=mask)
    obs[:], mask[:] = 1, False
    assert (rollout["obs"].tolist(), len(rollout)) == ([[[0, 0]]], 1)


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 2]), (True, [4])])
def test_an_epoch_gives_every_real_step_once(device, drop_last, sizes):
    batches = list(filled(filler=[2, 7], device=device).epoch(4, drop_last=drop_last))
    ids = [id_ for batch in batches for id_ in batch.ids.tolist()]
    assert [batch.size for batch in batches] == sizes
    assert len(set(ids) - {2, 7}) == len(ids)
    for batch in batches:
        assert batch["id"].tolist() == batch["obs"]["image"][:, 0].tolist() == batch.ids.tolist()
        assert batch.weights.tolist() == batch.mask.tolist() == [1] * batch.size


def test_an_unshuffled_epoch_of_some_fields_outlasts_a_clear(device):
    rollout = filled(device=device)
    epoch = rollout.epoch(5, shuffle=False, fields=["id"])
    rollout.clear()
    rollout.add(row(9))
    assert [plain(batch) for batch in epoch] == [{"id": plain(range(5))}, {"id": plain([5, 6, 7])}]


def test_take_removes_what_it_draws(device):
    rollout = filled(filler=[3], device=device)
    taken = rollout.take(5)["id"].tolist()
    with pytest.raises(NotEnoughData, match="2 steps left"):
        rollout.take(3)
    with pytest.raises(FieldError, match="absent"):
        rollout.take(1, fields=["absent"])
    (rest,) = rollout.epoch(8)
    assert sorted(taken + rest["id"].tolist()) == [0, 1, 2, 4, 5, 6, 7]
    assert sorted(rollout.take(2).ids.tolist()) == sorted(rest.ids.tolist())
    assert len(rollout) == 0


def test_draws_are_even_and_follow_the_seed():
    rollout = filled(filler=[3])
    firsts = [next(rollout.epoch(1, fields=[])).ids[0] for _ in range(2000)]
    taken = [filled(2, filler=[3], seed=seed).take(1).ids[0] for seed in range(600)]
    assert_frequencies(firsts, dict.fromkeys([0, 1, 2, 4, 5, 6, 7], 1))
    assert_frequencies(taken, {0: 1, 1: 1, 2: 1})
    assert contents(filled(seed=1).take(8)) == contents(filled(seed=1).take(8))


def test_threads_never_take_the_same_step():
    rollout = RolloutBuffer(500, 2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda t: rollout.add(row(t)), range(500)))
        batches = list(pool.map(rollout.take, [5] * 200))
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(1000))


def test_fields_can_be_replaced_and_attached(device):
    rollout = filled(2, device=device)
    rollout["reward"] *= 3
    rollout.compute_advantages(0, gamma=0)
    rollout["advantage"] = rollout["advantage"] - 1
    rollout["bonus"] = {"novelty": [[1, 2], [3, 4]]}
    with pytest.raises(FieldError, match="reward"):
        rollout["reward"] = [1, 2]
    (batch,) = rollout.epoch(4, shuffle=False)
    assert (batch["returns"].tolist(), batch["advantage"].tolist()) == ([3] * 4, [2] * 4)
    assert batch["bonus"]["novelty"].tolist() == [1, 2, 3, 4]


def test_a_new_row_drops_the_advantages_that_it_makes_stale():
    rollout = filled(2)
    rollout.compute_advantages(0)
    rollout.add(row(2))
    with pytest.raises(FieldError, match="compute_advantages"):
        rollout["advantage"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_goes_on_like_the_original(device, clone):
    rollout = filled(3, device=device)
    twin = clone(rollout)
    assert contents(twin.take(4)) == contents(rollout.take(4))
    twin.add(row(3))
    assert (len(twin), len(rollout)) == (4, 2)


def test_tensors_collected_in_inference_mode_can_be_trained_on():
    torch = pytest.importorskip("torch")
    critic = torch.nn.Linear(3, 1)
    rollout = RolloutBuffer(2, 2, device="cpu")
    obs = torch.ones(2, 3)
    with torch.inference_mode():
        rollout.add(obs=obs, reward=[0, 1], value=critic(obs))
    rollout.add(obs=obs, reward=torch.ones(2, dtype=torch.bfloat16), value=critic(obs))
    rollout.compute_advantages(critic(obs))
    (critic(rollout["obs"])[..., 0] * rollout["advantage"]).sum().backward()
    assert not rollout["value"].requires_grad
    assert critic.bias.grad.item() == pytest.approx(rollout["advantage"].sum().item())


def test_rows_stay_on_their_device():
    """A meta tensor has no data, so any copy to the host would raise."""
    torch = pytest.importorskip("torch")
    rollout = RolloutBuffer(2, 2, device="meta")
    rollout.add(obs=np.zeros((2, 3), np.float32))
    rollout.add(obs=torch.zeros(2, 3, device="meta"))
    batch = rollout.take(3)
    assert {each.device.type for each in (batch["obs"], batch.ids, batch.weights)} == {"meta"}
    assert batch["obs"].shape == (3, 3)


def test_advantages_use_fields_that_were_attached_afterwards():
    rollout = RolloutBuffer(2)
    for truncated in (False, True):
        rollout.add(reward=[1.0], truncated=[truncated])
    rollout["value"], rollout["final_value"] = np.zeros((2, 1)), np.full((2, 1), 100.0)
    rollout.compute_advantages([0.0], 1, 1)
    assert rollout["advantage"].ravel().tolist() == [102, 101]
    rollout["terminated"] = [[True], [False]]
    rollout.compute_advantages([0.0], 1, 1)
    assert rollout["advantage"].ravel().tolist() == [1, 101]


def test_a_shallow_copy_has_its_own_rows():
    rollout = RolloutBuffer(2)
    rollout.add(x=[1])
    other = copy.copy(rollout)
    rollout.add(x=[2])
    other.add(x=[3])
    assert rollout["x"].ravel().tolist() == [1, 2]


@given(
    kinds=st.lists(st.lists(st.sampled_from("..TUf"), min_size=2, max_size=2), min_size=1),
    steps=st.integers(1, 7),
    length=st.integers(1, 9),
    device=st.sampled_from([None, "cpu"] if find_spec("torch") else [None]),
)
def test_sequences_hold_every_step_once_and_mark_where_episodes_begin(kinds, steps, length, device):
    """A step is ordinary, Terminated, trUncated or filler, over as many rollouts as it takes."""
    rollout, ended = RolloutBuffer(steps, 2, seed=0, device=device), [True, True]
    for start in range(0, len(kinds), steps):
        rollout.clear()
        rows, expected = np.array(kinds[start : start + steps]), {}
        for t, kind in enumerate(rows):
            flags = {"terminated": (kind == "T") | (kind == "f"), "truncated": kind == "U"}
            rollout.add(id=[2 * t + 1, 2 * t + 2], mask=kind != "f", **flags)
            for env in np.flatnonzero(kind != "f"):
                expected[2 * t + env] = ended[env], kind[env] in "TU"
                ended[env] = kind[env] in "TU"
        found = []
        for batch in rollout.epoch(3, length=length):
            assert batch.mask.any(1).all()
            assert (batch.weights.tolist(), batch.ids.shape[1]) == ([1] * batch.size, length)
            assert batch.mask.tolist() == (batch.ids >= 0).tolist()
            assert not (batch.first | batch.last)[~batch.mask].any()
            for ids in batch["id"].tolist():
                assert (ids[0] - 1) // 2 % length == 0
                assert ids == ([*range(ids[0], rows.size + 1, 2)] + [0] * length)[:length]
            real = batch[batch.mask]
            assert real.ids.tolist() == (real["id"] - 1).tolist()
            marks = zip(real.first.tolist(), real.last.tolist(), strict=True)
            found += zip(real.ids.tolist(), marks, strict=True)
        assert sorted(found) == sorted(expected.items())


def test_sequences_mask_taken_steps_and_can_drop_a_short_batch(device):
    rollout = filled(device=device)
    taken = rollout.take(1).ids.tolist()
    [batch] = rollout.epoch(9, length=4, shuffle=False, fields=["obs.pose.0"])
    assert batch["obs.pose.0"].tolist() == [[0, 1, 2, 3], [0.5, 1.5, 2.5, 3.5]]
    assert sorted([*taken, *batch.ids[batch.mask].tolist()]) == list(range(8))
    assert [batch.size for batch in rollout.epoch(3, length=2, drop_last=True)] == [3]
    assert rollout["obs.image"].shape == (4, 2, 3)
    with pytest.raises(CapacityError, match="shorter"):
        rollout.epoch(1, length=2**50)
    rollout.clear()
    assert list(rollout.epoch(1, length=2)) == []


def test_sequences_read_nothing_back_from_the_device():
    torch = pytest.importorskip("torch")
    rollout, flags = RolloutBuffer(3, 2, device="meta"), torch.zeros(2, dtype=bool, device="meta")
    rollout.add(terminated=[False, True])
    rollout.clear()
    rollout.add(terminated=flags)
    [batch] = rollout.epoch(2, length=2)
    assert (batch.first.device.type, batch["terminated"].shape) == ("meta", (2, 2))
