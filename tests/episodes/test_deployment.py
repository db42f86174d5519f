"""Networks that fail, poolers, frozen workers, and disks that are busy or far away."""

import itertools
import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from relive import DataWarning, EpisodeStore, F
from relive.episodes.database import file_locks, postgresql, sqlite
from tests.episodes.cluster import Relay, find_pgbouncer, pooled
from tests.episodes.test_reliability import execute, fork, in_processes
from tests.support import missing_service

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")

# Each call, and what one run of it leaves: its result, the episodes, their steps and their uses.
CALLS = {
    "add": (lambda store: bool(store.add(task="new", steps=[{}])), (True, 4, 1, 0)),
    "append": (lambda store: store.append("open", {"n": 1}), ("open", 4, 1, 0)),
    "draw": (lambda store: len(store.sample(2, where=F.uses < 1)), (2, 3, 0, 2)),
    "claim": (lambda store: len(store.sample(2, claim="a")), (2, 3, 0, 2)),
    "remove": (lambda store: store.remove(F.id == 0), (1, 2, 0, 0)),
}


def through(port, url, cluster):
    return url.replace(f":{cluster.port}/", f":{port}/")


@pytest.fixture
def relay(cluster):
    with closing(Relay(cluster.port)) as relay:
        yield relay


@pytest.fixture
def far(cluster, relay):
    with EpisodeStore(through(relay.port, cluster.new_url(), cluster), capacity=10) as store:
        yield store


def test_common_calls_need_few_round_trips_with_eviction_on(far, relay):
    far.add_many({"task": n, "steps": [{"n": n}]} for n in range(10))
    far.append("open", {"n": 0})
    for call, most in [
        (lambda: far.add(task="t", steps=[{"n": 1}]), 2),
        (lambda: far.append("open", {"n": 1}), 4),
        (lambda: far.finish("open", reward=1), 4),
        (lambda: far.update("open", reward=2), 2),
    ]:
        before = relay.requests
        call()
        assert relay.requests - before <= most


@pytest.mark.parametrize("fault", ["lose_reply", "hold_request"])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_happens_once_wherever_its_connection_breaks(far, relay, name, fault):
    call, expected = CALLS[name]
    for place in itertools.count(1):
        far.release("a")
        far.clear()
        far.add_many({"id": n, "task": "t"} for n in range(3))
        for event in (relay.resumed, relay.answered):
            event.clear()
        setattr(relay, fault, broken := relay.requests + place)
        with ThreadPoolExecutor() as pool:
            running = pool.submit(call, far)
            # A request that is held under the lock keeps the retry waiting.
            threading.Timer(0.3, relay.resumed.set).start()
            result = running.result()
        setattr(relay, fault, None)
        if relay.requests < broken:
            break
        relay.resumed.set()
        assert relay.answered.wait(30)
        episodes = list(far)
        totals = sum(it.length for it in episodes), sum(it.uses for it in episodes)
        assert (result, len(episodes), *totals) == expected
        assert far.check() == []
    assert place > 2


def test_each_new_handle_forgets_a_few_old_receipts_and_no_recent_one(cluster):
    url, held = cluster.new_url(), "SELECT count(*) FROM relive_receipts WHERE number = 7"
    EpisodeStore(url).close()
    for first, age in ((1, 25), (101, 23)):
        execute(
            url,
            "INSERT INTO relive_receipts SELECT '\\xffffffffffff'::bytea || int4send(n), 7, "
            f"{time.time() - age * 3600} FROM generate_series({first}, {first + 39}) AS n",
        )
    counts = []
    for _ in range(12):
        with EpisodeStore(url) as store:
            store.add(task="t")
        counts += execute(url, held)[0]
    assert (counts[0], counts[-1]) == (64, 40)


def test_a_backup_may_take_longer_than_the_server_lets_a_worker_be_silent(
    cluster, tmp_path, monkeypatch
):
    copies = []

    def slowly(source, target):
        assert not copies, "the server ended the first attempt"
        copies.append(target)
        time.sleep(2.5)
        sqlite3.Connection.backup(source, target)

    monkeypatch.setattr(postgresql, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(file_locks.Connection, "backup", slowly)
    with EpisodeStore(cluster.new_url()) as store:
        store.add(task="t")
        store.backup(tmp_path / "copy.db")
        with EpisodeStore(tmp_path / "copy.db") as copy:
            assert list(copy) == list(store)


def test_a_handle_works_after_ctrl_c(url):
    def interrupted():
        store, stops = EpisodeStore(url), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for stops in range(1, 61):
            try:
                signal.setitimer(signal.ITIMER_REAL, stops * 1e-4)
                for _ in range(200):
                    store.add(task="t", steps=[{"a": 1}] * 3)
            except KeyboardInterrupt:
                store.add(task="after")
        return store.count(F.task == "after"), store.check()

    ((added, problems),) = in_processes(interrupted)
    assert added > 50  # Python drops an interrupt that lands in a finalizer.
    assert problems == []


def test_a_frozen_worker_loses_the_lock(cluster, monkeypatch):
    monkeypatch.setattr(postgresql, "SILENCE_SECONDS", 1)
    url, locked = cluster.new_url(), fork.Event()

    def freeze(tx):
        locked.set()
        os.kill(os.getpid(), signal.SIGSTOP)

    with EpisodeStore(url) as store:
        worker = fork.Process(target=store._database.write, args=(freeze,))
        worker.start()
        try:
            assert locked.wait(30)
            store.add(task="t")
        finally:
            worker.kill()
            worker.join()
        assert len(store) == 1


def test_behind_pgbouncer_the_store_works_and_leaves_nothing_set(cluster):
    if find_pgbouncer() is None:
        missing_service("PgBouncer is not installed: run .ci/postgres")
    settings = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'"
    with pooled(cluster, connections=1) as port:
        plain = through(port, cluster.url, cluster)
        before = execute(plain, settings)
        urls = [through(port, cluster.new_url(), cluster) for _ in range(2)]

        def work(url):
            with EpisodeStore(url, capacity=30, durable=True) as store:
                for n in range(20):
                    store.add(task=n, steps=[{"text": "it's 100%"}])
                    assert store.sample(1, wait=5, claim=n)[0].steps == [{"text": "it's 100%"}]
                    store.release(n)

        in_processes(*(lambda url=url: work(url) for url in (urls[0], urls[0], urls[1])))
        for url, size in zip(urls, (30, 20), strict=True):
            with EpisodeStore(url) as store:
                assert (len(store), store.check()) == (size, [])
        assert execute(plain, settings) == before
        assert execute(plain, "SELECT * FROM pg_prepared_statements") == []
        assert execute(plain, "SELECT * FROM pg_locks WHERE locktype = 'advisory'") == []


@pytest.mark.parametrize(
    "setting",
    [
        "extra_float_digits%3D-5",
        "standard_conforming_strings%3Doff",
        "bytea_output%3Descape",
        "default_transaction_isolation%3Dserializable",
    ],
)
def test_values_are_exact_whatever_the_servers_settings(cluster, setting):
    odd = "a\\b'c\"%s $$ \x00 é"
    with EpisodeStore(f"{cluster.new_url()}%20-c{setting}", capacity=2) as store:
        for n in range(4):
            store.add(id=f"{odd}{n}", task=odd, reward=1 / 3, quality=5e-324, note=odd)
        store.update(f"{odd}3", reward=2 / 3)
        (episode,) = store.sample(1, where=(F.reward == 2 / 3) & (F.note == odd), claim=odd)
        assert (episode.id, episode.reward, episode.quality) == (f"{odd}3", 2 / 3, 5e-324)
        assert (store.claims(), store.check()) == ([odd], [])


def test_the_log_stays_bounded_under_readers_that_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_BYTES", 2**20)
    path, done, largest = tmp_path / "store.db", threading.Event(), 0

    def read_without_a_gap():
        links = [sqlite3.connect(path, isolation_level=None) for _ in range(2)]
        for first, second in itertools.cycle([links, links[::-1]]):
            first.executescript("BEGIN; SELECT * FROM relive_state")
            second.rollback()
            if done.wait(0.005):
                break
        for link in links:
            link.close()

    with EpisodeStore(path, capacity=5) as store, ThreadPoolExecutor() as pool:
        reading = pool.submit(read_without_a_gap)
        try:
            for _ in range(200):
                store.add(task="t", steps=[{"data": os.urandom(100_000)}])
                largest = max(largest, Path(f"{path}-wal").stat().st_size)
        finally:
            done.set()
        reading.result()
    assert largest < 5 * 2**20


def test_a_file_on_a_network_disk_gets_a_warning(tmp_path, monkeypatch):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    mounts.write_text(
        "25 1 999:1 / /home rw shared:1 - cifs //server/home rw\n"
        f"36 25 {os.major(device)}:{os.minor(device)} / /data rw - nfs4 server:/data rw\n"
    )
    monkeypatch.setattr(file_locks, "_MOUNTS", mounts)
    with pytest.warns(DataWarning, match=r"network disk \(nfs4\)") as caught:
        EpisodeStore(tmp_path / "store.db").close()
    assert caught[0].filename == __file__
