import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.compatibility import release

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def release_env(request):
    """Environment variables under which a subprocess imports the first release of relive."""
    folder = request.config.cache.mkdir(f"release-{release.RELEASE}")  # Keeps its compiled kernels.
    return release.environment(folder)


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
