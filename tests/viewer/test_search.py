"""Searching transcripts, the table of tools, and the images that episodes hold."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import relive
from relive.viewer._store import tools
from relive.viewer._text import ABSENT
from tests.viewer.support import called, get, said


@pytest.fixture
def url(view, store):
    rules = said("system", "Give no refund without insurance.")
    chats = {
        "kind": [said("user", "A REFUND, please"), *called("look"), *called("cancel", id="A1")],
        "firm": [
            said("user", "I have travel insurance"),
            *called("look"),
            *called("look", "Error"),
        ],
        "mute": [said("user", "Hello <b>there</b>, it's 50% (or so)")],
    }
    for id, chat in chats.items():
        store.add(id=id, task=id, steps=[rules, *chat], success=id == "kind", reward=0)
    store.append("open", called("cancel", id="B2"))
    return view(store)


def passages(answer):
    """By the id of each episode in the table, the passage under its row."""
    rows = answer.rows("episodes")
    return {row[0]: below[0] for row, below in zip(rows[::2], rows[1::2], strict=True)}


def test_words_find_episodes_and_each_row_shows_its_passage(url):
    rules = "system 0 Give no refund without insurance."
    for words, expected in {
        "refund": {"kind": "user 1 A REFUND, please", "firm": rules, "mute": rules},
        "insurance TRAVEL": {"firm": "user 1 I have travel insurance"},
        '"have travel"': {"firm": "user 1 I have travel insurance"},
        "<b>there it's (or": {"mute": "user 1 Hello <b>there</b>, it's 50% (or so)"},
        "a1": {"kind": 'assistant 4 cancel {"id": "A1"}'},
    }.items():
        assert passages(get(url, "/episodes", q=words)) == expected
    assert get(url, "/episodes", q="please refund").marks() == ["REFUND", "please"]
    assert "No episode matches" in get(url, "/episodes", q='"travel have"').text


def test_a_word_is_found_as_the_transcript_shows_it_and_as_people_type_it(view, store):
    curly = "don\N{RIGHT SINGLE QUOTATION MARK}t"
    store.add(id="straight", task="t", steps=[said("user", "I don't know")])
    store.add(id="curly", task="t", steps=[said("assistant", f"I {curly} know")])
    store.add(id="escaped", task="t", steps=called("go", to="Zürich 北京", path="C:\\tmp"))
    url = view(store)
    for words in ("don't", curly, "\"I don't kn", '"" know'):
        assert passages(get(url, "/episodes", q=words)).keys() == {"straight", "curly"}
    for word, shown in {"zürich": "Zürich", "北京": "北京", "C:\\tmp": "C:\\\\tmp"}.items():
        assert get(url, "/episodes", q=word).marks() == [shown]


def test_words_narrow_every_page_together_with_the_filter(url):
    assert "Episodes 1 match" in get(url, q="look", where="not success").text
    assert [row[0] for row in get(url, "/groups", q="travel").rows("groups")] == ["firm"]
    assert [row[0] for row in get(url, "/tools", q="travel").rows("tools")] == ["look"]


def test_a_filter_on_steps_shows_the_step_that_passes_it(url):
    for where, expected in {
        "steps.any(role == 'tool' and 'Error' in content)": {"firm": "tool 5 Error"},
        "steps.content == 'Error'": {"firm": "tool 5 Error"},
        "success and 'refund' in steps": {"kind": "system 0 Give no refund without insurance."},
    }.items():
        assert passages(get(url, "/episodes", where=where)) == expected
    assert get(url, "/episodes", where="not 'travel' in steps").marks() == []


def test_plain_words_in_the_filter_box_lead_to_a_search(url):
    answer = get(url, "/episodes", where="travel insurance")
    assert (answer.status, "/episodes?q=travel+insurance" in answer.links()) == (400, True)


def test_a_row_opens_the_page_of_a_long_transcript_that_has_the_match(view):
    store = relive.EpisodeStore()
    store.add(task="t", steps=[*[said("user", "hay")] * 250, said("user", "x" * 120_000 + "pin")])
    url = view(store)
    (link,) = [link for link in get(url, "/episodes", q="pin").links() if "at=" in link]
    assert get(url, link).marks() == ["pin"]


def test_tools_have_their_calls_and_the_success_of_their_episodes_and_lead_to_them(url):
    answer = get(url, "/tools")
    assert answer.rows("tools") == [
        ["look", "3", "2", "50.0%", "2"],
        ["cancel", "2", "2", "100%", "1"],
    ]
    assert "5 calls in 4 episodes. Of the 3 that are finished and judged, 33.3%" in answer.text
    (link,) = [link for link in answer.links() if "cancel" in link]
    assert passages(get(url, link)).keys() == {"kind", "open"}


def test_a_tool_leads_to_its_calls_in_every_form(view):
    store, call = relive.EpisodeStore(), called("ls")[0]
    forms = [
        call,
        {"messages": [call]},
        {"tool_calls": [{"name": "ls", "arguments": {}}]},
        said("assistant", [{"type": "tool_use", "id": "u", "name": "ls", "input": {}}]),
        said("user", "ls"),
    ]
    store.add_many({"id": id, "task": "t", "steps": [step]} for id, step in enumerate(forms))
    url = view(store)
    assert get(url, "/tools").rows("tools") == [["ls", "4", "4", ABSENT, "0"]]
    (link,) = [link for link in get(url, "/tools").links() if "where" in link]
    assert passages(get(url, link)).keys() == set("0123")


def test_the_tools_of_a_large_store_say_which_episodes_they_count(view, monkeypatch):
    monkeypatch.setattr(tools, "MOST_EPISODES", 2)
    store = relive.EpisodeStore()
    store.add_many({"task": "t", "steps": called(name)} for name in ("old", "new", "new"))
    url = view(store)
    assert "2 calls in the newest 2 episodes" in get(url, "/tools").text
    assert [row[0] for row in get(url, "/tools", scan="all").rows("tools")] == ["new", "old"]


def image_addresses(answer):
    found = re.findall(r'<img src="([^"]*)"', answer.body.decode().split("<main")[1])
    return [address.replace("&amp;", "&") for address in found]


def test_every_form_of_image_shows_with_its_pixels(view, store):
    pixels = np.random.default_rng(0).integers(256, size=(24, 20, 3), dtype=np.uint8)
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.save(file, "PNG")
    encoded = base64.b64encode(file.getvalue()).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded}},
        {"type": "image", "image": image},
        {"type": "image", "data": encoded, "mimeType": "image/png"},  # from an MCP tool
        {"type": "image", "image": np.asarray(image.convert("RGBA"))},
    ]
    steps = [said("user", parts), {"observation": pixels, "screenshot": file.getvalue()}]
    store.add(id="a", task="t", steps=steps, images=[image, encoded])
    url = view(store)
    answer = get(url, "/episode", id="a")
    assert encoded[:40] not in answer.text
    assert len(image_addresses(answer)) == 9
    for address in image_addresses(answer):
        shown = Image.open(io.BytesIO(get(url, address).body))
        np.testing.assert_array_equal(shown.convert("RGB"), pixels)


def test_an_address_or_a_damaged_image_stays_text(view):
    svg = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    urls = ["/static/icon.svg", "data:image/png;base64,AAAA", f"data:image/svg+xml;base64,{svg}"]
    store = relive.EpisodeStore()
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    store.add(id="a", task="t", steps=[said("user", parts)])
    url = view(store)
    answer = get(url, "/episode", id="a")
    assert image_addresses(answer) == []
    assert all(url in answer.text for url in urls)
    for path in ('["steps", 0, "content", 2, "image_url", "url"]', '["steps", 9]', "[", "3"):
        assert get(url, "/image", id="a", path=path).status == 404
