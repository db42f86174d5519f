"""A prompt with a completion, or with a chosen and a rejected one, as TRL and others have them."""

import re
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any

from relive.formats.agents import trl_completions, verifiers
from relive.formats.conversations.assembly import (
    PAIR,
    UNHASHED,
    assemble,
    has_list,
    objects_at,
    short_hash,
    tool_schemas,
    with_prompt,
    without,
)
from relive.formats.conversations.chat import Step, flag_of, messages_of, role_of
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import holds_message, steps_or_text, system_steps

_SIDES = (
    ("chosen", "rejected"),
    ("preferred_output", "non_preferred_output"),
    ("chosen_messages", "rejected_messages"),
    ("chosen_response", "rejected_response"),
)
_PROMPTS = ("conversations", "messages", "question", "query", "instruction", "input")
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")  # Anthropic's HH-RLHF


def is_pair(record: Json) -> bool:
    return any(_holds(record, *names) for names in _SIDES)


def _matches(record: Json) -> bool:
    if verifiers.FORMAT.matches(record) or trl_completions.FORMAT.matches(record):
        return False
    return is_pair(record) or ("messages" not in record and _holds(record, "prompt", "completion"))


def _holds(record: Json, *names: str) -> bool:
    return all(
        isinstance(record.get(name), str)
        or holds_message(record.get(name))
        or has_list(record, name, "role")
        for name in names
    )


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    """A completion with its label, or a chosen and a rejected one as a success and a failure."""
    rest = without(record)
    if isinstance(request := rest.get("input"), dict) and "messages" in request:  # OpenAI's
        rest = without(rest, "input") | without(request)
    tools = tool_schemas(objects_at(rest, "tools", required=False))
    names = _names_of_sides(record)
    sides = [steps_or_text(record, name, "assistant") for name in names]
    rest = without(rest, "tools", *names)
    state.corrected |= "completion" in rest
    prompt, sides = _prompt_and_sides(rest, sides, state)
    if len(sides) == 1:
        if (success := flag_of(rest.get("label"))) is not None:
            del rest["label"]
        episode = assemble(prompt + sides[0], rest, state, success=success, tools=tools)
        yield {UNHASHED: {}} | with_prompt(episode, len(prompt))  # It may equal a side of a pair.
        return
    pair = [
        assemble(prompt + steps, rest, state, success=success, tools=tools)
        for steps, success in zip(sides, (True, False), strict=True)
    ]
    shared = {PAIR: f"pair-{short_hash(ascii(_contents(pair)))}", "task": pair[0]["task"]}
    length = len(prompt) or _common_start(*sides)
    yield from (with_prompt({**episode, UNHASHED: shared}, length) for episode in pair)


def _common_start(chosen: list[Step], rejected: list[Step]) -> int:
    """How many messages two conversations share, short of their last."""
    most = max(min(len(chosen), len(rejected)) - 1, 0)
    return next((index for index in range(most) if chosen[index] != rejected[index]), most)


def _names_of_sides(record: Json) -> tuple[str, ...]:
    paired = next((names for names in _SIDES if _holds(record, *names)), None)
    return paired or (("completion",) if "completion" in record else _SIDES[0])


def _contents(pair: list[Json]) -> list[Any]:
    return [[episode["task"], messages_of(episode["steps"])] for episode in pair]


def _prompt_and_sides(
    rest: Json, sides: list[list[Step]], state: ImportState
) -> tuple[list[Step], list[list[Step]]]:
    """What comes before each side, which is moved out of `rest` or else out of the sides."""
    if "prompt" in rest:
        prompt = steps_or_text(rest, "prompt", "user")
        text = rest.pop("prompt")
        if any(_holds_prompt(steps, prompt) for steps in sides):
            state.corrected |= not any(text == step.get("content") for step in sides[0][:2])
            return [], [s if _holds_prompt(s, prompt) else prompt + s for s in sides]
    elif all(steps and role_of(steps[0]["role"]) != "assistant" for steps in sides):
        return [], sides
    else:
        state.corrected = True
        if not (prompt := _take_prompt(rest)):
            prompt, sides = _split_sides(sides, state)
    has_system = any(step["role"] == "system" for step in (prompt + sides[0])[:1])
    if isinstance(rest.get("system"), str) and rest["system"] and not has_system:
        state.corrected = True
        prompt = system_steps(rest.pop("system")) + prompt
    return prompt, sides


def _holds_prompt(steps: list[Step], prompt: list[Step]) -> bool:
    """Whether a conversation has the prompt in it already, as in sets that give it both ways."""
    said, asked = (
        [(message["role"], message["content"].strip()) for message in messages_of(part)]
        for part in (steps, prompt)
    )
    if said and said[0][0] == "assistant":  # A greeting, or else a reply to the prompt.
        said = said[:2]
    return bool(asked) and asked[-1][0] != "assistant" and all(turn in said for turn in asked)


def _take_prompt(rest: Json) -> list[Step]:
    name = next((name for name in _PROMPTS if rest.get(name) and _holds(rest, name)), None)
    if name is None:
        return []
    if name == "instruction" and all(isinstance(rest.get(n), str) for n in (name, "input")):
        rest[name] = "\n".join(filter(None, (rest[name], rest.pop("input"))))  # Alpaca's
    return _take_history(rest) + steps_or_text({name: rest.pop(name)}, name, "user")


def _take_history(rest: Json) -> list[Step]:
    """Alpaca's earlier turns, each of which is a question and its answer."""
    history = rest.get("history")
    if not (isinstance(history, list) and all(type(h) is list and len(h) == 2 for h in history)):
        return []
    return [
        {"role": role, "content": text}
        for turn in rest.pop("history", ())
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]


def _split_sides(
    sides: list[list[Step]], state: ImportState
) -> tuple[list[Step], list[list[Step]]]:
    """A prompt from within the sides, and what each goes on to say.

    Of two texts, it is their common start, up to a word's end. Where the chosen side alone is a
    conversation, as in ms-swift, the rejected reply stands for its last.
    """
    asked = [end for end, step in enumerate(sides[0], 1) if role_of(step["role"]) == "user"]
    if asked and [[role_of(step["role"]) for step in side] for side in sides[1:]] == [
        ["assistant"]
    ]:
        return sides[0][: asked[-1]], [sides[0][asked[-1] :], sides[1]]
    texts = [steps[0].get("content") if len(steps) == 1 else None for steps in sides]
    if len(texts) == 2 and isinstance(texts[0], str) and isinstance(texts[1], str):
        both = [texts[0], texts[1]]
        if all(_SPEAKER.match(text.lstrip()) for text in both):
            return [], [_transcript(text.lstrip()) for text in both]
        if start := re.match(r"(?s).*\S(?=\s)", commonprefix(both)):  # noqa: RUF071
            state.report.note(
                "Pairs without a prompt have their common start as one. If a key holds it, pass "
                'columns={"prompt": "KEY"}.'
            )
            replies = [[{"role": "assistant", "content": text[start.end() :]}] for text in both]
            return [{"role": "user", "content": start[0]}], replies
    state.report.note(
        'Some records have no prompt. If a key holds it, pass columns={"prompt": "KEY"}.'
    )
    return [], sides


def _transcript(text: str) -> list[Step]:
    _, *parts = _SPEAKER.split(text)
    return [
        {"role": role, "content": said} for role, said in zip(parts[::2], parts[1::2], strict=True)
    ]


FORMAT = EpisodeFormat(
    "trl",
    _matches,
    _read,
    {
        **dict.fromkeys(("system", "history", "prompt", *_PROMPTS, "completion"), "steps"),
        **{name: "steps and success" for names in _SIDES for name in names},
        "label": "success",
    },
    aliases=("dpo", "kto"),
)
