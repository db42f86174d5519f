"""Counts, pass rates and health."""

import json
import math

import numpy as np
import pytest

from relive import ArgumentError, F, NotEnoughData
from tests.support import real_data


def test_stats_leave_absent_values_out_of_each_mean(store):
    assert store.stats() == {
        "count": 0,
        "success_rate": None,
        "mean_reward": None,
        "mean_length": None,
    }
    store.add(task="a", level=1, success=True, reward=1, steps=[{}] * 3, tools=["x"])
    store.add(task="a", level=1, success=False, steps=[{}])
    store.add(task="b", reward=-2, version=4)
    first = {"count": 2, "success_rate": 0.5, "mean_reward": 1, "mean_length": 2}
    second = {"count": 1, "success_rate": None, "mean_reward": -2, "mean_length": 0}
    assert store.stats(by="level") == {1: first, None: second}
    assert store.stats(by="task") == {"a": first, "b": second}
    assert store.stats(by="version") == {4: second, None: first}
    assert store.stats(where=F.task == "a") == first
    assert repr(list(store.stats(by="success"))) == "[False, True, None]"
    assert json.loads(json.dumps(store.stats()))["mean_reward"] == -0.5
    with pytest.raises(ArgumentError, match="holds lists"):
        store.stats(by="tools")


def test_pass_rates_are_over_tasks_with_enough_judged_attempts(store):
    attempts = {"a": [True, False, False, False, None], "b": [True, True], "c": [False]}
    store.add_many({"task": task, "success": s} for task, found in attempts.items() for s in found)
    store.append("open", {}, task="c", success=True)
    assert store.pass_at(1) == store.pass_all(1) == pytest.approx((0.25 + 1 + 0) / 3)
    assert (store.pass_at(2), store.pass_all(2)) == (0.75, 0.5)
    assert store.pass_at(2, where=F.task == "a") == 0.5
    with pytest.raises(NotEnoughData, match="No task has 5"):
        store.pass_at(5)


def test_tau_bench_gives_its_published_figures(store):
    trials = json.loads(real_data("tau-bench/gpt-4o-airline.json").read_text())
    store.add_many(
        {"task": t["task_id"], "reward": t["reward"], "success": t["reward"] == 1}
        | {"steps": t["traj"], "info": t["info"]}
        for t in trials
    )
    assert [round(store.pass_all(k), 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]
    assert (store.count_steps(), len(store.sample_groups(50, informative=True))) == (5308, 26)
    assert [(e.steps, e.tags["info"]) for e in store] == [(t["traj"], t["info"]) for t in trials]
    assert store.check() == []


def test_health(make_store):
    store = make_store(capacity=4)
    assert set(store.health().values()) == {0}
    rows = [("x", 9, 0), ("a", 0.2, 1), ("a", 0.4, 3), ("a", 0.6, 5), ("b", None, None)]
    store.add_many({"task": "t", "topic": t, "quality": q, "version": v} for t, q, v in rows)
    store.sample(1)
    entropy = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    assert store.health(by="topic") == pytest.approx(
        {"size": 4, "mean_quality": 0.4, "quality_variance": 0.08 / 3, "staleness": 2, "strata": 2}
        | {"entropy": entropy, "replayed": 0.25, "turnover": 0.2}
        | {"score": 0.5 * 0.4 + 0.3 * entropy / math.log(2) + 0.2 * 0.8}
    )
    late = store.health(version=23)
    assert (late["staleness"], late["strata"], late["score"]) == (20, 1, pytest.approx(0.2))


def test_health_takes_qualities_whose_variance_underflows(store):
    store.add_many([{"task": "t", "quality": quality} for quality in (0.0, 1e-170)])
    assert store.health()["quality_variance"] == 0.0


def test_the_episodes_without_a_tag_are_a_stratum_of_their_own(store):
    topics = [{"topic": "x" * 200 + "a"}, {"topic": "x" * 200 + "b"}, {}, {}]
    store.add_many({"task": "t", **topic} for topic in topics)
    health = store.health(by="topic")
    assert (health["strata"], health["entropy"]) == (3, pytest.approx(1.5 * math.log(2)))


def test_figures_without_a_filter_are_those_of_one_that_all_pass(store):
    random = np.random.default_rng(0)
    levels = [None, 1, 2.5, "hard", *("x" * 200 + end for end in "dcba")]
    for number in range(120):
        store.add(
            task=f"task-{number % 7}",
            group=[None, number // 4, number // 4, f"alone-{number}"][random.integers(4)],
            level=levels[random.integers(len(levels))],
            version=[None, 2, 1][random.integers(3)],
            reward=[None, 0.0, 0.0, 0.25][random.integers(4)],
            success=[None, False, True][random.integers(3)],
            finished=random.random() < 0.8,
            steps=[{}] * (number % 3),
        )
    store.remove(F.task == "task-3")
    everything = F.length >= 0
    for by in ("level", "task", "group", "version", "unseen"):
        assert list(store.stats(by).items()) == list(store.stats(by, everything).items())
    counts = [store.count_groups(informative=informative) for informative in (True, False)]
    assert counts == [len(store.groups(informative=flag)) for flag in (True, False)]
    assert 0 < counts[0] < counts[1]
