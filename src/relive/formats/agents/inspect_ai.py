"""Inspect's logs: one JSON document, or a ZIP archive named `.eval` with a file for each sample."""

import io
import re
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from relive.errors import FormatError
from relive.formats.conversations.assembly import (
    assemble,
    label_of,
    object_at,
    objects_at,
    reward_of,
    tool_schemas,
    without,
)
from relive.formats.conversations.chat import Step, is_part, parsed, tool_call
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json, Records
from relive.formats.conversations.messages import simplified, steps_at
from relive.formats.files.records import MAX_RECORD_BYTES, json_members, json_value
from relive.formats.files.sources import Source, blamed, natural_order

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect compresses with zstd.

MAX_UNPACKED_BYTES, MAX_RATIO = 1 << 30, 100
"""An archive may unpack to this many bytes, or to this many times its size if that is more."""

_DOCUMENT = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')
_HEADERS = ("header.json", "_journal/start.json")  # A run that was cut short has only the second.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_TRANSCRIPT = ("events", "events_data", "transcript", "timelines")
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def _claims(source: Source) -> bool:
    if source.head.startswith(b"PK"):
        return source.suffix == ".eval" or b"_journal/start.json" in source.head[:100]
    return _DOCUMENT.match(source.start) is not None


def _matches(record: Json) -> bool:
    spec = record.get("eval")
    return isinstance(spec, dict) and {"task", "run_id"} <= spec.keys()


def _records(source: Source) -> Records:
    """Each sample with the run's `eval`, so that memory never holds more than one."""
    spec, count = None, 0
    members = _archived(source) if source.head.startswith(b"PK") else _written_out(source)
    for name, value, where in members:
        if name == "eval":
            spec = value
        elif name == "samples":
            count += 1
            yield {**value, "eval": spec} if isinstance(value, dict) else value, where
    if not count:
        yield {"eval": spec}, str(source)


def _written_out(source: Source) -> Iterator[tuple[str, Any, str]]:
    return ((name, found.value, found.where) for name, found in json_members(source, "samples"))


def _archived(source: Source) -> Iterator[tuple[str, Any, str]]:
    with source.on_disk() as path, blamed(source, Exception), zipfile.ZipFile(path) as archive:
        # A sample that was run again is written again, under the same name.
        members = {member.filename: member for member in archive.infolist()}
        header = next((name for name in _HEADERS if name in members), None)
        if header is None:
            raise FormatError(f"{source} has no header.json, and so is no log of Inspect.")
        names = sorted(
            filter(re.compile(r"samples/.+\.json").fullmatch, members), key=natural_order
        )
        _check_sizes(source, [members[name] for name in (header, *names)])
        for number, name in enumerate((header, *names)):
            content, where = io.BytesIO(), f"{source}, {name}"
            with archive.open(members[name]) as file:
                shutil.copyfileobj(file, content, 4096)  # A larger piece could swell hugely.
            value = json_value(content.getvalue(), where)
            yield ("samples", value, where) if number else ("eval", value["eval"], where)
            if source.on_read and names:
                source.on_read(source.size * number // len(names))


def _check_sizes(source: Source, members: list[Any]) -> None:
    """`zipfile` never gives more than the sizes that the archive declares."""
    total = sum(member.file_size for member in members)
    limit = max(MAX_UNPACKED_BYTES, MAX_RATIO * source.size)
    if total > limit:
        raise FormatError(
            f"{source} would unpack to {total:,} bytes, past the limit of {limit:,} for its size. "
            "If you trust it, run 'inspect log convert --to json', and read that."
        )
    for member in members:
        if member.file_size > MAX_RECORD_BYTES:
            raise FormatError(
                f"{source}, {member.filename} is larger than the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB for a sample."
            )
        if member.compress_type not in _METHODS:
            raise FormatError(f"{source}, {member.filename} is not compressed as Inspect does it.")


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    spec = object_at(record, "eval")
    state.corrected |= state.path.suffix != ".eval"
    is_sample = "messages" in record
    samples = [record] if is_sample else objects_at(record, "samples", required=False)
    if not samples:
        state.report.leave_out("logs of Inspect without samples")
    state.report.note(
        "Of Inspect's log, the samples' events are left out, and so is what describes the whole "
        "run, such as its plan, results and stats, except its task, model and run_id."
    )
    for sample in samples:
        rest = without(sample, "eval", "attachments", *_TRANSCRIPT)
        attachments = object_at(sample, "attachments")
        rest = _resolved(rest, attachments)
        steps = [_step(message) for message in steps_at(rest, "messages")]
        sample_id = label_of(rest.pop("id", None))
        state.report.use("steps", "messages")
        state.report.use("task", "eval.task", "id")
        state.report.use("tags", *without(rest, "messages"))
        yield assemble(
            steps,
            without(rest, "messages"),
            state,
            task=f"{spec.get('task')}/{sample_id}",
            sample_id=sample_id,
            eval=spec.get("task"),
            model=spec.get("model"),
            run_id=spec.get("run_id"),
            tools=_resolved(_tools(sample), attachments),
            **_outcome(rest, state),
        )


def _resolved(value: Any, attachments: Json) -> Any:
    """`value` with each long text in place of its reference."""
    if isinstance(value, dict):
        return {name: _resolved(item, attachments) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
        return attachments.get(value.partition("://")[2], value)
    return value


def _tools(sample: Json) -> list[Json] | None:
    """Those of the first request to the model that had any."""
    events = objects_at(sample, "events", required=False)
    offered = (objects_at(event, "tools", required=False) for event in events)
    return tool_schemas(next(filter(None, offered), []))


def _step(message: Step) -> Step:
    step = {"content": None, **without(message, "function")}
    if "function" in message:
        step["name"] = message["function"]
    if isinstance(error := step.get("error"), dict) and not step["content"]:
        step["content"] = f"Error: {error.get('message')}"  # As the model saw a tool's failure.
    if isinstance(parts := step["content"], list):
        thoughts = [part for part in parts if is_part(part) and part["type"] == "reasoning"]
        # What is redacted is a cipher, and stays a part. Its summary can be read.
        plain = [part for part in thoughts if not part.get("redacted")]
        texts = (part.get("reasoning" if part in plain else "summary") for part in thoughts)
        if reasoning := "\n\n".join(text for text in texts if isinstance(text, str)):
            step["reasoning_content"] = reasoning
        step["content"] = simplified([part for part in parts if part not in plain])
    if calls := objects_at(step, "tool_calls", required=False):
        step["tool_calls"] = [
            without(call, "function", "arguments")
            | tool_call(call.get("function"), call.get("arguments"))
            for call in calls
        ]
    return step


def _outcome(sample: Json, state: ImportState) -> Json:
    """The first scorer's value, which Inspect too shows as the result."""
    scores = object_at(sample, "scores")
    if not scores:
        return {}
    name = next(iter(scores))
    if len(scores) > 1:
        state.report.note(
            f"Of several scorers, the first, {name!r:.60}, gives the reward. For another, pass "
            'columns={"reward": "scores.NAME.value"}.'
        )
    value = parsed(object_at(scores, name).get("value"), int | float)
    state.report.use("reward", f"scores.{name}.value")
    if type(value) in (int, float):
        return {"reward": reward_of(value, "value", state.report)}
    if not (outcome := _grade(value)):
        state.report.leave_out(
            "scores that are no number and no grade, and stay in the tag 'scores'"
        )
    return outcome


def _grade(value: Any) -> Json:
    reward = _GRADES.get(str(value).lower())
    return {} if reward is None else {"reward": reward, "success": reward == 1}


FORMAT = EpisodeFormat(
    "inspect", _matches, _read, None, grade=_grade, claims=_claims, records=_records
)
