"""`ShardedBuffer` on a real local cluster. The last test kills a node."""

import itertools
import json
import re
import runpy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relive
from tests.compatibility.test_old_buffers import assert_observations
from tests.integrations.ray.support import (
    assert_frequencies,
    assert_same_steps,
    error_in_a_fork,
    eventually,
    held,
    kill,
    observations,
    paused,
    step,
    steps,
    write_at_random,
)
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::relive.CutWarning")


@pytest.mark.parametrize("seed", range(5))
def test_mixed_writes_read_back_as_from_one_buffer(uniform, seed):
    plain = relive.ReplayBuffer(201)
    write_at_random([plain, uniform], seed)
    for n_step in (1, 3, None):
        assert_same_steps(held(uniform, n_step=n_step), held(plain, n_step=n_step))
    ignored = dict.fromkeys(["added", "sampled"], 0)
    assert uniform.stats() | ignored == pytest.approx(plain.stats() | ignored)
    assert len(set(uniform.ids)) == len(uniform) == len(plain)
    windows = [b.get(b.shift(held(b).ids[:, None], np.arange(-2, 3))) for b in (uniform, plain)]
    assert_same_steps(*windows)
    batch = uniform.sample(64, n_step=3, gamma=0.5)
    assert_same_steps(batch, uniform.get(batch.ids, n_step=3, gamma=0.5))


def test_cameras_text_and_offsets_read_back_as_from_one_buffer(sharded, tmp_path):
    fields = {"obs.camera": relive.Field(compress="jpeg", quality=70)}
    frames = np.random.default_rng(0).integers(0, 256, (2, 6, 16, 16, 3), np.uint8)
    plain = relive.ReplayBuffer(40, fields=fields)
    buffer = sharded.ShardedBuffer(40, fields=fields, timeout=200)
    for each, stream in itertools.product((plain, buffer), (0, 1)):
        time = np.arange(6) + 10 * stream
        each.extend(
            stream=stream,
            obs={"camera": frames[stream, :-1], "time": time[:-1]},
            next_obs={"camera": frames[stream, 1:], "time": time[1:]},
            task=[f"stack {stream}"] * 5,
            terminated=np.arange(5) == 2,
        )
    buffer.save(tmp_path)
    buffer.close()
    buffer = sharded.ShardedBuffer.load(tmp_path, timeout=200)
    options = {"offsets": {"obs": [-1, 0], "task": range(3)}, "pad": "zeros"}
    for batch in (buffer.sample(30, **options), buffer.get(buffer.ids, **options)):
        times = batch["obs.time"][:, 1]
        expected = plain.get(times % 10 + times // 10 * 5, **options)
        np.testing.assert_equal(dict(batch), dict(expected))
        np.testing.assert_equal(batch.masks, expected.masks)
    ends = buffer.ids[buffer.get(buffer.ids)["terminated"]]
    assert buffer.shift(ends, 1).tolist() == [-1, -1]
    assert set(buffer.get(buffer.shift(ends, 1, cross_episodes=True))["obs.time"]) == {3, 13}
    with pytest.raises(relive.ArgumentError, match="offsets of 'obs'"):
        buffer.sample(1, offsets={"obs": [[0]]})
    buffer.close()


def test_large_writes_keep_their_order_values_and_priorities(sharded):
    sampler, fields = relive.Prioritized(), {"obs.image": relive.Field(stack_axis=1)}
    plain = relive.ReplayBuffer(400, sampler=sampler, fields=fields)
    buffer = sharded.ShardedBuffer(400, sampler=sampler, fields=fields, write_batch=7, timeout=200)
    images = np.random.default_rng(0).random((41, 32, 16))

    def large(start, stop):
        obs = {"image": images[start : stop + 1].copy(), "pair": (np.arange(start, stop + 1),)}
        now, later = (dict(relive.Batch(obs)[rows]) for rows in (slice(-1), slice(1, None)))
        return {"obs": now, "next_obs": later, "reward": np.arange(start, stop, dtype=np.float32)}

    for each in (plain, buffer):
        each.add(relive.Batch(large(0, 1))[0], priority=2)
        each.extend(values := large(1, 11), priority=-np.arange(10))
        values["obs"]["image"][:] = 0  # The buffer has its own copy.
        each.extend(**large(11, 21))
        each.add(relive.Batch(large(21, 22))[0])
        each.extend(
            relive.Batch.concat(map(relive.Batch, [large(22, 26), large(27, 33)])), stream=1
        )
        for error, change in [
            (relive.ArgumentError, {"priority": np.nan}),
            (relive.ArgumentError, {"priority": [1, 2]}),
            (relive.ArgumentError, {"stream": -1}),
            (relive.FieldError, {"reward": np.zeros(9, np.float32)}),
            (relive.FieldError, {"reward": np.zeros((8, 2), np.float32)}),
            (relive.FieldError, {"other": np.zeros(8)}),
        ]:
            with pytest.raises(error):
                each.extend(**(large(32, 40) | change))
    buffer.flush()
    for n_step in (1, None):
        assert_same_steps(
            buffer.get(buffer.ids, n_step=n_step), plain.get(plain.ids, n_step=n_step)
        )
    assert buffer.priorities(buffer.ids).tolist() == plain.priorities(plain.ids).tolist()
    assert buffer.sampler is sampler
    buffer.close()


def test_each_shard_evicts_on_its_own_in_the_order_of_writing(uniform):
    uniform.extend(steps(9000, 3), stream=1)
    for t in range(100):
        uniform.add_vector(step(np.array([t, 1000 + t]), terminated=[False] * 2), streams=[0, 2])
    assert observations(uniform) == [*range(50, 100), *range(1049, 1100), 9000, 9001, 9002]


def test_shards_go_to_each_node_in_turn(uniform, prioritized):
    first, second = (status["node"] for status in uniform.status())
    assert first != second
    assert [status["node"] for status in prioritized.status()] == [first, second, first]


def test_steps_are_edited_and_removed_by_id(uniform):
    for stream in (0, 1):
        uniform.extend(steps(10 * stream, 2), stream=stream)
    ids = held(uniform).ids
    assert uniform.update(ids[[0, 3]], reward=[7, 8]) == uniform.remove(ids[[1]]) == 0
    assert held(uniform)["reward"].tolist() == [7, 10, 8]
    with pytest.raises(relive.IdError, match=f"Step {ids[1]} has left"):
        uniform.get(ids)
    with pytest.raises(relive.IdError, match="never gave out"):
        uniform.remove([ids[0], ids[3] + 2 * 10**6])
    assert uniform.remove(ids[1:3]) == 1
    assert observations(uniform) == [0, 11]
    assert uniform.get(ids[0])["obs"] == 0
    assert uniform.get([[-1]]).mask.tolist() == [[False]]


def test_a_slow_shard_does_an_edit_once(sharded, uniform, monkeypatch):
    uniform.extend(steps(0, 3))
    shards, ids = uniform._handle.shards, uniform.ids

    def lose_patience(sent):
        monkeypatch.undo()
        shards.mark_down(0)
        return {}

    monkeypatch.setattr(shards, "collect", lose_patience)
    with pytest.warns(sharded.ShardWarning, match="not answering"):
        assert shards.ask_all("remove", {0: (ids[:2],)}) == {0: 0}  # None had left before.
    assert observations(uniform) == [2]


@pytest.mark.parametrize("size", [1, 7, 512])
def test_uniform_draws_ignore_how_unevenly_shards_are_filled(uniform, size):
    uniform.extend(steps(0, 2), stream=0)
    uniform.extend(steps(2, 23), stream=1)
    before = uniform.stats()["sampled"]
    batches = [uniform.sample(size) for _ in range(4000 // size)]
    drawn = relive.Batch.concat(batches)
    assert_frequencies(drawn["obs"], dict.fromkeys(range(25), 1))
    assert_frequencies(drawn["obs"] < 2, {True: 2, False: 23})
    assert (drawn.weights == 1).all()
    assert uniform.stats()["sampled"] - before == drawn.size
    batches[0]["obs"][:] = -1  # The caller owns it.


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 0.4)])
def test_chances_and_weights_are_those_of_one_big_buffer(prioritized, alpha, beta):
    priorities = np.array([400, 1, 2, 3, 4, 5, 6, 0, 30, 90.0])
    for stream, (start, stop) in enumerate([(0, 1), (1, 8), (8, 10)]):
        prioritized.extend(steps(start, stop - start), stream=stream)
    prioritized.update_priorities(held(prioritized).ids, -priorities[:, None])
    prioritized.sampler.alpha, prioritized.sampler.beta = alpha, beta
    masses, batches = priorities**alpha, [prioritized.sample(100) for _ in range(300)]
    drawn = np.array([batch["obs"] for batch in batches])
    assert_frequencies(drawn, {obs: mass for obs, mass in enumerate(masses) if mass})
    assert_frequencies(drawn[:, :5] == 0, {True: masses[0], False: masses[1:].sum()})
    for batch in batches:
        weights = (10 * masses[batch["obs"]] / masses.sum()) ** -beta
        np.testing.assert_allclose(batch.weights, weights / weights.max(), rtol=1e-5)


def test_only_eligible_steps_count_towards_a_shards_share(prioritized):
    prioritized.extend(steps(0, 4, ends=True), stream=0, priority=[1, 2, 50, 50])
    prioritized.extend(steps(10, 3), stream=1, priority=5)
    for obs in (20, 30, 40):
        prioritized.add(step(obs, terminated=True), stream=2, priority=9)
    windows = prioritized.sample_sequences(4000, 3)
    assert_frequencies(windows["obs"][:, 0], {0: 1, 1: 2, 10: 5})
    assert (np.diff(windows["obs"]) == 1).all()
    np.testing.assert_allclose(windows.weights, 1 / prioritized.priorities(windows.ids[:, 0]))
    crossing = prioritized.sample_sequences(4000, 3, cross_episodes=True)
    assert_frequencies(crossing["obs"][:, 0], {0: 1, 1: 2, 10: 5, 20: 9})
    ended = {0: 1, 1: 2, 2: 50, 3: 50, 20: 9, 30: 9, 40: 9}
    assert_frequencies(prioritized.sample(4000, complete=True)["obs"], ended)
    padded = prioritized.sample_sequences(4000, 3, pad=True)
    assert_frequencies(padded["obs"][:, 0], ended | {10: 5, 11: 5, 12: 5})
    assert ((padded.ids >= 0) == padded.mask).all()
    assert prioritized.sample(7, replace=False, complete=True).size == 7
    with pytest.raises(relive.NotEnoughData, match="5 steps in a row"):
        prioritized.sample_sequences(1, 5)


def test_draws_without_replacement_follow_one_another(prioritized):
    masses = [1, 2, 3, 6, 4]
    prioritized.extend(steps(0, 4), stream=0, priority=masses[:4])
    prioritized.add(step(4), stream=1, priority=masses[4])
    drawn = [prioritized.sample(2, replace=False)["obs"] @ [10, 1] for _ in range(300)]
    pairs = itertools.permutations(range(5), 2)
    chances = {10 * a + b: masses[a] * masses[b] / (16 - masses[a]) for a, b in pairs}
    assert_frequencies(drawn, chances)
    with pytest.raises(relive.NotEnoughData, match="6 different steps, and 5 can"):
        prioritized.sample(6, replace=False)


def test_steps_of_mass_zero_are_drawn_only_if_there_are_no_others(prioritized):
    with pytest.raises(relive.NotEnoughData, match="empty"):
        prioritized.sample(1)
    prioritized.extend(steps(0, 3), stream=0, priority=0)
    prioritized.add(step(3), stream=1, priority=0)
    assert_frequencies(prioritized.sample(2000)["obs"], dict.fromkeys(range(4), 1))
    prioritized.add(step(4), stream=2, priority=1e-3)
    prioritized.flush()
    assert set(prioritized.sample(2000)["obs"]) == {4}


def test_a_new_step_gets_the_largest_priority_of_any_shard(prioritized):
    prioritized.add(step(0), stream=0, priority=1000)
    prioritized.add(step(1), stream=1)
    prioritized.update_priorities(held(prioritized).ids[:1], 2000)
    prioritized.add(step(2), stream=2)
    assert prioritized.priorities(held(prioritized).ids).tolist() == [2000, 1000, 2000]


def test_no_batch_is_older_than_a_second(uniform):
    uniform.add(step(0), stream=0)
    for _ in range(40):
        uniform.sample(50)
    uniform.extend(steps(1, 9), stream=1)
    time.sleep(1.05)
    assert_frequencies([uniform.sample(50)["obs"] for _ in range(4)], dict.fromkeys(range(10), 1))


def test_a_busy_learner_sees_a_change_within_two_fetches(prioritized):
    for stream in (0, 1):
        prioritized.add(step(stream), stream=stream, priority=1 - stream)
    ids = held(prioritized).ids
    assert {obs for _ in range(200) for obs in prioritized.sample(4)["obs"]} == {0}
    prioritized.update_priorities(ids, [0, 1])
    len(prioritized)  # The shards now have the update, but the prefetched batches are kept.
    drawn = [prioritized.sample(4)["obs"] for _ in range(100)]
    assert set(np.ravel(drawn[2 * 32 :])) == {1}


def test_threads_share_a_handle(uniform):
    def work(stream):
        for t in range(40):
            uniform.add(step(100 * stream + t), stream=stream)
            assert uniform.sample(2).size == 2

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert held(uniform, n_step=None)["next_obs"].tolist() == sorted([40, 140, 240, 340] * 40)


def test_a_bad_write_raises_and_loses_nothing(prioritized):
    prioritized.add(step(0), priority=3)
    ids = prioritized.ids
    prioritized.add(step(1), priority=4)
    for error, call in [
        (relive.FieldError, lambda: prioritized.add(step(0.5))),
        (relive.FieldError, lambda: prioritized.add(obs=1)),
        (relive.ArgumentError, lambda: prioritized.add(step(2), stream=-1)),
        (relive.ArgumentError, lambda: prioritized.extend(steps(2, 2), priority=[1, np.nan])),
        (relive.ArgumentError, lambda: prioritized.update_priorities(ids, [np.inf])),
        (relive.ArgumentError, lambda: prioritized.update_priorities(ids, [1, 2])),
        (relive.ArgumentError, lambda: prioritized.update_priorities([0.5], [1])),
        (relive.ArgumentError, lambda: prioritized.sample(0)),
        (relive.ArgumentError, lambda: prioritized.sample(1, gamma=2)),
        (relive.ArgumentError, lambda: prioritized.sample_sequences(1, 0)),
        (relive.FieldError, lambda: prioritized.sample(1, fields=["osb"])),
        (relive.IdError, lambda: prioritized.get([-2])),
        (relive.ArgumentError, lambda: prioritized.update(ids, [1])),
        (relive.ArgumentError, lambda: prioritized.update(ids, {"reward": [1]}, reward=[2])),
    ]:
        with pytest.raises(error):
            call()
    prioritized.update_priorities([3 * 10**9], [1])
    prioritized.update_priorities(ids, [5])
    with pytest.raises(relive.IdError, match="never gave out the id 3000000000"):
        prioritized.flush()
    prioritized.flush()
    assert prioritized.priorities(held(prioritized).ids).tolist() == [5, 4]


def test_bad_settings_are_refused(sharded, uniform, tmp_path):
    for options in ({"shards": 0}, {"shards": 11}, {"timeout": 0}, {"name": "uniform"}):
        with pytest.raises(relive.ArgumentError):
            sharded.ShardedBuffer(10, **options)
    with pytest.raises(relive.IdError, match="no buffer named 'other'"):
        sharded.ShardedBuffer.find("other")
    with pytest.raises(relive.FormatError, match="not a saved ShardedBuffer"):
        sharded.ShardedBuffer.load(tmp_path)
    uniform.save(tmp_path)
    with pytest.raises(relive.ArgumentError, match="holds a saved buffer"):
        sharded.ShardedBuffer(10, snapshots=tmp_path)
    manifest = tmp_path / "relive-shards.json"
    saved = json.loads(manifest.read_text())
    for change, words in [({"version": 99}, "Upgrade relive"), ({"lineage": "../x"}, "damaged")]:
        manifest.write_text(json.dumps(saved | change))
        with pytest.raises(relive.FormatError, match=words):
            sharded.ShardedBuffer.load(tmp_path)
    manifest.write_text(json.dumps(saved))
    next(tmp_path.glob("shard-1-*/chunks-*")).unlink()
    with pytest.raises(relive.FormatError, match="missing"):
        sharded.ShardedBuffer.load(tmp_path)


def test_each_handle_has_its_own_streams_and_an_idle_one_sends_its_steps(ray, sharded, uniform):
    @ray.remote
    def write_to(buffer, values):
        buffer.extend(values)

    uniform.add(step(0))
    for start in (1, 3, 5):
        ray.get(write_to.remote(uniform, steps(start, 2)))
    found = sharded.ShardedBuffer.find("uniform")
    with pytest.raises(relive.FieldError):
        found.add(other=1)
    found.add(step(7))
    eventually(lambda: len(uniform) == 8)
    assert held(uniform).first.nonzero()[0].tolist() == [0, 1, 3, 5, 7]
    assert [status["steps"] for status in uniform.status()] == [4, 4]


def test_a_prefetcher_keeps_to_the_handles_device(sharded, uniform):
    found = sharded.ShardedBuffer.find("uniform", device="meta")
    found.add(step(0))
    [batch] = relive.integrations.torch.Prefetcher(found, 2, batches=1)
    assert batch["obs"].device.type == found.device.type == "meta"


def test_a_forked_worker_is_refused(sharded, uniform):
    uniform.add(step(0))
    uniform.flush()
    uniform.sample(2)
    calls = (lambda: uniform.add(step(1)), lambda: uniform.sample(2), lambda: len(uniform))
    assert all("forked process" in error_in_a_fork(call) for call in calls)


def test_shards_that_fit_on_no_node_are_not_awaited_for_ever(sharded, monkeypatch):
    monkeypatch.setattr(sharded._handle.launch, "_LEAST_SECONDS_TO_PLACE", 0)
    with pytest.raises(sharded.ShardError, match="not started shard 0 within 1 s"):
        sharded.ShardedBuffer(10, timeout=1, actor_options={"num_cpus": 99})


def test_a_stalled_shard_holds_writers_back_and_loses_nothing(sharded, tmp_path):
    fields = {"obs": {"image": relive.Field(stack_axis=0, compress=True)}}
    buffer = sharded.ShardedBuffer(999, fields=fields, device="cpu", write_batch=10, timeout=3)
    frames, written = np.arange(600 * 4, dtype=np.int16).reshape(600, 4), 0

    def write(t, stream=0):
        obs = {"image": frames[t : t + 2], "pair": (t, 0.5)}
        buffer.add(obs=obs, reward=t, stream=stream)

    buffer.extend(reward=[])  # This fixes no fields.
    write(500, stream=1)
    with paused(eventually(lambda: buffer.status()[0])):
        with pytest.raises(sharded.ShardError, match="within 3 s"):  # noqa: PT012
            for written in range(500):
                write(written)
        with pytest.warns(sharded.ShardWarning, match="Shard 0 of 2 is not answering"):
            assert set(buffer.sample(20)["reward"].tolist()) == {500}
    assert 1 <= written <= 30
    eventually(lambda: len(buffer) == written + 1)
    batch = buffer.get(buffer.ids[:written])
    assert batch["obs"]["pair"][0].tolist() == list(range(written))
    assert batch["obs"]["image"][:, 1].tolist() == frames[1 : written + 1].tolist()
    write(0)
    buffer.close()
    for call in (lambda: write(1), lambda: buffer.update_priorities(batch.ids, 1)):
        with pytest.raises(sharded.ShardError, match="gone for good"):
            call()


def test_a_killed_shard_comes_back_and_the_whole_saves_and_loads(ray, sharded, tmp_path):
    sampler = relive.Prioritized(alpha=1, beta=0.7, eps=0)
    buffer = sharded.ShardedBuffer(100, sampler=sampler, timeout=200)
    buffer.extend(steps(0, 3), stream=0, priority=1)
    buffer.extend(steps(10, 2), stream=1, priority=2)
    buffer.save(tmp_path)
    buffer.extend(step(np.array([12, 12]), next_obs=[12, 12], terminated=[False] * 2), stream=1)
    old_ids = held(buffer).ids

    kill(buffer.status()[1])
    with pytest.warns(sharded.ShardWarning) as warned:  # noqa: PT031
        assert set(buffer.sample(200)["obs"]) == {0, 1, 2}
        buffer.extend(steps(12, 2), stream=1, priority=3)
        buffer.flush()
        eventually(lambda: len(buffer) == 7)
    assert re.search("not answering.*restarted from its snap", str([w.message for w in warned]))
    # The new steps have the lost ones' places, and their `obs` follows on from the snapshot.
    buffer.update_priorities(old_ids[3:], [5, 6, 99, 99])
    before = held(buffer, n_step=4)
    assert buffer.priorities(before.ids).tolist() == [1, 1, 1, 5, 6, 3, 3]
    assert before["next_obs"].tolist() == [3, 3, 3, 12, 12, 14, 14]
    with pytest.raises(relive.IdError, match="restarted without it"):
        buffer.get(old_ids[-1:])

    buffer.save(tmp_path)
    stats = buffer.stats()
    buffer.close()
    loaded = sharded.ShardedBuffer.load(tmp_path, name="loaded", timeout=200)
    assert (loaded.stats(), loaded.sampler, loaded.capacity) == (stats, sampler, 100)
    assert_same_steps(loaded.get(before.ids, n_step=4), before)
    masses = dict(zip(before.ids, [1, 1, 1, 5, 6, 3, 3], strict=True))
    assert_frequencies(loaded.sample(3000).ids, masses)
    with pytest.raises(relive.FieldError):
        loaded.add(other=1)

    ray.kill(ray.get_actor("relive/loaded/0"))
    with pytest.warns(sharded.ShardWarning):
        eventually(lambda: len(loaded) == 4)
    loaded.add(step(3), stream=0)
    loaded.add(step(3), stream=1)
    with pytest.raises(sharded.ShardError, match="gone for good"):
        loaded.flush()
    loaded.close()


@pytest.mark.parametrize("stored", [1, 2])
def test_a_folder_of_each_format_loads_and_is_saved_in_the_current_one(sharded, tmp_path, stored):
    folder = shutil.copytree(ROOT / f"tests/compatibility/format-{stored}/sharded", tmp_path / "a")
    times = [1, 2, 3, 4, 5, 6, 20, 21, 22]
    for version in (stored, 2):
        assert json.loads((folder / "relive-shards.json").read_text())["version"] == version
        buffer = sharded.ShardedBuffer.load(folder, timeout=200)
        batch = buffer.get(buffer.ids)
        assert batch.ids.tolist() == [2, 4, 6, 8, 10, 12, 1, 3, 5]
        assert batch["reward"].tolist() == times
        assert_observations(batch, times)
        assert buffer.priorities(batch.ids).tolist() == [t + 1 for t in times]
        assert buffer.sampler == relive.Prioritized(alpha=0.5, beta=0.25, eps=0)
        buffer.save(folder)
        buffer.close()


def test_a_save_clears_what_a_killed_one_left_and_nothing_else(uniform, tmp_path):
    uniform.add(step(0))
    uniform.save(tmp_path)
    (tmp_path / "shard-0-notes").mkdir()
    whole = set(tmp_path.iterdir())
    shutil.copytree(next(tmp_path.glob("shard-1-*")), tmp_path / f"shard-1-{'a' * 16}")
    (tmp_path / f"relive-shards.json.{'b' * 16}.part").touch()
    uniform.save(tmp_path)
    assert set(tmp_path.iterdir()) == whole


def test_a_buffer_is_found_while_a_shard_is_down_and_draws_without_its_coordinator(ray, sharded):
    buffer = sharded.ShardedBuffer(10, name="frail", timeout=200)
    buffer.extend(steps(0, 3))
    buffer.flush()
    with paused(buffer.status()[0]):
        found = sharded.ShardedBuffer.find("frail")
    ray.kill(ray.get_actor("relive/frail/coordinator"))
    assert set(found.sample(50)["obs"]) == {0, 1, 2}
    with pytest.raises(sharded.ShardError, match="coordinator is gone"):
        found.add(step(3))
    buffer.close()


@pytest.mark.parametrize("manual", ["docs", "tests/compatibility/manual-0.1"])
def test_the_manual_runs(ray, tmp_path, monkeypatch, manual):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```py\n(.*?)^```$", (ROOT / manual / "ray.md").read_text(), re.M | re.S)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks), names)
    assert names["batch"].size == 256


def test_the_apex_example_learns(ray, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    mean_return = runpy.run_path(ROOT / "examples/apex.py")["train"](actors=2, updates=5000)
    print(f"Mean return: {mean_return}")
    assert mean_return > 40  # An untrained agent gets 9, and a random one 22.


def test_a_killed_nodes_shard_moves_and_restarts_from_its_timed_snapshot(
    cluster, sharded, tmp_path
):
    buffer = sharded.ShardedBuffer(100, snapshots=tmp_path, snapshot_every=0.2, timeout=200)
    for stream in (0, 1):
        buffer.extend(steps(10 * stream, 5), stream=stream)
    buffer.flush()
    eventually(lambda: [len(relive.load(path)) for path in tmp_path.glob("shard-*")] == [5, 5])
    [node], ids = cluster.worker_nodes, buffer.ids
    doomed = [status["node"] for status in buffer.status()].index(node.node_id)

    cluster.remove_node(node, allow_graceful=False)
    with pytest.warns(sharded.ShardWarning) as warned:  # noqa: PT031
        eventually(lambda: len(buffer) == 5)
        assert set(buffer.sample(200)["obs"] // 10) == {1 - doomed}
        eventually(lambda: len(buffer) == 10)
    assert f"Shard {doomed} has restarted from its snapshot" in str(warned[-1].message)
    assert {status["node"] for status in buffer.status()} == {cluster.head_node.node_id}
    assert buffer.ids.tolist() == ids.tolist()

    shutil.rmtree(tmp_path)
    tmp_path.touch()
    buffer.add(step(5))
    with pytest.warns(sharded.ShardWarning, match="cannot take its snapshot") as warned:
        eventually(lambda: len(buffer) and len(warned))
    buffer.close()
