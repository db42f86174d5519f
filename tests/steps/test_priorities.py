"""Prioritized replay: who is drawn, with what weight, and what an update may do."""

import numpy as np
import pytest

from relive import ArgumentError, Prioritized, ReplayBuffer
from tests.steps.support import assert_frequencies, draws, steps


def prioritized(priorities, *, capacity=None, alpha=1, beta=1, eps=0):
    sampler = Prioritized(alpha=alpha, beta=beta, eps=eps)
    buffer = ReplayBuffer(capacity or len(priorities), sampler=sampler, seed=0)
    buffer.extend(priority=priorities, **steps(0, len(priorities)))
    return buffer


def assert_masses(buffer, masses):
    assert_frequencies(draws(lambda: buffer.sample(250), 80), masses)


def weights_by_id(buffer):
    batch = buffer.sample(1000)
    return dict(zip(batch.ids.tolist(), batch.weights.tolist(), strict=True))


def test_a_huge_priority_leaves_no_trace_once_it_is_taken_back():
    buffer = prioritized([1, 1, 1], capacity=8)
    buffer.update_priorities([0], [1e17])
    buffer.update_priorities([0], [1])
    assert_masses(buffer, {0: 1, 1: 1, 2: 1})


def test_alpha_is_applied_once_to_a_new_steps_priority():
    buffer = prioritized([16], capacity=2, alpha=0.5)
    buffer.extend(**steps(1, 1))
    assert_masses(buffer, {0: 1, 1: 1})


def test_a_new_step_gets_the_largest_priority_ever_seen_and_at_least_one():
    buffer = prioritized([0.25], capacity=3)
    buffer.extend(**steps(1, 1))
    buffer.update_priorities([0], [-4])
    buffer.update_priorities([0], [2])
    buffer.extend(**steps(2, 1))
    assert weights_by_id(buffer) == {0: 0.5, 1: 1, 2: 0.25}


def test_a_late_update_does_not_reach_the_step_that_took_the_slot():
    buffer = prioritized([1, 1])
    buffer.extend(**steps(2, 1))
    assert buffer.update_priorities([0], [99]) == 1
    assert weights_by_id(buffer) == {1: 1, 2: 1}


@pytest.mark.parametrize("count", [1, 3, 5, 9, 65])
def test_frequencies_follow_priorities_at_any_capacity(count):
    priorities = np.arange(1, count + 1)
    assert_masses(prioritized(priorities), enumerate(priorities))


@pytest.mark.parametrize("bad", [[5, np.nan], [5, np.inf], [5, -np.inf], [5, 6, 7], ["a", "b"]])
def test_a_bad_update_changes_no_priority(bad):
    buffer = prioritized([1, 2], capacity=3)
    with pytest.raises(ArgumentError):
        buffer.update_priorities([0, 1], bad)
    buffer.extend(**steps(2, 1))
    assert weights_by_id(buffer) == {0: 1, 1: 0.5, 2: 0.5}


@pytest.mark.parametrize("eps", [0, 1e-6])
def test_zero_priorities_have_unit_weights(eps):
    assert weights_by_id(prioritized([0, 0], capacity=5, eps=eps)) == {0: 1, 1: 1}


def test_weights_undo_the_priorities():
    assert weights_by_id(prioritized([1, 4])) == {0: 1, 1: 0.25}


def test_weights_are_relative_to_the_batchs_largest():
    assert prioritized([1e-9, 4]).sample(8).weights.tolist() == [1] * 8


def test_a_step_of_zero_mass_is_never_drawn():
    assert_masses(prioritized([0, 1, 0, 0, 3, 0, 0, 0, 0], capacity=70), {1: 1, 4: 3})


def test_priorities_whose_sum_overflows_are_refused_or_drawn_rightly():
    buffer = prioritized([1, 1, 1])
    try:
        buffer.update_priorities([0, 1], [1.5e308, 1.5e308])
    except ArgumentError:
        assert_masses(buffer, {0: 1, 1: 1, 2: 1})
    else:
        assert_masses(buffer, {0: 1, 1: 1})


def test_alpha_and_beta_can_be_annealed():
    buffer = prioritized([1, 16])
    buffer.sampler.beta = 0.5
    assert weights_by_id(buffer) == {0: 1, 1: 0.25}
    buffer.sampler.alpha = 0.5
    assert weights_by_id(buffer) == {0: 1, 1: 0.5}
    assert_masses(buffer, {0: 1, 1: 4})


def test_alpha_zero_never_draws_a_gap():
    buffer = prioritized([1, 2, 0, 4], capacity=9)
    buffer.remove([1])
    buffer.sampler.alpha = 0
    assert_masses(buffer, {0: 1, 2: 1, 3: 1})


def test_a_draw_is_stratified():
    batch = prioritized(np.ones(64)).sample(64)
    assert sorted(batch.ids.tolist()) == list(range(64))


def test_the_last_duplicate_wins_and_padding_is_skipped():
    buffer = prioritized([1, 1])
    assert buffer.update_priorities([[1, -1], [1, 0]], [[8, 100], [2, 1]]) == 0
    assert weights_by_id(buffer) == {0: 1, 1: 0.5}


def test_td_errors_may_be_a_column_or_a_tensor_that_needs_grad():
    torch = pytest.importorskip("torch")
    buffer = prioritized([1, 1])
    buffer.update_priorities([0, 1], np.array([[1], [-2]], np.float32))
    assert weights_by_id(buffer) == {0: 1, 1: 0.5}
    buffer.update_priorities(torch.arange(2), torch.tensor([[4.0], [1.0]], requires_grad=True) * 2)
    assert weights_by_id(buffer) == {0: 0.25, 1: 1}


@pytest.mark.parametrize("capacity", [2, 3, 100, None])
def test_resize_keeps_the_priorities(capacity):
    buffer = prioritized([7, 7, 7, 1, 4], capacity=2)
    buffer.resize(capacity)
    assert weights_by_id(buffer) == {3: 1, 4: 0.25}


def test_add_vector_gives_each_unmasked_row_its_priority():
    buffer = ReplayBuffer(4, sampler=Prioritized(alpha=1, beta=1, eps=0), seed=0)
    buffer.add_vector(obs=[1, 2, 3], priority=[1, 100, 2], mask=np.array([True, False, True]))
    buffer.add(obs=4, priority=4)
    assert weights_by_id(buffer) == {0: 1, 1: 0.5, 2: 0.25}


def test_two_buffers_may_be_given_one_sampler_object():
    sampler = Prioritized(alpha=1, beta=1, eps=0)
    first, second = (ReplayBuffer(2, sampler=sampler, seed=0) for _ in range(2))
    first.extend(obs=[0, 1], priority=[1, 2])
    second.extend(obs=[0, 1], priority=[4, 1])
    assert (weights_by_id(first), weights_by_id(second)) == ({0: 1, 1: 0.5}, {0: 0.25, 1: 1})


def test_uniform_weights_are_ones():
    buffer = ReplayBuffer(4)
    buffer.extend(**steps(0, 4))
    weights = buffer.sample(3).weights
    assert (weights.tolist(), weights.dtype) == ([1, 1, 1], np.float32)


def test_a_late_priority_for_a_step_that_left_is_not_given_to_new_steps():
    buffer = ReplayBuffer(2, sampler=Prioritized())
    buffer.extend(x=[0, 1, 2])
    assert buffer.update_priorities([0, -1, 1], [99.0, 77.0, 3.0]) == 1
    assert buffer.priorities([buffer.add(x=3)]).tolist() == [3.0]
