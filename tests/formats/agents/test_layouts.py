"""What each writer's log means, and what is said of the keys that relive does not understand."""

import json
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relive
from relive import ArgumentError, EpisodeStore, FormatError, formats
from relive.formats.agents import inspect_ai
from relive.formats.conversations.chat import messages_of
from relive.formats.files.sources import Source
from tests.formats.agents.samples import (
    ASK,
    INSPECT_RUN,
    INSPECT_SAMPLE,
    OPENAI_MESSAGES,
    PLAIN_MESSAGES,
    RECORDS,
    TOOL,
    call,
    chat,
    save,
)

ASKED, GOOD = chat("Tea?", "Yes.")
POOR = chat("Tea?", "No.")[1]
zipfile = inspect_ai.zipfile


@pytest.fixture
def read(tmp_path):
    """Gives the store, and the text of the warning."""

    def run(*records, name="log", **options):
        store, report = formats.read_with_report(save(tmp_path / name, *records), **options)
        return store, " ".join(report.lines())

    return run


def test_verifiers_problems_are_tasks_within_their_environment(read):
    rows = [("a", 0), ("a", 0), ("a", 1), ("b", 0), ("default", 0)]
    store, _ = read(*({**RECORDS["verifiers"], "task": e, "example_id": n} for e, n in rows))
    assert [episode.task for episode in store] == ["a/0", "a/0", "a/1", "b/0", 0]
    assert next(iter(store)).steps[2]["tool_calls"] == OPENAI_MESSAGES[2]["tool_calls"]


def test_verl_groups_by_uid(read):
    store, _ = read(*({**RECORDS["verl"], "uid": uid} for uid in "aab"))
    assert [(episode.group, episode.version) for episode in store] == [("a", 4), ("a", 4), ("b", 4)]


def test_trl_completions_are_grouped_by_step_and_their_rewards_summed(tmp_path):
    table = {"step": [1, 1, 2], "prompt": ["q"] * 3, "completion": [*"abc"], "advantage": [9.0] * 3}
    table |= {"right": [1.0, 0.0, 1.0], "short": [0.5, 0.25, float("nan")]}
    pq.write_table(pa.table(table), tmp_path / "completions.parquet")
    with pytest.warns(relive.DataWarning, match="the sum of its columns"):
        store = relive.read(tmp_path)
    assert [(e.version, e.reward) for e in store] == [(1, 1.5), (1, 0.25), (2, 1)]
    assert sorted(map(len, store.groups())) == [1, 2]
    store, _ = formats.read_with_report(tmp_path, columns={"reward": "right"})
    assert [episode.reward for episode in store] == [1, 0, 1]


def test_a_swe_agent_run_is_named_after_its_file_and_is_added_once(read):
    store, _ = read(RECORDS["swe-agent"], name="django-17.traj")
    read(RECORDS["swe-agent"], name="copy.traj", into=store)
    (episode,) = store
    assert (episode.task, episode.success, episode.steps) == ("django-17", None, OPENAI_MESSAGES)
    assert episode.tags["exit_status"] == "submitted"


def test_aworld_trajectory_items_are_turns_of_one_conversation(read):
    def item(step, messages, **action):
        meta = {"session_id": "s", "task_id": "t1", "task_name": "rain", "step": step}
        state, reward = {"input": ASK, "messages": messages}, {"score": step, "tool_outputs": []}
        return {"id": f"r{step}", "meta": meta, "state": state, "action": action, "reward": reward}

    calls = OPENAI_MESSAGES[2]["tool_calls"]
    first = item(1, OPENAI_MESSAGES[:2], content=None, tool_calls=calls)
    (episode,), notes = read(item(2, OPENAI_MESSAGES[:4], content="Yes.", tool_calls=[]), first)
    assert (episode.id, episode.task, episode.reward, notes) == ("t1", "rain", 3, "")
    assert (messages_of(episode.steps), episode.steps[0]["tool_calls"]) == (PLAIN_MESSAGES, calls)
    (episode,), _ = read(item(1, [], content="Yes."))
    assert messages_of(episode.steps) == chat(ASK, "Yes.")


def inspect_log(path, samples, method=zipfile.ZIP_DEFLATED):
    header = {"version": 2, "status": "success", "eval": INSPECT_RUN}
    if path.suffix == ".json":
        return save(path, {**header, "samples": samples})
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("_journal/start.json", json.dumps(header))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_{sample['epoch']}.json", json.dumps(sample))
    return path


def test_inspect_gives_the_same_episodes_as_json_and_as_an_archive(tmp_path):
    samples = [
        {**INSPECT_SAMPLE, "epoch": epoch, "scores": {"match": {"value": value}}}
        for epoch, value in enumerate(["C", "I", "P", "0.25", True, {"a": 1}, 2])
    ]
    store, report = formats.read_with_report(inspect_log(tmp_path / "a.json", samples))
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD):
        formats.read_with_report(inspect_log(tmp_path / "a.eval", samples, method), into=store)
    document = {"samples": samples, "eval": INSPECT_RUN}
    formats.read_with_report(save(tmp_path / "reordered", document), into=store)
    outcomes = [
        (1, True),
        (0, False),
        (0.5, False),
        (0.25, None),
        (1, True),
        (None, None),
        (2, None),
    ]
    assert [(episode.reward, episode.success) for episode in store] == outcomes
    episode = next(iter(store))
    assert (episode.task, episode.tags["tools"]) == ("rain/1", [TOOL])
    assert messages_of(episode.steps) == PLAIN_MESSAGES
    assert episode.steps[2]["tool_calls"] == [call({"city": "Zürich"})]
    assert all(words in " ".join(report.lines()) for words in ("events", "no grade"))


def test_another_scorer_of_inspect_gives_the_outcome_as_the_warning_says(tmp_path):
    scores = [{"match": {"value": "C"}, "judge": {"value": value}} for value in ("I", "C", 0.25)]
    path = inspect_log(tmp_path / "a.json", [{**INSPECT_SAMPLE, "scores": s} for s in scores])
    store, _ = formats.read_with_report(path, columns={"reward": "scores.judge.value"})
    assert [(e.reward, e.success) for e in store] == [(0, False), (1, True), (0.25, True)]


def test_a_tool_that_failed_in_inspect_says_why(read):
    failure = {"role": "tool", "content": "", "error": {"type": "timeout", "message": "Too slow."}}
    (episode,), _ = read({"eval": INSPECT_RUN, "samples": [{"id": 1, "messages": [failure]}]})
    assert episode.steps == [{**failure, "content": "Error: Too slow."}]


@pytest.mark.parametrize("name", ["log.json", "log.eval"])
def test_inspect_logs_stream(name, tmp_path):
    samples = [{**INSPECT_SAMPLE, "id": n, "target": "word " * 10_000} for n in range(300)]
    source = Source(inspect_log(tmp_path / name, samples))
    tracemalloc.start()
    count = sum(1 for _ in inspect_ai.FORMAT.records(source))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 300
    assert peak < 300 * 50_000 / 4


def test_an_archive_that_swells_or_is_damaged_is_refused(tmp_path, monkeypatch):
    path = inspect_log(tmp_path / "log.eval", [{**INSPECT_SAMPLE, "target": "0" * 1_000_000}])
    with monkeypatch.context() as patch:
        patch.setattr(inspect_ai, "MAX_UNPACKED_BYTES", 500_000)
        with pytest.raises(FormatError, match="past the limit of 500,000"):
            relive.read(path)
    content = path.read_bytes()
    for damaged in (content[:-40], content[:400] + b"\xff" * 40 + content[440:]):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match="damaged or incomplete"):
            relive.read(path)


PAIRS = {
    "trl": {"prompt": [ASKED], "chosen": [GOOD], "rejected": [POOR]},
    "whole conversations": {"chosen": [ASKED, GOOD], "rejected": [ASKED, POOR]},
    "long names": {"chosen_messages": [ASKED, GOOD], "rejected_messages": [ASKED, POOR]},
    "messages": {"messages": [ASKED], "chosen": GOOD, "rejected": POOR},
    "question": {"question": "Tea?", "chosen": "Yes.", "rejected": "No."},
    "alpaca": {"instruction": "Tea?", "input": "", "chosen": "Yes.", "rejected": "No."},
    "hh": {
        "chosen": "\n\nHuman: Tea?\n\nAssistant: Yes.",
        "rejected": "\n\nHuman: Tea?\n\nAssistant: No.",
    },
    "sharegpt": {
        "conversations": [{"from": "human", "value": "Tea?"}],
        "chosen": {"from": "gpt", "value": "Yes."},
        "rejected": {"from": "gpt", "value": "No."},
    },
    "openai": {
        "input": {"messages": [ASKED]},
        "preferred_output": [GOOD],
        "non_preferred_output": [POOR],
    },
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_is_a_success_and_a_failure_in_one_group(name, read):
    store, notes = read(PAIRS[name])
    found = [(episode.task, episode.success, episode.steps) for episode in store]
    assert found == [("Tea?", True, [ASKED, GOOD]), ("Tea?", False, [ASKED, POOR])]
    assert (store.count_groups(), notes) == (1, "")


def test_alpacas_history_is_part_of_the_prompt(read):
    store, notes = read({**PAIRS["alpaca"], "history": [["Hi.", "Hello."]]})
    assert (next(iter(store)).steps, notes) == ([*chat("Hi.", "Hello."), ASKED, GOOD], "")


@pytest.mark.parametrize("key", ["text", "value"])
def test_a_message_may_have_its_content_under_another_name(key, read):
    store, notes = read(
        {"messages": [{"role": m["role"], key: m["content"]} for m in (ASKED, GOOD)]}
    )
    assert ([(e.task, e.steps) for e in store], notes) == ([("Tea?", [ASKED, GOOD])], "")


def test_text_that_reaches_no_message_is_named(read):
    assert "no 'content', but 'parts'" in read({"messages": [{"role": "user", "parts": ["a"]}]})[1]
    columns = {"prompt": "instruction", "completion": "output"}
    record = {"instruction": "Translate this.", "input": "Tee", "output": "Tea"}
    assert "'input' was kept as a tag" in read(record, columns=columns)[1]
    assert read({**record, "instruction": "Translate Tee."}, columns=columns)[1] == ""


def test_short_messages_among_numbers_are_still_a_log(read):
    with pytest.raises(FormatError, match='"messages": "turns"'):
        read({"turns": [ASKED, GOOD], "reward": 1, "action": [1, 2, 3, 4]})


def test_the_prompt_of_two_bare_texts_is_their_common_start(read):
    store, notes = read({"chosen": "The sky is grey.", "rejected": "The sky is green."})
    assert [e.steps for e in store] == [chat("The sky is", " grey."), chat("The sky is", " green.")]
    assert "common start" in notes


def test_a_reply_that_is_in_two_pairs_stays_in_both(read, tmp_path):
    rows = [{"prompt": "q", "chosen": "a", "rejected": rejected} for rejected in "bcd"]
    store = EpisodeStore()
    save(tmp_path / "more" / "1", rows[1])
    save(tmp_path / "more" / "2", rows[2])
    for _ in range(2):
        read(rows[0], into=store)
        formats.read_with_report(tmp_path / "more", into=store)
    for whole in (store, relive.read([tmp_path / "log", tmp_path / "more"])):
        replies = [[e.steps[-1]["content"] for e in group] for group in whole.groups()]
        assert sorted(map(sorted, replies)) == [[*"ab"], [*"ac"], [*"ad"]]


def test_a_label_that_says_true_or_false_is_success(read):
    store, notes = read(*({"messages": [ASKED, GOOD], "label": x} for x in (True, "False", 1)))
    assert [episode.success for episode in store] == [True, False, None]
    assert 'columns={"success": "label"}' in notes


def test_a_reply_beside_unanswered_messages_is_the_last_step(read):
    store, _ = read(
        {"messages": [ASKED], "response": "Yes."}, {"messages": [ASKED], "completion": POOR}
    )
    assert [episode.steps for episode in store] == [[ASKED, GOOD], [ASKED, POOR]]


@pytest.mark.parametrize(
    ("record", "name", "key"),
    [
        ({"messages": [ASKED, GOOD], "score": 1}, "reward", "score"),
        ({"messages": [ASKED, GOOD], "info": {"final_reward": 1}}, "reward", "info.final_reward"),
        ({"messages": [ASKED, GOOD], "is_correct": True}, "success", "is_correct"),
        ({"messages": [ASKED], "model_output": "Yes."}, "completion", "model_output"),
        ({"messages": [ASKED], "said": [GOOD]}, "completion", "said"),
    ],
)
def test_a_key_that_looks_meaningful_is_named_with_the_columns_that_use_it(record, name, key, read):
    assert f'columns={{"{name}": "{key}"}}' in read(record)[1]
    (episode,), notes = read(record, columns={name: key})
    assert (episode.steps, getattr(episode, name, 1), notes) == ([ASKED, GOOD], 1, "")


def test_columns_make_an_unknown_log_readable_and_must_be_right(read):
    record = {"run": {"dialog": [ASKED, GOOD]}, "problem": 7}
    (episode,), _ = read(record, columns={"messages": "run.dialog", "task": "problem"})
    assert (episode.task, episode.steps) == (7, [ASKED, GOOD])
    with pytest.raises(ArgumentError, match="'scroe', which no record has"):
        read(RECORDS["openai"], columns={"reward": "scroe"})
    with pytest.raises(FormatError, match="line 1: 'tools' cannot be the success"):
        read(RECORDS["openai"], columns={"success": "tools"})


def test_every_key_is_used_kept_or_named(tmp_path):
    record = {**RECORDS["tau-bench"], "level": 2}
    path = save(tmp_path / "log", {"results": [record], "seed": 1})
    _, report = formats.read_with_report(path)
    assert all(key in " ".join(report.summary()) for key in record if record[key] != {})
    assert report.lines() == ["The keys beside the list of records were left out: seed."]


@pytest.mark.parametrize(
    "record",
    [
        {"conversation": [{"human": "Tea?", "assistant": "Yes."}]},
        {"type": "user", "sessionId": "s", "message": ASKED},
        {"request": {"body": {"messages": [ASKED]}}, "response": {"body": GOOD}},
        {"state": "You are in a hall.", "action": "go north", "reward": 1, "done": False},
        {"state": {"text": "You are in a hall.", "step": 1}, "action": 2, "reward": {"score": 1}},
    ],
)
def test_an_unknown_log_is_no_buffer_and_can_be_stored_whole(record, read, tmp_path):
    with pytest.raises(FormatError, match=r'agent.*format="records"'):
        read(record, record, name="logs/1.jsonl")
    with pytest.raises(FormatError, match='format="records"'):
        relive.read(tmp_path / "logs")
    store = relive.read(tmp_path / "logs", format="records")
    assert [episode.steps for episode in store] == [[{"record": record}]] * 2


def test_records_are_shaped_by_transform(read):
    def shape(episode):
        record = episode["steps"][0]["record"]
        return {**episode, "steps": chat(*record["said"]), "reward": record["reward"]["total"]}

    record = {"task_id": 4, "said": ["Tea?", "Yes."], "reward": {"total": 2}}
    (episode,), _ = read(record, format="records", transform=shape)
    assert (episode.task, episode.steps, episode.reward) == (4, [ASKED, GOOD], 2)


def test_a_store_of_the_first_release_keeps_its_ids_or_warns(read, release_env, tmp_path):
    corrected = [RECORDS["verifiers"], RECORDS["trl-completions"], PAIRS["sharegpt"], PAIRS["hh"]]
    corrected += [{**RECORDS["verl"], "uid": "u"}, {"messages": [ASKED, GOOD], "label": True}]
    corrected += [{"eval": INSPECT_RUN, "samples": [INSPECT_SAMPLE]}]
    unread = ("swe-agent", "verifiers-traces")
    same = [r for name, r in RECORDS.items() if r not in corrected and name not in unread]
    parts = [{"type": "text", "text": "a"}, {"type": "image_url"}, {"type": "text", "value": "b"}]
    same += [PAIRS["trl"], PAIRS["whole conversations"], {"messages": chat(parts, "c")}]
    same += [{"prompt": [ASKED, GOOD, ASKED], "completion": [POOR], "label": False}]
    save(tmp_path / "old.jsonl", *same, *corrected)
    command = [sys.executable, "-m", "relive", "import", "old.jsonl", "old.db"]
    subprocess.run(command, cwd=tmp_path, env=release_env, check=True, capture_output=True)
    with EpisodeStore(tmp_path / "old.db") as store:
        before = list(store)
        assert {episode.id for episode in read(*same)[0]} <= {episode.id for episode in before}
        assert read(*same, into=store)[1] == ""
        assert list(store) == before
        for level, record in enumerate(corrected):
            assert "duplicates" in read({**record, "level": level}, into=store)[1]
    assert "duplicates" not in read(*corrected, into=read(*same)[0])[1]


def test_the_advice_on_an_unknown_log_names_the_key_of_its_conversation(read):
    with pytest.raises(FormatError, match=r'columns=\{"messages": "dialogue"\}'):
        read({"model": "m", "dialogue": [ASKED, GOOD]})


@pytest.mark.parametrize("order", [1, -1])
def test_a_labelled_chat_may_equal_a_side_of_a_pair(order, read):
    records = [PAIRS["trl"], {"messages": [ASKED, GOOD], "label": True}][::order]
    store, _ = read(*records)
    assert sorted(len(group.episodes) for group in store.groups()) == [1, 2]
    assert len(read(*records, into=store)[0]) == 3


def test_numbers_may_have_become_text_or_gained_a_point(read):
    (episode,), _ = read({**RECORDS["trl-completions"], "fit": "0.5", "step": "2"})
    assert (episode.reward, episode.version) == (0.5, 2)
    (episode,), _ = read({"eval": INSPECT_RUN, "samples": [{**INSPECT_SAMPLE, "id": 1.0}]})
    assert episode.task == "rain/1"


@pytest.mark.parametrize(
    ("keys", "task", "said"),
    [
        ({"task": "default"}, "q", ""),
        ({"task": "default", "id": 3}, 3, ""),
        ({"task": "sums", "id": 3, "answer": "a"}, "sums/3", 'columns={"task": "task"}'),
        ({"task": "sums", "id": "rollout-3", "answer": "a"}, "sums", ""),
        ({"reasoning": "Hm."}, "q", "'reasoning' was kept as a tag"),
    ],
)
def test_the_keys_beside_a_completion_give_its_task_or_are_named(keys, task, said, tmp_path):
    record = {"prompt": "q", "completion": "a", "reward": 1, **keys}
    (episode,), report = formats.read_with_report(save(tmp_path / "log.jsonl", record))
    assert (episode.task, len(report.notes)) == (task, bool(said))
    assert said in str(report)
