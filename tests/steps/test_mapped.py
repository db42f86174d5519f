"""One buffer in mapped files, shared by several handles and processes."""

import contextlib
import copy
import multiprocessing
import pickle
import resource
import shutil
import sys

import numpy as np
import pytest

import relive
from relive import (
    ArgumentError,
    CapacityError,
    FieldError,
    FormatError,
    Prioritized,
    ReadOnlyError,
    ReliveError,
    ReplayBuffer,
    StorageError,
)
from relive.steps.persistence.folder_locks import MappedLock
from tests.steps.support import (
    FORK,
    buffer_of_episodes,
    contents,
    episode_ids,
    exit_code,
    refused,
    run_in_child,
    state,
    step,
    steps,
)
from tests.steps.workload import STACKED, assert_whole, learn, signed_step, signed_steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer"


def test_a_mapped_buffer_draws_like_one_in_memory(path):
    mapped, ordinary = (
        buffer_of_episodes([5, 9], open_steps=2, capacity=12, sampler=Prioritized(), path=where)
        for where in (path, None)
    )
    assert contents(mapped.sample(32, n_step=3)) == contents(ordinary.sample(32, n_step=3))


def test_a_buffer_outlives_its_handle(path):
    buffer = buffer_of_episodes([3], open_steps=2, path=str(path))
    before = state(buffer)
    del buffer
    assert state(ReplayBuffer.open(path)) == before


def test_a_handle_opened_before_the_first_write_learns_the_schema(path):
    creator = ReplayBuffer(8, path=path)
    other = ReplayBuffer.open(path)
    other.add(obs=np.uint8(1))
    with pytest.raises(FieldError, match="obs"):
        creator.add(obs=300)
    assert (creator.add(obs=2), other.get([0, 1])["obs"].tolist()) == (1, [1, 2])


def test_each_handle_has_its_own_streams_and_random_state(path):
    first = ReplayBuffer(200, path=path, seed=0)
    second, third = ReplayBuffer.open(path), ReplayBuffer.open(path)
    for t in range(50):
        first.add(terminated=t == 49)
        second.add(terminated=t == 49)
    assert episode_ids(third) == [list(range(0, 100, 2)), list(range(1, 100, 2))]
    assert len({tuple(handle.sample(16).ids) for handle in (first, second, third)}) == 3


def test_priorities_and_their_settings_are_shared(path):
    first = buffer_of_episodes([2], sampler=Prioritized(alpha=1, beta=1, eps=0), path=path)
    second = ReplayBuffer.open(path)
    second.update_priorities([1], [16])
    assert set(first.sample(100).weights) == {1, 1 / 16}
    first.sampler.alpha = 0.5
    assert (second.sampler.alpha, set(second.sample(100).weights)) == (0.5, {1, 1 / 4})


def test_windows_follow_another_handles_writes(path):
    reader = buffer_of_episodes([2] * 300 + [4], capacity=1000, path=path)
    assert set(reader.sample_sequences(20, 4).ids[:, 0]) == {600}
    writer = ReplayBuffer.open(path)
    writer.remove([601])
    writer.extend(**steps(604, 4))
    assert set(reader.sample_sequences(20, 4).ids[:, 0]) == {604}


def test_clearing_and_freezing_reach_every_handle(path):
    first = buffer_of_episodes([2], open_steps=1, path=path)
    second = ReplayBuffer.open(path)
    second.clear()
    assert first.get(first.add(**step(3))).first
    second.freeze()
    with pytest.raises(ReadOnlyError):
        first.add(**step(4))


def test_a_folder_that_holds_a_buffer_is_not_overwritten(path):
    before = state(buffer_of_episodes([3], path=path))
    with pytest.raises(ReliveError, match="open"):
        ReplayBuffer(8, path=path)
    assert state(ReplayBuffer.open(path)) == before


@pytest.mark.parametrize("written", [0, 1])
def test_a_handle_that_outlives_its_folder_leaves_the_next_buffer_there_alone(path, written):
    stale = ReplayBuffer(5000, path=path, fields=STACKED)
    if written:
        stale.add(signed_step(0, 0))
    shutil.rmtree(path)
    before = state(buffer_of_episodes([3], path=path))
    with contextlib.suppress(StorageError):
        stale.metadata["run"] = "stale"
    with contextlib.suppress(StorageError):
        for time in range(0, 6000, 2):  # Cuts, so that the files have to grow.
            stale.extend(signed_steps(0, time, 1))
    assert state(ReplayBuffer.open(path)) == before


def test_open_refuses_what_is_no_mapped_buffer(tmp_path):
    buffer_of_episodes([3]).save(tmp_path / "snapshot")
    (tmp_path / "empty").mkdir()
    for name in ("snapshot", "empty", "absent"):
        with pytest.raises((FormatError, StorageError), match=name):
            ReplayBuffer.open(tmp_path / name)
    assert not (tmp_path / "absent").exists()
    assert not list((tmp_path / "empty").iterdir())


def open_or_exit(path):
    try:
        buffer = ReplayBuffer.open(path)
        assert buffer.metadata == {}
    except (FormatError, StorageError):
        sys.exit(3)
    assert_whole(buffer.get(buffer.ids))


def test_a_shortened_file_is_refused_rather_than_a_bus_error(path):
    ReplayBuffer(5000, path=path, fields=STACKED).extend(signed_steps(0, 0, 5000))
    for file in [file for file in path.rglob("*") if file.is_file() and file.stat().st_size]:
        intact = file.read_bytes()
        file.write_bytes(intact[: len(intact) // 2])
        assert run_in_child(open_or_exit, path) == 3, file.name
        file.write_bytes(intact)
    assert run_in_child(open_or_exit, path) == 0


def write_with_little_room(path):
    buffer = ReplayBuffer(1000, path=path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    with pytest.raises((CapacityError, StorageError)):
        buffer.add(obs=np.zeros(10_000, np.uint8))
    assert buffer.add(obs=0) == 0


def test_a_disk_without_room_is_an_error_at_the_first_write(path):
    assert run_in_child(write_with_little_room, path) == 0


@pytest.mark.parametrize(
    "change", [lambda buffer: buffer.resize(9), lambda buffer: buffer.add_field("latent", 0.0)]
)
def test_a_change_of_layout_is_refused(path, change):
    buffer = buffer_of_episodes([3], path=path)
    with refused(buffer, ArgumentError, "path|mapped"):
        change(buffer)


def test_a_mapped_buffer_needs_a_capacity(path):
    with pytest.raises(ArgumentError, match="capacity"):
        ReplayBuffer(None, path=path)
    assert not path.exists()


def test_metadata_is_shared_and_checked_at_once(path):
    first, second = ReplayBuffer(4, path=path), ReplayBuffer.open(path)
    first.metadata["run"] = "a"
    second.metadata["step"] = 7
    with refused(first, ReliveError, "metadata"):
        first.metadata["model"] = object()
    assert first.metadata == second.metadata == {"run": "a", "step": 7}


def test_a_mapped_buffer_travels_as_its_path(path):
    buffer = buffer_of_episodes([5000], capacity=6000, path=path)
    message = pickle.dumps(buffer)
    pickle.loads(message).add(**step(0))
    assert (len(message) < 1000, len(buffer)) == (True, 5001)


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buffer = ReplayBuffer(4, path="buffer")
    monkeypatch.chdir(tmp_path / "buffer")
    buffer.add(obs=1)
    assert len(pickle.loads(pickle.dumps(buffer))) == 1


def test_a_snapshot_or_deep_copy_of_a_mapped_buffer_is_independent_of_it(path, tmp_path):
    buffer = buffer_of_episodes([3], open_steps=2, capacity=8, sampler=Prioritized(), path=path)
    buffer.save(tmp_path / "snapshot")
    before = state(buffer)
    for twin in (relive.load(tmp_path / "snapshot"), copy.deepcopy(buffer)):
        assert state(twin) == before
        twin.add(**step(5, end="terminated"))
        assert episode_ids(twin) == [[0, 1, 2], [3, 4, 5]]
    assert state(buffer) == before


def act(buffer, writer, start):
    start.wait(60)
    for time in range(0, 700, 7):
        buffer.add(signed_step(writer, time))
        buffer.extend(signed_steps(writer, time + 1, 6))
        learn(buffer)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_actors_and_a_learner_share_a_buffer(path, method):
    context = multiprocessing.get_context(method)
    buffer = ReplayBuffer(500, sampler=Prioritized(), fields=STACKED, path=path)
    buffer.extend(signed_steps(0, 0, 3))  # An open stream 0 that no child may inherit.
    start = context.Barrier(3)
    actors = [context.Process(target=act, args=(buffer, n, start), daemon=True) for n in (1, 2)]
    for actor in actors:
        actor.start()
    start.wait(60)
    for _ in range(200):
        learn(buffer)
    assert [exit_code(actor) for actor in actors] == [0, 0]
    assert (buffer.stats()["added"], buffer.stats()["cuts"], buffer.check()) == (1403, 0, [])
    assert {episode.size for episode in buffer.episodes} == {7}


def write_and_draw(buffer, results):
    results.put(tuple(buffer.sample(16).ids))
    buffer.add(terminated=True)


def test_a_forked_child_has_its_own_streams_and_random_state(path):
    buffer = ReplayBuffer(200, path=path, seed=0)
    buffer.extend(terminated=np.zeros(100, bool))
    buffer.sample(1)
    results = FORK.SimpleQueue()
    assert [run_in_child(write_and_draw, buffer, results) for _ in range(2)] == [0, 0]
    write_and_draw(buffer, results)
    assert len({results.get() for _ in range(3)}) == 3
    assert episode_ids(buffer) == [[100], [101], [*range(100), 102]]


def test_a_snapshot_loads_into_a_mapped_folder_whatever_the_memory(tmp_path, monkeypatch):
    fields = {"obs": relive.Field(stack_axis=0, compress=True)}
    buffer = relive.ReplayBuffer(20, fields=fields, sampler=relive.Prioritized(0.5), seed=0)
    stacks = np.stack([np.arange(t, t + 4)[:, None] * np.ones(300, np.uint8) for t in range(31)])
    buffer.extend(obs=stacks[:-1], next_obs=stacks[1:], priority=np.arange(30))
    buffer.metadata["updates"] = 7
    buffer.save(tmp_path / "saved")

    with monkeypatch.context() as patch:
        patch.setattr("os.sysconf", lambda name: 1)
        mapped = relive.load(tmp_path / "saved", path=tmp_path / "live")
    assert mapped.sample(8, n_step=2) == buffer.sample(8, n_step=2)
    other = relive.ReplayBuffer.open(tmp_path / "live")
    assert (other.metadata, other.sampler.alpha, other.check()) == ({"updates": 7}, 0.5, [])
    with pytest.raises(relive.ArgumentError, match="already holds a buffer"):
        relive.load(tmp_path / "saved", path=tmp_path / "live")


def test_a_new_mapped_buffer_is_not_started_beside_a_snapshot(path):
    ReplayBuffer(4).save(path)
    with pytest.raises(relive.ArgumentError, match=r"holds a snapshot.*relive\.load"):
        ReplayBuffer(4, path=path)
    assert [file.name for file in path.glob("*.json")] == ["relive-snapshot.json"]


@pytest.mark.parametrize("earlier", [0, 1], ids=["first write", "files grow"])
def test_a_handle_sees_a_write_that_comes_the_moment_that_opening_lets_go(
    path, earlier, monkeypatch
):
    writer, unlock = ReplayBuffer(1000, path=path), MappedLock.__exit__
    for _ in range(earlier):
        writer.add(obs=0.0, next_obs=1.0)

    def unlock_and_write(lock, *raised):
        unlock(lock, *raised)
        monkeypatch.undo()
        writer.extend(obs=np.zeros(500), next_obs=np.ones(500))

    monkeypatch.setattr(MappedLock, "__exit__", unlock_and_write)
    reader = ReplayBuffer.open(path)
    assert list(reader.fields) == ["obs", "next_obs"]
    assert reader.check() == []
    assert reader.get(reader.ids)["next_obs"].tolist() == [1.0] * (500 + earlier)
