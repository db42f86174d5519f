"""The calls that add, change and delete episodes."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import records
from relive.episodes.encoding.spool import Spool
from relive.episodes.episode import Episode, Label
from relive.episodes.filters.expressions import F, Filter, Name
from relive.episodes.filters.parsing import Where, as_filter
from relive.episodes.filters.selection import Selection
from relive.episodes.methods.base import Handle
from relive.episodes.writes import rows, writer
from relive.errors import ArgumentError


class Writing(Handle):
    def add(self, episode: Episode | Mapping[str, Any] | None = None, /, **fields: object) -> Label:
        """Store one episode.

        Args:
            episode: An `Episode`, or a dict of its fields.
            **fields: Fields, of which only `task` is needed. Other keywords become tags.

        Returns:
            Its id, made up if it has none. Adding the same id and content again does nothing.

        Raises:
            FieldError: A value cannot be stored, or the id is taken by other content.
            CapacityError: It has more than `max_steps` steps.
        """
        record = records.record_of(
            fields if episode is None else {**records.as_mapping(episode), **fields}
        )
        self._write(lambda tx: self._writer(tx).add([[record]]), optimistic=True)
        return records.id_of(record)

    def add_many(self, episodes: Iterable[Episode | Mapping[str, Any]]) -> list[Label]:
        """Store all of `episodes` or none. A long stream goes through a file, not memory.

        Args:
            episodes: What `add` takes, in a list or a stream.

        Returns:
            Their ids, in order.

        Raises:
            FieldError: A value cannot be stored, or an id is taken by other content.
        """
        if isinstance(episodes, Mapping | Episode | str) or not isinstance(episodes, Iterable):
            raise ArgumentError("add_many takes a list or a stream of episodes. For one, use add.")
        self._check_writable()
        with Spool() as spool:
            spool.fill(episodes)
            self._write(lambda tx: self._writer(tx).add(spool.batches()), optimistic=True)
            return spool.ids

    def append(self, episode_id: Label, steps: object, **fields: object) -> Label:
        """Add steps to an episode, from any process. An unknown or evicted id opens a new one.

        Args:
            episode_id: Also a new episode's task, unless `task` is given.
            steps: A step or a list of them. They read back by `step`, then `time`, then arrival.
                One whose `id` is there already updates that step's keys.
            **fields: Fields and tags to set.

        Returns:
            `episode_id`.

        Raises:
            FieldError: A value cannot be stored.
            CapacityError: The episode would have more than `max_steps` steps.
        """
        key = records.id_key(episode_id)
        checked = records.check_changes({**fields, "steps": steps})
        new = checked.pop("steps")
        self._write(lambda tx: self._writer(tx).append(key, new, checked, True), optimistic=True)
        return episode_id

    def finish(self, episode_id: Label, **fields: object) -> None:
        """Mark an episode finished, so that it can be drawn.

        Args:
            episode_id: An episode that `append` opened.
            **fields: Fields and tags to set, and any last `steps` to append.

        Raises:
            IdError: There is no such episode.
        """
        key = records.id_key(episode_id)
        checked = records.check_changes({**fields, "finished": True})
        new = checked.pop("steps", [])
        self._write(lambda tx: self._writer(tx).append(key, new, checked, False), optimistic=True)

    @overload
    def update(self, id: Label, **changes: object) -> None: ...

    @overload
    def update(self, id: Filter, **changes: object) -> int: ...

    def update(self, id: Label | Filter, **changes: object) -> int | None:
        """Change fields and tags, of one episode or of all that match a filter.

        Args:
            id: The episode to change, or an `F` expression. Text is always an id.
            **changes: New values. `steps` replaces them all; `reward=None` restores their sum.

        Returns:
            For a filter, the number of matches.

        Raises:
            IdError: There is no such episode.
            FieldError: A value cannot be stored.
            FilterError: A name looks misspelt, or a field is compared with a value of another kind.
        """
        checked = records.check_changes(changes)
        if isinstance(id, Filter | Name):
            self._check_writable()
            return self._search(id, changing=True).write(
                lambda matches: self._writer(matches.tx).update_matches(matches, checked)
            )
        key = records.id_key(id)
        self._write(lambda tx: self._writer(tx).update(key, checked), optimistic=True)
        return None

    def remove(self, where: Where) -> int:
        """Delete the matching episodes, and return their number.

        Args:
            where: A filter, such as `F.id == id`.

        Raises:
            FilterError: A name looks misspelt, or a field is compared with a value of another kind.
        """
        if isinstance(where, str) and self._read(F.id == where, Selection.count):
            raise ArgumentError(f"remove takes a filter, not an id. Pass F.id == {where!r}.")
        condition = as_filter(where)
        if condition is None or not condition.tests:
            raise ArgumentError("remove needs a filter. To remove everything, call clear().")
        self._check_writable()
        return self._search(condition, changing=True).write(writer.remove)

    def clear(self) -> None:
        """Delete every episode. The limits and the rule stay."""
        self._write(rows.clear)

    def _writer(self, tx: Transaction) -> writer.Writer:
        return writer.Writer(tx, self._names, self._rng, self._database.step_keys)
