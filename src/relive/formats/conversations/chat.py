"""Steps of any shape as the chat messages that a template, a trainer or a person reads."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import UnionType
from typing import Any

import numpy as np

from relive.formats.conversations.aworld_rows import is_row, step_of
from relive.formats.conversations.images import is_image

Message = dict[str, Any]
Step = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")

_SPEAKERS = {
    **{role: role for role in ROLES},
    "human": "user",
    **dict.fromkeys(("agent", "ai", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "ipython"), "tool"),
}
_PROMPTS = ("observation", "obs", "state", "prompt", "input")
_REPLIES = ("action", "response", "completion", "output")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")  # OpenRouter's and LiteLLM's
# OpenAI's mark, ShareGPT's, Axolotl's two, ATIF's two, SWE-agent's, slime's and torchtune's.
_NOT_FOR_TRAINING = {
    "weight": False,
    "loss": False,
    "train": False,
    "training": False,
    "is_copied_context": True,
    "llm_call_count": False,
    "is_demo": True,
    "step_loss_mask": False,
    "masked": True,
}


@dataclass
class Turn:
    """A message whose `content` is text and whose `arguments` are dicts, where they parse."""

    message: Message
    content: Any = field(compare=False)
    """What that text was made from."""
    step: Step = field(compare=False)
    is_chat: bool = field(compare=False)
    """False for an observation or an action, in which a `type` does not mark a message's part."""

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @property
    def is_trained(self) -> bool:
        marks = _NOT_FOR_TRAINING.items()
        return not any(flag_of(self.step.get(name)) is mark for name, mark in marks)


def messages_of(steps: Iterable[Step]) -> list[Message]:
    """Every message of an episode, one conversation after another."""
    return [turn.message for conversation in conversations_of(steps) for turn in conversation]


def conversations_of(steps: Iterable[Step]) -> list[list[Turn]]:
    """The conversations of an episode: usually one.

    A step is a message, or holds the `messages` so far, or an `observation` and an `action`.
    `messages` that do not continue an earlier conversation, as when another agent takes a turn,
    begin a new one.
    """
    conversations: list[list[Turn]] = []
    quoted: list[int] = []  # how much of each came from `messages`, rather than from an action
    current = -1
    for given in steps:
        step = step_of(given)[2] if is_row(given) else given
        history = _history(step)
        if history or current < 0:
            continued = (
                index
                for index, count in enumerate(quoted)
                if count < len(history) and conversations[index][:count] == history[:count]
                if count
            )
            current = next(continued, len(conversations))
            conversations[current : current + 1] = [history]
            quoted[current : current + 1] = [len(history)]
        if not history and ("messages" in step or not has_content(step)):
            conversations[current] += _value_turns(step, _PROMPTS, "user")
        if not history or history[-1].role != "assistant":
            own = (
                _message_turns(step)
                if has_content(step)
                else _value_turns(step, _REPLIES, "assistant")
            )
            conversations[current] += own
    return [conversation for conversation in conversations if conversation]


def role_of(speaker: str) -> str:
    """OpenAI's name for a speaker, in any spelling. One that it has no name for stays as it is."""
    if speaker in ROLES:
        return speaker
    return _SPEAKERS.get(unicodedata.normalize("NFKC", speaker).lower().strip(" \t.:"), speaker)


def text_of(content: Any) -> str:
    """Text as it is, the text of a list of parts, and anything else as JSON.

    The tasks of imported episodes, and so their ids, depend on what this gives for JSON's values.
    """
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(map(is_part, content)):
        return "\n".join(map(_part_text, content))
    if not isinstance(content, list) and is_image(content):
        return "[image]"
    return json.dumps(content, ensure_ascii=False, default=_jsonable)


def parsed(text: Any, kind: type | UnionType) -> Any:
    """The value of this kind that `text` spells in JSON; failing that, `text` itself."""
    if not isinstance(text, str):
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, kind) else text


def flag_of(value: Any) -> bool | None:
    """True or false however it is spelled; None for anything else."""
    if isinstance(value, str):
        value = {"true": 1, "1": 1, "false": 0, "0": 0}.get(value.strip().lower())
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else None


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return call if call_id is None else {"id": call_id, **call}


def has_content(step: Step) -> bool:
    """Whether `step` is a chat message, with a role and something said or called."""
    return isinstance(step.get("role"), str) and not step.keys().isdisjoint(
        ("content", "tool_calls", "function_call", "reasoning_content")
    )


def is_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def is_media(kind: str) -> bool:
    """Whether a part of this `type` holds something that has no text."""
    return any(word in kind for word in ("image", "audio", "video", "file", "document"))


def _jsonable(value: Any) -> Any:
    if is_image(value):
        return "[image]"
    if isinstance(value, bytes):
        return f"[{len(value):,} bytes]"
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def _part_text(part: dict[str, Any]) -> str:
    text = part.get("text", part.get("refusal"))
    if isinstance(text, str):
        return text
    return f"[{part['type']}]" if is_media(part["type"]) else text_of(part)


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _history(step: Step) -> list[Turn]:
    given = filter(has_content, _dicts(step.get("messages")))
    return [turn for item in given for turn in _message_turns(item)]


def _first(step: Step, names: Iterable[str]) -> Any:
    return next((step[name] for name in names if step.get(name) is not None), None)


def _turn(step: Step, role: str, content: Any, is_chat: bool) -> Turn:
    message = {"role": role, "content": text_of(content)}
    if role == "assistant" and (reasoning := _reasoning(step)) is not None:
        message["reasoning_content"] = text_of(reasoning)
    return Turn(message, content, step, is_chat)


def _reasoning(step: Step) -> Any:
    if (given := _first(step, _REASONING)) is not None:
        return given
    blocks = _dicts(_first(step, _REASONING_BLOCKS))
    texts = (_first(block, ("text", "thinking", "summary")) for block in blocks)
    return "\n\n".join(text for text in texts if isinstance(text, str)) or None


def _value_turns(step: Step, names: tuple[str, ...], role: str) -> list[Turn]:
    value = _first(step, names)
    if isinstance(value, dict) and has_content(value):
        return _message_turns(value)
    return [] if value is None else [_turn(step, role, value, is_chat=False)]


def _message_turns(step: Step) -> list[Turn]:
    role = role_of(step["role"])
    role = {"developer": "system", "function": "tool"}.get(role, role)
    turn = _turn(step, role, _first(step, ("content", "refusal")), is_chat=True)
    for name in ("name", "tool_call_id"):
        if step.get(name) is not None:
            turn.message[name] = text_of(step[name])
    if calls := _dicts(step.get("tool_calls")) + _dicts([step.get("function_call")]):
        turn.message["tool_calls"] = [_plain_call(call) for call in calls]
    results = [
        {"content": result.get("output"), **result, "role": "tool"}
        for result in _dicts(step.get("tool_results"))
    ]
    return [turn, *(reply for result in results for reply in _message_turns(result))]


def _plain_call(call: dict[str, Any]) -> dict[str, Any]:
    function = next(iter(_dicts([call.get("function"), call.get("custom")])), call)
    name = function.get("name", function.get("function"))
    given = _first(function, ("arguments", "args", "parameters"))
    if given is None:  # A custom tool takes free text.
        given = function.get("input")
        given = {"input": given} if isinstance(given, str) else given
    call_id = None if call.get("id") is None else text_of(call["id"])
    return tool_call(text_of(name), parsed(text_of(given), dict) or {}, call_id)
