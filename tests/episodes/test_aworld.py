"""AWorld's rows, in the shapes of its older dataclasses and of its newer Pydantic models."""

import dataclasses
from typing import Any

import pytest

PAGE = "lorem ipsum " * 500
ARRIVALS = [(10, 1.0), (2, 9.0), (0, 5.0), (2, 3.0)]  # each row's step and time


def dataclass_of(**fields):
    return dataclasses.make_dataclass("Part", list(fields))(**fields)


def model_of(**fields):
    pydantic = pytest.importorskip("pydantic")
    return pydantic.create_model("Part", **dict.fromkeys(fields, (Any, None)))(**fields)


def row(form, part, step, time):
    agent, text = "coder" if step == 2 else "critic", f"{PAGE}mark-{step}."
    meta = part(task_id="t1", task_name="review", agent_id=agent, step=step, execute_time=time)
    messages, name = [{"role": "user", "content": text}], f"{step}@{time}"
    if form == "older":
        data = part(state=part(content=text), actions=[], reward_t=step, messages=messages)
        return part(id=name, exp_meta=meta, exp_data=data)
    state, reward = part(input=text, messages=messages), part(tool_outputs=[], score=step or None)
    return part(id=name, meta=meta, state=state, action=part(content=None), reward=reward)


@pytest.mark.parametrize("part", [dict, dataclass_of, model_of])
@pytest.mark.parametrize("form", ["older", "newer"])
def test_rows_are_appended_as_they_are_and_read_back_in_step_order(store, form, part):
    rows = [row(form, part, *arrival) for arrival in ARRIVALS]
    store.append("t1", rows[0])
    store.append("t1", rows[1:])
    store.append("t1", rows[2])  # a retry
    [episode] = store.sample(8, complete=False)
    assert episode.steps == [row(form, dict, *arrival) for arrival in sorted(ARRIVALS)]
    assert episode.reward == (14 if form == "newer" else None)
    assert store.check() == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("form", "meta", "texts"),
    [
        ("older", "exp_meta", ["exp_data.state.content", "exp_data.messages"]),
        ("newer", "meta", ["state.input", "state.messages", "exp_data.messages"]),
        ("newer", "exp_meta", ["state.messages.content"]),
    ],
)
def test_like_searches_long_text(store, form, meta, texts):
    store.append("t1", [row(form, dict, *arrival) for arrival in ARRIVALS])

    def ids(*conditions):
        tests = [dict(zip(("field", "op", "value"), each, strict=True)) for each in conditions]
        return [step["id"] for _, step in store.steps({"and_": tests})]

    for field in texts:
        assert ids((field, "like", "mark-2.")) == ["2@3.0", "2@9.0"]
        assert ids((field, "not_like", "mark-2.")) == ["0@5.0", "10@1.0"]
        assert ids((field, "like", "mark-1"), (f"{meta}.agent_id", "eq", "critic")) == ["10@1.0"]
        assert ids((field, "like", "mark-1"), (f"{meta}.agent_id", "eq", "coder")) == []
