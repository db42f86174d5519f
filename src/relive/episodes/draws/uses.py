"""Hands out what a draw chose, and counts the use in the transaction that checked the filter."""

import time
from collections.abc import Callable

from relive.episodes.database.fetching import Packed, fetch_groups
from relive.episodes.database.sql import Statement, among, constant, param
from relive.episodes.database.tables import Real, episodes
from relive.episodes.filters.selection import Selection
from relive.errors import ReadOnlyError

Choice = Callable[[Selection], list[list[int]]]

_USE = Statement(
    episodes.update()
    .prefix_with("OR FAIL", dialect="sqlite")  # needs no statement journal
    .where(among(episodes.c.seq, param("seqs")))
    .values(uses=episodes.c.uses + constant(1), last_used=param("now", Real))
)


def counted(selection: Selection, choose: Choice) -> list[list[Packed]]:
    chosen = choose(selection.pinned())
    if seqs := [seq for members in chosen for seq in members]:
        selection.tx.run(_USE, seqs=seqs, now=time.time())
    return fetch_groups(selection.tx, chosen)


def uncounted(selection: Selection, choose: Choice) -> list[list[Packed]]:
    """A draw through a read-only handle."""
    if selection.mentions("uses", "last_used"):
        raise ReadOnlyError(
            f"{selection.tx.backend.name} is open read-only, so its draws are not counted, and a "
            "filter on uses would not limit them. Open it without read_only."
        )
    return fetch_groups(selection.tx, choose(selection.pinned()))
