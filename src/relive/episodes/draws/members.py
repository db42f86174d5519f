"""The members that a drawn group gives, at random."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from relive.episodes.draws.figures import counts
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.episode import informative
from relive.episodes.filters.fields import GROUP, REWARD, SEQ
from relive.episodes.filters.selection import Selection

# Up to this many members are listed; more are drawn.
FEW_MEMBERS = 32
# A group whose rewards look equal after this many further members is put off.
_FIRST_LOOK = 64

Member = tuple[int, float | None]  # its `seq` and its reward


def random_members(
    selection: Selection,
    rng: np.random.Generator,
    drawn: Iterator[int],
    count: int,
    size: int | None,
    contrast: bool,
) -> list[list[int]]:
    """`size` members of `count` drawn groups that have as many; with `contrast`, unequal ones."""
    found: list[list[Member]] = []
    undecided = []
    while ids := list(islice(drawn, count - len(found))):
        for members in _shuffled_members(selection, rng, ids, size):
            chosen = list(islice(members, size))
            if len(chosen) < (size or 1):
                continue
            if not contrast or _add_contrast(chosen, members, _FIRST_LOOK):
                found.append(chosen)
            else:
                undecided.append((chosen, members))
    # Proving that a huge group's matches are all alike takes long, so it is left until last.
    late = (chosen for chosen, members in undecided if _add_contrast(chosen, members, None))
    found += islice(late, count - len(found))
    return [sorted(seq for seq, _ in chosen) for chosen in found]


def _shuffled_members(
    selection: Selection, rng: np.random.Generator, ids: list[int], size: int | None
) -> Iterator[Iterator[Member]]:
    """The matches of each group. Those of all the small groups come from one query."""
    small: dict[int, list[Member]] = {id: [] for id in ids}
    if size is not None:
        few = max(FEW_MEMBERS, 4 * size)
        small = {id: [] for id, (held, *_) in counts(selection, ids).items() if held <= few}
    for seq, id, reward in selection.rows(GROUP, REWARD, among=(GROUP, [*small])) if small else []:
        small[id].append((seq, reward))
    for id in ids:
        if id in small:
            yield iter([small[id][place] for place in rng.permutation(len(small[id]))])
        else:
            yield _through_the_index(selection, rng, id, size or 1)


def _through_the_index(
    selection: Selection, rng: np.random.Generator, id: int, wanted: int
) -> Iterator[Member]:
    members = selection.having(GROUP, id)
    members.index = members.shape.parts[-1]  # type: ignore[assignment]
    listed = members.candidates()
    assert listed is not None
    pool, count = rng.permutation(np.sort(listed)).tolist(), min(3 * wanted, MAX_INTEGER)
    while pool:
        candidates, pool, count = pool[:count], pool[count:], max(96, 2 * count)
        rewards: dict[int, float | None] = dict(selection.rows(REWARD, among=(SEQ, candidates)))
        yield from ((seq, rewards[seq]) for seq in candidates if seq in rewards)


def _add_contrast(chosen: list[Member], others: Iterator[Member], limit: int | None) -> bool:
    """Swap further members in, keeping the size, until two rewards differ. False if none do."""
    if len(chosen) < 2:
        return False
    others = islice(others, limit)
    while not informative(reward for _, reward in chosen):
        known = {reward for _, reward in chosen} | {None}
        other = next((member for member in others if member[1] not in known), None)
        if other is None:
            return False
        chosen.sort(key=lambda member: member[1] is None)
        chosen[-1] = other
    return True
