"""Checking every stored index of a ring, and counting what each one holds.

Whatever comes from a file passes through here first.
"""

from relive._jit import helper, long_kernel
from relive._tensors import Array
from relive.steps.kernels.records import FIRST, LAST, LIVE, Record

_FARTHEST = 2**62


@helper
def _leads_to(step: Record, after: Record) -> bool:
    """Whether `after`, which `step.next` points at, agrees that it comes next."""
    expected = LIVE | FIRST if step.flags & LAST else LIVE
    linked = after.previous == step.next and after.position == step.position + 1
    return bool(linked and after.flags & (LIVE | FIRST) == expected)


@helper
def _may_start(side: Record, step: Record, step_id: int) -> bool:
    """Whether `step` can be the oldest that is held of the episode that `side` describes."""
    if step.flags & FIRST:
        return bool(side.first == step_id and 0 <= side.start == step.position)
    return bool(0 <= side.first < step_id and 0 <= side.start < step.position)


@long_kernel
def count_steps(
    steps: Array, oldest: int, head: int, ranks: int, sides: Array, users: Array, episodes: Array
) -> tuple[int, int, int]:
    """Go from the newest step to the oldest, filling the sides' `users` and their `episodes`.

    Returns the id of a damaged step or -1, the number of live steps, and the first one's id. Every
    link forward is checked against one back, so if they number the same, all are right.
    """
    slot, live, first_live, unmatched = head % len(steps), 0, head, 0
    for step_id in range(head - 1, oldest - 1, -1):
        slot = (slot or len(steps)) - 1
        step = steps[slot]
        if not step.flags & LIVE:
            continue
        ended, episode = step.flags & LAST != 0, step.side
        if not 0 <= step.next < head - step_id or step.previous < 0:
            return step_id, 0, 0
        if step.next:
            ahead = slot + step.next
            after = steps[ahead - len(steps) * (ahead >= len(steps))]
            if not _leads_to(step, after):
                return step_id, 0, 0
            episode = episode if ended else after.episode
        newest = ended or not step.next
        if newest or step.side:
            if not 0 < step.side < len(sides) or users[step.side]:
                return step_id, 0, 0
            users[step.side] = 1
        if newest:
            rank = sides[episode].rank
            if not (0 <= rank <= ranks and (rank != 0) == ended and 0 <= step.position < _FARTHEST):
                return step_id, 0, 0
            episodes[episode].newest, episodes[episode].end = step_id, step.position
        if step.episode != episode:  # A needless store would dirty every page of a mapped file.
            step.episode = episode
        follows = 0 < step.previous <= step_id - oldest
        if step.flags & FIRST or not follows:
            if not _may_start(sides[episode], step, step_id):
                return step_id, 0, 0
            episodes[episode].held = episodes[episode].end - step.position + 1
        live, first_live, unmatched = live + 1, step_id, unmatched + follows - (step.next != 0)
    return oldest if unmatched else -1, live, first_live


@long_kernel
def count_frames(
    numbers: Array,
    frames: Array,
    frame_users: Array,
    page_users: Array,
    page_bytes: int,
    largest: int,
    most_cost: int,
) -> bool:
    """Count the users of the frames `numbers`, of their bases and of their pages. False if damaged.

    A frame has at most `largest` bytes. Costs fall along a chain, so it cannot be a circle.
    """
    heap_bytes = (len(page_users) - 1) * page_bytes
    for number in numbers:
        frame, cost_before = number, most_cost + 1
        while True:
            if not (0 < frame < len(frames) and 0 <= frames[frame].cost < cost_before):
                return False
            entry = frames[frame]
            frame_users[frame] += 1
            if frame_users[frame] > 1:
                break
            if not (0 <= entry.start < heap_bytes and 0 <= entry.size <= largest):
                return False
            if entry.start % page_bytes + entry.size > page_bytes:
                return False
            page_users[entry.start // page_bytes + 1] += 1
            if not entry.base:
                break
            frame, cost_before = entry.base, entry.cost
    return True
