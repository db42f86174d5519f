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
    with pytest.warns(FilterWarning, match="No episode has the weight 'boost' now") as caught:
        assert len(resumed.sample(2, weight=boosted)) == 2
        assert len(resumed.sample_groups(2, weight=boosted)) == 1
        assert resumed.sample(2, weight="boost") == []
    assert {warning.filename for warning in caught} == {__file__}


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
