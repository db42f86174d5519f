"""The sum tree at the edges that only a rounded draw reaches."""

import numba
import numpy as np
import pytest

from relive.steps.kernels import tree
from relive.steps.kernels.memory import address_of
from relive.steps.state import arrays


@numba.njit
def descend(record, size, targets, found):
    tree.mend_span(record, 0, size - 1)
    tree.descend(record, address_of(targets), address_of(found), len(targets))


@pytest.mark.parametrize("size", [3, 8, 9, 70, 600])
def test_no_target_finds_a_leaf_without_mass(size):
    nodes = arrays.zeros(arrays.tree_bytes(size + 20))
    record = arrays.tree_record(nodes, size + 20)
    nodes.view(np.float64)[[1, size - 1]] = 1.0
    targets, found = np.array([0.0, 0.5, 1.0, 2.0, np.nextafter(2.0, 3.0)]), np.zeros(5, np.int64)
    descend(arrays.address(record), size, targets, found)
    assert found[:3].tolist() == [1, 1, size - 1]
    assert set(found[3:].tolist()) <= {1, size - 1}
