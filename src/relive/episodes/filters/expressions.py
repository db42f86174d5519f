"""Filters as users write them: `(F.level >= 2) & F.task.isin([...])`."""

import datetime
import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from relive.errors import FilterError

MAX_TESTS = 500
MAX_DEPTH = 32
MAX_VALUES = 100_000

Literal = str | int | float | bool


class Filter:
    """A condition on episodes or steps. Combine filters with `&`, `|` and `~`."""

    tests = 1
    depth = 0

    def __and__(self, other: "Filter") -> "Filter":
        return combine("&", [self, other])

    def __or__(self, other: "Filter") -> "Filter":
        return combine("|", [self, other])

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> "Filter":
        return self.inner if isinstance(self, Not) else Not(self)

    def __bool__(self) -> NoReturn:
        raise FilterError(
            "A filter has no truth value, so `and`, `or`, `not`, `in` and `1 < F.x < 3` cannot "
            "work. Use &, |, ~ and .isin(), with brackets: (F.x > 1) & (F.x < 3)."
        )


@dataclass(frozen=True, repr=False)
class Comparison(Filter):
    """A test of one name. Of several `names`, those that the store has seen are meant."""

    names: tuple[str, ...]
    operator: str
    value: Any = None
    ignore_case: bool = False

    def __repr__(self) -> str:
        field = repr(Name(self.names[0]))
        if self.ignore_case:
            return f"{field}.contains({self.value!r}, ignore_case=True)"
        if self.operator.isidentifier():
            return f"{field}.{self.operator}({'' if self.value is None else repr(self.value)})"
        return f"({field} {self.operator} {self.value!r})"


class Not(Filter):
    def __init__(self, inner: Filter) -> None:
        self.inner = inner
        self.tests, self.depth = inner.tests, inner.depth

    def __repr__(self) -> str:
        return f"~{self.inner!r}"


class SomeStep(Filter):
    """One and the same step passes `inner`."""

    def __init__(self, inner: Filter) -> None:
        self.inner = inner
        self.tests, self.depth = inner.tests, inner.depth

    def __repr__(self) -> str:
        return f"F.steps.any({self.inner!r})"


class Combination(Filter):
    def __init__(self, operator: str, parts: list[Filter]) -> None:
        self.operator, self.parts = operator, parts
        self.tests = sum(part.tests for part in parts)
        self.depth = 1 + max((part.depth for part in parts), default=0)
        if self.tests > MAX_TESTS:
            raise FilterError(f"A filter can have at most {MAX_TESTS} tests. Use .isin() for many.")
        if self.depth > MAX_DEPTH:
            raise too_deep()

    def __repr__(self) -> str:
        return f"({f' {self.operator} '.join(map(repr, self.parts))})"


def _parts(where: Filter) -> list[Filter]:
    """The filter and all that it is made of."""
    if isinstance(where, Combination):
        return [where, *(found for part in where.parts for found in _parts(part))]
    return [where, *_parts(where.inner)] if isinstance(where, Not | SomeStep) else [where]


def comparisons(where: Filter) -> list[Comparison]:
    return [part for part in _parts(where) if isinstance(part, Comparison)]


def some_step(inner: object) -> Filter:
    if not isinstance(inner, Filter):
        raise FilterError(
            f"steps.any() takes a filter such as F.role == 'user', not {inner!r:.60}."
        )
    if any(isinstance(part, SomeStep) for part in _parts(inner)):
        raise FilterError("steps.any() cannot hold another. Join the two with & or |.")
    return SomeStep(inner)


def contains(name: str, text: Any, ignore_case: object = False) -> Filter:
    if not isinstance(ignore_case, bool):
        raise FilterError(f"ignore_case must be True or False, not {ignore_case!r:.60}.")
    test = compare((name,), "contains", text)
    return Comparison((name,), "contains", _literal(text, name), True) if ignore_case else test


def too_deep() -> FilterError:
    return FilterError(f"A filter can be nested at most {MAX_DEPTH} deep. Flatten it.")


def combine(operator: str, parts: Iterable[Any]) -> Filter:
    flat: list[Filter] = []
    for part in parts:
        if not isinstance(part, Filter):
            _needs_brackets(part)
        if isinstance(part, Combination) and part.operator == operator:
            flat += part.parts
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else Combination(operator, flat)


def compare(names: tuple[str, ...], operator: str, value: Any = None) -> Filter:
    """A checked `Comparison`. `!=` is the complement of `==`, and None stands for absence."""
    if operator == "!=":
        return ~compare(names, "==", value)
    if operator == "is_null" or (operator == "==" and value is None):
        return Comparison(names, "is_null")
    if operator == "isin":
        return _membership(names, value)
    if operator == "contains" and not isinstance(value, str):
        raise FilterError(f"{names[0]}.contains() takes text, not {value!r:.60}.")
    return Comparison(names, operator, _literal(value, names[0]))


def _membership(names: tuple[str, ...], values: Any) -> Filter:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise FilterError(f"{names[0]}.isin() takes a list of values, not {values!r:.60}.")
    given = [value for value, _ in zip(values, range(MAX_VALUES + 1), strict=False)]
    if len(given) > MAX_VALUES:
        raise FilterError(f"isin() takes at most {MAX_VALUES:,} values. Give those episodes a tag.")
    literals = tuple(_literal(value, names[0]) for value in given if value is not None)
    test = Comparison(names, "isin", literals)
    return test if len(literals) == len(given) else test | Comparison(names, "is_null")


def _literal(value: Any, name: str) -> Literal:
    if isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, datetime.datetime) and name in ("created", "last_used"):
        value = value.timestamp()
    elif not isinstance(value, Name) and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float) and value == value:
        return (
            value if type(value) is bool else int(value) if isinstance(value, int) else float(value)
        )
    raise FilterError(
        f"{name} can be compared with a number, text or a bool, not {value!r:.60}. "
        "Use .isin() for several values, and .is_null() for none."
    )


def _needs_brackets(part: Any) -> NoReturn:
    raise FilterError(
        f"{part!r:.60} is not a filter. Put each comparison in brackets, "
        "as in (F.level >= 2) & (F.success == True)."
    )


class Name:
    """A field, a tag, or under `steps` a step's key. `F["any text"]` reaches any name."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Name":
        if name.startswith("__") or name == "_path":
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> "Name":
        if not isinstance(name, str):
            raise FilterError(
                f"A name must be text, not {name!r:.60}. Leave the index out: a dot enters a list."
            )
        return Name(f"{self._path}.{name}" if self._path else name)

    def __call__(self, where: Filter) -> Filter:
        """`F.steps.any(where)`: one step passes all of `where`, whose names are its keys."""
        if self._path != "steps.any":
            raise FilterError(
                f"{self!r} cannot be called. A name has isin(), contains() and is_null(), and "
                "F.steps has any()."
            )
        return some_step(where)

    def __eq__(self, value: object) -> Filter:  # type: ignore[override]
        return compare((self._path,), "==", value)

    def __ne__(self, value: object) -> Filter:  # type: ignore[override]
        return compare((self._path,), "!=", value)

    def __lt__(self, value: Literal) -> Filter:
        return compare((self._path,), "<", value)

    def __le__(self, value: Literal) -> Filter:
        return compare((self._path,), "<=", value)

    def __gt__(self, value: Literal) -> Filter:
        return compare((self._path,), ">", value)

    def __ge__(self, value: Literal) -> Filter:
        return compare((self._path,), ">=", value)

    def isin(self, values: Iterable[Literal | None]) -> Filter:
        """The value equals one of up to 100,000 `values`. None among them stands for absence."""
        return compare((self._path,), "isin", values)

    def contains(self, text: str, *, ignore_case: bool = False) -> Filter:
        """The value is text with `text` in it, or a dict with such text at any depth.

        In a list, text must equal `text`, as for Python's `in`, and other elements are searched.
        Keys are never searched. `F.steps.contains(text)` searches all of every step.

        Args:
            text: Taken literally, with no wildcards.
            ignore_case: Compare both sides as `str.casefold` gives them.
        """
        return contains(self._path, text, ignore_case)

    def is_null(self) -> Filter:
        """The value is absent or None."""
        return compare((self._path,), "is_null")

    def _misused(self, *_: object) -> NoReturn:
        _needs_brackets(self)

    __and__ = __rand__ = __or__ = __ror__ = __invert__ = __bool__ = __contains__ = _misused
    __iter__ = None
    __array_ufunc__ = None  # so that `np.int64(2) < F.level` comes here

    def __repr__(self) -> str:
        if all(map(str.isidentifier, self._path.split("."))):
            return f"F.{self._path}"
        return f"F[{self._path!r}]" if self._path else "F"


F = Name("")
