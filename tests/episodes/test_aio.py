"""`store.aio`: the store's calls as coroutines."""

import asyncio
import inspect
import multiprocessing
import sys
import threading

import pytest

from relive import EpisodeStore, F, FieldError, NotEnoughData, StorageError


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_every_call_is_there_with_its_own_arguments():
    store = EpisodeStore()
    assert public(store) - public(store.aio) == {"aio", "path"}
    for name in public(store.aio):
        ours, theirs = (inspect.signature(getattr(each, name)) for each in (store.aio, store))
        assert ours.parameters == theirs.parameters
        assert getattr(store.aio, name).__doc__


def test_calls_give_and_raise_what_the_stores_own_do(store):
    async def main():
        ids = await store.aio.add_many({"task": "t", "level": n} for n in range(40))
        await store.aio.update(ids[0], success=True)
        assert await store.aio.get(ids[0]) == store.get(ids[0])
        assert await store.aio.stats(by="success") == store.stats(by="success")
        assert [episode.id async for episode in store.aio.iterate(F.level > 0)] == ids[1:]
        with pytest.raises(FieldError, match="needs a task"):
            await store.aio.add(level=1)
        await store.aio.close()
        with pytest.raises(StorageError, match="closed"):
            await store.aio.count()

    asyncio.run(main())


def test_writes_happen_in_the_order_in_which_they_were_started(store):
    async def main():
        await asyncio.gather(*(store.aio.append("e", {"n": n}) for n in range(100)))

    asyncio.run(main())
    assert [step["n"] for step in store.get("e").steps] == list(range(100))


def test_the_loop_runs_while_a_call_waits_for_another_writer(make_store, url):
    store, other, locked, unlock = make_store(url), make_store(url), *events(2)
    holder = threading.Thread(target=other._write, args=[lambda _: (locked.set(), unlock.wait(30))])

    async def main():
        holder.start()
        assert locked.wait(30)
        clearing = asyncio.ensure_future(store.aio.clear())
        await asyncio.sleep(0.05)
        assert not clearing.done()
        unlock.set()
        await clearing

    store.add(task="t")
    asyncio.run(main())
    holder.join()
    assert len(store) == 0


def test_many_draws_can_wait_at_once_beside_other_calls(store):
    async def main():
        options = {"where": F.uses < 1, "wait": 60}
        draws = asyncio.gather(*(store.aio.sample(1, **options) for _ in range(8)))
        with pytest.raises(NotEnoughData, match="Only 0"):
            await store.aio.sample_groups(1, wait=0.1)
        assert await store.aio.count() == 0
        ids = await store.aio.add_many([{"task": "t"}] * 8)
        assert sorted(episode.id for (episode,) in await draws) == sorted(ids)

    asyncio.run(main())


@pytest.mark.parametrize("claim", [None, "step-1"])
def test_a_wait_that_is_cancelled_draws_nothing(store, claim):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(store.aio.sample(1, wait=float("inf"), claim=claim), 0.1)
        await store.aio.add(task="t")
        await asyncio.sleep(0.2)

    asyncio.run(main())
    assert (store.count(F.uses == 0), store.claims()) == (1, [])


@pytest.mark.parametrize(("claim", "uses"), [(None, 0), ("step-1", 1)])
@pytest.mark.parametrize("method", ["sample", "sample_groups"])
def test_a_draw_that_is_cancelled_too_late_is_not_lost(store, method, claim, uses):
    store.add_many([{"task": "t"}] * 2)
    started, go_on = events(2)

    def weight(columns):
        started.set()
        go_on.wait(30)
        return columns["uses"] + 1

    async def main():
        draw = asyncio.ensure_future(getattr(store.aio, method)(2, weight=weight, claim=claim))
        await asyncio.to_thread(started.wait, 30)
        draw.cancel()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await draw

    asyncio.run(main())
    assert (store.count(F.uses == uses), len(store.claims())) == (2, uses)


def events(count):
    return [threading.Event() for _ in range(count)]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_in_a_second_loop_and_in_a_forked_child(store):
    def add():
        asyncio.run(asyncio.wait_for(store.aio.add(task="t"), 30))

    add()
    child = multiprocessing.get_context("fork").Process(target=add)
    child.start()
    child.join()
    add()
    assert (child.exitcode, len(store)) == (0, 3)
