"""What the server opens, whom it answers, and what it keeps to itself."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import relive
from relive.viewer import Viewer
from relive.viewer._app import is_own_host
from relive.viewer._watcher import _without_secrets
from tests.support import ROOT, python, real_data
from tests.viewer.support import add_episode, crawl, get, graded_store, mixed_buffer


def test_only_the_viewers_own_names_are_answered(view):
    url = view(graded_store())
    assert url.startswith("http://127.0.0.1:")
    for host in ("localhost:9000", "127.0.0.1", "[::1]:8000"):
        assert get(url, "/episodes", headers={"Host": host}).status == 200
    for host in ("other.example", "localhost.example:80", "127.0.0.1.example", "192.0.2.1", "["):
        for path in ("/episodes", "/static/viewer.js", "/nothing"):
            answer = get(url, path, headers={"Host": host})
            assert answer.status in (400, 403)
            assert "task-0" not in answer.text


def test_a_server_open_to_the_network_answers_to_addresses_and_not_to_other_names():
    assert is_own_host("192.0.2.1:8000", "0.0.0.0", public=True)
    assert is_own_host("trainer.example:8000", "Trainer.example", public=True)
    assert not is_own_host("other.example:8000", "0.0.0.0", public=True)


def test_every_answer_carries_a_strict_policy(view):
    url = view(graded_store())
    for path in ("/", "/static/icon.svg", "/nothing", "/episode.json?id=e0-0"):
        headers = get(url, path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_nothing_but_the_data_is_served_and_nothing_is_written(view, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    graded_store(tmp_path / "run.db").close()
    url = view(tmp_path / "run.db")
    for path in ("/notes.txt", "/run.db", "/static/../_app.py", "/static/%2e%2e/_app.py"):
        assert get(url, path).status == 404
    for method in ("POST", "PUT", "DELETE"):
        assert get(url, "/episodes", method=method).status == 405


def test_looking_at_a_store_is_no_use_of_it(view, tmp_path):
    with graded_store(tmp_path / "run.db") as store:
        before = store.query()
        answers = crawl(view(tmp_path / "run.db"), 40)
        assert {answer.status for answer in answers.values()} == {200}
        assert {"/episode", "/episode.json", "/group"} <= {urlsplit(path).path for path in answers}
        assert store.query() == before


@pytest.mark.parametrize("name", ["mapped", "snapshot", "store.db"])
def test_data_of_the_first_release_is_shown_and_not_migrated(tmp_path, name):
    old = shutil.copytree(ROOT / "tests/compatibility/format-1", tmp_path / "old")

    def contents():  # A reader takes the folder's lock too.
        files = (file for file in old.rglob("*") if file.is_file() and file.stem != "lock")
        return {file: file.read_bytes() for file in files}

    before = contents()
    with Viewer(old / name) as viewer:
        answers = crawl(viewer.url, 14)
    assert {answer.status for answer in answers.values()} == {200}
    assert "/episode" in {urlsplit(path).path for path in answers}
    assert contents() == before


def test_a_store_that_the_first_release_is_writing_is_followed(view, tmp_path, release_env):
    path = shutil.copy(ROOT / "tests/compatibility/format-1/store.db", tmp_path)
    with relive.EpisodeStore(path, read_only=True) as handle:
        urls = view(path), view(handle)
        add = "import relive; relive.EpisodeStore('store.db').add(id='newer', task='t', quality=9)"
        python("-c", add, cwd=tmp_path, **release_env)
        assert [get(url, "/episode", id="newer").status for url in urls] == [200, 200]


def test_looking_at_a_buffer_draws_nothing(view):
    viewed, twin = mixed_buffer(seed=0), mixed_buffer(seed=0)
    assert {answer.status for answer in crawl(view(viewed), 25).values()} == {200}
    assert viewed.stats() == twin.stats()
    assert viewed.sample(32).ids.tolist() == twin.sample(32).ids.tolist()


def test_a_rate_limit_does_not_hold_up_the_pages(view):
    buffer = mixed_buffer(rate=relive.RateLimit(1, min_size=30, tolerance=5, timeout=0.01))
    assert "Steps 10" in get(view(buffer)).text


@pytest.mark.parametrize("kind", ["mapped", "database"])
def test_the_pages_answer_while_a_writer_turns_the_data_over(view, tmp_path, kind):
    if kind == "mapped":
        buffer = relive.ReplayBuffer(500, sampler=relive.Prioritized(), path=tmp_path / "run")
        write, paths = lambda: add_episode(buffer, [1.0] * 7, "terminated"), ["/", "/episodes"]
    else:
        store = relive.EpisodeStore(tmp_path / "run", capacity=20)
        write, paths = lambda: store.add(task="t", reward=1.0), ["/", "/episodes", "/groups"]
    write()
    url, writes = view(tmp_path / "run"), 0
    with ThreadPoolExecutor(2) as pool:
        answers = [pool.submit(get, url, path) for path in paths * 3]
        while writes < 200 or not all(answer.done() for answer in answers):
            write()
            writes += 1
    assert {answer.result().status for answer in answers} == {200}


def test_a_mapped_folder_is_followed_without_being_opened_again(view, tmp_path, monkeypatch):
    buffer = mixed_buffer(path=tmp_path / "live")
    url = view(tmp_path / "live")
    # Opening checks every link, and the writers wait meanwhile.
    opened = []
    monkeypatch.setattr(relive.ReplayBuffer, "open", lambda *given, **_: opened.append(given))
    add_episode(buffer, [1.0, 1.0], "terminated")
    buffer.metadata["updates"] = 77
    (tmp_path / "live" / "weights.pt").touch()
    text = get(url).text
    assert opened == []
    assert "Steps 12" in text
    assert '"updates": 77' in text


@pytest.mark.parametrize("kind", ["mapped", "database", "url"])
def test_a_run_that_starts_over_at_the_same_path_is_followed(view, tmp_path, kind):
    path = tmp_path / "run" / "data"

    def run(count):
        path.parent.mkdir()
        if kind == "mapped":
            relive.ReplayBuffer(10, path=path).extend(reward=[1.0] * count, done=[True] * count)
        else:
            with relive.EpisodeStore(path) as store:
                store.add_many([{"task": "t"}] * count)

    run(2)
    url = view(f"sqlite:///{path}" if kind == "url" else path)
    assert "Episodes 2 " in get(url).text
    shutil.rmtree(path.parent)
    assert "cannot be read now" in get(url).text
    run(3)
    assert "Episodes 3 " in get(url).text


def test_a_snapshot_is_read_again_when_it_is_saved_again(view, tmp_path):
    buffer = mixed_buffer()
    buffer.save(tmp_path / "saved")
    url = view(str(tmp_path / "saved"))
    assert "Steps 10" in get(url).text
    add_episode(buffer, [1.0, 1.0], "terminated")
    buffer.save(tmp_path / "saved")
    assert "Steps 12" in get(url).text


@pytest.mark.parametrize("name", ["chats.jsonl", "*.jsonl"])
def test_a_file_that_is_caught_half_written_keeps_its_last_content(view, tmp_path, name):
    first, second = (
        json.dumps({"messages": [{"role": "user", "content": text}]}) + "\n" for text in "ab"
    )
    file = tmp_path / "chats.jsonl"
    file.write_text(first)
    url = view(tmp_path / name)
    file.write_text(first + second[:20])
    assert "cannot be read now" in get(url).text
    assert "Episodes 1 " in get(url).text
    file.write_text(first + second)
    assert "cannot be read now" not in get(url).text
    assert "Episodes 2 " in get(url).text


def test_the_options_of_read_are_passed_on_and_what_it_leaves_out_is_shown(view, tmp_path):
    (tmp_path / "log.csv").write_text("run,x,pay\n1,0.5,2\n1,0.6,3\n2,0.1,7\n")
    url = view(tmp_path / "log.csv", columns={"episode": "run", "obs": "x", "reward": "pay"})
    assert "reward" in [row[0] for row in get(url).rows("fields")]
    assert "Left out episodes of one row: 1" in get(url).text
    assert "How the file was read Layout: csv" in get(url).text


def test_acrobots_time_outs_are_told_of_and_a_time_limit_makes_them_truncations(view):
    path = real_data("coach/acrobot_dataset.csv")
    unlimited, limited = get(view(path)), get(view(path, time_limit=500))
    assert "13 episodes count as terminated after exactly 500 steps" in unlimited.text
    assert "--time-limit 500" in unlimited.text
    assert limited.rows("endings")[1][-1] == "13"
    assert "time limit" not in limited.text


def test_a_robots_set_that_is_read_without_its_cameras_names_the_flag_for_them(view):
    assert "--no-transitions" in get(view(real_data("lerobot/g1"))).text


def test_a_store_or_a_buffer_has_no_report_of_reading(view, tmp_path):
    mixed_buffer().save(tmp_path / "saved")
    for source in (tmp_path / "saved", graded_store()):
        assert "How the file was read" not in get(view(source)).text


def test_a_postgresql_store_is_shown_without_its_password(view, cluster):
    address = cluster.new_url()
    graded_store(address).close()
    answers = crawl(view(address), 25)
    assert {answer.status for answer in answers.values()} == {200}
    assert "Episodes 120" in answers["/"].text
    assert "relive postgresql: postgres Overview" in answers["/"].text


@pytest.mark.parametrize("secret", ["me:hunter2@db", "me:hun/ter2@db", "db?password=hunter2"])
def test_the_name_of_a_database_has_no_password(secret):
    assert "ter2" not in _without_secrets(f"postgresql://{secret}/runs")


def test_a_port_in_use_is_named_with_a_remedy(view):
    port = urlsplit(view(relive.EpisodeStore())).port
    with pytest.raises(relive.ArgumentError, match=f"port {port}.*another port"):
        Viewer(relive.EpisodeStore(), port=port)


def test_closing_frees_the_port_and_leaves_the_callers_store_open(tmp_path):
    with graded_store(tmp_path / "run.db") as store:
        with Viewer(store) as viewer:
            assert get(viewer.url).status == 200
        Viewer(store, port=urlsplit(viewer.url).port).close()
        assert len(store) == 120


@pytest.mark.parametrize(
    ("source", "options"),
    [(3, {}), ("x", {"port": 70_000}), ("x", {"port": "80"}), ("x", {"host": ""})],
)
def test_bad_arguments_are_refused(source, options):
    with pytest.raises(relive.ArgumentError):
        Viewer(source, **options)


def test_a_missing_path_is_an_error_and_is_not_created(tmp_path):
    with pytest.raises(relive.ReliveError, match=r"absent\.db"):
        Viewer(tmp_path / "absent.db")
    assert list(tmp_path.iterdir()) == []


def test_the_command_prints_its_address_and_stops_at_ctrl_c(tmp_path):
    graded_store(tmp_path / "run.db").close()
    start = "import signal; signal.signal(2, signal.default_int_handler); import relive.cli as c"
    command = [sys.executable, "-c", f"{start}; c.main()", "view", "run.db", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            (url,) = [word for word in process.stdout.readline().split() if "://" in word]
            assert "Episodes 120" in get(url).text
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "")
            assert process.returncode == 0
        finally:
            process.kill()


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['flask'] = None; import relive.viewer"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtra" in result.stderr
    assert "'viewer' extra" in result.stderr
