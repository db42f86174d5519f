"""`stats`, `show` and `check`."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import relive
from relive.cli.display import public_name


def test_stats_of_an_agent_file(relive_):
    rows = relive_("stats", "trials.jsonl").rows
    assert rows[:4] == ["episodes 4", "steps 20", "tasks 2", "success rate 0.750"]
    assert rows[-6:-3] == ["k pass@k pass^k", "1 0.750 0.750", "2 1.000 0.500"]


def test_stats_by_a_key_under_a_filter(relive_):
    command = ("stats", "trials.jsonl", "--by", "task", "--where", "trial == 1")
    assert relive_(*command).rows[1:3] == ["0 1 0.000 0.000 5.000", "1 1 1.000 1.000 5.000"]
    expected = relive.read("trials.jsonl").stats("task", "trial == 1")
    assert relive_(*command, "--json").json == {str(task): row for task, row in expected.items()}


def test_stats_by_several_keys(relive_):
    command = ("stats", "trials.jsonl", "--by", "task", "--by", "trial")
    assert relive_(*command).rows[2] == "0 1 1 0.000 0.000 5.000"
    assert relive_(*command, "--json").json["1"]["0"]["success_rate"] == 1


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ("'Try 1' in steps", 2),
        ("not success and steps.any(role == 'assistant' and 'Try' in content)", 1),
        ("steps.any(role == 'user' and 'Try' in content)", 0),
        ("steps.tool_calls.function.name == 'weather'", 4),
    ],
)
def test_every_command_searches_what_happened(relive_, where, count):
    options = ("--where", where, "--json")
    assert relive_("stats", "trials.jsonl", *options).json["count"] == count
    assert len(relive_("show", "trials.jsonl", *options).json) == count
    assert relive_("export", "trials.jsonl", "out.jsonl", *options).json["written"] == count


@pytest.mark.filterwarnings("always::relive.FilterWarning")
@pytest.mark.parametrize("command", ["stats", "show"])
def test_a_misspelt_name_is_pointed_out_once(relive_, command):
    (warning,) = relive_(command, "trials.jsonl", "--where", "rewrd > 0").err.splitlines()
    assert warning.startswith("warning: ")
    assert "reward" in warning


def test_values_that_print_alike_stay_apart(relive_):
    with relive.EpisodeStore("runs.db") as store:
        store.add_many({"task": "t", "level": level} for level in (1, "1", None))
    assert relive_("stats", "runs.db", "--by", "level", "--json").json.keys() == {
        "1",
        '"1"',
        "null",
    }


def test_empty_containers_can_be_looked_at(relive_):
    relive.EpisodeStore("runs.db").close()
    relive.ReplayBuffer(4).save("run")
    for path in ("runs.db", "run"):
        assert "mean reward -" in relive_("stats", path).rows
        assert relive_("show", path).rows == ["No episodes."]
        assert relive_("check", path).status == 0


def test_an_episode_is_listed_then_shown_by_the_start_of_its_id(relive_):
    (row,) = relive_("show", "trials.jsonl", "--where", "reward == 0", "--json").json
    rows = relive_("show", "trials.jsonl", row["id"][:6]).rows
    assert f"id {row['id']}" in rows
    assert rows[-7:] == [
        '-> weather({"city": "Z\\u00fcrich"})',
        *("", "[3] tool", "12 mm"),
        *("", "[4] assistant", "Try 1."),
    ]


def test_an_episode_of_any_values_is_shown(relive_):
    step = {"content": "x" * 2000, "seen": np.float32([1, np.nan]), "tool_calls": 3, 4: None}
    with relive.EpisodeStore("runs.db") as store:
        store.add(id=17, task="t", steps=[step, {"logprobs": [[1], [2, 3]]}], created=1e30)
        store.add_many({"id": name, "task": "t"} for name in ("long-a", "long-b"))
    assert "(2,000 characters)" in relive_("show", "runs.db", 17).out
    assert "x" * 2000 in relive_("show", "runs.db", 17, "--full").out
    assert relive_("show", "runs.db", 17, "--json").json["steps"][0]["seen"] == [1, None]
    assert "long-a, long-b" in relive_("show", "runs.db", "long").err


def test_text_cannot_drive_the_terminal(relive_):
    text = "[red]a\x1b[2J\rb\ud83d"
    with relive.EpisodeStore("runs.db") as store:
        store.add(id="e", task=text, steps=[{"role": text, "content": text}])
    for command in (
        ["show", "runs.db"],
        ["show", "runs.db", "e"],
        ["stats", "runs.db", "--by=task"],
    ):
        out = relive_(*command).out
        assert "[red]a\\x1b[2J\\rb\\ud83d" in out
        assert "\x1b" not in out


def test_a_step_is_shown_with_its_place_in_its_episode(relive_):
    buffer = relive.ReplayBuffer(9)
    buffer.extend(obs={"goal": [[1, 2], [3, 4]]}, reward=[1, 2], terminated=[False, True])
    buffer.save("run")
    step = relive_("show", "run", 1, "--json").json
    assert (step["episode"], step["index"], step["last"]) == (0, 1, True)
    assert step["fields"] == {"obs.goal": [3, 4], "reward": 2, "terminated": True}
    assert "obs.goal [3, 4]" in relive_("show", "run", 1).rows
    assert relive_("show", "run", "--json").json == [{"first_id": 0, "length": 2, "return": 3}]


@pytest.mark.parametrize("source", ["steps.csv", "trials.jsonl"])
def test_check_finds_damage(relive_, source):
    relive_("import", source, "run")
    path = next(Path("run").glob("chunks-*")) if Path("run").is_dir() else Path("run")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(byte ^ 1 for byte in data[len(data) // 2 :]))
    result = relive_("check", "run")
    assert result.status == 1
    assert "damaged" in result.out
    assert '"ok": false' in relive_("check", "run", "--json").out


def test_a_url_is_printed_without_its_password():
    assert public_name("postgresql://me:p@ss?@host/db?password=x") == "postgresql://me:***@host/db"


def test_a_run_of_pixels_is_found_beside_its_weights_and_shown_briefly(relive_):
    buffer = relive.ReplayBuffer(9)
    buffer.extend(obs=np.arange(128, dtype=np.uint8).reshape(2, 8, 8))
    buffer.save("run/replay")
    with zipfile.ZipFile("run/weights.pt", "w") as weights:
        weights.writestr("data.pkl", "")
    assert f"{Path('run/replay')} is a buffer" in relive_("stats", "run").err
    assert "2 steps, but no episode" in relive_("show", "run/replay").err
    assert "obs uint8[8, 8], from 64 to 127" in relive_("show", "run/replay", 1).rows
    assert "100" in relive_("show", "run/replay", 1, "--full").out
