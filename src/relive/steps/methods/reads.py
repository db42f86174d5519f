"""The methods that draw and read steps."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relive._arguments import integers, real, whole
from relive.steps.batch import Batch
from relive.steps.operations import prioritizing, reading, walking
from relive.steps.operations.episodes import sample_episodes
from relive.steps.operations.field_stats import FieldStats, field_stats
from relive.steps.operations.offsets import OffsetsByName, Pad
from relive.steps.operations.reading import window
from relive.steps.operations.walking import Location
from relive.steps.state.handle import Handle
from relive.steps.values.arguments import FieldNames


class Reads:
    _handle: Handle

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int | None = 1,
        gamma: float = 0.99,
        replace: bool = True,
        complete: bool = False,
        fields: FieldNames = None,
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
        fields: FieldNames = None,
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
        fields: FieldNames = None,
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
        fields: FieldNames = None,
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
        self, count: int, *, replace: bool = True, fields: FieldNames = None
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

    def priorities(self, ids: ArrayLike) -> NDArray[np.float64]:
        """Read raw priorities, in the shape of `ids`: 1 under `Uniform`, and 0 for the id -1.

        Raises:
            IdError: One of `ids` has been evicted or removed.
        """
        return prioritizing.read(self._handle, integers("ids", ids))

    def mass(
        self, *, length: int = 1, cross_episodes: bool = False, complete: bool = False
    ) -> float:
        """The sum of `(|p| + eps) ** alpha` over the steps that a draw could start from.

        Under `Uniform` that is their number. It weighs one buffer against another.

        Args:
            length: Count only the steps that start a window this long, as `sample_sequences` does.
            cross_episodes: Such a window may go on into the stream's next episode.
            complete: Count only the steps of episodes that have ended.
        """
        return prioritizing.mass(self._handle, length, bool(cross_episodes), bool(complete))

    def field_stats(self, fields: FieldNames = None) -> dict[str, FieldStats]:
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
