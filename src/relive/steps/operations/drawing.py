"""Choosing ids: which are eligible, and what to do when few of them are."""

import numpy as np

from relive._tensors import Array
from relive.errors import NotEnoughData
from relive.steps.kernels import draw as kernels
from relive.steps.kernels.records import RULE
from relive.steps.state import arrays
from relive.steps.state.handle import Handle
from relive.steps.state.ring import Ring

_MAX_INDEXES = 8
_ROUNDS = 8


class Rule:
    """The steps that start `length` in a row, or lie in an episode that has ended."""

    def __init__(self, length: int, cross: bool, complete: bool) -> None:
        self.length, self.cross, self.complete = length, cross, complete
        self.record = arrays.record(RULE, length=length, cross=cross, complete=complete, seen=-1)
        self.address = arrays.address(self.record)
        self.index: tuple[Array, Array] | None = None

    def mass(self, ring: Ring) -> float:
        """The total mass of the eligible steps. The first call builds an index of them."""
        if self.index is None:
            indexed = [key for key, rule in ring.rules.items() if rule.index is not None]
            if len(indexed) >= _MAX_INDEXES:
                del ring.rules[indexed[0]]
            nodes = arrays.zeros(arrays.tree_bytes(ring.slots))
            self.index = nodes, arrays.tree_record(nodes, ring.slots)
            self.record["tree"] = arrays.address(self.index[1])
        return kernels.catch_up(ring.address, self.address)

    def masses(self, ring: Ring) -> Array:
        """The mass of each id in the ring, oldest first, with 0 where it is not eligible."""
        self.mass(ring)
        assert self.index is not None
        return ring.in_order(self.index[0].view(np.float64))


def rule_for(ring: Ring, length: int = 1, cross: bool = False, complete: bool = False) -> Rule:
    rule: Rule | None = ring.rules.get((length, cross, complete))
    if rule is None:
        if len(ring.rules) > 1024:
            ring.rules.clear()
        rule = ring.rules[length, cross, complete] = Rule(length, cross, complete)
    return rule


def draw(handle: Handle, rule: Rule, block: Array, count: int, stratified: bool = True) -> None:
    """Start `block` with `count` eligible ids and their weights."""
    ring, before = handle.ring, handle.streams.random[0]
    if rule.index is not None:
        rule.mass(ring)  # Keeping up a little at every call spares a rebuild when it is needed.
    if kernels.draw(ring.address, rule.address, block, count, stratified):
        if not ring.state["live"] or not rule.mass(ring):
            handle.streams.random[0] = before
            raise _nothing_eligible(ring, rule)
        kernels.draw_missing(ring.address, rule.address, block, count)


def draw_distinct(handle: Handle, rule: Rule, block: Array, count: int) -> None:
    """Like `draw`, where each id is drawn from among those not drawn yet."""
    ring, before = handle.ring, handle.streams.random[0]
    ids, chosen = block[: 8 * count].view(np.int64), np.empty(0, np.int64)
    for _ in range(_ROUNDS if 2 * count <= ring.state["live"] else 0):
        draw(handle, rule, block, count, stratified=False)
        chosen = np.concatenate([chosen, ids])
        chosen = chosen[np.sort(np.unique(chosen, return_index=True)[1])][:count]
        if len(chosen) == count:
            break
    if len(chosen) < count:
        masses, oldest = rule.masses(ring), int(ring.state["oldest"])
        if (eligible := np.count_nonzero(masses)) < count:
            handle.streams.random[0] = before
            raise NotEnoughData(
                f"replace=False needs {count} different steps, and {eligible} can be drawn. "
                "Add more steps, ask for fewer, or sample with replacement."
            )
        masses[chosen - oldest] = 0
        rest = np.flatnonzero(masses)
        # Ranking by log mass plus Gumbel noise is drawing one after another without replacement.
        keys = np.log(masses[rest]) + handle.streams.generator().gumbel(size=len(rest))
        chosen = np.concatenate([chosen, rest[np.argsort(-keys)[: count - len(chosen)]] + oldest])
    ids[:] = chosen
    kernels.draw_missing(ring.address, rule.address, block, count)


def _nothing_eligible(ring: Ring, rule: Rule) -> NotEnoughData:
    held = int(ring.state["live"])
    if not held:
        return NotEnoughData("The buffer is empty. Add steps before you sample.")
    if rule.complete:
        lack, remedy = "belongs to an episode that has ended", "Wait for one to end"
    else:
        within = "stream" if rule.cross else "episode"
        lack = f"starts {rule.length} steps in a row of one {within}"
        remedy = "Add more steps, ask for a shorter length, or pass pad=True"
    zeros = (
        " and has a priority above 0" if ring.settings.prioritized and not ring.state["eps"] else ""
    )
    if ring.settings.rate:
        remedy += ". The rate limit may be holding writers back: its min_size must cover an episode"
    return NotEnoughData(f"None of the buffer's {held} steps {lack}{zeros}. {remedy}.")
