import bz2
import copy
import gzip
import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import relive
from relive import EpisodeStore, FormatError, ReliveError, formats
from relive.formats.conversations.chat import conversations_of, messages_of
from relive.formats.conversations.entries import ImportState
from relive.formats.episodes.reading import read_episodes
from relive.formats.files.sources import Source
from relive.formats.probe import Probe
from relive.formats.registry import EPISODE_FORMATS
from relive.formats.report import Report
from relive.formats.tables.mapping import ColumnMapping
from tests.formats.agents.samples import (
    ASK,
    OPENAI_MESSAGES,
    PLAIN_MESSAGES,
    RECORDS,
    TOOL,
    chat,
    contents,
    episodes_in,
    save,
)


@pytest.fixture
def read(tmp_path):
    return lambda *records: episodes_in(save(tmp_path / "log", *records))


@pytest.mark.parametrize("name", RECORDS)
def test_a_format_is_found_from_the_content_and_is_added_once(name, tmp_path):
    path = save(tmp_path / "log.txt", RECORDS[name])
    store, report = formats.read_with_report(path)
    assert (report.format, report.lines(), len(store)) == (name, [], 1)
    formats.read_with_report(path, into=store)
    formats.read_with_report(path, format=name, into=store)
    assert len(store) == 1


@pytest.mark.parametrize("name", ["openai", "anthropic", "responses", "atif", "verifiers"])
def test_formats_agree_on_the_same_exchange(name, read):
    (episode,) = read(RECORDS[name])
    assert messages_of(episode.steps) == PLAIN_MESSAGES
    assert episode.tags["tools"] == [TOOL]


def test_openai_messages_are_kept_as_they_are(read):
    (episode,) = read(RECORDS["openai"])
    assert (episode.steps, episode.task) == (OPENAI_MESSAGES, ASK)
    assert (episode.reward, episode.success) == (None, None)


def test_sharegpt_speakers_become_roles(read):
    (episode,) = read(RECORDS["sharegpt"])
    assert [step["role"] for step in episode.steps] == [m["role"] for m in OPENAI_MESSAGES]
    assert episode.steps[2]["tool_calls"][0]["function"]["arguments"] == {"city": "Zürich"}
    assert episode.tags == {"tools": [TOOL], "source_id": "a1"}


def test_in_tau_bench_only_reward_one_is_success(read):
    episodes = read(*({**RECORDS["tau-bench"], "reward": r} for r in (1, 0.5, 0, None, "1.0")))
    assert [episode.success for episode in episodes] == [True, False, False, None, True]
    assert (episodes[0].task, episodes[0].tags["trial"]) == (7, 2)


def test_other_keys_fill_fields_or_become_tags(read):
    record = {"messages": chat("a", "b"), "task_id": 5, "reward": 2, "success": False, "level": 3}
    (episode,) = read({**record, "version": "v1", "length": 99})
    assert (episode.task, episode.reward, episode.success) == (5, 2, False)
    assert episode.tags == {"level": 3, "source_version": "v1", "source_length": 99}


def test_keywords_and_numbers_are_understood_however_they_are_spelled(read):
    messages = [{"role": "Human", "content": "a"}, {"role": " ASSISTANT ", "content": "b"}]
    (episode,) = read({"messages": messages, "task_id": 7.0, "success": "True", "version": "3"})
    assert (episode.steps, episode.success, episode.version) == (chat("a", "b"), True, 3)
    assert repr(episode.task) == "7"


def test_an_unknown_role_is_kept_and_reported(tmp_path):
    messages = [{"role": "critic", "content": "a"}]
    with pytest.warns(relive.DataWarning, match="a role other than"):
        (episode,) = relive.read(save(tmp_path / "log", {"messages": messages}))
    assert episode.steps == messages


def test_long_prompts_that_start_alike_are_different_tasks(read):
    a, b, c = read(*({"messages": chat("x" * 200 + end, "ok")} for end in "121"))
    assert a.task == c.task != b.task
    assert len(a.task) < 80


def test_equal_rollouts_in_one_file_all_count(tmp_path):
    path = save(tmp_path / "4.jsonl", *[RECORDS["verl"]] * 3, {**RECORDS["verl"], "step": 5})
    store = relive.read(path)
    formats.read_with_report(path, into=store)
    groups = store.groups()
    assert sorted((group.episodes[0].version, len(group)) for group in groups) == [(4, 3), (5, 1)]


def test_a_file_that_grew_adds_only_what_is_new(tmp_path):
    records = [{"messages": chat("a", answer)} for answer in "xxyx"]
    store = relive.read(save(tmp_path / "log", *records[:2]))
    formats.read_with_report(save(tmp_path / "log", *records), into=store)
    assert [episode.steps[1]["content"] for episode in store] == list("xxyx")


def test_ids_never_change_between_releases(read):
    assert read({"messages": chat("a", "b")})[0].id == "850f43d4b4cb9e67"


LAYOUTS = {
    "array": lambda records: json.dumps(records, indent=2).encode(),
    "documents": lambda records: "\n".join(json.dumps(r, indent=1) for r in records).encode(),
    "wrapped": lambda records: json.dumps({"name": "run", "results": records}).encode(),
    "sorted keys": lambda records: json.dumps(records, sort_keys=True).encode(),
    "utf-16": lambda records: json.dumps(records, ensure_ascii=False).encode("utf-16"),
    "bom, crlf": lambda records: "\r\n\r\n".join(map(json.dumps, records)).encode("utf-8-sig"),
    "cp1252": lambda records: json.dumps(records, ensure_ascii=False).encode("cp1252"),
    "utf-16, no mark": lambda records: json.dumps(records, ensure_ascii=False).encode("utf-16-be"),
    "skippable frame": lambda r: b"P*M\x18\0\0\0\0" + zstandard.compress(json.dumps(r).encode()),
    "gzip": lambda records: gzip.compress(json.dumps(records).encode()),
    "bz2": lambda records: bz2.compress(json.dumps(records).encode()),
    "zstd": lambda records: zstandard.compress(json.dumps(records).encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_a_file_changes_nothing(layout, read, tmp_path):
    records = list(RECORDS.values())
    (tmp_path / "other").write_bytes(LAYOUTS[layout](records))
    expected = contents(read(*records))
    assert len(expected) == len(records)
    assert contents(episodes_in(tmp_path / "other")) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_straddle_the_end_of_what_is_sniffed(encoding, shift, tmp_path):
    messages = chat("x" * shift + "😀" * 20_000, "Ã©")
    (tmp_path / "log").write_text(json.dumps({"messages": messages}, ensure_ascii=False), encoding)
    assert episodes_in(tmp_path / "log")[0].steps == messages


@pytest.mark.parametrize("module", [gzip, bz2, zstandard], ids=lambda module: module.__name__)
def test_compression_goes_by_the_content_and_a_cut_is_noticed(module, tmp_path):
    path = save(tmp_path / "log.xz", RECORDS["openai"])
    assert len(episodes_in(path)) == 1
    path.write_bytes(module.compress(path.read_bytes())[:-3])
    with pytest.raises(FormatError, match="damaged or incomplete"):
        episodes_in(path)


def test_a_bare_list_of_messages_is_one_conversation(read):
    episodes = read(chat("a", "b"), chat("c", "d"))
    assert [episode.steps for episode in episodes] == [chat("a", "b"), chat("c", "d")]


def test_each_choice_of_a_logged_request_is_an_episode(read):
    choices = [{"message": chat("", answer)[1], "finish_reason": "stop"} for answer in "xy"]
    episodes = read({"messages": chat("a", "")[:1], "response": {"choices": choices, "id": "r"}})
    assert [messages_of(episode.steps) for episode in episodes] == [chat("a", "x"), chat("a", "y")]


def test_anthropic_blocks_keep_their_thoughts_errors_and_order(read):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    failure = {"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}
    messages = [
        {"role": "assistant", "content": [thought, {"type": "text", "text": "Hi"}]},
        {"role": "user", "content": [failure, {"type": "text", "text": "Again"}]},
    ]
    assert read({"messages": messages})[0].steps == [
        {"role": "assistant", "content": "Hi", "reasoning_content": "Hm.", "signatures": ["s"]},
        {"role": "tool", "tool_call_id": "c", "content": "no", "is_error": True},
        {"role": "user", "content": "Again"},
    ]


def test_responses_items_of_one_turn_are_one_step_with_aligned_tokens(read):
    record = copy.deepcopy(RECORDS["responses"])
    first, result, answer = record["response"]["output"]
    tokens = {"prompt_token_ids": [1, 2], "generation_token_ids": [3]}
    record["response"]["output"] = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        first,
        {**first, "call_id": "c2", **tokens, "generation_log_probs": [-0.5]},
        result,
        answer,
    ]
    (episode,) = read(record)
    turn = episode.steps[2]
    assert (episode.length, episode.task, episode.reward) == (5, 3, 0.25)
    assert (turn["reasoning_content"], [c["id"] for c in turn["tool_calls"]]) == (
        "Hm.",
        ["c1", "c2"],
    )
    assert (turn["token_ids"], turn["loss_mask"]) == ([1, 2, 3], [0, 0, 1])
    assert turn["logprobs"] == [0, 0, -0.5]


def test_log_probabilities_that_do_not_line_up_are_set_aside_and_reported(tmp_path):
    record = copy.deepcopy(RECORDS["atif"])
    metrics = {"prompt_token_ids": [1], "completion_token_ids": [2, 3], "logprobs": [-1.0]}
    record["steps"][3]["metrics"] = metrics
    with pytest.warns(relive.DataWarning, match="unaligned_logprobs"):
        (episode,) = relive.read(save(tmp_path / "t.json", record))
    assert "logprobs" not in episode.steps[3]
    assert episode.steps[3]["metrics"] == {"unaligned_logprobs": [-1.0]}


def test_a_harbor_job_takes_each_reward_from_its_own_trial(tmp_path):
    save(tmp_path / "result.json", {"n_total_trials": 4})
    trials = {"a": {"reward": 1, "speed": 9}, "b": {"tests": 0.5}, "c": {"x": 1, "y": 0}}
    for name, rewards in trials.items():
        save(tmp_path / name / "agent" / "trajectory.json", RECORDS["atif"])
        result = {"task_name": "rain", "verifier_result": {"rewards": rewards}}
        save(tmp_path / name / ("agent" if name == "b" else "") / "result.json", result)
    save(tmp_path / "a" / "agent" / "episode-0" / "debug.json", RECORDS["openai"])
    save(tmp_path / "d" / "trajectory.json", RECORDS["atif"])
    store, report = formats.read_with_report(tmp_path)
    found = [(episode.task, episode.reward) for episode in store]
    assert found == [("rain", 1), ("rain", 0.5), ("rain", None), (ASK, None)]
    assert "several rewards" in " ".join(report.lines())


def test_one_result_is_not_given_to_a_file_of_many_trajectories(read, tmp_path):
    save(tmp_path / "result.json", {"verifier_result": {"rewards": {"reward": 1}}})
    assert [e.reward for e in read(RECORDS["atif"], RECORDS["atif"])] == [None, None]


def aworld_row(run, step, **data):
    meta = {"task_id": run, "task_name": "sums", "agent_id": "a", "step": step}
    return {"id": f"{run}-{step}", "exp_meta": meta, "exp_data": data}


def test_shuffled_aworld_rows_are_gathered_in_order(read):
    rows = [aworld_row(run, str(step), state=step) for run in "ab" for step in range(12)]
    random.Random(0).shuffle(rows)
    episodes = {e.id: e for e in read(*rows, aworld_row("a", 3, reward_t=0.5))}
    for episode in episodes.values():
        assert [step["observation"] for step in episode.steps] == list(range(12))
    assert {run: e.reward for run, e in episodes.items()} == {"a": 0.5, "b": None}


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_aworld_task_may_lie_in_several_files_that_overlap(has_ids, tmp_path):
    rows = [aworld_row("a", step, state=step, reward_t=1) for step in range(4)]
    rows = rows if has_ids else [{**row, "id": None} for row in rows]
    save(tmp_path / "1.jsonl", *rows[1:], aworld_row("b", 0))
    save(tmp_path / "2.jsonl", *rows[:2])
    store = relive.read(tmp_path)
    formats.read_with_report(tmp_path, into=store)
    assert [step["observation"] for step in store.get("a").steps] == [0, 1, 2, 3]
    assert (len(store), store.get("a").reward) == (2, 4)


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_aworld_task_that_grew_is_extended_and_never_shrinks(has_ids, tmp_path):
    rows = [aworld_row("a", step, state=step, reward_t=1) for step in range(4)]
    rows = rows if has_ids else [{**row, "id": None} for row in rows]
    early = save(tmp_path / "early", rows[0], rows[2])
    store = relive.read(early)
    store.update("a", quality=0.5)
    with pytest.warns(relive.DataWarning, match="had grown were extended: 1"):
        relive.read(save(tmp_path / "late", *rows, aworld_row("b", 0)), into=store)
    relive.read(early, into=store)
    assert [step["observation"] for step in store.get("a").steps] == [0, 1, 2, 3]
    assert (len(store), store.get("a").reward, store.get("a").quality) == (2, 4, 0.5)


def test_a_late_reward_reaches_a_stored_aworld_task(tmp_path):
    rows = [aworld_row("a", 0, state=float("nan")), aworld_row("a", 0, reward_t=2)]
    store = relive.read(save(tmp_path / "log", rows[0]))
    formats.read_with_report(save(tmp_path / "log", *rows), into=store)
    assert (store.get("a").length, store.get("a").reward) == (1, 2)


def test_a_grown_aworld_task_takes_what_transform_now_gives_and_keeps_other_tags(tmp_path):
    def judge(episode):
        return {**episode, "success": len(episode["steps"]) > 1, "turns": len(episode["steps"])}

    rows = [aworld_row("a", 0), aworld_row("a", 1)]
    store = relive.read(save(tmp_path / "log", rows[0]), transform=judge)
    store.update("a", checked=True)
    formats.read_with_report(save(tmp_path / "log", *rows), transform=judge, into=store)
    assert store.get("a").success is True
    assert store.get("a").tags.items() >= {"turns": 2, "checked": True}.items()


def test_an_aworld_task_that_would_outgrow_the_store_stays_as_it_was(tmp_path):
    store = relive.read(save(tmp_path / "log", aworld_row("a", 0)), max_steps=5)
    rows = [*(aworld_row("a", step) for step in range(9)), aworld_row("b", 0)]
    with pytest.warns(relive.DataWarning, match="would outgrow max_steps: 1"):
        relive.read(save(tmp_path / "log", *rows), into=store)
    assert [episode.length for episode in store] == [1, 1]


def test_another_run_under_an_aworld_id_is_refused_and_nothing_grows(tmp_path):
    store = relive.read(save(tmp_path / "log", aworld_row("a", 0), aworld_row("b", 0, state=1)))
    before = list(store)
    rows = [aworld_row("a", 0), aworld_row("a", 1), aworld_row("b", 0, state=2)]
    with pytest.raises(FormatError, match=r"id 'b' is taken"):
        relive.read(save(tmp_path / "log", *rows), into=store)
    assert list(store) == before


def test_a_record_that_two_files_hold_is_reported(tmp_path):
    for name in ("1.jsonl", "2.jsonl"):
        save(tmp_path / name, RECORDS["verl"])
    with pytest.warns(relive.DataWarning, match="copies of an episode.*: 1"):
        assert len(relive.read(tmp_path)) == 1


def test_steps_that_repeat_their_conversation_give_it_once_for_each_agent():
    planner, coder = chat("plan", "step 1") + chat("done", "step 2"), chat("code", "x = 1")
    steps = [
        {"messages": planner[:1], "action": {"tool": "delegate"}},
        {"messages": coder},
        {"messages": planner[:3], "action": "step 2"},
    ]
    assert [[turn.message for turn in c] for c in conversations_of(steps)] == [planner, coder]


def test_conversations_in_parquet_read_as_they_do_in_json(read, tmp_path):
    records = [{"messages": OPENAI_MESSAGES[1:2] + OPENAI_MESSAGES[3:], "level": n} for n in (1, 2)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "set.parquet")
    assert contents(episodes_in(tmp_path / "set.parquet")) == contents(read(*records))


def test_a_table_of_steps_is_not_taken_for_episodes(tmp_path):
    row = {"task": 1, "steps": 3, "obs": 0.5, "action": 1, "score": 1, "messages": [0.1, 0.2]}
    assert formats.kind_of(save(tmp_path / "steps.jsonl", row, row)) == "steps"


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"mesages": []}, "no 'messages'.*'mesages'"),
        ({"messages": "hello"}, "'messages' must be a list"),
        ({"messages": [{"content": "a"}]}, r"messages\[0\] needs a 'role'"),
        ({"messages": [*chat("a", "b"), 5]}, r"messages\[2\] must be an object"),
        ({"messages": [], "reward": "high"}, "'reward' must be a finite number"),
        ({"messages": [], "reward": float("inf")}, "'reward' must be a finite number"),
        ({"task": "a", "steps": [{"reward": "x"}]}, r"steps\[0\].reward must be"),
        ({"task": "a", "steps": [{"token_ids": [1], "logprobs": []}]}, "logprobs has 0 values"),
        ({**RECORDS["atif"], "schema_version": "ATIF-v2.0"}, "Upgrade relive"),
        ({"type": "meta", "meta": {"schema_version": "ATIF-v2.0"}}, "ATIF-v2.0 is newer"),
        ({"relive": 3, "task": "a"}, "version 3.*Upgrade relive"),
        ({"relive": 1, "task": "a", "x": {"$array": {"dtype": "O", "base64": ""}}}, "damaged"),
        (17, "must be an object"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line_and_nothing_is_added(record, cause, tmp_path):
    path = save(tmp_path / "log.jsonl", RECORDS["openai"], record, RECORDS["verl"])
    store = EpisodeStore()
    with pytest.raises(FormatError, match=rf"log.jsonl, line 2: .*{cause}"):
        formats.read_with_report(path, into=store)
    assert len(store) == 0


def test_a_fault_in_the_first_record_does_not_hide_the_format(read):
    with pytest.raises(FormatError, match="line 1: 'input' must be"):
        read({**RECORDS["verl"], "input": None}, RECORDS["verl"])


def damaged(value):
    """Copies of `value` with one part of it dropped, or changed to another kind."""
    yield from (None, 1.5, "x", [], [[1]], {"type": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: kept for name, kept in value.items() if name != key}
            yield from ({**value, key: other} for other in damaged(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], other, *value[index + 1 :]] for other in damaged(item))


@pytest.mark.parametrize("name", RECORDS)
def test_no_damage_to_a_record_gives_a_crash(name, tmp_path):
    store, refused = EpisodeStore(), 0
    for record in damaged(RECORDS[name]):
        try:
            formats.read_with_report(save(tmp_path / "log", RECORDS[name], record), into=store)
        except ReliveError:
            refused += 1
    assert refused
    assert all(isinstance(m["content"], str) for e in store for m in messages_of(e.steps))


@pytest.mark.parametrize("kind", ["openai", "aworld"])
def test_memory_does_not_grow_with_the_file(kind, tmp_path):
    text = "word " * 4000
    records = {
        "openai": lambda n: {"messages": chat(str(n), text)},
        "aworld": lambda n: aworld_row(n % 100, n, state=text),
    }
    path = save(tmp_path / "big.jsonl", *map(records[kind], range(1000)))
    tracemalloc.start()
    files = [(Probe(Source(path), ColumnMapping(None)), EPISODE_FORMATS[kind])]
    episodes = read_episodes(files, {}, ImportState(Report()))
    steps = sum(len(episode["steps"]) for episode in episodes)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert steps >= 1000
    assert peak < path.stat().st_size / 4
