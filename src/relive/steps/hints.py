"""Names for types that the whole package uses."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Names = Iterable[str] | None
"""The `fields=` argument of a read."""
