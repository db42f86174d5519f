"""OpenAI's Responses, alone or as NeMo Gym's rollouts."""

from collections.abc import Iterator

from relive.formats.conversations.assembly import (
    assemble,
    has_list,
    index_of,
    object_at,
    objects_at,
    take_tokens,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step, text_of, tool_call
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import simplified, system_steps
from relive.formats.report import Report

_REQUEST = "responses_create_params"
_TOKENS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")
_CALLS = ("function_call", "custom_tool_call")


def _matches(record: Json) -> bool:
    response = record.get("response")
    return (
        _REQUEST in record
        or record.get("object") == "response"
        or (isinstance(response, dict) and has_list(response, "output", "type"))
    )


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    request = object_at(record, _REQUEST if _REQUEST in record else "request") or record
    response = record if record.get("object") == "response" else object_at(record, "response")
    if isinstance(request.get("input"), str):
        items = [{"role": "user", "content": request["input"]}]
    else:
        items = objects_at(request, "input", required=False)
    steps = system_steps(request.get("instructions") or response.get("instructions"))
    steps += _steps(items, state.report) + _steps(objects_at(response, "output"), state.report)
    tools = objects_at(request if request.get("tools") else response, "tools", required=False)

    read_already = ("input", "instructions", "tools", "output")
    own_keys = read_already if request is record else ()
    rest = without(record, _REQUEST, "request", "response", *own_keys)
    for name, part in (("request", request), ("response", response)):
        if part is not record:
            rest[name] = without(part, *read_already) or None
    known = {"tools": tool_schemas(tools)}
    rest.setdefault("model", response.get("model") or request.get("model"))
    yield assemble(steps, rest, state, **known, **_take_gym_fields(rest))


def _take_gym_fields(rest: Json) -> Json:
    if index_of(rest.get("_ng_task_index")) is None:
        return {}
    fields = {
        "task": index_of(rest.pop("_ng_task_index")),
        "trial": rest.pop("_ng_rollout_index", None),
    }
    if agent := object_at(rest, "agent_ref").get("name"):
        # Every environment counts its tasks from 0.
        fields |= {"agent": agent, "group": f"{agent}/{fields['task']}"}
    return fields


def _steps(items: list[Json], report: Report) -> list[Step]:
    """The items as messages: reasoning, text and calls that follow each other are one turn."""
    steps: list[Step] = []
    for item in items:
        item = without(item)
        tokens = take_tokens(item, _TOKENS, report)
        step = {**_step(item), **tokens}
        if steps and _continues(steps[-1], step):
            calls = steps[-1].get("tool_calls", []) + step.get("tool_calls", [])
            steps[-1] |= without({**step, "tool_calls": calls or None})
        else:
            steps.append(step)
    return steps


def _continues(turn: Step, step: Step) -> bool:
    if not (turn["role"] == step["role"] == "assistant") or "reasoning_content" in step:
        return False
    if "token_ids" in turn and "token_ids" in step:
        return False
    return step["content"] is None or (turn["content"] is None and "tool_calls" not in turn)


def _step(item: Json) -> Step:
    kind = str(item.get("type", "message")).strip().lower()
    if kind == "message" and isinstance(item.get("role"), str):
        rest = without(item, "type", "id")
        return {"role": item["role"], **rest, "content": simplified(item.get("content"))}
    rest = without(item, "type", "id", "status", "call_id")
    step: Step = {"role": "assistant", "content": None}
    if kind == "reasoning":
        thought = text_of(rest.pop("content" if rest.get("content") else "summary", None))
        return {**rest, **step, "reasoning_content": thought}
    if kind in _CALLS:
        arguments = rest.pop("arguments" if kind == "function_call" else "input", None)
        call = tool_call(rest.pop("name", None), arguments, item.get("call_id"))
        return {**rest, **step, "tool_calls": [call]}
    if kind.removesuffix("_output") in _CALLS:
        content = simplified(rest.pop("output", None))
        return {**rest, "role": "tool", "tool_call_id": item.get("call_id"), "content": content}
    return {"role": "tool" if kind.endswith("_output") else "assistant", "content": [item]}


FORMAT = EpisodeFormat(
    "responses",
    _matches,
    _read,
    {
        **dict.fromkeys((_REQUEST, "request", "instructions", "input"), "steps"),
        **dict.fromkeys(("response", "output"), "steps"),
        **{"_ng_task_index": "task", "_ng_rollout_index": "tags"},
    },
    aliases=("nemo-gym",),
)
