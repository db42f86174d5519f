"""The prefetching iterator and the dataset."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from relive import ArgumentError, Batch, NotEnoughData, Prioritized, RateLimit, ReplayBuffer
from relive.integrations import torch as integration
from relive.integrations.torch import Prefetcher, ReplayDataset
from tests.support import complaints


def filled(count=1000, **options):
    buffer = ReplayBuffer(count, seed=0, **options)
    buffer.extend(obs=np.arange(count), reward=np.ones(count))
    return buffer


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "relive-prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert threads() == []


def test_prefetched_batches_are_the_buffers_own_draws_in_order():
    twin = filled()
    batches = list(Prefetcher(filled(), 8, batches=5, n_step=2, gamma=0.5))
    assert batches == [twin.sample(8, n_step=2, gamma=0.5) for _ in range(5)]
    assert isinstance(batches[0].discount, torch.Tensor)


def test_any_iterable_of_batches_can_be_prefetched():
    seen = Batch.concat(Prefetcher(filled().epoch(300)))
    assert sorted(seen["obs"].tolist()) == list(range(1000))


@pytest.mark.parametrize(("held_on", "asked_for"), [(None, "meta"), ("meta", None)])
def test_batches_arrive_on_the_device(held_on, asked_for):
    [batch] = Prefetcher(filled(device=held_on), 4, batches=1, device=asked_for)
    assert batch["obs"].device.type == "meta"


def test_the_thread_works_ahead_by_the_depth_and_no_further():
    buffer = filled()
    with Prefetcher(buffer, 1, depth=3) as batches:
        next(batches)
        while buffer.stats()["sampled"] < 4:
            time.sleep(0.01)
        time.sleep(0.05)
    assert buffer.stats()["sampled"] == 4
    assert list(batches) == []


def test_an_error_arrives_after_the_batches_before_it():
    def source():
        yield filled().sample(2)
        raise OSError("the disk is gone")

    batches = Prefetcher(source())
    assert next(batches).size == 2
    with pytest.raises(OSError, match="disk"):
        next(batches)
    assert list(batches) == []
    with pytest.raises(NotEnoughData):
        next(Prefetcher(ReplayBuffer(4), 2))


def test_leaving_a_loop_stops_the_thread():
    for _ in Prefetcher(filled(), 4):
        assert len(threads()) == 1
        break
    assert threads() == []


def test_close_frees_a_reader_even_while_a_rate_limit_holds_the_thread(monkeypatch):
    monkeypatch.setattr(integration, "_SECONDS_TO_STOP", 0.05)
    buffer = ReplayBuffer(4, rate=RateLimit(1, min_size=1, tolerance=10))
    batches = Prefetcher(buffer, 1)
    [worker] = threads()
    threading.Timer(0.1, batches.close).start()
    assert list(batches) == []
    buffer.add(obs=0)
    worker.join()


def test_the_learner_may_write_while_the_thread_draws():
    buffer = filled(50, sampler=Prioritized(), device="cpu")
    for t, batch in enumerate(Prefetcher(buffer, 16, batches=200)):
        assert torch.equal(batch["obs"], batch.ids)
        buffer.add(obs=50 + t, reward=0)
        buffer.update_priorities(batch.ids, batch["obs"])
    assert buffer.check() == []


def test_a_program_ends_cleanly_with_a_prefetcher_open():
    program = """
import sys, relive
assert not {"torch", "numba"} & set(sys.modules) and "torch" in dir(relive.integrations)
buffer = relive.ReplayBuffer(4)
buffer.add(obs=1)
batches = relive.integrations.torch.Prefetcher(buffer, 4)
next(batches)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, complaints(result)) == (0, [])


def test_bad_arguments_are_refused():
    for arguments in ({}, {"batch_size": 0}, {"batch_size": 2, "depth": 0}):
        with pytest.raises(ArgumentError, match=r"batch_size|depth"):
            Prefetcher(filled(), **arguments)
    with pytest.raises(ArgumentError, match="abacus"):
        Prefetcher(filled(), 2, device="abacus")
    with pytest.raises(ArgumentError, match="Batch objects"):
        next(Prefetcher([{"obs": 1}]))
    with pytest.raises(ArgumentError, match="not list"):
        ReplayDataset([], 2)


def test_a_loader_passes_on_whole_batches_and_sequences():
    loader = DataLoader(ReplayDataset(filled(), 4, batches=3, length=5), batch_size=None)
    assert len(loader) == 3
    assert [(batch["obs"].shape, batch.weights.shape) for batch in loader] == [((4, 5), (4,))] * 3


@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_each_worker_and_each_epoch_has_its_own_draws(start, persistent):
    loader = DataLoader(
        ReplayDataset(filled(), 8, batches=5),
        batch_size=None,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=persistent,
    )
    batches = [*loader, *loader]
    assert len({tuple(batch.ids.tolist()) for batch in batches}) == len(batches) == 10
    assert all(torch.equal(batch["obs"], batch.ids) for batch in batches)


def test_workers_see_later_writes_to_a_mapped_buffer(tmp_path):
    buffer = filled(4, path=tmp_path / "buffer")
    dataset = ReplayDataset(buffer, 4, batches=2)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(dataset, batch_size=None, **options)
    assert Batch.concat(loader)["obs"].max() < 4
    buffer.extend(obs=np.full(4, 9), reward=np.ones(4))
    assert Batch.concat(loader)["obs"].tolist() == [9] * 8
