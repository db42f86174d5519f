"""The `results.jsonl` of verifiers, where `example_id` is the problem and `task` its source."""

from collections.abc import Iterator
from typing import Any

from relive.formats.conversations.assembly import (
    assemble,
    index_of,
    label_of,
    objects_at,
    tool_schemas,
    with_prompt,
    without,
)
from relive.formats.conversations.chat import Step, parsed, tool_call
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import steps_or_text

_TOOLS = ("tools", "tool_defs", "oai_tools")


def _matches(record: Json) -> bool:
    if not {"prompt", "reward"} <= record.keys() or record.keys() & {"messages", "chosen"}:
        return False
    if "example_id" in record:
        return "completion" in record or "error" in record
    # Its early versions count problems in `id`, or not at all.
    is_numbered = type(index_of(record.get("id"))) is int and {"task", "answer"} <= record.keys()
    return "completion" in record and (is_numbered or record.get("task") == "default")


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    state.corrected = True
    prompt = steps_or_text(record, "prompt", "user")
    failed = record.get("completion") is None
    completion = [] if failed else steps_or_text(record, "completion", "assistant")
    rest = without(record, "prompt", "completion")
    environment = rest.pop("task") if label_of(rest.get("task")) else None
    task = index_of(rest.get("example_id", rest.get("id")))
    if task is not None and environment not in (None, "default"):
        task = f"{environment}/{task}"  # Every environment counts its problems from 0.
        if "example_id" not in record:
            state.report.note(
                "As in verifiers' early logs, 'id' was taken for the problem and 'task' for its "
                'source. If \'task\' is the problem, pass columns={"task": "task"}.'
            )
    state.report.use("task", *(name for name in ("task", "example_id") if name in record))
    tools = _take_tools(rest)
    steps = [with_usual_calls(step) for step in prompt + completion]
    episode = assemble(steps, rest, state, task=task, environment=environment, tools=tools)
    yield with_prompt(episode, len(prompt))


def _take_tools(rest: Json) -> list[Json] | None:
    if isinstance(info := parsed(rest.get("info"), dict), dict):
        rest["info"] = dict(info)
    for holder in (rest, rest.get("info")):
        for name in _TOOLS:
            if isinstance(holder, dict) and isinstance(holder.get(name), list):
                return tool_schemas(objects_at({name: holder.pop(name)}, name))
    return None


def with_usual_calls(step: Step) -> Step:
    """`step` with its calls in OpenAI's form, and not flat or as JSON text."""
    step = {"content": None, **without(step)}
    if not isinstance(step.get("tool_calls"), list):
        return step
    return {**step, "tool_calls": [_usual_call(parsed(call, dict)) for call in step["tool_calls"]]}


def _usual_call(call: Any) -> Any:
    if not isinstance(call, dict) or "name" not in call:
        return call
    arguments = call.get("arguments")
    if call.get("type") == "custom":  # It takes free text.
        arguments = {"input": arguments}
    made = tool_call(call["name"], arguments, call.get("id"))
    return without(call, "name", "arguments") | made


FORMAT = EpisodeFormat(
    "verifiers",
    _matches,
    _read,
    {
        **dict.fromkeys(("prompt", "completion"), "steps"),
        "example_id": "task",
        **dict.fromkeys(("task", *_TOOLS), "tags"),
    },
)
