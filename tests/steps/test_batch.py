"""A `Batch` is a mapping of fields, with the library's own arrays as attributes."""

import copy
import pickle
from collections.abc import MutableMapping

import numpy as np
import pytest

from relive import Batch, ReliveError, ReplayBuffer
from relive._tensors import to_device
from tests.steps.support import ATTRIBUTES, contents, plain


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(8, seed=0)
    image = np.arange(24, dtype=np.uint8).reshape(6, 2, 2)
    buffer.extend(
        obs={"image": image, "pose": (np.arange(6, dtype=np.float32), np.arange(6) > 2)},
        reward=np.arange(6),
        terminated=np.arange(6) == 2,
    )
    return buffer


def test_a_batch_is_a_mutable_mapping_of_the_fields_alone(buffer):
    batch = buffer.get([0, 1])
    assert isinstance(batch, MutableMapping)
    assert (list(batch), len(batch), batch.size) == (["obs", "reward", "terminated"], 3, 2)
    batch["target"] = batch.pop("reward") + 1
    del batch["obs"]
    assert {**batch}.keys() == {"terminated", "target"}
    assert ("ids" in batch, batch.get("reward")) == (False, None)
    with pytest.raises(KeyError, match="reward"):
        batch["reward"]


@pytest.mark.parametrize("rows", [slice(1, None, 2), [4, 0, 0], np.arange(6) > 3, 2, np.int64(-1)])
def test_rows_select_from_every_field_and_attribute(buffer, rows):
    selected = buffer.get(buffer.ids, n_step=2)[rows]
    assert contents(selected) == contents(buffer.get(buffer.ids[rows], n_step=2))


def test_rows_may_index_time_in_a_batch_of_sequences(buffer):
    batch = buffer.sample_sequences(4, 3)
    assert batch.size == 4
    assert plain(batch[:, 1:]) == plain(buffer.get(batch.ids[:, 1:]))


def test_concat_joins_every_field_and_attribute(buffer):
    joined = Batch.concat([buffer.get([5, -1]), buffer.get([0, 2, 3])])
    assert contents(joined) == contents(buffer.get([5, -1, 0, 2, 3]))


def test_concat_refuses_batches_with_other_fields(buffer):
    with pytest.raises(ReliveError, match="obs"):
        Batch.concat([buffer.get([0]), buffer.get([0], fields=["reward", "terminated"])])
    with pytest.raises(ReliveError):
        Batch.concat([])


def test_a_batch_can_be_written_to_another_buffer(buffer):
    other = ReplayBuffer(8)
    other.extend(buffer.get(buffer.ids))
    assert contents(other.get(other.ids)) == contents(buffer.get(buffer.ids))


def test_to_gives_tensors_throughout(buffer):
    torch = pytest.importorskip("torch")
    batch = buffer.sample(4)
    moved = batch.to("cpu")
    assert torch.is_tensor(moved["obs"]["pose"][1])
    assert all(torch.is_tensor(getattr(moved, name)) for name in ("weights", "discount", "mask"))
    assert contents(moved) == contents(batch)
    assert contents(Batch.concat([moved[:1], moved[1:]])) == contents(batch)
    assert isinstance(batch["reward"], np.ndarray)


def test_jax_gives_jax_arrays_throughout(buffer):
    jax = pytest.importorskip("jax")
    batch = buffer.sample(4)
    moved = batch.jax()
    assert isinstance(moved["obs"]["pose"][0], jax.Array)
    assert isinstance(moved.discount, jax.Array)
    assert plain(moved) == plain(batch)
    for name in ATTRIBUTES:
        assert np.array_equal(getattr(moved, name), getattr(batch, name))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))])
def test_a_batch_can_be_copied_and_sent(buffer, clone):
    batch = buffer.sample(4)
    assert contents(clone(batch)) == contents(batch)


def test_the_repr_names_the_fields_and_stays_short(buffer):
    text = repr(buffer.sample(5000))
    assert "reward" in text
    assert len(text) < 500


@pytest.mark.parametrize("pinned", [False, True])
def test_a_copy_towards_cuda_never_goes_on_reading_the_callers_memory(pinned):
    torch = pytest.importorskip("torch")

    class Staged(torch.Tensor):
        """Acts as torch does with a GPU, where a copy that does not block reads its source late."""

        def is_pinned(self):
            return pinned

        def pin_memory(self):
            return self if pinned else self.clone()

        def to(self, device, non_blocking=False):
            return self if non_blocking else self.clone()

    given = torch.zeros(3).as_subclass(Staged)
    sent = to_device(given, torch.device("cuda"))
    given += 1
    assert sent.tolist() == [0, 0, 0]
