"""A store's calls as coroutines. They run on the store's own threads, never on the event loop."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import partial, wraps
from itertools import chain, islice
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from relive.episodes.draws import waiting
from relive.episodes.episode import Episode, Group, Label
from relive.episodes.filters.expressions import Filter
from relive.episodes.filters.parsing import Where
from relive.episodes.methods.calls import Calls
from relive.episodes.reads.statistics import Summary

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate[Any, Arguments], Result]
Awaited = Callable[Concatenate["AsyncStore", Arguments], Coroutine[Any, Any, Result]]

_STREAM_PAGE = 16

# One writer keeps the writes in order. A few readers let short calls pass a long one; more would
# only take the interpreter from the event loop. Draws that wait are asleep, and hold up nobody.
_POOL_SIZES = {"write": 1, "read": 4, "wait": 1024}


class Threads:
    """A handle's threads, which start when needed. asyncio's own pool is left to the program."""

    def __init__(self) -> None:
        self._pools: dict[tuple[int, str], ThreadPoolExecutor] = {}

    def submit(self, call: Callable[[], Result], pool: str) -> Future[Result]:
        key = os.getpid(), pool  # A forked child inherits no threads.
        if key not in self._pools:
            self._pools.setdefault(key, ThreadPoolExecutor(_POOL_SIZES[pool], f"relive-{pool}"))
        return self._pools[key].submit(call)

    def run(self, call: Callable[[], Result], pool: str = "read") -> asyncio.Future[Result]:
        return asyncio.wrap_future(self.submit(call, pool))


def _awaitable(method: Method[Arguments, Result], pool: str = "read") -> Awaited[Arguments, Result]:
    @wraps(method)
    async def call(
        self: "AsyncStore", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        bound: Callable[..., Result] = getattr(self._store, method.__name__)
        return await self._threads.run(partial(bound, *args, **kwargs), pool)

    return call


def _draw(method: Method[Arguments, Result]) -> Awaited[Arguments, Result]:
    """Like `_awaitable`. Cancelling it ends any wait, and gives back what nobody will receive."""

    @wraps(method)
    async def call(
        self: "AsyncStore", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        context, cancelled = Context(), threading.Event()
        context.run(waiting.cancelled.set, cancelled)
        bound: Callable[..., Result] = getattr(self._store, method.__name__)
        draw: Callable[[], Result] = partial(context.run, bound, *args, **kwargs)
        drawing = self._threads.submit(draw, "read" if kwargs.get("wait") is None else "wait")
        try:
            return await asyncio.wrap_future(drawing)
        except asyncio.CancelledError:
            cancelled.set()
            is_claimed = kwargs.get("claim") is not None
            undo = partial(_undo, self._store, drawing, is_claimed)
            await asyncio.shield(self._threads.run(undo, "wait"))
            raise

    return call


def _undo(store: Calls, drawing: Future[Any], is_claimed: bool) -> None:
    """Let a draw end. One under a claim stays recorded, since another rank may have it already."""
    if not (drawing.cancel() or drawing.exception() or is_claimed):
        groups = (it if isinstance(it, Group) else [it] for it in drawing.result())
        store._undraw(chain.from_iterable(groups))


class AsyncStore:
    """`store.aio`: each call takes and gives what the store's own does.

    Writes happen in the order in which they were started. One that is cancelled may still happen,
    whole. A cancelled draw counts no use, unless it had already been recorded under a `claim`.
    """

    def __init__(self, store: Calls, threads: Threads) -> None:
        self._store, self._threads = store, threads

    add = _awaitable(Calls.add, "write")
    add_many = _awaitable(Calls.add_many, "write")
    # mypy objects that a tag could be named `self`.
    append = _awaitable(Calls.append, "write")  # type: ignore[arg-type]
    finish = _awaitable(Calls.finish, "write")  # type: ignore[arg-type]
    remove = _awaitable(Calls.remove, "write")
    clear = _awaitable(Calls.clear, "write")

    sample = _draw(Calls.sample)
    sample_groups = _draw(Calls.sample_groups)
    claims = _awaitable(Calls.claims)
    release = _awaitable(Calls.release, "write")

    get = _awaitable(Calls.get)
    query = _awaitable(Calls.query)
    count = _awaitable(Calls.count)
    steps = _awaitable(Calls.steps)
    count_steps = _awaitable(Calls.count_steps)
    groups = _awaitable(Calls.groups)
    count_groups = _awaitable(Calls.count_groups)
    tag_names = _awaitable(Calls.tag_names)
    table = _awaitable(Calls.table)
    pass_at = _awaitable(Calls.pass_at)
    pass_all = _awaitable(Calls.pass_all)
    health = _awaitable(Calls.health)

    check = _awaitable(Calls.check)
    backup = _awaitable(Calls.backup)
    close = _awaitable(Calls.close, "write")  # after the writes that have been started

    @overload
    async def update(self, id: Label, **changes: object) -> None: ...
    @overload
    async def update(self, id: Filter, **changes: object) -> int: ...
    async def update(self, id: Label | Filter, **changes: object) -> int | None:
        """Change fields and tags of one episode or, returning their number, of all matches."""
        update: Callable[..., int | None] = self._store.update
        return await self._threads.run(partial(update, id, **changes), "write")

    @overload
    async def stats(self, by: None = None, where: Where = None) -> Summary: ...
    @overload
    async def stats(self, by: str | Sequence[str], where: Where = None) -> dict[Any, Summary]: ...
    async def stats(
        self, by: str | Sequence[str] | None = None, where: Where = None
    ) -> Summary | dict[Any, Summary]:
        """Count episodes and average their success, reward and length, for each value of `by`."""
        return await self._threads.run(partial(self._store.stats, by, where))

    async def iterate(self, where: Where = None, *, strict: bool = False) -> AsyncIterator[Episode]:
        """The matching episodes in order of arrival, for `async for`."""
        stream = await self._threads.run(partial(self._store.iterate, where, strict=strict))
        while page := await self._threads.run(lambda: list(islice(stream, _STREAM_PAGE))):
            for episode in page:
                yield episode
