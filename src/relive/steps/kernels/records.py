"""The records that Python and the kernels share. docs/buffer-format.md describes the stored ones.

What is stored is either primary or derived. Derived state can be rebuilt from the primary, which
is how a buffer is loaded, resized, checked, and recovered after a crash.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive.steps.kernels.memory import record_at


def _record(**names: str) -> np.dtype[Any]:
    """A record with, for each dtype code, the fields that its text lists."""
    fields = [(name, f"<{code}") for code, listed in names.items() for name in listed.split()]
    return np.dtype(fields)


# The start of a row; the step's fields follow it. `next` and `previous` are distances in ids to the
# neighbours in its stream, or 0. `side` is the entry that holds its next_x, or 0 where the next
# row does. `position` counts along the stream. `episode` (derived) is the side entry of the
# episode's newest step.
STEP = _record(i8="position", i4="next previous side episode flags")
LIVE, FIRST, LAST, CUT, TERMINATED = 1, 2, 4, 8, 16
HEADER = STEP.itemsize

# The start of a side entry; next_x follows at the offsets that x has in a row. The entry of an
# episode's newest step also holds the episode's first id and position, and its rank among the
# finished (0 while it is open).
SIDE = _record(i8="first start rank")

# Derived, beside each side entry: the newest id and position, the steps held, and the neighbours in
# one of two circular lists. FINISHED_LIST is in order of finishing.
EPISODE = _record(i8="newest end", i4="held before after unused")
FINISHED_LIST, OPEN_LIST = 0, -1

# One frame in a pool's heap. With a `base`, it holds only what differs from that frame, and `cost`
# measures the work of decoding the whole chain. In a pool of encoded values it is one piece of a
# value: `base` is the next piece, and `cost` the number of pieces after it.
FRAME = _record(i8="start", i4="size base cost hash")

# Derived: which cells of an array are taken. An int32 for each cell follows: its number of users,
# or minus the next free cell. Cell 0 is never given out. Heaps fill the page `open` up to `fill`.
CELLS = _record(i8="size top free taken open fill")

# Ids from `oldest` up to `head` are in the ring. From `lap` to `episode_changes` it is derived.
STATE = _record(
    i8="generation dirty head oldest sampled ranks frozen "
    "lap live finished changes episode_changes",
    f8="max_priority alpha beta eps",
)

# The rest belongs to one process, and holds addresses.

RING = _record(
    i8="state streams rows row_bytes slots growable next_sweep max_episodes blank scratch "
    "sides side_bytes side_count side_cells episodes pair_bytes leaves leaf_count paired_count "
    "pools pool_count terminated truncated done priorities tree log log_size journal"
)
STREAMS = _record(u8="random", i8="tails checked cuts cut_leaf warned")

# `source` is the bytes of one step's earlier leaves in a write, and `twin` is that of a PAIRED
# leaf's next_x. `role` is one of those below.
LEAF = _record(i8="offset size source nbytes pool role is_float twin")
PLAIN, PAIRED, NEXT = 0, 1, 2

# One value is `outer` runs, each of `stack` pieces of `inner` bytes: one piece from each frame.
POOL = _record(
    i8="offset paired stack outer inner frame_bytes page_bytes compress encoded lookup "
    "heap frames frame_count page_count frame_cells page_cells scratch known known_count"
)

# A text or a JPEG file in a write. Its bytes lie `offset` after this record.
VALUE = _record(i8="offset size hash")

# `nodes` is the address of the leaves; the offset of each level, in nodes, follows the record.
TREE = _record(i8="nodes levels")

# Which steps a draw may return. `tree` is the index of exactly those, or 0 until it is needed.
RULE = _record(i8="length cross complete tree seen weighted")

# Where a read puts its results, as offsets in one block. The columns follow the record.
PLAN = _record(
    i8="columns extent wants_next discount mask first last places "
    "reward reward_offset reward_count reward_bytes"
)
COLUMN = _record(i8="row offset size target")
OWN_ROW, LAST_ROW, NEXT_ROW = 0, 1, 2

as_step, as_side, as_episode = record_at(STEP), record_at(SIDE), record_at(EPISODE)
as_frame, as_cells, as_state = record_at(FRAME), record_at(CELLS), record_at(STATE)
as_ring, as_streams, as_leaf = record_at(RING), record_at(STREAMS), record_at(LEAF)
as_pool, as_tree, as_rule = record_at(POOL), record_at(TREE), record_at(RULE)
as_plan, as_column = record_at(PLAN), record_at(COLUMN)
as_value, VALUE_BYTES = record_at(VALUE), VALUE.itemsize

EPISODE_BYTES, FRAME_BYTES, CELLS_BYTES = EPISODE.itemsize, FRAME.itemsize, CELLS.itemsize
LEAF_BYTES, POOL_BYTES, TREE_BYTES = LEAF.itemsize, POOL.itemsize, TREE.itemsize
PLAN_BYTES, COLUMN_BYTES = PLAN.itemsize, COLUMN.itemsize

Record = Any
Integers = NDArray[np.int64]

# What a kernel that writes returns, having changed nothing, instead of a count or an id.
NEEDS_ROOM, FROZEN, MOSTLY_CUTS, UNKNOWN_ID, BAD_PRIORITY, NEEDS_SWEEP = range(-1, -7, -1)
