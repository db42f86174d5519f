"""The parts of `ShardedBuffer` that need no cluster."""

import json

import numpy as np
import pytest

import relive

pytest.importorskip("ray")

from relive.integrations.ray import _manifest
from relive.integrations.ray._ids import Numbering
from relive.integrations.ray._messages import Request
from relive.integrations.ray._shard.draws import draw
from relive.integrations.ray._spec import Spec


def test_a_shards_masses_are_those_that_its_total_adds_up():
    buffer = relive.ReplayBuffer(2, sampler=relive.Prioritized(alpha=0.5, eps=1), seed=0)
    buffer.extend(x=[0, 1], priority=[0, -8])
    draws = draw(buffer, Request(2, 0.99, None), 2, replace=False)
    assert dict(zip(draws.batch["x"], draws.batch.weights, strict=True)) == {0: 1, 1: 3}
    assert (draws.total, draws.weightless) == (4, False)


def test_the_ids_of_lost_steps_name_no_step_of_a_later_life():
    old = Numbering(1, 2, [[0, 0]]).public(np.arange(5))
    restarted = Numbering(1, 2, [[0, 0], [1, 3]])  # Its snapshot had three steps.
    assert restarted.own(old, head=5).tolist() == [0, 1, 2, -1, -1]
    assert restarted.own(restarted.public(np.arange(6)), head=5).tolist() == [0, 1, 2, 3, 4, -1]


def test_a_manifest_of_the_first_format_can_be_read(tmp_path):
    field = {"shape": [4, 8], "dtype": "uint8", "stack_axis": 0, "compress": True}
    limits = {"lineage": "0123456789abcdef", "shards": 2, "capacity": 100, "max_episodes": None}
    manifest = {"format": "relive-shards", "version": 1, "prioritized": [0.5, 0.4, 0.1], **limits}
    (tmp_path / "relive-shards.json").write_text(json.dumps(manifest | {"fields": {"obs": field}}))
    assert _manifest.read(tmp_path) == limits | {
        "sampler": relive.Prioritized(0.5, 0.4, 0.1),
        "fields": {"obs": relive.Field(**field)},
    }


def test_old_shards_go_only_once_the_new_manifest_is_on_disk(tmp_path, disk_events):
    for _ in ("old", "new"):
        disk_events.clear()
        spec = Spec(8, 1, None, relive.Uniform(), None, 0, 1, 0.0, 1, 1.0)
        _manifest.shard_folder(tmp_path, spec.lineage, 0).mkdir()
        _manifest.write(tmp_path, spec, spec.sampler)
    paths = (tmp_path / _manifest.MANIFEST, tmp_path, tmp_path.parent)
    manifest, *folders = (path.stat().st_ino for path in paths)
    assert disk_events == [manifest, "rename", *folders, "delete"]
