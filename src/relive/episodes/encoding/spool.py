"""Holds the records of one `add_many` until all have passed their checks."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import msgspec

from relive.episodes.encoding.records import Record, id_of, record_of
from relive.episodes.episode import Label
from relive.errors import FieldError, StorageError

_BATCH_RECORDS = 1024
_BATCH_BYTES = 16 * 2**20


class Spool(ExitStack):
    """Batches of records: the last in memory, those before it in a temporary file.

    The source is read to its end before the store is locked, so a slow one holds up no other
    writer, and it may itself read from the store.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ids: list[Label] = []
        self._batch: list[Record] = []
        self._file: IO[bytes] | None = None
        self._lengths: list[int] = []

    def fill(self, episodes: Iterable[Any]) -> None:
        size = 0
        for index, episode in enumerate(episodes):
            try:
                record = record_of(episode)
            except FieldError as error:
                raise FieldError(f"episodes[{index}]: {error}") from None
            if len(self._batch) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                self._spill()
                size = 0
            self._batch.append(record)
            self.ids.append(id_of(record))
            size += record.header.size + record.body.size + sum(it[1] for it in record.body.blobs)

    def _spill(self) -> None:
        try:
            if self._file is None:
                self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._lengths.append(self._file.write(msgspec.msgpack.encode(self._batch)))
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"add_many cannot write its temporary file ({error}). Point TMPDIR at a folder "
                "with room, or add fewer episodes a call."
            ) from error
        self._batch = []

    def batches(self) -> Iterator[list[Record]]:
        if self._file is not None:
            self._file.seek(0)
            for length in self._lengths:
                yield msgspec.msgpack.decode(self._file.read(length), type=list[Record])
        yield self._batch
