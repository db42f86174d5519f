"""`extend` writes by columns where it can, and must leave what single steps would."""

import numpy as np
import pytest

from relive import Prioritized, ReplayBuffer
from tests.steps.support import ATTRIBUTES, plain

pytestmark = pytest.mark.filterwarnings("ignore::relive.CutWarning")


def history(rng, count):
    """Two paired fields, one nested and partly empty, that each jump now and then."""

    def rarely():
        return rng.random(count) < 0.01

    time = np.arange(count)
    columns = {"reward": rng.random(count), "terminated": rarely(), "truncated": -1.0 * rarely()}
    for prefix, at in (("", time), ("next_", time + 1)):
        columns[f"{prefix}obs"] = {
            "nothing": np.zeros((count, 0)),
            "place": np.stack([at, at + rarely()], axis=1),
        }
        columns[f"{prefix}state"] = (at + rarely()).astype(np.int16)
    return columns


def row(columns, index):
    if isinstance(columns, dict):
        return {name: row(column, index) for name, column in columns.items()}
    return columns[index]


def contents(buffer):
    batches = [buffer.get(buffer.ids, n_step=3), buffer.sample(16)]
    batches.append(buffer.sample_sequences(4, 5, pad=True))
    return {
        "batches": [(plain(b), [plain(getattr(b, name)) for name in ATTRIBUTES]) for b in batches],
        "priorities": plain(buffer.priorities(buffer.ids)),
        "places": [plain(part) for part in buffer.locate(buffer.ids)],
        "mass": buffer.mass(length=3),
        "stats": buffer.stats(),
    }


@pytest.mark.parametrize("max_episodes", [None, 2])
@pytest.mark.parametrize("capacity", [1, 2, 3, 63, 64, 65, 66, 500, None])
def test_extending_leaves_what_adding_each_step_would(capacity, max_episodes):
    rng = np.random.default_rng(capacity)
    together, singly = (
        ReplayBuffer(capacity, max_episodes=max_episodes, sampler=Prioritized(), seed=0)
        for _ in range(2)
    )
    for turn, count in enumerate([2, 300, 65, 7, 130, 700]):
        columns, given = history(rng, count), turn * rng.random(count) if turn % 2 else None
        together.extend(columns, stream=turn % 2, priority=given)
        for i in range(count):
            singly.add(
                row(columns, i), stream=turn % 2, priority=given if given is None else given[i]
            )
        assert together.check() == []
        assert contents(together) == contents(singly)
        gaps = together.ids[rng.random(len(together)) < 0.05]
        together.remove(gaps)
        singly.remove(gaps)
