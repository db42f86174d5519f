"""torch: batches drawn ahead in a thread, and an `IterableDataset` for a `DataLoader`."""

import itertools
import queue
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

from relive._arguments import whole
from relive._extras import require
from relive._tensors import torch_device
from relive.errors import ArgumentError
from relive.steps import Batch

require("torch", "torch")

import torch
from torch.utils.data import IterableDataset, get_worker_info

__all__ = ["Prefetcher", "ReplayDataset"]

_SECONDS_TO_STOP = 2.0


class ReplayDataset(IterableDataset):
    """Random batches of tensors, for a `DataLoader` with `batch_size=None`.

    Workers share out the batches. Each has its own draws in each epoch, which follow
    `torch.manual_seed`.

    Args:
        buffer: Workers see later writes and priorities only if it has a `path`. A `ShardedBuffer`
            needs `num_workers=0`.
        batch_size: The steps, or sequences, in each batch.
        batches: How many make an epoch. By default it is endless.
        options: For `buffer.sample`, or for `sample_sequences` if one is `length`.
    """

    def __init__(
        self, buffer: Any, batch_size: int, *, batches: int | None = None, **options: Any
    ) -> None:
        if not hasattr(buffer, "sample"):
            raise ArgumentError(f"buffer must be a ReplayBuffer, not {type(buffer).__name__}.")
        self._buffer, self._options = buffer, options
        self._batch_size = whole("batch_size", batch_size)
        self._batches = None if batches is None else whole("batches", batches, 0)

    def __iter__(self) -> Iterator[Batch]:
        worker, first, stride = get_worker_info(), 0, 1
        if worker is not None:
            first, stride = worker.id, worker.num_workers
            if hasattr(self._buffer, "reseed"):
                # A spawned worker has an exact copy of the buffer, random state and all.
                self._buffer.reseed(int(torch.randint(2**62, ())) + worker.id)
        buffer, batches = self._buffer, self._batches
        draw = buffer.sample_sequences if "length" in self._options else buffer.sample
        device = getattr(buffer, "device", None) or "cpu"
        for _ in itertools.count() if batches is None else range(first, batches, stride):
            yield draw(self._batch_size, **self._options).to(device)

    def __len__(self) -> int:
        if self._batches is None:
            raise TypeError("This dataset is endless. Pass batches= to give it a length.")
        return self._batches


class Prefetcher(Iterator[Batch]):
    """Batches of tensors, which a thread draws ahead while the learner waits on its GPU.

    An error in the thread, `NotEnoughData` included, is raised in its turn and ends the iteration:
    give the buffer a `RateLimit` to wait for data instead. The thread stops at `close`, at the end
    of a `with` block, or with the last reference.

    Args:
        source: A buffer, or any iterable of batches, such as `buffer.epoch(256)`.
        batch_size: With a buffer only.
        depth: How many batches are kept ready. They miss the writes and priorities that come
            later, so a run that writes meanwhile does not repeat exactly.
        device: Where the batches arrive. By default the buffer's device, or the CPU.
        options: With a buffer, those of `ReplayDataset`. Without `batches` it is endless.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int | None = None,
        *,
        depth: int = 2,
        device: Any = None,
        **options: Any,
    ) -> None:
        depth = whole("depth", depth)
        if batch_size is not None:
            source = ReplayDataset(source, batch_size, **options)
        elif options or not isinstance(source, Iterable):
            raise ArgumentError("Pass a buffer and a batch_size, or just an iterable of batches.")
        if device is not None:
            device = torch_device(device)
        self._worker = _Worker(iter(source), depth, device)
        self._stop = weakref.finalize(self, self._worker.stop)
        self._worker.start()

    def __next__(self) -> Batch:
        item = self._worker.ready.get() if self._stop.alive else None
        if isinstance(item, Batch):
            self._worker.room.release()
            return item
        self.close()
        self._worker.ready.put(None)  # Wakes any other thread that waits here.
        raise StopIteration if item is None else item

    def close(self) -> None:
        """Stop the thread. One that a `RateLimit` holds for 2 s is left to end with its draw."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Worker(threading.Thread):
    """Puts batches in `ready`, then an error or None. It has no reference to its `Prefetcher`."""

    def __init__(self, batches: Iterator[Batch], depth: int, device: Any) -> None:
        super().__init__(name="relive-prefetch", daemon=True)
        self.ready: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
        self.room = threading.Semaphore(depth)
        self._batches, self._device, self._stopping = batches, device, False

    def run(self) -> None:
        try:
            while self.room.acquire() and not self._stopping:
                self.ready.put(self._on_device(next(self._batches)))
        except StopIteration:
            self.ready.put(None)
        except BaseException as error:
            self.ready.put(error)

    def _on_device(self, batch: Any) -> Batch:
        if not isinstance(batch, Batch):
            raise ArgumentError(f"The source must give Batch objects, not {type(batch).__name__}.")
        return batch.to(
            getattr(batch.ids, "device", "cpu") if self._device is None else self._device
        )

    def stop(self) -> None:
        self._stopping = True
        self.room.release()
        self.ready.put(None)
        if self is not threading.current_thread():
            self.join(_SECONDS_TO_STOP)
