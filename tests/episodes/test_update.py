"""`update` with a filter in place of the id."""

import pytest

from relive import Best, F, FieldError, FilterError, IdError, ReadOnlyError


@pytest.fixture
def judged(store):
    store.add_many(
        {"id": n, "task": "t", "level": n % 2, "reward": 5, "steps": [{"reward": n, "n": n}]}
        for n in range(4)
    )
    return store


def test_every_match_changes_and_no_other(judged):
    assert judged.update(F.level == 1, level=2, reward=None, group="odd") == 2
    found = [(episode.tags["level"], episode.reward, episode.group) for episode in judged]
    assert found == [(0, 5, None), (2, 1, "odd"), (0, 5, None), (2, 3, "odd")]
    assert [group.key for group in judged.sample_groups(9, informative=True)] == ["odd"]
    assert judged.update(F.level == 1, level=3) == 0
    assert judged.check() == []


def test_a_filter_on_steps_can_replace_them(judged):
    assert judged.update(F.steps.n >= 2, steps=[{"n": 9, "file": b"x" * 2000}]) == 2
    assert [episode.steps[0]["n"] for episode in judged] == [0, 1, 9, 9]
    assert judged.get(3).steps[0]["file"] == b"x" * 2000
    assert judged.check() == []


@pytest.mark.parametrize(
    ("where", "changes", "error"),
    [
        (F.levle != 1, {"seen": True}, FilterError),
        (F.success != 1, {"seen": True}, FilterError),
        (F.level == 1, {"seen": True, "reward": "high"}, FieldError),
        ("level == 1", {"seen": True}, IdError),
    ],
)
def test_a_doubtful_update_changes_nothing(judged, where, changes, error):
    with pytest.raises(error):
        judged.update(where, **changes)
    assert judged.tag_names() == ["level"]


def test_a_read_only_store_refuses(make_store, url):
    make_store(url).add(task="t")
    with pytest.raises(ReadOnlyError):
        make_store(url, read_only=True).update(F.task == "t", seen=True)


def test_an_update_may_evict_its_own_matches(make_store):
    store = make_store(keep=Best(per="topic", limit=1))
    store.add_many({"id": n, "task": "t", "topic": n, "quality": -abs(n - 1)} for n in range(4))
    assert store.update(F.task == "t", topic=3) == 4
    assert ([episode.id for episode in store], store.check()) == ([1], [])


def test_a_bare_name_is_told_to_become_a_comparison(judged):
    with pytest.raises(FilterError, match="must be a filter such as"):
        judged.update(F.success, reward=1)
