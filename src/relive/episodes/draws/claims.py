"""Draws that are recorded under a key, and whose episodes are kept until it is released."""

import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from relive.episodes import ranking
from relive.episodes.database import fetching
from relive.episodes.database.sql import Insertion, Statement, among, constant, param
from relive.episodes.database.tables import Bytes, claims, episodes, state
from relive.episodes.database.transactions import Transaction
from relive.episodes.encoding import keys
from relive.episodes.encoding.records import MAX_ID_BYTES, scalar
from relive.episodes.episode import Label
from relive.errors import ArgumentError, CapacityError, IdError

MAX_OPEN = 10_000

_INSERT = Insertion(claims, number="(SELECT clock FROM relive_state) + {}")
_under_keys = among(claims.c.key, param("keys", Bytes))
_FIND = Statement(sa.select(*claims.c["request", "members"]).where(_under_keys))
_FORGET = Statement(claims.delete().where(_under_keys))
_KEYS = Statement(sa.select(claims.c.key).order_by(claims.c.number))
_OPEN = Statement(sa.select(sa.func.count()).select_from(claims))

_these = among(episodes.c.seq, param("seqs"))
_HOLD = Statement(episodes.update().where(_these).values(claims=episodes.c.claims + param("times")))
_uses_left = episodes.c.uses > param("times")
_GIVE_BACK = Statement(
    episodes.update()
    .where(episodes.c.seq == param("which"))
    .values(
        uses=sa.case((_uses_left, episodes.c.uses - param("times")), else_=constant(0)),
        last_used=sa.case((_uses_left, episodes.c.last_used)),
        written=sa.select(state.c.clock).scalar_subquery() + param("later"),
    )
)


def _sum_of_unclaimed(column: str) -> sa.ColumnElement[int]:
    total = sa.func.coalesce(sa.func.sum(episodes.c[column]), constant(0))
    query = sa.select(total).where(_these, episodes.c.claims == constant(0))
    return query.scalar_subquery() * param("sign")


_COUNT = Statement(
    state.update().values(
        claimed=state.c.claimed + _sum_of_unclaimed("finished"),
        claimed_steps=state.c.claimed_steps + _sum_of_unclaimed("length"),
    )
)


class Claim(NamedTuple):
    key: bytes
    request: str  # the call and its sizes, which a repeat must match

    def __str__(self) -> str:
        return f"The claim {keys.decode(self.key)!r:.60}"


def key_of(given: Any) -> bytes:
    given = scalar(given)
    if isinstance(given, bool) or not isinstance(given, str | numbers.Integral):
        raise ArgumentError(f"A claim's key must be text or a whole number, not {given!r:.60}.")
    key = keys.encode(str.__str__(given) if isinstance(given, str) else int(given))
    if len(key) > MAX_ID_BYTES:
        raise ArgumentError(f"A claim's key can have at most {MAX_ID_BYTES} bytes.")
    return key


def keys_of(given: Any) -> list[bytes]:
    is_list = isinstance(scalar(given), Iterable) and not isinstance(given, str | bytes)
    return [key_of(key) for key in (given if is_list else [given])]


def repeat(tx: Transaction, claim: Claim) -> list[list[fetching.Packed]] | None:
    """What was drawn under the claim, as it is now; None if nothing was."""
    for request, members in tx.rows(_FIND, keys=[claim.key]):
        if request.decode() != claim.request:
            raise ArgumentError(
                f"{claim} was made by {request.decode()}, so {claim.request} cannot repeat it. "
                "Use another key, or release it."
            )
        chosen = msgspec.json.decode(members)
        found = {packed.seq: packed for packed in fetching.fetch(tx, [*chain(*chosen)])}
        if lost := sum(map(len, chosen)) - len(found):
            raise IdError(
                f"{claim} has lost {lost} of its episodes to remove or clear. Release it."
            )
        return [[found[seq] for seq in members] for members in chosen]
    return None


def record(tx: Transaction, claim: Claim, chosen: list[list[int]]) -> None:
    if tx.value(_OPEN) >= MAX_OPEN:
        raise CapacityError(
            f"{MAX_OPEN:,} claims are open, which is the limit. Call store.release() with the keys "
            "that a checkpoint has passed; store.claims() lists them."
        )
    seqs = [*chain(*chosen)]
    ranking.unrank(tx, seqs)
    (later,) = tx.tick("clock")
    tx.insert(_INSERT, [(claim.key, later, claim.request.encode(), msgspec.json.encode(chosen))])
    tx.run(_COUNT, seqs=seqs, sign=1)
    tx.run(_HOLD, seqs=seqs, times=1)


def open_keys(tx: Transaction) -> list[Label]:
    return [keys.decode(key) for key in tx.column(_KEYS)]


def holders(tx: Transaction, claim_keys: list[bytes]) -> tuple[int, Counter[int]]:
    """How many of these claims are open, and how many of them hold each episode."""
    found = tx.rows(_FIND, keys=claim_keys) if claim_keys else []
    held = (seq for _, members in found for seq in chain(*msgspec.json.decode(members)))
    return len(found), Counter(held)


def release(tx: Transaction, claim_keys: list[bytes], used: bool) -> int:
    released, held = holders(tx, claim_keys)
    if released:
        tx.run(_FORGET, keys=claim_keys)
        for times in set(held.values()):
            tx.run(_HOLD, seqs=[seq for seq in held if held[seq] == times], times=-times)
        tx.run(_COUNT, seqs=list(held), sign=-1)
        if not used:
            give_back(tx, [*held.elements()])
        ranking.rank(tx, list(held))
    return released


def give_back(tx: Transaction, seqs: Sequence[int]) -> None:
    """Take a use off each episode, and make it the newest for eviction."""
    for seq, times in sorted(Counter(seqs).items()):
        (later,) = tx.tick("clock")
        tx.run(_GIVE_BACK, which=seq, times=times, later=later)
