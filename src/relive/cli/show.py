"""`relive show`."""

import re
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

import relive
from relive._trees import by_name
from relive.cli import sources
from relive.cli.display import as_text, say, say_json, say_table, shortened
from relive.errors import ArgumentError, IdError
from relive.formats import is_store, text_of

if TYPE_CHECKING:
    from relive import Episode, EpisodeStore, ReplayBuffer

_LISTED = ("id", "task", "reward", "success", "length")
_SPEAKER = ("role", "agent", "name")
_PER_TOKEN = ("token_ids", "logprobs", "loss_mask")
_TEXT_CHARACTERS, _VALUE_CHARACTERS = 1000, 160
_VALUES_SHOWN = 32


def run(options: Namespace) -> int:
    if options.id is not None and options.where is not None:
        raise ArgumentError("Give an ID to show, or --where to list episodes, not both.")
    with sources.opened(options) as (container, _):
        if is_store(container):
            (_list_episodes if options.id is None else _show_episode)(container, options)
        else:
            (_list_step_episodes if options.id is None else _show_step)(container, options)
    return 0


def _list_episodes(store: "EpisodeStore", options: Namespace) -> None:
    found = store.query(options.where, limit=options.limit)
    rows = [{name: getattr(episode, name) for name in _LISTED} for episode in found]
    if not options.json:
        for row in rows:
            row.update(id=str(row["id"]), task=shortened(str(row["task"]), 80))
    _say_listing(rows, store.count(options.where), options)


def _list_step_episodes(buffer: "ReplayBuffer", options: Namespace) -> None:
    rewarded = "reward" in buffer.fields
    rows: list[dict[str, Any]] = [
        {
            "first_id": int(episode.ids[0]),
            "length": episode.size,
            "return": float(episode["reward"].real.sum(0, np.float64).mean()) if rewarded else None,
        }
        for episode in buffer.episodes(fields=["reward"] if rewarded else None)[-options.limit :]
    ]
    if not options.json:
        rows = [{**row, "first_id": str(row["first_id"])} for row in rows]
    _say_listing(rows[::-1], len(buffer.episodes), options)
    if not rows and len(ids := buffer.ids):
        held = f"It holds {len(ids):,} steps, but no episode from start to end"
        say(f"note: {held}. Give an ID from {ids[0]} to {ids[-1]} to see a step.", sys.stderr)


def _say_listing(rows: list[dict[str, Any]], total: int, options: Namespace) -> None:
    if options.json:
        say_json(rows)
    elif rows:
        say_table([list(row.values()) for row in rows], list(rows[0]))
    else:
        say("No episodes.")
    if total > len(rows):
        say(f"note: These are the newest {len(rows):,} of {total:,}. See --limit.", sys.stderr)


def _whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,100}", text) else None


def _find(store: "EpisodeStore", text: str) -> "Episode":
    """The episode with this id, as text or as a number, else the one whose id starts so."""
    for label in (text, _whole_number(text)):
        if label is not None and (episode := store.get(label)):
            return episode
    starts_so = (relive.F.id >= text) & (relive.F.id < text + chr(sys.maxunicode))
    # "1" is more likely a wrong id than the start of "17".
    found = store.query(starts_so, order_by="id", limit=4) if len(text) >= 4 else []
    if len(found) == 1:
        return found[0]
    if found:
        examples = ", ".join(str(episode.id) for episode in found)
        raise IdError(f"Several ids start with {text!r}, such as {examples}. Give more of one.")
    raise IdError(f"There is no episode {text!r}. Leave out the ID to list the episodes.")


def _show_episode(store: "EpisodeStore", options: Namespace) -> None:
    episode = _find(store, options.id)
    fields = episode.to_dict()
    if options.json:
        say_json(fields)
        return
    del fields["steps"], fields["tags"]
    fields.update(created=_moment(episode.created), last_used=_moment(episode.last_used))
    most = None if options.full else _VALUE_CHARACTERS
    say_table(
        (name, value if isinstance(value, bool) else shortened(as_text(value), most))
        for name, value in (fields | episode.tags).items()
        if value is not None
    )
    for index, step in enumerate(episode.steps):
        speaker = (step[name] for name in _SPEAKER if isinstance(step.get(name), str))
        say(f"\n[{index}] {' '.join(speaker)}".rstrip())
        for part in _parts(step, options.full):
            say(textwrap.indent(part, "    "))


def _moment(seconds: float | None) -> str | float | None:
    try:
        return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"
    except (ValueError, OverflowError, OSError):
        return seconds


def _parts(step: dict[str, Any], full: bool) -> Iterator[str]:
    """A message's text, its calls and their results as prose; every other key with its value."""
    most_text, most_value = (None, None) if full else (_TEXT_CHARACTERS, _VALUE_CHARACTERS)
    for name, value in sorted(step.items(), key=lambda item: item[0] != "reasoning_content"):
        if value is None or (name in _SPEAKER and isinstance(value, str)):
            continue
        are_dicts = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if name == "content":
            yield shortened(text_of(value), most_text)
        elif name == "tool_calls" and are_dicts:
            yield from (shortened(f"-> {_call(call)}", most_text) for call in value)
        elif name == "tool_results" and are_dicts:
            yield from (shortened(f"<- {text_of(r.get('content'))}", most_text) for r in value)
        elif name in _PER_TOKEN and isinstance(value, list) and not full:
            yield f"{name}: {len(value):,} values"
        elif name != "tool_call_id" or full:
            most = most_text if isinstance(value, str) else most_value
            yield f"{name}: {shortened(as_text(value), most)}"


def _call(call: dict[str, Any]) -> str:
    function = call.get("function")
    if not isinstance(function, dict):
        return as_text(call)
    return f"{as_text(function.get('name'))}({as_text(function.get('arguments', ''))})"


def _show_step(buffer: "ReplayBuffer", options: Namespace) -> None:
    step_id = _whole_number(options.id)
    if step_id is None or step_id not in buffer:
        ids = buffer.ids
        held = f"Its ids run from {ids[0]} to {ids[-1]}." if len(ids) else "It is empty."
        raise IdError(f"The buffer holds no step {options.id!r}. {held}")
    batch, location = buffer.get([step_id]), buffer.locate([step_id])
    place = {name: int(getattr(location, name)[0]) for name in ("episode", "index", "remaining")}
    fields = {name: np.asarray(rows[0]) for name, rows in by_name(batch).items()}
    if options.json:
        ends = {"first": batch.first[0], "last": batch.last[0]}
        say_json({"id": step_id, **place, **ends, "fields": fields})
        return
    say(
        f"Step {step_id} has index {place['index']} in the episode that began at step "
        f"{place['episode']}; {place['remaining']:,} follow it.\n"
    )
    for name, value in fields.items():
        label = name.ljust(max(map(len, fields)) + 2)
        say(label + _array_text(value, label, options.full))


def _array_text(value: Any, label: str, full: bool) -> str:
    if not full and value.ndim > 1 and value.size > _VALUES_SHOWN:
        return f"{value.dtype}{list(value.shape)}, from {value.min()} to {value.max()}"
    threshold = sys.maxsize if full else _VALUES_SHOWN
    return np.array2string(value, 100, threshold=threshold, separator=", ", prefix=label)
