"""A write's values, which arrive as one block: all steps of one leaf, then of the next."""

from relive._jit import inline
from relive.steps.kernels.memory import uint8s
from relive.steps.kernels.records import LEAF_BYTES, Record, as_leaf


@inline
def leaf_at(ring: Record, index: int) -> Record:
    return as_leaf(ring.leaves + index * LEAF_BYTES)


@inline
def source_of(leaf: Record, block: int, count: int, i: int) -> int:
    """Where step i of the `count` in the block has this leaf."""
    return block + leaf.source * count + leaf.nbytes * i  # type: ignore[no-any-return]


@inline
def is_set(flag: int, block: int, count: int, i: int) -> bool:
    """Whether step i has the flag whose leaf is at the address `flag`, which is 0 for none."""
    if not flag:
        return False
    leaf = as_leaf(flag)
    value = uint8s(source_of(leaf, block, count, i))
    bits = value[leaf.size - 1] & (127 if leaf.is_float else 255)  # -0.0 is false too.
    for byte in range(leaf.size - 1):
        bits |= value[byte]
    return bool(bits != 0)
