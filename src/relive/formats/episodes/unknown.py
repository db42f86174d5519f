"""Telling an agent log of an unknown layout from a table of steps."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from relive.formats.agents.spreadsheet import is_summary
from relive.formats.conversations.messages import holds_message

_PROSE = re.compile(r"[^\W\d_]{2}[,.:]? [^\W\d_]|[^\W\d_][.?!]$|[\u3040-\u9fff]")
_LETTERS = re.compile(r"[^\W\d_]")
_MESSAGE_KEYS = {"content", "text", "message", "prompt", "question", "completion", "response"}
# How many letters outweigh a number: in general, and where the observation is of numbers.
_LETTERS_PER_NUMBER, _BESIDE_AN_OBSERVATION = 8, 64


def is_text_log(records: Iterable[Any], role: Callable[[str], str | None]) -> bool:
    """Whether a buffer, which would keep the numbers, would lose what the records are about."""
    rows = [record for record in records if isinstance(record, dict)]
    if any(map(is_summary, rows)):
        return True
    letters, numbers = _weigh(rows)
    seen = [value for row in rows for key, value in row.items() if role(key) == "obs"]
    seen_letters, seen_numbers = _weigh(seen)
    has_messages = not seen_numbers and any(map(_key_of_messages, rows))
    if has_messages or seen_letters > _LETTERS_PER_NUMBER * seen_numbers:
        return True
    return letters > (_BESIDE_AN_OBSERVATION if seen_numbers else _LETTERS_PER_NUMBER) * numbers


def has_prose(value: Any) -> bool:
    return _weigh(value)[0] > 0


def advice(record: dict[str, Any]) -> str:
    """What to say, after a file's name, of a log whose first record is this."""
    if is_summary(record):
        return (
            "is a summary of agent episodes, without their steps. For a copy that reads back, "
            'export them to .jsonl or .parquet. format="records" stores its rows as they are.'
        )
    key = _key_of_messages(record)
    return (
        "is mostly text, like an agent's log, in a layout that relive does not know. Its keys are "
        f"{', '.join(map(repr, record)):.300}. If one holds the conversation, pass "
        f'columns={{"messages": "{key or "KEY":.80}"}}, or name the "prompt" and "completion" so. '
        'Else format="records" stores each record whole, for transform= to shape. To read it as '
        'steps, pass format="table".'
    )


def _key_of_messages(record: dict[str, Any]) -> str:
    lists = ((key, value) for key, value in record.items() if type(value) is list)
    return next((key for key, value in lists if holds_message(value) and has_prose(value)), "")


def _weigh(value: Any, key: str = "") -> tuple[int, int]:
    """The letters of prose in `value`, and its numbers."""
    if isinstance(value, str):
        start = value[:10_000]
        letters, digits = len(_LETTERS.findall(start)), len(re.findall(r"[\d.]*\d", start))
        is_prose = letters > digits and (key in _MESSAGE_KEYS or _PROSE.search(start))
        return (letters, 0) if is_prose else (0, digits if letters <= digits else 0)
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((key, item) for item in value[:999])
        weights = [_weigh(item, name) for name, item in items]
        return sum(letters for letters, _ in weights), sum(numbers for _, numbers in weights)
    return 0, int(value is not None)
