"""A training set holds what went in, or the warning counts it."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

import relive
from relive import ArgumentError, EpisodeStore, formats
from tests.formats.agents.samples import OPENAI_MESSAGES, chat, save

ASKED, REPLY = chat("q", "a")
TEA, _ = chat("Tea?", "")
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
_file = io.BytesIO()
Image.fromarray(PIXELS).save(_file, "PNG")
PNG = _file.getvalue()
BASE64 = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{BASE64}"


def text(words, **more):
    return {"type": "text", "text": words, **more}


@pytest.fixture
def export(tmp_path):
    """Gives the rows of a set made of a store or of a file's records, and the warning's text."""

    def run(format, *records, **options):
        store = records[0]
        if not isinstance(store, EpisodeStore):
            store, _ = formats.read_with_report(save(tmp_path / "in.jsonl", *records))
        report = formats.write_with_report(store, tmp_path / "set.jsonl", format, **options)
        lines = (tmp_path / "set.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines], " ".join(report.lines())

    return run


def stored(*steps, **tags):
    store = EpisodeStore()
    store.add(task="t", steps=steps, **tags)
    return store


def test_pairs_with_one_opening_come_out_as_they_went_in(export):
    rows = [
        {"prompt": [ASKED, REPLY, ask], "chosen": [good], "rejected": chat("", bad)[1:]}
        for (ask, good), bad in [
            (chat("Tea?", "x"), "y"),
            (chat("Tea?", "x"), "z"),
            (chat("Rain?", "y"), "x"),
        ]
    ]
    assert export("dpo", *rows, rows[0]) == ([*rows, rows[0]], "")


@pytest.mark.parametrize(("key", "columns"), [("group", {}), ("topic", {"group": "topic"})])
def test_pairs_in_one_group_come_out_as_they_went_in(key, columns, export, tmp_path):
    replies = [[chat("", a)[1:] for a in pair] for pair in ("ab", "bc", "ab", "cd", "ad")]
    rows = [{"prompt": [ASKED], "chosen": good, "rejected": bad} for good, bad in replies]
    store = EpisodeStore()
    for part in (rows[:4], rows[4:], rows[:4], rows[4:]):
        path = save(tmp_path / "pairs.jsonl", *({**row, key: "sums"} for row in part))
        relive.read(path, into=store, columns=columns)
    assert store.count("group == 'sums'") == len(store) == 10
    assert export("dpo", store) == (rows, "")


@pytest.mark.parametrize("prompt", [None, "Tea?", "Tea? ", "q", [ASKED, REPLY, TEA]])
def test_a_prompt_that_the_sides_hold_is_neither_doubled_nor_labelled(prompt, export):
    start, good, bad = [ASKED, REPLY, TEA], chat("", "x")[1:], chat("", "y")[1:]
    pair = {"prompt": prompt, "chosen": start + good, "rejected": start + bad}
    row = {"prompt": start, "chosen": good, "rejected": bad}
    assert export("dpo", pair) == ([row], "")
    for given in (pair, row):
        assert export("kto", given)[0] == [
            {"prompt": start, "completion": good, "label": True},
            {"prompt": start, "completion": bad, "label": False},
        ]


def test_a_rejected_reply_beside_a_conversation_is_named_with_the_way_to_use_it(export, tmp_path):
    record = {"messages": [ASKED, REPLY, TEA, REPLY], "rejected_response": "no"}
    path = save(tmp_path / "swift.jsonl", record)
    columns = {"chosen": "messages", "rejected": "rejected_response"}
    assert json.dumps(columns) in formats.read_with_report(path)[1].notes[0]
    row = {"prompt": [ASKED, REPLY, TEA], "chosen": [REPLY], "rejected": chat("", "no")[1:]}
    assert export("dpo", relive.read(path, columns=columns)) == ([row], "")


@pytest.mark.parametrize(
    ("reply", "written", "said"),
    [
        ({"toolCalls": [{"name": "f"}, {"name": "g"}]}, "a", "does not know: 2"),
        ({"tool_calls": ["ToolCall(name='f')"]}, "a", "does not know: 1"),
        ({"content": [{"toolUse": {"name": "f"}}, {"text": "a"}]}, "a", "'toolUse' in replies: 1"),
        ({"content": [{"toolUse": {"name": "f"}}]}, None, "'toolUse' in replies: 1"),
        ({"content": {"parts": ["a"]}}, '{"parts": ["a"]}', "written as JSON"),
    ],
)
def test_a_reply_in_an_unknown_form_is_named(reply, written, said, export):
    (row,), notes = export("sft", {"messages": [ASKED, REPLY | reply, TEA, REPLY]})
    assert [m["content"] for m in row["messages"][1:-2]] == ([written] if written else [])
    assert said in notes


def test_a_label_stays_on_its_own_completion(export):
    row = {"prompt": [ASKED, REPLY, ASKED], "completion": chat("", "b")[1:], "label": False}
    assert export("kto", row) == ([row], "")
    assert export("kto", {"messages": row["prompt"] + row["completion"], "label": False})[0] == [
        row
    ]


def test_episodes_that_are_in_no_pair_are_counted(export):
    records = [{"messages": chat("q", str(n)), "reward": n} for n in range(5)]
    assert "beside the best and the worst of a group: 3" in export("dpo", *records)[1]


@pytest.mark.parametrize(
    "mark",
    [
        *({"weight": 0}, {"loss": False}, {"is_copied_context": True}, {"llm_call_count": 0}),
        *({"weight": "0"}, {"loss": "False"}, {"train": False}),
        *({"step_loss_mask": 0}, {"masked": True}),
    ],
    ids=str,
)
def test_a_marked_reply_is_never_a_target(mark, export):
    marked = [{**OPENAI_MESSAGES[2], "content": "NOT THIS", **mark}, OPENAI_MESSAGES[3]]
    start = [{**ASKED, **mark}, *marked, ASKED]
    good, poor = (
        {"messages": [*start, chat("", a)[1], ASKED, *marked], "success": a == "a"} for a in "ab"
    )
    (row,), notes = export("sft", good, {"messages": [ASKED, *marked]})
    assert row["messages"] == [ASKED, ASKED, REPLY, ASKED]
    assert "not for training: 3" in notes
    assert "no reply to train on: 1" in notes
    for format, column in (("kto", "completion"), ("dpo", "chosen")):
        row = export(format, good, poor)[0][0]
        assert (row["prompt"][1]["content"], row[column]) == ("NOT THIS", [REPLY])


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "a", "reasoning": "Hm."},
        {"content": "a", "thinking": "Hm."},
        {"content": "a", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": "a", "thinking_blocks": [{"type": "thinking", "thinking": "Hm."}]},
        {"content": [{"type": "reasoning", "value": "Hm."}, {"type": "text", "value": "a"}]},
        {"content": [{"type": "thinking", "thinking": "Hm."}, text("a")]},
    ],
)
def test_reasoning_survives(reply, export):
    rows, notes = export("sft", stored(ASKED, {"role": "assistant", **reply}))
    assert (rows[0]["messages"][1], notes) == ({**REPLY, "reasoning_content": "Hm."}, "")


def test_a_custom_tool_and_its_call_survive(export):
    call = {"id": "c", "type": "custom", "custom": {"name": "run", "input": "print(1)"}}
    tools = [{"type": "custom", "custom": {"name": "run"}}]
    (row,), _ = export(
        "sft", {"messages": [ASKED, {**REPLY, "tool_calls": [call]}], "tools": tools}
    )
    function = row["messages"][1]["tool_calls"][0]["function"]
    assert function == {"name": "run", "arguments": {"input": "print(1)"}}
    assert row["tools"][0]["function"]["name"] == "run"


def test_an_unknown_part_of_a_reply_is_counted_and_not_written(export):
    parts = [{"type": "redacted_thinking", "data": "x"}, text("It is "), text("4", citations=[1])]
    search = {"role": "assistant", "content": [{"type": "web_search_call"}]}
    (row,), notes = export("sft", {"messages": [ASKED, search, chat("", parts)[1]]})
    assert row["messages"] == chat("q", "It is 4")
    assert "'redacted_thinking' in replies: 1" in notes
    assert "'web_search_call' in replies: 1" in notes


def test_an_action_with_a_type_is_no_part(export):
    (row,), notes = export("sft", stored({"observation": [[1, 0]], "action": [{"type": "click"}]}))
    assert (row["messages"], notes) == (chat("[[1, 0]]", '{"type": "click"}'), "")


def test_a_prompt_that_has_its_template_is_pointed_out(export):
    record = {"input": "system\nBe brief.\nuser\nq\nassistant\n", "output": "a", "score": 1}
    assert "chat template" in export("sft", record)[1]


IMAGES = {
    "pixels": PIXELS,
    "channels first": PIXELS.transpose(2, 0, 1) / 255,
    "lists": PIXELS.tolist(),
    "url": URL,
    "in a dict": {"screen": PIXELS},
    "openai": [{"type": "image_url", "image_url": {"url": URL}}],
    "anthropic": [{"type": "image", "source": {"type": "base64", "data": BASE64}}],
}


def pixels_of(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_counted_or_else_is_in_the_images_column(name, export):
    store = stored({"observation": IMAGES[name], "action": "click"})
    (row,), notes = export("sft", store)
    assert len(row["messages"][0]["content"]) < 40
    assert ([*row], notes) == (
        ["messages"],
        "Left out images, which only sft with images=True holds: 1.",
    )
    (row,), notes = export("sft", store, images=True)
    assert (row["messages"][0]["content"][-1], notes) == ({"type": "image"}, "")
    assert [pixels_of(url).tolist() for url in row["images"]] == [PIXELS.tolist()]


@pytest.mark.parametrize("content", ["<image>q", "q", [{"type": "image"}, text("q")]])
def test_a_vision_set_keeps_its_images(content, export):
    record = {"messages": chat(content, "a"), "images": [URL]}
    expected = {"messages": chat([{"type": "image"}, text("q")], [text("a")]), "images": [URL]}
    assert export("sft", record, images=True) == ([expected], "")
    assert "Left out images" in export("sft", record)[1]


@pytest.mark.parametrize(
    "steps",
    [
        [{**ASKED, "images": [BASE64]}, REPLY],
        [{"observation": "q", "screenshot": PIXELS, "action": "a"}],
    ],
)
def test_an_image_beside_a_steps_text_follows_it(steps, export):
    (row,), notes = export("sft", stored(*steps), images=True)
    assert (row["messages"], notes) == (chat([text("q"), {"type": "image"}], [text("a")]), "")
    assert [pixels_of(url).tolist() for url in row["images"]] == [PIXELS.tolist()]
    (row,), notes = export("sft", stored(*steps))
    assert row == {"messages": [ASKED, REPLY]}
    assert notes == "Left out images, which only sft with images=True holds: 1."


def test_sounds_and_messages_without_content_are_counted(export):
    steps = [ASKED, {"role": "user", "parts": ["x"]}, {**REPLY, "audio": {"id": "a1"}}]
    rows, notes = export("sft", stored(*steps, videos=["a.mp4", "b.mp4"]))
    assert rows == [{"messages": [ASKED, REPLY]}]
    assert notes == "Left out sounds and videos: 3. Left out messages without content: 1."


def test_functions_are_tools(export):
    (row,), _ = export("sft", {"messages": [ASKED, REPLY], "functions": [{"name": "f"}]})
    assert row["tools"] == [{"type": "function", "function": {"name": "f"}}]


def test_a_link_is_not_fetched_and_only_sft_takes_images(export):
    store = stored(*chat([{"type": "image_url", "image_url": {"url": "cat.png"}}], "a"))
    (row,), notes = export("sft", store, images=True)
    assert (row["images"], row["messages"][0]["content"]) == ([], [text("[image_url]")])
    assert "links, paths or no pictures: 1" in notes
    with pytest.raises(ArgumentError, match="not images="):
        export("kto", store, images=True)


def test_what_version_1_wrote_plainly_is_no_wrapper(tmp_path):
    steps = [{"x": [{"$bytes": "AA=="}], "y": {"$image": {"$float": "inf"}}}]
    (episode,) = relive.read(
        save(tmp_path / "old.jsonl", {"relive": 1, "task": "t", "steps": steps})
    )
    assert episode.steps == [{"x": [{"$bytes": "AA=="}], "y": {"$image": float("inf")}}]


def test_a_pair_that_the_first_release_stored_under_two_tasks_is_not_added_again(tmp_path):
    path = save(tmp_path / "pair.jsonl", {"chosen": chat("q", "a"), "rejected": chat("r", "b")})

    def as_released(episode):
        return {**episode, "group": None, "task": episode["steps"][0]["content"]}

    store = relive.read(path, transform=as_released)
    assert len(relive.read(path, into=store)) == 2


def test_replies_within_a_prompt_are_not_imitated_in_silence(export):
    assert "imitated too: 1" in export("sft", {"prompt": [ASKED, REPLY, TEA], "completion": "x"})[1]
    assert export("sft", {"prompt": [TEA], "completion": "x"})[1] == ""


def test_a_thought_is_reasoning_unless_the_reply_repeats_it(export):
    for thought, more in {"Hm.": {"reasoning_content": "Hm."}, REPLY["content"]: {}}.items():
        record = {"messages": [ASKED, REPLY | {"thought": thought}]}
        assert export("sft", record) == ([{"messages": [ASKED, REPLY | more]}], "")


@pytest.mark.parametrize("format", ["sft", "kto"])
def test_the_loss_mask_of_a_record_is_mentioned(export, format):
    record = {"messages": [ASKED, REPLY], "success": True}
    assert "'loss_mask' was not applied" in export(format, record | {"loss_mask": [1, 0]})[1]
    assert export(format, record | {"loss_mask": [1, 1]})[1] == ""
