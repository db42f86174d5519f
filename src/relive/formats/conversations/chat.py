"""Steps of any shape as the chat messages that a template, a trainer or a person reads."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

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


def messages_of(steps: Iterable[Step]) -> list[Message]:
    """Every message of an episode, one conversation after another."""
    return [message for conversation in conversations_of(steps) for message in conversation]


def conversations_of(steps: Iterable[Step]) -> list[list[Message]]:
    """The conversations of an episode: usually one.

    A step is a message, or holds the `messages` so far, or an `observation` and an `action`.
    `messages` that do not continue an earlier conversation, as when another agent takes a turn,
    begin a new one. In the result `content` is always text, and `arguments` a dict if it parses.
    """
    conversations: list[list[Message]] = []
    quoted: list[int] = []  # how much of each came from `messages`, rather than from an action
    current = -1
    for step in steps:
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
        if not history:
            conversations[current] += _spoken(step)
        elif history[-1]["role"] != "assistant":
            conversations[current] += _turn(step, _REPLIES, "assistant")
    return [conversation for conversation in conversations if conversation]


def role_of(speaker: str) -> str:
    """OpenAI's name for a speaker, in any spelling. One that it has no name for stays as it is."""
    if speaker in ROLES:
        return speaker
    return _SPEAKERS.get(unicodedata.normalize("NFKC", speaker).lower().strip(" \t.:"), speaker)


def text_of(content: Any) -> str:
    """Text as it is, the text of a list of parts, and anything else as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(map(_is_part, content)):
        return "\n".join(map(_part_text, content))
    return json.dumps(content, ensure_ascii=False, default=_listed)


def parsed(text: Any, kind: type) -> Any:
    """The dict or list that `text` spells in JSON; failing that, `text` itself."""
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text
    return value if isinstance(value, kind) else text


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return call if call_id is None else {"id": call_id, **call}


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def _part_text(part: dict[str, Any]) -> str:
    text = part.get("text", part.get("refusal"))
    if isinstance(text, str):
        return text
    is_media = any(word in part["type"] for word in ("image", "audio", "video", "file", "document"))
    return f"[{part['type']}]" if is_media else text_of(part)


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_message(step: Step) -> bool:
    return isinstance(step.get("role"), str) and not step.keys().isdisjoint(
        ("content", "tool_calls", "function_call", "reasoning_content")
    )


def _history(step: Step) -> list[Message]:
    given = filter(_is_message, _dicts(step.get("messages")))
    return [message for item in given for message in _spoken(item)]


def _turn(step: Step, names: tuple[str, ...], role: str) -> list[Message]:
    value = next((step[name] for name in names if step.get(name) is not None), None)
    if isinstance(value, dict) and _is_message(value):
        return _spoken(value)
    return [] if value is None else [{"role": role, "content": text_of(value)}]


def _spoken(step: Step) -> list[Message]:
    if not _is_message(step):
        return _turn(step, _PROMPTS, "user") + _turn(step, _REPLIES, "assistant")
    role = role_of(step["role"])
    role = {"developer": "system", "function": "tool"}.get(role, role)
    content = step.get("content")
    message: Message = {
        "role": role,
        "content": text_of(step.get("refusal") if content is None else content),
    }
    for name in ("reasoning_content", "name", "tool_call_id"):
        if step.get(name) is not None:
            message[name] = text_of(step[name])
    if calls := list(_calls(step)):
        message["tool_calls"] = calls
    results = [
        {"content": None, **result, "role": "tool"} for result in _dicts(step.get("tool_results"))
    ]
    return [message, *(reply for result in results for reply in _spoken(result))]


def _calls(step: Step) -> Iterator[dict[str, Any]]:
    for call in _dicts(step.get("tool_calls")) + _dicts([step.get("function_call")]):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = parsed(text_of(function.get("arguments", function.get("args"))), dict)
        call_id = None if call.get("id") is None else text_of(call["id"])
        yield tool_call(text_of(function.get("name")), arguments or {}, call_id)
