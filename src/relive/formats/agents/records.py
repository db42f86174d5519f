"""Any JSON records, each kept whole as the one step of an episode, for `transform` to shape."""

from collections.abc import Iterator
from typing import Any

from relive.formats.conversations.assembly import USUAL_KEYS, label_of
from relive.formats.conversations.entries import EpisodeFormat, ImportState, Json


def _read(record: Any, state: ImportState) -> Iterator[Json]:
    named = map(record.get, USUAL_KEYS["task"][0]) if isinstance(record, dict) else ()
    task = next((label for label in map(label_of, named) if label is not None), "record")
    yield {"task": task, "steps": [{"record": record}]}


FORMAT = EpisodeFormat("records", lambda record: False, _read, None)
