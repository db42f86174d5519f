"""SWE-agent's `.traj` files, each of which is one run and is named after its problem."""

from collections.abc import Iterator

from relive.formats.conversations.assembly import (
    UNHASHED,
    USUAL_KEYS,
    assemble,
    has_list,
    label_of,
    object_at,
    without,
)
from relive.formats.conversations.chat import Step, flag_of
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.conversations.messages import steps_at


def _matches(record: Json) -> bool:
    has_outcome = "trajectory" in record or "info" in record
    is_chat = not record.keys().isdisjoint(("messages", "conversations", "prompt"))
    return has_outcome and not is_chat and has_list(record, "history", "role")


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    steps = [_with_call_id(step) for step in steps_at(record, "history")]
    info = object_at(record, "info")
    task = label_of(object_at(object_at(record, "replay_config"), "problem_statement").get("id"))
    # "submitted" says that the agent finished, and not that its patch works.
    outcome = {"exit_status": info.get("exit_status"), "success": flag_of(info.get("resolved"))}
    episode = assemble(steps, without(record, "history"), state, task=task, **outcome)
    is_named = task is not None or not record.keys().isdisjoint(USUAL_KEYS["task"][0])
    problem, traj, _ = state.path.name.rpartition(".traj")
    if traj and problem and state.is_only_record and not is_named:
        episode[UNHASHED] = {"task": problem}
    yield episode


def _with_call_id(step: Step) -> Step:
    ids = step.get("tool_call_ids")
    if isinstance(ids, list) and len(ids) == 1:
        return {**without(step, "tool_call_ids"), "tool_call_id": ids[0]}
    return step


FORMAT = EpisodeFormat("swe-agent", _matches, _read, {"history": "steps"})
