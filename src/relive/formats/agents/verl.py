"""verl's dumps of rollouts: `input`, `output` and `score`."""

from collections.abc import Iterator

from relive.formats.conversations.assembly import (
    assemble,
    label_of,
    reward_of,
    task_of,
    whole_of,
    without,
)
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import steps_or_text


def _matches(record: Json) -> bool:
    return "score" in record and all(isinstance(record.get(n), str) for n in ("input", "output"))


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    steps = steps_or_text(record, "input", "user") + steps_or_text(record, "output", "assistant")
    known = {
        "reward": reward_of(record.get("score"), "score", state.report),
        "task": task_of(steps),
    }
    rest = without(record, "input", "output", "score")
    if (version := whole_of(rest.get("step"))) is not None:
        del rest["step"]
        # GRPO compares the rollouts of one prompt at one training step.
        known |= {"version": version, "group": f"{version}/{known['task']}"}
    elif "step" in rest:
        state.report.note(
            "A 'step' that is no whole number was kept as a tag, and gave no version."
        )
    if (uid := label_of(rest.get("uid"))) is not None:  # Equal texts can have other images.
        del rest["uid"]
        known["group"], state.corrected = uid, True
    yield assemble(steps, rest, state, **known)


FORMAT = EpisodeFormat(
    "verl",
    _matches,
    _read,
    {"input": "steps", "output": "steps", "score": "reward", "step": "version", "uid": "group"},
)
