"""A filter as SQL. Its shape and its values are kept apart, so that a shape compiles only once."""

import math
import sys
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.sql import Expression, among, constant, exists, param, position
from relive.episodes.database.tables import Bytes, episodes, labels, steps
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import facts, keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters.expressions import Combination, Comparison, Filter, Literal, Not
from relive.episodes.filters.names import Names, Source, held_long_text
from relive.errors import FilterError

FLAGS = ("success", "finished")
_REALS = ("reward", "quality", "created", "last_used")
_NUMBER_BYTES = len(keys.real(0.0))


class Test(NamedTuple):
    """One test, whose parameters carry its `slot`: `name0`, `value0`, `low0`, `high0`.

    `operator` is "equal", "among", "range" or "text_range" (both half-open), "contains" or "null";
    for a step also "word", an equality that the episode's summary can answer.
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


class Binder:
    """Turns filters into shapes, and gathers their values."""

    def __init__(self, tx: Transaction, names: Names) -> None:
        self._tx, self._names = tx, names
        self.values: dict[str, Any] = {}
        self.slots = 0

    def bind(self, where: Filter, negated: bool = False) -> Shape:
        if isinstance(where, Not):
            return self.bind(where.inner, not negated)
        if isinstance(where, Combination):
            # Deepest first, because SQLite's parser has a short stack.
            parts = sorted(where.parts, key=lambda part: -part.depth)
            shapes = tuple(self.bind(part, negated) for part in parts)
            return Junction((where.operator == "&") != negated, shapes)
        assert isinstance(where, Comparison)
        source = self._names.resolve(self._tx, *where.names)
        if source.kind == "step":
            self._refuse_long_text(source.name, where)
        found = _operands(source, where.operator, where.value)
        if found is None:
            return Junction(negated, ())
        operator, operands = found
        return self.test(source, operator, **operands)._replace(negated=negated)

    def test(self, source: Source, operator: str, **operands: Any) -> Test:
        """A test on values that are already in their stored form."""
        if source.kind != "column":
            encode = facts.marker if source.kind == "step" else keys.text
            operands["name"] = encode(source.name)
        if source.kind == "step" and operator == "equal":
            operator = "word" if facts.is_summarised(operands["value"]) else operator
            operands["value"] = operands["name"] + operands["value"] + facts.ENTRY
        if source.kind == "step" and operator == "range":
            operands["under"] = operands["low"][:_NUMBER_BYTES]
            operands["over"] = operands["high"].removesuffix(b"\0")[:_NUMBER_BYTES] + b"\xff"
        for role, value in operands.items():
            is_list = type(value) is list
            self.values[f"{role}{self.slots}"] = (
                self._tx.backend.as_list(value) if is_list else value
            )
        self.slots += 1
        return Test(source.kind, source.column, operator, self.slots - 1)

    def _refuse_long_text(self, name: str, where: Comparison) -> None:
        literals = where.value if where.operator == "isin" else [where.value]
        lengths = [len(value) for value in literals if isinstance(value, str)]
        is_exact = where.operator in ("==", "isin")
        if not lengths or (is_exact and max(lengths) <= facts.MAX_TEXT):
            return
        if held_long_text(self._tx, name):
            raise FilterError(
                f"steps.{name} has held text of over {facts.MAX_TEXT} characters, which "
                "filters cannot search. Store what you look for under a short key or in a tag."
            )


def _operands(source: Source, operator: str, value: Any) -> tuple[str, dict[str, Any]] | None:
    """A comparison in terms of stored values, or None if it can never be true."""
    is_key = source.column in ("", "id")
    if operator == "is_null":
        return "null", {}
    if operator in ("==", "isin"):
        stored = [_stored(source, item) for item in (value if operator == "isin" else [value])]
        stored = [item for item in stored if item is not None]
        if len(stored) > 1:
            return "among", {"value": stored}
        return ("equal", {"value": stored[0]}) if stored else None
    if operator == "contains":
        if not value:
            return _operands(source, ">=", "")
        return ("contains", {"value": keys.text(value)}) if is_key else None
    low: Any
    high: Any
    if is_key:
        low, high = keys.kind_range(value)
        edge: Any = keys.encode(value) + (b"\0" if operator in (">", "<=") else b"")
    elif _fits(source.name, value):
        limit = math.inf if source.name in _REALS else 2 if source.name in FLAGS else MAX_INTEGER
        low, high = -limit, limit
        edge = _least(source.name, value, above=operator in (">", "<="))
    else:
        return None
    bounds = {"low": edge, "high": high} if ">" in operator else {"low": low, "high": edge}
    return "text_range" if isinstance(value, str) else "range", bounds


def _fits(column: str, value: Literal) -> bool:
    return not isinstance(value, str) and isinstance(value, bool) == (column in FLAGS)


def _least(column: str, value: Any, above: bool) -> float:
    """The least number that `column` can hold at `value` or over it; if `above`, only over it."""
    if column in _REALS:
        nearest = float(max(-sys.float_info.max, min(sys.float_info.max, value)))
        too_low = nearest < value or (above and nearest == value)
        return math.nextafter(nearest, math.inf) if too_low else nearest
    value = max(-MAX_INTEGER, min(MAX_INTEGER, value))
    return int(math.floor(value) + 1 if above else math.ceil(value))


def _stored(source: Source, value: Literal) -> Any:
    if source.kind == "label":
        return keys.shortened(keys.encode(value))
    if source.column in ("", "id"):
        return keys.encode(value)
    if not _fits(source.name, value):
        return None
    nearest = _least(source.name, value, above=False)
    return nearest if nearest == value and math.isfinite(nearest) else None


def condition(shape: Shape, episode: Any = episodes, step: Any = None) -> Expression:
    """True or false, never NULL. Tests of steps apply to `step` if given, else to some step."""
    if isinstance(shape, Junction):
        parts = [condition(part, episode, step) for part in shape.parts]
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
    elif step is not None:
        found = _step_test(shape, step.c.facts)
    else:
        found = _some_step_test(shape, episode)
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


def label_of(episode: Any, name: Expression, label: Any, selected: Expression) -> Expression:
    """`selected`, an expression over the alias `label`, for the episode's label of that name."""
    query = sa.select(selected).where(label.c.episode == episode.c.seq, label.c.name == name)
    return query.correlate_except(label).scalar_subquery()


def value_of(column: str, name: str, episode: Any = episodes, whole: bool = True) -> Expression:
    """That column; or, if it is blank, the key of the label named by the parameter `name`."""
    if column:
        value: Expression = episode.c[column]
        return value
    label = labels.alias()
    key = sa.func.coalesce(label.c.full_key, label.c.key) if whole else label.c.key
    return label_of(episode, param(name, Bytes), label, key)


def _label_test(test: Test, episode: Any) -> Expression:
    label = labels.alias()
    if test.operator == "null":
        return label_of(episode, test.param("name"), label, constant(1)).is_(None)
    is_exact = test.operator in ("equal", "among")
    key = label.c.key if is_exact else sa.func.coalesce(label.c.full_key, label.c.key)
    passed = sa.case((value_test(test, key), constant(1)))
    return label_of(episode, test.param("name"), label, passed).is_not(None)


def _some_step_test(test: Test, episode: Any) -> Expression:
    some = steps.alias()
    query = sa.select(constant(1)).where(some.c.episode == episode.c.seq)
    found = exists(query.where(_step_test(test, some.c.facts)), some)
    if test.operator != "word":
        return found
    summary = episode.c.summary
    return sa.case((summary.is_(None), found), else_=_step_test(test, summary))


def _step_test(test: Test, entries: Expression) -> Expression:
    if test.operator in ("equal", "word"):
        return position(entries, test.param("value")) > constant(0)
    start = position(entries, test.param("name"))
    if test.operator == "null":
        return start == constant(0)
    first = sa.cast(start + sa.func.length(test.param("name")), sa.Integer)
    end = position(sa.func.substr(entries, first), sa.literal(facts.ENTRY, Bytes)) - constant(1)
    value = sa.func.substr(entries, first, sa.cast(end, sa.Integer), type_=Bytes)
    exact = sa.case((start > constant(0), value_test(test, value)), else_=sa.false())
    if test.operator != "range":
        return exact
    # Each search costs as much as reading the step, and one is enough to rule most numbers out.
    glimpse = sa.func.substr(entries, first, constant(_NUMBER_BYTES), type_=Bytes)
    is_near = glimpse.between(test.param("under"), test.param("over"))
    return sa.case((is_near, exact), else_=sa.false())
