"""Finding sources, streaming JSON, opening containers, and leaving them alone after a failure."""

import bz2
import gzip
import json
import lzma
import shutil
import subprocess
import sys

import pytest
import zstandard

import relive
from relive import DataWarning, EpisodeStore, ReplayBuffer
from relive.formats import kind_of, read_with_report, write_with_report
from relive.formats.files import progress, records
from relive.formats.files.sources import Source
from tests.formats.support import CLEAN, DROPPED, HEADER, ROWS, lengths, read_steps, saved, steps
from tests.support import ROOT


@pytest.fixture
def log(tmp_path):
    return saved(tmp_path, HEADER, *ROWS, name="logs/1.csv")


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstandard], ids=lambda m: m.__name__)
def test_compression_is_found_from_the_content(module, log):
    content = log.read_bytes()
    log.write_bytes(module.compress(content[:50]) + module.compress(content[50:]))
    assert read_steps(log) == (CLEAN, DROPPED)


def test_a_folder_is_read_without_its_other_files(log):
    saved(log.parent, "# Logs", "Each has an action, reward and so on.", name="README.md")
    saved(log.parent, '{"seed": 1}', name="config.json")
    saved(log.parent, HEADER, *ROWS, name="more/2.csv")
    saved(log.parent, HEADER, *ROWS, name=".hidden/3.csv")
    (log.parent / "loop").symlink_to(log.parent)
    buffer, report = read_with_report(log.parent)
    assert (lengths(buffer), report.files, report.format) == ([2, 1, 2, 1], 2, "csv")
    assert report.left_out["files that hold no steps, such as README.md, config.json"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (HEADER.encode(), "holds no rows"),
        (b"\x80\x04K\x01.", "It is a pickle"),
        (bytes(range(256)), "no format that relive knows"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_of_another_kind_is_named(content, message, log):
    log.write_bytes(content)
    with pytest.raises(relive.FormatError, match=f"1.csv .*{message}"):
        relive.read(log)


def test_a_wrong_path_or_format_is_named(log):
    with pytest.raises(relive.StorageError, match="No file or folder is called"):
        relive.read(log.parent / "*.npz")
    with pytest.raises(relive.ArgumentError, match="There is no format 'xls'"):
        relive.read(log, format="xls")
    with pytest.raises(relive.FormatError, match="damaged or incomplete"):
        relive.read(log, format="npz")
    assert read_steps(log, format="coach") == (CLEAN, DROPPED)


def test_a_missing_extra_is_named(log, monkeypatch):
    relive.write(relive.read(log), log, "parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(relive.MissingExtra, match="'parquet' extra"):
        relive.read(log)


def values_and_lines(path):
    return [(record.value, record.line) for record in records.json_records(Source(path))]


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_json_records_know_their_lines(piece, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_PIECE", piece)
    path = saved(tmp_path, '{"a": 1}', "", '{"a":', " Infinity}", '{"a": "]\\"["}', '{"a": 4}')
    expected = [({"a": 1}, 1), ({"a": float("inf")}, 3), ({"a": ']"['}, 5), ({"a": 4}, 6)]
    assert values_and_lines(path) == expected
    path = saved(tmp_path, "[", '{"a": [1,', "2]},", "", '{"a": true}', "]")
    assert values_and_lines(path) == [({"a": [1, 2]}, 2), ({"a": True}, 5)]


@pytest.mark.parametrize("form", ["{{}}\n{}", "[{{}},\n{}]"], ids=["lines", "array"])
def test_records_are_read_up_to_the_limits_and_no_further(form, tmp_path, monkeypatch):
    def nested(depth):
        return form.format('{"a":' * depth + '"{{{"' + "}" * depth)

    assert len(values_and_lines(saved(tmp_path, nested(records.MAX_NESTING)))) == 2
    for depth in (records.MAX_NESTING + 1, 100_000):
        with pytest.raises(relive.FormatError, match="line 2: the record is nested deeper"):
            values_and_lines(saved(tmp_path, nested(depth)))
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    assert len(values_and_lines(saved(tmp_path, form.format(json.dumps({"a": "x" * 991}))))) == 2
    for size in (992, 100_000):
        with pytest.raises(relive.FormatError, match="line 2: the record is larger"):
            values_and_lines(saved(tmp_path, form.format(json.dumps({"a": "x" * size}))))


def test_snapshots_and_mapped_folders_are_opened_or_copied(log, tmp_path):
    mapped = relive.read(log, path=tmp_path / "live")
    mapped.save(tmp_path / "kept")
    assert relive.read(tmp_path / "live").path == mapped.path
    assert steps(relive.read(path=tmp_path / "kept")) == CLEAN
    copy = relive.read(tmp_path / "kept", capacity=50, sampler=relive.Prioritized())
    assert (steps(copy), copy.capacity, kind_of(tmp_path / "live")) == (CLEAN, 50, "steps")


@pytest.mark.parametrize("name", ["snapshot", "mapped", "store.db"])
def test_what_the_release_stored_is_read_and_exported_unchanged(name, tmp_path):
    def files():
        found = (tmp_path / "old").rglob("*")
        return {p: p.read_bytes() for p in found if p.is_file() and "store.db-" not in p.name}

    shutil.copytree(ROOT / "tests" / "compatibility" / "format-1", tmp_path / "old")
    source, before = tmp_path / "old" / name, files()
    container = relive.read(source, read_only=True)
    write_with_report(container, tmp_path / "out.parquet")
    copy, _ = read_with_report(source, transform=dict)
    assert len(copy) == len(container) > 0
    assert files() == before


def test_databases_are_opened_or_copied(tmp_path):
    with EpisodeStore(tmp_path / "a.db") as store:
        store.add(task="t", id="one")
        assert len(relive.read(tmp_path / "a.db", read_only=True)) == 1
    assert len(relive.read(f"sqlite:///{tmp_path}/a.db")) == 1
    copy = relive.read(
        tmp_path / "a.db", url=tmp_path / "b.db", transform=lambda e: {**e, "task": "u"}
    )
    assert (copy.get("one").task, kind_of(tmp_path / "b.db")) == ("u", "episodes")


def test_a_url_of_no_store_makes_none(tmp_path):
    with pytest.raises(relive.StorageError, match="no store"):
        relive.read(f"sqlite:///{tmp_path}/typo.db")
    assert list(tmp_path.iterdir()) == []


def test_data_beyond_the_capacity_is_warned_of(log):
    with pytest.warns(DataWarning, match="3 steps exceed capacity=2, so the oldest 1"):
        assert steps(relive.read(log, capacity=2))["action"] == [1, 2]


def test_an_import_neither_joins_nor_cuts_an_open_episode():
    buffer = ReplayBuffer(10)
    buffer.add(obs=0, next_obs=1)
    assert relive.read({"obs": [1], "next_obs": [2]}, into=buffer) is buffer
    buffer.add(obs=1, next_obs=5)
    assert buffer.locate(buffer.ids).episode.tolist() == [0, 1, 0]


@pytest.mark.parametrize("row", ["c,0,1,1,0.5,1", "c,0,1,1,0,oops"], ids=["cast", "cell"])
def test_a_failed_import_leaves_the_destination_as_it_was(row, log, tmp_path):
    buffer = relive.read(log, capacity=3)
    saved(log.parent, HEADER.replace("obs", "state"), row, "c,1,1,1,0,1", name="2.csv")
    with pytest.raises(relive.ReliveError, match=r"2\.csv"):
        relive.read(log.parent, into=buffer)
    assert (steps(buffer), buffer.stats()["added"]) == (CLEAN, 3)
    with pytest.raises(relive.ReliveError, match=r"2\.csv"):
        relive.read(log.parent, path=tmp_path / "new", capacity=9)
    assert not (tmp_path / "new").exists()


def test_a_failed_import_of_episodes_names_the_line_and_leaves_no_database(tmp_path):
    path = saved(
        tmp_path, '{"task": "a", "steps": []}', '{"task": "b", "steps": [], "reward": [1]}'
    )
    with pytest.raises(relive.FormatError, match="line 2: "):
        relive.read(path, url=tmp_path / "new.db")
    assert list(tmp_path.iterdir()) == [path]


def test_episodes_are_read_and_written_without_numba(tmp_path):
    saved(tmp_path, '{"task": "a", "steps": []}', name="in.jsonl")
    code = "import relive as r, sys; r.write(r.read('in.jsonl'), 'o.jsonl'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "sqlalchemy" in modules
    assert "numba" not in modules


def test_steps_do_not_go_into_a_store(log):
    with pytest.raises(relive.ArgumentError, match="go into a ReplayBuffer"):
        relive.read(log, into=EpisodeStore())


def test_options_for_a_new_container_are_refused_beside_into(log):
    with pytest.raises(relive.ArgumentError, match="capacity= is for a new container"):
        relive.read(log, into=ReplayBuffer(9), capacity=3)


def test_a_snapshot_is_added_into_a_buffer(log, tmp_path):
    buffer = relive.read(log)
    buffer.save(tmp_path / "kept")
    assert lengths(relive.read(tmp_path / "kept", into=buffer)) == [2, 1, 2, 1]


def test_a_step_with_a_task_is_still_a_step(tmp_path):
    assert (
        kind_of(saved(tmp_path, '{"task": "reach", "obs": 1, "action": 0, "reward": 1}')) == "steps"
    )


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(on_terminal, log, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    monkeypatch.setenv("TERM", "xterm")
    relive.read(log)
    printed = capsys.readouterr()
    assert ("Reading" in printed.err, printed.out) == (on_terminal, "")


def test_a_report_cannot_be_filled_in_by_those_who_get_it():
    _, report = relive.read_with_report({"obs": [1, 2], "action": [0, 1], "note": 3})
    assert type(report) is relive.Report
    assert report.to_dict()["columns"] == {"obs": ["obs"], "action": ["action"]}
    assert report.lines() == ["Left out 'note': it is a single value."]
    assert not hasattr(report, "note")
    assert str(relive.Report()) == ""
