"""Whatever changes in the files of an open mapped buffer, a call works or raises a clear error."""

import faulthandler
import shutil
from contextlib import suppress

import numpy as np
import pytest

from relive import Field, FormatError, IdError, NotEnoughData, Prioritized, ReplayBuffer
from relive.steps.kernels.records import STEP
from tests.steps.support import contents, run_in_child, steps

CAPACITY = 20
FILES = ["state", "rows", "sides", "side_cells", "episodes", "log", "journal", "priorities", "tree"]
FILES += ["frames-0", "frame_cells-0", "heap-0", "page_cells-0"]


def headers(folder):
    rows = np.memmap(folder / "rows.relive", np.uint8, "r+")
    return np.ndarray(CAPACITY + 1, STEP, rows, strides=len(rows) // (CAPACITY + 1))


@pytest.mark.parametrize("distance", [2**31 - 1, -(2**31), -1, 2, CAPACITY])
@pytest.mark.parametrize(
    "call",
    [
        lambda buffer: buffer.get([3]),
        lambda buffer: buffer.get([2], n_step=3, fields=["reward"]),
        lambda buffer: buffer.get([0], n_step=None, fields=["reward"]),
        lambda buffer: buffer.episodes(fields=["reward"])[0],
        lambda buffer: buffer.sample_sequences(1, 10),
        lambda buffer: buffer.shift(3, 1),
        lambda buffer: buffer.update(3, next_obs=0.0),
        lambda buffer: buffer.remove([3]),
    ],
)
def test_a_damaged_link_is_refused_and_never_followed(tmp_path, call, distance):
    buffer = ReplayBuffer(CAPACITY, path=tmp_path)
    buffer.extend(**steps(0, 10, end="terminated"))
    headers(tmp_path)["next"][3] = distance
    with pytest.raises(FormatError, match="damaged"):
        call(buffer)


def test_a_write_that_meets_damage_in_derived_state_leaves_the_steps_whole(tmp_path):
    buffer = ReplayBuffer(CAPACITY, path=tmp_path)
    buffer.extend(**steps(0, 10))
    before = contents(buffer.get(range(10)))
    headers(tmp_path)["episode"][9] = 2**30
    with pytest.raises(FormatError, match="damaged"):
        buffer.extend(**steps(50, 1))
    assert contents(buffer.get(buffer.ids)) == before
    assert buffer.extend(**steps(50, 1)).tolist() == [10]
    assert buffer.check() == []


def row(time):
    """A step of two environments, with compressed stacks of frames that differ a little."""
    frames = np.arange(64) == np.arange(time, time + 3)[:, None] % 64
    stacks = np.stack([frames, ~frames]).astype(np.uint8)
    ends = [time % 3 == 2, time % 5 == 4]
    return {"obs": stacks[:, :2], "next_obs": stacks[:, 1:], "reward": [1, 2], "done": ends}


def use_everything(buffer, ids):
    reads = [
        lambda: (len(buffer), buffer.ids, buffer.stats(), buffer.nbytes),
        lambda: buffer.get(ids),
        lambda: buffer.get(ids, n_step=None),
        lambda: buffer.sample(32, n_step=3, complete=True),
        lambda: buffer.sample(len(ids) - 1, replace=False),
        lambda: buffer.sample_sequences(16, 6, cross_episodes=True),
        lambda: buffer.mass(length=6, cross_episodes=True),
        lambda: list(buffer.episodes),
        lambda: buffer.shift(ids[:, None], [-(2**40), -2, 3, 2**40]),
        lambda: buffer.shift(ids[:, None], [-9, 9], cross_episodes=True),
        lambda: buffer.get(ids, n_step=2, offsets={"obs": [-9, 1], "next_obs": [0, 9]}),
        lambda: buffer.shift(ids, buffer.locate(ids).remaining),
    ]
    writes = [
        lambda: buffer.update_priorities(ids, 2.0),
        lambda: buffer.update(ids[::3], obs=row(40)["obs"][0], next_obs=row(41)["obs"][0]),
        lambda: buffer.remove(ids[1::4]),
        lambda: buffer.end_episode(),
        lambda: [buffer.add_vector(row(time)) for time in range(17, 30)],
    ]
    return reads, writes


def damage_and_use(folder, name, trials):
    faulthandler.dump_traceback_later(100, exit=True)
    random, refusals = np.random.default_rng(0), 0
    for _ in range(trials):
        shutil.rmtree(folder / "copy", ignore_errors=True)
        shutil.copytree(folder / "sound", folder / "copy")
        buffer = ReplayBuffer.open(folder / "copy", seed=0)
        reads, writes = use_everything(buffer, buffer.ids)
        words = np.memmap(folder / "copy" / f"{name}.relive", np.int32, "r+")
        # The sampler's settings, which end the state, are numbers and not indexes.
        used = 24 if name == "state" else np.flatnonzero(words).max(initial=0) + 1
        places = random.integers(used, size=random.choice([1, 1 + used // 8]))
        values = [0, 1, 2, 3, 7, -1, -2, 1000, 2**31 - 1, -(2**31)]
        words[places] = random.choice(values, len(places))
        if name == "state":
            words[12:14] = 0  # Being frozen is no damage.
        for call in [*reads, *random.permutation(writes), *reads[:2], buffer.check]:
            try:
                with suppress(IdError, NotEnoughData):  # A step can seem to have left.
                    call()
            except FormatError:
                refusals += 1
    assert refusals or name in ("log", "heap-0", "priorities")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    fields = {"obs": Field(stack_axis=0, compress=True)}
    options = {"sampler": Prioritized(), "max_episodes": 5, "fields": fields}
    for name in ("sound", "warm"):
        buffer = ReplayBuffer(CAPACITY, path=folder / name, **options)
        for time in range(17):
            buffer.add_vector(row(time))
    reads, writes = use_everything(ReplayBuffer.open(folder / "warm"), buffer.ids)
    for call in [*reads, *writes, buffer.check]:  # Compile here, and not in each child.
        call()
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_no_damage_to_any_file_crashes_or_hangs(sound, name):
    assert run_in_child(damage_and_use, sound, name, 25) == 0
