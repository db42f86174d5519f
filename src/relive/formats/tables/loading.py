"""`Steps`, and writing them into a buffer with every boundary where it belongs."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

import relive
from relive._tensors import to_numpy
from relive._trees import by_name, leaves, tree_map
from relive._warnings import listener
from relive.errors import ArgumentError, FieldError
from relive.formats.files.progress import Bar
from relive.formats.files.signals import holding_signals
from relive.formats.files.sources import as_path
from relive.formats.report import Report
from relive.formats.tables.columns import Array, all_different, take
from relive.formats.tables.jpeg import as_files
from relive.formats.tables.mapping import listed

Transform = Callable[[dict[str, Any]], Mapping[str, Any] | None]

_BYTES_PER_WRITE = 1 << 24


@dataclass
class Steps:
    """Fields with a row for each step, each step's `episode`, and which steps are cuts.

    Episodes may be interleaved. One that ends with neither a flag nor a cut is left open.
    `storage` and `metadata` are those of the buffer that the steps were written from.
    """

    fields: dict[str, Any]
    episode: Array
    cut: Array
    origin: str
    storage: dict[str, relive.Field] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.episode)


def storage_of(fields: Mapping[str, relive.Field]) -> dict[str, relive.Field]:
    """The settings of `fields` that their values do not show. JPEG files do not show a shape."""
    return {
        name: kept if kept.compress == "jpeg" else replace(kept, shape=None, dtype=None)
        for name, kept in fields.items()
    }


def flagged(fields: Mapping[str, Any], rows: int) -> Array:
    """The steps whose flags end their episode."""
    ends = np.zeros(rows, bool)
    for name in ("terminated" if "terminated" in fields else "done", "truncated"):
        if name in fields and np.size(fields[name]) == rows:
            ends |= np.reshape(fields[name], rows) != 0
    return ends


def count_ends(steps: Steps, report: Report) -> None:
    """Report the ends of steps whose format has flags of a fixed meaning."""
    ends = flagged(steps.fields, len(steps))
    terminated = flagged({**steps.fields, "truncated": ()}, len(steps))
    report.end("terminated", np.count_nonzero(terminated))
    report.end("truncated", np.count_nonzero(ends & ~terminated))
    report.end("cut", np.count_nonzero(steps.cut & ~ends))


def episode_rows(episode: Array) -> list[Array]:
    """The rows of each episode, in the order in which the episodes begin."""
    order = np.argsort(episode, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(episode[order])) + 1) if len(order) else []
    return sorted(groups, key=lambda rows: rows[0])


def mention_lost_starts(episode: Array, step: Array, report: Report) -> None:
    """A buffer cannot be told that an episode began before the first step that it is given."""
    if lost := len(np.unique(episode)) - np.count_nonzero(step == 0):
        report.note(
            f"Episodes whose first steps had been evicted or removed now count as whole: {lost:,}. "
            "A snapshot, from buffer.save, keeps them apart."
        )


def transformed(parts: Iterable[Steps], transform: Transform, report: Report) -> Iterator[Steps]:
    """Each episode as `transform` makes it. One that had ended still ends, if only as a cut."""
    for part in parts:
        ended = part.cut | flagged(part.fields, len(part))
        for rows in episode_rows(part.episode):
            result = transform(take(part.fields, rows))
            if result is None:
                report.leave_out("episodes for which transform gave None")
                continue
            fields = tree_map(to_numpy, result) if isinstance(result, Mapping) else {}
            lengths = {array.shape[:1] for _, array in leaves(fields)}
            if len(lengths) != 1 or () in lengths:
                shapes = {name: array.shape for name, array in by_name(fields).items()}
                raise ArgumentError(
                    "transform must return None, or a dict of arrays with a row for each step, "
                    f"not {shapes or type(result).__name__}."
                )
            count = lengths.pop()[0]
            cut = (np.arange(count) == count - 1) & ended[rows[-1]]
            storage = _still_images(part, by_name(fields))
            yield Steps(fields, np.zeros(count, np.int64), cut, part.origin, storage, part.metadata)


def _still_images(part: Steps, arrays: dict[str, Array]) -> dict[str, relive.Field]:
    """The settings of those JPEG fields that a transform has left as images."""
    before = by_name(part.fields)
    return {
        name: replace(kept, shape=None)
        for name, kept in part.storage.items()
        if kept.compress == "jpeg" and name in arrays and arrays[name].dtype == np.uint8
        if arrays[name].ndim == len(before[name].shape)
    }


def new_buffer(
    parts: Iterable[Steps], options: Mapping[str, Any], report: Report, count: Callable[[], int]
) -> relive.ReplayBuffer:
    """A buffer that holds `parts`. If that fails, no mapped folder is left behind.

    A mapped buffer cannot grow. Unless `count` gives a bound on the steps, all are read first.
    """
    options = {"capacity": None, **options}
    if options.get("path") is not None and options["capacity"] is None:
        if not (room := count()):
            parts = list(parts)
            room = sum(map(len, parts))
        options["capacity"] = max(1, room)
    remaining = iter(parts)
    first = next(remaining, None)
    if first is not None and first.storage:
        options["fields"] = _with_storage(options.get("fields") or {}, first.storage)
    with _tidied_on_failure(options.get("path")), Bar("Storing", None) as bar:
        buffer = relive.ReplayBuffer(**options)
        if first is not None:
            buffer.metadata, remaining = first.metadata, chain([first], remaining)
        del first
        streams, cuts = _private_streams(), 0
        for part in remaining:
            _mention_other_robot(buffer, part, report)
            with _reporting(part, report):
                for ids in _write(buffer, part, streams, options.get("fields")):
                    bar.advance(len(ids))
            report.count += len(part)
            cuts += int(np.count_nonzero(part.cut & ~flagged(part.fields, len(part))))
    report.end(
        "cut where next_obs is not the next row's obs", max(0, buffer.stats()["cuts"] - cuts)
    )
    _mention_overflow(buffer, report.count, report)
    return buffer


def add_to(buffer: relive.ReplayBuffer, given: Iterable[Steps], report: Report) -> None:
    """Add all of the steps or none: each is read, and tried on a scratch buffer, beforehand."""
    parts = [part for part in given if len(part)]
    stored = {name: relive.Field(kept.shape, kept.dtype) for name, kept in buffer.fields.items()}
    scratch, streams = None, _private_streams()
    for part in parts:
        _mention_other_robot(buffer, part, report)
        names = by_name(part.fields)
        if scratch is None:
            scratch = relive.ReplayBuffer(1, fields={k: v for k, v in stored.items() if k in names})
        with _reporting(part, report):
            for _ in _write(scratch, part, streams):
                pass
    before, written = len(buffer), []
    with holding_signals() as report.signals:  # Steps that were evicted cannot be brought back.
        try:
            for part in parts:
                with _reporting(part, report):
                    for ids in _write(buffer, part, streams):
                        written.append(ids)
        except BaseException:
            if written:
                buffer.remove(np.concatenate(written))
            raise
    if parts and not stored:
        _after_first_write(buffer, parts[0], report)
    report.count += sum(map(len, parts))
    _mention_overflow(buffer, before + report.count, report)


def _after_first_write(buffer: relive.ReplayBuffer, part: Steps, report: Report) -> None:
    """An empty buffer can take the source's metadata, but its `fields=` were settled before."""
    if part.metadata and not buffer.metadata:
        buffer.metadata = part.metadata
    # relive's own files give a shape, and a buffer without fields= is the way to their pixels.
    cameras = [n for n, kept in part.storage.items() if kept.compress == "jpeg" and not kept.shape]
    if raw := [n for n, kept in buffer.fields.items() if n in cameras and not kept.compress]:
        report.note(
            f"The frames of {listed(raw)} were stored raw, in many times the room of JPEG. Leave "
            f'into= out, or make the buffer with fields={{"{raw[0]}": Field(compress="jpeg")}}.'
        )


def _with_storage(given: Mapping[str, Any], storage: dict[str, relive.Field]) -> dict[str, Any]:
    """The user's `fields=`, and the file's settings for the fields that those do not mention."""
    if not isinstance(given, Mapping):
        return given
    mentioned = tuple(f"{str(name).removeprefix('next_')}." for name in given)
    kept = {
        n: f for n, f in storage.items() if not f"{n.removeprefix('next_')}.".startswith(mentioned)
    }
    return {**kept, **given}


def _mention_other_robot(buffer: relive.ReplayBuffer, part: Steps, report: Report) -> None:
    """Actions of one shape may still be taken at another rate, or move other joints."""

    def facts(metadata: Mapping[str, Any]) -> dict[str, Any]:
        names = metadata.get("names")
        joints = names.get("action") if isinstance(names, dict) else None
        return {"fps": metadata.get("fps"), "names for 'action'": joints}

    if not part.metadata:
        return
    held = facts(buffer.metadata)
    for what, new in facts(part.metadata).items():
        if new and held[what] and new != held[what]:
            report.note(
                f"Steps whose {what} are {new} were joined, unchanged, with steps whose {what} "
                f"are {held[what]}. Keep them in two buffers, unless that is meant."
            )


def _mention_overflow(buffer: relive.ReplayBuffer, offered: int, report: Report) -> None:
    if report.count and (lost := offered - len(buffer)) > 0:
        full = buffer.capacity is not None and offered > buffer.capacity
        limit = f"capacity={buffer.capacity:,}" if full else f"max_episodes={buffer.max_episodes}"
        report.note(f"The {offered:,} steps exceed {limit}, so the oldest {lost:,} were evicted.")


@contextmanager
def _reporting(part: Steps, report: Report) -> Iterator[None]:
    """The buffer's warnings go to the report, and its errors name the file."""
    token = listener.set(report.note)
    try:
        yield
    except FieldError as error:
        named = (value for name, value in by_name(part.fields).items() if f"'{name}'" in str(error))
        origin = getattr(next(named, None), "origin", part.origin)  # A camera has its own file.
        raise FieldError(f"{origin}: {error}") from None
    finally:
        listener.reset(token)


@contextmanager
def _tidied_on_failure(path: Any) -> Iterator[None]:
    folder = None if path is None else as_path(path)
    existed = folder is not None and folder.exists()
    before = set(folder.iterdir()) if folder is not None and folder.is_dir() else set()
    try:
        yield
    except BaseException:
        if folder is not None and not existed:
            shutil.rmtree(folder, ignore_errors=True)
        elif folder is not None and folder.is_dir() and folder / "relive-buffer.json" not in before:
            for made in set(folder.glob("*relive*")) - before:
                made.unlink()
        raise


def _private_streams() -> Iterator[int]:
    """Blocks of stream numbers that nobody else uses, so that no open episode is joined or cut."""
    start = (1 << 61) + secrets.randbits(60)
    return iter(range(start, 1 << 62, 1 << 32))


def _write(
    buffer: relive.ReplayBuffer,
    steps: Steps,
    streams: Iterator[int],
    declared: Mapping[str, Any] | None = None,
) -> Iterator[Array]:
    """Write the steps, a few at a time since the buffer copies them, and give the ids.

    `declared` is the `fields=` that the buffer was made with.
    """
    if not len(steps):
        return
    nbytes = sum(array.nbytes for _, array in leaves(steps.fields))
    most = len(steps) * _BYTES_PER_WRITE // (nbytes + 1) + 1
    changes = np.append(np.diff(steps.episode) != 0, True)
    if all_different(steps.episode[changes]):  # An episode that follows a flag keeps the stream.
        unflagged = changes & ~flagged(steps.fields, len(steps))
        stream = next(streams) + np.cumsum(unflagged) - unflagged
    else:
        stream = next(streams) + np.unique(steps.episode, return_inverse=True)[1]
    values = as_files(steps.fields, buffer.fields or declared or {})
    for start in range(0, len(steps), most):
        rows = slice(start, start + most)
        yield buffer.extend(take(values, rows), stream=stream[rows])
        for number in stream[rows][steps.cut[rows]].tolist():
            buffer.end_episode(number)
