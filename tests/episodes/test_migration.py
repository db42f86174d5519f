"""Stores that the first release made, and may still be writing."""

import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from relive import DataWarning, EpisodeStore, F, FormatError
from relive.episodes.database import postgresql, sqlite
from tests.episodes.test_reliability import execute, in_processes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")

OLDER_PROCESS = """
import sys, relive
store = relive.EpisodeStore(sys.argv[1], capacity=6, keep=relive.Best("quality", per="topic"))
for n in range(8):
    steps = [{"id": n, "agent": "coder", "reward": n / 3}]
    store.add(id=n, task="t", group=n // 2, topic="ab"[n % 2], quality=n, steps=steps)
store.append("open", [{"id": "b", "step": 1, "reward": 0.1}, {"id": "a", "step": 0}])
print("ready", flush=True)
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except relive.ReliveError as error:
        print("refused:", error, flush=True)
"""
HELD = [2, 3, 4, 5, 6, 7, "open"]


@pytest.fixture
def older(url, release_env):
    """Evaluates an expression in a process of the first release, which has filled `store`."""
    command = [sys.executable, "-c", OLDER_PROCESS, url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=release_env, **pipes) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        assert process.stdout.readline() == "ready\n"
        yield evaluate
        process.kill()


def version(url):
    return execute(url, "SELECT format FROM relive_state")[0][0]


def test_a_kill_at_any_statement_leaves_the_older_store_whole(url, older):
    def migrate(statements):
        kind = postgresql._Batching if "://" in url else sqlite._Direct
        countdown, run = itertools.count(statements, -1), kind.execute

        def run_then_die(*arguments):
            result = run(*arguments)
            if not next(countdown):
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        kind.execute = run_then_die
        EpisodeStore(url).close()

    before = older("[episode.to_dict() for episode in store]")
    for statements in itertools.count():
        process = multiprocessing.get_context("fork").Process(target=migrate, args=(statements,))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        if version(url) != 1:  # killed after the commit
            break
        assert older("store.check(), len(store)") == "([], 7)"
    assert (statements > 5, version(url)) == (True, 2)
    with EpisodeStore(url) as store:
        assert (str([episode.to_dict() for episode in store]), store.check()) == (before, [])


def test_an_older_process_can_write_no_more_once_the_store_is_migrated(url, older):
    def open_and_count():
        with EpisodeStore(url) as store:
            return len(store)

    assert in_processes(*[open_and_count] * 3) == [7] * 3
    for call in ("add(task='t')", "append('open', {})", "sample(1)", "remove('task')", "clear()"):
        assert older(f"store.{call}").startswith("refused")
    assert "Upgrade relive" in older("relive.EpisodeStore(sys.argv[1])")
    with EpisodeStore(url) as store:
        store.append("open", {"id": "a", "reward": 0.2})
        store.add(id=8, task="t", topic="b", quality=8)
        assert [episode.id for episode in store] == [2, 4, 5, 6, 7, "open", 8]
        assert [step["reward"] for step in store.get("open").steps] == [0.2, 0.1]
        assert (store.count(F.uses > 0), store._migrated, store.check()) == (0, True, [])


def test_a_reader_migrates_nothing_and_follows_once_a_writer_has(url, older):
    files = [] if "://" in url else [Path(url), Path(f"{url}-wal")]
    before = [file.read_bytes() for file in files]
    with EpisodeStore(url, read_only=True) as reader:
        assert ([episode.id for episode in reader], reader.check()) == (HELD, [])
        assert (reader.get(4).reward, len(reader.sample_groups(9))) == (4 / 3, 3)
        with pickle.loads(pickle.dumps(reader)) as copy:
            assert len(copy) == 7
        assert ([file.read_bytes() for file in files], version(url)) == (before, 1)
        assert older("store.append('late', {})") == "late"
        with pytest.warns(DataWarning, match="older relive is writing"):
            assert (len(reader), reader._stale) == (7, True)
        with EpisodeStore(url) as writer:
            writer.append("later", {})
        assert len(reader) == 9


def test_a_handle_can_write_no_more_once_a_later_release_has_migrated(url, make_store):
    store = make_store(url)
    assert not store._migrated
    execute(url, "UPDATE relive_state SET format = format + 1")
    with pytest.raises(FormatError, match="Upgrade relive"):
        store.add(task="t")
    assert execute(url, "SELECT count(*) FROM relive_episodes") == [(0,)]
