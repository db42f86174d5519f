"""The errors for what the kernels refuse."""

from relive._tensors import Array
from relive.errors import ArgumentError, IdError, ReadOnlyError
from relive.steps.kernels.records import FROZEN
from relive.steps.state.ring import Ring


def refusal(ring: Ring, result: int, ids: Array) -> Exception:
    """For an edit whose kernel gave FROZEN or UNKNOWN_ID."""
    return frozen() if result == FROZEN else id_error(ring, ids)


def frozen() -> ReadOnlyError:
    return ReadOnlyError(
        "The buffer is frozen, or was opened with read_only=True, so it takes no writes. "
        "Write to another buffer."
    )


def id_error(ring: Ring, ids: Array) -> IdError:
    """Why these ids cannot be used: one was never given out, or one has left."""
    head = int(ring.state["head"])
    unknown = ids[(ids < -1) | (ids >= head)]
    if unknown.size:
        given = f"Its ids so far run from 0 to {head - 1}" if head else "It has had no steps yet"
        return IdError(f"This buffer never gave out the id {unknown[0]}. {given}.")
    gone = ids[(ids >= 0) & ~ring.holds(ids)]
    return IdError(
        f"Step {gone[0]} has left the buffer: it was evicted or removed. "
        "buffer.ids lists the steps that it holds."
    )


def bad_priority(value: float) -> ArgumentError:
    return ArgumentError(
        f"A priority must be finite, and small enough to be summed, but one is {value}. "
        "Nothing was changed. This usually means that the loss has diverged."
    )
