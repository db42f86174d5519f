import json

import numpy as np
import pytest

import relive
from relive import formats
from tests.support import real_data


@pytest.fixture(scope="module")
def airline():
    return relive.read(real_data("tau-bench/gpt-4o-airline.json"))


def test_tau_bench_gives_the_published_figures(airline):
    assert (len(airline), airline.count(relive.F.success == True)) == (200, 84)  # noqa: E712
    assert (airline.count_steps(), airline.count_groups(informative=True)) == (5308, 26)
    assert [round(airline.pass_all(k), 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]


def test_tau_bench_messages_are_kept_whole(airline):
    trials = json.loads(real_data("tau-bench/gpt-4o-airline.json").read_text())
    assert [episode.steps for episode in airline] == [trial["traj"] for trial in trials]


@pytest.mark.parametrize(("format", "rows"), [("sft", 200), ("dpo", 26), ("kto", 200)])
def test_tau_bench_makes_training_sets(airline, format, rows, tmp_path):
    assert formats.write_with_report(airline, tmp_path / "set.jsonl", format).count == rows


def test_nemo_gym_rewards_and_tokens():
    sokoban = relive.read(real_data("nemo-gym/sokoban.jsonl"))
    assert (len(sokoban), sokoban.stats()["mean_reward"]) == (5, pytest.approx(0.4))
    path = real_data("nemo-gym/coding.jsonl")
    replies = [json.loads(line)["response"]["output"][-1] for line in path.read_text().splitlines()]
    expected = [value for reply in replies for value in reply["generation_log_probs"]]
    batch = relive.collate(relive.read(path))
    assert len(expected) == 5023
    assert np.array_equal(batch["logprobs"][batch["loss_mask"] == 1], np.float32(expected))


def test_a_folder_of_atif_files():
    store, _ = formats.read_with_report(real_data("atif"))
    assert [(episode.length, episode.reward) for episode in store] == [(6, None), (4, None)]


def names_called(episode):
    return [c["function"]["name"] for step in episode.steps for c in step.get("tool_calls") or ()]


def test_verifiers_has_a_task_for_each_problem():
    store = relive.read(real_data("verifiers/results.jsonl"))
    assert (len(store), len(store.stats(by="task")), store.count_groups()) == (100, 100, 100)
    assert store.stats()["mean_reward"] == pytest.approx(0.88)
    assert sum(len(names_called(episode)) for episode in store) == 367


def test_inspect_as_an_archive_and_as_json():
    store, _ = formats.read_with_report(real_data("inspect/popularity.eval"))
    assert (len(store), store.count_groups(), store.count("success")) == (10, 10, 8)
    (episode,), _ = formats.read_with_report(real_data("inspect/browser.json"))
    assert (episode.success, episode.length, len(episode.tags["tools"])) == (True, 10, 8)
    assert names_called(episode) == ["web_browser_go", *["web_browser_click"] * 3]


def test_swe_agent_runs():
    store, _ = formats.read_with_report(real_data("swe-agent"))
    replies = [sum(step["role"] == "assistant" for step in episode.steps) for episode in store]
    assert ([episode.length for episode in store], replies) == ([11, 24], [5, 11])
    assert [e.task for e in store] == ["humanevalfix-0", "marshmallow-code__marshmallow-1867"]


def test_llama_factory_pairs_come_out_as_they_went_in(tmp_path):
    path = real_data("llama-factory/dpo_en_demo.json")
    formats.write_with_report(relive.read(path), tmp_path / "set.jsonl", "dpo")
    rows = map(json.loads, (tmp_path / "set.jsonl").read_text().splitlines())
    found = [[m["content"] for m in r["prompt"] + r["chosen"] + r["rejected"]] for r in rows]
    given = [
        [turn["value"] for turn in [*r["conversations"], r["chosen"], r["rejected"]]]
        for r in json.loads(path.read_text())
    ]
    assert (len(found), len({*map(tuple, found)}), found) == (300, 295, given)


def test_llama_factory_labels():
    store = relive.read(real_data("llama-factory/kto_en_demo.json"))
    assert (len(store), store.count("success")) == (300, 150)
