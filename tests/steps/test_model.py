"""Every kind of `ReplayBuffer` behaves like the plain model. RELIVE_WALKS adds long runs."""

import os
import random

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from tests.steps.machine import LAYOUTS, STREAMS, Machine

pytestmark = pytest.mark.filterwarnings("ignore::relive.CutWarning")

WALKS = int(os.environ.get("RELIVE_WALKS", "1"))
KINDS = [
    *((layout, "memory") for layout in LAYOUTS),
    ("small", "mapped"),
    ("both", "mapped"),
    ("text", "mapped"),
    ("large", "device"),
]


@pytest.fixture(autouse=True)
def _needs(layout, home):
    if home == "device":
        pytest.importorskip("torch")
    if layout == "jpeg":
        pytest.importorskip("simplejpeg")


@pytest.mark.parametrize(("layout", "home"), KINDS)
def test_short_histories_at_small_capacities(layout, home):
    examples = settings().max_examples // (2 if (layout, home) == KINDS[0] else 8)
    run_state_machine_as_test(
        lambda: Machine(layout, home),
        settings=settings(max_examples=examples, stateful_step_count=40),
    )


def wander(machine, rng):
    """One round of writes, edits and draws, at sizes where pools grow and indexes fall behind."""
    rarity = rng.choice([1, 8, 300])

    def move():
        ends = (rng.random() < 0.5 / rarity, rng.random() < 0.2 / rarity)
        return (50 * (rng.random() < 0.5 / rarity), rng.randrange(9), ends)

    def picks():
        return [rng.randrange(rng.choice([9, 9999])) for _ in range(rng.choice([1, 4, 90]))]

    def coin():
        return rng.random() < 0.5

    machine.extend(rng.choice(STREAMS), [move() for _ in range(rng.choice([1, 70, 400]))], None)
    machine.add_vector({stream: (move(), coin(), 4.0) for stream in STREAMS}, rng.choice([1, 20]))
    resizes = [lambda: machine.resize(rng.choice([None, 90, 1300])), machine.deep_copy]
    actions = [
        lambda: machine.add([(rng.choice(STREAMS), move()) for _ in range(30)], 0.25),
        lambda: machine.update(picks(), rng.randrange(9), rng.randrange(8)),
        lambda: machine.update_priorities(picks(), 9.0),
        lambda: machine.remove(picks()),
        lambda: machine.end_episode(rng.choice(STREAMS)),
        lambda: machine.sample(3, rng.choice([5, None]), coin(), coin()),
        lambda: machine.sample_sequences(rng.choice([2, 40]), False, coin()),
        lambda: machine.read_with_offsets({"obs": [-70, 0], "next_obs": [2, 70]}, 3, "edge"),
        lambda: machine.shift_across_episodes([-50, 3, 50]),
        machine.save_and_load,
        *([machine.reopen] if machine.path else resizes),
    ]
    for action in rng.sample(actions, 3):
        action()
        machine.every_eligible_step_has_its_mass(rng.choice([2, 40]), coin())


@pytest.mark.parametrize("walk", range(WALKS))
@pytest.mark.parametrize(("layout", "home"), KINDS)
def test_long_histories_at_large_capacities(layout, home, walk):
    rng = random.Random(f"{layout} {home} {walk}")
    machine = Machine(layout, home)
    machine.create(
        capacity=rng.choice([100, 700] if home == "mapped" else [None, None, 100, 700]),
        max_episodes=rng.choice([None, None, 3, 60]),
        prioritized=rng.random() < 0.5,
        paired=rng.random() < 0.8,
    )
    for _ in range(10):
        wander(machine, rng)
        machine.the_buffer_agrees_with_the_model()
    machine.teardown()
