"""Databases of earlier versions read back exactly, and take more writes."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import relive
from relive import F


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, old):
    if request.param == "sqlite":
        return old / "store.db"
    url = request.getfixturevalue("cluster").new_url()
    with import_module("psycopg").connect(url) as connection:
        connection.execute((old / "store.sql").read_bytes())
    return url


@pytest.fixture
def store(url):
    with relive.EpisodeStore(url) as store:
        yield store


def ids(episodes):
    return [episode.id for episode in episodes]


@pytest.mark.parametrize("read_only", [False, True])
def test_the_episodes_are_those_written(url, read_only):
    names = ("id", "task", "group", "reward", "success", "quality", "version", "finished", "uses")
    with relive.EpisodeStore(url, read_only=read_only) as store:
        assert [tuple(getattr(episode, name) for name in names) for episode in store] == [
            ("won", "sum", "g", 1.0, True, 0.75, 3, True, 1),
            ("lost", "sum", "g", 0.0, False, 0.5, None, True, 0),
            (7, "odd", None, None, None, 0.25, None, True, 0),
            ("late", "review", None, 0.5, None, 1.0, None, True, 0),
            ("open", "plan", None, None, None, None, None, False, 0),
        ]
        assert store.check() == []


def test_steps_and_tags_keep_their_values(store):
    assert store.get(7).tags == {"topic": "code", "env": {"level": 2}}
    assert store.get(7).steps == [
        {"large": 2**70, "text": "naïve \ud83d", "none": None, "nested": [{"a": [1.5, True]}]}
    ]
    assert store.get("late").steps == [
        {"id": "a", "step": 0, "agent": "coder", "reward": 0.5},
        {"id": "b", "step": 1, "agent": "critic"},
    ]


def test_tokens_keep_their_values_and_dtypes(store):
    [turn] = store.get("won").steps
    assert (turn["token_ids"].dtype, turn["logprobs"].dtype) == (np.int32, np.float32)
    assert turn["token_ids"].tolist() == [5, 6, 70_000]
    assert turn["logprobs"].tolist() == [0, -0.5, -0.25]
    assert relive.collate([store.get("won")])["loss_mask"].tolist() == [[0, 1, 1]]


def test_filters_and_draws_find_the_old_episodes(store):
    assert ids(store.iterate(F.topic == "code")) == [7, "late"]
    assert ids(store.iterate(F.env.level >= 2)) == [7]
    assert ids(store.iterate(F.steps.agent == "critic")) == ["late"]
    assert ids(store.iterate(F.steps.large == 2**70)) == [7]
    [group] = store.sample_groups(5, informative=True)
    assert sorted(ids(group.episodes)) == ["lost", "won"]


def test_a_retry_of_an_old_add_is_recognised(store):
    fields = {"task": "odd", "topic": "code", "quality": 0.25, "env": {"level": 2}}
    assert store.add(id=7, steps=store.get(7).steps, **fields) == 7
    assert len(store) == 5
    with pytest.raises(relive.FieldError):
        store.add(id=7, steps=[], **fields)


def test_the_stored_rule_still_evicts_the_worst_of_the_most_crowded_topic(store):
    assert store.health()["turnover"] == pytest.approx(1 / 7)
    store.add(id="new", task="sum", topic="math", quality=0.625)
    assert ids(store) == ["won", 7, "late", "open", "new"]


def test_the_open_episode_goes_on_and_the_store_opens_again(url, store):
    store.append("open", [{"id": "y", "step": 1}, {"id": "x", "reward": 2.0}])
    store.finish("open", topic="code", quality=0.5)
    store.close()

    with relive.EpisodeStore(url) as again:
        assert ids(again) == ["won", "lost", "late", "open"]
        assert [step["id"] for step in again.get("open").steps] == ["x", "y", "z"]
        assert again.get("open").reward == 2.0
        assert again.check() == []


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_an_exact_export_reads_back(old, suffix):
    with (
        relive.EpisodeStore(old / "store.db") as store,
        relive.read(old / "exports" / f"episodes.{suffix}") as again,
    ):
        assert ids(again) == ["won", "lost", 7, "late", "open"]
        np.testing.assert_equal([e.to_dict() for e in again], [e.to_dict() for e in store])


def test_claims_bytes_and_images_are_kept(tmp_path):
    pytest.importorskip("PIL")
    path = shutil.copy(Path(__file__).parent / "format-2" / "claims.db", tmp_path)
    with relive.EpisodeStore(path) as store:
        assert (ids(store), store.claims(), store.check()) == ([0, 1, 3, 4], ["step 7"], [])
        [group] = store.sample_groups(1, claim="step 7")
        assert ids(group) == [1, 0]
        shot = group.episodes[0].steps[1]
        assert (shot["png"], shot["screen"].getpixel((2, 1))) == (b"\x89PNG\0", (1, 2, 3))
