"""The decorators that compile kernels, with a cache that may be missing, stale or broken.

All use of Numba's private names is here, and `tests/test_jit.py` fails when one of them changes.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

if hasattr(os, "register_at_fork"):
    # A child would wait for ever for a thread of its parent that was compiling.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@cache
def _stamp(folder: Path) -> str:
    """A hash of all that decides the machine code of a kernel in `folder`.

    Numba watches only the kernel's own file, but kernels inline helpers from other files.
    """
    sources = [path.read_bytes() for path in (Path(__file__), *sorted(folder.glob("*.py")))]
    compiler = f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode()
    return xxhash.xxh3_64_hexdigest(b"".join([compiler, *sources]))


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Machine code that names what it was compiled from.

    Numba writes its index first, so after a failed write the index leads to older code.
    """

    def save(self, key: Any, code: Any) -> None:
        super().save(key, ((self._source_stamp, key), code))

    def load(self, key: Any) -> Any:
        origin, code = super().load(key) or (None, None)
        return code if origin == (self._source_stamp, key) else None


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, where any failure only means compiling again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(function.__code__.co_filename).parent)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba would first import its whole compiler, and SciPy, which doubles a warm start.
            # Compiled code needs only the runtime.
            with _jit_enabled():
                rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:
            with suppress(Exception):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for the user's own code: kernels on addresses cannot run as Python."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


@cache
def _announce() -> None:
    logging.getLogger("relive").warning(
        "relive is compiling its kernels, which can take 15 seconds. Later runs reuse them."
    )


def _njit(function: Callable[..., Any], **options: bool) -> Any:
    with _jit_enabled():
        return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def _cached(function: Function, **options: bool) -> Function:
    compiled = _njit(function, **options)
    with suppress(RuntimeError, OSError):  # No folder is writable.
        compiled._cache = _Cache(function)
    compile_quietly = compiled._compiler.compile

    def compile_aloud(*signature: Any) -> Any:
        _announce()
        with _jit_enabled():
            return compile_quietly(*signature)

    compiled._compiler.compile = compile_aloud
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _cached(function)


def long_kernel(function: Function) -> Function:
    """Compile a function that runs long enough to be worth releasing the GIL."""
    return _cached(function, nogil=True)


def _internal(function: Function, **options: bool) -> Function:
    compiled = _njit(function, no_cpython_wrapper=True, _nrt=False, **options)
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
