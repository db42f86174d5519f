"""What `--force` and `--append` may destroy, and that the other commands change nothing."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import relive
from relive import formats
from relive.cli import importing

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"


@pytest.mark.parametrize("flags", [None, ("--mapped",), ()])
@pytest.mark.parametrize("name", ["relive-notes.md", "relive-exp/model.pt", "weights.relive"])
def test_force_spares_files_that_only_look_like_a_buffers(relive_, files, flags, name):
    if flags is not None:
        relive_("import", "steps.csv", "run", *flags)
    Path("run", name).parent.mkdir(parents=True, exist_ok=True)
    Path("run", name).write_text("mine")
    before = files()
    assert Path(name).parts[0] in relive_("import", "steps.csv", "run", "--mapped", "--force").err
    assert files() == before


def test_force_spares_a_file_that_comes_during_the_import(relive_, monkeypatch):
    def read_slowly(*arguments, **options):
        Path("run/model.pt").write_text("mine")
        return formats.read_with_report(*arguments, **options)

    relive_("import", "steps.csv", "run", "--mapped")
    monkeypatch.setattr(importing, "read_with_report", read_slowly)
    assert "model.pt" in relive_("import", "steps.csv", "run", "--force").err
    assert Path("run/model.pt").read_text() == "mine"


def test_force_replaces_a_minari_set_but_no_file_within_it(relive_):
    command = ("export", "steps.csv", "set-v0", "--format", "minari", "--force")
    assert [relive_(*command).status for _ in range(2)] == [0, 0]
    Path("set-v0/data/notes.md").write_text("mine")
    assert "data/notes.md" in relive_(*command).err


@pytest.mark.parametrize("source", ["steps.csv", "trials.jsonl"])
def test_force_refuses_a_mapped_folder_that_is_open(relive_, source):
    buffer = relive.ReplayBuffer(10, path="run")
    buffer.add(x=0)
    assert relive_("import", source, "run", "--force").status == 1
    buffer.add(x=1)
    assert len(relive.ReplayBuffer.open("run")) == 2


def test_force_refuses_a_store_until_it_is_closed(relive_):
    with relive.EpisodeStore("run") as store:
        store.add(task="t")
        assert "is open" in relive_("import", "steps.csv", "run", "--force").err
        store.add(task="t")
        assert relive_("stats", "run", "--json").json["count"] == 2
    assert relive_("import", "steps.csv", "run", "--force", "--json").json["total"] == 3
    assert [path.name for path in Path().glob("run*")] == ["run"]


@pytest.mark.parametrize("exists", [True, False])
def test_parallel_appends_land_or_fail(relive_, exists):
    relive_("import", "steps.csv", "run" if exists else "other")
    slow_save = (
        "import sys, time, relive.cli; save = relive.ReplayBuffer.save\n"
        "relive.ReplayBuffer.save = lambda *given: (time.sleep(1), save(*given))\n"
        "sys.exit(relive.cli.main())"
    )
    command = [sys.executable, "-c", slow_save, "import", "steps.csv", "run", "--append"]
    statuses = [process.wait() for process in [subprocess.Popen(command) for _ in range(2)]]
    assert statuses.count(0) >= 1 + exists
    assert len(relive.load("run")) == 3 * (exists + statuses.count(0))


@pytest.fixture
def interrupt_after(monkeypatch):
    def arrange(method, number=signal.SIGINT):
        call = getattr(relive.ReplayBuffer, method)

        def interrupted(buffer, *arguments, **options):
            result = call(buffer, *arguments, **options)
            if buffer.capacity == 4:
                signal.raise_signal(number)
            return result

        monkeypatch.setattr(relive.ReplayBuffer, method, interrupted)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arrange
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("flags", "method", "number", "status", "ids"),
    [
        (("--mapped",), "extend", signal.SIGINT, 0, [5, 6, 7, 8]),
        (("--mapped",), "extend", signal.SIGTERM, 0, [5, 6, 7, 8]),
        ((), "extend", signal.SIGINT, 130, [0, 1, 2]),
        ((), "save", signal.SIGINT, 0, [5, 6, 7, 8]),
    ],
)
def test_an_interrupted_append_finishes_or_leaves_what_was_there(
    relive_, interrupt_after, flags, method, number, status, ids
):
    relive_("import", "steps.csv", "run", "--capacity", 4, *flags)
    shutil.copy("steps.csv", "more.csv")
    interrupt_after(method, number)
    assert relive_("import", "steps.csv", "more.csv", "run", "--append").status == status
    assert relive.read("run").ids.tolist() == ids


def test_in_python_the_interrupt_comes_once_all_is_added(relive_, interrupt_after):
    buffer = relive.read("steps.csv", capacity=4)
    shutil.copy("steps.csv", "more.csv")
    interrupt_after("extend")
    with pytest.raises(KeyboardInterrupt):
        relive.read(["steps.csv", "more.csv"], into=buffer)
    assert buffer.ids.tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("name", ["snapshot", "mapped", "store.db"])
def test_reading_never_migrates(relive_, files, name):
    (shutil.copy if "." in name else shutil.copytree)(FORMAT_1 / name, name)
    before = files()
    for command in ("stats {}", "check {}", "show {}", "export {} out.parquet", "import {} copy"):
        result = relive_(*command.format(name).split())
        assert result.status == 0, result.err
    assert {path: content for path, content in files().items() if path in before} == before
