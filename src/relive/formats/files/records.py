"""JSON records, one at a time: from JSON Lines, from an array, or from whole documents."""

import json
import re
from collections.abc import Generator
from contextlib import closing
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from relive.errors import FormatError
from relive.formats.files.sources import Source

MAX_RECORD_BYTES = 64 << 20
MAX_NESTING = 128

_PIECE = 1 << 18
_SPACE = re.compile(r"\s*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_decode = msgspec.json.Decoder().decode
_decode_prefix = json.JSONDecoder().raw_decode


class Record(NamedTuple):
    """A JSON value, the line where it starts, and its index if it is an item of an array."""

    value: Any
    source: Source
    line: int
    item: int | None = None

    @property
    def where(self) -> str:
        """The start of an error's message."""
        item = "" if self.item is None else f", item {self.item + 1}"
        return f"{self.source}, line {self.line}{item}"


def looks_like_json(source: Source) -> bool:
    return bool(re.match(r'\{\s*(["\'}]|$)|\[\s*([\[\]{"]|$)', source.start))


def first_record(source: Source) -> Record | None:
    with closing(json_records(source)) as records:
        return next(records, None)


def json_records(source: Source) -> Generator[Record, None, None]:
    """Each line's value, each item of a top-level array, or each document, in bounded memory.

    NaN and Infinity are read as Python writes them. Anything else that is not JSON, and a record
    past `MAX_RECORD_BYTES` or `MAX_NESTING`, is a `FormatError` that names the line.
    """
    with source.open_text() as file:
        if source.start.startswith("["):
            yield from _Documents(source, file, "", 1).records()
            return
        number = 0
        while line := file.readline(MAX_RECORD_BYTES + 2):
            number += 1
            if line.isspace():
                continue
            try:
                value = _decode(_checked(line.removesuffix("\n"), source, number))
            except msgspec.DecodeError:
                # The slower parser takes NaN and several lines, and says where a fault is.
                documents = _Documents(source, file, line, number)
                yield from documents.records(until_line_end=True)
                number = documents.line - 1
            else:
                yield Record(value, source, number)


def json_members(source: Source, opened: str) -> Generator[tuple[str, Record], None, None]:
    """Each key of a file's objects with its value, and the key `opened` with each of its items."""
    with source.open_text() as file:
        yield from _Documents(source, file, "", 1).members(opened)


def json_value(content: bytes, where: str) -> Any:
    """One JSON document that is in memory already."""
    if _nesting_exceeded(content):
        raise FormatError(f"{where} is nested deeper than the limit of {MAX_NESTING} levels.")
    try:
        return json.loads(content)
    except ValueError as error:
        raise FormatError(f"{where} is not valid JSON: {error}.") from None


def _checked(text: str, source: Source, line: int) -> bytes:
    try:
        raw = text.encode()
    except UnicodeEncodeError as error:
        line += text.count("\n", 0, error.start)
        raise FormatError(f"{source}, line {line} is not UTF-8. Save the file as UTF-8.") from None
    if len(raw) > MAX_RECORD_BYTES:
        raise _too_large(source, line)
    if len(raw) > MAX_NESTING and _nesting_exceeded(raw):
        raise _too_deep(source, line)
    return raw


def _nesting_exceeded(raw: bytes) -> bool:
    if raw.count(b"[") + raw.count(b"{") <= MAX_NESTING:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    outside_text = ~np.logical_xor.accumulate(codes == ord('"'))
    depths = np.cumsum(_DEPTH_CHANGE[codes] * outside_text, dtype=np.int32)
    return bool(depths.max(initial=0) > MAX_NESTING)


def _too_large(source: Source, line: int) -> FormatError:
    return FormatError(
        f"{source}, line {line}: the record is larger than the limit of "
        f"{MAX_RECORD_BYTES >> 20} MiB. Split it into several records."
    )


def _too_deep(source: Source, line: int) -> FormatError:
    return FormatError(
        f"{source}, line {line}: the record is nested deeper than the limit of {MAX_NESTING} "
        "levels. Flatten it."
    )


class _Documents:
    """Values that need not keep to a line each, parsed from a window that slides over the text."""

    def __init__(self, source: Source, file: IO[str], text: str, line: int) -> None:
        self._source, self._file, self._text, self._at, self.line = source, file, text, 0, line

    def records(self, until_line_end: bool = False) -> Generator[Record, None, None]:
        while not (until_line_end and self._at_line_end()) and (mark := self._peek()):
            if mark == "[" and not until_line_end:
                yield from self._items()
            else:
                yield self._record(None)

    def members(self, opened: str) -> Generator[tuple[str, Record], None, None]:
        while self._peek():
            mark = self._take("{")
            while mark != "}":
                name = str(self._record(None).value)
                self._take(":")
                is_opened = name == opened and self._peek() == "["
                yield from (
                    (name, r) for r in (self._items() if is_opened else [self._record(None)])
                )
                mark = self._take(",}")

    def _take(self, marks: str) -> str:
        """Pass one of `marks`, and the space around it."""
        if not (mark := self._peek()) or mark not in marks:
            raise self._invalid(self.line, f"expecting {marks[0]!r}" if mark else "it ends early")
        self._at += 1
        self._peek()
        return mark

    def _items(self) -> Generator[Record, None, None]:
        self._at += 1
        index = 0
        while (mark := self._peek()) != "]":
            if index and mark != ",":
                raise self._invalid(self.line, "expecting ',' or ']'" if mark else "it ends early")
            self._at += bool(index)
            self._peek()
            yield self._record(index)
            index += 1
        self._at += 1

    def _record(self, item: int | None) -> Record:
        while True:
            try:
                value, end = _decode_prefix(self._text, self._at)
            except RecursionError:
                raise _too_deep(self._source, self.line) from None
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._at, error.pos)
                ran_out = len(self._text) - error.pos < 16 or error.msg.startswith("Unterminated")
                if not ran_out or not self._read_more():
                    cause = f"{error.msg.removesuffix(' at').lower()}"
                    start = "" if line == self.line else f", in the record from line {self.line}"
                    raise self._invalid(line, cause + start) from None
            except ValueError:
                raise self._invalid(self.line, "a number has thousands of digits") from None
            else:
                if end < len(self._text) or not self._read_more():
                    break
        record = Record(value, self._source, self.line, item)
        _checked(self._text[self._at : end], self._source, self.line)
        self._advance(end)
        return record

    def _at_line_end(self) -> bool:
        end = self._space_end()
        if end == len(self._text) and self._text.endswith("\n"):
            self._advance(end)
            return True
        return False

    def _peek(self) -> str:
        """The next character that is not space, or "" at the end."""
        while True:
            self._advance(self._space_end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _space_end(self) -> int:
        space = _SPACE.match(self._text, self._at)
        return space.end() if space else self._at

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise _too_large(self._source, self.line)
        more = self._file.read(min(max(_PIECE, held), MAX_RECORD_BYTES + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _invalid(self, line: int, cause: str) -> FormatError:
        return FormatError(
            f"{self._source}, line {line} is not valid JSON: {cause}. Mend or delete that record."
        )
