"""One conversation a record: OpenAI's chat, Anthropic's messages, and ShareGPT."""

from collections.abc import Iterator

from relive.formats.agents import preferences
from relive.formats.conversations.assembly import (
    UNHASHED,
    assemble,
    has_list,
    objects_at,
    tool_schemas,
    with_prompt,
    without,
)
from relive.formats.conversations.chat import Step, flag_of, role_of
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import (
    has_blocks,
    holds_message,
    sharegpt_steps,
    steps_at,
    steps_of,
    steps_or_text,
    system_steps,
)

_LABELS = ("label", "kto_tag")
_USES = {
    **dict.fromkeys(("system", "messages", "conversations"), "steps"),
    **dict.fromkeys(("choices", "response", "completion"), "steps"),
    **dict.fromkeys(_LABELS, "success"),
}


def _is_openai(record: Json) -> bool:
    return has_list(record, "messages", "role") and not preferences.is_pair(record)


def _is_anthropic(record: Json) -> bool:
    return _is_openai(record) and ("system" in record or any(map(has_blocks, record["messages"])))


def _is_sharegpt(record: Json) -> bool:
    return has_list(record, "conversations", "from", "role") and not preferences.is_pair(record)


def _read_messages(record: Json, state: ImportState) -> Iterator[Json]:
    steps, rest = steps_at(record, "messages"), without(record, "messages")
    for reply in _take_logged_replies(rest) or [_take_reply(steps, rest, state)]:
        yield _episode(steps + reply, rest, state)


def _read_sharegpt(record: Json, state: ImportState) -> Iterator[Json]:
    steps, rest = sharegpt_steps(record, "conversations"), without(record, "conversations")
    yield _episode(steps + _take_reply(steps, rest, state), rest, state)


def _episode(steps: list[Step], rest: Json, state: ImportState) -> Json:
    steps = system_steps(rest.get("system")) + steps
    tools = tool_schemas(objects_at(rest, "tools", required=False))
    rest = without(rest, "system", "tools")
    # A label of 0 or 1 could be a class, so it has to say true or false.
    labels = [name for name in _LABELS if str(rest.get(name)).lower() in ("true", "false")]
    if not labels or rest.keys() & {"success", "resolved"}:
        return assemble(steps, rest, state, tools=tools)
    state.corrected = True
    episode = assemble(steps, rest, state, success=flag_of(rest.pop(labels[0])), tools=tools)
    replies = [index for index, step in enumerate(episode["steps"]) if step["role"] == "assistant"]
    # The label is of the last reply. The episode may equal a side of a pair.
    return {UNHASHED: {}} | with_prompt(episode, max(replies, default=0))


def _take_reply(steps: list[Step], rest: Json, state: ImportState) -> list[Step]:
    """Move the reply out of a record whose messages end without one."""
    for name in ("completion", "response"):
        is_reply = isinstance(rest.get(name), str) or holds_message(rest.get(name))
        if is_reply and steps and role_of(steps[-1]["role"]) != "assistant":
            state.corrected = True
            return steps_or_text({name: rest.pop(name)}, name, "assistant")
    return []


def _take_logged_replies(rest: Json) -> list[list[Step]]:
    """Move the replies out of a logged request: OpenAI's choices, or Anthropic's message."""
    nested = isinstance(rest.get("response"), dict)
    response = dict(rest["response"]) if nested else rest
    replies = []
    if has_list(response, "choices", "message"):
        for choice in objects_at(response, "choices"):
            replies += objects_at({"choices": [choice.get("message")]}, "choices")
            replies[-1] = {**replies[-1], **without(choice, "message", "index")}
        del response["choices"]
    elif nested and response.get("role") == "assistant" and "content" in response:
        replies = [{"role": response.pop("role"), "content": response.pop("content")}]
    if nested:
        rest["response"] = response or None
    return [steps_of(reply) for reply in replies]


ANTHROPIC = EpisodeFormat("anthropic", _is_anthropic, _read_messages, _USES)
OPENAI = EpisodeFormat("openai", _is_openai, _read_messages, _USES, aliases=("sft",))
SHAREGPT = EpisodeFormat("sharegpt", _is_sharegpt, _read_sharegpt, _USES)
