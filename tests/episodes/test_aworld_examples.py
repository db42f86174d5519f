"""Each line of the table on AWorld in docs/coming-from.md, however the rows reached the store."""

import json

import pytest

import relive
from relive import F

# task_id, step, agent, reward: as they arrive from workers, which is out of order.
ARRIVALS = [
    ("t1", 2, "coder", 0.5),
    ("t2", 0, "critic", 1.0),
    ("t1", 10, "critic", 1.0),
    ("t1", 0, "planner", 0.0),
    ("t3", 0, "coder", 1.0),
]


def row(form, task_id, step, agent, reward):
    meta = {"task_id": task_id, "task_name": f"fix {task_id}", "agent_id": agent, "step": step}
    id, ask, reply = f"{task_id}.{step}", f"Do part {step}.", f"The {agent} did."
    if form == "older":
        data = {"state": ask, "actions": reply, "reward_t": reward}
        return {"id": id, "exp_meta": meta, "exp_data": data}
    parts = {"state": {"input": ask}, "action": {"content": reply}, "reward": {"score": reward}}
    return {"id": id, "meta": {"session_id": "s", **meta}, **parts}


@pytest.fixture(params=["older appended", "newer appended", "older read", "newer read"])
def filled(request, store, tmp_path):
    form, way = request.param.split()
    rows = [row(form, *arrival) for arrival in ARRIVALS]
    if way == "read":
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        return relive.read(tmp_path / "rows.json", into=store)
    for (task_id, *_), each in zip(ARRIVALS, rows, strict=True):
        store.append(task_id, each, task=f"fix {task_id}")
    for task_id in ("t1", "t2", "t3"):
        store.finish(task_id)
    return store


def condition(field, op, value):
    return {"field": field, "op": op, "value": value}


BY_CODER = condition("exp_meta.agent_id", "eq", "coder")
BY_CRITIC = condition("exp_meta.agent_id", "eq", "critic")
REWARDED = condition("exp_data.reward_t", "gte", 1)


def ids(found):
    return [step["id"] for _, step in found]


@pytest.mark.filterwarnings("error")
def test_sample_task_gives_whole_tasks_in_step_order(filled):
    def tasks(where):
        drawn = filled.sample(8, where=where, complete=False)
        return {episode.task: [step["id"] for step in episode.steps] for episode in drawn}

    first = {"fix t1": ["t1.0", "t1.2", "t1.10"]}
    assert tasks(BY_CODER) == first | {"fix t3": ["t3.0"]}
    assert tasks(condition("exp_meta.task_id", "eq", "t1")) == first
    assert tasks(condition("exp_meta.task_name", "like", "t2")) == {"fix t2": ["t2.0"]}


@pytest.mark.filterwarnings("error")
def test_the_storage_calls_test_a_condition_on_one_row(filled):
    in_first = condition("exp_meta.task_id", "eq", "t1")
    nested = {"and_": [in_first, {"or_": [BY_CODER, BY_CRITIC]}]}
    assert (filled.count_steps(nested), ids(filled.steps(nested))) == (2, ["t1.2", "t1.10"])
    pages = [ids(filled.steps(in_first, limit=2, offset=(page - 1) * 2)) for page in (1, 2, 3)]
    assert pages == [["t1.0", "t1.2"], ["t1.10"], []]
    assert ids(filled.steps(condition("exp_data.state", "like", "part 10"))) == ["t1.10"]

    both = {"and_": [BY_CODER, REWARDED]}
    assert (ids(filled.steps(both)), filled.count(both)) == (["t3.0"], 2)


def test_any_holds_the_tests_of_an_episode_to_one_row(store):
    for arrival in ARRIVALS:
        store.append(arrival[0], row("older", *arrival))
    both = F.steps.any((F.exp_meta.agent_id == "coder") & (F.exp_data.reward_t >= 1))
    assert [episode.id for episode in store.sample(8, where=both, complete=False)] == ["t3"]


def test_a_training_set_takes_the_place_of_a_converter(filled, tmp_path):
    relive.write(filled, tmp_path / "set.jsonl", "sft", where="task == 'fix t1'")
    messages = json.loads((tmp_path / "set.jsonl").read_text())["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 3
    assert [message["content"] for message in messages[-2:]] == ["Do part 10.", "The critic did."]
