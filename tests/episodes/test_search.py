"""Filters on what happened: lists, long text, misspelt names, and how a scan behaves."""

import json
import threading
import tracemalloc

import numpy as np
import pytest

from relive import ArgumentError, EpisodeStore, F, FilterError, FilterWarning, read, write
from relive.episodes.filters import scan
from tests.support import real_data

CALLS = [{"function": {"name": "bash", "arguments": '{"command": "ls"}'}}]


def test_the_answers_on_tau_bench(store):
    store.add_many(read(real_data("tau-bench/gpt-4o-airline.json")))
    said = F.content.contains("insurance", ignore_case=True)
    called = F.steps.tool_calls.function.name
    assert store.count(called == "cancel_reservation") == 46
    assert store.count(F.steps.any((F.role == "user") & said)) == 55
    assert store.count((F.steps.role == "user") & F.steps.content.contains("insurance")) == 200
    assert store.count("steps.any(role == 'tool' and 'Error' in content)") == 36
    assert store.count((F.success != True) & (called == "transfer_to_human_agents")) == 13  # noqa: E712
    refunds = sum("refund" in json.dumps(episode.steps) for episode in store)
    assert store.count("'refund' in steps") == refunds


def test_contains_in_each_kind_of_value(store):
    values = {"text": "a" * 999 + "Straße", "dict": {"key": [{"in": ["deep text"]}]}}
    values |= {"list": ["whole", {"k": "a part"}], "array": np.array(["one", "two"])}
    store.add(task="t", steps=[values], **values)
    for root in (F, F.steps):
        found = [root.text.contains("STRASSE", ignore_case=True), root.dict.contains("eep t")]
        found += [
            root.list.contains("whole"),
            root.list.contains("par"),
            root.array.contains("two"),
        ]
        missed = [
            root.text.contains("straße"),
            root.dict.contains("key"),
            root.list.contains("who"),
        ]
        missed += [root.list == "whole", root.list >= "", root.array.contains("tw")]
        assert [store.count(where) for where in found + missed] == [1] * 5 + [0] * 6
    assert [store.count(F.steps.contains(text)) for text in ("who", "tw", "list")] == [1, 1, 0]


def test_a_step_key_named_any_is_still_a_key(store):
    store.add(task="t", steps=[{"any": {"way": 1}}])
    store.add(task="t", steps=[{"any": "x"}])
    for where in (F.steps.any == "x", "steps.any.way == 1", "steps.any(any == 'x')"):
        assert store.count(where) == 1


@pytest.fixture
def named(store):
    steps = [{"agent": "coder", "calls": CALLS}]
    store.add(task="t", level=1, success=True, tools=CALLS, steps=steps)
    return store


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("levle != 1", "Did you mean 'level'"),
        ("Level != 1", "Did you mean 'level'"),
        ("rewards != 0", "Did you mean 'reward'"),
        ("steps.agnet != 'a'", "Did you mean 'steps.agent'"),
        ("not steps.any(agnet == 'a')", "Did you mean 'steps.agent'"),
        ("not steps.any(steps.agent == 'a')", "names are keys"),
        ("step.agent != 'a'", r"Did you mean F\.steps\.agent"),
        ("agent != 'a'", r"Did you mean F\.steps\.agent"),
        ("calls.function.name != 'a'", r"Did you mean F\.steps\.calls"),
        ("steps.call.function.name != 'a'", "Did you mean 'steps.calls.function.name'"),
        ("steps.calls.function.nmae != 'a'", "Did you mean 'steps.calls.function.name'"),
        ("steps.calls.name != 'a'", "Did you mean 'steps.calls.function.name'"),
        ("steps.function.name != 'a'", "Did you mean 'steps.calls.function.name'"),
        ("tools.name != 'a'", "Did you mean 'tools.function.name'"),
        ("steps.calls.function.arguments.command != 'a'", r"JSON text, use contains\(\)"),
        ("tool.function.name != 'a'", "Did you mean 'tools.function.name'"),
        ("tools.fuction.name != 'a'", "Did you mean 'tools.function.name'"),
    ],
)
def test_a_misspelt_name_warns_once_but_never_removes(named, where, message):
    for call in (named.count, lambda where: len(named.sample(1, where=where))):
        with pytest.warns(FilterWarning, match=message) as caught:
            assert call(where) == 1
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(FilterError, match=message):
        named.remove(where)
    assert len(named) == 1


@pytest.mark.filterwarnings("error")
def test_where_a_misspelt_name_stays_an_error(named, tmp_path):
    for call in (
        lambda name: named.stats(by=name),
        lambda name: named.query(order_by=name),
        lambda name: named.sample(1, balance=name),
        lambda name: write(named, tmp_path / "out.jsonl", where=f"{name} is None"),
    ):
        with pytest.raises(FilterError, match="Did you mean 'level'"):
            call("levle")
        assert not (tmp_path / "out.jsonl").exists()
        call("tags.levle")
    with pytest.raises(FilterError, match="Did you mean 'level'"):
        named.sample(1, weight="levle")
    with pytest.raises(ArgumentError, match="weight must be"):
        named.sample(1, weight=F.level)
    with pytest.raises(FilterError, match="holds a list"):
        named.stats(by="tools.function.name")
    assert named.remove((F.tags.agent == 1) | (F.tags.levle == 1) | (F.unheard_of == 1)) == 0


@pytest.mark.parametrize("where", ["success != 1", "not reward", "version not in [1, '2']"])
def test_remove_refuses_a_literal_of_another_kind(named, where):
    with pytest.raises(FilterError, match="cannot be compared"):
        named.remove(where)
    assert named.count(where) == 1


@pytest.mark.filterwarnings("error")
def test_arguments_that_are_a_dict_can_be_entered(store):
    store.add(task="t", steps=[{"call": {"arguments": {"command": "ls"}}}])
    arguments = F.steps.call.arguments
    assert (store.count(arguments.command == "ls"), store.count(arguments.path == "ls")) == (1, 0)
    with pytest.raises(FilterError, match="no index"):
        store.count("steps[0].call is None")


def test_remove_enters_lists(named):
    named.add(task="other", tools=[], steps=[{"calls": [{"function": {"name": "ls"}}]}])
    assert named.remove(F.tools.function.name != "bash") == 1
    assert named.remove(F.steps.calls.function.name == "bash") == 1


def test_a_search_sees_each_change_since_the_last(make_store, url):
    store, other, where = make_store(url), make_store(url), "'x' in steps or uses > 0 or 'x' in p"
    other.append("e", {"id": 1, "text": "a"}, p=["a"])
    for change, expected in [
        (lambda: None, 0),
        (lambda: other.append("e", {"id": 1, "text": "x"}), 1),
        (lambda: other.update("e", steps=[{"text": "b"}]), 0),
        (lambda: other.update("e", p=["x"]), 1),
        (lambda: other.update("e", p=["y"]), 0),
        (lambda: other.finish("e", steps=[{"text": "x"}]), 1),
        (lambda: other.update("e", steps=[]), 0),
        (lambda: other.sample(1), 1),
    ]:
        change()
        assert store.count(where) == expected


@pytest.mark.parametrize("call", ["count", "remove", "sample"])
def test_a_scan_lets_writers_in_and_its_result_includes_their_work(store, monkeypatch, call):
    ids = store.add_many({"task": "t", "steps": [{"n": n}]} for n in range(1500))
    judge, writers = scan.Verdicts._judge, []

    def change():
        store.update(ids[0], steps=[{"n": 5}])
        store.update(ids[1], steps=[{"n": -1}])
        store.add(task="late", steps=[{"n": -1}])

    def judge_beside_a_writer(self, packed):
        if packed.id == ids[700] and not writers:
            writers.append(threading.Thread(target=change, daemon=True))
            writers[0].start()
            writers[0].join(30)
            assert not writers[0].is_alive()
        return judge(self, packed)

    monkeypatch.setattr(scan.Verdicts, "_judge", judge_beside_a_writer)
    where = F.steps.n <= 0
    found = len(store.sample(900, where=where)) if call == "sample" else getattr(store, call)(where)
    assert (found, len(writers)) == (2, 1)


def test_a_scan_holds_few_episodes_at_once():
    store, rng = EpisodeStore(), np.random.default_rng(0)
    store.add_many({"task": "t", "steps": [{"noise": rng.random(12_500)}]} for _ in range(600))
    tracemalloc.start()
    try:
        assert store.count("'x' in steps") == 0
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20  # of 60 MB
    finally:
        tracemalloc.stop()


def test_an_aworld_name_is_not_guessed_once_keys_go_unrecorded(store):
    store.add(task="t", steps=[{"observation": 1, **dict.fromkeys(range(9999))}])
    store.add(task="t", steps=[{"agent": "coder"}])
    with pytest.raises(FilterError, match=r"steps\.agent is meant"):
        store.remove({"field": "exp_meta.agent_id", "op": "ne", "value": "coder"})
    assert store.count({"field": "exp_data.state", "op": "eq", "value": 1}) == 1
    assert store.count(F.steps.agent == "coder") == 1
