"""Checks an episode as the user gave it, and prepares everything that a write will need."""

import datetime
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import xxhash

from relive.episodes.encoding import codec, keys, step_index
from relive.episodes.encoding.blobs import Blob, Blobs
from relive.episodes.episode import FIELDS, Episode, Label, step_reward, total_reward
from relive.episodes.values import (
    MAX_BYTES,
    MAX_STEPS,
    Cleaner,
    check_tokens,
    model_fields,
    too_large,
)
from relive.errors import FieldError

MAX_ID_BYTES = 1024
MAX_INTEGER = 2**62

Step = dict[str, Any]
_NUMBER = (int, float)


class Header(msgspec.Struct, array_like=True):
    """An episode's task, group and tags, as they are stored and as filters see them."""

    data: bytes
    size: int
    labels: list[tuple[bytes, bytes]]
    group_digest: bytes  # of its group, or else of its task
    grouped: bool


class Body(msgspec.Struct, array_like=True):
    """A run of steps, as it is stored and as filters see it."""

    data: bytes
    size: int
    length: int
    step_keys: set[bytes]
    blobs: list[Blob]
    summary: bytes | None


class Record(msgspec.Struct, array_like=True):
    """A whole episode, ready to insert."""

    id: bytes
    columns: dict[str, Any]
    header: Header
    body: Body


def record_of(episode: Any) -> Record:
    """A `Record` from an `Episode`, a mapping, a dataclass or a model; or a `FieldError`."""
    fields = check_fields(as_mapping(episode))
    if fields.get("task") is None:
        raise FieldError("An episode needs a task. Pass task=..., as text or a whole number.")
    steps = fields.get("steps", [])
    if fields.get("length") not in (None, len(steps)):
        raise FieldError(
            f"length is {fields['length']}, but the episode has {len(steps)} steps. "
            "Leave it out, or give a tag of your own another name."
        )
    header = header_of(fields["task"], fields.get("group"), fields["tags"])
    body = body_of(steps, fields.get("blobs", []))
    check_size(header.size + body.size + sum(size for _, size, _ in body.blobs), len(steps))
    reward, created = fields.get("reward"), fields.get("created")
    columns = {
        "reward": summed(steps) if reward is None else reward,
        "success": fields.get("success"),
        "quality": fields.get("quality"),
        "version": fields.get("version"),
        "finished": int(fields.get("finished") != 0),
    }
    columns.update(
        digest=xxhash.xxh3_128_digest(codec.pack(columns) + header.data + body.data),
        reward_given=int(reward is not None and not _repeats_the_sum(fields)),
        created=time.time() if created is None else created,
        uses=fields.get("uses") or 0,
        last_used=fields.get("last_used"),
    )
    given_id = fields.get("id")
    return Record(_new_id() if given_id is None else id_key(given_id), columns, header, body)


def _repeats_the_sum(fields: dict[str, Any]) -> bool:
    """Whether this is a copy or an open episode whose reward should go on following its steps."""
    if "length" not in fields and fields.get("finished") != 0:
        return False
    try:
        return bool(fields["reward"] == total_reward(fields.get("steps", [])))
    except OverflowError:
        return False


def as_mapping(episode: Any) -> Mapping[str, Any]:
    if isinstance(episode, Mapping):
        return episode
    fields = episode.to_dict() if isinstance(episode, Episode) else model_fields(episode)
    if fields is None:
        raise FieldError(f"An episode must be a dict or an Episode, not {episode!r:.60}.")
    return fields


def check_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given fields in their stored types, with every other keyword moved under `tags`.

    Beside `steps` come the `blobs` that they refer to.
    """
    fields: dict[str, Any] = {}
    tags = {}
    for name, value in given.items():
        if name in _CHECKS:
            fields[name] = None if value is None else _CHECKS[name](scalar(value), name)
        elif name == "steps":
            blobs = Blobs()
            fields[name] = _check_steps(value, Cleaner(blobs.set_aside))
            fields["blobs"] = blobs.chunks()
        elif name != "tags":
            tags[name] = value
        elif isinstance(value, Mapping):
            tags = {**value, **tags}
        elif value is not None:
            raise FieldError(
                f"tags must be a dict, not {value!r:.60}. Store a list under another name."
            )
    for name in tags:
        if not isinstance(name, str) or name in FIELDS:
            raise FieldError(f"{name!r:.60} cannot name a tag. Use text that is no field's name.")
    fields["tags"] = Cleaner().clean(tags, "")
    return fields


def check_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """Like `check_fields`, and refuses what cannot be changed in a stored episode."""
    fields = check_fields(given)
    for name in ("id", "length"):
        if name in fields:
            raise FieldError(f"An episode's {name} cannot be set here. Leave it out.")
    for name in ("task", "finished", "created", "uses"):
        if name in fields and fields[name] is None:
            raise FieldError(f"An episode's {name} cannot be None. Leave it out.")
    return fields


def _check_steps(steps: Any, cleaner: Cleaner) -> list[Step]:
    """One step or several, as a list of plain dicts."""
    if type(steps) is not list:
        if isinstance(steps, Mapping) or model_fields(steps) is not None:
            steps = [steps]
        elif steps is None:
            steps = []
        elif isinstance(steps, str | bytes) or not isinstance(steps, Iterable):
            raise FieldError(f"steps must be a list of dicts, not {steps!r:.60}.")
        else:
            steps = [step for step, _ in zip(steps, range(MAX_STEPS + 1), strict=False)]
    check_size(0, len(steps))
    cleaned: list[Step] = cleaner.clean(steps, "steps")
    for index, step in enumerate(cleaned):
        if type(step) is not dict:
            raise FieldError(
                f"steps[{index}] must be a dict, a dataclass or a Pydantic model, not {step!r:.60}."
            )
        reward = step_reward(step)
        if reward is not None and not (type(reward) is float and math.isfinite(reward)):
            _real(scalar(reward), f"steps[{index}].reward")
        if step.get("token_ids") is not None:
            check_tokens(step, f"steps[{index}]")
    return cleaned


def check_size(size: int, steps: int) -> None:
    if steps > MAX_STEPS:
        raise FieldError(f"An episode can have at most {MAX_STEPS:,} steps. Split it.")
    if size > MAX_BYTES:
        raise FieldError(too_large("This write takes the episode"))


def summed(steps: Iterable[Step]) -> float | None:
    try:
        return total_reward(steps)
    except OverflowError:
        raise FieldError("The steps' rewards add up to infinity. Scale them down.") from None


def header_of(task: Label, group: Label | None, tags: dict[str, Any]) -> Header:
    raw = codec.pack([task, group, tags])
    found = keys.flatten({"task": task, "group": group, **tags})
    named = ((keys.text(name), key) for name, key in found.items())
    labels = [label for label in named if len(label[0]) <= keys.MAX_NAME_BYTES]
    shared = b"t" + found["task"] if group is None else b"g" + found["group"]
    digest = xxhash.xxh3_128_digest(shared)
    return Header(codec.compress(raw), len(raw), labels, digest, group is not None)


def body_of(steps: list[Step], blobs: list[Blob]) -> Body:
    raw = codec.pack_steps(steps)
    check_size(len(raw), len(steps))
    paths, summary = step_index.key_paths(steps), step_index.summary(steps)
    return Body(codec.compress(raw), len(raw), len(steps), paths, blobs, summary)


def id_key(value: Any) -> bytes:
    key = keys.encode(_label(scalar(value), "id"))
    if len(key) > MAX_ID_BYTES:
        raise FieldError(f"An id can have at most {MAX_ID_BYTES} bytes. Use a hash of it.")
    return key


def id_of(record: Record) -> Label:
    label: Label = keys.decode(record.id)
    return label


def step_id_key(step: Step, index: int) -> bytes | None:
    if step.get("id") is None:
        return None
    return keys.shortened(keys.encode(_label(step["id"], f"steps[{index}].id")))


def _new_id() -> bytes:
    # Ids that grow with time land on one page of the index.
    return b"%012x" % (time.time_ns() // 1_000_000) + os.urandom(10).hex().encode()


def scalar(value: Any) -> Any:
    """A NumPy scalar or a tensor without axes as its Python value; anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _label(value: Any, name: str) -> Label:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    raise FieldError(f"{name} must be text or a whole number, not {value!r:.60}.")


def _real(value: Any, name: str) -> float:
    if isinstance(value, _NUMBER) and abs(value) <= sys.float_info.max:
        return float(value)
    raise FieldError(f"{name} must be a finite number, not {value!r:.60}. Use None for no value.")


def _whole(value: Any, name: str) -> int:
    is_number = isinstance(value, _NUMBER) and not isinstance(value, bool)
    if is_number and abs(value) < MAX_INTEGER and value == int(value):
        return int(value)
    raise FieldError(f"{name} must be a whole number, not {value!r:.60}.")


def _tally(value: Any, name: str) -> int:
    if _whole(value, name) < 0:
        raise FieldError(f"{name} must be 0 or more, not {value!r}.")
    return int(value)


def _flag(value: Any, name: str) -> int:
    if isinstance(value, _NUMBER) and value in (0, 1):
        return int(value)
    raise FieldError(f"{name} must be True or False, not {value!r:.60}.")


def _moment(value: Any, name: str) -> float:
    return value.timestamp() if isinstance(value, datetime.datetime) else _real(value, name)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "id": _label,
    "task": _label,
    "group": _label,
    "reward": _real,
    "success": _flag,
    "quality": _real,
    "version": _whole,
    "length": _tally,
    "finished": _flag,
    "created": _moment,
    "uses": _tally,
    "last_used": _moment,
}
