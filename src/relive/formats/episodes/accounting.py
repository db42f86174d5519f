"""Saying what became of each key of a record, and applying `columns=` to it."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from relive.errors import FormatError
from relive.formats.conversations.assembly import USUAL_KEYS, reward_of, whole_of
from relive.formats.conversations.chat import text_of
from relive.formats.conversations.entries import EpisodeFormat, Json
from relive.formats.conversations.messages import holds_message
from relive.formats.report import Report

_MESSAGE_NAMES = ("messages", "prompt", "completion", "chosen", "rejected", "tools")
_NAMES = (*_MESSAGE_NAMES, "reward", *USUAL_KEYS)

_REWARD = re.compile(r"(?i)(\w+_)?(rewards?|scores?|rating|return|grade)|(reward|score)_\w+")
_SUCCESS = re.compile(r"(?i)(is_)?(label|correct|passed|(re)?solved|success(ful)?)|kto_tag")
_REPLY = re.compile(r"(?i)(\w+_)?(answer|reply|output|response|completion|generation)s?")
_PROMPTS = ("system", "system_prompt", "instruction", "input", "question", "query", "prompt")
_THOUGHTS = ("reasoning", "reasoning_content", "thinking")
_CHOSEN = ("completion", "messages", "conversations")
_REJECTED = ("rejected", "rejected_response", "rejected_messages")
_MOST_SHAPES = 1000


def log_columns(given: Mapping[str, list[str]]) -> dict[str, str] | None:
    """`columns=` with one key for each name; None if it can only be meant for a table of steps."""
    if all(name in _NAMES and len(keys) == 1 for name, keys in given.items()):
        return {name: keys[0] for name, keys in given.items()}
    return None


def spelt_for_logs(name: str) -> str:
    """The name in a log's `columns=` that `name` is a misspelling of, or else `name`."""
    return next(iter(get_close_matches(name.lower(), _NAMES, 1, 0.8)), name)


class KeyMapping:
    """`columns=` for agent logs: for each of relive's names, a key that may have dots."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = given
        self.unseen = dict(given)
        self.message_keys = {key for name, key in given.items() if name in _MESSAGE_NAMES}

    def renamed(self, record: Any) -> Any:
        """`record` with its messages under the usual names."""
        for name, key in self.given.items():
            if name in _MESSAGE_NAMES and (value := self._value(record, name)) is not None:
                record = {**{k: v for k, v in record.items() if k != key}, name: value}
        return record

    def fields(self, record: Any, format: EpisodeFormat, report: Report) -> Json:
        """The fields of the record's episodes that `columns=` names."""
        fields: Json = {}
        for name, key in self.given.items():
            if name in _MESSAGE_NAMES or (value := self._value(record, name)) is None:
                fields |= {name: None} if name == "reward" else {}
            elif name == "reward":
                fields = (format.grade(value) or {name: reward_of(value, key, report)}) | fields
            elif (converted := USUAL_KEYS[name][1](value)) is not None:
                fields[name] = converted
            else:
                raise FormatError(f"'{key}' cannot be the {name}: it is {value!r:.60}")
        return fields

    def _value(self, record: Any, name: str) -> Any:
        value = _at(record, self.given[name])
        if value is not None:
            self.unseen.pop(name, None)
        return value


def _at(record: Any, key: str) -> Any:
    if not isinstance(record, dict):
        return None
    outer, dot, inner = key.partition(".")
    return record.get(key) if key in record or not dot else _at(record.get(outer), inner)


class Accountant:
    """Looks at the first record of each shape. A key is used, kept as a tag, or warned of."""

    def __init__(self, columns: KeyMapping, report: Report) -> None:
        self._columns, self._report = columns, report
        self._shapes: set[Any] = set()

    def account(self, format: EpisodeFormat, record: Json, episode: Json) -> None:
        if format.uses is None or len(self._shapes) >= _MOST_SHAPES:
            return
        keys = tuple(key for key, value in record.items() if value not in (None, "", [], {}))
        lacks = episode["reward"] is None, episode["success"] is None, not _has_reply(episode)
        shape = format.name, keys, lacks
        if shape in self._shapes:
            return
        self._shapes.add(shape)
        for name, key in self._columns.given.items():
            self._report.use("steps" if name in _MESSAGE_NAMES else name, key)
        for key in keys:
            if key not in self._columns.given or key not in _MESSAGE_NAMES:
                self._account_for(key, record[key], format.uses, episode)
        for key in _unused_texts(episode):
            self._report.note(
                f"{key!r} was kept as a tag, and no message has its text. If it is part of the "
                "conversation, add it to the steps with transform=."
            )
        chosen = next((key for key in _CHOSEN if key in record), "KEY")
        for key in _REJECTED:
            if isinstance(said := episode["tags"].get(key), str | list | dict) and said:
                self._report.note(
                    f"{key!r} was kept as a tag. If the record is a pair, name its sides, as in "
                    f'columns={{"chosen": "{chosen}", "rejected": "{key}"}}.'
                )
        is_ungrouped = episode["group"] is None and episode["version"] is None
        if (
            is_ungrouped
            and not all(lacks[:2])
            and whole_of(episode["tags"].get("step")) is not None
        ):
            self._report.note(
                "'step' was kept as a tag, so a task's attempts are compared across steps. If it "
                'is the training step, pass columns={"version": "step"}, and give each step and '
                "task a group with transform=."
            )
        for key, name in self._missed(episode):
            self._report.note(
                f"{key!r:.80} was kept as a tag. If it is the {name}, pass "
                f'columns={{"{name}": "{key:.80}"}}.'
            )

    def _account_for(self, key: str, value: Any, uses: Mapping[str, str], episode: Json) -> None:
        tags = episode["tags"]
        usual = (name for name, (keys, _) in USUAL_KEYS.items() if key in keys)
        is_tag = key in tags or f"source_{key}" in tags
        if any(tags.get(name) is value for name in (key, f"source_{key}")):
            self._report.use("tags", key)
        elif use := uses.get(key) or next(usual, None) or ("tags" if is_tag else None):
            self._report.use(use, key)
        elif key == "reward":
            self._report.use(key, key)
        else:
            self._report.note(f"The key {key!r:.80} was left out.")

    def _missed(self, episode: Json) -> Iterator[tuple[str, str]]:
        """The tags that look like something which the episode lacks, and what that is."""
        steps = episode["steps"]
        is_rewarded = any(part.get("reward") is not None for part in (episode, *steps))
        for key, value in _tags(episode):
            last = key.rpartition(".")[2]
            is_of_a_side = "chosen" in key or "rejected" in key
            if key in self._columns.given.values() or is_of_a_side or value is None:
                continue
            if not is_rewarded and _is_reward(key, value):
                yield key, "reward"
            elif episode["success"] is None and not is_rewarded and _SUCCESS.fullmatch(last):
                yield key, "success"
            elif "." not in key and holds_message(value) and not _is_among(value, steps):
                yield key, "completion" if not _has_reply(episode) else "messages"
            elif isinstance(value, str) and _REPLY.fullmatch(last) and not _has_reply(episode):
                yield key, "completion"


def _tags(episode: Json) -> Iterator[tuple[str, Any]]:
    """The tags, and those within them, under the record's own names."""
    for name, value in episode["tags"].items():
        name = name.removeprefix("source_")
        yield name, value
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())


def _unused_texts(episode: Json) -> list[str]:
    """The tags that look like a part of the prompt or like reasoning, and are in no message."""
    texts = {key: episode["tags"].get(key) for key in (*_PROMPTS, *_THOUGHTS)}
    said = [text_of(step.get(key)) for step in episode["steps"] for key in ("content", *_THOUGHTS)]
    return [
        key
        for key, text in texts.items()
        if isinstance(text, str) and not any(text.strip() in other for other in said)
    ]


def _is_reward(key: str, value: Any) -> bool:
    return not isinstance(value, dict) and any(map(_REWARD.fullmatch, key.split(".")))


def _has_reply(episode: Json) -> bool:
    return bool(episode["steps"]) and episode["steps"][-1]["role"] != "user"


def _is_among(said: Any, steps: list[Json]) -> bool:
    last = said[-1] if isinstance(said, list) else said
    content = last.get("content", last.get("value")) if isinstance(last, dict) else last
    return any(step.get("content") == content for step in steps)
