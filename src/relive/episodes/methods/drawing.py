"""The calls that draw episodes for training."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from relive.episodes.arguments import capped
from relive.episodes.database import fetching
from relive.episodes.database.transactions import Transaction
from relive.episodes.draws import claims, grouping, sampling, uses, waiting
from relive.episodes.draws.weights import Weight, check_weighting
from relive.episodes.encoding.records import id_key
from relive.episodes.episode import Episode, Group, Label
from relive.episodes.filters.parsing import Where
from relive.episodes.filters.selection import Selection
from relive.episodes.methods.base import Handle
from relive.episodes.writes import retention, rows
from relive.errors import ArgumentError


class Drawing(Handle):
    def sample(
        self,
        count: int,
        *,
        where: Where = None,
        complete: bool = True,
        balance: str | None = None,
        weight: Weight = None,
        half_life: float | None = None,
        wait: float | None = None,
        claim: Label | None = None,
    ) -> list[Episode]:
        """Draw distinct episodes at random, and raise their `uses`.

        Args:
            count: How many to draw.
            where: A filter. Under `F.uses < 1`, no two learners get the same episode.
            complete: Keep to finished episodes.
            balance: A name whose values each get an equal share; what one lacks goes to the rest.
                Episodes without it count as one value.
            weight: A name, or a function that takes `columns[name]`, an array over all matches with
                NaN where absent, and returns weights. Zero or absent is never drawn.
            half_life: Halve the weight for each this many versions behind the newest. An episode
                without a version counts as the newest.
            wait: Give all `count` or nothing, and wait up to this many seconds for them. 0 does
                not wait, and `math.inf` has no limit. No lock is held meanwhile.
            claim: A key, text or a whole number, to record the draw under. Later calls with it,
                from any process and with any filter, give the same episodes in the same order, and
                count no use. Until `release`, they are not evicted and take up no capacity.

        Returns:
            `count` episodes or, without `wait`, all there are.

        Raises:
            NotEnoughData: The wait is over. No use was counted.
            ArgumentError: The draw met a negative weight, no episode has had the weight's name, or
                the claim was made with another `count` or by `sample_groups`.
            IdError: An episode of the claim has been removed.
            CapacityError: 10,000 claims are open.
        """
        count = capped(count, "count")
        check_weighting(weight, half_life)

        def choose(selection: Selection) -> list[list[int]]:
            seqs = sampling.sample(selection, self._rng, count, balance, weight, half_life)
            return [[seq] for seq in seqs]

        draw = _draw_of(choose, count, wait, claim, f"sample({count})")
        drawn = self._draw(draw, where, bool(complete), wait, f"{count} episodes")
        return [episode for (episode,) in drawn]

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
        wait: float | None = None,
        claim: Label | None = None,
    ) -> list[Group]:
        """Draw distinct groups, and raise their members' `uses`.

        A group is the matching finished episodes that share `group`, or have none and share `task`.

        Args:
            count: How many groups to draw.
            where: A filter on the members.
            size: Give exactly this many random members of each, and skip smaller groups.
            informative: Never give rewards that are all equal. If the chosen members' are, one is
                swapped for a member that differs; a group without one is skipped.
            weight: As in `sample`, over the columns `task`, `size`, `success_rate`, `mean_reward`
                and `reward_std`. `version` and `uses` are the members' greatest, and any other
                name is their mean.
            half_life: As in `sample`.
            order_by: Take groups in order, not at random; `-name` descends. `size`, `success_rate`,
                `mean_reward` and `reward_std` order whole groups. Other names order the members:
                a group ranks by its first, `size` takes the first ones, and none is swapped.
            wait: As in `sample`.
            claim: As in `sample`. A repeat gives the same groups, and needs the same `size`.

        Returns:
            `count` groups or, without `wait`, all there are.

        Raises:
            NotEnoughData: The wait is over. No use was counted.
        """
        check_weighting(weight, half_life)
        if order_by is not None and (weight is not None or half_life is not None):
            raise ArgumentError("order_by leaves nothing to chance. Drop weight and half_life.")
        size = None if size is None else capped(size, "size", 1)
        count = capped(count, "count")
        request = grouping.Request(count, size, bool(informative), weight, half_life, order_by)
        choose = partial(grouping.sample_groups, rng=self._rng, request=request)
        draw = _draw_of(choose, count, wait, claim, f"sample_groups({count}, size={size})")
        return [Group(it) for it in self._draw(draw, where, True, wait, f"{count} groups")]

    def claims(self) -> list[Label]:
        """The keys of the claims that have not been released, oldest first."""
        return self._database.read(claims.open_keys)

    def release(self, keys: Label | Iterable[Label], *, used: bool = True) -> int:
        """Forget claims, so that their episodes can be evicted again.

        Args:
            keys: A claim's key, or a list of them. Unknown ones are skipped.
            used: False gives the uses back, and makes the episodes the newest for eviction.

        Returns:
            How many claims were released.
        """
        wanted = claims.keys_of(keys)

        def work(tx: Transaction) -> int:
            if released := claims.release(tx, wanted, bool(used)):
                retention.evict(tx, self._names, self._rng)
            return released

        return self._write(work)

    def _draw(
        self, draw: uses.Draw, where: Where, finished: bool, wait: float | None, wanted: str
    ) -> list[list[Episode]]:
        search = self._search(where, finished=finished)
        if self._read_only:
            attempt = partial(search.read, draw.uncounted)
        else:
            attempt = partial(search.write, draw.counted, optimistic=True)
        limit = 0 if wait is None else waiting.seconds(wait)
        found: list[list[fetching.Packed]] = waiting.until_enough(
            attempt, self._writes, limit, wanted
        )
        return [fetching.unpacked(members) for members in found]

    def _writes(self) -> int:
        return self._database.read(lambda tx: tx.state.writes)

    def _undraw(self, episodes: Iterable[Episode]) -> None:
        """Give back the uses of a draw that nobody received."""
        if not self._read_only and (ids := [id_key(episode.id) for episode in episodes]):
            self._write(lambda tx: claims.give_back(tx, rows.seqs_of(tx, ids)))


def _draw_of(
    choose: Callable[[Selection], list[list[int]]],
    count: int,
    wait: float | None,
    key: Label | None,
    request: str,
) -> uses.Draw:
    claim = None if key is None else claims.Claim(claims.key_of(key), request)
    return uses.Draw(choose, 0 if wait is None else count, claim, wait is not None)
