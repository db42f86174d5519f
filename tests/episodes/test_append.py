"""Episodes that are built a step at a time."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive import EpisodeStore, F, FieldError, IdError
from relive.episodes.writes import appending


def test_steps_read_back_by_step_then_time_then_arrival(store):
    keys = [(10, None), (2, 5.0), (None, None), (2, 1.0), (2, 1.0), (-1, 9.0)]
    for arrival, (step, time) in enumerate(keys):
        store.append("e", {"step": step, "time": time, "arrival": arrival}, task="t")
    expected = [5, 3, 4, 1, 0, 2]
    assert [step["arrival"] for step in store.get("e").steps] == expected
    assert [step["arrival"] for _, step in store.steps()] == expected
    assert [step["arrival"] for _, step in store.steps(F.steps.step == 2, limit=1, offset=1)] == [4]


def test_a_repeated_step_id_is_a_retry_or_a_late_reward(store):
    for _ in range(2):
        store.append("e", [{"id": "a", "action": 1}, {"id": "b", "reward": 1}], task="t", level=1)
    assert (store.get("e").finished, store.get("e").length, store.get("e").reward) == (False, 2, 1)
    store.finish("e", success=True, topic="x")
    store.append("e", {"id": "a", "reward": 0.5})
    episode = store.get("e")
    assert episode.steps == [{"id": "a", "action": 1, "reward": 0.5}, {"id": "b", "reward": 1}]
    assert (episode.finished, episode.reward, episode.tags) == (
        True,
        1.5,
        {"level": 1, "topic": "x"},
    )
    assert (store.count_steps(F.steps.reward == 0.5), store.check()) == (1, [])


def test_a_given_reward_outlasts_later_steps(store):
    store.append("e", {"reward": 1}, reward=7)
    store.finish("e", steps=[{"reward": 1}])
    episode = store.get("e")
    assert (episode.reward, episode.task, episode.length, episode.finished) == (7, "e", 2, True)


def test_an_added_episode_can_be_appended_to(store):
    store.add(id="e", task="t", steps=[{"step": 0, "id": "a"}, {"step": 2, "reward": 1}])
    store.append("e", [{"step": 1}, {"id": "a", "reward": 1}])
    episode = store.get("e")
    assert ([step["step"] for step in episode.steps], episode.reward) == ([0, 1, 2], 2)
    assert store.check() == []


def test_a_failed_append_changes_nothing(store):
    store.append("e", {"id": 1, "token_ids": [1, 2]})
    before = store.get("e")
    with pytest.raises(FieldError, match="logprobs has 1 values"):
        store.append("e", [{"id": 2}, {"id": 1, "logprobs": [0.0]}], level=1)
    with pytest.raises(FieldError, match=r"steps\[0\]\.id must be"):
        store.append("new", {"id": [1]})
    with pytest.raises(IdError):
        store.finish("unknown")
    assert list(store) == [before]


def test_a_step_filter_on_episodes_means_some_step(store):
    store.append("both", [{"agent": "coder", "value": 0}, {"agent": "critic", "value": 1}], level=1)
    store.append("one", {"agent": "critic", "value": 0}, level=2)
    coder = F.steps.agent == "coder"
    assert [[e.id for e in store.query(where)] for where in (coder, ~coder)] == [["both"], ["one"]]
    assert store.count(coder & (F.steps.value == 1)) == 1
    assert store.count_steps(coder & (F.steps.value == 1)) == 0
    assert store.steps(~coder & (F.level == 1)) == [("both", {"agent": "critic", "value": 1})]


@pytest.mark.parametrize("block", [3, appending._BLOCK])
def test_random_appends_agree_with_the_model(store, monkeypatch, block):
    monkeypatch.setattr(appending, "_BLOCK", block)
    small = st.integers(0, 4)
    texts = st.sampled_from(["", "x" * 3000])
    keys = {"id": small, "step": small, "time": small, "reward": small, "text": texts}
    batches = st.lists(
        st.lists(st.fixed_dictionaries({}, optional=keys), max_size=3), min_size=1, max_size=8
    )

    @settings(max_examples=settings().max_examples // 4)
    @given(batches, st.integers(0, 8))
    def check(calls, finish_after):
        store.clear()
        model = {}
        for index, steps in enumerate(calls):
            store.append("e", steps)
            if index == finish_after:
                store.finish("e")
            for step in steps:
                model.setdefault(step.get("id", object()), {}).update(step)
        expected = sorted(model.values(), key=lambda s: (s.get("step", 9), s.get("time", 9)))
        rewards = [step["reward"] for step in expected if "reward" in step]
        assert store.get("e").steps == [step for _, step in store.steps()] == expected
        assert store.get("e").reward == (sum(rewards) if rewards else None)
        assert store.check() == []

    check()


@pytest.mark.parametrize("way", ["add", "append"])
def test_turns_that_repeat_the_conversation_take_little_room(tmp_path, way):
    rng, path = np.random.default_rng(0), tmp_path / "store.db"
    messages = [{"role": "user", "content": rng.bytes(300).hex()} for _ in range(200)]
    turns = [{"step": n, "messages": messages[: n + 1]} for n in range(200)]
    EpisodeStore(path).close()
    empty = path.stat().st_size
    with EpisodeStore(path) as store:
        if way == "add":
            store.add(id="e", task="t", steps=turns)
        for turn in turns if way == "append" else []:
            store.append("e", turn)
        assert store.get("e").steps == turns
    assert path.stat().st_size - empty <= 5 * len(json.dumps(messages))


@pytest.mark.parametrize("finished", [False, True])
def test_a_copys_reward_goes_on_following_its_steps(store, finished):
    source = EpisodeStore()
    source.append("summed", {"reward": 1.0}, finished=finished)
    source.append("given", {"reward": 1.0}, finished=finished, reward=3.0)
    store.add_many(source)
    store.add(id="typed", task="t", steps=[{"reward": 1.0}], reward=1.0)
    for name, reward in {"summed": 6.0, "given": 3.0, "typed": 1.0}.items():
        store.append(name, {"reward": 5.0})
        assert store.get(name).reward == reward
    assert store.check() == []


def test_an_empty_episode_is_no_retry_of_an_appended_one(store):
    store.append("r", {})
    with pytest.raises(FieldError, match="other content"):
        store.add(id="r", task="r", finished=False)


def test_a_test_of_a_word_follows_every_change_to_the_steps(store):
    def agents():
        assert store.check() == []
        return [
            name for name in ("coder", "critic", "x" * 25) if store.count(F.steps.agent == name)
        ]

    store.add(id="e", task="t", steps=[{"id": 1, "agent": "coder"}, {"id": 2, "agent": "coder"}])
    store.append("e", [{"id": 1, "reward": 1}, {"agent": "x" * 25}])
    assert agents() == ["coder", "x" * 25]
    store.append("e", {"id": 1, "agent": "critic"})
    assert agents() == ["coder", "critic", "x" * 25]
    store.append("e", {"id": 2, "agent": None})
    assert agents() == ["critic", "x" * 25]
    store.update("e", steps=[{"agent": "coder"}])
    assert agents() == ["coder"]
    store.append("e", [{"agent": f"agent {n}"} for n in range(100)])
    store.append("e", {"agent": "critic"})
    assert agents() == ["coder", "critic"]
