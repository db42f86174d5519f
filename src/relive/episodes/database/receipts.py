"""Tells whether a commit whose answer was lost went through, so that no call is lost or doubled.

Each thread numbers its commits, and each commit stores its number. A commit that arrives after a
higher number, long after its sender gave up on it, fails.
"""

import os
import threading
import time

import sqlalchemy as sa

from relive.episodes.database.backend import Transaction
from relive.episodes.database.sql import Insertion, Statement, param
from relive.episodes.database.tables import Bytes, receipts

_KEPT_SECONDS = 24 * 3600

_SIGN = Insertion(
    receipts,
    "ON CONFLICT (sender) DO UPDATE SET time = excluded.time, number = "
    "CASE WHEN relive_receipts.number < excluded.number THEN excluded.number END",
)
_LAST = Statement(sa.select(receipts.c.number).where(receipts.c.sender == param("sender", Bytes)))
# Each new sender looks over a few of the others, since a day can bring millions of them.
_FORGET = Statement(
    sa.text(
        "DELETE FROM relive_receipts WHERE time < :time AND sender = ANY(ARRAY("
        "SELECT sender FROM relive_receipts WHERE sender > :sender ORDER BY sender LIMIT 16))"
    )
)


class Receipts(threading.local):
    def __init__(self) -> None:
        self._name, self._number = os.urandom(12), 0

    @property
    def _sender(self) -> bytes:
        return b"%s%d" % (self._name, os.getpid())

    def sign(self, tx: Transaction) -> int:
        if not self._number:
            tx.run(_FORGET, sender=self._sender, time=time.time() - _KEPT_SECONDS)
        self._number += 1
        tx.insert(_SIGN, [(self._sender, self._number, time.time())])
        return self._number

    def last(self, tx: Transaction) -> int | None:
        number: int | None = tx.value(_LAST, sender=self._sender)
        return number
