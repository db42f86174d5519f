"""The episodes that a filter matches, and the cheapest way to reach them.

The store picks the index itself, by counting a bounded number of its entries. A planner would
guess from statistics, which a buffer that turns over all day keeps out of date.
"""

import copy
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from relive.episodes.database.backend import Row
from relive.episodes.database.sql import (
    Expression,
    Query,
    Statement,
    among,
    constant,
    paged,
    param,
    spaced,
    statement,
    unindexed,
)
from relive.episodes.database.tables import INDEXED, episodes
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_INTEGER
from relive.episodes.filters import indexes
from relive.episodes.filters.conditions import (
    NEVER,
    Binder,
    Junction,
    Shape,
    Test,
    condition,
    value_of,
)
from relive.episodes.filters.expressions import Comparison, Filter, comparisons
from relive.episodes.filters.fields import FINISHED, GROUP, SEQ, Field, field_of
from relive.episodes.filters.names import Names, Order
from relive.episodes.filters.scan import REVISIONS, Ints, Scan

_WALKED = ("", GROUP.name, "version", "uses", "success")


class Plan(NamedTuple):
    """A filter's shape, and where its candidates come from.

    `via` is a test with an index, a column whose values are listed, "span" or "all".
    """

    shape: Junction
    via: Test | str

    def where(self) -> list[Expression]:
        seq = episodes.c.seq
        found = [unindexed(condition(self.shape))] if self.shape.parts else []
        if isinstance(self.via, Test):
            return [seq.in_(indexes.entries(self.via)), *found]
        if self.via not in ("all", "seq"):
            found.insert(0, seq.between(param("first"), param("last")))
        if self.via not in ("all", "span"):
            found.insert(0, among(episodes.c[self.via], param("listed")))
        return found


def _stamp(sure: Shape) -> Expression:
    revision = episodes.c.revision.op("&")(constant(REVISIONS - 1))
    stamp = episodes.c.seq * constant(REVISIONS) + sa.Grouping(revision)
    return sa.case((condition(sure), -stamp), else_=stamp)


@statement
def _rows(
    plan: Plan, sure: Shape | None, columns: tuple[str, ...], order: tuple[tuple[str, bool], ...]
) -> Query:
    """Each candidate's `seq`, or given `sure` its stamp, and its values under `columns`."""
    values = [value_of(column, f"field{place}") for place, column in enumerate(columns)]
    query = sa.select(episodes.c.seq if sure is None else _stamp(sure), *values)
    for place, (column, descending) in enumerate(order):
        value = value_of(column, f"order{place}")
        term = value.desc() if descending else value.asc()
        query = query.order_by(term.nulls_last() if getattr(value, "nullable", True) else term)
    newest_first = bool(order) and order[-1][1]
    # Sorting by the bare column would lead a planner through the whole table in that order.
    seq = episodes.c.seq + constant(0) if plan.via == GROUP.name else episodes.c.seq
    return paged(query.where(*plan.where()).order_by(seq.desc() if newest_first else seq))


@statement
def _joined(plan: Plan, sure: Shape | None) -> Query:
    return sa.select(spaced(episodes.c.seq if sure is None else _stamp(sure))).where(*plan.where())


@statement
def _count(plan: Plan) -> Query:
    return sa.select(sa.func.count()).select_from(episodes).where(*plan.where())


def _ends(*where: Expression) -> Statement:
    query = sa.select(episodes.c.seq).where(*where).limit(constant(1))
    orders = (episodes.c.seq, episodes.c.seq.desc())
    return Statement(sa.select(*(query.order_by(order).scalar_subquery() for order in orders)))


_ENDS = {False: _ends(), True: _ends(unindexed(episodes.c.finished == constant(1)))}


class Selection:
    """A filter within one transaction. Unless it `is_exact`, SQL narrows and `scan` decides."""

    scan: Scan

    def __init__(
        self,
        tx: Transaction,
        names: Names,
        where: Filter | None = None,
        finished: bool = False,
        by_step: bool = False,
    ) -> None:
        self.tx, self.names = tx, names
        self.is_filtered = where is not None
        self._tests = [] if where is None else comparisons(where)
        self._binder = Binder([test for test in self._tests if _enters_a_container(tx, test)])
        self._finished = finished
        self._parts: list[Shape] = []
        self._sure: Shape | None = None  # what passes without a scan, if some episodes need one
        self.index: Test | None = None  # the test whose index lists the candidates
        self._index_size = 0
        self._walked: set[int] = set()
        self._spanned = False
        self.values.update(first=0, last=MAX_INTEGER)
        if where is not None:
            self._require(self._binder.bind(where, True, by_step))
            if not self._binder.is_exact:
                self._sure = NEVER if by_step else self._binder.bind(where, False, False)
        if finished:
            self._require(self._binder.test(FINISHED, "equal", value=1))

    def rows(
        self,
        *fields: Field,
        among: tuple[Field, list[int]] | None = None,
        order: Order = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Row]:
        """A page of matches, each as its `seq` and its stored values under `fields`.

        `among` keeps to listed values of `SEQ` or `GROUP`. Absent values come last in `order`, and
        ties go by arrival, in the last name's direction.
        """
        plan, values = self.plan, dict(self.values)
        if among is not None:
            plan, values["listed"] = Plan(self.shape, among[0].name), among[1]
        values |= {f"field{n}": keys.text(field.name) for n, field in enumerate(fields)}
        values |= {f"order{n}": keys.text(field.name) for n, (field, _) in enumerate(order)}
        columns = tuple(field.column for field in fields)
        terms = tuple((field.column, descending) for field, descending in order)
        limit = MAX_INTEGER if limit is None else limit
        query = _rows(plan, self._sure, columns, terms)
        if self.is_exact:
            return self.tx.rows(query, **values, limit=limit, offset=offset)
        rest, size = self.tx.rows(query, **values, limit=MAX_INTEGER, offset=0), offset + limit
        found: list[Row] = []
        while rest and len(found) < offset + limit:
            part, rest, size = rest[:size], rest[size:], 2 * size + 64
            passed = self.scan.judge(np.array([row[0] for row in part])).tolist()
            found += [(abs(row[0]) // REVISIONS, *row[1:]) for row in compress(part, passed)]
        return found[offset : offset + limit]

    def next_page(self, first: int, last: int, size: int) -> tuple[list[int], int | None]:
        """The matches among the next `size` candidates, and where to go on from, if anywhere."""
        query = _rows(Plan(self.shape, "span"), self._sure, (), ())
        values = self.values | {"first": first, "last": last, "limit": size, "offset": 0}
        seqs = passed = np.array(self.tx.column(query, **values), np.int64)
        if not self.is_exact:
            passed, seqs = abs(seqs[self.scan.judge(seqs) > 0]) // REVISIONS, abs(seqs) // REVISIONS
        return passed.tolist(), int(seqs[-1]) + 1 if len(seqs) == size else None

    def verdicts(self) -> tuple[Ints, Ints]:
        """Every match's `seq` in order, and what the scan said of it: by step, how many pass."""
        listed = indexes.numbers(self.tx.value(_joined(self.plan, self._sure), **self.values))
        if self.is_exact:
            return np.sort(listed), np.ones_like(listed)
        listed = listed[np.argsort(abs(listed))]
        verdicts = self.scan.judge(listed)
        return abs(listed[verdicts > 0]) // REVISIONS, verdicts[verdicts > 0]

    def seqs(self) -> Ints:
        return self.verdicts()[0]

    def count(self) -> int:
        if not self.is_exact:
            return len(self.for_listing().seqs())
        if not self._parts:
            return self.tx.state.episodes
        return int(self.tx.value(_count(self.for_listing().plan), **self.values))

    def in_sql(self) -> tuple[Plan, dict[str, Any]]:
        """A plan and its values that give all the matches and no more, for a query of one's own."""
        return self.pinned().for_listing().plan, self.values

    @property
    def is_exact(self) -> bool:
        return self._sure is None

    @property
    def values(self) -> dict[str, Any]:
        return self._binder.values

    @property
    def shape(self) -> Junction:
        return Junction(True, tuple(self._parts))

    @property
    def plan(self) -> Plan:
        return Plan(self.shape, self.index or ("span" if self._spanned else "all"))

    @property
    def span(self) -> range:
        """Every match has its `seq` in here."""
        if not self._spanned:
            self._spanned = True
            ((first, last),) = self.tx.rows(_ENDS[self._finished])
            self._clip(*((1, 0) if first is None or NEVER in self._parts else (first, last)))
        return range(self.values["first"], self.values["last"] + 1)

    @property
    def size(self) -> int:
        """How many candidates `plan` visits, at most."""
        return self._index_size if self.index else min(len(self.span), self.tx.state.episodes)

    def candidates(self) -> Ints | None:
        """What the chosen index lists, which includes every match; None if none is chosen."""
        return None if self.index is None else indexes.listed(self.tx, self.index, self.values)

    def mentions(self, *columns: str) -> bool:
        return any(test.names[0] in columns for test in self._tests)

    def having(self, field: Field, value: Any) -> "Selection":
        """The matches with this value under `field`, as `rows` gives it; None for no value."""
        other = copy.copy(self)
        other._binder = copy.copy(self._binder)
        other._binder.values = dict(self.values)
        other._parts, other._walked = list(self._parts), set(self._walked)
        other.is_filtered = True
        if value is None:
            other._require(other._binder.test(field, "null"))
        else:
            stored = value if field.column else keys.shortened(value)
            other._require(other._binder.test(field, "equal", value=stored))
        return other

    def pinned(self) -> "Selection":
        """This selection made exact: the list that the scan passed takes the filter's place."""
        if not self.is_exact:
            seqs = self.for_listing().seqs().tolist()
            self.index, self._index_size = self._binder.test(SEQ, "among", value=seqs), len(seqs)
            self._parts, self._sure = [self.index], None
        return self

    def for_listing(self) -> "Selection":
        """Prepare to visit every match: by an index if one leaves out nine episodes in ten."""
        if any(map(self._has_index, self._parts)):
            self.choose_index(256)
            if self.index is None:
                self.choose_index(self.tx.state.episodes // 10)
        return self

    def choose_index(self, limit: int) -> None:
        """Take the test whose index lists the fewest episodes, if that is under `limit`."""
        for test in reversed(self._parts):
            limit = min(limit, self._index_size) if self.index else limit
            if limit and isinstance(test, Test) and test != self.index and self._has_index(test):
                size = indexes.count(self.tx, test, self.values, limit)
                if size < limit:
                    self.index, self._index_size = test, size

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
            runs = indexes.runs(self.tx, Field(test.kind, name), *bounds, limit)
            if len(runs) < limit:
                self._walked.add(test.slot)
                first = min((run.first for run in runs), default=1)
                self._clip(first, max((run.last for run in runs), default=0))

    def _bounds(self, test: Test) -> tuple[Any, Any] | None:
        if test.negated or test.column not in _WALKED:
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
        if not isinstance(test, Test) or test.negated:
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
        if new.operator != "range" or new.negated:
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


def _enters_a_container(tx: Transaction, test: Comparison) -> bool:
    """Whether some episode has a tag's value for this test where the labels do not show it."""
    field = field_of(test.names[0])
    if field.kind != "label" or field.is_built_in:
        return False
    searches = test.operator == "contains" and indexes.holds_containers(tx, field.name)
    return searches or bool(indexes.lists_among(tx, field.parents))
