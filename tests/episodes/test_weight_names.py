"""A weight whose tag has not arrived yet, or has left with its episodes."""

import numpy as np
import pytest

from relive import ArgumentError, FilterWarning, NotEnoughData


def boosted(columns):
    return np.nan_to_num(columns["boost"], nan=1)


def test_a_weight_function_outlives_the_last_episode_with_its_tag(url, make_store):
    store = make_store(url, capacity=2)
    store.add(task="t", boost=5)
    assert len(store.sample(2, weight=boosted)) == 1
    store.add_many([{"task": "t"}] * 2)
    assert len(store.sample(2, weight=boosted)) == 2
    resumed = make_store(url)
    for draw, weight, count in [
        (resumed.sample, boosted, 2),
        (resumed.sample_groups, boosted, 1),
        (resumed.sample, "boost", 0),
    ]:
        with pytest.warns(FilterWarning, match="No episode has the weight 'boost' now") as caught:
            assert len(draw(2, weight=weight)) == count
        assert caught[0].filename == __file__


@pytest.mark.parametrize("draw", ["sample", "sample_groups"])
def test_a_learner_can_wait_for_its_weight(store, draw):
    draw = getattr(store, draw)
    store.append("run", {"n": 0})
    with pytest.raises(NotEnoughData):
        draw(1, weight="priority", wait=0)
    store.finish("run")
    with pytest.raises(ArgumentError, match=r"write tags\.priority"):
        draw(1, weight="priority", wait=0)
    with pytest.raises(NotEnoughData):
        draw(1, weight="tags.priority", wait=0)
    store.update("run", priority=1)
    assert len(draw(1, weight="tags.priority", wait=0)) == 1
