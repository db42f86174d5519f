"""With `device=`, values stay on the device: a call fetches a little from it, at most once."""

import copy
import itertools
import warnings

import numpy as np
import pytest

import relive
from relive import ArgumentError, CutWarning, Field, FieldError, Prioritized, ReplayBuffer
from relive.steps.operations import device as device_operations

torch = pytest.importorskip("torch")

ENVS, WIDTH = 8, 500
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = pytest.param("cuda", marks=needs_gpu)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


class Transfers(torch.overrides.TorchFunctionMode):
    """Notes the bytes of each tensor whose values the host asks for, or has to wait for."""

    READS = ("cpu", "numpy", "item", "tolist", "nonzero", "unique", "equal", "masked_select")
    READS += ("__array__", "__bool__", "__int__", "__float__", "__index__")

    def __init__(self):
        super().__init__()
        self.sizes, self.on_host = [], None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in self.READS and args[0] is not self.on_host:
            self.sizes.append(args[0].nbytes)
            self.on_host = result if name == "cpu" else None
        return result


def fetched(call):
    with Transfers() as transfers:
        call()
    return transfers.sizes


def steps(device, *leading, dtype=torch.float32):
    obs = torch.zeros((*leading, WIDTH), dtype=dtype, device=device)
    flags = torch.zeros(leading, dtype=torch.bool, device=device)
    return {
        "obs": {"state": obs},
        "next_obs": {"state": obs},
        "action": obs[..., :3],
        "reward": obs[..., 0],
        "terminated": flags,
        "truncated": flags,
    }


def test_the_count_sees_a_buffer_without_a_device_fetch_every_field(device):
    sizes = fetched(lambda: ReplayBuffer(100).add_vector(steps(device, ENVS)))
    assert len(sizes) >= 6
    assert max(sizes) == ENVS * WIDTH * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_a_write_fetches_a_few_bytes_for_each_step_at_once(device, dtype):
    fields = {"obs": Field(dtype="float32")}
    buffer = ReplayBuffer(100, sampler=Prioritized(), fields=fields, device=device)
    one, row, rollout = (steps(device, *s, dtype=dtype) for s in [(), (ENVS,), (5, ENVS)])
    some, priority = torch.rand(5, ENVS, device=device) < 0.8, torch.ones(ENVS, device=device)
    writes = [
        (ENVS, lambda: buffer.add_vector(row)),
        (ENVS, lambda: buffer.add_vector(row, mask=some[0], priority=priority)),
        (1, lambda: buffer.add(one, stream=2**40)),
        (ENVS, lambda: buffer.extend(row, stream=np.arange(ENVS) % 3)),
        (5 * ENVS, lambda: buffer.extend_vector(rollout, mask=some)),
    ]
    for count, write in writes * 3:
        [size] = fetched(write)
        assert size <= 16 * count + 2  # And a byte for each cast, which says if it was exact.
    assert buffer.stats()["cuts"] == 0


def test_a_draw_fetches_nothing_and_other_calls_fetch_once(device):
    buffer = ReplayBuffer(100, sampler=Prioritized(), device=device)
    buffer.extend_vector(steps(device, 5, ENVS))
    for call in (
        lambda: buffer.sample(4, n_step=3, offsets={"action": range(2)}),
        lambda: buffer.sample_sequences(4, 2),
        lambda: list(buffer.epoch(16)),
        lambda: buffer.remove([7]),
        lambda: buffer.resize(200),
        lambda: buffer.add_field("extra", 1.0),
        lambda: (buffer.stats(), buffer.check(), buffer.split(0.5), copy.deepcopy(buffer)),
    ):
        assert fetched(call) == []
    batch = buffer.sample(4)
    for call in (
        lambda: buffer.get(batch.ids),
        lambda: buffer.update_priorities(batch.ids, batch["reward"]),
        lambda: buffer.update(batch.ids, obs=batch["obs"], reward=batch["reward"]),
    ):
        [size] = fetched(call)
        assert size <= 4 * 12


def test_tensors_without_values_can_be_written_and_drawn(tmp_path):
    """Whatever read the values of a tensor on the meta device would fail."""
    buffer = ReplayBuffer(20, device="meta")
    for _ in range(3):
        buffer.add_vector(steps("meta", ENVS))
    buffer.extend_vector(steps("meta", 2, ENVS, dtype=torch.float64))
    buffer.update([30, 31], obs=steps("meta", 2)["obs"])
    buffer.remove([33])
    batch = buffer.sample(6, n_step=2)
    assert (len(buffer), batch["next_obs"]["state"].shape) == (19, (6, WIDTH))
    assert batch["next_obs"]["state"].is_meta
    with pytest.raises(ArgumentError, match="no values"):
        buffer.save(tmp_path)


def test_values_are_held_once_and_not_on_the_host(device):
    plain, buffer = ReplayBuffer(800), ReplayBuffer(800, device=device)
    for obs, next_obs in itertools.pairwise(torch.rand(102, ENVS, WIDTH, device=device)):
        for each in (plain, buffer):
            each.add_vector(obs=obs, next_obs=next_obs, reward=obs[:, 0])
    ring = buffer._handle.ring
    tables = {id(t): t.nbytes for t in [*ring.tables.rows.values(), *ring.tables.sides.values()]}
    assert sum(ring.sizes.values()) < 100 * 800
    assert 800 * WIDTH * 4 < sum(tables.values()) < 1.1 * 800 * WIDTH * 4
    assert buffer.nbytes == pytest.approx(plain.nbytes, rel=0.05)


def test_one_large_write_leaves_no_room_for_a_next_obs_in_every_step(device):
    buffer, obs = ReplayBuffer(4000, device=device), torch.rand(4001, WIDTH, device=device)
    buffer.extend(obs=obs[:-1], next_obs=obs[1:])
    assert all(len(table) < 100 for table in buffer._handle.ring.tables.sides.values())
    assert torch.equal(buffer.get(buffer.ids)["next_obs"], obs[1:])


def test_an_unflagged_reset_is_cut_by_its_bits(device):
    buffer = ReplayBuffer(9, device=device)
    obs = torch.tensor([[1.0, 1.0, 1.0], [np.nan, 0.0, 2.0], [np.nan, -0.0, 3.0]], device=device)
    buffer.add_vector(obs=obs[0], next_obs=obs[1])
    buffer.add_vector(obs=obs[2], next_obs=obs[0])
    assert buffer.shift([0, 1, 2], 1).tolist() == [3, -1, -1]
    assert buffer.get([2])["next_obs"].tolist() == [2.0]


def test_many_cuts_name_their_field(device):
    buffer, ones = ReplayBuffer(99, device=device), torch.ones(20, device=device)
    with pytest.warns(CutWarning, match="'b' was not"):  # noqa: PT031
        for _ in range(4):
            buffer.add_vector(a=ones, next_a=ones, b=ones, next_b=-ones)


CASTS = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
NUMBERS = [0, 1, -1, 0.1, 255, 256, 70_000, 2.0**31, 2.0**63, 1e300, np.inf, np.nan]


@pytest.mark.parametrize("stored", CASTS)
def test_a_cast_on_the_device_gives_and_refuses_what_one_on_the_host_does(stored, device):
    buffers = [ReplayBuffer(1, fields={"x": Field(dtype=stored)}, device=d) for d in (None, device)]
    for given, number in itertools.product(CASTS, NUMBERS):
        with warnings.catch_warnings(action="ignore"):
            value = torch.from_numpy(np.array([number, 1.0]).astype(given)).to(device)
        outcomes = []
        for buffer in buffers:
            try:
                outcomes.append(repr(buffer.get(buffer.add(x=value))["x"].tolist()))
            except FieldError as error:
                outcomes.append((str(error), buffer.stats()["added"], list(buffer.fields)))
        assert outcomes[0] == outcomes[1], (given, number)


def test_a_bad_write_changes_nothing(device):
    buffer, row = ReplayBuffer(ENVS, device=device), steps(device, ENVS)
    row["truncated"] = row["truncated"].float()
    buffer.add_vector(row)
    other = {**row, "action": row["action"] + 1}
    with pytest.raises(FieldError, match=r"'obs\.state' has the shape \(500,\)"):
        buffer.add_vector({**other, "obs": {"state": row["action"]}})
    with pytest.raises(FieldError, match="'truncated' is NaN"):
        buffer.add_vector({**other, "truncated": row["truncated"] / 0})
    with pytest.raises(ArgumentError, match="mask"):
        buffer.add_vector(other, mask=row["reward"])
    with pytest.raises(relive.IdError):
        buffer.update([0, 99], action=other["action"][0])
    assert buffer.add_vector(steps(device, 0)).tolist() == []
    buffer.freeze()
    with pytest.raises(relive.ReadOnlyError):
        buffer.add_vector(other)
    assert not buffer.get(range(ENVS))["action"].any()


def test_an_interrupt_after_the_links_are_made_still_stores_the_values(device, monkeypatch):
    buffer, own_sides = ReplayBuffer(4, device=device), device_operations.own_sides
    buffer.add(obs=1.0, next_obs=2.0)

    def interrupt_once(*_):
        monkeypatch.setattr(device_operations, "own_sides", own_sides)
        raise KeyboardInterrupt

    monkeypatch.setattr(device_operations, "own_sides", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        buffer.add(obs=2.0, next_obs=3.0)
    assert buffer.get([0, 1])["next_obs"].tolist() == [2.0, 3.0]


def test_text_and_jpeg_stay_on_the_host(device, tmp_path):
    pytest.importorskip("simplejpeg")
    random, fields = np.random.default_rng(0), {"image": Field(compress="jpeg")}
    state, images = random.random((6, 200)), random.integers(0, 255, (6, 8, 8, 3), np.uint8)
    values = {"state": state[:-1], "next_state": state[1:], "task": list("aabbc")}
    values |= {"image": images[:-1], "next_image": images[1:]}
    plain, buffer = (ReplayBuffer(4, fields=fields, device=place) for place in (None, device))
    for each in (plain, buffer):
        each.extend(values)
        each.add_field("note", "none")
    buffer.save(tmp_path)
    for each in (buffer, relive.load(tmp_path), relive.load(tmp_path, device)):
        assert each.get([1, 4, -1]) == plain.get([1, 4, -1])
        assert each.check() == []
    batch = buffer.sample(2)
    assert (batch["image"].device.type, batch["task"].dtype) == (device, object)
