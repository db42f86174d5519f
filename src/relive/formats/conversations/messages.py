"""A record's messages as steps, whether they are OpenAI's, Anthropic's or ShareGPT's."""

from typing import Any

from relive.errors import FormatError
from relive.formats.conversations.assembly import has_list, objects_at, without
from relive.formats.conversations.chat import Step, parsed, tool_call
from relive.formats.conversations.entries import Json

_ANTHROPIC_BLOCKS = ("thinking", "tool_use", "tool_result")
_TEXT_PARTS = ("text", "input_text", "output_text")


def steps_at(record: Json, name: str) -> list[Step]:
    """The messages under `name` as steps. Only Anthropic's blocks change on the way."""
    steps = []
    for index, message in enumerate(objects_at(record, name)):
        if not isinstance(message.get("role"), str):
            raise FormatError(f"{name}[{index}] needs a 'role', as text")
        steps += steps_of(message)
    return steps


def system_steps(system: Any) -> list[Step]:
    return [{"role": "system", "content": simplified(system)}] if system else []


def simplified(content: Any) -> Any:
    """One bare text part as its text, and text parts under one name."""
    if not isinstance(content, list):
        return content
    parts = [
        {**{key: value for key, value in part.items() if value or key == "text"}, "type": "text"}
        if isinstance(part, dict) and part.get("type") in _TEXT_PARTS
        else part
        for part in content
    ]
    if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}:
        return parts[0]["text"]
    return parts or None


def steps_or_text(record: Json, name: str, role: str) -> list[Step]:
    """What is under `name` as steps: messages, one message, or the text of one from `role`."""
    value = record.get(name)
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if not isinstance(value, list | dict):
        raise FormatError(f"'{name}' must be text or messages, not {value!r:.60}")
    record = {name: [value] if isinstance(value, dict) else value}
    return (
        sharegpt_steps(record, name) if has_list(record, name, "from") else steps_at(record, name)
    )


def holds_message(value: Any) -> bool:
    """Whether `value` is a message, or a list that starts with one."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def sharegpt_steps(record: Json, name: str) -> list[Step]:
    """The turns of `from` and `value` under `name` as steps."""
    steps = []
    for index, turn in enumerate(objects_at(record, name)):
        speaker = turn.get("from") or turn.get("role")
        if not (isinstance(speaker, str) and turn.keys() & {"value", "content", "tool_calls"}):
            raise FormatError(f"{name}[{index}] needs a 'from', as text, and a 'value'")
        step = {"role": speaker, "content": turn.get("value", turn.get("content"))}
        step |= without(turn, "from", "value", "role", "content")
        steps.append(_as_calls(step) if speaker.strip().lower() == "function_call" else step)
    return steps


def _as_calls(step: Step) -> Step:
    calls = parsed(parsed(step["content"], dict), list)
    calls = calls if isinstance(calls, list) else [calls]
    if calls and all(isinstance(call, dict) and "name" in call for call in calls):
        made = [tool_call(call["name"], call.get("arguments")) for call in calls]
        step = {**step, "content": None, "tool_calls": made}
    return {**step, "role": "assistant"}


def has_blocks(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in content
    )


def steps_of(message: Json) -> list[Step]:
    if not has_blocks(message):
        return [message]
    blocks: dict[str, list[Any]] = {kind: [] for kind in (*_ANTHROPIC_BLOCKS, "other")}
    for block in message["content"]:
        kind = block.get("type") if isinstance(block, dict) else None
        blocks[kind if kind in _ANTHROPIC_BLOCKS else "other"].append(block)
    results = [
        {
            **without(block, "type", "tool_use_id"),
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": simplified(block.get("content")),
        }
        for block in blocks["tool_result"]
    ]
    step = {**message, "content": simplified(blocks["other"])}
    if thoughts := blocks["thinking"]:
        step["reasoning_content"] = "\n\n".join(str(b.get("thinking") or "") for b in thoughts)
        if signatures := [block["signature"] for block in thoughts if block.get("signature")]:
            step["signatures"] = signatures
    if calls := blocks["tool_use"]:
        step["tool_calls"] = [tool_call(b.get("name"), b.get("input"), b.get("id")) for b in calls]
    if len(results) == len(message["content"]):
        return [*results[:-1], {**without(message, "role", "content"), **results[-1]}]
    # A user's results answer the turn before; an assistant's own come after its calls.
    return [step, *results] if calls else [*results, step]
