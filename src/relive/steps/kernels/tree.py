"""A sum tree whose nodes have eight children, one cache line of float64.

A parent is always recomputed from its children, so the tree depends on its leaves alone and no
rounding error builds up.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from relive._jit import helper, inline
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.memory import float64s, int64s, prefetch
from relive.steps.kernels.records import TREE_BYTES, as_tree


@inline
def level_at(tree: int, level: int) -> int:
    return as_tree(tree).nodes + 8 * int64s(tree + TREE_BYTES)[level]  # type: ignore[no-any-return]


@inline
def leaves(tree: int) -> Any:
    return float64s(as_tree(tree).nodes)


@inline
def total(tree: int) -> float:
    return float(float64s(level_at(tree, as_tree(tree).levels - 1))[0])


@inline
def sum_of_eight(address: int) -> Any:
    c = float64s(address)
    return ((c[0] + c[1]) + (c[2] + c[3])) + ((c[4] + c[5]) + (c[6] + c[7]))


@helper
def mend_span(tree: int, first: int, last: int) -> None:
    """Recompute the ancestors of the leaves from `first` to `last`, inclusive."""
    for level in range(1, as_tree(tree).levels):
        first, last = first >> 3, last >> 3
        children, parents = level_at(tree, level - 1), float64s(level_at(tree, level))
        for node in range(first, last + 1):
            parents[node] = sum_of_eight(children + 64 * node)


@helper
def mend_each(tree: int, slots: int, count: int) -> None:
    """Recompute the ancestors of `count` leaves, a level at a time so that cache misses overlap."""
    for level in range(1, as_tree(tree).levels):
        children, parents = level_at(tree, level - 1), float64s(level_at(tree, level))
        width = (level_at(tree, level) - children) >> 6
        if width <= count:
            for node in range(width):
                parents[node] = sum_of_eight(children + 64 * node)
        else:
            for i in range(count):
                node = int64s(slots)[i] >> (3 * level)
                parents[node] = sum_of_eight(children + 64 * node)


@intrinsic  # type: ignore[untyped-decorator]
def _choose(_: Any, address: Any, mass: Any) -> Any:
    """Which of eight children a cumulative mass falls in, and how far into it.

    Written on vectors, since the compiler would make branches that are guessed wrong half the time.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, lanes = ir.VectorType(ir.DoubleType(), 8), ir.VectorType(ir.IntType(32), 8)

        def moved_up(source: Any, by: int) -> Any:
            picks = [lane - by if lane >= by else 8 for lane in range(8)]
            return builder.shuffle_vector(source, vector(None), lanes(picks))

        children = builder.load(builder.inttoptr(values[0], vector.as_pointer()), align=8)
        starts = moved_up(children, 1)
        for by in (1, 2, 4):
            starts = builder.fadd(starts, moved_up(starts, by))
        target = builder.insert_element(vector(None), values[1], ir.IntType(32)(0))
        passed = builder.fcmp_ordered(
            "<=", starts, builder.shuffle_vector(target, target, lanes(None))
        )
        bits = builder.zext(builder.bitcast(passed, ir.IntType(8)), ir.IntType(64))
        child = builder.ctpop(builder.lshr(bits, bits.type(1)))
        rest = builder.fsub(values[1], builder.extract_element(starts, child))
        return context.make_tuple(builder, signature.return_type, [child, rest])

    return types.Tuple([types.int64, types.float64])(types.int64, types.float64), lower


@helper
def descend(tree: int, targets: int, found: int, count: int) -> None:
    """Find the leaf at each cumulative mass in `targets`, which is used up. The total is over 0."""
    nodes, masses = int64s(found), float64s(targets)
    for i in range(count):
        nodes[i] = 0
    for level in range(as_tree(tree).levels - 2, -1, -1):
        children, below = level_at(tree, level), level_at(tree, max(level - 1, 0))
        width = (level_at(tree, level + 1) - children) >> 6
        for i in range(count):
            node = nodes[i]
            expect(node < width)
            child, masses[i] = _choose(children + 64 * node, masses[i])
            while float64s(children)[8 * node + child] == 0.0:
                expect(sum_of_eight(children + 64 * node) != 0.0)
                child = (child - 1) & 7  # Rounding went past the last child that has mass.
            nodes[i] = 8 * node + child
            prefetch(below + 64 * (8 * node + child) if level else children)
