"""Token ids, and their collation for a trainer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive import ArgumentError, Episode, EpisodeStore, FieldError, Group, collate


def turn(prompt, reply):
    return {
        "token_ids": prompt + reply,
        "loss_mask": [0] * len(prompt) + [1] * len(reply),
        "logprobs": [0.0] * len(prompt) + [-float(token) for token in reply],
    }


def lists(batch):
    return {name: array.tolist() for name, array in batch.items()}


def test_token_ids_come_back_as_given_not_as_the_text_would_tokenise():
    store = EpisodeStore()
    store.add(task="t", steps=[{"action": "ab", "token_ids": [1, 2]}])
    assert lists(collate(store.sample(1))) == {
        "token_ids": [[1, 2]],
        "attention_mask": [[1, 1]],
        "loss_mask": [[1, 1]],
        "logprobs": [[0, 0]],
        "episode": [0],
    }


def test_turns_join_only_where_one_is_a_true_prefix_of_the_next():
    joined = Episode("t", [turn([1, 2], [3, 4]), {"tool": "x"}, turn([1, 2, 3, 4, 5], [6])])
    apart = Episode("t", [turn([1, 2], [3, 4]), turn([1, 2, 4, 5], [6])])
    assert lists(collate([joined, Episode("no tokens"), apart], pad_id=9)) == {
        "token_ids": [[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 9, 9], [1, 2, 4, 5, 6, 9]],
        "attention_mask": [[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 0]],
        "loss_mask": [[0, 0, 1, 1, 0, 1], [0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 0]],
        "logprobs": [[0, 0, -3, -4, 0, -6], [0, 0, -3, -4, 0, 0], [0, 0, 0, 0, -6, 0]],
        "episode": [0, 2, 2],
    }


def test_a_token_keeps_the_log_probability_of_the_turn_that_sampled_it():
    later = {"token_ids": np.array([1, 2, 3]), "loss_mask": np.array([False, True, True])}
    later["logprobs"] = np.float32([0, -9, -3])
    batch = collate(Group([Episode("t", [turn([1], [2]), later])]))
    assert (batch["logprobs"].tolist(), later["logprobs"][1]) == ([[0, -2, -3]], -9)


def test_equal_turns_stay_apart_and_nothing_gives_empty_arrays():
    assert collate([Episode("t", [turn([1], [2])] * 2)])["episode"].tolist() == [0, 0]
    assert collate([])["token_ids"].shape == (0, 0)
    with pytest.raises(ArgumentError, match="item 1 is a Group"):
        collate([Episode("t"), Group([])])


@pytest.mark.parametrize("mask", [[-100, 1], [0, 0.5]])
def test_a_mask_that_is_not_zeros_and_ones_is_refused(mask):
    with pytest.raises(FieldError, match=r"episodes\[0\].steps\[0\].loss_mask"):
        collate([Episode("t", [{"token_ids": [1, 2], "loss_mask": mask}])])


def test_a_missing_pad_id_is_refused():
    with pytest.raises(ArgumentError, match="pad_id"):
        collate([], pad_id=None)


def test_episodes_without_any_tokens_are_refused():
    with pytest.raises(ArgumentError, match="token_ids"):
        collate([Episode("t", [{"input_ids": [1, 2]}])])


def test_groups_add_an_advantage_for_each_token():
    def group(*rewards):
        return Group([Episode("t", [turn([1], [2] * n)], reward=n) for n in rewards], scale=False)

    batch = lists(collate(iter([group(1, 2), group(1)])))
    assert batch["advantages"] == [[-0.5, -0.5, 0], [0.5, 0.5, 0.5], [0, 0, 0]]
    assert batch["episode"] == [0, 1, 2]
    assert "advantages" not in collate(group(1, 2))


def test_a_list_is_per_token_and_a_number_goes_to_its_turns_trained_tokens():
    steps = [
        {"token_ids": [1], "loss_mask": [0]},
        turn([1], [2]) | {"ref": [None, -1], "version": 3},
        {"token_ids": [1, 2, 3, 4], "loss_mask": [0, 1, 0, 1], "ref": [0, -9, 0, -2], "version": 4},
        {"token_ids": [1, 2, 3, 4, 5], "ref": np.full(5, -3), "version": np.int64(5)},
    ]
    batch = lists(collate([Episode("t", steps)], fields=["ref", "version"]))
    assert (batch["ref"], batch["version"]) == ([[0, -1, 0, -2, -3]], [[0, 3, 0, 4, 5]])


@pytest.mark.parametrize("value", [None, [1], "12", [[1], [1, 2]], {"a": 1}])
def test_a_field_that_is_missing_or_does_not_fit_is_refused(value):
    with pytest.raises(FieldError, match=r"episodes\[0\].steps\[0\].ref"):
        collate([Episode("t", [turn([1], [2]) | {"ref": value}])], fields=["ref"])


def test_log_probabilities_are_required_only_if_named():
    with pytest.raises(FieldError, match=r"logprobs is missing.*'run-1'"):
        collate([Episode("t", [{"token_ids": [1]}], id="run-1")], fields=["logprobs"])


@pytest.mark.parametrize(
    "options",
    [{"fields": "ref"}, {"fields": ["episode"]}, {"fields": ["advantages"]}, {"pack": 0}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        collate([Group([])], **options)


def test_packing_fills_rows_with_whole_sequences():
    steps = [{"token_ids": [1, 2]}, turn([3, 4], [5, 6]), turn([7], [8, 9])]
    episodes = [Episode("t", [step], id=f"run-{n}") for n, step in enumerate(steps)]
    assert lists(collate(episodes, pack=6, pad_id=99)) == {
        "token_ids": [[1, 2, 3, 4, 5, 6], [7, 8, 9, 99, 99, 99]],
        "loss_mask": [[0, 1, 0, 0, 1, 1], [0, 1, 1, 0, 0, 0]],
        "logprobs": [[0, 0, 0, 0, -5, -6], [0, -8, -9, 0, 0, 0]],
        "position_ids": [[0, 1, 0, 1, 2, 3], [0, 1, 2, 0, 0, 0]],
        "episode": [[0, 0, 1, 1, 1, 1], [2, 2, 2, -1, -1, -1]],
    }
    assert collate([], pack=6)["episode"].shape == (0, 0)
    with pytest.raises(ArgumentError, match=r"'run-1'.* 4 tokens"):
        collate(episodes, pack=3)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=12), st.integers(8, 20))
def test_packing_keeps_every_sequence_and_no_two_rows_would_fit_in_one(lengths, width):
    batch = collate([Episode("t", [{"token_ids": list(range(n))}]) for n in lengths], pack=width)
    for index, length in enumerate(lengths):
        rows, places = np.nonzero(batch["episode"] == index)
        assert (np.ptp(rows), np.ptp(places)) == (0, length - 1)
        assert batch["token_ids"][rows, places].tolist() == list(range(length))
    used = sorted((batch["episode"] >= 0).sum(axis=1))
    assert used[-1] == batch["episode"].shape[1] <= width
    assert len(used) == 1 or used[0] + used[1] > width
