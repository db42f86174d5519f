"""OpenAI's chat and Anthropic's messages, which one file can mix, and other formats build on."""

from collections.abc import Iterator
from typing import Any

from relive.errors import FormatError
from relive.formats.conversations.assembly import (
    Json,
    assemble,
    lists,
    objects_at,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step, tool_call
from relive.formats.report import Report

_ANTHROPIC_BLOCKS = ("thinking", "tool_use", "tool_result")
_TEXT_PARTS = ("text", "input_text", "output_text")


def is_chat(record: Json) -> bool:
    return lists(record, "messages", "role")


def is_anthropic(record: Json) -> bool:
    return is_chat(record) and ("system" in record or any(map(_has_blocks, record["messages"])))


def read_chat(record: Json, report: Report) -> Iterator[Json]:
    steps = system_steps(record.get("system")) + steps_at(record, "messages")
    rest = without(record, "messages", "system", "tools")
    tools = tool_schemas(objects_at(record, "tools", required=False))
    replies = _take_replies(rest)
    for reply in replies:
        yield assemble(steps + _steps_of(reply), rest, report, tools=tools)
    if not replies:
        yield assemble(steps, rest, report, tools=tools)


def steps_at(record: Json, name: str) -> list[Step]:
    """The messages under `name` as steps. Only Anthropic's blocks change on the way."""
    steps = []
    for index, message in enumerate(objects_at(record, name)):
        if not isinstance(message.get("role"), str):
            raise FormatError(f"{name}[{index}] needs a 'role', as text")
        steps += _steps_of(message)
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
    if isinstance(record.get(name), str):
        return [{"role": role, "content": record[name]}]
    if not isinstance(record.get(name), list):
        raise FormatError(f"'{name}' must be text or messages, not {record.get(name)!r:.60}")
    return steps_at(record, name)


def _take_replies(rest: Json) -> list[Json]:
    """Move the replies out of a logged request: OpenAI's choices, or Anthropic's message."""
    nested = isinstance(rest.get("response"), dict)
    response = dict(rest["response"]) if nested else rest
    replies = []
    if lists(response, "choices", "message"):
        for choice in objects_at(response, "choices"):
            replies += objects_at({"choices": [choice.get("message")]}, "choices")
            replies[-1] = {**replies[-1], **without(choice, "message", "index")}
        del response["choices"]
    elif nested and response.get("role") == "assistant" and "content" in response:
        replies = [{"role": response.pop("role"), "content": response.pop("content")}]
    if nested:
        rest["response"] = response or None
    return replies


def _has_blocks(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in content
    )


def _steps_of(message: Json) -> list[Step]:
    if not _has_blocks(message):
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
