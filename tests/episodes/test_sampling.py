"""Draws of episodes and groups: what they give, and with what chances."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from relive import ArgumentError, Episode, EpisodeStore, F, Group
from relive.episodes.draws import rejection


def assert_drawn_in_proportion(drawn, weights):
    counts = Counter(drawn)
    weights = {key: weight for key, weight in weights.items() if weight > 0}
    assert set(counts) <= set(weights)
    expected = np.array(list(weights.values()), float) * len(drawn) / sum(weights.values())
    if len(weights) > 1:
        assert stats.chisquare([counts[key] for key in weights], expected).pvalue > 1e-4


def totals(pairs):
    sums = Counter()
    for key, weight in pairs:
        sums[key] += weight
    return sums


def rewards_of(groups):
    return [[episode.reward for episode in group] for group in groups]


def add_groups(store, *rewards):
    store.add_many(
        {"task": "t", "group": group, "reward": reward}
        for group, members in enumerate(rewards)
        for reward in members
    )


@pytest.fixture(params=["by rejection", "by listing"])
def route(request, monkeypatch):
    """Both ways to draw must give the same chances."""
    if request.param == "by listing":
        monkeypatch.setattr(rejection, "_MAX_ROUND", 10**9)
        draw = rejection.Population.draw
        monkeypatch.setattr(rejection.Population, "draw", lambda items, wanted: draw(items, 10**6))


def population(count):
    return [
        {"id": n, "task": n // 4, "version": None if n % 97 == 0 else n * 40 // count}
        | {"quality": [None, 0, 0.25, 1][n * 7 % 11 % 4], "level": n % 3, "rare": n % 13 == 0}
        | {"reward": n % 2 if n // 4 % 3 else 0}
        for n in range(count)
    ]


def decay(episode, half_life):
    return 1 if episode["version"] is None else 0.5 ** ((39 - episode["version"]) / half_life)


@pytest.mark.parametrize(
    ("options", "weight_of"),
    [
        ({}, lambda e: 1),
        (
            {"where": "level == 2 and version >= 20"},
            lambda e: e["level"] == 2 and (e["version"] or 0) >= 20,
        ),
        ({"where": "rare and reward > 0"}, lambda e: e["rare"] and e["reward"]),
        ({"weight": "quality"}, lambda e: e["quality"] or 0),
        ({"weight": "level", "half_life": 6}, lambda e: e["level"] * decay(e, 6)),
        ({"weight": lambda c: c["level"] + c.reward}, lambda e: e["level"] + e["reward"]),
        ({"half_life": 1}, lambda e: decay(e, 1)),
    ],
)
def test_episodes_are_drawn_with_their_due_chances(route, options, weight_of):
    store, episodes = EpisodeStore(seed=0), population(400)
    store.add_many(episodes)
    drawn = [store.sample(1, **options)[0].id for _ in range(500)]
    assert all(weight_of(episodes[n]) for n in drawn)
    for bucket in (lambda n: n // 100, lambda n: n % 3, lambda n: n * 7 % 11 % 4):
        weights = totals((bucket(e["id"]), weight_of(e)) for e in episodes)
        assert_drawn_in_proportion([bucket(n) for n in drawn], weights)


@pytest.mark.parametrize("oldest_first", [True, False])
def test_half_life_is_exact_over_many_versions(store, oldest_first):
    versions = [n // 20 for n in range(4000)]
    if not oldest_first:
        np.random.default_rng(0).shuffle(versions)
    store.add_many({"task": "t", "version": version} for version in versions)
    drawn = [e.version for _ in range(100) for e in store.sample(8, half_life=10)]
    weights = totals((min((199 - v) // 10, 5), 0.5 ** ((199 - v) / 10)) for v in range(200))
    assert_drawn_in_proportion([min((199 - version) // 10, 5) for version in drawn], weights)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("unversioned", [0, 50])
def test_half_life_is_exact_where_old_versions_are_passed_over(grouped, unversioned):
    store = EpisodeStore(seed=0)
    versions = [None if 900 <= n < 900 + unversioned else n // 100 for n in range(20_000)]
    store.add_many({"task": n // 2, "version": version} for n, version in enumerate(versions))

    def draw():
        if grouped:
            return [group.episodes[0] for group in store.sample_groups(4, half_life=1)]
        return store.sample(4, half_life=1)

    ages = [
        None if e.version is None else min(199 - e.version, 5) for _ in range(250) for e in draw()
    ]
    weights = totals((min(age, 5), 100 * 0.5**age) for age in range(200))
    assert_drawn_in_proportion(ages, weights | ({None: unversioned} if unversioned else {}))


@pytest.mark.parametrize("options", [{}, {"weight": "quality"}, {"half_life": 1}])
def test_scattered_matches_are_drawn_evenly_through_their_index(options):
    store = EpisodeStore(seed=0)
    store.add_many(
        {"id": n, "task": n % 50, "quality": 1 + n // 50 % 2, "version": 1 + n // 50 % 2}
        for n in range(10_000)
    )
    drawn = [e.id for _ in range(200) for e in store.sample(3, where=F.task == 7, **options)]
    assert {n % 50 for n in drawn} == {7}
    weights = {(part, odd): 1 + odd * bool(options) for part in range(4) for odd in (0, 1)}
    assert_drawn_in_proportion([(n // 2500, n // 50 % 2) for n in drawn], weights)


def test_a_steep_half_life_still_gives_all_there_are(store):
    store.add_many({"task": "t", "version": version} for version in (0, 10**6, 10**12))
    assert sorted(e.version for e in store.sample(5, half_life=1)) == [0, 10**6, 10**12]
    assert store.sample(1, half_life=1, where=F.version < 10**12)[0].version == 10**6


@pytest.mark.parametrize(
    ("options", "weight_of"),
    [
        ({}, lambda members: 1),
        ({"size": 3}, lambda members: len(members) >= 3),
        ({"where": F.version >= 30}, lambda members: members[-1]["version"] >= 30),
        ({"informative": True}, lambda members: len({e["reward"] for e in members}) > 1),
        ({"weight": "size"}, len),
        ({"weight": "mean_reward"}, lambda members: np.mean([e["reward"] for e in members])),
        ({"weight": lambda columns: columns["size"] ** 2}, lambda members: len(members) ** 2),
        ({"half_life": 2}, lambda members: decay(members[-1], 2)),
        ({"half_life": 30}, lambda members: decay(members[-1], 30)),
    ],
)
def test_groups_are_drawn_with_their_due_chances(route, options, weight_of):
    groups = [
        [
            {"task": key, "version": key // 4 - (n == 0) * (key % 4 > 0), "reward": n % 2}
            for n in range(1 + key % 4)
        ]
        for key in range(160)
    ]
    store = EpisodeStore(seed=0)
    store.add_many(episode for members in groups for episode in members)
    drawn = [store.sample_groups(1, **options)[0].key for _ in range(400)]
    for bucket in (lambda key: key % 4, lambda key: max(key, 112) // 16):
        weights = totals((bucket(key), weight_of(members)) for key, members in enumerate(groups))
        assert_drawn_in_proportion([bucket(key) for key in drawn], weights)


def test_members_of_large_groups_are_drawn_evenly(store):
    store.add_many({"id": n, "task": n % 3, "reward": n == 2997} for n in range(3000))
    groups = [group for _ in range(40) for group in store.sample_groups(3, size=4)]
    assert all(
        len({e.id for e in group}) == 4 and len({e.task for e in group}) == 1 for group in groups
    )
    assert_drawn_in_proportion([e.id // 500 for g in groups for e in g], dict.fromkeys(range(6), 1))
    (group,) = store.sample_groups(3, size=2, informative=True)
    assert sorted(group.rewards) == [0, 1]


def test_length_does_not_sway_a_draw():
    store = EpisodeStore(seed=0)
    for task, length in enumerate([1, 1, 1000]):
        store.append(task, [{"step": n} for n in range(length)])
    drawn = [store.sample(1, complete=False)[0].id for _ in range(150)]
    assert_drawn_in_proportion(drawn, {0: 1, 1: 1, 2: 1})
    assert sorted(episode.length for episode in store.sample(10, complete=False)) == [1, 1, 1000]
    assert store.sample(10) == store.sample_groups(10) == store.sample(0, complete=False) == []


def test_a_seed_repeats_the_draws(make_store):
    draws = []
    for seed in (2**63, 2**63, 2**63 + 1):
        store = make_store(seed=seed)
        store.add_many(population(300))
        groups = store.sample_groups(3, size=2)
        draws.append([e.id for e in store.sample(8, balance="level") + groups[0].episodes])
    assert draws[0] == draws[1] != draws[2]


def test_draws_raise_uses_and_reads_do_not(store):
    store.add_many(population(200))
    assert (len(store.groups()), len(store.query()), store.count(F.uses > 0)) == (50, 200, 0)
    drawn = []
    while batch := store.sample(32, where=F.uses < 1):
        assert all(episode.uses == 1 and episode.last_used >= episode.created for episode in batch)
        drawn += [episode.id for episode in batch]
    assert sorted(drawn) == list(range(200))
    store.sample_groups(2, size=3)
    assert store.count(F.uses == 2) == 6


def test_balance_gives_equal_shares_and_passes_on_what_is_left(store):
    store.add_many({"task": "t", "topic": "a" if n < 90 else "b", "quality": 1} for n in range(100))

    def topics(count, **options):
        return Counter(e.tags.get("topic") for e in store.sample(count, balance="topic", **options))

    for weight in (None, "quality", lambda columns: columns["quality"]):
        assert topics(10, weight=weight) == {"a": 5, "b": 5}
        assert topics(40, weight=weight) == {"a": 30, "b": 10}
    assert topics(10, where=F.topic != "b") == {"a": 10}
    store.add(task="t")
    assert topics(9) == {"a": 4, "b": 4, None: 1}


@pytest.mark.parametrize("name", ["topic", "version", "quality"])
def test_balance_over_more_values_than_draws_treats_them_alike(name):
    store = EpisodeStore(seed=0)
    store.add_many({"task": "t", name: n} for n in range(120) for _ in range(1 + 7 * (n % 2)))
    drawn = []
    for _ in range(100):
        values = [(e.tags | e.to_dict())[name] for e in store.sample(3, balance=name)]
        assert len(set(values)) == 3
        drawn += values
    assert_drawn_in_proportion([value % 4 for value in drawn], dict.fromkeys(range(4), 1))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ("reward", "met the value -1"),
        ("topic", "holds text"),
        (lambda columns: columns["quality"], "returned nan"),
        (lambda columns: [1, 2, 3], "must return 2 numbers"),
        (lambda columns: columns["unheard_of"], "No episode has had"),
    ],
)
def test_a_bad_weight_is_refused_and_uses_nothing(store, weight, message):
    store.add_many({"task": "t", "reward": reward, "topic": "a"} for reward in (1, -1))
    with pytest.raises(ArgumentError, match=message):
        store.sample(2, weight=weight)
    assert store.count(F.uses == 0) == 2


def test_a_weight_function_may_read_the_store_but_not_write(store):
    store.add(task="t")
    assert len(store.sample(1, weight=lambda columns: len(store))) == 1
    with pytest.raises(ArgumentError, match="not write"):
        store.sample(1, weight=lambda columns: store.add(task="u"))


def test_a_weight_function_sees_each_groups_columns(store):
    for task, reward, version in [
        ("a", 0.1, 1),
        ("b", 1, 2),
        ("a", 0.1, None),
        ("b", 0, 5),
        ("a", 0.1, 0),
    ]:
        store.add(
            task=task, reward=reward, version=version, success=reward == 1 if task == "b" else None
        )
    seen = {}
    (group,) = store.sample_groups(
        2, weight=lambda columns: seen.update(columns) or columns.reward_std
    )
    assert (group.key, seen.pop("task").tolist()) == ("b", ["a", "b"])
    assert {name: values.tolist() for name, values in seen.items()} == {
        "size": [3, 2],
        "success_rate": [pytest.approx(math.nan, nan_ok=True), 0.5],
        "mean_reward": [pytest.approx(0.1), 0.5],
        "reward_std": [0, pytest.approx(0.5**0.5)],
        "version": [1, 5],
        "uses": [0, 0],
    }


def figures_seen(store, where=None):
    seen = {}
    store.sample_groups(1, where=where, weight=lambda columns: seen.update(columns) or 0)
    return [seen[name] for name in ("size", "success_rate", "mean_reward", "reward_std")]


def test_a_groups_figures_follow_every_write(make_store):
    store, rng = make_store(capacity=12), np.random.default_rng(0)
    options = {
        "task": ["a", "b", "c"],
        "reward": [None, 0, 0.1, -3, 1e-9],
        "success": [None, True, False],
        "finished": [True, True, False],
    }
    for n in range(60):
        fields = {name: values[rng.integers(len(values))] for name, values in options.items()}
        store.add(id=n, **fields | {"finished": n % 4 != 1})
        some = store.query()[rng.integers(len(store))].id
        match n % 3:
            case 0:
                store.update(some, **{k: v for k, v in fields.items() if rng.random() < 0.5})
            case 1:
                store.append(some, {"reward": 0.25})
            case 2 if n % 2:
                store.remove(F.id == some)
        np.testing.assert_allclose(figures_seen(store), figures_seen(store, F.uses < 1), atol=1e-12)
    assert store.check() == []


def test_a_reward_that_has_left_leaves_no_spread_behind(store):
    add_groups(store, [0.1, 1e300, 0.1, 5e-324, 0.1])
    store.remove(F.reward != 0.1)
    assert [values.tolist() for values in figures_seen(store)[2:]] == [[0.1], [0]]
    assert store.sample_groups(1, weight="reward_std") == []


def test_only_groups_with_unequal_rewards_are_informative(store):
    add_groups(store, [1, 1], [0, 1], [0, 0], [1, None], [5])
    assert rewards_of(store.sample_groups(9, informative=True)) == [[0, 1]]
    assert rewards_of(store.groups(informative=True)) == [[0, 1]]
    assert (store.count_groups(), store.count_groups(informative=True)) == (5, 1)
    assert rewards_of(store.groups(limit=2, offset=1)) == [[1, None], [0, 0]]
    assert store.sample_groups(9, informative=True, where=F.reward > 0) == []


def test_the_returned_members_are_informative_whenever_some_could_be(store):
    add_groups(store, [0] * 7 + [1], [None] * 6 + [2, 3], [0, 1], [0] * 8)
    for _ in range(10):
        groups = store.sample_groups(9, size=3, informative=True)
        assert sorted((group.key, len(group), group.informative) for group in groups) == [
            (0, 3, True),
            (1, 3, True),
        ]


def test_a_group_is_its_finished_episodes_by_group_else_task(store):
    store.add_many([{"task": "a"}, {"task": "a"}, {"task": "a", "group": "a"}])
    store.add(id="moved", task="b")
    store.update("moved", group="a")
    store.append("open", {}, task="a")
    tasks = [[episode.task for episode in group] for group in store.sample_groups(9)]
    assert sorted(tasks) == [["a", "a"], ["a", "b"]]


def test_order_by_takes_groups_and_members_in_order(store):
    add_groups(store, [1, 2, 3], [0, 9, 5], [4, 4, 4], [7])
    assert rewards_of(store.sample_groups(2, size=2, order_by="-reward")) == [[9, 5], [4, 4]]
    assert [g.key for g in store.sample_groups(9, order_by="-mean_reward")] == [3, 1, 2, 0]
    assert [g.key for g in store.sample_groups(9, order_by="created", informative=True)] == [0, 1]


@pytest.mark.parametrize(
    ("order_by", "expected"),
    [
        (["-mean_reward"], "cabd"),
        (["mean_reward", "-size"], "bacd"),
        (["-mean_reward", "-version"], "cbad"),
        (["level", "-mean_reward"], "cadb"),
        (["-level", "reward_std", "version"], "dacb"),
    ],
)
def test_a_list_orders_groups_by_their_figures_too(store, order_by, expected):
    rewards = {"a": [0, 2], "b": [1, 1, 1], "c": [3, 6], "d": [None, None]}
    store.add_many(
        {"task": task, "reward": reward, "version": version, "level": None if task == "b" else 1}
        for version, task in enumerate(rewards)
        for reward in rewards[task]
    )
    assert "".join(group.key for group in store.sample_groups(9, order_by=order_by)) == expected
    groups = store.sample_groups(2, size=1, order_by=["-reward_std", "-reward"])
    assert rewards_of(groups) == [[6], [2]]


@pytest.mark.parametrize(
    ("rewards", "scale", "expected"),
    [
        ([0.3] * 8, True, [0] * 8),
        ([0.1] * 3, False, [0] * 3),
        ([1, 0, 0, 0], False, [0.75, -0.25, -0.25, -0.25]),
        ([1, 0, 0, 0], True, [value / 0.5001 for value in (0.75, -0.25, -0.25, -0.25)]),
        ([5], True, [0]),
        ([-1, -3, None], False, [1, -1, 0]),
        ([None, None], True, [0, 0]),
        ([], True, []),
    ],
)
def test_advantages(rewards, scale, expected):
    group = Group([Episode(task="t", reward=reward) for reward in rewards], scale=scale)
    assert group.advantages.tolist() == expected


def test_a_weight_that_no_episode_has_had_is_refused(store):
    assert store.sample(1, weight="priority") == []
    store.add_many([{"task": "t", "reward": reward} for reward in (0.0, 1.0)])
    with pytest.raises(ArgumentError, match="No episode has had 'priority'"):
        store.sample(1, weight="priority")
    for weight in ("mean_rewards", lambda columns: columns["solve_rate"]):
        with pytest.raises(ArgumentError, match="mean_reward"):
            store.sample_groups(1, weight=weight)
