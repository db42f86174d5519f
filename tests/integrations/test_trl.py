"""`ReplayGRPOTrainer`, always through `trainer.train()`."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from datasets import Dataset
from trl import GRPOTrainer

from relive import ArgumentError, EpisodeStore, F, FormatError, collate
from relive.integrations.trl import ReplayGRPOTrainer
from tests.integrations.grpo import PROMPTS, SIZE, Watched, mixed, trainer_of, weights
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def trained(folder, config=(), **options):
    trainer = trainer_of(folder, config, **options)
    trainer.train()
    return trainer


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def row_of(batch, row):
    """What the loss sees of one row: the prompt, then each token that counts, and the advantage."""
    counted = (batch["completion_mask"] * batch.get("tool_mask", 1))[row] != 0
    prompt = batch["prompt_ids"][row][batch["prompt_mask"][row] != 0]
    reply = batch["completion_ids"][row][counted]
    return prompt.tolist(), reply.tolist(), batch["advantages"][row].item()


def row_in(episode):
    [step] = episode.steps
    tokens = step["token_ids"]
    counted = tokens[step["loss_mask"] != 0]
    return tokens[: step["prompt_length"]].tolist(), counted.tolist(), step["advantage"]


def replays(seen, store):
    """Check that every batch is its new groups, but for flat ones swapped for stored informative
    ones, and give the name and age of each of those.
    """
    episodes, found = list(store), []
    groups = [episodes[start : start + SIZE] for start in range(0, len(episodes), SIZE)]
    is_flat = [len({episode.reward for episode in group} - {None}) < 2 for group in groups]
    place = 0
    for now, prompts, batch in seen:
        older = [group for group, flat in zip(groups[:place], is_flat, strict=False) if not flat]
        assert (
            batch["num_items_in_batch"]
            == (batch["completion_mask"] * batch.get("tool_mask", 1)).sum()
        )
        for start in range(0, len(prompts), SIZE):
            rows, group = [row_of(batch, start + i) for i in range(SIZE)], groups[place]
            if rows != list(map(row_in, group)):
                assert is_flat[place]
                [group] = [old for old in older if rows == list(map(row_in, old))]
                found.append((group[0].group, now - group[0].version))
                assert "old_per_token_logps" in batch
            for row, episode in enumerate(group, start):
                assert_logprobs_are_the_stored_ones(batch, row, episode.steps[0])
            place += 1
    assert place == len(groups)
    return found


def assert_logprobs_are_the_stored_ones(batch, row, step):
    counted = (batch["completion_mask"] * batch.get("tool_mask", 1))[row] != 0
    for kind, name in (
        ("old", "logprobs"),
        ("ref", "ref_logprobs"),
        ("sampling", "sampling_logprobs"),
    ):
        assert name in step or f"{kind}_per_token_logps" not in batch
        if f"{kind}_per_token_logps" in batch:
            given = batch[f"{kind}_per_token_logps"][row][counted]
            assert given.tolist() == step[name][step["loss_mask"] != 0].tolist()


@pytest.mark.parametrize(
    ("config", "model"),
    [({}, {}), ({}, {"attention_dropout": 0.5}), ({"num_iterations": 2, "beta": 0.1}, {})],
)
def test_with_replay_off_training_is_that_of_grpo_trainer(tmp_path, config, model):
    theirs = trained(tmp_path / "theirs", config, kind=GRPOTrainer, model=model)
    ours = trained(tmp_path / "ours", config, replay=False, model=model)
    assert torch.equal(weights(ours), weights(theirs))
    assert logged(ours, "loss") == logged(theirs, "loss")
    assert replays(ours.seen, ours.store) == []


def test_every_rollout_is_stored_with_the_log_probabilities_of_its_policy(tmp_path):
    def length(completions, **_):
        return [len(text) or None for text in completions]

    trainer = trainer_of(
        tmp_path, {"reward_weights": [1, 0.5], "temperature": 0.7}, reward=[mixed, length]
    )
    untrained = trainer_of(tmp_path, store=EpisodeStore()).model
    trainer.train()
    trainer.evaluate()

    store = EpisodeStore(tmp_path / "rollouts.db")
    assert Counter(episode.version for episode in store) == dict.fromkeys(range(6), 12)
    for episode in store:
        [step], parts = episode.steps, episode.tags["rewards"]
        text = trainer.processing_class.decode(step["token_ids"], skip_special_tokens=True)
        assert (text, episode.task) == (step["observation"] + step["action"], step["observation"])
        assert (list(episode.tags), episode.success) == (["generation", "rewards"], None)
        assert parts["length"] == (len(step["action"]) or None)
        assert episode.reward == pytest.approx(parts["mixed"] + len(step["action"]) / 2)
    for group in store.groups(informative=True):
        stored = [episode.steps[0]["advantage"] for episode in group]
        np.testing.assert_allclose(stored, group.advantages, atol=1e-4)
    rows = {
        name: torch.tensor(array) for name, array in collate(store.query(F.version == 0)).items()
    }
    logits = untrained(rows["token_ids"]).logits[:, :-1] / 0.7
    expected = logits.log_softmax(2).gather(2, rows["token_ids"][:, 1:, None])[..., 0]
    torch.testing.assert_close(rows["logprobs"][:, 1:], expected * rows["loss_mask"][:, 1:])


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"beta": 0.1, "pad_to_multiple_of": 4, "scale_rewards": "batch"},
        {"num_iterations": 2, "max_steps": 8, "loss_type": "grpo"},
        {"per_device_train_batch_size": 6, "gradient_accumulation_steps": 2},
        {"mask_truncated_completions": True, "activation_checkpointing": True},
        {"multi_objective_aggregation": "normalize_then_sum", "bf16": True},
    ],
    ids=lambda config: next(iter(config), "default"),
)
def test_flat_groups_give_way_to_stored_informative_ones(tmp_path, config):
    trainer = trained(tmp_path, config)
    found = replays(trainer.seen, trainer.store)
    assert len(found) >= 3
    assert sum(logged(trainer, "replay/replayed")) * 3 == pytest.approx(len(found))
    assert np.isfinite(logged(trainer, "loss")).all()


LABELLED = Dataset.from_list(
    [
        {"prompt": text, "level": len(text), "source": text[0], "odd": len(text) % 2 == 1}
        for text in PROMPTS
    ]
)


@pytest.mark.parametrize(
    ("task", "name"), [("level", len), (["source", "level"], lambda text: f"{text[0]}/{len(text)}")]
)
def test_columns_give_the_task_the_tags_and_the_success(tmp_path, task, name):
    options = {"task": task, "tags": ["level", "source"], "success": "odd"}
    trainer = trained(tmp_path, {"max_steps": 3}, prompts=LABELLED, **options)
    assert replays(trainer.seen, trainer.store)
    for episode in trainer.store:
        text = episode.steps[0]["observation"]
        assert (episode.task, episode.success) == (name(text), len(text) % 2 == 1)
        assert (episode.tags["level"], episode.tags["source"]) == (len(text), text[0])


def test_functions_see_the_row_and_its_rollout(tmp_path):
    options = {
        "task": lambda row: row["source"].upper(),
        "tags": lambda row: {"seen": [row["completion"], row["rewards"]["mixed"]]},
        "success": lambda row: row["reward"] > 1,
    }
    store = trained(tmp_path, {"max_steps": 2}, prompts=LABELLED, **options).store
    assert set(store.stats(by="task")) == {"A", "D"}
    assert 0 < store.count("success") == store.count("reward > 1") < len(store)
    assert all(it.tags["seen"] == [it.steps[0]["action"], it.reward] for it in store)


@pytest.mark.parametrize(
    ("cause", "options"),
    [("'levl'.*level", {"task": "levl"}), ("return a dict", {"tags": lambda row: row["level"]})],
)
def test_a_label_that_cannot_be_had_stops_the_first_step(tmp_path, cause, options):
    trainer = trainer_of(tmp_path, prompts=LABELLED, **options)
    with pytest.raises(ArgumentError, match=cause):
        trainer.train()
    assert (trainer.state.global_step, len(trainer.store)) == (0, 0)


def test_a_replayed_rollout_is_trained_as_off_policy(tmp_path):
    def only_at_first(completion_ids, trainer_state, **_):
        return [sum(ids) * (trainer_state.global_step == 0) for ids in completion_ids]

    trainer = trained(tmp_path, {"learning_rate": 0.05}, reward=only_at_first, max_uses=2)
    assert logged(trainer, "replay/flat") == [0, 1, 1, 1, 1, 1]
    assert logged(trainer, "replay/replayed") == [0, 1, 1, 0, 0, 0]
    assert logged(trainer, "replay/age") == [1, 2]
    assert [norm > 0 for norm in logged(trainer, "grad_norm")] == [True] * 3 + [False] * 3
    assert logged(trainer, "clip_ratio/region_mean")[1] > 0


@pytest.mark.parametrize(("max_age", "max_uses"), [(1, 9), (3, 1), (3, 2)])
def test_age_and_reuse_stay_within_their_bounds(tmp_path, max_age, max_uses):
    bounds = {"max_age": max_age, "max_uses": max_uses, "half_life": None}
    trainer = trained(tmp_path, {"max_steps": 12}, prompts=PROMPTS[2:], **bounds)
    names, ages = zip(*replays(trainer.seen, trainer.store), strict=True)
    assert 1 <= min(ages) <= max(ages) <= max_age
    assert max(Counter(names).values()) == min(max_age, max_uses)
    assert {it.group: it.uses for it in trainer.store if it.uses} == Counter(names)


def test_a_short_half_life_prefers_the_newest(tmp_path):
    config, oldest = {"per_device_train_batch_size": 16, "max_steps": 10}, {}
    for half_life in (0.01, None):
        options = {"half_life": half_life, "store": EpisodeStore(), "prompts": PROMPTS[1:5]}
        oldest[half_life] = max(logged(trained(tmp_path, config, **options), "replay/age"))
    assert oldest[0.01] == 1 < oldest[None]


def test_unscored_replies_do_not_make_a_group_informative(tmp_path):
    def partly(prompts, **_):
        return [None if row % 2 or prompt == "a" else 1.0 for row, prompt in enumerate(prompts)]

    trainer = trained(tmp_path, {"max_steps": 3}, reward=partly)
    assert {episode.reward for episode in trainer.store} == {None, 1.0}
    assert logged(trainer, "replay/flat") == [1, 1, 1]
    assert logged(trainer, "replay/available") == [0, 0, 0]


@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
def test_a_reward_of_weight_zero_does_not_make_a_group_informative(tmp_path, aggregation):
    def watched_only(prompts, **_):
        return list(range(len(prompts)))

    config = {"multi_objective_aggregation": aggregation, "reward_weights": [1, 0], "max_steps": 2}
    trainer = trained(tmp_path, config, reward=[mixed, watched_only], prompts=PROMPTS[4:])
    assert logged(trainer, "replay/flat") == [1, 1]
    assert logged(trainer, "replay/available") == [0, 0]


def test_conversations_are_stored_as_messages(tmp_path):
    trainer = trained(tmp_path, prompts=[[{"role": "user", "content": text}] for text in PROMPTS])
    assert replays(trainer.seen, trainer.store)
    asked = {prompt[0]["content"] for _, prompts, _ in trainer.seen for prompt in prompts}
    assert sorted(task.split()[0] for task in trainer.store.stats(by="task")) == sorted(asked)
    for episode in trainer.store:
        assert [message["role"] for message in episode.steps[0]["messages"]] == [
            "user",
            "assistant",
        ]


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_custom_rollout_keeps_its_mask_and_its_samplers_log_probabilities(tmp_path):
    random = np.random.default_rng(0)

    def rollout(prompts, trainer):
        replies = [random.integers(2, 6, random.integers(2, 9)).tolist() for _ in prompts]
        return {
            "prompt_ids": trainer.processing_class(prompts)["input_ids"],
            "completion_ids": replies,
            "logprobs": [[-token / 8 for token in reply] for reply in replies],
            "env_mask": [[int(index != 1) for index in range(len(reply))] for reply in replies],
        }

    trainer = trained(tmp_path, rollout_func=rollout)
    assert replays(trainer.seen, trainer.store)
    assert all("sampling_per_token_logps" in batch for *_, batch in trainer.seen)
    assert not any(batch["tool_mask"][:, 1].any() for *_, batch in trainer.seen)


def test_groups_that_the_store_has_evicted_are_passed_over(tmp_path):
    trainer = trained(tmp_path, {"max_steps": 10}, store=EpisodeStore(capacity=24))
    assert set(logged(trainer, "replay/age")) == {1}


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    # TRL's own resumed run differs from an unbroken one unless the prompts keep their order.
    config = {"save_strategy": "steps", "save_steps": 4, "max_steps": 8, "shuffle_dataset": False}
    unbroken = trained(tmp_path, config)
    resumed = trainer_of(tmp_path, config)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-4"))
    assert logged(resumed, "replay/available")[4] > 0
    assert logged(resumed, "replay/age") == logged(unbroken, "replay/age")
    assert torch.equal(weights(resumed), weights(unbroken))
    assert len(resumed.store) == 12 * (8 + 4)

    with pytest.warns(UserWarning, match="none of the rollouts"):
        trainer_of(tmp_path, config, store=EpisodeStore()).train(str(tmp_path / "checkpoint-4"))
    for text, cause in (("{", "cannot be read"), ('{"version": 2}', "newer")):
        (tmp_path / "checkpoint-8" / "relive-replay.json").write_text(text)
        with pytest.raises(FormatError, match=cause):
            trainer_of(tmp_path, config).train(resume_from_checkpoint=True)


def test_another_runs_rollouts_are_not_replayed(tmp_path):
    first, second = trained(tmp_path), trained(tmp_path)
    assert len(second.store) == 2 * 72
    assert torch.equal(weights(first), weights(second))


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")
def test_two_processes_share_one_store_and_swap_whole_groups(tmp_path):
    shared = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2", **os.environ}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.integrations.grpo", tmp_path, rank],
            cwd=ROOT,
            env=shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert torch.equal(first["weights"], second["weights"])

    def joined(key, *parts):
        if parts[0].ndim < 2:
            return torch.cat(parts) if parts[0].ndim else parts[0]
        rows, side = [*parts[0], *parts[1]], "left" if key.startswith("prompt") else "right"
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)

    seen = [
        (now, prompts + more, {key: joined(key, batch[key], rest[key]) for key in batch})
        for (now, prompts, batch), (_, more, rest) in zip(
            first["seen"], second["seen"], strict=True
        )
    ]
    store = EpisodeStore(tmp_path / "rollouts.db")
    assert len(replays(seen, store)) >= 3
    assert all(episode.tags["reply"] == episode.steps[0]["action"] for episode in store)


@pytest.mark.parametrize(
    ("cause", "config", "options"),
    [
        ("max_age", {}, {"max_age": 0}),
        ("max_uses", {}, {"max_uses": 1.5}),
        ("half_life", {}, {"half_life": 0}),
        ("task", {}, {"task": 3}),
        ("success", {}, {"success": ["a", "b"]}),
        ("'generation' of its own", {}, {"tags": ["generation"]}),
        ("sync_ref_model", {"sync_ref_model": True, "beta": 0.1}, {}),
        ("images", {}, {"prompts": Dataset.from_dict({"prompt": ["a"], "image": [None]})}),
    ],
)
def test_what_cannot_be_handled_is_refused_before_training(tmp_path, cause, config, options):
    with pytest.raises(ArgumentError, match=cause):
        trainer_of(tmp_path, config, kind=ReplayGRPOTrainer, **options)


def test_a_batch_with_more_than_text_is_refused_and_not_cut_down(tmp_path):
    class WithPixels(GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            return super()._generate_and_score_completions(inputs) | {"pixel_values": None}

    with pytest.raises(ArgumentError, match="pixel_values"):
        trained(tmp_path, kind=type("Both", (Watched, WithPixels), {}))


def test_dropout_layers_bring_a_warning(tmp_path):
    def with_dropout(model, *arguments, **options):
        model.model.norm = torch.nn.Sequential(model.model.norm, torch.nn.Dropout(0.1))
        return ReplayGRPOTrainer(model, *arguments, **options)

    with pytest.warns(UserWarning, match="disable_dropout"):
        trainer_of(tmp_path, kind=with_dropout)
