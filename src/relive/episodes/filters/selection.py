"""The episodes that a filter matches, and the cheapest way to reach them.

The store picks the index itself, by counting a bounded number of its entries. A planner would
guess from statistics, which a buffer that turns over all day keeps out of date.
"""

import copy
from typing import Any, NamedTuple

import sqlalchemy as sa

from relive.episodes.database.sql import Expression, Statement, among, constant, param, unindexed
from relive.episodes.database.tables import INDEXED, episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import Binder, Junction, Shape, Test, condition
from relive.episodes.filters.expressions import Filter
from relive.episodes.filters.names import Names, Source

_WALKED = ("", "cohort", "version", "uses", "success")


def _ends(*where: Expression) -> Statement:
    query = sa.select(episodes.c.seq).where(*where).limit(constant(1))
    orders = (episodes.c.seq, episodes.c.seq.desc())
    return Statement(sa.select(*(query.order_by(order).scalar_subquery() for order in orders)))


_ENDS = {False: _ends(), True: _ends(unindexed(episodes.c.finished == constant(1)))}


class Plan(NamedTuple):
    """A filter's shape, and where its candidates come from.

    `via` is "all", "span" (from `first` to `last`), "tickets" (a list), or a test with an index.
    `sieve` is a further test, which tickets must pass in its index before any episode is read.
    """

    shape: Junction
    via: Test | str
    sieve: Test | None = None

    def where(self, step: Any = None) -> list[Expression]:
        seq = episodes.c.seq
        found = [unindexed(condition(self.shape, step=step))] if self.shape.parts else []
        if isinstance(self.via, Test):
            return [seq.in_(indexes.scan(self.via)), *found]
        if self.sieve:
            return [seq.in_(indexes.sift(self.sieve)), *found]
        if self.via == "tickets":
            return [among(seq, param("tickets")), *found]
        return [in_span(seq), *found] if self.via == "span" else found


def in_span(seq: Expression) -> Expression:
    return seq.between(param("first"), param("last"))


class Selection:
    """A filter, bound within one transaction. `values` are the parameters of its plans."""

    def __init__(
        self, tx: Transaction, names: Names, where: Filter | None, finished: bool = False
    ) -> None:
        self.tx, self.names = tx, names
        self._binder = Binder(tx, names)
        self._finished = finished
        self.is_filtered = where is not None
        self._parts: list[Shape] = []
        self.driver: Test | None = None  # the test whose index lists the candidates
        self._driver_size = 0
        self._walked: set[int] = set()
        self._spanned = False
        self.values.update(first=0, last=MAX_INTEGER)
        if where is not None:
            self._require(self._binder.bind(where))
        if finished:
            self._require(self._binder.test(Source("column", "finished"), "equal", value=1))

    @property
    def values(self) -> dict[str, Any]:
        return self._binder.values

    @property
    def shape(self) -> Junction:
        return Junction(True, tuple(self._parts))

    @property
    def plan(self) -> Plan:
        return Plan(self.shape, self.driver or ("span" if self._spanned else "all"))

    @property
    def ticket_plan(self) -> Plan:
        """A label's index is far denser than the tables, so a miss there costs the least."""
        for test in [self.driver, *self._parts] if self.tx.backend.can_sift else []:
            if isinstance(test, Test) and test == Test("label", "", "equal", test.slot):
                rest = tuple(part for part in self._parts if part is not test)
                return Plan(Junction(True, rest), "tickets", test)
        return Plan(self.shape, "tickets")

    @property
    def span(self) -> range:
        """Every match has its `seq` in here."""
        if not self._spanned:
            self._spanned = True
            ((first, last),) = self.tx.rows(_ENDS[self._finished])
            impossible = first is None or Junction(False, ()) in self._parts
            self._clip(*((1, 0) if impossible else (first, last)))
        return range(self.values["first"], self.values["last"] + 1)

    @property
    def size(self) -> int:
        """How many candidates `plan` visits, at most."""
        return self._driver_size if self.driver else min(len(self.span), self.tx.state.episodes)

    def mentions(self, *columns: str) -> bool:
        return any(test.column in columns for test in _tests(self.shape))

    def having(self, source: Source, operator: str, **operands: Any) -> "Selection":
        """This selection under one more test, on values in their stored form."""
        other = copy.copy(self)
        other._binder = copy.copy(self._binder)
        other._binder.values = dict(self.values)
        other._parts, other._walked = list(self._parts), set(self._walked)
        other.is_filtered = True
        other._require(other._binder.test(source, operator, **operands))
        return other

    def for_listing(self) -> "Selection":
        """Prepare to visit every match: by an index if one leaves out nine episodes in ten."""
        if any(map(self._has_index, self._parts)):
            self.choose_driver(256)
            if self.driver is None:
                self.choose_driver(self.tx.state.episodes // 10)
        return self

    def choose_driver(self, limit: int) -> None:
        """Take the test whose index lists the fewest episodes, if that is under `limit`."""
        for test in reversed(self._parts):
            limit = min(limit, self._driver_size) if self.driver else limit
            if limit and isinstance(test, Test) and test != self.driver and self._has_index(test):
                size = indexes.count(self.tx, test, self.values, limit)
                if size < limit:
                    self.driver, self._driver_size = test, size

    def narrow_span(self, limit: int) -> None:
        """Shrink `span` to where the values that a test admits lie, if it admits under `limit`.

        Recent versions and unused episodes sit together at the end of a store, however large.
        """
        for test in self._parts:
            if not self.span or not isinstance(test, Test) or test.slot in self._walked:
                continue
            bounds = self._bounds(test)
            if bounds is None:
                continue
            name = test.column or keys.decode(self.values[f"name{test.slot}"])
            runs = indexes.runs(self.tx, Source(test.kind, name), *bounds, limit)
            if len(runs) < limit:
                self._walked.add(test.slot)
                first = min((run.first for run in runs), default=1)
                self._clip(first, max((run.last for run in runs), default=0))

    def _bounds(self, test: Test) -> tuple[Any, Any] | None:
        if test.negated or test.kind == "step" or test.column not in _WALKED:
            return None
        if test.operator == "equal":
            value = self.values[f"value{test.slot}"]
            return value, value + (1 if test.column else b"\0")
        if test.operator == "range":
            return self.values[f"low{test.slot}"], self.values[f"high{test.slot}"]
        return None

    def _clip(self, first: int, last: int) -> None:
        self.values.update(
            first=max(first, self.values["first"]), last=min(last, self.values["last"])
        )

    def _has_index(self, test: Shape) -> bool:
        if not isinstance(test, Test) or test.negated or test.kind == "step":
            return False
        if test.operator == "null":
            return test.column in ("reward", "success", "version")
        if test.column == "finished":
            return self.values.get(f"value{test.slot}") == 0
        return test.operator in ("equal", "among", "range") and test.column in ("", "id", *INDEXED)

    def _require(self, shape: Shape) -> None:
        if isinstance(shape, Junction) and shape.every:
            for part in shape.parts:
                self._require(part)
        elif not (isinstance(shape, Test) and self._merge_range(shape)):
            self._parts.append(shape)

    def _merge_range(self, new: Test) -> bool:
        """Fold `a <= x` and `x < b` into one range, which one index scan can serve."""
        if new.operator != "range" or new.negated or new.kind == "step":
            return False
        values = self.values
        for old in self._parts:
            if (
                isinstance(old, Test)
                and old._replace(slot=new.slot) == new
                and values.get(f"name{old.slot}") == values.get(f"name{new.slot}")
            ):
                for role, pick in (("low", max), ("high", min)):
                    mine, other = f"{role}{old.slot}", f"{role}{new.slot}"
                    values[mine] = pick(values[mine], values[other])
                return True
        return False


def _tests(shape: Shape) -> list[Test]:
    if isinstance(shape, Test):
        return [shape]
    return [test for part in shape.parts for test in _tests(part)]
