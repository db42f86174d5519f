"""Files of steps and of agent episodes.

`read`, `read_with_report`, `Report` and `write` are public, as `relive.read` and so on. The other
names here are all that the command line and the viewer use.
"""

from relive.formats.conversations.chat import text_of
from relive.formats.conversations.images import encoded, is_image
from relive.formats.conversations.messages import steps_at
from relive.formats.conversations.plain import to_plain
from relive.formats.files.drafts import atomic_path, clear_leftovers, scratch_folder
from relive.formats.files.signals import holding_signals
from relive.formats.files.sources import as_path, plain_suffix
from relive.formats.outcome import Report
from relive.formats.reading import kind_of, read, read_deferring_signals, read_with_report
from relive.formats.steps.minari import is_minari
from relive.formats.stored import is_store, is_url, stored_kind, without_sqlite
from relive.formats.writing import write, write_with_report

__all__ = [
    "Report",
    "as_path",
    "atomic_path",
    "clear_leftovers",
    "encoded",
    "holding_signals",
    "is_image",
    "is_minari",
    "is_store",
    "is_url",
    "kind_of",
    "plain_suffix",
    "read",
    "read_deferring_signals",
    "read_with_report",
    "scratch_folder",
    "steps_at",
    "stored_kind",
    "text_of",
    "to_plain",
    "without_sqlite",
    "write",
    "write_with_report",
]
