"""Reading TRL's preference sets, paired and unpaired."""

from collections.abc import Iterator
from typing import Any

from relive.formats.agents.messages import steps_or_text
from relive.formats.conversations.assembly import (
    Json,
    assemble,
    flag_of,
    lists,
    objects_at,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step
from relive.formats.report import Report


def matches(record: Json) -> bool:
    unpaired = "completion" in record and "messages" not in record
    names = ("prompt", "completion") if unpaired else ("chosen", "rejected")
    return all(isinstance(record.get(name), str) or lists(record, name, "role") for name in names)


def read(record: Json, report: Report) -> Iterator[Json]:
    """A completion with its label, or a chosen and a rejected one as a success and a failure."""
    prompt = [] if record.get("prompt") is None else steps_or_text(record, "prompt", "user")
    rest = without(record, "prompt", "completion", "chosen", "rejected", "tools")
    tools = tool_schemas(objects_at(record, "tools", required=False))
    sides: dict[str, Any] = {"chosen": True, "rejected": False}
    if "completion" in record and "chosen" not in record:
        sides = {"completion": flag_of(rest.get("label"))}
        rest = rest if sides["completion"] is None else without(rest, "label")
    for name, success in sides.items():
        steps = steps_or_text(record, name, "assistant")
        if not _quotes(steps, record.get("prompt")):
            steps = prompt + steps
        yield assemble(steps, rest, report, success=success, tools=tools)


def _quotes(steps: list[Step], prompt: Any) -> bool:
    """Whether a conversation holds the prompt already, as in sets that give it both ways."""
    return any(step["role"] == "user" and step.get("content") == prompt for step in steps[:2])
