"""What `task=`, `tags=` and `success=` make of a data set's row and its rollout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import xxhash

from relive.episodes import FIELDS
from relive.errors import ArgumentError

Row = dict[str, Any]
TaskOption: TypeAlias = str | Sequence[str] | Callable[[Row], str | int] | None
TagsOption: TypeAlias = str | Sequence[str] | Callable[[Row], Mapping[str, Any]] | None
SuccessOption: TypeAlias = str | Callable[[Row], bool | None] | None

_LONGEST_TASK = 120
_TAKEN = (*FIELDS, "generation", "rewards")


class Labeller:
    def __init__(self, task: TaskOption, tags: TagsOption, success: SuccessOption) -> None:
        if not (success is None or isinstance(success, str) or callable(success)):
            raise ArgumentError(f"success must be one column or a function, not {success!r:.60}.")
        self._options = {"task": task, "tags": tags, "success": success}
        self._columns = {name: _columns(name, given) for name, given in self._options.items()}
        _check_tag_names(self._columns["tags"])

    def labels(self, row: Row, prompt: Any, outcome: Row) -> Row:
        """An episode's `task`, `success` and `tags`. Functions see `outcome` beside the columns."""
        for option, columns in self._columns.items():
            if missing := [name for name in columns if name not in row]:
                raise ArgumentError(
                    f"{option}= names the column {missing[0]!r}, but the rows have only "
                    f"{', '.join(row)}. Name one of those, and leave remove_unused_columns off."
                )
        task, tags, success = (
            {name: row[name] for name in columns} for columns in self._columns.values()
        )
        found = {
            "task": _joined(list(task.values())) if task else _task_of(prompt),
            "tags": tags,
            "success": next(iter(success.values()), None),
        }
        found |= {name: it(row | outcome) for name, it in self._options.items() if callable(it)}
        if not isinstance(found["tags"], Mapping):
            raise ArgumentError(f"The tags function must return a dict, not {found['tags']!r:.60}.")
        _check_tag_names(list(found["tags"]))
        return found


def _columns(option: str, given: object) -> list[str]:
    if given is None or callable(given):
        return []
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(
            f"{option} must be a column, a list of columns or a function, not {given!r:.60}."
        )
    return list(names)


def _check_tag_names(names: list[str]) -> None:
    if taken := [name for name in names if name in _TAKEN]:
        raise ArgumentError(
            f"A rollout has a {taken[0]!r} of its own, so a tag cannot have that name. Rename it, "
            f"as in tags=lambda row: {{'source_{taken[0]}': row[{taken[0]!r}]}}."
        )


def _joined(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else "/".join(map(str, values))


def _task_of(prompt: Any) -> str:
    """A short prompt itself, or else a part of it and a hash of the whole."""
    if isinstance(prompt, str) and len(prompt) <= _LONGEST_TASK:
        return prompt
    text = prompt if isinstance(prompt, str) else str(prompt[-1].get("content"))
    return f"{text[:_LONGEST_TASK]} #{xxhash.xxh3_64_hexdigest(repr(prompt).encode())}"
