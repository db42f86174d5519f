"""Programs written against an earlier release keep working.

Each manual-N folder has the examples of that release's manual, and its API. It never changes.
"""

import ast
import re
import shlex
from pathlib import Path

import pytest

import relive
from relive.cli import main
from tests.support import python
from tests.test_public_api import pinned_sections, section

MANUALS = sorted(Path(__file__).parent.glob("manual-*"))


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        page
        for manual in MANUALS
        for page in sorted(manual.glob("*.md"))
        if examples(page, "python")
    ],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_the_examples_of_a_page_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(page, "python")))
    python("page.py", cwd=tmp_path)


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_the_commands_run(manual, tmp_path, monkeypatch, cluster):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{t},1,1.0,{t + 1},1\n" for t in range(20))
    Path("transitions.csv").write_text("obs,action,reward,next_obs,terminated\n" + rows)
    Path("log.csv").write_text("state_0,state_1,item_id,reward\n0,0,1,1\n1,1,0,2\n2,2,1,0\n")
    relive.write(relive.read("transitions.csv"), "more.parquet")
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    with relive.EpisodeStore("runs.db") as store:
        store.add(id="3fa9c1d2", task="greet", steps=turns, reward=0.5, success=True)
        Path("jobs").mkdir()
        relive.write(store, "jobs/first.jsonl")
    viewer = relive.viewer
    monkeypatch.setattr(
        viewer, "serve", lambda *given, **rest: viewer.Viewer(*given, **rest).close()
    )
    for line in "".join(examples(manual / "command-line.md", "sh")).splitlines():
        line = line.replace("log.csv run", "log.csv other").replace("8080", "0")
        line = line.replace("postgresql://user@host/runs", cluster.new_url())
        assert main(shlex.split(line)[1:]) == 0, line


def entries(lines):
    """The parameters and the remark of each name, as `Class.member`."""
    found, owner = {}, ""
    for line in lines[1:]:
        name, parameters, remark = re.fullmatch(
            r"(?:class | +)?([.\w]+)(\(.*\))?(?:  # (.*))?", line
        ).groups("")
        owner = owner if name.startswith(".") else name
        found[owner + name if name.startswith(".") else name] = parameters, remark
    return found


def parameters_of(signature):
    """The names that can be given by position, and each name's default as text, or None."""
    text = re.sub(r"<.*?>", "...", signature or "()")
    given = ast.parse(f"def call{text}: pass").body[0].args
    positional = [parameter.arg for parameter in given.posonlyargs + given.args]
    names = positional + [parameter.arg for parameter in given.kwonlyargs]
    values = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    defaults = {
        name: value and ast.unparse(value) for name, value in zip(names, values, strict=True)
    }
    rest = {"*": given.vararg, "**": given.kwarg}
    return positional, defaults | {stars: "" for stars, taken in rest.items() if taken}


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_every_call_takes_what_it_took(manual):
    for title, lines in pinned_sections(manual / "public_api.txt").items():
        today = entries(section(title))
        for name, (signature, remark) in entries(lines).items():
            assert name in today
            assert remark in today[name][1], name
            positional, defaults = parameters_of(signature)
            positional_today, defaults_today = parameters_of(today[name][0])
            assert positional_today[: len(positional)] == positional, name
            assert {key: defaults_today.pop(key) for key in defaults} == defaults, name
            assert None not in defaults_today.values(), name
