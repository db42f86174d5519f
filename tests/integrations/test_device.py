"""A buffer with `device=` gives, as tensors, the very bytes of one without."""

import copy
import pickle

import numpy as np
import pytest

import relive
from relive import ArgumentError, Field, NotEnoughData, Prioritized, ReplayBuffer, RolloutBuffer
from relive._trees import tree_map
from relive.steps.batch import ATTRIBUTES

torch = pytest.importorskip("torch")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
pytestmark = pytest.mark.filterwarnings("ignore::relive.CutWarning")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def described(value, device=None):
    """Shapes, dtypes and bytes. With `device`, every array must be a tensor there."""
    if isinstance(value, relive.Batch):
        value = [dict(value), *(getattr(value, name) for name in ATTRIBUTES)]
    if isinstance(value, dict):
        return {key: described(part, device) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [described(part, device) for part in value]
    if value is None:
        return None
    if device is not None:
        assert value.device.type == device
        value = value.cpu().numpy()
    return value.shape, value.dtype, value.tobytes()


class Twins:
    """Does the same random things to a plain buffer and to one on a device."""

    def __init__(self, seed, device, folder):
        self.random, self.device, self.folder = np.random.default_rng(seed), device, folder
        capacity = [1, 7, 40, 3000, None][seed % 5]
        self.width = [1, 300][seed % 2]  # Large fields are kept apart from the rows.
        self.plain, self.on_device = (
            ReplayBuffer(
                capacity,
                max_episodes=4 if seed % 7 == 3 else None,
                sampler=Prioritized() if seed % 3 else None,
                device=place,
                seed=seed,
            )
            for place in (None, device)
        )
        self.newest = self.observations(3)
        self.write_vector()

    def both(self, call):
        return call(self.plain), call(self.on_device)

    def observations(self, count):
        return self.random.integers(0, 255, (count, self.width), np.uint8)

    def steps(self, obs, next_obs):
        count = len(obs)
        return {
            "obs": {"image": obs, "pair": (obs[:, 0] / 7, obs[:, 0] > 99)},
            "next_obs": {"image": next_obs, "pair": (next_obs[:, 0] / 7, next_obs[:, 0] > 99)},
            "action": self.random.integers(2**62, size=count),
            "next_hint": self.random.random(count),
            "reward": self.random.random(count),
            "terminated": self.random.random(count) < 0.1,
            "truncated": self.random.random(count) < 0.1,
        }

    def some_ids(self, count=3):
        return self.random.choice(np.append(self.plain.ids, -1), count)

    def write_vector(self):
        steps = self.steps(self.newest, following := self.observations(3))
        self.newest, mask = following, self.random.random(3) < 0.9
        self.write(ReplayBuffer.add_vector, steps, mask=mask)

    def write(self, method, steps, **options):
        """The buffer on the device gets arrays or tensors."""
        ids = method(self.plain, steps, **options)
        if self.random.random() < 0.7:
            steps, options = tree_map(
                lambda v: torch.tensor(v, device=self.device), (steps, options)
            )
        assert np.array_equal(method(self.on_device, steps, **options), ids)

    def write_rollout(self):
        obs = self.observations(18).reshape(6, 3, -1)
        mask, resets = self.random.random((2, 5, 3)) < [[[0.7]], [[0.15]]]
        obs[0], following = self.newest, obs[1:].copy()
        for time in range(5):  # A step that is skipped leaves its environment as it was.
            kept = np.where(mask[time, :, None], following[time], obs[time])
            obs[time + 1] = kept + resets[time, :, None]
        steps = self.steps(obs[:-1].reshape(15, -1), following.reshape(15, -1))
        steps, self.newest = tree_map(lambda v: v.reshape(5, 3, *v.shape[1:]), steps), obs[-1]
        if self.random.random() < 0.6:
            self.write(ReplayBuffer.extend_vector, steps, mask=mask)
        else:
            steps = tree_map(lambda values: values[mask], steps)
            self.write(ReplayBuffer.extend, steps, stream=np.nonzero(mask)[1])

    def write_run(self):
        obs = self.observations(1 + self.random.choice([1, 5, 60, 5000], p=[0.4, 0.4, 0.17, 0.03]))
        steps = self.steps(obs[:-1], obs[1:])
        self.both(lambda buffer: buffer.extend(steps, stream=3))

    def edit(self):
        ids, image, number = self.some_ids(), self.observations(3), int(self.random.integers(1, 50))
        edits = [
            lambda buffer: buffer.update(ids, obs={"image": image}),
            lambda buffer: buffer.update(ids, next_obs={"image": image}),
            lambda buffer: buffer.update(ids, reward=number, action=number, next_hint=number),
            lambda buffer: buffer.update(ids, {"obs.image": image, "next_obs.image": ~image}),
            lambda buffer: buffer.update_priorities(ids, image[:, 0]),
            lambda buffer: buffer.remove(ids),
            lambda buffer: buffer.end_episode(number % 4),
        ]
        self.both(edits[self.random.integers(len(edits))])

    def rebuild(self):
        kind, number = self.random.integers(6), int(self.random.integers(1, 50))
        if kind == 0:
            self.both(lambda buffer: buffer.clear())
        elif kind == 1:
            self.both(lambda buffer: buffer.resize(number))
        elif kind == 2:
            self.both(lambda buffer: buffer.add_field(f"extra{len(buffer.fields)}", number))
        elif kind == 3:
            self.plain, self.on_device = self.both(copy.deepcopy)
        elif kind == 4:
            self.plain, self.on_device = self.both(lambda it: pickle.loads(pickle.dumps(it)))
        else:
            self.on_device.save(self.folder)
            self.plain, self.on_device = (
                relive.load(self.folder, at) for at in (None, self.device)
            )

    def read(self):
        ids = self.some_ids(6).reshape(2, 3)
        reads = [
            lambda buffer: buffer.sample(9),
            lambda buffer: buffer.sample(9, n_step=3, gamma=0.9, fields=["next_obs", "reward"]),
            lambda buffer: buffer.sample(2, n_step=None, replace=False, complete=True),
            lambda buffer: buffer.get(ids, n_step=2),
            lambda buffer: buffer.get(ids[0, 0]),
            lambda buffer: buffer.get(ids[:0]),
            lambda buffer: buffer.get(ids, offsets={"next_obs": [-1, 0, 2]}, pad="zeros"),
            lambda buffer: buffer.sample_sequences(4, 3, pad=True),
            lambda buffer: buffer.sample_sequences(4, 2, cross_episodes=True),
            lambda buffer: buffer.sample_episodes(2),
            lambda buffer: list(buffer.episodes[-2:]),
            lambda buffer: list(buffer.epoch(2000)),
        ]
        for read in reads[self.random.integers(len(reads))], lambda buffer: buffer.get(buffer.ids):
            try:
                expected = described(read(self.plain))
            except NotEnoughData:
                with pytest.raises(NotEnoughData):
                    read(self.on_device)
            else:
                assert described(read(self.on_device), self.device) == expected


@pytest.mark.parametrize("seed", range(20))
def test_any_history_reads_the_same_on_a_device(seed, device, tmp_path):
    twins = Twins(seed, device, tmp_path)
    moves = [twins.write_vector, twins.write_rollout, twins.write_run]
    moves += [twins.edit, twins.rebuild, twins.read]
    for move in twins.random.choice(moves, 150, p=[0.25, 0.1, 0.07, 0.23, 0.04, 0.31]):
        move()
    assert twins.on_device.stats() == twins.plain.stats()
    assert twins.on_device.check() == []


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 200)])
def test_every_dtype_keeps_its_bytes(shape, device):
    values = np.random.default_rng(0).integers(0, 100, (4, *shape))
    fields = {f"as_{code}": values.astype(code) for code in DTYPES}
    plain, on_device = ReplayBuffer(4), ReplayBuffer(4, device=device)
    plain.extend(fields)
    on_device.extend({name: torch.from_numpy(value).to(device) for name, value in fields.items()})
    assert described(on_device.get([3, -1, 0]), device) == described(plain.get([3, -1, 0]))


def test_a_batch_is_the_callers_own(device):
    buffer = ReplayBuffer(2, device=device)
    buffer.extend(obs=np.float32([1, 2]))
    kept = buffer.get([0, 1])
    buffer.get([0, 1])["obs"].zero_()
    assert buffer.get([0, 1])["obs"].tolist() == [1, 2]
    buffer.extend(obs=np.float32([3, 4]))
    assert (buffer.get([2, 3])["obs"].tolist(), kept["obs"].tolist()) == ([3, 4], [1, 2])


def test_tensors_from_a_batch_go_back_into_the_buffer(device):
    buffer = ReplayBuffer(4, sampler=Prioritized(), device=device, seed=0)
    buffer.extend(obs=torch.arange(4.0, device=device))
    batch = buffer.sample(4, replace=False)
    errors = batch["obs"][:, None] * torch.tensor(2.0, requires_grad=True, device=device)
    buffer.update_priorities(batch.ids, errors)
    buffer.update(batch.ids, obs=errors[:, 0].bfloat16())
    assert buffer.priorities(buffer.ids).tolist() == [0, 2, 4, 6]
    assert buffer.get(buffer.shift(batch.ids.sort()[0], 1))["obs"].tolist() == [2, 4, 6, 0]


def test_splits_and_relabelled_goals_stay_on_the_device(device):
    goals = np.arange(9, dtype=np.float32)[:, None]
    obs, next_obs = ({"achieved_goal": g, "desired_goal": -g * 0} for g in (goals[:-1], goals[1:]))
    results = []
    for place in (None, device):
        buffer = ReplayBuffer(8, device=place, seed=0)
        buffer.extend(obs=obs, next_obs=next_obs, reward=np.zeros(8), done=np.arange(8) % 4 == 3)
        relabelled = relive.hindsight(buffer, buffer.sample(8), lambda a, b: (a - b)[:, 0])
        results.append(described([relabelled, *(it.sample(4) for it in buffer.split(0.5))], place))
    assert results[0] == results[1]


def test_a_rollout_reads_the_same_on_a_device(device):
    results = []
    for place in (None, device):
        rollout, random = RolloutBuffer(16, 4, device=place, seed=0), np.random.default_rng(0)
        while not rollout.full:
            obs, reward, value, chance = random.random((4, 4), np.float32)
            obs = {"x": obs if place is None else torch.tensor(obs, device=place)}
            rollout.add(obs=obs, reward=reward, value=value, done=chance < 0.2, mask=chance < 0.9)
        rollout.compute_advantages(value)
        results.append(described([rollout.take(5), *rollout.epoch(16), rollout["returns"]], place))
    assert results[0] == results[1]


def test_nothing_is_left_on_the_cpu_by_mistake():
    buffer = ReplayBuffer(4, device="meta")
    buffer.extend(obs=np.arange(3), next_obs=np.arange(1, 4), reward=np.ones(3))
    for batch in (buffer.sample(2, n_step=2), buffer.sample_sequences(2, 2)):
        tensors = [*batch.values(), *(getattr(batch, name) for name in ATTRIBUTES)]
        assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_to_shares_memory_on_the_cpu_only(device):
    buffer = ReplayBuffer(4)
    buffer.extend(obs={"x": np.ones((4, 2))}, reward=np.ones(4))
    batch = buffer.sample(3)
    moved = batch.to(device)
    assert described(moved, device) == described(batch)
    moved["obs"]["x"] += 1
    assert batch["obs"]["x"][0, 0] == (2 if device == "cpu" else 1)


def test_what_a_device_cannot_do_is_refused(tmp_path):
    for field in (Field(stack_axis=0), Field(compress=True)):
        with pytest.raises(ArgumentError, match=r"batch\.to"):
            ReplayBuffer(4, device="cpu", fields={"obs": field})
    with pytest.raises(ArgumentError, match="device"):
        ReplayBuffer(4, device="cpu", path=tmp_path / "buffer")
    with pytest.raises(ArgumentError, match="abacus"):
        ReplayBuffer(4, device="abacus")
