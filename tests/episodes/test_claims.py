"""Draws that wait, and draws that can be repeated."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from relive import (
    ArgumentError,
    Best,
    CapacityError,
    EpisodeStore,
    F,
    IdError,
    Newest,
    NotEnoughData,
    ReadOnlyError,
    Reservoir,
)
from relive.episodes.draws import claims
from tests.episodes.test_reliability import in_processes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")
UNUSED = F.uses < 1
RULES = [Newest(), Best("reward"), Best("reward", per="task"), Reservoir()]


def fill(store, numbers):
    store.add_many({"id": n, "task": n // 4, "reward": n, "steps": [{"n": n}] * 2} for n in numbers)


def ids(drawn):
    return [it.id if hasattr(it, "id") else ids(it) for it in drawn]


def test_a_wait_gives_all_or_nothing(store):
    fill(store, range(6))
    with pytest.raises(NotEnoughData, match="Only 6 of 7 episodes"):
        store.sample(7, wait=0)
    with pytest.raises(NotEnoughData, match="Only 1 of 2 groups"):
        store.sample_groups(2, size=4, wait=0.1, claim="a")
    assert (store.count(UNUSED), store.claims()) == (6, [])
    assert len(store.sample(6, wait=0)) == 6


@pytest.mark.parametrize("same_handle", [True, False])
def test_a_wait_lets_writers_in_and_ends_when_the_data_is_there(url, make_store, same_handle):
    learner = make_store(url)
    worker = learner if same_handle else make_store(url)
    with ThreadPoolExecutor() as pool:
        drawn = pool.submit(learner.sample_groups, 2, size=4, where=UNUSED, wait=math.inf)
        fill(worker, range(7))
        time.sleep(0.1)
        assert not drawn.done()
        worker.append(7, {}, task=1)
        worker.finish(7)
        assert sorted(map(sorted, ids(drawn.result()))) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize("wait", [-1, math.nan, True, "1"])
def test_a_wait_is_seconds(wait):
    with pytest.raises(ArgumentError, match="wait must be"):
        EpisodeStore().sample(1, wait=wait)


def test_a_claim_repeats_a_draw_with_current_values_and_counts_no_use(url, make_store):
    store = make_store(url)
    fill(store, range(20))
    first = store.sample_groups(3, size=2, where=UNUSED, claim=7)
    store.update(ids(first)[0][0], reward=-1, group="moved")
    for other in (make_store(url, seed=1), make_store(url, read_only=True)):
        again = other.sample_groups(3, size=2, where=F.reward > 99, claim=np.int64(7))
        assert (ids(again), again[0].rewards[0]) == (ids(first), -1)
    assert (store.count(F.uses == 1), store.count(F.uses > 1)) == (6, 0)


def test_the_ranks_of_a_learner_share_each_batch(url, make_store):
    fill(make_store(url), range(60))

    def rank():
        store = EpisodeStore(url)
        return [ids(store.sample(3, where=UNUSED, claim=step, wait=30)) for step in range(20)]

    first, *others = in_processes(rank, rank, rank)
    assert others == [first, first]
    assert sorted(np.ravel(first)) == list(range(60))


def test_a_read_only_rank_waits_for_the_claim_and_cannot_make_it(url, make_store):
    store = make_store(url)
    fill(store, range(8))
    reader = make_store(url, read_only=True)
    with pytest.raises(ReadOnlyError, match="has not been made"):
        reader.sample(2, claim="a")
    with ThreadPoolExecutor() as pool:
        repeated = pool.submit(reader.sample, 2, where=UNUSED, claim="a", wait=30)
        assert ids(store.sample(2, claim="a")) == ids(repeated.result())
    with pytest.raises(ReadOnlyError):
        reader.release("a")


def test_claims_are_listed_oldest_first_and_an_empty_draw_makes_none(store):
    assert store.sample(1, claim="early") == []
    fill(store, range(4))
    for key in ("b", 10, "10", 2):
        store.sample(1, claim=key)
    assert store.claims() == ["b", 10, "10", 2]
    assert (store.release("b"), store.release([10, 2, 2, "unknown"]), store.release([])) == (
        1,
        2,
        0,
    )
    assert (store.claims(), store.check()) == (["10"], [])


def test_a_key_may_be_an_array_without_axes(store):
    fill(store, range(4))
    for step in np.arange(3):
        store.sample(1, claim=np.array(step))
    assert (store.release(np.array(0)), store.claims()) == (1, [1, 2])
    assert store.release(np.array([1, 2])) == 2
    with pytest.raises(ArgumentError, match="text or a whole number"):
        store.release(np.array(0.5))


def test_a_repeat_must_ask_for_the_same(store):
    fill(store, range(8))
    store.sample_groups(1, size=2, claim="a")
    for other in (
        lambda: store.sample_groups(2, size=2, claim="a"),
        lambda: store.sample_groups(1, claim="a"),
        lambda: store.sample(1, claim="a"),
    ):
        with pytest.raises(ArgumentError, match=r"made by sample_groups\(1, size=2\)"):
            other()
    for key in (True, 1.5, b"a", "x" * 10**4):
        with pytest.raises(ArgumentError, match="claim's key"):
            store.sample(1, claim=key)


@pytest.mark.parametrize("how", ["remove", "clear"])
def test_a_claim_that_lost_an_episode_says_so(store, how):
    fill(store, range(4))
    lost, _ = store.sample(2, claim="a")
    store.remove(F.id == lost.id) if how == "remove" else store.clear()
    fill(store, range(4))
    with pytest.raises(IdError, match="has lost"):
        store.sample(2, claim="a")
    assert (store.check(), store.release("a"), store.check()) == ([], 1, [])


@pytest.mark.parametrize("limit", [{"capacity": 8}, {"max_steps": 16}])
@pytest.mark.parametrize("keep", RULES)
def test_claimed_episodes_stay_and_take_no_capacity(make_store, keep, limit):
    store = make_store(keep=keep, **limit)
    fill(store, range(8))
    claimed = ids(store.sample(3, claim="a"))
    fill(store, range(8, 40))
    assert (len(store), ids(store.sample(3, claim="a")), store.check()) == (11, claimed, [])
    store.release("a")
    assert len(store) <= 8
    assert store.check() == []


def test_an_unused_claim_gives_its_episodes_back_as_the_newest(make_store):
    store = make_store(capacity=4)
    fill(store, range(2))
    store.sample(2, where=UNUSED, claim="a")
    fill(store, range(2, 10))
    assert store.release("a", used=False) == 1
    assert [(it.id, it.uses, it.last_used) for it in store] == [(n, 0, None) for n in (0, 1, 8, 9)]


def test_a_learner_that_never_releases_is_told(store, monkeypatch):
    monkeypatch.setattr(claims, "MAX_OPEN", 3)
    fill(store, range(8))
    for step in range(3):
        store.sample(1, where=UNUSED, claim=step)
    with pytest.raises(CapacityError, match="3 claims are open"):
        store.sample(1, where=UNUSED, claim=3)
    assert (store.count(UNUSED), len(store.sample(1, claim=2))) == (5, 1)


_small = st.integers(0, 5)
_calls = st.tuples(
    st.sampled_from(["add", "add", "append", "finish", "claim", "claim", "release", "give back"]),
    _small,
)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(RULES), st.lists(_calls, min_size=15, max_size=30))
def test_claims_against_a_model(new_url, keep, calls):
    held, uses = {}, {}
    with EpisodeStore(new_url(), capacity=3, max_steps=40, keep=keep, seed=0) as store:
        for number, (call, key) in enumerate(calls):
            if call == "add":
                store.add(id=number, task="t", group=key, reward=key, steps=[{}] * (3 * key))
            elif call == "append":
                store.append(f"open {key}", {"reward": 1})
            elif call == "finish" and store.count(F.id == f"open {key}"):
                store.finish(f"open {key}")
            elif call == "claim" and (drawn := ids(store.sample(2, complete=False, claim=key))):
                if key not in held:
                    uses |= {it: uses.get(it, 0) + 1 for it in drawn}
                assert held.setdefault(key, drawn) == drawn
            elif call in ("release", "give back"):
                assert store.release(key, used=call == "release") == (key in held)
                uses |= {it: uses[it] - (call == "give back") for it in held.pop(key, [])}
            stored = {episode.id: episode for episode in store}
            uses = {it: uses.get(it, 0) for it in stored}
            claimed = {it for drawn in held.values() for it in drawn}
            free = [stored[it] for it in stored.keys() - claimed]
            assert claimed <= stored.keys()
            assert sum(it.finished for it in free) <= 3
            assert sum(it.length for it in free) <= 40
            assert {it.id: it.uses for it in stored.values()} == uses
        assert (store.claims(), store.check()) == (list(held), [])
