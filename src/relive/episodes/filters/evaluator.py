"""What a filter means, on a decoded episode. SQL answers in its place only where it must agree."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from relive.episodes.encoding import keys
from relive.episodes.episode import Episode
from relive.episodes.filters.expressions import Combination, Comparison, Filter, Not, SomeStep
from relive.episodes.filters.fields import field_of

# Its second argument is the step that tests of steps apply to; for None they try each in turn.
Predicate = Callable[[Episode, Any], bool]

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATA_URL = re.compile(r"data:[\w/+.-]*;base64,")  # A screenshot holds every short word.
_KINDS: dict[type, type] = {bool: bool, int: float, float: float, str: str}


def predicate(where: Filter) -> Predicate:
    """The meaning of a filter whose names `Names` has resolved."""
    if isinstance(where, Combination):
        return _combined(list(map(predicate, where.parts)), where.operator == "&")
    if isinstance(where, Not):
        inner = predicate(where.inner)
        return lambda episode, step: not inner(episode, step)
    if isinstance(where, SomeStep):
        return _on_some_step(predicate(where.inner))
    assert isinstance(where, Comparison)
    fields, test = list(map(field_of, where.names)), _test(where)
    kind, name = fields[0]
    if kind == "step" and not name:  # `F.steps.contains`
        return lambda episode, step: test(episode.steps if step is None else step)
    if kind == "step":
        if len(fields) == 1 and name.isidentifier():  # the common case, at a third of the cost
            return _on_some_step(lambda _, step: test(step.get(name)))
        paths = [field.name for field in fields]
        return _on_some_step(lambda _, step: any(map(test, _in_step(step, paths))))
    if fields[0].is_built_in:
        return lambda episode, _: test(getattr(episode, name))
    return lambda episode, _: any(map(test, _values(episode.tags, name, last=True)))


def _combined(parts: list[Predicate], every: bool) -> Predicate:
    def combined(episode: Episode, step: Any) -> bool:
        for part in parts:
            if part(episode, step) != every:
                return not every
        return every

    return combined


def _on_some_step(holds: Predicate) -> Predicate:
    def some(episode: Episode, step: Any) -> bool:
        if step is not None:
            return holds(episode, step)
        return any(map(partial(holds, episode), episode.steps))

    return some


def _in_step(step: dict[Any, Any], paths: list[str]) -> list[Any]:
    """The values under the first of `paths` that the step has."""
    for path in paths:
        if _has_a_value(found := _values(step, path, last=False)):
            return found
    return [None]


def _values(node: Any, path: str, last: bool) -> list[Any]:
    """What a dotted path reaches, through lists too, with None wherever it leads to nothing.

    Of two keys that spell one path, as in `{"a.b": 1, "a": {"b": 2}}`, the first or `last` counts.
    """
    if type(node) is list:
        return [value for item in node for value in _values(item, path, last)] or [None]
    if type(node) is not dict:
        return [None]
    if path.isidentifier():
        return [node.get(path)]
    ways = _ways_in(path)
    for key in reversed(node) if last else node:
        if key in ways:
            found = [node[key]] if (rest := ways[key]) is None else _values(node[key], rest, last)
            if _has_a_value(found):
                return found
    return [None]


@lru_cache(maxsize=1024)
def _ways_in(path: str) -> dict[str | int, str | None]:
    """Each key with which a dotted path may begin, and what is then left of the path."""
    ways: dict[Any, str | None] = {path: None}
    ways |= {path[:dot]: path[dot + 1 :] for dot, letter in enumerate(path) if letter == "."}
    return ways | {int(key): ways[key] for key in ways if re.fullmatch("0|-?[1-9][0-9]*", key)}


def _has_a_value(found: list[Any]) -> bool:
    return found[0] is not None or any(value is not None for value in found)


def _test(where: Comparison) -> Callable[[Any], bool]:
    """The test of one value. It holds only for a value of the literal's kind."""
    literal = where.value
    if where.operator == "is_null":
        return lambda value: value is None
    if where.operator == "contains":
        text = literal.casefold() if where.ignore_case else literal
        return partial(_contains, text, where.ignore_case)
    if where.operator in _ORDERINGS:
        ordered, kind = _ORDERINGS[where.operator], _kind(literal)
        return lambda value: _kind(value) is kind and ordered(keys.scalar(value), literal)
    wanted = {(_kind(item), item) for item in (literal if where.operator == "isin" else [literal])}
    return lambda value: bool(kind := _kind(value)) and (kind, keys.scalar(value)) in wanted


def _kind(value: Any) -> type | None:
    return _KINDS.get(type(value)) or _KINDS.get(type(keys.scalar(value)))


def _contains(text: str, fold: bool, value: Any) -> bool:
    """Text in a list must equal `text`, as for Python's `in`. Anything else is searched."""
    if type(value) is str:
        return text in (value.casefold() if fold else value)
    if type(value) is np.ndarray and value.dtype.kind == "U":
        value = value.tolist()
    if type(value) is not list:
        return _search([value], text, fold)
    texts = (item.casefold() if fold else item for item in value if type(item) is str)
    return text in texts or _search([item for item in value if type(item) is not str], text, fold)


def _search(values: list[Any], text: str, fold: bool) -> bool:
    """Whether any text within `values` has `text`. The list grows by what its containers hold."""
    for value in values:
        kind = type(value)
        if kind is str:
            if text in (value.casefold() if fold else value) and not _DATA_URL.match(value):
                return True
        elif kind is dict:
            values += value.values()
        elif kind is list:
            values += value
        elif kind is np.ndarray and value.dtype.kind == "U":
            values.append(value.tolist())
    return False
