"""One look at the start of a file, which every format's test and its reader then share."""

import re
from functools import cached_property
from typing import Any, Literal

from relive.formats.files import hdf5
from relive.formats.files.records import first_record, looks_like_json
from relive.formats.files.sources import Source
from relive.formats.tables.dialect import Dialect, sniff
from relive.formats.tables.mapping import ESSENTIAL, ColumnMapping

Carrier = Literal["folder", "hdf5", "parquet", "arrow", "zip", "json", "text"]

_HDF5 = b"\x89HDF\r\n\x1a\n"
_MAGIC: dict[bytes, Carrier] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK": "zip",
}


class Probe:
    """What `source` shows of itself. Each property is worked out once, when it is first needed."""

    def __init__(self, source: Source, mapping: ColumnMapping) -> None:
        self.source, self._mapping = source, mapping

    @cached_property
    def carrier(self) -> Carrier:
        """The kind of file, whatever its content means. Unknown bytes count as text."""
        source = self.source
        if source.path.is_dir():
            return "folder"
        if any(source.head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):
            return "hdf5"
        for magic, carrier in _MAGIC.items():
            if source.head.startswith(magic) and b"\0" in source.head:
                return carrier
        # A file that is meant as JSON should hear of its faults in those terms.
        meant = source.named and "json" in source.suffix and re.search(rb'\{\s*"', source.head)
        return "json" if meant or looks_like_json(source) else "text"

    @cached_property
    def paths(self) -> set[str]:
        """The names at the top of an HDF5 file, and in the groups by which layouts are known."""
        if self.carrier != "hdf5":
            return set()
        with hdf5.open_hdf5(self.source) as file:
            groups = [n for n in ("data", "observations", "episode_0") if hdf5.is_group(file, n)]
            return {*file, *(f"{name}/{key}" for name in groups for key in file[name])}

    @cached_property
    def record(self) -> dict[str, Any]:
        """An outline of the first JSON object, small enough to keep for each of many files."""
        record = first_record(self.source) if self.carrier == "json" else None
        if record is None or not isinstance(record.value, dict):
            return {}
        return {name: _outline(value) for name, value in record.value.items()}

    @cached_property
    def dialect(self) -> Dialect | None:
        """How a table of text is laid out; None if the file is not text."""
        return sniff(self.source, self._mapping)

    def role(self, name: str) -> str | None:
        """The field that a column of this name would probably go to."""
        return self._mapping.role(name)

    def describes_steps(self, names: list[str]) -> bool:
        """Whether a file that was merely found in a folder has columns with a meaning."""
        return any(self.role(name) in (*ESSENTIAL, *self._mapping.given) for name in names)


def _outline(value: Any) -> Any:
    if isinstance(value, list):
        return [None] * min(len(value), 2)
    return value[:100] if isinstance(value, str) else None
