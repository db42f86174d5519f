"""The code of the first release, from git history, for tests that need an older process."""

import fcntl
import io
import os
import subprocess
import tarfile

from tests.support import ROOT, missing_service

RELEASE = "df50605"


def environment(folder):
    """Put the release's source in `folder`, and give an environment whose Python imports it."""
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several test processes share the folder.
        if not (folder / "src").exists():
            unpack(folder)
    return {**os.environ, "PYTHONPATH": str(folder / "src")}


def unpack(folder):
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing_service(f"this checkout's git history lacks the release, {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as source:
        source.extractall(folder, filter="data")
