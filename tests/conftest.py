import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def disk_events(monkeypatch):
    """In order: the inode of each file or folder synced, each "rename", and each "delete"."""
    events = []

    def record(module, name, event):
        call = getattr(module, name)

        def recorded(first, *rest, **options):
            events.append(event or os.fstat(first).st_ino)
            return call(first, *rest, **options)

        monkeypatch.setattr(module, name, recorded)

    record(os, "fsync", None)
    record(os, "replace", "rename")
    record(os, "rename", "rename")
    record(shutil, "rmtree", "delete")
    return events
