"""Adding, reading, changing and removing episodes."""

import dataclasses
import datetime
import enum
import math
import tracemalloc

import numpy as np
import pydantic
import pytest

from relive import (
    ArgumentError,
    CapacityError,
    DataWarning,
    Episode,
    EpisodeStore,
    F,
    FieldError,
    IdError,
    ReadOnlyError,
    StorageError,
)
from relive.episodes import values

AWKWARD = [
    "",
    "\0",
    "a\0b",
    "'; DROP TABLE x; --",
    '"%_\\',
    "%(x)s :y ?",
    "🙂",
    "\ud83d",
    "é" * 3000,
]


def ids(episodes):
    return [episode.id for episode in episodes]


def test_an_episode_reads_back_with_its_fields_and_tags(store):
    steps = [{"observation": "a", "reward": 0.5}, {"action": {"tool": [1, None]}, "reward": 1}]
    episode_id = store.add(
        task="t", steps=steps, success=True, quality=0.25, version=3, group="g", level=2
    )
    found = store.get(episode_id).to_dict()
    assert found.pop("created") == pytest.approx(datetime.datetime.now().timestamp(), abs=60)
    assert found == {
        **{"id": episode_id, "task": "t", "group": "g", "reward": 1.5, "success": True},
        **{"quality": 0.25, "version": 3, "length": 2, "finished": True, "uses": 0},
        **{"last_used": None, "tags": {"level": 2}, "steps": steps},
    }
    assert store.get("unknown") is None


def test_reward_is_none_without_step_rewards_and_a_given_one_wins(store):
    given = [{}, {"steps": [{"a": 1}]}, {"steps": [{"reward": 0}]}]
    given.append({"steps": [{"reward": 1}], "reward": 0})
    rewards = [store.get(store.add(task="t", **fields)).reward for fields in given]
    assert rewards == [None, None, 0.0, 0.0]


def test_text_reads_back_and_is_found_whatever_it_holds(store):
    for text in AWKWARD:
        step = {"text": text[:200], text[:20]: [text]}
        episode_id = store.add(id=text[:300], task=text, group=text, note=text, steps=[step])
        episode = store.get(episode_id)
        assert (episode.id, episode.task, episode.group) == (text[:300], text, text)
        assert (episode.tags, episode.steps) == ({"note": text}, [step])
    for text in AWKWARD:
        for where in (F.task == text, F.note.isin([text, "x"]), F.steps.text == text[:200]):
            assert ids(store.query(where)) == [text[:300]]
        assert store.count(F.note.contains(text)) == sum(text in other for other in AWKWARD)
    assert list(store.stats(by="task")) == sorted(AWKWARD)
    assert store.check() == []


def test_numbers_and_arrays_keep_their_type_and_value(store):
    arrays = [
        np.arange(6, dtype=np.uint8).reshape(2, 3).T,
        np.float32([math.nan]),
        np.zeros((0, 2)),
    ]
    numbers = [2**53 + 1, -(2**100), 1.0, -0.0, math.inf, True]
    step = {"arrays": arrays, "numbers": numbers, "numpy": np.int16(3), "by_int": {1: (2,)}}
    (found,) = store.get(store.add(id=7, task=8, group=0, steps=[step])).steps
    assert repr(found["numbers"]) == repr(numbers)
    assert repr([found["numpy"], found["by_int"]]) == "[3, {1: [2]}]"
    for actual, expected in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.writeable
    assert (store.get(7).task, store.get(7).group, store.get("7")) == (8, 0, None)


def test_dataclasses_and_models_are_steps(store):
    class Kind(enum.Enum):
        CALL = "call"

    class Call(pydantic.BaseModel):
        kind: Kind
        at: datetime.date

    @dataclasses.dataclass
    class Turn:
        action: Call
        reward: float

    call = Call(kind=Kind.CALL, at=datetime.date(2020, 1, 2))
    episode = store.get(store.add(task="t", steps=[Turn(call, 2.0), call]))
    plain = {"kind": "call", "at": "2020-01-02"}
    assert (episode.steps, episode.reward) == ([{"action": plain, "reward": 2.0}, plain], 2.0)


def test_tensors_become_arrays():
    torch = pytest.importorskip("torch")
    store = EpisodeStore()
    logprobs = torch.tensor([0.5, -1.0], dtype=torch.bfloat16, requires_grad=True)
    step = {"token_ids": torch.tensor([1, 2]), "logprobs": logprobs, "reward": torch.tensor(2.0)}
    episode = store.get(store.add(task="t", steps=[step], quality=torch.tensor(0.5)))
    assert (episode.reward, episode.quality) == (2.0, 0.5)
    np.testing.assert_array_equal(episode.steps[0]["logprobs"], np.float32([0.5, -1]), strict=True)


def test_a_mask_that_hides_values_is_not_lost_in_silence():
    store = EpisodeStore()
    store.add(task="t", steps=[{"x": np.ma.array([1, 2], mask=False)}])
    with pytest.warns(DataWarning, match="without its mask"):
        added = store.add(task="t", steps=[{"x": np.ma.array([1, 2], mask=[False, True])}])
    assert store.get(added).steps[0]["x"].tolist() == [1, 2]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = {"a": value}
    return value


def doubling(times):
    value = ["x" * 10]
    for _ in range(times):
        value = [value, value]
    return value


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"task": None}, "needs a task"),
        ({"task": 1.5}, "task must be text"),
        ({"reward": math.nan}, "^reward must be a finite"),
        ({"quality": "high"}, "^quality must be"),
        ({"success": "yes"}, "^success must be True or False"),
        ({"version": 1.5}, "^version must be a whole"),
        ({"length": 3}, "has 0 steps"),
        ({"id": "x" * 2000}, "at most 1024 bytes"),
        ({"tags": ["a"]}, "tags must be a dict"),
        ({"tags": {"reward": 1}}, "cannot name a tag"),
        ({"meta": {"when": {1, 2}}}, r"^meta\.when is of type set"),
        ({"steps": "text"}, "steps must be a list"),
        ({"steps": [{}, 3]}, r"steps\[1\] must be a dict"),
        ({"steps": [{}, {"reward": math.nan}]}, r"steps\[1\]\.reward must be a finite"),
        ({"steps": [{"reward": 1e308}] * 2}, "add up to infinity"),
        (
            {"steps": [{}] * 3 + [{"observation": {"handle": object()}}]},
            r"^steps\[3\]\.observation\.handle ",
        ),
        ({"steps": [{"a": np.array([None])}]}, r"steps\[0\]\.a is an array of dtype object"),
        ({"steps": [{"a": {(1, 2): 3}}]}, r"steps\[0\]\.a has a key of type tuple"),
        ({"steps": [nested(5000)]}, "nested over 100"),
        ({"steps": [{"a": LOOP}]}, "contains itself"),
        ({"steps": [{"a": doubling(60)}]}, "512 MiB"),
        ({"steps": [{}] * (values.MAX_STEPS + 1)}, "1,000,000 steps"),
        ({"steps": [{"token_ids": [1, 2], "logprobs": [0, 0, 0]}]}, r"logprobs has 3 values"),
        ({"steps": [{"token_ids": [1.5]}]}, "whole numbers"),
    ],
)
def test_a_bad_episode_is_refused_by_path(fields, message):
    store = EpisodeStore()
    with pytest.raises(FieldError, match=message):
        store.add(**{"task": "t", **fields})
    assert len(store) == 0


def test_nesting_up_to_the_limit_is_stored(store):
    step = nested(values.MAX_DEPTH)
    assert store.get(store.add(task="t", steps=[step])).steps == [step]


def test_a_retry_is_harmless_and_other_content_is_refused(store):
    store.add(id="a", task="t", steps=[{"x": 1, "y": np.ones(2)}], level=1, topic="m")
    store.add(id="a", task="t", steps=[{"y": np.ones(2), "x": 1}], topic="m", level=1)
    store.update("a", quality=1)
    store.add(id="a", task="t", steps=[{"x": 1, "y": np.ones(2)}], level=1, topic="m")
    store.add(store.get("a"))
    with pytest.raises(FieldError, match="other content"):
        store.add(id="a", task="t", steps=[{"x": 2, "y": np.ones(2)}], level=1, topic="m")
    assert store.add_many([{"id": "b", "task": "t"}] * 2) == ["b", "b"]
    with pytest.raises(FieldError, match="other content"):
        store.add_many([{"id": "c", "task": "t"}, {"id": "c", "task": "u"}])
    assert (len(store), store.get("a").quality) == (2, 1)


def test_episodes_copy_between_stores_unchanged(store):
    source = EpisodeStore()
    source.add(task="t", steps=[{"step": 2, "id": 1}, {"step": 1, "id": 1}], meta={"a": [1]})
    source.append("open", {"reward": 1, "pixels": np.eye(2)}, task="u")
    source.sample(1)
    store.add_many(source)
    assert list(store) == list(source)
    assert [Episode(**episode.to_dict()) for episode in store] == list(source)
    assert [step["step"] for step in store.query(F.task == "t")[0].steps] == [2, 1]


def test_add_many_stores_all_or_nothing(store):
    def source(last):
        yield from ({"task": "t", "n": n} for n in range(1500))
        yield last()

    store.add(id="taken", task="t")
    with pytest.raises(FieldError, match=r"episodes\[1500\]: reward"):
        store.add_many(source(lambda: {"task": "t", "reward": math.nan}))
    with pytest.raises(ZeroDivisionError):
        store.add_many(source(lambda: 1 / 0))
    with pytest.raises(FieldError, match="other content"):
        store.add_many(source(lambda: {"id": "taken", "task": "other"}))
    assert (len(store), store.tag_names(), store.check()) == (1, [], [])
    added = store.add_many(source(lambda: {"task": "last"}))
    assert ["taken", *added] == ids(store)
    assert (store.count(F.n >= 1000), store.check()) == (500, [])


def test_a_tag_of_a_write_that_failed_can_still_be_added(make_store):
    store = make_store(max_steps=1)
    with pytest.raises(CapacityError):
        store.append("e", [{}, {}], level=1)
    store.add(task="t", level=1)
    assert (store.tag_names(), store.check()) == (["level"], [])


def test_add_many_and_iterate_hold_little_in_memory(tmp_path):
    store, rng = EpisodeStore(tmp_path / "big.db"), np.random.default_rng(0)
    tracemalloc.start()
    store.add_many({"task": "t", "steps": [{"a": rng.random(12_500)}]} for _ in range(1500))
    assert sum(episode.length for episode in store) == 1500
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # of 150 MB that does not compress


def test_iteration_can_feed_the_same_store(store):
    store.add_many({"task": "t", "n": n} for n in range(200))
    store.add_many({"task": "copy", **episode.tags} for episode in store.iterate(F.n >= 50))
    for episode in store.iterate("task == 'copy'"):
        store.add(task="copy", n=episode.tags["n"])
    assert [episode.tags["n"] for episode in store.iterate(F.task == "copy")] == [
        *range(50, 200)
    ] * 2


def test_query_orders_and_pages_with_absent_values_last(store):
    for name, reward, level in [("a", 1, 2), ("b", None, 1), ("c", -1, None), ("d", 1, 10)]:
        store.add(id=name, task="t", reward=reward, level=level)
    orders = ["-created", "reward", "-reward", "level", "-level", ["-reward", "level"], None]
    found = ["".join(ids(store.query(order_by=order))) for order in orders]
    assert found == ["dcba", "cadb", "dacb", "badc", "dabc", "adcb", "abcd"]
    assert ids(store.query(limit=2, offset=1)) == ["c", "b"]
    assert store.query(limit=0) == []


def test_update_changes_only_what_it_names(store):
    store.add(id="a", task="t", steps=[{"reward": 1}], level=1, topic="x")
    store.update("a", reward=5, level=2, group="g", success=False)
    episode = store.get("a")
    assert (episode.reward, episode.group, episode.success) == (5, "g", False)
    assert episode.tags == {"level": 2, "topic": "x"}
    assert [store.count(where) for where in (F.level == 1, F.level == 2)] == [0, 1]
    store.update("a", reward=None)
    assert store.get("a").reward == 1
    store.update("a", steps=[{"reward": 2}, {"reward": 2}])
    assert (store.get("a").reward, store.count_steps(), store.check()) == (4, 2, [])
    with pytest.raises(IdError, match="no episode 'b'"):
        store.update("b", reward=1)
    with pytest.raises(FieldError, match="task cannot be None"):
        store.update("a", task=None)


def test_remove_and_clear(store):
    store.add(task="a", steps=[{}], level=1, meta={"split": "dev"})
    store.add(task="b", steps=[{}, {}], topic="x")
    assert store.tag_names() == ["level", "meta", "meta.split", "topic"]
    for nothing in (None, "", {}):
        with pytest.raises(ArgumentError, match="clear"):
            store.remove(nothing)
    assert store.remove(F.meta.split == "dev") == 1
    assert (len(store), store.count_steps(), store.tag_names()) == (1, 2, ["topic"])
    store.clear()
    assert (len(store), store.count_steps(), store.tag_names(), store.check()) == (0, 0, [], [])


def test_default_stores_share_nothing():
    first, second = EpisodeStore(), EpisodeStore()
    first.add(task="t")
    assert (len(first), len(second)) == (1, 0)


def test_a_read_only_store_follows_a_writer_and_changes_nothing(url, make_store):
    writer = make_store(url)
    reader = make_store(url, read_only=True)
    writer.add(id="a", task="t")
    assert ids(reader.sample(1)) == ids(reader.sample_groups(1)[0]) == ["a"]
    for write in (
        lambda: reader.add(task="t"),
        lambda: reader.add_many([]),
        lambda: reader.append("a", {}),
        lambda: reader.finish("a"),
        lambda: reader.remove(F.task == "t"),
        lambda: reader.sample(1, where=F.uses < 1),
        reader.clear,
    ):
        with pytest.raises(ReadOnlyError):
            write()
    assert writer.get("a").uses == 0


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StorageError, match="closed"):
        len(store)


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.sample(-1),
        lambda store: store.sample(1.5),
        lambda store: store.sample(1, weight=3),
        lambda store: store.sample(1, half_life=0),
        lambda store: store.sample(1, balance="steps.agent"),
        lambda store: store.sample_groups(1, size=0),
        lambda store: store.sample_groups(1, order_by="created", weight="size"),
        lambda store: store.query(limit=-1),
        lambda store: store.query(order_by=F.reward),
        lambda store: store.pass_at(0),
        lambda store: store.add_many({"task": "t"}),
        lambda store: EpisodeStore(capacity=0),
        lambda store: EpisodeStore(keep="newest"),
        lambda store: EpisodeStore("mysql://127.0.0.1/db"),
        lambda store: EpisodeStore(3),
    ],
)
def test_a_bad_argument_is_refused(call):
    with pytest.raises(ArgumentError):
        call(EpisodeStore())


@pytest.mark.parametrize("url", ["sqlite://runs.db", "sqlite://data/runs.db"])
def test_a_sqlite_url_with_two_slashes_is_refused(url):
    with pytest.raises(ArgumentError, match="three slashes"):
        EpisodeStore(url)


def test_remove_refuses_an_empty_list_of_conditions(store):
    store.add(task="t")
    with pytest.raises(ArgumentError, match="needs a filter"):
        store.remove({"and_": []})
    assert len(store) == 1


@pytest.mark.parametrize("id_", ["c67f", "23e5-b"])
def test_an_id_given_to_remove_is_not_read_as_a_filter(store, id_):
    store.add(id=id_, task="t")
    with pytest.raises(ArgumentError, match=r"F\.id =="):
        store.remove(id_)
    assert store.remove(F.id == id_) == 1
