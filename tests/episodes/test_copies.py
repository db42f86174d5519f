"""Backups, copies of an open store's folder, and files whose schema is damaged."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import threading

import pytest

from relive import ArgumentError, EpisodeStore, F, FormatError, StorageError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs locks of descriptors")


def in_another_process(code, path):
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)


@linux_only
def test_a_copy_of_an_open_stores_folder_costs_it_no_commit(tmp_path):
    path = tmp_path / "run" / "store.db"
    visit = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
print(*connection.execute("SELECT count(*) FROM relive_episodes").fetchone())
connection.close()
"""
    with EpisodeStore(path) as store:
        for held in (1, 2, 3):
            store.add(task="t")
            EpisodeStore(path).close()
            shutil.copytree(path.parent, tmp_path / f"copy{held}")
            assert in_another_process(visit, path).stdout == f"{held}\n"
    assert list(path.parent.iterdir()) == [path]
    for held, found in ((3, path), (2, tmp_path / "copy2" / "store.db")):
        with EpisodeStore(found) as store:
            assert (len(store), store.check()) == (held, [])


@linux_only
def test_writers_take_turns_while_a_thread_keeps_copying_the_folder(tmp_path):
    path = tmp_path / "store.db"
    code = "import relive, sys; s = relive.EpisodeStore(sys.argv[1])\n"
    code += "for _ in range(300): s.add(task='other')"
    with EpisodeStore(path) as store, subprocess.Popen([sys.executable, "-c", code, path]) as other:

        def upload():
            while other.poll() is None:
                (tmp_path / "store.db-shm").read_bytes()

        uploader = threading.Thread(target=upload)
        uploader.start()
        added = 0
        while other.poll() is None:
            store.add(task="own")
            added += 1
        uploader.join()
        assert (other.returncode, len(store), store.check()) == (0, added + 300, [])


def test_a_backup_is_one_file_with_the_episodes_and_the_limits(make_store, tmp_path):
    store, path = make_store(capacity=3), tmp_path / "backups" / "copy.db"
    store.append("open", {"id": "a", "reward": 1 / 3})
    for last in (2, 5):
        store.add_many({"id": n, "task": "t", "level": n} for n in range(last - 2, last + 1))
        store.sample(1)
        store.backup(path)
        assert list(path.parent.iterdir()) == [path]
        with EpisodeStore(path) as copy:
            assert (list(copy), copy.check()) == (list(store), [])
            copy.add(task="t")
            assert (len(copy), copy.count(F.level == last), copy.check()) == (4, 1, [])


def test_a_backup_under_a_busy_writer_is_consistent(url, make_store, tmp_path):
    store, writer, done = make_store(url), make_store(url, capacity=100), threading.Event()

    def write():
        while not done.is_set():
            writer.add_many([{"task": "t", "steps": [{"a": 1}]}] * 2)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for _ in range(4):
            store.backup(tmp_path / "copy.db")
            with EpisodeStore(tmp_path / "copy.db", read_only=True) as copy:
                assert (len(copy) % 2, copy.check()) == (0, [])
    finally:
        done.set()
        thread.join()


def test_a_backup_replaces_nothing_but_a_closed_store(tmp_path):
    notes, foreign = tmp_path / "notes.txt", tmp_path / "foreign.db"
    notes.write_text("some notes\n" * 100)
    with contextlib.closing(sqlite3.connect(foreign)) as connection:
        connection.execute("CREATE TABLE titles (title)")
    with EpisodeStore(tmp_path / "a.db") as store, EpisodeStore(tmp_path / "b.db") as other:
        other.add(task="t")
        for path in (notes, foreign):
            before = path.read_bytes()
            with pytest.raises(FormatError):
                store.backup(path)
            assert path.read_bytes() == before
        for path in (store.path, other.path):
            with pytest.raises(StorageError, match="in use"):
                store.backup(path)
        with pytest.raises(ArgumentError, match="path of a file"):
            store.backup("sqlite:///c.db")
        assert (len(store), len(other)) == (0, 1)


@pytest.mark.parametrize("byte", [b"\xb1", b"x"])
def test_a_damaged_schema_is_a_format_error(tmp_path, byte):
    path = tmp_path / "store.db"
    with EpisodeStore(path) as store:
        store.add(task="t", steps=[{"a": 1}], level=1)
    sound, refused = path.read_bytes(), 0
    starts = [place for place in range(len(sound)) if sound.startswith(b"CREATE ", place)]
    for place in (start + offset for start in starts for offset in (-9, 3, 17, 33, 52, 90)):
        path.write_bytes(sound[:place] + byte + sound[place + 1 :])
        try:
            with EpisodeStore(path) as store:
                store.add(task="t", steps=[{"a": 1}], level=1)
                assert len(store.sample(5, where=F.level == 1)) == 2
        except FormatError:
            refused += 1
    assert refused > len(starts)
