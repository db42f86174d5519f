"""`import` and `export`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import relive
from relive import formats
from relive.cli import importing
from tests.episodes.conftest import cluster, new_url, url  # noqa: F401
from tests.formats.agents.samples import RECORDS, save


@pytest.mark.parametrize(("flags", "kind"), [((), "snapshot"), (("--mapped",), "mapped")])
def test_steps_are_imported_then_summarised(relive_, flags, kind):
    result = relive_("import", "steps.csv", "run", *flags)
    assert result.rows[:2] == ["Read 3 steps (csv). run holds 3 steps.", "Layout: csv."]
    assert formats.stored_kind("run") == kind
    summary = relive_("stats", "run", "--json").json
    assert (summary["steps"], summary["episodes"], summary["mean_return"]) == (3, 2, 4)
    assert relive_("check", "run").rows == ["run is sound: 3 steps."]


def test_episodes_are_imported_once_and_exported_equal(relive_, url):  # noqa: F811
    assert relive_("import", "trials.jsonl", url, "--json").json["added"] == 4
    again = relive_("import", "trials.jsonl", url, "--force", "--json").json
    assert (again["read"], again["added"], again["total"]) == (4, 0, 4)
    assert relive_("check", url).status == 0
    assert relive_("export", url, "out.parquet").rows == [
        "Wrote 4 episodes (parquet) to out.parquet."
    ]
    with relive.EpisodeStore(url) as store:
        assert list(relive.read("out.parquet")) == list(store)


@pytest.mark.parametrize("scheme", ["sqlite", "sqlite+pysqlite"])
def test_a_sqlite_url_is_guarded_like_its_path(relive_, scheme):
    Path("broken.jsonl").write_text(Path("trials.jsonl").read_text() + "{")
    assert relive_("import", "broken.jsonl", f"{scheme}:///runs.db").status == 1
    assert not Path("runs.db").exists()
    assert relive_("import", "trials.jsonl", f"{scheme}:///runs.db").status == 0
    assert relive_("import", "runs.db", f"{scheme}:///runs.db").status == 1


@pytest.mark.parametrize("scheme", ["sqlite", "sqlite+pysqlite"])
def test_a_sqlite_url_names_the_file_that_a_store_opens(relive_, scheme):
    assert relive_("import", "trials.jsonl", f"{scheme}:///runs.db?timeout=30").status == 1
    assert not list(Path().glob("runs.db*"))
    escaped = f"{scheme}:///my%20runs.db"
    assert relive_("import", "trials.jsonl", escaped).status == 0
    with relive.EpisodeStore(escaped) as store:
        assert len(store) == 4


def test_sources_that_a_shell_expanded_are_one_import(relive_):
    save(Path("more.jsonl"), RECORDS["verl"])
    shutil.copy("steps.csv", "more.csv")
    assert relive_("import", "trials.jsonl", "more.jsonl", "runs.db", "--json").json["total"] == 5
    assert relive_("import", "steps.csv", "more.csv", "run", "--json").json["total"] == 6


@pytest.mark.parametrize(("source", "total"), [("trials.jsonl", 5), ("steps.csv", 1)])
def test_a_destination_made_during_the_import_is_not_lost(relive_, monkeypatch, source, total):
    def after_a_rival(read):
        def reading(*arguments, **options):
            with relive.EpisodeStore("run") as store:
                store.add(id="rival", task="t")
            return read(*arguments, **options)

        return reading

    monkeypatch.setattr(importing, "read_with_report", after_a_rival(formats.read_with_report))
    assert relive_("import", source, "run").status == (source == "steps.csv")
    with relive.EpisodeStore("run") as store:
        assert (len(store), store.get("rival").task) == (total, "t")


def test_the_log_of_a_deleted_store_does_not_come_back(relive_):
    with relive.EpisodeStore("old.db") as store:
        store.add(task="t")
        shutil.copy("old.db-wal", "runs.db-wal")
    relive_("import", "trials.jsonl", "runs.db")
    assert relive_("check", "runs.db").rows == ["runs.db is sound: 4 episodes."]


def test_where_exports_part_of_a_store_and_import_copies_all_of_it(relive_):
    relive_("import", "trials.jsonl", "runs.db")
    chosen = relive_("export", "runs.db", "good.jsonl", "--where", "reward == 1", "--json")
    assert chosen.json["written"] == 3
    assert relive_("import", "runs.db", "copy.db", "--json").json["total"] == 4


def test_options_reach_the_table_reader(relive_):
    Path("log.csv").write_text("mdp,t,x1,x2,item,gain\nm,0,1,2,5,1\nm,1,3,4,6,1\nm,2,5,6,7,1\n")
    names = [f"--column={pair}" for pair in ("obs=x*", "action=item", "reward=gain", "episode=mdp")]
    assert relive_("import", "log.csv", "run", *names, "--time-limit", 2).status == 0
    last = relive.load("run").get([1])
    assert (last["next_obs"].tolist(), last["action"], last["truncated"]) == ([[5, 6]], [6], [True])


@pytest.mark.parametrize(("source", "kept"), [("steps.csv", "steps"), ("trials.jsonl", "count")])
def test_data_past_the_capacity_is_reported(relive_, source, kept):
    assert "exceed" in relive_("import", source, "run", "--capacity", 2).err
    assert relive_("stats", "run", "--json").json[kept] == 2


@pytest.mark.parametrize("flags", [(), ("--mapped", "--capacity", 9)])
def test_append_adds_steps_and_force_replaces_them(relive_, flags):
    relive_("import", "steps.csv", "run", *flags)
    assert relive_("import", "steps.csv", "run", "--append", "--json").json["total"] == 6
    assert relive_("stats", "run", "--json").json["episodes"] == 4
    assert relive_("import", "steps.csv", "run", "--force", "--json").json["total"] == 3


def test_force_replaces_a_buffer_with_a_store_and_back(relive_):
    for source, kind in [("steps.csv", "steps"), ("trials.jsonl", "episodes")] * 2:
        assert relive_("import", source, "run", "--force").status == 0
        assert relive_("stats", "run", "--json").json["kind"] == kind
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.npz"])
def test_steps_are_exported_and_replaced_only_with_force(relive_, name):
    Path(name).write_text("mine")
    assert "--force" in relive_("export", "steps.csv", name).err
    assert Path(name).read_text() == "mine"
    assert relive_("export", "steps.csv", name, "--force", "--json").json["written"] == 3
    assert relive.read(name).get([0, 1, 2])["reward"].tolist() == [1, 2, 5]


def test_a_training_set_is_exported_with_its_notes(relive_):
    result = relive_("export", "trials.jsonl", "pairs.jsonl", "--format", "dpo")
    assert result.rows == ["Wrote 1 row (dpo) to pairs.jsonl."]
    assert "no episode did better than another: 1" in result.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("import steps.csv run", "--force to replace it, or --append"),
        ("import steps.csv runs.db", "is an episode store"),
        ("import trials.jsonl run", "--force"),
        ("import trials.jsonl notes/todo", "--force"),
        ("import steps.csv notes --force", "other files in it, such as todo"),
        ("import trials.jsonl notes", "notes/episodes.db"),
        ("import steps.csv . --force", "replace the source"),
        ("import run run --force", "replace the source"),
        ("import trials.jsonl bad.jsonl --force", "relive export"),
        ("import missing.csv new", "missing.csv"),
        ("import bad.jsonl new.db", "bad.jsonl, line 2"),
        ("import bad.jsonl runs.db", "bad.jsonl, line 2"),
        ("import bad.jsonl run --force", "bad.jsonl, line 2"),
        ("import steps.csv run --force --column obs=nothing", "nothing"),
        ("import steps.csv new --mapped --column obs=nothing", "nothing"),
        ("import steps.csv new --format xml", "xml"),
        ("export steps.csv new.csv --where x", "--where is for agent episodes"),
        ("export trials.jsonl new.jsonl --where reward=", "reward="),
        ("import trials.jsonl runs.db --capacity 1", "would evict"),
        ("import trials.jsonl new.db --mapped", "--mapped is for steps"),
        ("export steps.csv steps.csv --force", "replace the source"),
        ("export trials.jsonl runs.db --force", "use relive import"),
        ("export run notes --format minari --force", "other files in it"),
        ("export run out.jsonl --format sft", "sft"),
        ("export runs.db out.npz", ".jsonl or .parquet"),
        ("export missing.db out.jsonl", "missing.db"),
        ("stats missing.db", "missing.db"),
        ("stats sqlite:///missing.db", "missing.db"),
        ("stats run --by task", "--by is for agent episodes"),
        ("stats runs.db --by taks", "task"),
        ("export runs.db new.jsonl --where rewrd>0", "reward"),
        ("show runs.db nobody", "no episode 'nobody'"),
        ("show run 3", "from 0 to 2"),
        ("show run x", "no step 'x'"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(relive_, files, command, message):
    relive_("import", "steps.csv", "run")
    relive_("import", "trials.jsonl", "runs.db")
    save(Path("bad.jsonl"), RECORDS["openai"], {"messages": 3})
    save(Path("notes/todo"), "mine")
    before = files()
    result = relive_(*command.split())
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("error: ")
    assert message in result.err
    assert files() == before


def test_a_column_can_be_left_out_as_the_error_advises(relive_):
    Path("clicks.csv").write_text("episode,obs,action,reward\n1,5,0,1\n2,6,1,0\n")
    assert "is --column episode=." in relive_("import", "clicks.csv", "run").err
    result = relive_("import", "clicks.csv", "run", "--column", "episode=", "--json")
    assert result.json["total"] == 2


@pytest.mark.parametrize("command", ["import trials.jsonl runs.db", "stats trials.jsonl"])
def test_import_and_stats_show_how_a_file_was_read(relive_, command):
    layout, columns = relive_(*command.split()).rows[-2:]
    assert layout == "Layout: tau-bench."
    assert all(
        use in columns for use in ("task from task_id", "steps from traj", "tags from trial")
    )
    assert relive_(*command.split(), "--json").json["reading"]["columns"]["steps"] == ["traj"]


def test_a_note_names_the_option_that_helps(relive_):
    save(Path("log.jsonl"), {**RECORDS["openai"], "score": 0.5})
    assert "is --column reward=score." in relive_("stats", "log.jsonl").err
    result = relive_("stats", "log.jsonl", "--column", "reward=score", "--json")
    assert (result.json["mean_reward"], result.err) == (0.5, "")


def test_an_unknown_log_is_imported_or_converted_whole(relive_):
    save(Path("log.jsonl"), {"said": "Tea? Yes, please."})
    assert "is --format records" in relive_("import", "log.jsonl", "runs.db").err
    assert relive_("import", "log.jsonl", "runs.db", "--format", "records").status == 0
    assert relive_("export", "log.jsonl", "out.parquet", "--from", "records").status == 0
    assert [e.steps for e in relive.read("out.parquet")] == [
        e.steps for e in relive.read("runs.db")
    ]


def test_images_are_exported_when_asked_for(relive_):
    with relive.EpisodeStore("runs.db") as store:
        store.add(task="t", steps=[{"obs": np.zeros((8, 8, 3), np.uint8), "action": "click"}])
    assert "is --images" in relive_("export", "runs.db", "a.jsonl", "--format", "sft").err
    assert relive_("export", "runs.db", "b.jsonl", "--format", "sft", "--images").err == ""
    assert "data:image/png" in Path("b.jsonl").read_text()
