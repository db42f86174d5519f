"""The arrays of one stream's consecutive steps, joined for the journey to a shard.

Ray's cost grows with the number of arrays and with their bytes. So there is one array, and a
`next_x` is left out where its bytes prove it to be the following `x`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from relive._tensors import Array


class Block(NamedTuple):
    """`template` has the fields, as empty arrays. Each x in `chained` has one more row."""

    template: dict[str, Any]
    size: int
    chained: list[str]
    data: Array


def ready_steps(value: Any, template: Any) -> int:
    """How many steps `value` holds if its nesting, shapes and dtypes are the template's, else 0."""
    if isinstance(template, np.ndarray):
        fits = type(value) is np.ndarray and value.ndim and value.shape[1:] == template.shape[1:]
        return len(value) if fits and value.dtype == template.dtype else 0
    if isinstance(template, tuple):
        if not isinstance(value, tuple) or len(value) != len(template):
            return 0
        counts = set(map(ready_steps, value, template))
    elif isinstance(value, Mapping) and value.keys() == template.keys():
        counts = {ready_steps(value[key], part) for key, part in template.items()}
    else:
        return 0
    return counts.pop() if len(counts) == 1 else 0


def pack(values: Mapping[str, Any], template: dict[str, Any], start: int, stop: int) -> Block:
    """A copy of these rows of `values`, which `ready_steps` has accepted."""
    parts, chained = {}, []
    for name, like in template.items():
        parts[name] = [np.ascontiguousarray(x[start:stop]) for x in _leaves(values[name], like)]
    for name, like in template.items():
        if f"next_{name}" in template and not name.startswith("next_"):
            following = [x[start:stop] for x in _leaves(values[f"next_{name}"], like)]
            pairs = list(zip(parts[name], following, strict=True))
            if all(x[1:].tobytes() == next_x[:-1].tobytes() for x, next_x in pairs):
                parts[name] = [part for x, next_x in pairs for part in (x, next_x[-1:].copy())]
                del parts[f"next_{name}"]
                chained.append(name)
    data = b"".join([part.data for leaves in parts.values() for part in leaves])
    return Block(template, stop - start, chained, np.frombuffer(data, np.uint8))


def unpack(block: Block) -> dict[str, Any]:
    """The values that were packed, as views of the block."""
    values, offset = {}, 0
    left_out = [f"next_{name}" for name in block.chained]
    for name, like in block.template.items():
        if name in left_out:
            continue
        rows, leaves = block.size + (name in block.chained), []
        for leaf in _leaves(like, like):
            leaves.append(np.ndarray((rows, *leaf.shape[1:]), leaf.dtype, block.data, offset))
            offset += leaves[-1].nbytes
        values[name] = _nest((leaf[: block.size] for leaf in leaves), like)
        if name in block.chained:
            values[f"next_{name}"] = _nest((leaf[1:] for leaf in leaves), like)
    return {name: values[name] for name in block.template}


def _leaves(value: Any, like: Any) -> list[Array]:
    if isinstance(like, np.ndarray):
        return [value]
    keys = like if isinstance(like, dict) else range(len(like))
    return [leaf for key in keys for leaf in _leaves(value[key], like[key])]


def _nest(leaves: Iterator[Array], like: Any) -> Any:
    if isinstance(like, dict):
        return {key: _nest(leaves, part) for key, part in like.items()}
    return tuple(_nest(leaves, part) for part in like) if isinstance(like, tuple) else next(leaves)
