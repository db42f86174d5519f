"""ShareGPT: `conversations` of `from` and `value`."""

from collections.abc import Iterator

from relive.errors import FormatError
from relive.formats.agents.messages import system_steps
from relive.formats.conversations.assembly import (
    Json,
    assemble,
    lists,
    objects_at,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step, parsed, tool_call
from relive.formats.report import Report


def matches(record: Json) -> bool:
    return lists(record, "conversations", "from", "role")


def read(record: Json, report: Report) -> Iterator[Json]:
    turns = objects_at(record, "conversations")
    steps = system_steps(record.get("system")) + [_step(*turn) for turn in enumerate(turns)]
    tools = tool_schemas(objects_at(record, "tools", required=False))
    yield assemble(steps, without(record, "conversations", "system", "tools"), report, tools=tools)


def _step(index: int, turn: Json) -> Step:
    speaker = turn.get("from") or turn.get("role")
    if not isinstance(speaker, str) or turn.keys().isdisjoint(("value", "content", "tool_calls")):
        raise FormatError(f"conversations[{index}] needs a 'from', as text, and a 'value'")
    is_call = speaker.strip().lower() == "function_call"
    content = turn.get("value", turn.get("content"))
    step = {"role": "assistant" if is_call else speaker, "content": content}
    step |= without(turn, "from", "value", "role", "content")
    if is_call:
        calls = parsed(parsed(content, dict), list)
        calls = calls if isinstance(calls, list) else [calls]
        if calls and all(isinstance(call, dict) and "name" in call for call in calls):
            step["content"] = None
            step["tool_calls"] = [tool_call(call["name"], call.get("arguments")) for call in calls]
    return step
