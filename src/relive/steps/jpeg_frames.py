"""`jpeg_bytes`: a buffer's frames as it keeps them, for exports that must not encode again."""

from numpy.typing import ArrayLike

from relive._arguments import integers
from relive._tensors import Array
from relive.steps.buffer import ReplayBuffer
from relive.steps.operations.decoding import jpeg_files


def jpeg_bytes(buffer: ReplayBuffer, name: str, ids: ArrayLike) -> Array:
    """The JPEG files of a field, which a write to a field of the same shape takes as they are.

    Args:
        buffer: Where the field is.
        name: The dotted name of a field with `compress="jpeg"`.
        ids: Steps that the buffer holds, in any shape. -1 gives no bytes.

    Returns:
        An array of `bytes` objects in the shape of `ids`, and with one more axis for a stack.

    Raises:
        FieldError: There is no such JPEG field.
        IdError: One of `ids` has been evicted or removed.
    """
    return jpeg_files(buffer._handle, name, integers("ids", ids))
