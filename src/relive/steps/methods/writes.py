"""The methods that add steps, and change those that are held."""

from collections.abc import Mapping
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relive._arguments import integers
from relive._warnings import warn
from relive.errors import DataWarning
from relive.steps.operations import editing, prioritizing, writing
from relive.steps.state.handle import Handle
from relive.steps.values.arguments import Value, write_arguments


class Writes:
    _handle: Handle

    def add(
        self,
        /,
        *given: Mapping[str, Value],
        stream: int = 0,
        priority: SupportsFloat | None = None,
        **fields: Value,
    ) -> int:
        """Append one step, as in `add(obs=obs, action=action, reward=reward, next_obs=next_obs)`.

        The first write fixes the names, shapes and dtypes of the fields. Values are copied, and
        a dict's keys must be strings.

        Args:
            given: The fields as one mapping, which can also hold one named like a keyword here.
            stream: Which environment the step is from: any whole number from 0.
            priority: The step's raw priority. By default, the largest so far.
            fields: `terminated` and `truncated` end an episode, `reward` is what `n_step` sums,
                and `next_x` is the `x` of the stream's next step. Any others are just kept.

        Returns:
            The step's id. Ids count up from 0, and are never reused.

        Raises:
            FieldError: A field is missing or unknown, has another shape, or would lose more than
                a float's precision in its dtype.
            ReadOnlyError: The buffer is frozen.
        """
        if given:
            fields, stream, priority = write_arguments(given, fields, stream, priority)
        return writing.add(self._handle, fields, stream, priority)

    def extend(
        self,
        /,
        *given: Mapping[str, Value],
        stream: int | ArrayLike = 0,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> NDArray[np.int64]:
        """Append steps in order, as that many calls of `add` would. The leading axis is time.

        A tuple is one value with parts, so give a sequence of steps as a list or an array.

        Args:
            stream: The stream of them all, or an array with that of each step.
            priority: One for all, or one for each step.

        Returns:
            The id of each step.
        """
        if "streams" in fields:
            _warn_of_keyword("streams", "stream")
        return writing.extend(self._handle, *write_arguments(given, fields, stream, priority))

    def add_vector(
        self,
        /,
        *given: Mapping[str, Value],
        streams: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> NDArray[np.int64]:
        """Append one step from each of N environments, which are the leading axis. See `add`.

        Args:
            streams: N different streams. By default, 0 to N - 1.
            mask: N bools. Where it is False nothing is written, as for an autoreset step.
            priority: One for all, or one for each environment.

        Returns:
            N ids, with -1 where `mask` is False.
        """
        if "stream" in fields:
            _warn_of_keyword("stream", "streams")
        if given:
            fields, streams, mask, priority = write_arguments(
                given, fields, streams, mask, priority
            )
        return writing.add_vector(self._handle, fields, streams, mask, priority)

    def extend_vector(
        self,
        /,
        *given: Mapping[str, Value],
        streams: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        priority: ArrayLike | None = None,
        **fields: Value,
    ) -> NDArray[np.int64]:
        """Append a rollout of T steps from N environments, as T calls of `add_vector` would.

        Args:
            streams: N different streams. By default, 0 to N - 1.
            mask: Bools shaped `(T, N)`. Where it is False nothing is written.
            priority: One for all, or an array shaped `(T, N)`.
            fields: Each shaped `(T, N, ...)`.

        Returns:
            Ids shaped `(T, N)`, with -1 where `mask` is False.
        """
        if "stream" in fields:
            _warn_of_keyword("stream", "streams")
        return writing.extend_vector(
            self._handle, *write_arguments(given, fields, streams, mask, priority)
        )

    def end_episode(self, stream: int = 0) -> None:
        """End a stream's episode at its newest step, as before a reset that no flag announced.

        That step becomes a cut, which bootstraps. An episode that has ended stays as it is.
        """
        editing.end_episode(self._handle, stream)

    def update(self, /, ids: ArrayLike, *given: Mapping[str, Value], **fields: Value) -> int:
        """Change just these fields of just these steps. No episode's boundary moves.

        Args:
            ids: In any shape. -1 and steps that have left are skipped. The last duplicate wins.
            fields: Values that lead with the shape of `ids`, or one step's value for them all. A
                dict may have only some of its keys.

        Returns:
            How many of the steps had left.

        Raises:
            FieldError: A value does not fit its field, or is a flag that ends episodes.
            IdError: An id was never given out.
        """
        return editing.update(self._handle, ids, *write_arguments(given, fields))

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """Set raw priorities, such as TD errors. A `Uniform` buffer only checks them.

        Args:
            ids: In any shape. -1 and steps that have left are skipped. The last duplicate wins.
            priorities: One for each id, or one for all. Signs and axes of length 1 are ignored,
                and a tensor may need grad.

        Returns:
            How many of the steps had left.

        Raises:
            ArgumentError: A priority is NaN or infinite.
            IdError: An id was never given out.
        """
        return prioritizing.update(self._handle, ids, priorities)

    def add_field(self, name: str, default: Value) -> None:
        """Add a field, which is `default` in the steps held and in writes that leave it out.

        Raises:
            FieldError: The name is taken or would decide where episodes end, or there has been
                no write yet.
            ArgumentError: The buffer is mapped with `path=`.
        """
        editing.add_field(self._handle, name, default)

    def remove(self, ids: ArrayLike) -> int:
        """Remove steps. That makes no room for others.

        In its episode, the step before becomes a cut and the step after begins a new episode. Both
        parts count towards `max_episodes`.

        Returns:
            How many of the steps had left already.

        Raises:
            IdError: An id was never given out.
        """
        return editing.remove(self._handle, integers("ids", ids))

    def clear(self) -> None:
        """Remove every step, and forget the largest priority. The fields stay, and ids go on."""
        editing.clear(self._handle)

    def resize(self, capacity: int | None) -> None:
        """Change the capacity, keeping the newest steps with their ids and priorities.

        Args:
            capacity: With `None`, the buffer grows as needed.

        Raises:
            CapacityError: There is not that much memory.
            ArgumentError: The buffer is mapped with `path=`.
        """
        editing.resize(self._handle, capacity)

    def freeze(self) -> None:
        """Make every later write raise `ReadOnlyError`, `update_priorities` included."""
        editing.freeze(self._handle)


def _warn_of_keyword(given: str, meant: str) -> None:
    warn(
        f"'{given}' is stored as plain data, so it keeps no environments apart. This call takes "
        f"{meant}=. For a field named '{given}', give the fields as one mapping.",
        DataWarning,
    )
