import shutil
from pathlib import Path

import pytest

from tests.episodes.conftest import cluster  # noqa: F401

FORMATS = sorted(path.parent for path in Path(__file__).parent.glob("format-*/store.db"))
assert FORMATS, "The stored containers are missing."


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def old(request, tmp_path):
    """A copy of one format's containers, since even opening them may write."""
    return shutil.copytree(request.param, tmp_path / "old")
