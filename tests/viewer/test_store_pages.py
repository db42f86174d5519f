"""The figures and links of a store's pages, read without a browser."""

import html
import json
import re

import numpy as np
import pytest

import relive
from relive.viewer._text import ABSENT
from tests.viewer.support import crawl, get, graded_store, readings


@pytest.fixture
def url(view, new_url):
    with graded_store(new_url()) as store:
        yield view(store)


def test_the_overview_gives_the_totals_and_the_informative_groups(url):
    text = get(url).text
    assert "Episodes 120 all finished Success 50.0% of 120 finished and judged" in text
    assert "Informative groups 18 of 30" in text
    assert ["Staleness versions behind the newest", "1"] in get(url).rows("health")


def test_the_totals_leave_out_the_episodes_that_lack_a_value(view, store):
    for version, reward in [(0, 8), (0, None), (0, None), (1, 0), (1, 0), (None, 4), (2, None)]:
        success = None if reward in (None, 4) else reward > 0
        store.add(task="t", version=version, reward=reward, success=success, kept=True)
    store.add(task="t", version=1, steps=[{}] * 8)
    url = view(store)
    means = "Success 33.3% of 3 finished and judged Mean reward 3 of 4 finished and rewarded"
    assert f"Episodes 8 all finished {means} Mean length 1 " in get(url).text
    assert f"Episodes 7 match {means} Mean length 0 " in get(url, where="kept").text
    assert "4 without a reward 5 not judged" in get(url).text
    assert [row[1] for row in get(url, by="version").rows("breakdown")] == ["3", "3", "1", "1"]


def test_open_episodes_are_in_no_mean_and_are_counted_apart(view, store):
    for number in range(4):
        store.add(task="old", version=0, reward=number % 2, steps=[{}] * 2)
    store.add(task="old", version=0, steps=[{}] * 2)
    for task in ("old", "new", "new"):
        store.append(f"open-{len(store)}", {"reward": 0.0}, task=task, version=0)
    url = view(store)
    answer = get(url)
    assert "Episodes 8 5 finished, 3 open" in answer.text
    assert "Mean reward 0.5 of 4 finished and rewarded Mean length 2 steps, of 5 " in answer.text
    assert "3 open , at a mean reward of 0 so far 1 without a reward" in answer.text
    assert readings(answer) == [["0.5"]]
    assert answer.rows("breakdown") == [
        ["old", "5", ABSENT, "0.5", "2", "1", "1"],
        ["new", "0", ABSENT, ABSENT, ABSENT, "0", "2"],
    ]
    apart = sorted(link for link in answer.links() if "finished" in link)
    assert [len(get(url, link).rows("episodes")) for link in apart] == [1, 3]


@pytest.mark.parametrize(
    ("fields", "figures"),
    [
        ({}, [ABSENT, ABSENT, ABSENT]),
        ({"quality": 0.0}, [ABSENT, "0", ABSENT]),
        ({"version": 1}, [ABSENT, ABSENT, "0"]),
        ({"quality": 0.0, "version": 1}, ["0.2", "0", "0"]),
    ],
)
def test_health_has_a_dash_where_no_episode_has_a_value(view, store, fields, figures):
    store.add(task="t", **fields)
    assert [row[1] for row in get(view(store)).rows("health")[:3]] == figures


def test_a_group_with_unrewarded_members_is_not_called_all_equal(view, store):
    store.add_many(
        {"task": "t", "success": won, "reward": 1.0 if won else None} for won in [True, False] * 4
    )
    url = view(store)
    assert get(url, "/groups").rows("groups")[0][4] == "4 without a reward"
    text = get(url, "/group", task="t").text
    assert "4 without a reward 8 finished attempts. Mean reward 1, of the 4 with one." in text
    assert re.search(r"A \S+ success reward 1 B \S+ failure", text)


@pytest.mark.parametrize("texts", [("1,000.4", "1,000.2"), ("0.50002", "0.50001")])
def test_close_rewards_and_several_tasks_are_told_apart(view, store, texts):
    for task, text in zip("ab", texts, strict=True):
        store.add(id=task, task=task, group="g", reward=float(text.replace(",", "")))
    url = view(store)
    (group,) = get(url, "/groups").rows("groups")
    assert (group[1] in ("2 tasks: a, b", "2 tasks: b, a"), group[-1]) == (True, " ".join(texts))
    assert tuple(row[3] for row in get(url, "/episodes", sort="id").rows("episodes")) == texts
    assert tuple(row[3] for row in get(url).rows("breakdown")) == texts
    assert f"reward {texts[0]} " in get(url, "/episode", id="a").text
    attempts = get(url, "/group", group="g").rows("attempts")
    assert [(row[2], row[4]) for row in attempts] == list(zip("ab", texts, strict=True))


def test_the_overview_breaks_down_by_any_tag_under_a_filter(url):
    answer = get(url, by="level", where="level >= 2", sort="-success_rate")
    assert answer.rows("breakdown") == [
        ["4", "24", "100%", "1", "1"],
        ["3", "24", "75.0%", "0.75", "1"],
        ["2", "24", "50.0%", "0.5", "1"],
    ]
    assert "Informative groups 12 of 18" in answer.text


def test_the_pages_of_the_table_hold_each_match_once_and_in_order(url):
    rows = [
        row
        for number in (1, 2)
        for row in get(url, "/episodes", where="level > 0", sort="-reward", page=number).rows(
            "episodes"
        )
    ]
    assert len({row[0] for row in rows}) == 96
    assert [row[3] for row in rows] == ["1"] * 60 + ["0"] * 36
    assert "101\N{EN DASH}120 of 120 episodes" in get(url, "/episodes", page=99).text


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("levl > 1", "Did you mean 'level'"),
        ("steps.any(acton == 'b')", "Did you mean 'steps.action'"),
        ("level >", "Cannot read"),
        ("f(1)", "a comparison"),
    ],
)
def test_a_mistake_in_the_filter_is_explained_beside_it(url, where, said):
    for path in ("/", "/episodes", "/groups", "/tools"):
        answer = get(url, path, where=where)
        assert answer.status == 400
        assert said in answer.text
        assert b'aria-invalid="true"' in answer.body


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/episodes?page=x", 400),
        ("/episodes?page=" + "9" * 5000, 400),
        ("/episodes?sort=rewrd", 400),
        ("/?sort=x", 400),
        ("/?by=levl", 400),
        ("/episode", 400),
        ("/episode?id=absent", 404),
        ("/episode?id=%22", 404),
        ("/group?group=absent", 404),
        ("/group?group=g1&where=(", 400),
        ("/group?group=g1&a=e2-0", 404),
        ("/tools?sort=x", 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_address_gets_a_page_that_says_so(view, path, status):
    answer = get(view(graded_store()), path)
    assert answer.status == status
    assert "Overview" in answer.text


def test_a_filter_that_matches_nothing_says_so(url):
    assert "No episode matches" in get(url, where="level > 9").text
    assert "No episode matches" in get(url, "/episodes", where="level > 9").text


def advantages(answer):
    return [float(text) for text in re.findall(r'advantage">([-+\d][^<]*)', answer.body.decode())]


def test_a_group_shows_its_advantages_best_first(url):
    assert advantages(get(url, "/group", group="g1")) == [1.5, -0.5, -0.5, -0.5]
    assert advantages(get(url, "/group", group="g0")) == [0, 0, 0, 0]


@pytest.mark.parametrize("size", [4, 200], ids=["small", "large"])
def test_groups_by_task_are_listed_and_judged_over_all_their_members(view, store, size):
    rewards = [1.0] + [0.0] * (size - 2) + [None]
    store.add_many({"task": "mixed", "reward": reward} for reward in rewards)
    store.add_many({"task": "flat", "reward": 0.5} for _ in range(size))
    store.add(task="mixed", group="mixed", reward=9.0)
    store.append("running", {"reward": 5.0}, task="mixed")
    url = view(store)
    assert sorted((row[0], row[2], row[4]) for row in get(url, "/groups").rows("groups")) == [
        ("flat", str(size), "all equal"),
        ("mixed", "1", "only one"),
        ("mixed", str(size), "informative"),
    ]
    assert len(get(url, "/groups", informative=1).rows("groups")) == 1
    expected = relive.Group(relive.Episode("", reward=reward) for reward in rewards).advantages
    assert advantages(get(url, "/group", task="mixed")) == pytest.approx(expected[:32], rel=5e-3)


ODD_LABELS = [7, "7", -1, '"7"', "a/b?c&d=#e", " padded ", "it's \\", "\ud800", "line\nbreak", "é"]


def test_every_kind_of_label_leads_to_its_own_episode(view, store):
    store.add_many(
        {"id": label, "task": label, "steps": [{"action": f"move-{number}"}]}
        for number, label in enumerate(ODD_LABELS)
    )
    url = view(store)
    for page, prefix in (("/episodes", "/episode?"), ("/groups", "/group?")):
        links = [link for link in get(url, page).links() if link.startswith(prefix)]
        found = [move for link in links for move in re.findall(r"move-(\d)", get(url, link).text)]
        assert sorted(found) == list("0123456789")
    links = [link for link in get(url).links() if link.startswith("/episodes?where")]
    assert [len(get(url, link).rows("episodes")) for link in links] == [1] * len(ODD_LABELS)


@pytest.mark.parametrize(
    "name", ["plain", "two words", "class", "F", "__x", "ünï", "", "steps.x", "tags.x", "uses.x"]
)
def test_the_values_of_any_tag_link_to_their_episodes(view, name):
    store, values = relive.EpisodeStore(), enumerate((2, 2.5, "hard", False, None))
    store.add_many({"id": id, "task": "t", "tags": {name: value}} for id, value in values)
    url = view(store)
    choice = html.unescape(re.findall(r'<option value="([^"]*)"', get(url).body.decode())[-1])
    for page, count in ((get(url, by=choice), 5), (get(url, "/episode", id=0), 1)):
        links = [link for link in page.links() if link.startswith("/episodes?where")]
        assert [len(get(url, link).rows("episodes")) for link in links] == [1] * count
    assert get(url, "/episodes", sort=f"tags.{name}").status == 200


def test_odd_values_break_no_page(view, store):
    steps = [
        {},
        {"role": "assistant", "content": [1, {"text": 2}], "tool_calls": [{}, {"function": 3}]},
        {"role": "tool", "content": np.ones((50, 2)), "tool_call_id": [1], "tool_calls": "x"},
        {"messages": [{"role": "user", "content": np.ones(3)}], "value": float("nan")},
        {"messages": [{"role": "user", "content": np.ones(3)}] * 2, "big": [2**63] * 50},
        {"role": 4, "observation": np.array(["a"], "U1").view(np.uint32), "text": "\udc80"},
    ]
    store.add(task=0, steps=steps, version=2**52, reward=1e100, listed=[1], nested={"a": {"b": 1}})
    store.add(task=0, version=0, reward=-1e100, created=1e18, quality=0.5)
    store.append("open", {"action": ""})
    url = view(store)
    assert {answer.status for answer in crawl(url, 45).values()} == {200}
    assert "holds lists or dicts" in get(url, by="listed").text


def test_an_episode_comes_whole_as_json_where_its_page_stops_short(view):
    store = relive.EpisodeStore()
    store.add(id="long", task="t", steps=[{"role": "user", "content": "x" * 150_000 + "END"}])
    url = view(store)
    assert "the first 100,000 characters" in get(url, "/episode", id="long").text
    saved = json.loads(get(url, "/episode.json", id="long").body)
    assert saved["steps"] == store.get("long").steps


def test_no_key_of_a_call_or_of_a_content_part_is_hidden(view):
    calls = [
        {"name": "sh", "arguments": {}, "output": "kept-1"},
        {"id": "z", "function": {"name": "sh", "arguments": "{}", "a": "kept-2"}, "b": "kept-3"},
    ]
    parts = [{"type": "text", "text": "", "citations": ["kept-4"]}, {"type": np.ones(2)}]
    steps = [
        {"role": "assistant", "content": parts, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "z", "content": {"text": "kept-5", "error": "kept-6"}},
    ]
    store = relive.EpisodeStore()
    store.add(id="a", task="t", steps=steps)
    assert sorted(re.findall(r"kept-(\d)", get(view(store), "/episode", id="a").text)) == [
        *"123456"
    ]


def test_a_tag_that_is_not_finite_leads_to_no_mistaken_filter(view):
    store = relive.EpisodeStore()
    store.add(id="a", task="t", high=float("inf"), low=-float("inf"), loss=float("nan"))
    store.add(task="t", high=1, low=1)
    url = view(store)
    links = [link for link in get(url, "/episode", id="a").links() if "where" in link]
    assert [[row[0] for row in get(url, link).rows("episodes")] for link in links] == [["a"]] * 2
    assert "NaN" in get(url, by="loss").rows("breakdown")[0]


def test_a_comment_in_the_filter_breaks_no_link(url):
    where = "success and task != '#'  # the good ones"
    assert "2 finished attempts" in get(url, "/group", group="g2", where=where).text
    link = min(link for link in get(url, where=where).links() if "task-0" in link)
    assert len(get(url, link).rows("episodes")) == 20


@pytest.mark.parametrize("name", ["task", "group"])
def test_a_group_whose_key_is_a_whole_prompt_can_be_reached(view, name):
    store = relive.EpisodeStore()
    store.add_many({"task": "t", name: "文\n" * 9000, "reward": reward} for reward in (0, 1))
    answers = crawl(view(store), 20)
    assert {answer.status for answer in answers.values()} == {200}
    pages = [answer for path, answer in answers.items() if path.startswith("/group?")]
    assert advantages(pages[0]) == [0.707, -0.707]
