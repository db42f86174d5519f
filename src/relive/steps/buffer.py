"""`ReplayBuffer`, which checks arguments and delegates."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relive._arguments import real
from relive.errors import ArgumentError
from relive.steps.methods.reads import Reads
from relive.steps.methods.writes import Writes
from relive.steps.operations import editing, inspecting
from relive.steps.operations.episodes import Episodes
from relive.steps.operations.inspecting import BufferStats
from relive.steps.persistence import copies, opening, snapshots
from relive.steps.rate import RateLimit
from relive.steps.samplers import Sampler
from relive.steps.state.handle import Handle
from relive.steps.values.fields import Field, Overrides

if TYPE_CHECKING:
    import torch

    Device: TypeAlias = torch.device | str | int

Folder = str | os.PathLike[str]


class ReplayBuffer(Writes, Reads):
    """Keeps an agent's newest steps, and draws batches of them for off-policy or offline training.

    Every call is atomic across threads and, with `path`, across processes. One that raises has
    changed nothing.

    Args:
        capacity: How many of the newest steps to keep. With `None`, it grows as needed.
        max_episodes: Also keep no more than this many finished episodes.
        sampler: `Uniform()`, the default, or `Prioritized()`.
        fields: A `Field` for any field, or dotted part of one, that is not to be kept just as the
            first write gives it.
        path: A new folder to keep the buffer in, which other processes can `open`.
        device: A torch device to keep the values on. Every batch then holds tensors there.
        rate: Makes writers and samplers wait for each other.
        seed: The same seed and the same calls give the same batches.
    """

    def __init__(
        self,
        capacity: int | None,
        *,
        max_episodes: int | None = None,
        sampler: Sampler | None = None,
        fields: Overrides | None = None,
        path: Folder | None = None,
        device: "Device | None" = None,
        rate: RateLimit | None = None,
        seed: int | None = None,
    ) -> None:
        self._handle = opening.create(
            capacity, max_episodes, sampler, fields, path, device, rate, seed
        )

    @classmethod
    def open(cls, path: Folder, *, seed: int | None = None, read_only: bool = False) -> Self:
        """Open the mapped buffer that was made with `path=`, with streams of its own.

        A folder of an older format is migrated, after which older releases cannot use it.

        Args:
            path: The buffer's folder.
            seed: For this handle's draws.
            read_only: Follow the folder without migrating or changing it. Such a handle is
                `frozen`, and its draws neither count nor wait for a rate limit.

        Raises:
            FormatError: The folder holds no mapped buffer, or a damaged or newer one.
            StorageError: It does not exist, or cannot be read.
        """
        return cls._around(opening.open_folder(path, seed, read_only))

    @classmethod
    def _around(cls, handle: Handle) -> Self:
        buffer = cls.__new__(cls)
        buffer._handle = handle
        return buffer

    def reseed(self, seed: int | None = None) -> None:
        """Give this handle a new random state, as a copy needs if it is to draw differently."""
        editing.reseed(self._handle, seed)

    def split(self, train_fraction: float, *, shuffle: bool = False) -> tuple[Self, Self]:
        """Share out the episodes between two new buffers, as for training and evaluation.

        No episode is divided, and steps keep their ids. Neither buffer is mapped or rate limited.

        Args:
            train_fraction: The first buffer's share of the steps, as nearly as episodes allow.
            shuffle: Choose its episodes at random, and not oldest first.
        """
        fraction = real("train_fraction", train_fraction, 0.0, 1.0)
        train, rest = copies.split(self._handle, fraction, shuffle)
        return self._around(train), self._around(rest)

    def save(self, folder: Folder) -> None:
        """Write a snapshot, which `relive.load` reads back with the same next batch.

        A kill, a power cut or a full disk leaves the old snapshot or the new one. Only what
        differs from the one there already is written, and no other file is deleted.

        Raises:
            StorageError: The folder cannot be written, or this call interrupted a save of it.
            FormatError: A later release wrote the snapshot that is there.
        """
        snapshots.save(self._handle, folder)

    def stats(self) -> BufferStats:
        """Count and average what is held, in one pass over the steps.

        Returns:
            `steps`, and the `cuts` among them; the `episodes` held from start to end, with their
            `steps_in_episodes` and undiscounted `mean_return`; `open_episodes`; the steps'
            `mean_reward`; and how many steps were ever `added`, and `sampled` by the three
            `sample` calls. A mean of nothing is `None`.
        """
        return inspecting.stats(self._handle)

    def check(self) -> list[str]:
        """Go through every link, count and frame, and describe what is wrong: normally nothing."""
        return inspecting.check(self._handle)

    @property
    def ids(self) -> NDArray[np.int64]:
        """The ids of the steps held, oldest first."""
        return inspecting.ids(self._handle)

    @property
    def episodes(self) -> Episodes:
        """The episodes held from start to end. `episodes(fields=[...])` reads only some fields."""
        return Episodes(self._handle)

    @property
    def fields(self) -> dict[str, Field]:
        """How each array is stored, by dotted name. Empty until the first write."""
        return inspecting.fields(self._handle)

    @property
    def metadata(self) -> dict[str, Any]:
        """A JSON dict of your own, with string keys, which is saved with the buffer."""
        return self._handle.read_metadata()

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        if not isinstance(metadata, dict):
            raise ArgumentError(f"metadata must be a dict, not {type(metadata).__name__}.")
        self._handle.replace_metadata(dict(metadata))

    @property
    def nbytes(self) -> int:
        """The memory in use, on the host and any device. It grows as the buffer fills."""
        return inspecting.nbytes(self._handle)

    @property
    def nbytes_by_field(self) -> dict[str, int]:
        """The part of `nbytes` that each field's values take."""
        return inspecting.nbytes_by_field(self._handle)

    @property
    def sampler(self) -> Sampler:
        """How steps are drawn. Set `beta`, `alpha` or `eps` on a `Prioritized` to change them."""
        return self._handle.sampler

    @property
    def capacity(self) -> int | None:
        """How many of the newest steps are kept, or `None` where the buffer grows."""
        return self._handle.ring.settings.capacity

    @property
    def max_episodes(self) -> int | None:
        """How many finished episodes are kept, or `None` for no such limit."""
        return self._handle.ring.settings.max_episodes

    @property
    def frozen(self) -> bool:
        """Whether writes are refused: after `freeze`, or when opened with `read_only`."""
        return bool(self._handle.ring.state["frozen"])

    @property
    def path(self) -> Path | None:
        """The folder of a mapped buffer, or else `None`."""
        return self._handle.path

    @property
    def device(self) -> "torch.device | None":
        """Where the values are kept and batches arrive, or `None` for NumPy arrays."""
        return self._handle.device

    def __len__(self) -> int:
        """How many steps are held."""
        return inspecting.count(self._handle)

    def __contains__(self, step_id: object) -> bool:
        """Whether the step with this id is held."""
        return inspecting.holds(self._handle, step_id)

    def __repr__(self) -> str:
        return f"ReplayBuffer({inspecting.summary(self._handle)})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __copy__(self) -> Self:
        return self._around(copies.duplicate(self._handle))

    def __getstate__(self) -> dict[str, Any]:
        if self.path:
            return {"path": str(self.path), "read_only": self._handle.read_only}
        return copies.to_parts(self._handle)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "path" in state:
            self._handle = opening.open_folder(state["path"], None, state.get("read_only", False))
        else:
            self._handle = copies.from_parts(state)


def load(
    folder: Folder, device: "Device | None" = None, *, path: Folder | None = None
) -> ReplayBuffer:
    """Read the snapshot that `ReplayBuffer.save` wrote. The snapshot is never changed.

    Args:
        folder: The snapshot, of this release or an earlier one.
        device: A torch device to keep the fields on.
        path: A new folder, to load it as a mapped buffer, which need not fit in memory.

    Raises:
        FormatError: The folder holds no snapshot, or a damaged or newer one.
        StorageError: It does not exist, or cannot be read.
    """
    return ReplayBuffer._around(opening.load(folder, device, path))
