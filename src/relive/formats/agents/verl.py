"""verl's dumps of rollouts: `input`, `output` and `score`."""

from collections.abc import Iterator

from relive.formats.agents.messages import steps_or_text
from relive.formats.conversations.assembly import (
    Json,
    assemble,
    reward_of,
    task_of,
    whole_of,
    without,
)
from relive.formats.report import Report


def matches(record: Json) -> bool:
    return "score" in record and all(isinstance(record.get(n), str) for n in ("input", "output"))


def read(record: Json, report: Report) -> Iterator[Json]:
    steps = steps_or_text(record, "input", "user") + steps_or_text(record, "output", "assistant")
    known = {"reward": reward_of(record.get("score"), "score", report), "task": task_of(steps)}
    rest = without(record, "input", "output", "score")
    if (version := whole_of(rest.get("step"))) is not None:
        del rest["step"]
        # GRPO compares the rollouts of one prompt at one training step.
        known |= {"version": version, "group": f"{version}/{known['task']}"}
    yield assemble(steps, rest, report, **known)
