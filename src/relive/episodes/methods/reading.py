"""The calls that read episodes and sum them up, and count no use."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from relive.episodes.arguments import capped, page
from relive.episodes.database import fetching
from relive.episodes.encoding import records
from relive.episodes.episode import Episode, Group, Label
from relive.episodes.filters.names import tags_in_use
from relive.episodes.filters.parsing import Where
from relive.episodes.filters.selection import Selection
from relive.episodes.methods.base import Handle
from relive.episodes.reads import groups, listing, statistics, tabulating

if TYPE_CHECKING:
    import pyarrow


class Reading(Handle):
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
        """A page of matching episodes. Reading does not count as a use.

        Args:
            where: A filter, or None for all episodes.
            order_by: A name or several; `-name` descends. Absent values come last.
            limit: The most to return, or None for all.
            offset: How many to skip.
        """
        bounds = page(limit, offset)
        found = self._read(where, lambda matches: listing.page(matches, order_by, *bounds))
        return fetching.unpacked(found)

    def iterate(self, where: Where = None, *, strict: bool = False) -> Iterator[Episode]:
        """The matching episodes in order of arrival, a few in memory at a time.

        No lock is held between episodes. Those that arrive after this call are left out, as are
        those that leave before their turn.

        Args:
            where: A filter, or None for all episodes.
            strict: Raise `FilterError` for a name that looks misspelt, in place of a warning.
        """
        return listing.stream(self._search(where, strict=strict))

    def count(self, where: Where = None) -> int:
        """The number of episodes, finished or not, that match the filter `where`."""
        return self._read(where, Selection.count)

    def steps(
        self, where: Where = None, *, limit: int | None = None, offset: int = 0
    ) -> list[tuple[Label, dict[str, Any]]]:
        """A page of matching steps.

        Args:
            where: A filter. All its tests of `F.steps` apply to one and the same step.
            limit: The most to return, or None for all.
            offset: How many to skip.

        Returns:
            Pairs of an episode's id and a step, episode by episode in order of arrival.
        """
        bounds = page(limit, offset)
        search = self._search(where, by_step=True)
        return list(search.read(lambda matches: listing.steps(matches, *bounds)))

    def count_steps(self, where: Where = None) -> int:
        """The number of steps that `steps(where)` would give."""
        return self._search(where, by_step=True).read(listing.count_steps)

    def groups(
        self,
        where: Where = None,
        *,
        informative: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Group]:
        """A page of groups, the most recently joined first. It does not count as a use.

        Args:
            where: A filter on the members, which are always finished episodes.
            informative: Skip groups whose rewards are all equal.
            limit: The most groups to return, or None for all.
            offset: How many to skip.
        """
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

    def table(
        self, where: Where = None, *, columns: Sequence[str] | None = None
    ) -> "pyarrow.Table":
        """The matching episodes without their steps, for pandas, Polars, DuckDB or a plot.

        Args:
            where: A filter, or None for all episodes.
            columns: The fields and tags to give, in order; by default all. A dict's name stands
                for its dotted keys, and `tags` for every tag.

        Returns:
            A row for each episode, in order of arrival. A column of mixed kinds is JSON text, as is
            one of lists, unless they are flat and of one kind.

        Raises:
            FilterError: A name in `columns` looks misspelt.
        """
        wanted = tabulating.column_names(columns)
        return tabulating.table(self._read(where, partial(tabulating.fetch, wanted=wanted)), wanted)

    @overload
    def stats(self, by: None = None, where: Where = None) -> statistics.Summary: ...
    @overload
    def stats(
        self, by: str | Sequence[str], where: Where = None
    ) -> dict[Any, statistics.Summary]: ...
    def stats(
        self, by: str | Sequence[str] | None = None, where: Where = None
    ) -> statistics.Summary | dict[Any, statistics.Summary]:
        """Count episodes, and average their success, reward and length.

        Args:
            by: A field or tag to split by, or a list of them.
            where: A filter, or None for all episodes.

        Returns:
            `count`, `success_rate`, `mean_reward` and `mean_length`. With `by`, such a dict for
            each value, or each tuple of values. A mean skips absent values, and is None if all are.

        Raises:
            FilterError: A name in `by` looks misspelt.
        """
        return self._read(where, partial(statistics.stats, by=by))

    def pass_at(self, k: int, where: Where = None) -> float:
        """Unbiased pass@k: the chance that any of k attempts succeeds, averaged over tasks.

        Args:
            k: Tasks with fewer finished attempts that have `success` set are left out.
            where: A filter, or None for all episodes.

        Raises:
            NotEnoughData: No task has `k` attempts.
        """
        work = partial(statistics.pass_rate, k=capped(k, "k", 1), every=False)
        return self._read(where, work, finished=True)

    def pass_all(self, k: int, where: Where = None) -> float:
        """Unbiased pass^k: the chance that all of k attempts succeed, averaged over tasks.

        Args:
            k: Tasks with fewer finished attempts that have `success` set are left out.
            where: A filter, or None for all episodes.

        Raises:
            NotEnoughData: No task has `k` attempts.
        """
        work = partial(statistics.pass_rate, k=capped(k, "k", 1), every=True)
        return self._read(where, work, finished=True)

    def health(self, by: str = "task", version: int | None = None) -> dict[str, float]:
        """How good, fresh and varied the episodes are. Every figure is 0 for an empty store.

        Args:
            by: The name whose values measure diversity.
            version: The policy's version now; by default the newest stored.

        Returns:
            `size`; `mean_quality` and `quality_variance` (of the population); `staleness`, the mean
            versions behind; `strata` and `entropy`, the number of values of `by` and their entropy
            in nats; `replayed`, the share drawn at least once; `turnover`, evicted over added; and
            `score`, which is 0.5 mean_quality + 0.3 entropy / ln(max(2, strata))
            + 0.2 max(0, 1 - staleness / 10), clipped to [0, 1].
        """
        version = None if version is None else capped(version, "version", None)
        return self._read(None, partial(statistics.health, by=by, version=version))
