"""Crashes, many processes, forks, restarts, and databases that are not ours."""

import itertools
import multiprocessing
import os
import pickle
import sqlite3
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from relive import (
    ArgumentError,
    CapacityError,
    EpisodeStore,
    F,
    FormatError,
    ReadOnlyError,
    ReliveError,
    StorageError,
)
from tests.episodes.cluster import PASSWORD

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")


def execute(url, sql):
    """Run SQL behind the store's back."""
    if url.startswith("postgresql"):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(url, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def in_processes(*jobs):
    """Start all the jobs at the same moment, each in a forked process, and return their results."""
    barrier = fork.Barrier(len(jobs))

    def run(job, pipe):
        barrier.wait()
        try:
            pipe.send((job(), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))

    pipes = [fork.Pipe(duplex=False) for _ in jobs]
    processes = [fork.Process(target=run, args=(j, p[1])) for j, p in zip(jobs, pipes, strict=True)]
    for process in processes:
        process.start()
    outcomes = [receiver.recv() for receiver, _ in pipes]
    for process in processes:
        process.join()
    assert [error for _, error in outcomes if error] == []
    return [result for result, _ in outcomes]


def steps_of(number):
    return [{"n": number, "text": f"{number} " * 500}] * 5


def test_an_add_that_returned_survives_kill_9_and_no_episode_is_partial(url, make_store):
    def write(start, acknowledged):
        store = EpisodeStore(url)
        for number in itertools.count(start):
            store.add(id=number, task="t", steps=steps_of(number))
            acknowledged.value = number

    promised = []
    for attempt in range(1, 7):
        start, acknowledged = attempt * 10**6, fork.RawValue("q", 0)
        process = fork.Process(target=write, args=(start, acknowledged))
        process.start()
        while not acknowledged.value and process.is_alive():
            time.sleep(0.001)
        time.sleep(0.0037 * attempt)
        process.kill()
        process.join()
        assert acknowledged.value
        promised += range(start, acknowledged.value + 1)
    store = make_store(url)
    assert set(promised) <= {episode.id for episode in store}
    assert all(episode.steps == steps_of(episode.id) for episode in store)
    assert store.check() == []


@pytest.mark.parametrize("capacity", [None, 50])
def test_eight_writers_and_two_samplers(url, make_store, capacity):
    writing = fork.Value("i", 8)

    def write(worker):
        try:
            with EpisodeStore(url, capacity=capacity) as store:
                for n in range(40):
                    store.add(id=f"{worker}-{n}", task=n, steps=steps_of(n))
                    store.append("shared", {"step": n, "time": worker})
        finally:
            with writing.get_lock():
                writing.value -= 1

    def draw(groups):
        store, drawn, unused = EpisodeStore(url), [], F.uses < 1
        while True:
            was_writing = writing.value
            batch = (
                store.sample_groups(2, where=unused) if groups else [store.sample(4, where=unused)]
            )
            batch = [episode.id for members in batch for episode in members]
            drawn += batch
            assert store.count("finished") <= (capacity or 320)
            if not batch and not was_writing:
                return drawn
            time.sleep(0.002)

    writers = [lambda worker=worker: write(worker) for worker in range(8)]
    first, second = in_processes(*writers, lambda: draw(False), lambda: draw(True))[8:]
    store = make_store(url)
    assert len(set(first + second)) == len(first + second) >= (capacity or 320)
    assert store.count("finished and uses == 1") == len(store) - 1 == (capacity or 320)
    assert store.get("shared").steps == [
        {"step": n, "time": w} for n in range(40) for w in range(8)
    ]
    assert store.check() == []


def test_a_draw_checks_its_filter_and_raises_uses_in_one_transaction():
    store, statements = EpisodeStore(), []
    store.add(task="t")
    store._database.attempt(lambda link: link.set_trace_callback(statements.append))
    assert store.sample(1, where=F.uses < 1)[0].uses == 1
    verbs = [statement.split()[0] for statement in statements]
    assert [verb for verb in verbs if verb not in ("SELECT", "WITH")] == [
        "BEGIN",
        "UPDATE",
        "UPDATE",
        "COMMIT",
    ]


@pytest.mark.parametrize("in_memory", [False, True])
def test_threads_share_a_handle(store, in_memory):
    store = EpisodeStore() if in_memory else store

    def work(number):
        store.add(id=number, task="t", steps=steps_of(number))
        return [episode.id for episode in store.sample(1, where=F.uses < 1)]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(itertools.chain(*pool.map(work, range(100)))) == list(range(100))


def test_forked_children_use_their_parents_handle_with_draws_of_their_own(url, make_store):
    store = make_store(url)
    store.add_many({"id": n, "task": "t"} for n in range(100))

    def work():
        store.add(task="child")
        return [episode.id for episode in store.sample(10, where=F.task == "t")]

    first, second = in_processes(work, work)
    store.add(task="parent")
    assert first != second
    assert len(make_store(url)) == 103


def test_a_child_keeps_writing_after_its_parent_closes(url, make_store):
    store, started, closed = make_store(url), fork.Event(), fork.Event()
    store.add(task="parent")

    def work():
        store.add(task="before")
        started.set()
        closed.wait()
        store.add(task="after")

    process = fork.Process(target=work)
    process.start()
    assert started.wait(60)
    store.close()
    closed.set()
    process.join()
    assert [episode.task for episode in make_store(url)] == ["parent", "before", "after"]


@pytest.mark.parametrize("job", ["drop a handle", "open one in a weight", "read one in a weight"])
def test_a_fork_is_safe_whatever_another_thread_does(tmp_path, job):
    first, second = EpisodeStore(tmp_path / "a.db"), EpisodeStore(tmp_path / "b.db")
    for store in (first, second):
        store.add(task="t")
    done = threading.Event()

    def draw(store, meanwhile):
        store.sample(1, weight=lambda _: (time.sleep(0.002), meanwhile(), 1)[-1])

    def work():
        while not done.wait(0.001):
            if job == "drop a handle":
                EpisodeStore(first.path).add(task="t")
            elif job == "open one in a weight":
                draw(first, EpisodeStore)
            else:
                draw(first, second.count)
                draw(second, first.count)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    for _ in range(15):
        in_processes(lambda: first.add(task="child"))
    done.set()
    thread.join()
    assert (first.count(F.task == "child"), first.check()) == (15, [])


def test_a_pickled_handle_opens_the_same_database(store):
    with pickle.loads(pickle.dumps(store)) as copy:
        copy.add(task="t")
    assert len(store) == 1
    with pytest.raises(ArgumentError, match="in memory"):
        pickle.dumps(EpisodeStore())


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_writes_go_on_through_a_restart_of_postgresql(cluster, mode):
    url = cluster.new_url()
    with EpisodeStore(url) as store, EpisodeStore(url) as idle, ThreadPoolExecutor() as pool:
        added = [store.add(task="t")]
        restart = pool.submit(lambda: (cluster.stop(mode), cluster.start()))
        while not restart.done():
            added.append(store.add(task="t", steps=steps_of(0)))
        restart.result()
        assert ([episode.id for episode in idle], idle.check()) == (added, [])


def test_a_full_disk_loses_nothing(tmp_path):
    store = EpisodeStore(tmp_path / "store.db")
    store.add(id="kept", task="t")
    store._database.attempt(lambda link: link.execute("PRAGMA max_page_count = 100").fetchall())
    with pytest.raises(CapacityError, match="is full"):
        store.add(task="t", steps=[{"text": os.urandom(10**6).hex()}], new_tag=1)
    store.add(id="later", task="t", new_tag=1)
    assert (len(store), store.tag_names(), store.check()) == (2, ["new_tag"], [])


@pytest.mark.parametrize(("durable", "level"), [(False, 1), (True, 2)])
def test_durable_syncs_every_commit(tmp_path, durable, level):
    database = EpisodeStore(tmp_path / "new" / "a b?#%.db", durable=durable)._database
    assert database.attempt(lambda link: link.execute("PRAGMA synchronous").fetchall()) == [
        (level,)
    ]
    assert (tmp_path / "new" / "a b?#%.db").exists()


def test_another_programs_database_is_refused_untouched(url, tmp_path):
    execute(url, "CREATE TABLE episodes (title TEXT)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FormatError, match="belongs to another program"):
        EpisodeStore(url, capacity=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    execute(url, "CREATE TABLE relive_state (the_name_was_free TEXT)")


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    path = tmp_path / "notes.txt"
    for content in ("x", "some notes\n" * 100):
        path.write_text(content)
        with pytest.raises(FormatError, match="not a SQLite database"):
            EpisodeStore(path)
        assert path.read_text() == content
    with pytest.raises(StorageError, match="no store at"):
        EpisodeStore(tmp_path / "missing.db", read_only=True)
    with pytest.raises(StorageError):
        EpisodeStore(tmp_path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("read_only", [False, True])
def test_a_missing_schema_is_named(cluster, read_only):
    with pytest.raises(StorageError, match=r"no schema 'absent' .* CREATE SCHEMA"):
        EpisodeStore(f"{cluster.url}?options=-csearch_path%3Dabsent", read_only=read_only)


def test_readers_leave_the_folder_as_it_was(tmp_path):
    path = tmp_path / "store.db"
    with EpisodeStore(path) as store:
        store.add(task="t")
    before = path.read_bytes()
    with EpisodeStore(path, read_only=True) as first, EpisodeStore(path, read_only=True) as second:
        assert (len(first.sample(1)), second.check()) == (1, [])
        with pytest.raises(ReadOnlyError):
            first._database.attempt(lambda link: link.execute("DELETE FROM relive_labels"))
        first.close()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: before}


def test_a_reader_sees_a_dead_writers_commits_and_leaves_them_in_the_log(tmp_path):
    path = tmp_path / "store.db"
    EpisodeStore(path).close()

    def write_and_die():
        store = EpisodeStore(path)
        store.add(task="t")
        os._exit(0)

    process = fork.Process(target=write_and_die)
    process.start()
    process.join()
    before = path.read_bytes()
    with EpisodeStore(path, read_only=True) as reader:
        assert len(reader) == 1
    assert path.read_bytes() == before


def test_a_newer_format_is_refused(url):
    EpisodeStore(url).close()
    execute(url, "UPDATE relive_state SET format = format + 1")
    with pytest.raises(FormatError, match="Upgrade relive"):
        EpisodeStore(url)


def test_passwords_never_show(cluster):
    server, wrong = f"127.0.0.1:{cluster.port}", "wrong-secret"
    url = cluster.new_url()
    for good in (url, url.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}"):
        with EpisodeStore(good) as store:
            assert PASSWORD not in repr(store)
    for bad in (
        f"postgresql://relive:{wrong}@{server}/postgres",
        f"postgresql://relive@{server}/postgres?password={wrong}",
        f"postgresql://relive:{wrong}@127.0.0.1:port/postgres",
        f"postgresql://relive:x@{wrong}@{server}/postgres",
        f"postgresql:/relive:{wrong}@{server}/postgres",
        f"host=127.0.0.1 port={cluster.port} password={wrong}",
        f"mysql://relive:{wrong}@{server}/postgres",
    ):
        with pytest.raises(ReliveError) as caught:
            EpisodeStore(bad)
        assert wrong not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("UPDATE relive_state SET steps = 9", "count of steps is 9"),
        ("UPDATE relive_chunks SET data = substr(data, 1, 20) WHERE start = 0", "'a': its data is"),
        ("DELETE FROM relive_chunks WHERE start = 0", "'a': it has 0 steps"),
        ("UPDATE relive_episodes SET appended = 1", "ids or totals"),
        ("UPDATE relive_episodes SET claims = 1", "count of claims"),
        ("UPDATE relive_labels SET key = name", "other tags"),
        ("UPDATE relive_episodes SET reward = 3", "not the sum"),
        ("UPDATE relive_groups SET size = 2", "1 groups have a wrong size"),
        ("UPDATE relive_groups SET successes = 1", "wrong count of successes"),
        ("UPDATE relive_episodes SET summary = id", "other steps"),
        ("UPDATE relive_episodes SET seq = 9", "belong to no episode"),
    ],
)
def test_check_finds_damage(url, make_store, damage, problem):
    store = make_store(url)
    store.add(id="a", task="t", steps=steps_of(1))
    execute(url, damage)
    assert problem in " ".join(store.check())


def test_check_finds_a_damaged_file(tmp_path):
    path = tmp_path / "store.db"
    with EpisodeStore(path) as store:
        store.add_many({"task": n, "steps": steps_of(n)} for n in range(300))
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 20_000)
    assert "damaged" in EpisodeStore(path, read_only=True).check()[0]
