"""ATIF 1.x, the trajectory format of Harbor, with the reward from the trial's result.json."""

import re
from collections.abc import Iterator
from pathlib import Path

from relive.errors import FormatError
from relive.formats.conversations.assembly import (
    assemble,
    has_list,
    label_of,
    object_at,
    objects_at,
    reward_of,
    take_tokens,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step, tool_call
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json
from relive.formats.files.records import first_record
from relive.formats.files.sources import Source
from relive.formats.report import Report

_TOKENS = ("prompt_token_ids", "completion_token_ids", "logprobs")


def _matches(record: Json) -> bool:
    return _version(record).startswith("ATIF") or (
        "agent" in record and "session_id" in record and has_list(record, "steps", "source")
    )


def _version(record: Json) -> str:
    meta = record.get("meta")  # Where ATIF 2 has it.
    holder = meta if isinstance(meta, dict) and "schema_version" not in record else record
    return str(holder.get("schema_version"))


def _with_result(record: Json, path: Path) -> Json:
    """`record` with what result.json says, which is beside it or beside its `agent` folder."""
    folder = path.absolute().parent
    for place in [folder, folder.parent] if folder.name == "agent" else [folder]:
        result = place / "result.json"
        found = first_record(Source(result)) if result.is_file() else None
        if found and isinstance(found.value, dict):
            names = ("task_name", "trial_name", "verifier_result", "exception_info")
            return {name: found.value.get(name) for name in names} | record
    return record


def is_beside_trajectory(path: Path) -> bool:
    """Whether `path` is among an agent's own logs, which say again what its trajectory says."""
    folders = (folder for folder in path.absolute().parents if folder.name == "agent")
    return any(
        (folder / "trajectory.json").is_file() and (folder.parent / "result.json").is_file()
        for folder in folders
    )


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    major = re.match(r"ATIF-v?(\d+)", _version(record))
    if major and major[1] not in ("0", "1"):
        raise FormatError(
            f"{_version(record):.40} is newer than this relive reads (ATIF 1.x). Upgrade relive"
        )
    if state.is_only_record:  # A result is of one trial.
        record = _with_result(record, state.path)
    steps = [
        _step(index, step, state.report) for index, step in enumerate(objects_at(record, "steps"))
    ]
    agent = object_at(record, "agent")
    rewards = object_at(object_at(record, "verifier_result"), "rewards")
    rest = without(record, "steps", "agent", "verifier_result")
    yield assemble(
        steps,
        rest,
        state,
        task=label_of(rest.pop("task_name", None)),
        reward=_reward(rewards, state.report),
        rewards=rewards or None,
        agent=agent.get("name"),
        model=agent.get("model_name"),
        agent_info=without(agent, "name", "model_name", "tool_definitions") or None,
        tools=tool_schemas(objects_at(agent, "tool_definitions", required=False)),
    )


def _reward(rewards: Json, report: Report) -> float | None:
    names = ["reward"] if "reward" in rewards else list(rewards)
    if len(names) > 1:
        report.note(
            "Some trials have several rewards and none called 'reward'. They have no reward, "
            "and keep theirs in the tag 'rewards'."
        )
    if len(names) != 1:
        return None
    return reward_of(
        rewards[names[0]], f"verifier_result.rewards.{names[0]} of result.json", report
    )


def _step(index: int, given: Json, report: Report) -> Step:
    if not isinstance(source := given.get("source"), str):
        raise FormatError(f"steps[{index}] needs a 'source', as text")
    step = {"role": source, "content": given.get("message")}
    step |= without(given, "source", "message", "tool_calls", "observation", "metrics")
    if calls := objects_at(given, "tool_calls", required=False):
        step["tool_calls"] = [
            tool_call(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"))
            | without(call, "function_name", "arguments", "tool_call_id")
            for call in calls
        ]
    if results := objects_at(object_at(given, "observation"), "results", required=False):
        step["tool_results"] = [
            without({**result, "tool_call_id": result.get("source_call_id")}, "source_call_id")
            for result in results
        ]
    metrics = without(object_at(given, "metrics"))
    step |= take_tokens(metrics, _TOKENS, report)
    return {**step, "metrics": metrics} if metrics else step


FORMAT = EpisodeFormat(
    "atif",
    _matches,
    _read,
    {"steps": "steps", "agent": "tags", "task_name": "task", "verifier_result": "reward"},
)
