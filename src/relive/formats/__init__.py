"""Reading and writing files of steps and of agent episodes."""

from relive.errors import DataWarning
from relive.formats.reading import kind_of, read, read_into, read_with_report
from relive.formats.report import Report
from relive.formats.stored import stored_kind
from relive.formats.writing import write, write_with_report

__all__ = [
    "DataWarning",
    "Report",
    "kind_of",
    "read",
    "read_into",
    "read_with_report",
    "stored_kind",
    "write",
    "write_with_report",
]
