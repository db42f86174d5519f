"""Putting episodes into a store."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import relive
from relive.errors import CapacityError, FieldError, FormatError
from relive.formats.conversations.chat import Step
from relive.formats.conversations.entries import ImportState
from relive.formats.conversations.plain import to_plain
from relive.formats.files.drafts import scratch_folder
from relive.formats.report import Report

_OUTCOME = ("reward", "success", "quality", "version", "group")


def transformed(
    episodes: Iterable[Any], transform: Callable[[dict[str, Any]], Any], report: Report
) -> Iterator[Any]:
    for episode in episodes:
        result = transform(dict(episode) if isinstance(episode, Mapping) else episode.to_dict())
        if result is None:
            report.leave_out("episodes for which transform gave None")
        else:
            yield result


def add_to(store: "relive.EpisodeStore", episodes: Iterable[Any], state: ImportState) -> None:
    """Add all of the episodes or none. One in `state.growing` may extend a stored one."""
    report, before = state.report, len(store)
    if before:
        state.held = store.get
    with _Growth(store) as growth:
        try:
            ids = store.add_many(growth.others(episodes, state.growing))
        except FieldError as error:
            if not report.where:
                raise
            cause = re.sub(r"^episodes\[\d+\]: ", "", str(error))
            raise FormatError(f"{report.where}: {cause}") from None
        growth.apply(report)
    report.count = len(ids) + growth.known + state.known
    distinct = len(set(ids))
    report.leave_out("copies of an episode that was read already", len(ids) - distinct)
    if state.corrected and before and ids and store._migrated:
        report.note(
            "The first release of relive filled this store, and read files of this layout "
            "otherwise, under other ids. If it read these, the store now holds duplicates: remove "
            "the older ones, or import into a new store."
        )
    if distinct > (held := len(store)):
        report.note(f"The {distinct:,} episodes exceed the store's limits, so it holds {held:,}.")


class _Growth(ExitStack):
    """Sets aside the episodes that the store holds in an earlier or a later state."""

    def __init__(self, store: "relive.EpisodeStore") -> None:
        super().__init__()
        self._store = store
        self._grown: relive.EpisodeStore | None = None
        self._given: dict[Any, list[str]] = {}
        self.known = 0

    def others(self, episodes: Iterable[Any], growing: Container[Any]) -> Iterator[Any]:
        for episode in episodes:
            label = episode.get("id") if isinstance(episode, Mapping) else None
            may_grow = isinstance(label, str | int) and label in growing
            held = self._store.get(episode["id"]) if may_grow else None
            if held is None or not isinstance(episode.get("steps"), list):
                yield episode
            elif _are_among(episode["steps"], held.steps):
                self.known += 1
            elif _are_among(held.steps, episode["steps"]):
                self._waiting().add(episode)
                self._given[label] = [name for name in _OUTCOME if episode.get(name) is not None]
                self.known += 1
            else:
                yield episode  # The store refuses it, and says why.

    def _waiting(self) -> "relive.EpisodeStore":
        """A store on disk, which checks each episode now and keeps it out of memory."""
        if self._grown is None:
            folder = self.enter_context(scratch_folder())
            self._grown = self.enter_context(relive.EpisodeStore(folder / "grown.db"))
        return self._grown

    def apply(self, report: Report) -> None:
        if self._grown is None:
            return
        extended = 0
        for episode in self._grown:
            # The newcomers may have evicted it.
            if episode.id is None or (held := self._store.get(episode.id)) is None:
                continue
            given = {name: getattr(episode, name) for name in self._given[episode.id]}
            task = episode.task if held.task == held.id else held.task
            try:
                self._store.update(
                    episode.id, steps=episode.steps, task=task, tags=episode.tags, **given
                )
                extended += 1
            except CapacityError:
                report.leave_out("new steps of episodes that would outgrow max_steps")
        if extended:
            report.note(f"Stored episodes that had grown were extended: {extended:,}.")


def _are_among(steps: list[Step], others: list[Step]) -> bool:
    """Whether `others` has each of `steps`, in their order, and perhaps with more keys."""
    remaining = map(to_plain, others)
    return all(
        any(step.items() <= other.items() for other in remaining) for step in map(to_plain, steps)
    )
