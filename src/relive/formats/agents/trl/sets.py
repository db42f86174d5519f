"""Rows for supervised (SFT), paired (DPO) and unpaired (KTO) preference training."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

from relive.formats.conversations.assembly import Json
from relive.formats.conversations.chat import Message, conversations_of, parsed
from relive.formats.report import Report

if TYPE_CHECKING:
    from relive.episodes import Episode, EpisodeStore

Pass = Callable[[], Iterable["Episode"]]
"""Gives the chosen episodes anew, each time that it is called."""


def sft(store: "EpisodeStore", episodes: Pass, report: Report) -> Iterator[Json]:
    """Every conversation that has a reply."""
    failures = 0
    for episode in episodes():
        conversations = _conversations(episode, report)
        failures += bool(conversations) and episode.success is False
        for messages in conversations:
            yield _row(episode, messages=messages)
    if failures:
        report.note(
            f"Episodes that failed are among those to imitate: {failures:,}. "
            'The filter "success == True" leaves them out.'
        )


def kto(store: "EpisodeStore", episodes: Pass, report: Report) -> Iterator[Json]:
    """Labelled by `success`; without that, by whether the reward is above the mean."""
    threshold = None
    for episode in episodes():
        label = episode.success
        if label is None and episode.reward is not None:
            if threshold is None:
                threshold = _mean(
                    [e.reward for e in episodes() if e.reward is not None and e.finished]
                )
                report.note(f"Without success, a reward above the mean, {threshold:g}, is good.")
            label = None if episode.reward == threshold else episode.reward > threshold
        if label is None:
            report.leave_out("episodes with no success, and no reward above or below the mean")
            continue
        for messages in _conversations(episode, report):
            start = _first_reply(messages)
            completion = _through_last_reply(messages[start:])
            yield _row(episode, prompt=messages[:start], completion=completion, label=label)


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


def dpo(store: "EpisodeStore", episodes: Pass, report: Report) -> Iterator[Json]:
    """For each group, its best episode against its worst. The prompt is the start they share."""
    groups: dict[Any, list[_Attempt]] = defaultdict(list)
    for episode in episodes():
        conversations = _conversations(episode, report)
        if len(conversations) > 1:
            report.leave_out("episodes of several conversations")
        elif conversations:
            key = ("task", episode.task) if episode.group is None else ("group", episode.group)
            groups[key].append(_attempt(episode, conversations[0]))
    for attempts in groups.values():
        pair = _pair(attempts, report)
        best, worst = (store.get(attempt.id) for attempt in pair) if pair else (None, None)
        if best is None or worst is None:
            continue
        chosen, rejected = (_through_last_reply(_answered(e)[0]) for e in (best, worst))
        shared = _shared_start(chosen, rejected)
        if not chosen[shared]["role"] == rejected[shared]["role"] == "assistant":
            report.note(
                "Some pairs part before a reply, as when a simulated user words the task anew. "
                "Their chosen and rejected begin with that message."
            )
        yield _row(best, prompt=chosen[:shared], chosen=chosen[shared:], rejected=rejected[shared:])


def _attempt(episode: "Episode", messages: list[Message]) -> _Attempt:
    parts = messages[:1], messages[: _first_reply(messages)], _through_last_reply(messages)
    hashes = (xxhash.xxh3_64_intdigest(ascii(part).encode()) for part in parts)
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


def _shared_start(chosen: list[Message], rejected: list[Message]) -> int:
    """How many messages the prompt takes. It ends before a reply, if the two share one."""
    most = min(len(chosen), len(rejected)) - 1
    shared = next((index for index in range(most) if chosen[index] != rejected[index]), most)
    for index in range(shared, 0, -1):
        if chosen[index]["role"] == rejected[index]["role"] == "assistant":
            return index
    return shared


def _conversations(episode: "Episode", report: Report) -> list[list[Message]]:
    if not episode.finished:
        report.leave_out("unfinished episodes")
        return []
    found = _answered(episode)
    if not found:
        report.leave_out("episodes without a prompt and a reply")
    return found


def _answered(episode: "Episode") -> list[list[Message]]:
    return [messages for messages in conversations_of(episode.steps) if _first_reply(messages)]


def _first_reply(messages: list[Message]) -> int:
    """The index of the first reply to a user, else to anything; 0 if there is none."""
    roles = [message["role"] for message in messages]
    start = roles.index("user") if "user" in roles else 0
    return next((i for i in range(start + 1, len(roles)) if roles[i] == "assistant"), 0)


def _through_last_reply(messages: list[Message]) -> list[Message]:
    last = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
    return messages[: last + 1]


def _row(episode: "Episode", **columns: Any) -> Json:
    tools = parsed(episode.tags.get("tools"), list)
    are_schemas = isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)
    return {**columns, "tools": tools} if are_schemas and tools else columns
