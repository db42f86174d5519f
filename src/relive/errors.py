"""Everything that relive raises on purpose. A call that raises one of these changed nothing."""


class ReliveError(Exception):
    """The base of all of relive's errors."""


class ArgumentError(ReliveError, ValueError):
    """An argument is of the wrong kind, out of range, or at odds with another."""


class FieldError(ReliveError, ValueError):
    """A field is missing or unknown, or its value cannot be stored exactly."""


class FilterError(ReliveError, ValueError):
    """A filter cannot be parsed or evaluated."""


class IdError(ReliveError, LookupError):
    """An id names nothing that the container holds."""


class NotEnoughData(ReliveError, ValueError):
    """The container holds too little for this draw."""


class CapacityError(ReliveError, MemoryError):
    """There is no room: in memory, on disk, or in a full rollout."""


class ReadOnlyError(ReliveError, RuntimeError):
    """A write reached a frozen buffer or a read-only store."""


class FormatError(ReliveError, ValueError):
    """A file, folder or database is damaged, foreign, or of a newer version."""


class StorageError(ReliveError, OSError):
    """A file, folder or database cannot be reached or written."""


class RateLimitTimeout(ReliveError, TimeoutError):
    """A writer or a sampler waited longer than its `RateLimit` allows."""


class MissingExtra(ReliveError, ImportError):
    """A feature needs a package that is not installed."""


class CutWarning(UserWarning):
    """Most steps do not continue from the step before, which usually means mixed streams."""


class FilterWarning(UserWarning):
    """A name in a filter looks misspelt, and counts as absent."""


class DataWarning(UserWarning):
    """Part of a file was left out or had to be interpreted, or a field looks misnamed."""
