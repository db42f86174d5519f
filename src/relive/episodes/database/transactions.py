"""One connection that threads take turns on, and that outlives forks and restarts."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from relive.episodes.database.backend import Backend, Conflict, Mode, Transaction
from relive.episodes.database.forks import Link, no_fork
from relive.episodes.database.receipts import Receipts
from relive.errors import ArgumentError, StorageError

__all__ = ["Database", "Result", "Transaction"]

Result = TypeVar("Result")
Work = Callable[[Transaction], Result]

_OPTIMISTIC_TRIES = 3  # Then a write takes the lock first, so that it cannot starve.


class Database:
    """Runs functions in transactions, again if the database was busy or the server went away."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.step_keys: set[bytes] = set()  # that the store is known to have recorded
        self._lock = threading.RLock()
        self._link = Link(self, reopens=backend.url is not None)
        self._current: Transaction | None = None
        self._receipts = Receipts()

    def read(self, work: Work[Result]) -> Result:
        """Run `work` on one snapshot, without holding up any writer."""
        return self._transact("read", work)

    def write(self, work: Work[Result], *, optimistic: bool = False) -> Result:
        """Run `work` as the only writer, and commit it once, whatever happens to the connection.

        An `optimistic` one may read before it has the lock, and must then call `expect`.
        """
        commits: dict[int | None, tuple[Any, Result]] = {}  # by receipt, each with its connection

        def in_doubt() -> bool:
            return any(connection.closed for connection, _ in commits.values())

        def signed(tx: Transaction) -> Result:
            if in_doubt():
                tx.lock()
                if (number := self._receipts.last(tx)) in commits:
                    return commits[number][1]
            tx.check_format()
            result = work(tx)
            if tx.backend.is_remote and (tx.has_written or in_doubt()):
                commits[self._receipts.sign(tx)] = tx.connection, result
            return result

        try:
            for _ in range(_OPTIMISTIC_TRIES if optimistic else 0):
                with suppress(Conflict):
                    return self._transact("optimistic", signed)
            return self._transact("locked", signed)
        except StorageError as error:
            if in_doubt():
                raise StorageError(f"{error} The call may or may not have taken effect.") from None
            raise

    def restructure(self, work: Work[Result]) -> Result:
        """Like `write`, for a database that may have no tables yet, or older ones."""
        return self._transact("locked", work)

    def attempt(self, action: Callable[[Any], Result]) -> Result:
        """Call `action` with a live connection, and turn the driver's errors into relive's."""
        link, first_failure = self._link, None
        while True:
            with no_fork(), self._lock:
                if link.closed:
                    raise StorageError(
                        f"The store at {self.backend.name} is closed. Open it again."
                    )
                if link.busy:
                    return action(link.connection)
                try:
                    link.busy = True
                    if link.is_lost:
                        link.connection = self.backend.connect()
                    return action(link.connection)
                except self.backend.driver_error as error:
                    patience = self.backend.patience(error, link.connection)
                    failure = self.backend.explain(error)
                finally:
                    link.busy = False
                if lost := link.is_lost:
                    link.disconnect()
            first_failure = first_failure or time.monotonic()
            if time.monotonic() - first_failure >= patience:
                raise failure
            time.sleep(0.05 if lost else 0.001)

    def _transact(self, mode: Mode, work: Work[Result]) -> Result:
        return self.attempt(lambda connection: self._run(connection, mode, work))

    def _run(self, connection: Any, mode: Mode, work: Work[Result]) -> Result:
        if self._current is not None:
            if mode != "read":
                raise ArgumentError("A weight function can read the store, but not write or draw.")
            return work(self._current)
        try:
            self._current = tx = self.backend.begin(connection, mode)
            result = work(tx)
            tx.commit()
        except BaseException as cause:
            with suppress(*self.backend.driver_error):
                self.backend.roll_back(connection, cause)
            raise
        finally:
            self._current = None
            if mode != "read":
                self.backend.after_write(connection)
        for callback in tx.after_commit:
            callback()
        return result

    def is_stale(self) -> bool:
        """Whether reads come from a copy that the store has moved on from."""
        return False

    def close(self) -> None:
        with no_fork(), self._lock:
            self._link.closed = True
            self._link.disconnect()
