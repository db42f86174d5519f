"""The calls that draw episodes for training."""

from collections.abc import Sequence
from functools import partial

from relive.episodes.arguments import capped, check_weighting
from relive.episodes.database import fetching
from relive.episodes.draws import grouping, sampling, uses
from relive.episodes.draws.weights import Weight
from relive.episodes.episode import Episode, Group
from relive.episodes.filters.parsing import Where
from relive.episodes.filters.selection import Selection
from relive.episodes.methods.base import Handle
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

        Returns:
            `count` episodes, or all there are.

        Raises:
            ArgumentError: The draw met a negative weight, or no episode has the weight's name.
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

        Returns:
            `count` groups, or all there are.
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

    def _draw(self, where: Where, finished: bool, choose: uses.Choice) -> list[list[Episode]]:
        if self._read_only:
            found = self._read(where, partial(uses.uncounted, choose=choose), finished)
        else:
            found = self._search(where, finished=finished).write(
                partial(uses.counted, choose=choose)
            )
        return [fetching.unpacked(members) for members in found]
