"""A store's calls as coroutines. They run on the store's own threads, never on the event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from relive.episodes.episode import Episode
from relive.episodes.filters.parsing import Where
from relive.episodes.methods.drawing import Drawing
from relive.episodes.methods.reading import Reading
from relive.episodes.methods.writing import Writing

if TYPE_CHECKING:
    from relive.episodes.store import EpisodeStore

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Overloaded = Callable[..., Coroutine[Any, Any, Any]]

_STREAM_PAGE = 16


class Threads:
    """One thread for writes, which keeps their order, and a few for reads, which may be long.

    More would only contend with the event loop for the interpreter, since a handle has one
    connection. asyncio's default pool is left to the program, whose name look-ups need it.
    """

    def __init__(self) -> None:
        self._pools: dict[tuple[int, bool], ThreadPoolExecutor] = {}

    def run(self, call: Callable[[], Result], writes: bool = False) -> asyncio.Future[Result]:
        key = os.getpid(), writes  # A forked child inherits no threads.
        if key not in self._pools:
            self._pools.setdefault(key, ThreadPoolExecutor(1 if writes else 4, "relive"))
        return asyncio.wrap_future(self._pools[key].submit(call))


def _awaitable(
    method: Callable[Concatenate[Any, Arguments], Result], writes: bool = False
) -> Callable[Concatenate["AsyncStore", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(
        self: "AsyncStore", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        bound: Callable[..., Result] = getattr(self._store, method.__name__)
        return await self._threads.run(partial(bound, *args, **kwargs), writes)

    return call


class AsyncStore:
    """`store.aio`: each call takes and gives what the store's own does.

    Writes happen in the order in which they were started. One that is cancelled may still happen,
    whole.
    """

    def __init__(self, store: "EpisodeStore", threads: Threads) -> None:
        self._store, self._threads = store, threads

    add = _awaitable(Writing.add, writes=True)
    add_many = _awaitable(Writing.add_many, writes=True)
    # mypy objects that a tag could be named `self`.
    append = _awaitable(Writing.append, writes=True)  # type: ignore[arg-type]
    finish = _awaitable(Writing.finish, writes=True)  # type: ignore[arg-type]
    update: Overloaded = _awaitable(Writing.update, writes=True)  # type: ignore[arg-type]
    remove = _awaitable(Writing.remove, writes=True)
    clear = _awaitable(Writing.clear, writes=True)

    sample = _awaitable(Drawing.sample)
    sample_groups = _awaitable(Drawing.sample_groups)

    get = _awaitable(Reading.get)
    query = _awaitable(Reading.query)
    count = _awaitable(Reading.count)
    steps = _awaitable(Reading.steps)
    count_steps = _awaitable(Reading.count_steps)
    groups = _awaitable(Reading.groups)
    count_groups = _awaitable(Reading.count_groups)
    tag_names = _awaitable(Reading.tag_names)
    table = _awaitable(Reading.table)
    stats: Overloaded = _awaitable(Reading.stats)
    pass_at = _awaitable(Reading.pass_at)
    pass_all = _awaitable(Reading.pass_all)
    health = _awaitable(Reading.health)

    async def iterate(self, where: Where = None, *, strict: bool = False) -> AsyncIterator[Episode]:
        """The matching episodes in order of arrival, for `async for`."""
        stream = await self._threads.run(partial(self._store.iterate, where, strict=strict))
        while page := await self._threads.run(lambda: list(islice(stream, _STREAM_PAGE))):
            for episode in page:
                yield episode

    async def check(self) -> list[str]:
        """Read everything, and describe up to 100 problems."""
        return await self._threads.run(self._store.check)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the store as one SQLite file."""
        await self._threads.run(partial(self._store.backup, path))

    async def close(self) -> None:
        """Close the store, after the writes that have been started."""
        await self._threads.run(self._store.close, writes=True)
