"""A loaded snapshot is the buffer that was saved."""

import gc
import multiprocessing
import pickle
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import relive
from relive import Field, FieldError, Prioritized, ReadOnlyError, ReliveError, ReplayBuffer, Uniform
from tests.steps.support import (
    buffer_of_episodes,
    contents,
    episode_ids,
    run_in_child,
    state,
    step,
    steps,
)
from tests.steps.workload import STACKED, signed, signed_steps
from tests.support import python


def reloaded(buffer, folder):
    buffer.save(folder)
    return relive.load(folder)


def folder_size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_priorities_episodes_and_the_next_batch_survive(tmp_path):
    buffer = buffer_of_episodes([1, 2], sampler=Prioritized(alpha=1, beta=1, eps=0))
    buffer.update_priorities([0, 1, 2], [1, 2, 5])
    buffer.sample(7)
    loaded = reloaded(buffer, tmp_path)
    assert state(loaded) == state(buffer)
    batch = loaded.sample(800)
    assert contents(batch) == contents(buffer.sample(800))
    assert np.bincount(batch.ids).tolist() == [100, 200, 500]


def test_a_loaded_sampler_keeps_its_settings_after_its_buffer_has_gone(tmp_path):
    sampler = reloaded(ReplayBuffer(2, sampler=Prioritized(1, 0.5, 0.25)), tmp_path).sampler
    gc.collect()
    assert (sampler.alpha, sampler.beta, sampler.eps) == (1, 0.5, 0.25)


def test_an_empty_buffer_keeps_its_settings(tmp_path):
    loaded = reloaded(ReplayBuffer(2, fields={"obs": Field(dtype="uint8")}), tmp_path)
    assert loaded.extend(**steps(0, 3)).tolist() == [0, 1, 2]
    assert (len(loaded), loaded.get([2])["obs"].dtype) == (2, np.uint8)


def test_a_reset_after_a_load_starts_a_new_episode(tmp_path):
    loaded = reloaded(buffer_of_episodes([], open_steps=3, capacity=16), tmp_path)
    loaded.extend(**steps(100, 4, end="terminated"))
    assert episode_ids(loaded) == [[0, 1, 2], [3, 4, 5, 6]]


def test_without_a_next_field_nothing_proves_that_a_stream_goes_on(tmp_path):
    buffer = ReplayBuffer(16)
    buffer.extend(reward=[1, 1, 1], terminated=[False] * 3)
    loaded = reloaded(buffer, tmp_path)
    loaded.extend(reward=[1, 1, 1, 1], terminated=[False, False, False, True])
    assert episode_ids(loaded) == [[0, 1, 2], [3, 4, 5, 6]]


def test_a_matching_next_field_continues_the_episode(tmp_path):
    loaded = reloaded(buffer_of_episodes([], open_steps=3, capacity=16), tmp_path)
    loaded.add(**step(3, end="terminated"))
    assert episode_ids(loaded) == [[0, 1, 2, 3]]


def train(buffer, rounds):
    """Act and learn so that each draw feeds back into the buffer, and give all that was drawn."""
    drawn = []
    for time in rounds:
        buffer.add_vector(signed(np.arange(3), np.arange(3) * 2 + time, width=40))
        batch = buffer.sample(8, n_step=3)
        if isinstance(buffer.sampler, Prioritized):
            buffer.sampler.beta = min(1.0, buffer.sampler.beta + 0.01)
            buffer.update_priorities(batch.ids, batch["reward"] * batch.weights + time % 11)
        drawn += [batch, buffer.sample(2, replace=False)]
        if time > 7:
            drawn += [buffer.sample_sequences(3, 2 + time % 2), buffer.sample(4, complete=True)]
            drawn += buffer.sample_episodes(2)
    return [contents(batch) for batch in drawn]


@pytest.mark.parametrize("sampler", [Uniform, Prioritized])
@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 50},
        {"capacity": None, "max_episodes": 4},
        {"capacity": 50, "fields": STACKED},
        {"capacity": 50, "fields": {"pixels": Field(stack_axis=0, compress=True)}},
    ],
    ids=["ring", "growing", "stacked", "compressed"],
)
def test_a_run_that_is_saved_and_loaded_goes_on_bit_for_bit(sampler, options, tmp_path):
    steady, resumed = (ReplayBuffer(sampler=sampler(), seed=5, **options) for _ in range(2))
    for start in range(0, 65, 13):
        rounds = range(start, start + 13)
        assert train(resumed, rounds) == train(steady, rounds)
        resumed = reloaded(resumed, tmp_path)
    assert state(resumed) == state(steady)


def test_metadata_nesting_and_frozenness_survive(tmp_path):
    buffer = ReplayBuffer(4)
    buffer.add({"../obs": {"a/b": (1, 2.5)}, "é\n": True})
    buffer.metadata.update(notes={"0": ["naïve", None, 2**63, 0.1]})
    buffer.freeze()
    loaded = reloaded(buffer, tmp_path / "snapshot")
    assert state(loaded) == state(buffer)
    assert [path.name for path in tmp_path.iterdir()] == ["snapshot"]
    with pytest.raises(ReadOnlyError):
        loaded.clear()


def test_a_loaded_buffer_keeps_checking_its_schema_and_does_not_need_its_folder(tmp_path):
    loaded = reloaded(buffer_of_episodes([3]), tmp_path)
    with pytest.raises(FieldError):
        loaded.add(other=1)
    before = state(loaded)
    buffer_of_episodes([1, 1]).save(tmp_path)
    assert state(loaded) == before
    assert len(relive.load(tmp_path)) == 2


def test_metadata_that_is_not_json_spoils_no_snapshot(tmp_path):
    buffer = buffer_of_episodes([3])
    before = state(reloaded(buffer, tmp_path))
    buffer.metadata["model"] = object()
    with pytest.raises(ReliveError, match="metadata"):
        buffer.save(tmp_path)
    assert state(relive.load(tmp_path)) == before


def test_a_snapshot_loads_onto_a_device(tmp_path):
    torch = pytest.importorskip("torch")
    buffer = buffer_of_episodes([3, 4], sampler=Prioritized())
    buffer.save(tmp_path)
    batch = relive.load(tmp_path, device="cpu").sample(8, n_step=2)
    assert torch.is_tensor(batch["obs"])
    assert contents(batch) == contents(buffer.sample(8, n_step=2))


def test_saving_removes_its_own_stale_files_and_no_others(tmp_path):
    buffer = ReplayBuffer(2000)
    buffer.extend(signed_steps(0, 0, 2000))
    buffer.save(tmp_path)
    size = folder_size(tmp_path)
    folders = {path.parent for path in tmp_path.rglob("*")}
    suffixes = {path.suffix for path in tmp_path.rglob("*")} | {".tmp", ".pt"}
    foreign = [folder / f"mine{suffix}" for folder in folders for suffix in suffixes]
    for path in foreign:
        path.write_text("mine")
    for lap in range(1, 5):
        buffer.extend(signed_steps(0, 2000 * lap, 2000))
        buffer.save(tmp_path)
    assert {path.read_text() for path in foreign} == {"mine"}
    assert folder_size(tmp_path) < 1.5 * size


def test_a_mostly_empty_buffer_makes_a_small_snapshot(tmp_path):
    buffer = ReplayBuffer(1_000_000, sampler=Prioritized(), fields=STACKED)
    buffer.extend(signed_steps(0, 0, 100))
    assert state(reloaded(buffer, tmp_path)) == state(buffer)
    assert folder_size(tmp_path) < 1_000_000


def bytes_written():
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def save_a_gigabyte_twice(folder):
    rng = np.random.default_rng(0)
    buffer = ReplayBuffer(1_000_000, sampler=Prioritized())
    noise = rng.random((1001, 250), np.float32)

    def write(thousands):
        for _ in range(thousands):
            obs = noise + rng.random()
            buffer.extend(steps(0, 1000, end="truncated") | {"obs": obs[:-1], "next_obs": obs[1:]})

    write(1000)
    peak, written = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, bytes_written()
    buffer.save(folder)
    assert (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) * 1024 < 100e6
    assert bytes_written() - written > 0.8e9

    write(10)
    buffer.update_priorities(rng.choice(buffer.ids, 10_000), rng.random(10_000))
    written = bytes_written()
    buffer.save(folder)
    assert bytes_written() - written < 0.05e9
    ids = buffer.ids[::97]
    assert contents(relive.load(folder).get(ids)) == contents(buffer.get(ids))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")
def test_saving_a_gigabyte_takes_little_memory_and_saving_again_writes_little(tmp_path):
    try:
        assert run_in_child(save_a_gigabyte_twice, tmp_path) == 0
    finally:
        for path in tmp_path.rglob("*"):
            if path.is_file():
                path.unlink()


def draw_and_clear(buffer, results):
    results.send(contents(buffer.sample(16)))
    buffer.clear()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_gets_a_copy_of_a_buffer_in_memory(method):
    context = multiprocessing.get_context(method)
    buffer = buffer_of_episodes([30, 40], sampler=Prioritized())
    before = state(buffer)
    results, sender = context.Pipe(duplex=False)
    assert run_in_child(draw_and_clear, buffer, sender, context=context) == 0
    fields, attributes = results.recv()
    assert fields == contents(buffer.get(np.frombuffer(attributes["ids"][2], np.int64)))[0]
    assert state(buffer) == before


def test_a_pickle_names_no_private_module():
    buffer = relive.ReplayBuffer(4, sampler=relive.Prioritized())
    buffer.add(x=1)
    kept = [buffer, buffer.sampler, buffer.fields, relive.Uniform(), relive.RateLimit(1, 1, 1)]
    assert b"relive." not in pickle.dumps(kept)


@pytest.mark.parametrize("added", [150_000, 250_000, 400_000])
def test_a_snapshot_of_many_files_loads_whole(added, tmp_path, monkeypatch):
    monkeypatch.setattr("relive.steps.persistence.chunks.PACK_BYTES", 2**20)
    buffer = ReplayBuffer(200_000, sampler=Prioritized(), seed=0)
    for start in range(0, added, 10_000):
        ids = np.arange(start, start + 10_000)
        buffer.extend(x=ids, done=ids % 7001 == 0, priority=ids % 5, stream=start // 10_000 % 2)
    buffer.remove(buffer.ids[::999])
    buffer.save(tmp_path)
    loaded = relive.load(tmp_path)
    assert loaded.check() == []
    assert loaded.stats() == buffer.stats()
    assert np.array_equal(loaded.get(buffer.ids)["x"], buffer.ids)
    assert np.array_equal(loaded.locate(buffer.ids), buffer.locate(buffer.ids))


def test_a_thread_that_outlives_the_main_one_saves_and_loads(tmp_path):
    program = """if True:
        import threading, relive
        buffer = relive.ReplayBuffer(9)
        buffer.extend(x=[3, 4])

        def train():
            threading.main_thread().join()
            buffer.save("late")
            print(relive.load("late").get([0, 1])["x"])

        threading.Thread(target=train).start()
    """
    assert python("-c", program, cwd=tmp_path) == "[3 4]"
