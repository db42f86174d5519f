"""An episode's steps as turns to read: chat messages, tool calls with their results, and the rest.

Nothing in a step is left out: what has no meaning here is shown by its key.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from relive.episodes import Episode
from relive.formats import steps_at
from relive.viewer import _text
from relive.viewer._store.images import StoredImage, leaves, with_images

FOLD_PROSE, FOLD_CODE, FOLD_LINES = 900, 500, 20
PREVIEW_CHARACTERS, PREVIEW_LINES = 280, 5
MOST_CHARACTERS = 100_000
_LONGEST_SCALAR = 40
_KINDS = ("system", "user", "assistant", "tool")
_TOKEN_KEYS = ("token_ids", "logprobs", "loss_mask")
_IDENTITY_KEYS = ("step", "time")
_IMAGE_KEYS = ("type", "media_type", "mimeType")
_LEADING_KEYS = ("observation", "action", "result")


@dataclass(frozen=True)
class Passage:
    """A value to show. A long one has a `preview`, which stands in for it until it is unfolded."""

    label: str
    value: Any
    code: bool = False

    @cached_property
    def images(self) -> list[StoredImage]:
        return [leaf for _, leaf in leaves(self.value) if isinstance(leaf, StoredImage)]

    @cached_property
    def text(self) -> str:
        """Empty where the value says no more than that it is an image."""
        is_only_images = self.images and all(
            key in _IMAGE_KEYS or isinstance(leaf, StoredImage) for key, leaf in leaves(self.value)
        )
        return "" if is_only_images else _text.spelled_out(self.value)

    @property
    def preview(self) -> str | None:
        text = self.text
        if len(text) <= (FOLD_CODE if self.code else FOLD_PROSE) and text.count("\n") < FOLD_LINES:
            return None
        return "\n".join(text.lstrip()[:PREVIEW_CHARACTERS].splitlines()[:PREVIEW_LINES]).rstrip()

    def parts(self, marks: re.Pattern[str] | None) -> tuple[str, str]:
        """As much of the text as a page shows, and a line around the first match after that."""
        rest = self.text[MOST_CHARACTERS:]
        later = _text.excerpt(rest, marks) if marks and marks.search(rest) else ""
        return self.text[:MOST_CHARACTERS], later


@dataclass
class Call:
    """`path` is what a filter calls the place of its `name`, if it has one."""

    name: str
    path: str | None
    arguments: Passage
    id: Any
    rest: list[Passage]
    result: "Turn | None" = None


@dataclass
class Turn:
    """`scalars` are short values, and `extras` are what a reader seldom wants, all folded.

    `key` stays the same while other steps arrive, before this one or after it.
    """

    step: int
    key: str
    role: str
    reward: Any = None
    failed: bool = False
    passages: list[Passage] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    scalars: dict[str, str] = field(default_factory=dict)
    extras: list[Passage] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """One of a fixed few, for the style sheet."""
        role = "system" if self.role == "developer" else self.role
        return role if role in _KINDS else "other"

    def texts(self) -> Iterator[str]:
        """All that it shows, but for the results of its calls."""
        yield from (passage.text for passage in self.passages)
        for call in self.calls:
            yield from (call.name, *(passage.text for passage in (call.arguments, *call.rest)))
        yield from self.scalars.values()
        yield from (passage.text for passage in self.extras)


def passage(label: str, value: Any) -> Passage:
    return Passage(str(label), value, code=not isinstance(value, str))


def of(episode: Episode) -> list[Turn]:
    """The turns of an episode, with its images."""
    steps = enumerate(episode.steps)
    return turns_of([with_images(step, episode, "steps", at) for at, step in steps], episode.id)


def turns_of(steps: Sequence[Mapping[str, Any]], episode_id: Any = None) -> list[Turn]:
    # Appended steps are sorted by these keys, and then keep their order of arrival.
    identities = (step.get("id", [step.get(key) for key in _IDENTITY_KEYS]) for step in steps)
    transcript = _Transcript()
    for index, key in enumerate(_text.element_ids(identities, episode_id)):
        transcript.add(index, key, _present(steps[index]))
    return transcript.turns


def with_results(turns: Iterable[Turn]) -> Iterator[Turn]:
    for turn in turns:
        yield turn
        yield from with_results(call.result for call in turn.calls if call.result)


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


class _Transcript:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._index = 0  # of the step that is being added
        self._keys: Iterator[str] = iter(())  # for its turns
        self._waiting: list[list[Call]] = []
        self._histories: dict[str, list[Any]] = {}

    def add(self, index: int, key: str, step: dict[str, Any]) -> None:
        self._index, self._keys = index, (f"{key}-{part}" for part in itertools.count())
        if _is_message(step):
            self._add_chat(step, "steps")
            return
        messages = step.get("messages")
        if isinstance(messages, list) and messages and all(map(_is_message, messages)):
            for message in self._unseen(_text.brief(step.get("agent")), step.pop("messages")):
                self._add_chat(message, "steps.messages")
            if not step:
                return
        turn = Turn(index, next(self._keys), "step", step.pop("reward", None))
        turn.passages = [passage(key, step.pop(key)) for key in _LEADING_KEYS if key in step]
        self._add_calls(turn, step, "steps", in_blocks=False)
        _add_rest(turn, step, turn.passages)
        self.turns.append(turn)

    def _unseen(self, agent: str, messages: list[Any]) -> list[Any]:
        """Steps often carry the whole chat so far. Only what is new is shown."""
        before, self._histories[agent] = self._histories.get(agent, []), messages
        goes_on = len(messages) > len(before) and same(messages[: len(before)], before)
        return messages[len(before) :] if goes_on else messages

    def _add_chat(self, message: dict[str, Any], path: str) -> None:
        """One message, which is several where it holds Anthropic's blocks of tool results."""
        try:
            parts = steps_at({"messages": [message]}, "messages")
        except ValueError:  # an array where a block has text
            parts = [message]
        for part in parts:
            in_blocks = part.get("tool_calls") is not message.get("tool_calls")
            self._add_message(_present(part), path, in_blocks)

    def _add_message(self, message: dict[str, Any], path: str, in_blocks: bool) -> None:
        turn = Turn(self._index, next(self._keys), message.pop("role"), message.pop("reward", None))
        if message.get("is_error") is True:
            turn.failed = message.pop("is_error")
        if "reasoning_content" in message:
            turn.passages.append(passage("reasoning", message.pop("reasoning_content")))
        turn.passages += _content(message.pop("content", ""), from_tool=turn.role == "tool")
        call = self._answered_by(message) if turn.role == "tool" else None
        if call:
            call.result = turn
        else:
            self.turns.append(turn)
        self._add_calls(turn, message, path, in_blocks)
        results = _pop_dicts(message, "tool_results")
        _add_rest(turn, message, turn.extras)
        for result in results:
            self._add_message({**result, "role": "tool"}, f"{path}.tool_results", in_blocks=False)

    def _add_calls(self, turn: Turn, step: dict[str, Any], path: str, in_blocks: bool) -> None:
        for given in _pop_dicts(step, "tool_calls"):
            key = "tool_calls.function" if isinstance(given.get("function"), dict) else "tool_calls"
            turn.calls.append(_call(given, f"{path}.{'content' if in_blocks else key}.name"))
        if turn.calls:
            self._waiting.append(list(turn.calls))

    def _answered_by(self, result: dict[str, Any]) -> Call | None:
        """The call that this answers. Ids may repeat or be absent, so the nearest turn wins."""
        given = _scalar(result.get("tool_call_id"))
        for calls in reversed(self._waiting):
            for place, call in enumerate(calls):
                if given is None or call.id in (None, given):
                    result.pop("tool_call_id", None)
                    if _scalar(result.get("name")) == call.name:
                        del result["name"]
                    return calls.pop(place)
            if given is None:
                break
        return None


def same(left: list[Any], right: list[Any]) -> bool:
    try:
        return left == right
    except ValueError:  # arrays have no single truth value, but episodes compare them whole
        return Episode("", left, reward=0) == Episode("", right, reward=0)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def _scalar(value: Any) -> str | int | None:
    return value if isinstance(value, str | int) else None


def _pop_dicts(message: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = message.get(key)
    fits = isinstance(items, list) and all(isinstance(item, dict) for item in items)
    return list(message.pop(key)) if fits else []


def _content(content: Any, *, from_tool: bool) -> list[Passage]:
    passages = []
    for part in content if isinstance(content, list) and not from_tool else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            kind = _scalar(part.get("type")) if isinstance(part, dict) else None
            passages.append(passage(str(kind or ""), part))
            continue
        if text:
            passages.append(Passage("", text, code=from_tool))
        if isinstance(part, dict):
            passages += _other_keys(part, "type", "text")
    return passages


def _other_keys(values: Mapping[str, Any], *shown: str) -> list[Passage]:
    return [passage(key, value) for key, value in _present(values).items() if key not in shown]


def _call(given: dict[str, Any], path: str) -> Call:
    function = given["function"] if isinstance(given.get("function"), dict) else given
    arguments = function.get("arguments", function)
    rest = [] if function is given else _other_keys(given, "id", "type", "function")
    if arguments is not function:
        rest += _other_keys(function, "id", "type", "name", "arguments")
    if isinstance(arguments, str):
        arguments = _parsed(arguments)
    name, shown = function.get("name"), Passage("", arguments, code=True)
    if isinstance(name, str):
        return Call(name, path, shown, _scalar(given.get("id")), rest)
    name = _text.brief(function.get("name", "tool call"))
    return Call(name, None, shown, _scalar(given.get("id")), rest)


def _parsed(arguments: str) -> Any:
    """The arguments as a dict, to be indented, or as they are if they are anything else."""
    try:
        value = json.loads(arguments) if arguments.count("[") + arguments.count("{") < 200 else None
    except ValueError:
        return arguments
    return value if isinstance(value, dict) else arguments


def _add_rest(turn: Turn, rest: Mapping[str, Any], passages: list[Passage]) -> None:
    for key, value in rest.items():
        if isinstance(value, int | float) or (isinstance(value, str) and _is_short(value)):
            turn.scalars[key] = _text.brief(value)
        else:
            (turn.extras if key in _TOKEN_KEYS else passages).append(passage(key, value))


def _is_short(text: str) -> bool:
    return len(text) <= _LONGEST_SCALAR and "\n" not in text
