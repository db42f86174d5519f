"""One call's filter, from what the user wrote to the transaction that uses its matches."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from relive._warnings import warn
from relive.episodes.database.transactions import Database, Transaction
from relive.episodes.filters.expressions import Comparison, Filter, comparisons
from relive.episodes.filters.fields import FLAGS, LABELS, field_of
from relive.episodes.filters.names import Names
from relive.episodes.filters.parsing import Where, as_filter
from relive.episodes.filters.scan import Scan, Unscanned, Verdicts
from relive.episodes.filters.selection import Selection
from relive.errors import FilterError, FilterWarning

Result = TypeVar("Result")

_ALLOWANCE = 512  # episodes decoded within a transaction


class Search:
    """Runs functions of a `Selection`, each in one transaction. It may start one several times.

    `finished` keeps to finished episodes, and `by_step` applies all tests of steps to one step.
    `strict` refuses a name that looks misspelt; `changing` also refuses a literal of a wrong kind.
    """

    def __init__(
        self,
        database: Database,
        names: Names,
        where: Where,
        *,
        finished: bool = False,
        by_step: bool = False,
        strict: bool = False,
        changing: bool = False,
    ) -> None:
        self._database, self._names, self._where = database, names, as_filter(where)
        self._finished, self._by_step = finished, by_step
        self._strict, self._changing = strict or changing, changing
        self._resolved: Filter | None = None
        self._verdicts: Verdicts | None = None

    def read(self, work: Callable[[Selection], Result]) -> Result:
        transact: Callable[..., Result] = self._database.read
        return self._run(transact, work)

    def write(self, work: Callable[[Selection], Result], **options: Any) -> Result:
        transact: Callable[..., Result] = partial(self._database.write, **options)
        return self._run(transact, work)

    def _run(self, transact: Callable[..., Result], work: Callable[[Selection], Result]) -> Result:
        # The allowance grows, so that writers who outrun the scan cannot put the call off for ever.
        allowance = _ALLOWANCE
        while True:
            try:
                return transact(lambda tx, most=allowance: work(self._select(tx, most)))
            except Unscanned as unscanned:
                stamps = unscanned.stamps
            assert self._verdicts is not None
            self._verdicts.catch_up(self._database, stamps)
            allowance += _ALLOWANCE

    def _select(self, tx: Transaction, allowance: int) -> Selection:
        if self._where is not None and self._resolved is None:
            self._resolved = self._resolve(tx, self._where)
        selection = Selection(tx, self._names, self._resolved, self._finished, self._by_step)
        if not selection.is_exact:
            assert self._resolved is not None
            if self._verdicts is None:
                self._verdicts = self._names.recent.verdicts(tx, self._resolved, self._by_step)
            selection.scan = Scan(tx, self._verdicts, allowance)
        return selection

    def _resolve(self, tx: Transaction, where: Filter) -> Filter:
        doubts: list[str] = []
        resolved = self._names.resolve(tx, where, doubts)
        if self._changing:
            for test in comparisons(resolved):
                _check_kind(test)
        for doubt in dict.fromkeys(doubts):
            if self._strict:
                raise FilterError(doubt)
            warn_of_absence(doubt)
        return resolved


def _check_kind(test: Comparison) -> None:
    """`success != 1` matches every episode, which nobody means to remove."""
    field = field_of(test.names[0])
    if not field.is_built_in or test.operator == "is_null":
        return
    wanted, kinds = "a number", {int, float}
    if field.name in FLAGS:
        wanted, kinds = "True or False", {bool}
    elif field.name in ("id", *LABELS):
        wanted, kinds = "text or a number", {str, int, float}
    for literal in test.value if test.operator == "isin" else [test.value]:
        if type(literal) not in kinds:
            raise FilterError(
                f"{field.name} holds {wanted}, so it cannot be compared with {literal!r:.60}. "
                "Nothing was changed."
            )


def warn_of_absence(doubt: str) -> None:
    warn(f"{doubt} It counts as absent.", FilterWarning)
