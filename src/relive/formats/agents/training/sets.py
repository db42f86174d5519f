"""Rows for supervised (SFT), paired (DPO) and unpaired (KTO) preference training."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from relive.errors import ArgumentError, NotEnoughData
from relive.formats.agents import parquet
from relive.formats.agents.training import loadable
from relive.formats.agents.training.content import Renderer, count_other_media, images_beside
from relive.formats.conversations.assembly import PAIR, PROMPT_STEPS, label_of, tool_schemas
from relive.formats.conversations.chat import (
    Message,
    Turn,
    conversations_of,
    has_content,
    messages_of,
    parsed,
)
from relive.formats.conversations.entries import EpisodeExport, ExportedEpisodes, Json
from relive.formats.files.sources import plain_suffix
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode

_NO_REPLY = "conversations with no reply to train on"


def _sft(episodes: ExportedEpisodes, report: Report, images: bool = False) -> Iterator[Json]:
    """Every conversation that has a reply."""
    if not isinstance(images, bool):
        raise ArgumentError(f"images must be True or False, not {images!r:.60}.")
    failures = prompted = 0
    for episode in episodes:
        conversations = _conversations(episode, report)
        failures += bool(conversations) and episode.success is False
        # A preference labels a conversation, and it is usual to imitate a good one whole.
        is_preference = episode.reward is None and episode.success is not None
        prompted += bool(conversations) and PROMPT_STEPS in episode.tags and not is_preference
        for turns in conversations:
            renderer = Renderer(report, images_beside(episode.tags), keeps_images=images)
            messages = renderer.targets(turns)
            if not _has_reply(messages):
                report.leave_out(_NO_REPLY)
                continue
            row = _row(episode, renderer, messages=messages)
            yield {**row, "images": renderer.images} if images else row
    if failures:
        report.note(
            f"Episodes that failed are among those to imitate: {failures:,}. "
            'The filter "success == True" leaves them out.'
        )
    if prompted:
        report.note(
            f"Episodes whose prompt has replies of its own, which are imitated too: {prompted:,}. "
            f"Their tag '{PROMPT_STEPS}' says where the prompt ends."
        )


def _kto(episodes: ExportedEpisodes, report: Report) -> Iterator[Json]:
    """Labelled by `success`; without that, by whether the reward is above the mean."""
    threshold = None
    for episode in episodes:
        label = episode.success
        if label is None and episode.reward is not None:
            if threshold is None:
                threshold = _mean(
                    [e.reward for e in episodes if e.reward is not None and e.finished]
                )
                report.note(f"Without success, a reward above the mean, {threshold:g}, is good.")
            label = None if episode.reward == threshold else episode.reward > threshold
        if label is None:
            report.leave_out("episodes with no success, and no reward above or below the mean")
            continue
        for turns in _conversations(episode, report):
            renderer = Renderer(report, images_beside(episode.tags))
            start = _prompt_length(episode, turns)
            prompt, completion = renderer.context(turns[:start]), renderer.targets(turns[start:])
            if completion := _completion(completion, report):
                yield _row(episode, renderer, prompt=prompt, completion=completion, label=label)
            else:
                report.leave_out(_NO_REPLY)


def _prompt_length(episode: "Episode", turns: list[Turn]) -> int:
    """Up to the first reply to train on, past the prompt that the episode's file gave."""
    given = episode.tags.get(PROMPT_STEPS)
    least = len(messages_of(episode.steps[:given])) if type(given) is int else 0
    places = range(max(least, _first_reply(turns)), len(turns))
    trained = (i for i in places if turns[i].role == "assistant" and turns[i].is_trained)
    return next(trained, len(turns))


def _mean(rewards: list[float]) -> float:
    """Exactly the rewards' value where they are all equal."""
    least = min(rewards, default=0.0)
    return least + math.fsum((reward - least) / len(rewards) for reward in rewards)


class _Attempt(NamedTuple):
    id: Any
    reward: float | None
    success: bool | None
    opening: int
    prompt: int
    whole: int


def _dpo(episodes: ExportedEpisodes, report: Report) -> Iterator[Json]:
    """For each group, its best episode against its worst. The prompt is the start they share."""
    groups: dict[Any, list[_Attempt]] = defaultdict(list)
    for episode in episodes:
        conversations = _conversations(episode, report)
        if len(conversations) > 1:
            report.leave_out("episodes of several conversations")
        elif conversations:
            key = ("task", episode.task) if episode.group is None else ("group", episode.group)
            groups[key, label_of(episode.tags.get(PAIR))].append(
                _attempt(episode, conversations[0])
            )
    for attempts in groups.values():
        pair = _pair(attempts, report)
        best, worst = (episodes.store.get(attempt.id) for attempt in pair) if pair else (None, None)
        if best is not None and worst is not None:
            report.leave_out("episodes beside the best and the worst of a group", len(attempts) - 2)
            yield from _paired_row(best, worst, report)


def _paired_row(best: "Episode", worst: "Episode", report: Report) -> Iterator[Json]:
    sides = [_answered(episode)[0] for episode in (best, worst)]
    shared = _shared_start(*map(_through_last_reply, sides))
    renderer = Renderer(report, images_beside(best.tags))
    prompt = renderer.context(sides[0][:shared])
    chosen, rejected = (_completion(renderer.targets(turns[shared:]), report) for turns in sides)
    if not (chosen and rejected) or chosen == rejected:
        report.leave_out("pairs that differ in no reply to train on")
        return
    if not chosen[0]["role"] == rejected[0]["role"] == "assistant":
        report.note(
            "Some pairs part before a reply, as when a simulated user words the task anew. "
            "Their chosen and rejected begin with that message."
        )
    yield _row(best, renderer, prompt=prompt, chosen=chosen, rejected=rejected)


def _attempt(episode: "Episode", turns: list[Turn]) -> _Attempt:
    parts = turns[:1], turns[: _first_reply(turns)], _through_last_reply(turns)
    texts = (ascii([turn.message for turn in part]) for part in parts)
    hashes = (xxhash.xxh3_64_intdigest(text.encode()) for text in texts)
    return _Attempt(episode.id, episode.reward, episode.success, *hashes)


def _pair(attempts: list[_Attempt], report: Report) -> tuple[_Attempt, _Attempt] | None:
    """A best and a worst attempt: with the same prompt if two have it, else the same opening."""
    for measure in ("reward", "success"):
        scores = {getattr(attempt, measure) for attempt in attempts} - {None}
        if len(scores) > 1:
            break
    else:
        report.leave_out("groups in which no episode did better than another")
        return None
    best, worst = (
        [attempt for attempt in attempts if getattr(attempt, measure) == score]
        for score in (max(scores), min(scores))
    )
    for shared in ("prompt", "opening"):
        rivals: dict[int, dict[int, _Attempt]] = defaultdict(dict)
        for attempt in worst:
            rivals[getattr(attempt, shared)].setdefault(attempt.whole, attempt)
        for attempt in best:
            for whole, rival in rivals[getattr(attempt, shared)].items():
                if whole != attempt.whole:
                    return attempt, rival
    report.leave_out("groups whose best and worst episodes share no prompt, or say the same")
    return None


def _shared_start(chosen: list[Turn], rejected: list[Turn]) -> int:
    """How many messages the prompt takes. It ends before a reply, if the two share one."""
    most = min(len(chosen), len(rejected)) - 1
    shared = next((index for index in range(most) if chosen[index] != rejected[index]), most)
    for index in range(shared, 0, -1):
        if chosen[index].role == rejected[index].role == "assistant":
            return index
    return shared


def _conversations(episode: "Episode", report: Report) -> list[list[Turn]]:
    if not episode.finished:
        report.leave_out("unfinished episodes")
        return []
    count_other_media(episode.tags, report)
    if isinstance(mask := episode.tags.get("loss_mask"), list | np.ndarray) and 0 in mask:
        report.note(
            "The tag 'loss_mask' was not applied. To leave a reply out, give its step a 'weight' "
            "of 0."
        )
    mute = (step for step in episode.steps if "role" in step and not has_content(step))
    report.leave_out("messages without content", sum(not messages_of([step]) for step in mute))
    found = _answered(episode)
    if not found:
        report.leave_out("episodes without a prompt and a reply")
    return found


def _answered(episode: "Episode") -> list[list[Turn]]:
    return [turns for turns in conversations_of(episode.steps) if _first_reply(turns)]


def _first_reply(turns: list[Turn]) -> int:
    """The index of the first reply to a user, else to anything; 0 if there is none."""
    roles = [turn.role for turn in turns]
    start = roles.index("user") if "user" in roles else 0
    return next((i for i in range(start + 1, len(roles)) if roles[i] == "assistant"), 0)


def _through_last_reply(turns: list[Turn]) -> list[Turn]:
    return turns[: max(i for i, turn in enumerate(turns) if turn.role == "assistant") + 1]


def _has_reply(messages: list[Message]) -> bool:
    return any(message["role"] == "assistant" for message in messages)


def _completion(messages: list[Message], report: Report) -> list[Message]:
    """A completion ends with a reply."""
    while messages and messages[-1]["role"] != "assistant":
        report.leave_out("messages after the last reply")
        messages.pop()
    return messages


def _row(episode: "Episode", renderer: Renderer, **columns: Any) -> Json:
    renderer.finish()
    name = "tools" if "tools" in episode.tags else "functions"  # OpenAI's older name
    tools = parsed(episode.tags.get(name), list)
    if not (isinstance(tools, list) and tools and all(isinstance(tool, dict) for tool in tools)):
        return columns
    if name == "functions":
        tools = tool_schemas(tools) or []
    return {**columns, "tools": [_as_function(tool) for tool in tools]}


def _as_function(tool: Json) -> Json:
    """A custom tool, which takes free text, as a function of one `input`, as its calls are."""
    holder = tool.get("function", tool)
    if not (isinstance(holder, dict) and isinstance(custom := holder.get("custom"), dict)):
        return tool
    parameters = {"type": "object", "properties": {"input": {"type": "string"}}}
    return {"type": "function", "function": {**custom, "parameters": parameters}}


def _export(
    name: str, make_rows: Callable[..., Iterator[Json]], options: tuple[str, ...] = ()
) -> EpisodeExport:
    def write(episodes: ExportedEpisodes, path: Path, report: Report, **given: Any) -> None:
        rows = make_rows(episodes, report, **given)
        if (first := next(rows, None)) is None:
            reasons = " ".join(report.lines()) or "No episode was chosen."
            raise NotEnoughData(f"The {name.upper()} set would be empty. {reasons}")
        report.unit, rows = "rows", chain([first], rows)
        if plain_suffix(path) in parquet.EXPORT.suffixes:
            report.count = loadable.write_parquet(rows, {**first, "tools": None}, path)
        else:
            report.count = loadable.write_json_lines(rows, path)

    return EpisodeExport(name, write, options=options)


SFT = _export("sft", _sft, options=("images",))
DPO = _export("dpo", _dpo)
KTO = _export("kto", _kto)
