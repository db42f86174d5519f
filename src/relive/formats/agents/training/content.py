"""Turns as the messages of a training set, with a count of all that a set cannot hold."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from relive.formats.conversations import images
from relive.formats.conversations.chat import Message, Turn, is_media, is_part, text_of
from relive.formats.report import Report

_TEXT_KEYS = ("text", "refusal", "value")
_IMAGE_KEYS = ("image", "images", "screenshot", "screenshots")
_OTHER_MEDIA_KEYS = ("audio", "audios", "video", "videos")
_THOUGHTS = ("thinking", "reasoning")
_UNTYPED_PARTS = ("text", "toolUse", "toolResult", "reasoningContent")  # Bedrock's
_CALLS = re.compile(r"(?i)(tool|function)_?(calls?|uses?|invocations)")
_NO_PLACE = "images that no message has a place for"
_TEMPLATED = re.compile(
    r"<\|(im_start|start_header_id)\|>|<start_of_turn>|\[INST\]|\A(system|user)\n.*\nassistant\n",
    re.DOTALL,
)


class _Image(NamedTuple):
    """`value` is None where a message only marks the image's place."""

    value: Any
    placeholder: str


def images_beside(holder: Mapping[str, Any]) -> list[Any]:
    """The images that a step or an episode's tags have under a key of their own."""
    found = []
    for given in (holder.get(name) for name in _IMAGE_KEYS):
        if images.is_image(given):
            found.append(given)
        elif isinstance(given, list):
            found += given
    return found


def count_other_media(holder: Mapping[str, Any], report: Report) -> None:
    for given in (holder.get(name) for name in _OTHER_MEDIA_KEYS):
        count = len(given) if isinstance(given, list) else given is not None
        report.leave_out("sounds and videos", count)


class Renderer:
    """Makes the messages of one row. With `keeps_images`, it gathers the row's `images` too.

    `given` are the images that a record had beside its messages, which only mark their places.
    """

    def __init__(self, report: Report, given: list[Any], keeps_images: bool = False) -> None:
        self._report, self._given, self._keeps_images = report, given[::-1], keeps_images
        self.images: list[bytes] = []

    def finish(self) -> None:
        self._report.leave_out(_NO_PLACE, len(self._given))

    def context(self, turns: list[Turn]) -> list[Message]:
        """Messages that a trainer reads, and does not train on."""
        return [message for turn in turns for message in self._messages(turn)]

    def targets(self, turns: list[Turn]) -> list[Message]:
        """Messages to train on. No trainer can skip a reply, so a marked one is left out."""
        kept, skipping = [], False
        for turn in turns:
            if turn.role == "assistant":
                skipping = not turn.is_trained
                self._report.leave_out("replies that are marked as not for training", skipping)
            if not (skipping and turn.role in ("assistant", "tool")):
                kept.append(turn)
        return self.context(kept)

    def _messages(self, turn: Turn) -> list[Message]:
        message = dict(turn.message)
        parts = [self._taken(part) for part in self._parts(turn, message)]
        parts += self._attached(turn)
        texts = [part for part in parts if isinstance(part, str)]
        text = message["content"] = ("" if _is_cited(turn.content) else "\n").join(texts)
        if turn.role == "user" and _TEMPLATED.search(text):
            self._report.note(
                "Some prompts have been through a chat template, as verl's have, and a trainer "
                "will apply it again. Take it off with transform= when you read them."
            )
        if turn.role == "assistant" and isinstance(thought := turn.step.get("thought"), str):
            said = (text, message.get("reasoning_content", ""))  # SWE-agent's repeats the text.
            if not any(thought.strip() in other for other in said):
                _add_reasoning(message, thought)
        if turn.role == "assistant" and turn.is_chat:
            unknown = _count_calls(turn.step) - len(message.get("tool_calls", ()))
            self._report.leave_out("tool calls in a form that relive does not know", unknown)
        if not parts and not message.keys() & {"tool_calls", "reasoning_content"}:
            return []
        if not self._keeps_images:
            return [message]
        marks = [{"type": "image"} for part in parts if part is None]
        if turn.role == "tool" and marks:  # TRL looks for no image in a tool's message.
            return [message | {"content": _typed([text])}, {"role": "user", "content": marks}]
        return [message | {"content": _typed(parts if marks else [text])}]

    def _attached(self, turn: Turn) -> list[str | None]:
        """The marks of the images that a step holds beside its content, as Ollama's do."""
        if turn.role == "assistant" and not turn.is_chat:
            return []  # An action shares its step with an observation, which has taken them.
        count_other_media(turn.step, self._report)
        attached = images_beside(turn.step)
        if self._keeps_images and turn.role not in ("user", "tool"):
            self._report.leave_out(_NO_PLACE, len(attached))
            return []
        return [None for image in attached if self._taken(_Image(image, "")) is None]

    def _taken(self, part: str | _Image) -> str | None:
        """Text, or None for an image that has joined `images`."""
        if isinstance(part, str):
            return part
        image = self._given.pop() if part.value is None and self._given else part.value
        if not self._keeps_images:
            self._report.leave_out("images, which only sft with images=True holds")
            return part.placeholder
        if (data := images.encoded(_image_in(image))) is None:
            self._report.leave_out("images that are links, paths or no pictures")
            return part.placeholder
        self.images.append(data)
        return None

    def _parts(self, turn: Turn, message: Message) -> Iterator[str | _Image]:
        content = turn.content
        if isinstance(content, str) and turn.role == "user" and self._keeps_images and self._given:
            # LLaMA-Factory marks their places so. Without marks, TRL puts them all first.
            texts = content.split("<image>")
            for text in texts[:-1] if texts[1:] else [""] * len(self._given):
                yield from filter(None, (text, _Image(None, "[image]")))
            yield texts[-1]
            return
        if not (isinstance(content, list) and any(map(_is_content, content))):
            content = [content] if turn.is_chat and _is_known_part(content) else None
        if content is None or not (turn.is_chat or any(map(_is_known_part, content))):
            if turn.role == "assistant" and turn.is_chat and _is_nested(turn.content):
                self._report.note("Replies that are lists or objects are written as JSON.")
            yield from _value_parts(turn.content, turn.message["content"])
            return
        for part in content:
            kind = _kind_of(part)
            if kind in _THOUGHTS and not part.get("redacted") and turn.role == "assistant":
                thought = part.get(kind, part.get("text", part.get("value")))
                _add_reasoning(message, text_of(thought))
            elif "image" in kind and "call" not in kind:
                yield _Image(_image_in(part), f"[{kind}]")
            elif (said := _text_in(part)) is not None:
                yield said
            elif not isinstance(part, dict):
                yield from _value_parts(part, text_of(part))
            else:
                yield from self._unknown(part, kind, turn)

    def _unknown(self, part: dict[str, Any], kind: str, turn: Turn) -> Iterator[str | _Image]:
        name = f"parts of the type {kind!r:.40}"
        if turn.role == "assistant" and turn.is_chat:
            self._report.leave_out(f"{name} in replies")
        elif is_media(kind):
            self._report.leave_out(name)
            yield f"[{kind}]"
        else:
            self._report.note(f"In prompts and tools' results, {name} are written as JSON.")
            yield from _value_parts(part, text_of(part))


def _add_reasoning(message: Message, thought: str) -> None:
    earlier = message.get("reasoning_content")
    message["reasoning_content"] = f"{earlier}\n\n{thought}" if earlier else thought


def _value_parts(value: Any, text: str) -> list[str | _Image]:
    """Any value, whose text is `text`, with the images within it taken out and put behind it."""
    if images.is_image(value):
        return [_Image(value, "[image]")]
    found: list[str | _Image] = []

    def without_images(item: Any) -> Any:
        if images.is_image(item):
            found.append(_Image(item, "[image]"))
            return f"image {len(found)}"
        if isinstance(item, dict):
            return {key: without_images(inner) for key, inner in item.items()}
        return list(map(without_images, item)) if isinstance(item, list) else item

    rest = without_images(value)
    return [text_of(rest), *found] if found else [text]


def _text_in(part: Any) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) and not images.is_image(part) else None
    keys = _TEXT_KEYS if "text" in str(part.get("type")) else _TEXT_KEYS[:2]
    return next((part[key] for key in keys if isinstance(part.get(key), str)), None)


def _image_in(part: Any) -> Any:
    """What holds the image, within the wrappers of OpenAI, Anthropic, Inspect and `datasets`."""
    if not isinstance(part, dict):
        return part
    keys = ("image", "image_url", "source", "url", "data", "bytes", "value", "path")
    return next((_image_in(part[key]) for key in keys if part.get(key) is not None), None)


def _is_nested(content: Any) -> bool:
    return isinstance(content, list | dict) and bool(content)


def _count_calls(step: Mapping[str, Any]) -> int:
    given = (value for key, value in step.items() if _CALLS.fullmatch(str(key)))
    held = (value for value in given if isinstance(value, list | dict | str) and value)
    return sum(len(value) if isinstance(value, list) else 1 for value in held)


def _kind_of(part: Any) -> str:
    if isinstance(part, dict) and len(part) == 1 and (key := next(iter(part))) in _UNTYPED_PARTS:
        return str(key)
    return part["type"] if is_part(part) else ""


def _is_content(part: Any) -> bool:
    return bool(_kind_of(part)) or images.is_image(part)


def _is_known_part(part: Any) -> bool:
    return is_part(part) and (is_media(part["type"]) or "text" in part["type"])


def _is_cited(content: Any) -> bool:
    """Anthropic cuts one text into parts where a citation starts and ends."""
    parts = content if isinstance(content, list) else ()
    return any(isinstance(part, dict) and part.get("citations") for part in parts)


def _typed(parts: list[Any]) -> list[dict[str, str]]:
    return [{"type": "image"} if part is None else {"type": "text", "text": part} for part in parts]
