"""AWorld's rows: a step each, in any order and in any of the files."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any

from relive.errors import FormatError, StorageError
from relive.formats.conversations.assembly import label_of, object_at, reward_of, without
from relive.formats.conversations.aworld_rows import is_row, step_of
from relive.formats.conversations.chat import Step
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json


def _read(record: Json, state: ImportState) -> Iterator[Json]:
    """An episode of this one step, for `RowSorter` to join to the others of its id."""
    if "meta" in record and "exp_meta" not in record:
        if not is_row(record):
            raise FormatError("a row needs 'meta' with its 'task_id', 'state' and 'action'")
    else:
        record = record | {name: object_at(record, name) for name in ("exp_meta", "exp_data")}
    state.report.use("steps", *record)
    run, name, step = step_of(record)
    run, task = _label(run, "task_id"), label_of(name)
    step = without({**step, "reward": reward_of(step.get("reward"), "reward", state.report)})
    for name in ("step", "time"):
        if name in step:
            step[name] = _number(step[name], name)
    if "id" in step:
        step["id"] = _label(step["id"], "id")
    yield {"id": run, "task": run if task is None else task, "steps": [step]}


def _label(value: Any, name: str) -> str | int:
    if (label := label_of(value)) is None:
        raise FormatError(f"'{name}' must be text or a whole number, not {value!r:.60}")
    return label


def _number(value: Any, name: str) -> Any:
    """Digits in text as a number, so that step "10" comes after step "9". Dates stay text."""
    if type(value) not in (str, int, float):
        raise FormatError(f"the row's {name} must be a number, not {value!r:.60}")
    try:
        number = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return number if type(number) in (int, float) else value


class RowSorter(ExitStack):
    """Collects parts of episodes in a temporary database, so that memory holds only one episode."""

    def __init__(self) -> None:
        super().__init__()
        self._runs: dict[Any, int] = {}
        self._files: dict[str, int] = {}
        self._database = self.enter_context(closing(sqlite3.connect("")))
        self._database.execute("CREATE TABLE parts (run, file, part)")
        self._database.execute("CREATE INDEX by_run ON parts (run)")

    def add(self, part: Json, file: str) -> None:
        run = self._runs.setdefault(part["id"], len(self._runs))
        row = run, self._files.setdefault(file, len(self._files)), json.dumps(part)
        try:
            self._database.execute("INSERT INTO parts VALUES (?, ?, ?)", row)
        except sqlite3.Error as error:
            raise StorageError(
                f"The rows cannot be sorted ({error}). Point TMPDIR at a folder with room."
            ) from error

    def episodes(self) -> Iterator[tuple[Json, str]]:
        """Each episode, and the first file that holds a part of it."""
        files = list(self._files)
        rows = self._database.execute("SELECT run, file, part FROM parts ORDER BY run, rowid")
        for _, group in groupby(rows, lambda row: row[0]):
            found = [(file, text) for _, file, text in group]
            yield _joined(found), files[found[0][0]]


def _joined(found: list[tuple[int, str]]) -> Json:
    """One episode from its parts, each as its file's number and its JSON."""
    parts = [json.loads(text) for _, text in found]
    steps: dict[Any, Step] = {}
    repeats: Counter[tuple[int, str]] = Counter()
    for (file, text), part in zip(found, parts, strict=True):
        (step,) = part["steps"]
        repeats[file, text] += 1
        # As in `EpisodeStore.append`, a repeated id is a retry or a late reward. Without an id,
        # equal rows all count within one file, and once across files.
        steps.setdefault(step.get("id", (text, repeats[file, text])), {}).update(step)
    run = parts[0]["id"]
    task = next((part["task"] for part in parts if part["task"] != run), run)
    return {"id": run, "task": task, "steps": sorted(steps.values(), key=_order)}


def _order(step: Step) -> list[tuple[bool, bool, Any]]:
    values = (step.get("step"), step.get("time"))
    return [(value is None, isinstance(value, str), value) for value in values]


FORMAT = EpisodeFormat("aworld", is_row, _read, None)
