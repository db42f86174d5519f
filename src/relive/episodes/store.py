"""The episode store's public face: it checks arguments, and hands the work to one transaction."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import sqlalchemy as sa

from relive.episodes import checks, rules
from relive.episodes.arguments import capped, check_seed, check_weighting, page
from relive.episodes.database import fetching, schema
from relive.episodes.database.transactions import Transaction
from relive.episodes.database.urls import backend_for
from relive.episodes.draws import grouping, sampling, uses
from relive.episodes.draws.weights import Weight
from relive.episodes.encoding import records
from relive.episodes.encoding.spool import Spool
from relive.episodes.episode import Episode, Group, Label
from relive.episodes.filters.expressions import F
from relive.episodes.filters.names import Names, tags_in_use
from relive.episodes.filters.parsing import Where, as_filter
from relive.episodes.filters.search import Search
from relive.episodes.filters.selection import Selection
from relive.episodes.reads import groups, listing, statistics
from relive.episodes.writes import retention, rows, writer
from relive.errors import ArgumentError, ReadOnlyError

Result = TypeVar("Result")


class EpisodeStore:
    """Agent episodes in SQLite or PostgreSQL, shared by any number of threads and processes.

    `url` is a file's path, a SQLAlchemy URL, or None for memory. `capacity` (finished episodes),
    `max_steps` and `keep` are stored in the database for all writers: None leaves the stored
    setting, a value replaces it at once, and `math.inf` lifts a limit. With `durable`, a write
    that has returned survives a power cut as well as a crash. Every call is atomic.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | sa.URL | None = None,
        *,
        capacity: int | None = None,
        max_steps: int | None = None,
        keep: rules.Rule | None = None,
        read_only: bool = False,
        seed: int | None = None,
        durable: bool = False,
    ) -> None:
        changes = rules.requested(capacity, max_steps, keep)
        if read_only and (changes or url is None):
            raise ArgumentError("read_only needs a url, and no capacity, max_steps or keep.")
        self._read_only, self._durable = read_only, durable
        self._generator = np.random.default_rng(check_seed(seed))
        self._pid = os.getpid()
        self._names = Names()
        backend = backend_for(url, read_only=read_only, durable=durable)
        self._database = schema.open_store(backend, read_only)
        try:
            if changes:
                self._write(lambda tx: retention.configure(tx, self._names, self._rng, changes))
        except BaseException:
            self._database.close()
            raise

    @property
    def path(self) -> Path | None:
        """The SQLite file, or None for a store in memory or in PostgreSQL."""
        backend = self._database.backend
        return Path(backend.url) if backend.url and backend.dialect.name == "sqlite" else None

    def add(self, episode: Episode | Mapping[str, Any] | None = None, /, **fields: Any) -> Label:
        """Store an episode, and return its id. Keywords that name no field become tags.

        Adding the same `id` and content again does nothing; other content is a `FieldError`.
        """
        record = records.record_of(
            fields if episode is None else {**records.as_mapping(episode), **fields}
        )
        self._write(lambda tx: self._writer(tx).add([[record]]))
        return records.id_of(record)

    def add_many(self, episodes: Iterable[Episode | Mapping[str, Any]]) -> list[Label]:
        """Store all of `episodes` or none, in bounded memory, and return their ids."""
        if isinstance(episodes, Mapping | Episode | str) or not isinstance(episodes, Iterable):
            raise ArgumentError("add_many takes a list or a stream of episodes. For one, use add.")
        self._check_writable()
        with Spool() as spool:
            spool.fill(episodes)
            self._write(lambda tx: self._writer(tx).add(spool.batches()))
            return spool.ids

    def append(self, episode_id: Label, steps: Any, **fields: Any) -> Label:
        """Add a step or a list of them to an episode, opening it if it is new; return its id.

        Steps read back in order of their `step`, then `time`, then arrival. A step whose `id` is
        there already is merged into that step. A new episode's task defaults to its id.
        """
        key = records.id_key(episode_id)
        checked = records.check_changes({**fields, "steps": steps})
        new = checked.pop("steps")
        self._write(lambda tx: self._writer(tx).append(key, new, checked), records.can_repeat(new))
        return episode_id

    def finish(self, episode_id: Label, **fields: Any) -> None:
        """Mark an episode finished, with any last steps, fields and tags. `IdError` if unknown."""
        key = records.id_key(episode_id)
        checked = records.check_changes({**fields, "finished": True})
        new = checked.pop("steps", [])
        self._write(lambda tx: self._writer(tx).finish(key, new, checked), records.can_repeat(new))

    def update(self, id: Label, **changes: Any) -> None:
        """Change fields and tags, or replace `steps`. `IdError` if the id is unknown."""
        key, checked = records.id_key(id), records.check_changes(changes)
        self._write(lambda tx: self._writer(tx).update(key, checked))

    def remove(self, where: Where) -> int:
        """Delete the matching episodes, and return how many there were."""
        if isinstance(where, str) and self.count(F.id == where):
            raise ArgumentError(f"remove takes a filter, not an id. Pass F.id == {where!r}.")
        condition = as_filter(where)
        if condition is None or not condition.tests:
            raise ArgumentError("remove needs a filter. To remove everything, call clear().")
        self._check_writable()
        return self._search(condition, changing=True).write(writer.remove)

    def clear(self) -> None:
        """Delete every episode. The limits and the rule stay."""
        self._write(rows.clear)

    def get(self, id: Label) -> Episode | None:
        """The episode with this id, or None."""
        key = records.id_key(id)
        found = self._database.read(lambda tx: fetching.fetch_by_id(tx, key))
        return None if found is None else found.unpack()

    def query(
        self,
        where: Where = None,
        *,
        order_by: str | Sequence[str] | None = "-created",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Episode]:
        """A page of matching episodes. `order_by` is a name or several; `-name` descends."""
        bounds = page(limit, offset)
        found = self._read(where, lambda matches: listing.page(matches, order_by, *bounds))
        return fetching.unpacked(found)

    def iterate(self, where: Where = None, *, strict: bool = False) -> Iterator[Episode]:
        """The matching episodes in order of arrival, a few in memory at a time.

        No lock is held between episodes. Those that arrive after this call are left out, as are
        those that leave before their turn.
        """
        return listing.stream(self._search(where, strict=strict))

    def count(self, where: Where = None) -> int:
        """The number of matching episodes, finished or not."""
        return self._read(where, Selection.count)

    def steps(
        self, where: Where = None, *, limit: int | None = None, offset: int = 0
    ) -> list[tuple[Label, dict[str, Any]]]:
        """A page of `(episode_id, step)`, episode by episode in order of arrival."""
        bounds = page(limit, offset)
        search = self._search(where, by_step=True)
        return list(search.read(lambda matches: listing.steps(matches, *bounds)))

    def count_steps(self, where: Where = None) -> int:
        """The number of matching steps."""
        return self._search(where, by_step=True).read(listing.count_steps)

    def groups(
        self,
        where: Where = None,
        *,
        informative: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Group]:
        """A page of groups of finished episodes, the newest first. It does not count as a draw."""
        limit, offset = page(limit, offset)
        work = partial(groups.page, informative=bool(informative), limit=limit, offset=offset)
        return [Group(fetching.unpacked(found)) for found in self._read(where, work, finished=True)]

    def count_groups(self, where: Where = None, *, informative: bool = False) -> int:
        """The number of groups that `groups` would give."""
        work = partial(groups.count, informative=bool(informative))
        return self._read(where, work, finished=True)

    def tag_names(self) -> list[str]:
        """The tags that some episode has now, sorted; a dict's keys come as `tag.key`."""
        return self._database.read(tags_in_use)

    def sample(
        self,
        count: int,
        *,
        where: Where = None,
        complete: bool = True,
        balance: str | None = None,
        weight: Weight = None,
        half_life: float | None = None,
    ) -> list[Episode]:
        """Draw `count` distinct episodes, or all there are, and raise their `uses`.

        `complete` keeps to finished episodes. `balance` gives each value of a name an equal share.
        `weight` is a name, or a function from columns to weights; weight 0 or none is never drawn.
        `half_life` halves the weight per that many versions behind the newest.
        """
        count = capped(count, "count")
        check_weighting(weight, half_life)

        def choose(selection: Selection) -> list[list[int]]:
            return [sampling.sample(selection, self._rng, count, balance, weight, half_life)]

        return self._draw(where, bool(complete), choose)[0]

    def sample_groups(
        self,
        count: int,
        *,
        where: Where = None,
        size: int | None = None,
        informative: bool = False,
        weight: Weight = None,
        half_life: float | None = None,
        order_by: str | Sequence[str] | None = None,
    ) -> list[Group]:
        """Draw `count` distinct groups, or all there are, and raise their members' `uses`.

        A group is the matching finished episodes that share `group`, else `task`. `size` gives
        exactly that many of each, and skips smaller groups. `informative` skips those whose
        returned rewards would all be equal. `order_by` takes groups in order, not at random.
        """
        check_weighting(weight, half_life)
        if order_by is not None and (weight is not None or half_life is not None):
            raise ArgumentError("order_by leaves nothing to chance. Drop weight and half_life.")
        size = None if size is None else capped(size, "size", 1)
        request = grouping.Request(
            capped(count, "count"), size, bool(informative), weight, half_life, order_by
        )
        choose = partial(grouping.sample_groups, rng=self._rng, request=request)
        return [Group(members) for members in self._draw(where, True, choose)]

    def stats(self, by: str | Sequence[str] | None = None, where: Where = None) -> dict[Any, Any]:
        """`count`, `success_rate`, `mean_reward` and `mean_length`; with `by`, for each value.

        A mean is over the episodes that have the value, and None if none does.
        """
        return self._read(where, partial(statistics.stats, by=by))

    def pass_at(self, k: int, where: Where = None) -> float:
        """Unbiased pass@k: the chance that any of k attempts succeeds, over tasks that have k."""
        work = partial(statistics.pass_rate, k=capped(k, "k", 1), every=False)
        return self._read(where, work, finished=True)

    def pass_all(self, k: int, where: Where = None) -> float:
        """Unbiased pass^k: the chance that all of k attempts succeed, over tasks with k or more."""
        work = partial(statistics.pass_rate, k=capped(k, "k", 1), every=True)
        return self._read(where, work, finished=True)

    def health(self, by: str = "task", version: int | None = None) -> dict[str, float]:
        """Quality, staleness behind `version`, diversity over `by`, reuse, and one score."""
        version = None if version is None else capped(version, "version", None)
        return self._read(None, partial(statistics.health, by=by, version=version))

    def check(self) -> list[str]:
        """Read everything, and describe up to 100 problems. A sound store gives an empty list."""
        return checks.problems(self._database)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the store as one SQLite file, while others go on using it.

        Args:
            path: A new file, or an earlier backup, which is replaced whole or not at all.

        Raises:
            FormatError: The file holds something other than a store.
            StorageError: The file is open as a store, or cannot be written.
        """
        if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
            raise ArgumentError("backup needs the path of a file, and cannot write to a URL.")
        schema.back_up(self._database, Path(path).expanduser().absolute())

    def close(self) -> None:
        """Let go of the database. Every write that has returned is stored already."""
        self._database.close()

    def __len__(self) -> int:
        return self.count()

    def __iter__(self) -> Iterator[Episode]:
        return self.iterate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"EpisodeStore({self._database.backend.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A store sent to another process opens the same database there."""
        url = self._database.backend.url
        if url is None:
            raise ArgumentError("A store in memory cannot go to another process. Give it a path.")
        return partial(type(self), read_only=self._read_only, durable=self._durable), (url,)

    @property
    def _migrated(self) -> bool:
        """Whether the first release made this store."""
        return self._database.read(lambda tx: tx.state.first_format == 1)

    @property
    def _stale(self) -> bool:
        """Whether an older relive has written since this read-only handle copied the store."""
        return self._database.is_stale()

    @property
    def _rng(self) -> np.random.Generator:
        if self._pid != os.getpid():  # a forked child must not repeat its siblings' draws
            self._pid = os.getpid()
            inherited = int(self._generator.integers(2**63))
            self._generator = np.random.default_rng([inherited, self._pid])
        return self._generator

    def _writer(self, tx: Transaction) -> writer.Writer:
        return writer.Writer(tx, self._names, self._rng)

    def _check_writable(self) -> None:
        if self._read_only:
            raise ReadOnlyError(f"{self!r} is read-only. Open it without read_only to change it.")

    def _write(self, work: Callable[[Transaction], Result], repeatable: bool = True) -> Result:
        self._check_writable()
        return self._database.write(work, repeatable=repeatable)

    def _read(
        self, where: Where, work: Callable[[Selection], Result], finished: bool = False
    ) -> Result:
        return self._search(where, finished=finished).read(work)

    def _search(self, where: Where, **options: bool) -> Search:
        return Search(self._database, self._names, where, **options)

    def _draw(self, where: Where, finished: bool, choose: uses.Choice) -> list[list[Episode]]:
        if self._read_only:
            found = self._read(where, partial(uses.uncounted, choose=choose), finished)
        else:
            found = self._search(where, finished=finished).write(
                partial(uses.counted, choose=choose)
            )
        return [fetching.unpacked(members) for members in found]
