"""A filter as SQL. Its shape and its values are kept apart, so that a shape compiles only once.

Fields and tags have an exact form. For a test that only the evaluator can answer, SQL gives a
bound: either all episodes that may pass, or some that surely do.
"""

import math
import sys
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.sql import Expression, among, constant, param, position
from relive.episodes.database.tables import Bytes, episodes, labels
from relive.episodes.encoding import keys, step_index
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.expressions import (
    Combination,
    Comparison,
    Filter,
    Literal,
    Not,
    SomeStep,
)
from relive.episodes.filters.fields import FLAGS, REALS, Field, field_of


class Test(NamedTuple):
    """One test, whose parameters carry its `slot`: `name0`, `value0`, `low0`, `high0`.

    `operator` is "equal", "among", "range" or "text_range" (both half-open), "contains" or "null";
    for steps it is "may_have" or "has", a word in the episode's summary.
    """

    kind: str
    column: str
    operator: str
    slot: int
    negated: bool = False

    def param(self, role: str) -> Expression:
        is_column = self.kind == "column" and role != "name"
        kind = episodes.c[self.column].type if is_column else Bytes
        return param(f"{role}{self.slot}", kind)


class Junction(NamedTuple):
    """All of `parts` (so true if there are none), or any of them (so false)."""

    every: bool
    parts: tuple["Test | Junction", ...]


Shape = Test | Junction
ALWAYS, NEVER = Junction(True, ()), Junction(False, ())


class Binder:
    """Turns filters into shapes, and gathers their values. `unindexed` are tests of tags' lists."""

    def __init__(self, unindexed: list[Comparison]) -> None:
        self._unindexed = unindexed
        self.values: dict[str, Any] = {}
        self.slots = 0
        self.is_exact = True

    def bind(self, where: Filter, upper: bool, one_step: bool, negated: bool = False) -> Shape:
        """What may pass if `upper`, else what surely does. `one_step` must pass all step tests."""
        if isinstance(where, Not):
            return self.bind(where.inner, upper, one_step, not negated)
        if isinstance(where, Combination):
            # Deepest first, because SQLite's parser has a short stack.
            parts = sorted(where.parts, key=lambda part: -part.depth)
            shapes = tuple(self.bind(part, upper, one_step, negated) for part in parts)
            return Junction((where.operator == "&") != negated, shapes)
        unknown = ALWAYS if upper else NEVER
        if isinstance(where, SomeStep):
            self.is_exact = False
            return self.bind(where.inner, True, True) if upper and not negated else unknown
        assert isinstance(where, Comparison)
        field = field_of(where.names[0])
        if field.kind == "step" or where.ignore_case or where in self._unindexed:
            self.is_exact = False
            is_plain = field.kind == "step" and where.operator == "==" and len(where.names) == 1
            word = step_index.word(field.name, where.value) if is_plain else None
            if word is None or (one_step and negated):
                return unknown
            needle = step_index.ENTRY + word + step_index.ENTRY
            test = self.test(field, "may_have" if upper != negated else "has", value=needle)
        elif found := _operands(field, where.operator, where.value):
            test = self.test(field, found[0], **found[1])
        else:
            return ALWAYS if negated else NEVER
        return test._replace(negated=negated)

    def test(self, field: Field, operator: str, **operands: Any) -> Test:
        """A test on values that are already in their stored form."""
        if field.kind == "label":
            operands["name"] = keys.text(field.name)
        self.values.update({f"{role}{self.slots}": value for role, value in operands.items()})
        self.slots += 1
        return Test(field.kind, field.column, operator, self.slots - 1)


def _operands(field: Field, operator: str, value: Any) -> tuple[str, dict[str, Any]] | None:
    """A comparison in terms of stored values, or None if it can never be true."""
    is_key = field.column in ("", "id")
    if operator == "is_null":
        return "null", {}
    if operator in ("==", "isin"):
        stored = [_stored(field, item) for item in (value if operator == "isin" else [value])]
        stored = [item for item in stored if item is not None]
        if len(stored) > 1:
            return "among", {"value": stored}
        return ("equal", {"value": stored[0]}) if stored else None
    if operator == "contains":
        if not value:
            return _operands(field, ">=", "")
        return ("contains", {"value": keys.text(value)}) if is_key else None
    low: Any
    high: Any
    if is_key:
        low, high = keys.kind_range(value)
        edge: Any = keys.encode(value) + (b"\0" if operator in (">", "<=") else b"")
    elif _fits(field.name, value):
        limit = math.inf if field.name in REALS else 2 if field.name in FLAGS else MAX_INTEGER
        low, high = -limit, limit
        edge = _least(field.name, value, above=operator in (">", "<="))
    else:
        return None
    bounds = {"low": edge, "high": high} if ">" in operator else {"low": low, "high": edge}
    return "text_range" if isinstance(value, str) else "range", bounds


def _fits(column: str, value: Literal) -> bool:
    return not isinstance(value, str) and isinstance(value, bool) == (column in FLAGS)


def _least(column: str, value: Any, above: bool) -> float:
    """The least number that `column` can hold at `value` or over it; if `above`, only over it."""
    if column in REALS:
        nearest = float(max(-sys.float_info.max, min(sys.float_info.max, value)))
        too_low = nearest < value or (above and nearest == value)
        return math.nextafter(nearest, math.inf) if too_low else nearest
    value = max(-MAX_INTEGER, min(MAX_INTEGER, value))
    return int(math.floor(value) + 1 if above else math.ceil(value))


def _stored(field: Field, value: Literal) -> Any:
    if field.kind == "label":
        return keys.shortened(keys.encode(value))
    if field.column == "id":
        return keys.encode(value)
    if not _fits(field.name, value):
        return None
    nearest = _least(field.name, value, above=False)
    return nearest if nearest == value and math.isfinite(nearest) else None


def condition(shape: Shape, episode: Any = episodes) -> Expression:
    """True or false, never NULL."""
    if isinstance(shape, Junction):
        parts = [condition(part, episode) for part in shape.parts]
        if not parts:
            return constant(1) == constant(int(shape.every))
        return sa.and_(*parts) if shape.every else sa.or_(*parts)
    if shape.kind == "column":
        column = episode.c[shape.column]
        found = column.is_(None) if shape.operator == "null" else value_test(shape, column)
        if shape.operator != "null" and column.nullable:
            found = column.is_not(None) & found
    elif shape.kind == "label":
        found = _label_test(shape, episode)
    else:
        if_unknown = constant(int(shape.operator == "may_have"))
        place = position(episode.c.summary, shape.param("value"))
        found = sa.func.coalesce(place, if_unknown) > constant(0)
    return sa.not_(sa.Grouping(found)) if shape.negated else found


def value_test(test: Test, value: Expression) -> Expression:
    if test.operator == "equal":
        return value == test.param("value")
    if test.operator == "among":
        return among(value, test.param("value"))
    if test.operator == "contains":
        is_text = value < sa.literal(keys.NUMBER, Bytes)
        return (position(value, test.param("value")) > constant(0)) & is_text
    return (value >= test.param("low")) & (value < test.param("high"))


def value_of(column: str, name: str, episode: Any = episodes, whole: bool = True) -> Expression:
    """That column; or, if it is blank, the key of the label named by the parameter `name`."""
    if column:
        value: Expression = episode.c[column]
        return value
    label = labels.alias()
    key = sa.func.coalesce(label.c.full_key, label.c.key) if whole else label.c.key
    return _label_of(episode, param(name, Bytes), label, key)


def _label_of(episode: Any, name: Expression, label: Any, selected: Expression) -> Expression:
    """`selected`, an expression over the alias `label`, for the episode's label of that name."""
    query = sa.select(selected).where(label.c.episode == episode.c.seq, label.c.name == name)
    return query.correlate_except(label).scalar_subquery()


def _label_test(test: Test, episode: Any) -> Expression:
    label = labels.alias()
    if test.operator == "null":
        return _label_of(episode, test.param("name"), label, constant(1)).is_(None)
    is_exact = test.operator in ("equal", "among")
    key = label.c.key if is_exact else sa.func.coalesce(label.c.full_key, label.c.key)
    passed = sa.case((value_test(test, key), constant(1)))
    return _label_of(episode, test.param("name"), label, passed).is_not(None)
