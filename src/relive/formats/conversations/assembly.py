"""What every reader does to make an episode of a record: its fields, its task and its tags."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import xxhash

from relive.errors import FormatError
from relive.formats.conversations.chat import (
    ROLES,
    Step,
    flag_of,
    has_content,
    messages_of,
    parsed,
    role_of,
)
from relive.formats.conversations.entries import ImportState, Json
from relive.formats.report import Report

UNHASHED = "unhashed"
"""Where in an episode a reader puts the fields and tags that its id does not depend on."""
PROMPT_STEPS = "prompt_steps"
"""The tag that says how many steps were the prompt, where that does not end at the first reply."""
PAIR = "preference_pair"
"""The tag that names a pair whose file has put it in a `group`, perhaps with other pairs."""

_TASK_CHARACTERS = 60


@cache
def episode_fields() -> tuple[str, ...]:
    from relive.episodes import FIELDS  # It loads SQLAlchemy, which files of steps do not need.

    return FIELDS


def assemble(
    steps: list[Step], rest: Mapping[str, Any], state: ImportState, /, **known: Any
) -> Json:
    """An episode with the `known` fields and tags, and the `rest` of its record.

    A key of `rest` that means a field, and is of that field's kind, fills it. The others become
    tags, behind `source_` where the name is taken.
    """
    episode = {name: value for name, value in known.items() if value is not None}
    left = {name: value for name, value in rest.items() if value is not None}
    for field, (names, convert) in USUAL_KEYS.items():
        for name in names:
            if field not in episode and (value := convert(left.get(name))) is not None:
                episode[field] = value
                del left[name]
    steps = [_usual_step(step, state) for step in steps]
    if "reward" not in episode and not isinstance(left.get("reward"), dict | list):
        episode["reward"] = reward_of(left.pop("reward", None), "reward", state.report)
    if "task" not in episode:
        episode["task"] = task_of(steps)
    for name, value in left.items():
        while name in episode_fields() or name in episode:
            name = f"source_{name}"
        episode[name] = value
    fields = {name: episode.pop(name, None) for name in ("reward", *USUAL_KEYS)}
    return {**fields, "tags": episode, "steps": steps}


def with_prompt(episode: Json, length: int) -> Json:
    """`episode`, marked if its prompt, of `length` steps, has replies of its own."""
    if first_reply(episode["steps"]) >= length:
        return episode
    return {**episode, UNHASHED: episode.get(UNHASHED, {}) | {PROMPT_STEPS: length}}


def _usual_step(step: Step, state: ImportState) -> Step:
    """`step` with OpenAI's name for its role, and with calls that were JSON text as objects."""
    role = role_of(step["role"])
    if role not in ROLES:
        state.report.note("Some messages have a role other than system, user, assistant or tool.")
    if not has_content(step):
        step = _with_content(step, state)
    if isinstance(calls := parsed(step.get("tool_calls"), list), list):
        calls = [parsed(call, dict) for call in calls]
        if calls != step["tool_calls"]:
            step, state.corrected = {**step, "tool_calls": calls}, True
    return step if role == step["role"] else {**step, "role": role}


def _with_content(step: Step, state: ImportState) -> Step:
    """`step` with its text under the usual name."""
    for name in ("text", "value"):
        if isinstance(step.get(name), str):
            state.corrected = True
            return {**without(step, name), "content": step[name]}
    if others := sorted(without(step, "role", "id", "name", "tool_call_id")):
        state.report.note(
            f"Some messages have no 'content', but {', '.join(map(repr, others)):.200}. If that "
            "holds what was said, move it with transform=."
        )
    return step


def whole_of(value: Any) -> int | None:
    """7 for 7, "7" and 7.0, which is how pandas writes it in a column with gaps; else None."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    exact = type(value) is int or (type(value) is float and abs(value) < 2**53 and value % 1 == 0)
    return int(value) if exact else None


def label_of(value: Any) -> str | int | None:
    """`value` as an id, a task or a group, or None if it cannot be one."""
    return value or None if isinstance(value, str) else whole_of(value)


def index_of(value: Any) -> str | int | None:
    """A label that the format defines as a number, and so is one even within quotes."""
    number = whole_of(value)
    return number if number is not None and str(number) == value else label_of(value)


def _finite(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e308 else None


USUAL_KEYS: dict[str, tuple[tuple[str, ...], Callable[[Any], Any]]] = {
    "task": (("task", "task_id", "instance_id"), label_of),
    "group": (("group", "group_id"), label_of),
    "success": (("success", "resolved"), flag_of),
    "quality": (("quality",), _finite),
    "version": (("version",), whole_of),
}


def task_of(steps: list[Step]) -> str:
    """What the user asked before the first reply; if that is long, its start and its hash."""
    messages = messages_of(steps[: first_reply(steps)])
    asked = [message for message in messages if message["role"] == "user"] or messages
    text = "\n".join(message["content"] for message in asked)
    short = " ".join(text[: 4 * _TASK_CHARACTERS].split())[:_TASK_CHARACTERS]
    if text and short == text:
        return text
    return f"{short} #{short_hash(text)}".lstrip()


def short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))[:12]


def first_reply(steps: list[Step]) -> int:
    """The index of the first reply to a user. A greeting before that is no reply."""
    asked = False
    for index, step in enumerate(steps):
        if asked and step.get("role") == "assistant":
            return index
        asked = asked or step.get("role") == "user"
    return len(steps)


def reward_of(value: Any, name: str, report: Report) -> float | None:
    """A number, also one written as text. None, empty text and NaN mean that there is none."""
    if value is None or value == "":
        return None
    try:
        reward = float(value)
    except (TypeError, ValueError, OverflowError):
        reward = math.inf
    if math.isinf(reward):
        raise FormatError(f"'{name}' must be a finite number or null, not {value!r:.60}")
    if math.isnan(reward):
        report.leave_out("rewards that are NaN")
        return None
    return reward


def without(record: Mapping[str, Any], *names: str) -> Json:
    """The other keys of `record` that have a value."""
    return {
        name: value for name, value in record.items() if name not in names and value is not None
    }


def object_at(record: Mapping[str, Any], name: str) -> Json:
    """The object under `name`, which is empty if the key is absent."""
    value = parsed(record.get(name), dict)
    if not isinstance(value, dict | None):
        raise FormatError(f"'{name}' must be an object, not {value!r:.60}")
    return value or {}


def objects_at(record: Mapping[str, Any], name: str, *, required: bool = True) -> list[Json]:
    """The list of objects under `name`, which some exporters write as JSON within text."""
    value = parsed(record.get(name), list)
    if not required and value in (None, ""):
        return []
    if name not in record:
        found = ", ".join(map(repr, list(record)[:8])) or "none"
        raise FormatError(f"the record has no '{name}' (its keys: {found:.200})")
    if not isinstance(value, list):
        raise FormatError(f"'{name}' must be a list, not {value!r:.60}")
    for index, item in enumerate(value):
        if not isinstance(item, dict):
            raise FormatError(f"{name}[{index}] must be an object, not {item!r:.60}")
    return value


def has_list(record: Mapping[str, Any], name: str, *keys: str) -> bool:
    """Whether `name` holds a list that is empty, or has an object with one of `keys`."""
    value = parsed(record.get(name), list)
    if not isinstance(value, list):
        return False
    return not value or any(isinstance(item, dict) and item.keys() & keys for item in value)


def tool_schemas(tools: Iterable[Json]) -> list[Json] | None:
    """Tools in the form that OpenAI's chat and chat templates take."""
    return [_tool_schema(tool) for tool in tools] or None


def _tool_schema(tool: Json) -> Json:
    if "function" in tool or tool.get("type") not in (None, "function", "custom"):
        return tool
    function = without(tool, "type", "input_schema")
    if tool.get("input_schema") is not None:
        function["parameters"] = tool["input_schema"]
    return {"type": "function", "function": function}


def take_tokens(holder: Json, names: tuple[str, str, str], report: Report) -> Json:
    """Move the prompt's ids, the reply's ids and its log-probabilities out of `holder`, as a turn.

    What does not line up stays in `holder`, under the file's own names.
    """
    prompt, reply, logprobs = (holder.get(name) for name in names)
    if not (isinstance(prompt, list) and isinstance(reply, list) and reply):
        return {}
    del holder[names[0]], holder[names[1]]
    turn = {"token_ids": prompt + reply, "loss_mask": [0] * len(prompt) + [1] * len(reply)}
    if isinstance(logprobs, list) and len(logprobs) == len(reply):
        turn["logprobs"] = [0.0] * len(prompt) + holder.pop(names[2])
    elif logprobs:
        holder[f"unaligned_{names[2]}"] = holder.pop(names[2])
        report.note(
            "Some turns have not one log-probability for each token of the reply. "
            f"Theirs are kept as unaligned_{names[2]}."
        )
    return turn
