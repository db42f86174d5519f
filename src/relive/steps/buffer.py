"""`ReplayBuffer`, which checks arguments and delegates."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relive._arguments import integers, real, whole
from relive._tensors import Array
from relive.errors import ArgumentError
from relive.steps.batch import Batch
from relive.steps.operations import editing, inspecting, prioritizing, reading, walking, writing
from relive.steps.operations.episodes import Episodes, sample_episodes
from relive.steps.operations.field_stats import FieldStats, field_stats
from relive.steps.operations.offsets import OffsetsByName, Pad
from relive.steps.operations.reading import window
from relive.steps.operations.walking import Location
from relive.steps.persistence import copies, opening, snapshots
from relive.steps.rate import RateLimit
from relive.steps.samplers import Sampler
from relive.steps.state.handle import Handle
from relive.steps.values.arguments import Names, write_arguments
from relive.steps.values.fields import Field

Folder = str | os.PathLike[str]


class ReplayBuffer:
    """Steps of fixed-shape arrays: the live ones among the last `capacity` ids.

    Every call is atomic across threads and, with `path`, across processes. One that raises has
    changed nothing. docs/replay-buffer.md is the manual.
    """

    def __init__(
        self,
        capacity: int | None,
        *,
        max_episodes: int | None = None,
        sampler: Sampler | None = None,
        fields: Mapping[str, Any] | None = None,
        path: Folder | None = None,
        device: Any = None,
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

    def add(self, /, *given: Any, stream: int = 0, priority: Any = None, **fields: Any) -> int:
        """Append one step to a stream, and return its id. The fields may be one mapping."""
        if given:
            fields, stream, priority = write_arguments(given, fields, stream, priority)
        return writing.add(self._handle, fields, stream, priority)

    def extend(self, /, *given: Any, stream: int = 0, priority: Any = None, **fields: Any) -> Array:
        """Append consecutive steps to a stream, and return their ids. The leading axis is time."""
        return writing.extend(self._handle, *write_arguments(given, fields, stream, priority))

    def add_vector(
        self,
        /,
        *given: Any,
        streams: Any = None,
        mask: Any = None,
        priority: Any = None,
        **fields: Any,
    ) -> Array:
        """Append one step from each environment. The id is -1 where `mask` leaves one out."""
        if given:
            fields, streams, mask, priority = write_arguments(
                given, fields, streams, mask, priority
            )
        return writing.add_vector(self._handle, fields, streams, mask, priority)

    def extend_vector(
        self,
        /,
        *given: Any,
        streams: Any = None,
        mask: Any = None,
        priority: Any = None,
        **fields: Any,
    ) -> Array:
        """Append a rollout, whose leading axes are time and environments."""
        return writing.extend_vector(
            self._handle, *write_arguments(given, fields, streams, mask, priority)
        )

    def end_episode(self, stream: int = 0) -> None:
        """Make the stream's newest step a cut, unless it already ends its episode."""
        editing.end_episode(self._handle, stream)

    def update(self, /, ids: Any, *given: Mapping[str, Any], **fields: Any) -> int:
        """Change just these fields of just these steps, and return how many of them had left."""
        return editing.update(self._handle, integers("ids", ids), *write_arguments(given, fields))

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Set raw priorities, such as TD errors, and return how many of the steps had left."""
        return prioritizing.update(self._handle, ids, priorities)

    def add_field(self, name: str, default: Any) -> None:
        """Add a field, which is `default` in the steps held and in writes that leave it out."""
        editing.add_field(self._handle, name, default)

    def remove(self, ids: Any) -> int:
        """Remove steps, making each predecessor a cut, and return how many had left already."""
        return editing.remove(self._handle, integers("ids", ids))

    def clear(self) -> None:
        """Remove every step. The fields and the id counter stay."""
        editing.clear(self._handle)

    def resize(self, capacity: int | None) -> None:
        """Change the capacity, keeping the newest steps with their ids and priorities."""
        editing.resize(self._handle, capacity)

    def freeze(self) -> None:
        """Make every later write raise `ReadOnlyError`."""
        editing.freeze(self._handle)

    def reseed(self, seed: int | None = None) -> None:
        """Give this handle a new random state, as a copy needs if it is to draw differently."""
        editing.reseed(self._handle, seed)

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int | None = 1,
        gamma: float = 0.99,
        replace: bool = True,
        complete: bool = False,
        fields: Names = None,
        offsets: OffsetsByName | None = None,
        pad: Pad = "edge",
    ) -> Batch:
        """Draw random steps, as the sampler says.

        Args:
            batch_size: How many.
            n_step: `reward` is the discounted sum over up to this many steps of the episode, or
                with `None` to its end. `next_*` and the flags are then the last step's.
            gamma: The discount, of that sum and in `batch.discount`.
            replace: Whether a step may come more than once.
            complete: Draw only from episodes that have ended.
            fields: Read only these. A dotted name, such as "obs.state", is a part of a field.
            offsets: As in `{"obs": [-1, 0], "action": range(16)}`. Each field named gains an axis
                after the batch's, with the steps that many later in the same episode. With
                `n_step`, those of `next_*` and the flags count from the last step.
            pad: Where the episode holds no such step, "edge" repeats the nearest, and "zeros"
                gives zeros or empty text. `batch.masks[name]` is False there.

        Raises:
            NotEnoughData: No step can be drawn, or too few for `replace=False`.
            FieldError: A name is unknown, or `reward` has both `n_step` and offsets.
        """
        count, (steps, gamma) = whole("batch_size", batch_size), window(n_step, gamma)
        return reading.sample(
            self._handle, count, steps, gamma, replace, bool(complete), fields, offsets, pad
        )

    def get(
        self,
        ids: ArrayLike,
        *,
        n_step: int | None = 1,
        gamma: float = 0.99,
        fields: Names = None,
        offsets: OffsetsByName | None = None,
        pad: Pad = "edge",
    ) -> Batch:
        """Read steps by id. The keywords are those of `sample`.

        Args:
            ids: In any shape, which becomes the batch's leading axes. -1 gives zeros, with
                `batch.mask` False.

        Raises:
            IdError: A step has been evicted or removed, or never was.
        """
        steps, gamma = window(n_step, gamma)
        return reading.get(self._handle, integers("ids", ids), steps, gamma, fields, offsets, pad)

    def epoch(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        n_step: int | None = 1,
        gamma: float = 0.99,
        fields: Names = None,
        offsets: OffsetsByName | None = None,
        pad: Pad = "edge",
    ) -> Iterator[Batch]:
        """Go through every step held now, once, unless it leaves before its turn.

        Priorities play no part. The other keywords are those of `sample`.

        Args:
            batch_size: The steps in each batch but the last.
            shuffle: In random order, or else oldest first.
            drop_last: Leave out a last batch that is short.
        """
        size, (steps, gamma) = whole("batch_size", batch_size), window(n_step, gamma)
        return reading.epoch(
            self._handle, size, shuffle, drop_last, steps, gamma, fields, offsets, pad
        )

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        pad: bool = False,
        cross_episodes: bool = False,
        gamma: float = 0.99,
        fields: Names = None,
    ) -> Batch:
        """Draw windows of consecutive steps. Each is as likely as its first step.

        Args:
            batch_size: How many windows.
            length: The steps in each.
            pad: Let any step start a window, and fill a short one with zeros and a False `mask`.
            cross_episodes: Go on into the stream's next episode, whose start `batch.first` marks.
            gamma: The discount in `batch.discount`.
            fields: Read only these.

        Returns:
            Arrays shaped `(batch_size, length, ...)`, and one weight for each window.

        Raises:
            NotEnoughData: No window of this length is held.
        """
        count, gamma = whole("batch_size", batch_size), real("gamma", gamma, 0.0, 1.0)
        cross = bool(cross_episodes)
        return reading.sample_sequences(self._handle, count, length, pad, cross, gamma, fields)

    def sample_episodes(
        self, count: int, *, replace: bool = True, fields: Names = None
    ) -> list[Batch]:
        """Draw episodes that are held from start to end, each as likely as any other.

        Returns:
            A batch for each, whose leading axis is time.

        Raises:
            NotEnoughData: There is no such episode, or too few for `replace=False`.
        """
        return sample_episodes(self._handle, whole("count", count), replace, fields)

    def shift(
        self, ids: ArrayLike, offsets: ArrayLike, *, cross_episodes: bool = False
    ) -> NDArray[np.int64]:
        """Move along episodes: the id that is `offsets` steps after each of `ids`.

        Args:
            ids: Steps that the buffer holds, in any shape. -1 stays -1.
            offsets: Negative for earlier steps. Broadcast against `ids`.
            cross_episodes: Go on into the stream's other episodes, but never over a step that
                has left.

        Returns:
            Ids in the broadcast shape, with -1 where no such step is held.

        Raises:
            IdError: One of `ids` has been evicted or removed.
        """
        return walking.shift(self._handle, ids, offsets, bool(cross_episodes))

    def locate(self, ids: ArrayLike) -> Location:
        """Say where steps lie in their episodes.

        Returns:
            In the shape of `ids`: `episode`, the id of its first step; the step's `index` in it;
            and how many steps are `remaining` after it so far.

        Raises:
            IdError: One of `ids` has been evicted or removed.
        """
        return walking.locate(self._handle, ids)[0]

    def priorities(self, ids: Any) -> Array:
        """The raw priority of each step: 1 under `Uniform`, and 0 for the id -1."""
        return prioritizing.read(self._handle, integers("ids", ids))

    def mass(
        self, *, length: int = 1, cross_episodes: bool = False, complete: bool = False
    ) -> float:
        """The sum of `(|p| + eps) ** alpha` over the steps that a draw could start from.

        Under `Uniform` that is their number. It weighs one buffer against another.
        """
        return prioritizing.mass(self._handle, length, bool(cross_episodes), bool(complete))

    def split(self, train_fraction: float, *, shuffle: bool = False) -> tuple[Self, Self]:
        """Two new buffers in memory that share out the episodes. Steps keep their ids."""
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

    def stats(self) -> dict[str, Any]:
        """Counts and means, which take one pass over the steps."""
        return inspecting.stats(self._handle)

    def field_stats(self, fields: Names = None) -> dict[str, FieldStats]:
        """What normalising needs: each field's statistics over the steps held.

        Args:
            fields: Names, which may be dotted. By default, all arrays of numbers except images.
                Bools and uint8 images count only if named, and images then go by channel.

        Returns:
            By dotted name, `count` and the arrays `mean`, `std`, `min`, `max`, `q01` and `q99`,
            with a value for each component. A NaN among its values makes a component's NaN.

        Raises:
            NotEnoughData: The buffer is empty.
            FieldError: A name is unknown, or holds only text or complex numbers.
        """
        return field_stats(self._handle, fields)

    def check(self) -> list[str]:
        """Go through every link, count and frame, and describe what is wrong: normally nothing."""
        return inspecting.check(self._handle)

    @property
    def ids(self) -> Array:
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
        """A JSON dict of the user's own, saved with the buffer."""
        return self._handle.read_metadata()

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        if not isinstance(metadata, dict):
            raise ArgumentError(f"metadata must be a dict, not {type(metadata).__name__}.")
        self._handle.replace_metadata(dict(metadata))

    @property
    def nbytes(self) -> int:
        """The memory in use, which grows as the buffer fills."""
        return inspecting.nbytes(self._handle)

    @property
    def nbytes_by_field(self) -> dict[str, int]:
        """The part of `nbytes` that each field's values take."""
        return inspecting.nbytes_by_field(self._handle)

    @property
    def sampler(self) -> Sampler:
        return self._handle.sampler

    @property
    def capacity(self) -> int | None:
        return self._handle.ring.settings.capacity

    @property
    def max_episodes(self) -> int | None:
        return self._handle.ring.settings.max_episodes

    @property
    def frozen(self) -> bool:
        return bool(self._handle.ring.state["frozen"])

    @property
    def path(self) -> Path | None:
        return self._handle.path

    @property
    def device(self) -> Any:
        return self._handle.device

    def __len__(self) -> int:
        return inspecting.count(self._handle)

    def __contains__(self, step_id: object) -> bool:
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


def load(folder: Folder, device: Any = None, *, path: Folder | None = None) -> ReplayBuffer:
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
