"""What TRL's trainers write with `log_completions`: a column for each reward function."""

import math
from collections.abc import Iterator

from relive.errors import FormatError
from relive.formats.conversations.assembly import (
    assemble,
    short_hash,
    whole_of,
    with_prompt,
    without,
)
from relive.formats.conversations.chat import messages_of, parsed
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import steps_or_text


def _matches(record: Json) -> bool:
    return {"step", "prompt", "completion", "advantage"} <= record.keys()


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    state.corrected = True
    prompt = steps_or_text(record, "prompt", "user")
    steps = prompt + steps_or_text(record, "completion", "assistant")
    rest = without(record, "prompt", "completion")
    step = rest.pop("step", None)
    if (version := whole_of(step)) is None:
        raise FormatError(f"'step' must be a whole number, not {step!r:.60}")
    # GRPO compares the rollouts of one prompt at one training step.
    group = f"{version}/{short_hash(ascii(messages_of(prompt)))}"
    reward = None if "reward" in rest else _total(without(rest, "advantage"), state)
    episode = assemble(steps, rest, state, version=version, group=group, reward=reward)
    yield with_prompt(episode, len(prompt))


def _total(columns: Json, state: ImportState) -> float | None:
    """A function that does not apply to a prompt gives NaN, which TRL leaves out of the sum."""
    numbers = {name: parsed(value, int | float) for name, value in columns.items()}
    rewards = {
        name: value
        for name, value in numbers.items()
        if type(value) in (int, float) and abs(value) < 1e300
    }
    for name, value in numbers.items():
        is_nan = isinstance(value, float) and math.isnan(value)
        if name not in rewards and not is_nan and isinstance(value, str | float):
            state.report.note(f"Where {name!r:.80} is no finite number, the reward is without it.")
    if len(rewards) > 1:
        state.report.note(
            "The log does not say how its rewards were weighted, so the reward is the sum of its "
            'columns of numbers. For one of them alone, pass columns={"reward": "NAME"}.'
        )
    state.report.use("reward", *rewards)
    return math.fsum(rewards.values()) if rewards else None


FORMAT = EpisodeFormat(
    "trl-completions",
    _matches,
    _read,
    {"prompt": "steps", "completion": "steps", "step": "version and group"},
)
