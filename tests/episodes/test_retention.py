"""Which episodes leave a full store."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from relive import ArgumentError, Best, CapacityError, EpisodeStore, F, Newest, Reservoir


def held(store):
    return [episode.id for episode in store]


def test_newest_counts_finished_episodes_in_order_of_finishing(make_store):
    store = make_store(capacity=2)
    store.append("slow", {})
    store.append("open", {})
    store.add_many({"id": n, "task": "t"} for n in range(4))
    assert held(store) == ["slow", "open", 2, 3]
    store.finish("slow")
    assert held(store) == ["slow", "open", 3]
    assert (store.health()["turnover"], store.check()) == (0.5, [])


def test_an_explicit_group_leaves_whole(make_store):
    store = make_store(capacity=4)
    for name in ("a1", "b1", "a2", "b2", "c1"):
        store.add(id=name, task="t", group=name[0])
    assert held(store) == ["b1", "b2", "c1"]
    for name in ("b3", "b4"):
        store.add(id=name, task="t", group="b")
    assert held(store) == ["b1", "b2", "b3", "b4"]
    store.add(id="b5", task="t", group="b")
    assert held(store) == ["b2", "b3", "b4", "b5"]


def test_a_group_leaves_without_its_open_members(make_store):
    store = make_store(capacity=1)
    store.add(id="done", task="t", group="g")
    store.append("open", {}, group="g")
    store.add(id="new", task="t")
    assert held(store) == ["open", "new"]


def test_a_late_step_spares_the_group_of_its_episode(make_store):
    store = make_store(max_steps=3)
    for name in ("a1", "a2", "b1"):
        store.add(id=name, task="t", group=name[0], steps=[{}])
    store.append("a1", {})
    assert held(store) == ["a1", "a2"]
    store.append("a1", {})
    assert held(store) == ["a1"]


@pytest.mark.parametrize("keep", [Newest(), Reservoir(), Best()])
def test_max_steps_evicts_whole_episodes_but_never_the_one_appended_to(make_store, keep):
    store = make_store(max_steps=5, keep=keep)
    store.append("a", [{}] * 2)
    store.append("b", [{}] * 2)
    store.append("a", {})
    store.append("c", {})
    assert held(store) == ["a", "c"]
    store.finish("c")
    store.add(id="d", task="t", steps=[{}], quality=1)
    store.append("c", [{}] * 4)
    assert (held(store), store.count_steps(), store.check()) == (["c"], 5, [])


def test_no_write_can_make_an_episode_that_never_fits(make_store):
    store = make_store(max_steps=5)
    store.add_many({"id": name, "task": "t", "steps": [{}] * 2} for name in "ab")
    for write in (
        lambda: store.add(task="t", steps=[{}] * 6),
        lambda: store.append("new", [{}] * 6),
        lambda: store.append("a", [{}] * 4),
        lambda: store.finish("a", steps=[{}] * 4),
        lambda: store.update("a", steps=[{}] * 6),
    ):
        with pytest.raises(CapacityError, match="6 steps cannot fit in max_steps=5"):
            write()
        assert (held(store), store.count_steps(), store.check()) == (["a", "b"], 4, [])


def test_an_episode_that_an_append_finishes_competes_with_the_rest(make_store):
    store = make_store(capacity=2, keep=Best())
    store.add_many([{"id": "a", "task": "t", "quality": 9}, {"id": "b", "task": "t", "quality": 8}])
    store.append("worst", {}, quality=1, finished=True)
    assert held(store) == ["a", "b"]


def test_best_evicts_one_for_one(make_store):
    store = make_store(capacity=500, keep=Best("quality", per="topic"))
    store.add_many({"task": "t", "topic": "a", "quality": n} for n in range(500))
    store.add(task="t", topic="a", quality=0.5)
    assert (len(store), store.query(order_by="quality", limit=1)[0].quality) == (500, 0.5)


def test_best_follows_updates_and_finishes(make_store):
    store = make_store(capacity=2, keep=Best("score"))
    store.add_many({"id": n, "task": "t", "score": n} for n in (1, 2))
    store.update(1, score=9)
    store.append(3, {}, score=0)
    store.finish(3, score=5)
    assert (held(store), store.check()) == ([1, 3], [])


def test_a_move_into_a_full_topic_evicts_from_that_topic_only(make_store):
    store = make_store(keep=Best("quality", per="topic", limit=2))
    rows = [("a", 5), ("a", 6), ("b", 0), ("b", 1), ("c", 2)]
    store.add_many({"id": q, "task": "t", "topic": topic, "quality": q} for topic, q in rows)
    store.append(2, {}, topic="a")
    assert (held(store), store.check()) == ([6, 0, 1, 2], [])


def test_best_agrees_with_the_model(make_store):
    store = make_store()
    url = store._database.backend.url
    arrivals = st.tuples(
        st.sampled_from(["a", "b", 1, None]), st.sampled_from([None, -1, 0, 0.5, 1])
    )

    @settings(max_examples=settings().max_examples // 4)
    @given(
        st.lists(arrivals, min_size=8, max_size=25),
        st.integers(1, 6),
        st.sampled_from([None, 1, 3]),
    )
    def check(episodes, capacity, limit):
        store.clear()
        EpisodeStore(url, capacity=capacity, keep=Best("quality", per="topic", limit=limit)).close()
        model = []
        for n, (topic, quality) in enumerate(episodes):
            model.append((-math.inf if quality is None else quality, n, topic))
            sizes = Counter(entry[2] for entry in model)
            if len(model) > capacity or max(sizes.values()) > (limit or math.inf):
                model.remove(min(model, key=lambda entry: (-sizes[entry[2]], *entry[:2])))
        store.add_many(
            {"id": n, "task": "t", "topic": topic, "quality": quality}
            for n, (topic, quality) in enumerate(episodes)
        )
        assert (held(store), store.check()) == ([entry[1] for entry in model], [])

    check()


@pytest.mark.parametrize("limit", [{"capacity": 10}, {"max_steps": 10}])
def test_reservoir_holds_every_episode_with_the_same_chance(limit):
    store, counts = EpisodeStore(keep=Reservoir(), seed=0, **limit), Counter()
    for _ in range(50):
        store.clear()
        store.add_many({"id": n, "task": "t", "steps": [{}]} for n in range(50))
        assert len(store) == 10
        counts.update(n // 10 for n in held(store))
    assert stats.chisquare([counts[n] for n in range(5)]).pvalue > 1e-3


def test_all_writers_share_the_stored_rule(url, make_store):
    early = make_store(url)
    early.add_many({"id": n, "task": "t", "quality": -n} for n in range(5))
    make_store(url, capacity=3, keep=Best("quality"))
    assert held(early) == [0, 1, 2]
    for writer in (early, make_store(url)):
        writer.add(task="t", quality=-9)
        assert held(writer) == [0, 1, 2]
    make_store(url, capacity=math.inf)
    early.add(id=9, task="t")
    assert (held(early), early.remove(F.id == 0), early.check()) == ([0, 1, 2, 9], 1, [])


@pytest.mark.parametrize(
    "options", [{"by": "uses"}, {"per": "steps.agent"}, {"by": 3}, {"limit": 0}]
)
def test_a_bad_rule_is_refused(options):
    with pytest.raises(ArgumentError):
        Best(**options)
