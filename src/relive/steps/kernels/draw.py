"""Drawing ids.

A draw that the rule does not allow is redrawn from the whole distribution. Where that keeps
failing, the rest come from an index: a sum tree of just the allowed steps. Both are exact.
"""

import numpy as np

from relive._jit import helper, inline, kernel
from relive._tensors import Array
from relive.steps.kernels import tree
from relive.steps.kernels.bounds import checked_ring, expect
from relive.steps.kernels.memory import address_of, float32s, float64s, int64s
from relive.steps.kernels.priorities import BLOCK
from relive.steps.kernels.records import FIRST, LAST, Record, as_rule, as_state, as_streams
from relive.steps.kernels.rows import (
    episode_at,
    id_at,
    is_live,
    predecessor,
    side_at,
    slot_of,
    step_of,
    successor,
)

_ATTEMPTS = 32
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_1, _MIX_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_BITS_11, _BITS_27, _BITS_30, _BITS_31 = (np.uint64(bits) for bits in (11, 27, 30, 31))


@inline
def _random(streams: Record) -> float:
    """Uniform in [0, 1), by SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = streams.random = streams.random + _GOLDEN
    z = (z ^ z >> _BITS_30) * _MIX_1
    z = (z ^ z >> _BITS_27) * _MIX_2
    return float(np.int64((z ^ z >> _BITS_31) >> _BITS_11) * 2.0**-53)


@inline
def _is_weighted(ring: Record) -> bool:
    total = tree.total(ring.tree) if ring.tree else 0.0
    expect(0.0 <= total < np.inf)
    return total > 0.0


@helper
def _allows(ring: Record, rule: Record, step_id: int) -> bool:
    if not is_live(ring, step_id):
        return False
    step = step_of(ring, step_id)
    if rule.complete and not side_at(ring, step.episode).rank:
        return False
    episode, last = episode_at(ring, step.episode), step.position + rule.length - 1
    while episode.end < last:
        if not (rule.cross and step_of(ring, episode.newest).next):
            return False
        end = episode.end
        episode = episode_at(ring, step_of(ring, successor(ring, episode.newest)).episode)
        expect(episode.end > end)
    return True


@helper
def _from_tree(ring: Record, source: int, out: int, count: int, stratified: bool) -> None:
    streams, ids, targets = as_streams(ring.streams), int64s(out), float64s(ring.scratch)
    stratum = tree.total(source) / count if stratified else tree.total(source)
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        for i in range(size):
            targets[i] = (_random(streams) + (start + i) * stratified) * stratum
        tree.descend(source, ring.scratch, out + 8 * start, size)
    for i in range(count):
        # Strata come in order of age. Shuffled, any part of a batch is a fair sample too.
        step_id, place = id_at(ring, ids[i]), int(_random(streams) * (i + 1)) if stratified else i
        ids[i] = ids[place]
        ids[place] = step_id


@helper
def _from_all(ring: Record, out: int, count: int, stratified: bool) -> None:
    if _is_weighted(ring):
        _from_tree(ring, ring.tree, out, count, stratified)
        return
    state, streams = as_state(ring.state), as_streams(ring.streams)
    oldest, span = state.oldest, float(state.head - state.oldest)
    for i in range(count):
        int64s(out)[i] = oldest + int(_random(streams) * span)


@helper
def _weigh(ring: Record, out: int, count: int) -> None:
    """After the ids, write `(N * P) ** -beta` over the batch's largest."""
    ids, weights, beta = int64s(out), float32s(out + 8 * count), as_state(ring.state).beta
    if not _is_weighted(ring):
        for i in range(count):
            weights[i] = 1.0
        return
    masses, least = tree.leaves(ring.tree), np.inf
    for i in range(count):
        least = min(least, masses[slot_of(ring, ids[i])])
    for i in range(count):
        ratio = least / masses[slot_of(ring, ids[i])]
        weights[i] = np.float32(ratio) ** np.float32(beta) if ratio > 1e-30 else ratio**beta


@kernel
def draw(address: int, rule_address: int, block: Array, count: int, stratified: bool) -> int:
    """Start `block` with ids and their weights. Returns how many it left as -1, for the index."""
    ring, rule, out = checked_ring(address), as_rule(rule_address), address_of(block)
    state, ids, missing = as_state(ring.state), int64s(out), 0
    if not state.live:
        for i in range(count):
            ids[i] = -1
        return count
    _from_all(ring, out, count, stratified)
    if rule.length > 1 or rule.complete or state.live < state.head - state.oldest:
        for i in range(count):
            attempts = 0
            while not _allows(ring, rule, ids[i]):
                if missing or attempts == _ATTEMPTS:
                    ids[i], missing = -1, missing + 1
                    break
                _from_all(ring, out + 8 * i, 1, False)
                attempts += 1
    if not missing:
        _weigh(ring, out, count)
    return missing


@kernel
def draw_missing(address: int, rule_address: int, block: Array, count: int) -> None:
    """Replace each -1 with a draw from the rule's index, which has mass, and weigh the batch."""
    ring, out = checked_ring(address), address_of(block)
    for i in range(count):
        if int64s(out)[i] < 0:
            _from_tree(ring, as_rule(rule_address).tree, out + 8 * i, 1, False)
    _weigh(ring, out, count)


@helper
def _reindex(ring: Record, rule: Record, slot: int) -> bool:
    """Bring one leaf of the index up to date, and say whether it changed."""
    mass = 0.0
    if _allows(ring, rule, id_at(ring, slot)):
        mass = tree.leaves(ring.tree)[slot] if rule.weighted else 1.0
    if mass == tree.leaves(rule.tree)[slot]:
        return False
    tree.leaves(rule.tree)[slot] = mass
    return True


@helper
def _replay(ring: Record, rule: Record, entry: int) -> None:
    step_id, reach = (entry, 1) if entry >= 0 else (~entry, rule.length)
    live = is_live(ring, step_id)
    ended = entry < 0 and live and rule.complete != 0 and step_of(ring, step_id).flags & LAST != 0
    while step_id >= 0 and (reach > 0 or ended):
        slot = slot_of(ring, step_id) if live else step_id % ring.slots
        if _reindex(ring, rule, slot):
            tree.mend_span(rule.tree, slot, slot)
        ended = ended and not step_of(ring, step_id).flags & FIRST
        step_id, reach = predecessor(ring, step_id) if live else -1, reach - 1


@kernel
def catch_up(address: int, rule_address: int) -> float:
    """Bring the rule's index up to date from the ring's log of changes. Returns its total mass."""
    ring, rule = checked_ring(address), as_rule(rule_address)
    state, weighted = as_state(ring.state), _is_weighted(ring)
    behind, used = state.changes - rule.seen, min(state.head, ring.slots)
    replayable = rule.seen >= 0 and behind <= ring.log_size and rule.weighted == weighted
    if replayable and behind * float(rule.length) <= 4.0 * used + 4096.0:
        for change in range(rule.seen, state.changes):
            _replay(ring, rule, int64s(ring.log)[change & (ring.log_size - 1)])
    elif used:
        rule.weighted = weighted
        for slot in range(used):
            _reindex(ring, rule, slot)
        tree.mend_span(rule.tree, 0, used - 1)
    rule.seen = state.changes
    return tree.total(rule.tree)


@kernel
def random_seed(streams: int) -> int:
    """A seed for NumPy, so that all of a handle's randomness follows from one saved number."""
    return int(_random(as_streams(streams)) * 2.0**53)
