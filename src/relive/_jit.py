"""The decorators that compile kernels, with a cache that may be missing, stale or broken."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _stamp(folder: Path) -> str:
    """A hash of all the code that a kernel in `folder` may inline."""
    paths = [Path(__file__), *sorted(folder.glob("*.py"))]
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, where any failure only means compiling again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches only the kernel's own file, but kernels inline helpers from other files.
        self._cache_file._source_stamp = _stamp(Path(function.__code__.co_filename).parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba would first import its whole compiler, and SciPy, which doubles a warm start.
            # Compiled code needs only the runtime.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:
            with suppress(Exception):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def _cached(function: Function, **options: bool) -> Function:
    compiled = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(Exception):  # No folder is writable.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _cached(function)


def long_kernel(function: Function) -> Function:
    """Compile a function that runs long enough to be worth releasing the GIL."""
    return _cached(function, nogil=True)


def _internal(function: Function, **options: bool) -> Function:
    compiled = numba.njit(
        error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options
    )(function)
    template = compiled.get_call_template

    def widened(kind: Any) -> Any:
        signed = isinstance(kind, numba.types.Integer) and kind != numba.uint64
        return numba.int64 if signed else numba.types.unliteral(kind)

    # Left alone, Numba compiles a helper again for each literal and each width of integer.
    compiled.get_call_template = lambda args, named: template(tuple(map(widened, args)), named)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _internal(function)


def inline(function: Function) -> Function:
    """A helper that is copied into its callers."""
    return _internal(function, forceinline=True)
