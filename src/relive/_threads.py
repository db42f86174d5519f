"""A pool of threads that still works once the main thread has ended."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadPool(ThreadPoolExecutor):
    """Does the work in the caller's thread where Python starts no more.

    That is so in `atexit` handlers, and in a training thread that outlives its script's last line.
    """

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError:
            done = Future[Result]()
        done.set_result(fn(*args, **kwargs))
        return done
