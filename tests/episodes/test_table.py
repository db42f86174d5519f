"""`table`, and `stats` by several names."""

import json

import numpy as np
import pyarrow as pa
import pytest

from relive import ArgumentError, F, FilterError
from relive.episodes.database import fetching


def test_a_table_has_every_field_and_dotted_tag_in_order_of_arrival(store, monkeypatch):
    store.add(task="a", steps=[{"reward": 0.5}], success=True, version=3, env={"os": {"v": 2}})
    store.append("open", [{}, {}], group=7, level=1)
    store.sample(1)
    expected = [episode.to_dict() for episode in store]
    monkeypatch.delattr(fetching.Packed, "arrivals")
    for row, tags in zip(expected, [(2, None), (None, 1)], strict=True):
        del row["steps"], row["tags"]
        row["env.os.v"], row["level"] = tags
    table = store.table()
    assert table.to_pylist() == expected
    assert table.column_names == list(expected[0])
    assert (table["success"].type, table["quality"].type) == (pa.bool_(), pa.float64())


def test_a_table_takes_any_filter_and_chosen_columns(store):
    store.add_many(
        {"task": n % 2, "steps": [{"text": f"step {n}"}], "reward": n, "by": {"a": n, "b": "x"}}
        for n in range(5)
    )
    table = store.table(F.steps.contains("3") | (F.reward < 1), columns=["by", "task", "tags.new"])
    assert table.to_pydict() == {
        "by.a": [0, 3],
        "by.b": ["x"] * 2,
        "task": [0, 1],
        "new": [None] * 2,
    }
    assert store.table("task == 1", columns=["reward"]).to_pydict() == {"reward": [1.0, 3.0]}
    assert store.table(columns=["id", "tags"]).column_names == ["id", "by.a", "by.b"]
    empty = store.table(F.reward > 9)
    assert (len(empty), empty["id"].type, empty["uses"].type) == (0, pa.string(), pa.int64())
    with pytest.raises(FilterError, match="Did you mean 'reward'"):
        store.table(columns=["rewrd"])
    for columns in ("reward", ["steps"], ["steps.text"], [F.reward]):
        with pytest.raises(ArgumentError, match="columns"):
            store.table(columns=columns)


def test_values_of_one_kind_keep_it_and_all_others_become_json(store):
    plain = {"number": [1, 2.5], "raw": [b"\xff", b""], "names": [["a", None], []]}
    mixed = {
        "task": ["7", 7],
        "flag": [True, 1],
        "huge": [2**70, 1],
        "rounded": [2**53 + 1, 0.5],
        "broken": ["\ud83d é", "x"],
        "some_lists": [[1], 1],
        "flags": [[0.5, True], []],
        "records": [[{"a": 1}], [{"b": [2]}]],
    }
    for n in range(2):
        store.add(**{name: it[n] for name, it in (plain | mixed).items()}, array=np.arange(n + 1))
    table = store.table().to_pydict()
    assert {name: table[name] for name in plain} == plain
    assert table["array"] == [[0], [0, 1]]
    assert repr({name: list(map(json.loads, table[name])) for name in mixed}) == repr(mixed)


def test_stats_by_several_names_are_keyed_by_tuples(store):
    for task, version, reward in [("a", 1, 0), ("a", 1, 1), ("a", 2, 1), ("b", None, 4)]:
        store.add(task=task, version=version, reward=reward)
    found = store.stats(by=["task", "version"])
    means = {key: summary["mean_reward"] for key, summary in found.items()}
    assert means == {("a", 1): 0.5, ("a", 2): 1, ("b", None): 4}
    assert list(store.stats(["task"], F.reward > 1)) == [("b",)]
