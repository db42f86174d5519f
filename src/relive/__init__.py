"""Experience replay for reinforcement learning and LLM agents."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from relive.errors import (
    ArgumentError,
    CapacityError,
    CutWarning,
    DataWarning,
    FieldError,
    FilterError,
    FilterWarning,
    FormatError,
    IdError,
    MissingExtra,
    NotEnoughData,
    RateLimitTimeout,
    ReadOnlyError,
    ReliveError,
    StorageError,
)

if TYPE_CHECKING:
    from relive.episodes import Best, Episode, EpisodeStore, F, Group, Newest, Reservoir, collate
    from relive.formats import Report, read, read_with_report, write
    from relive.steps import (
        Batch,
        Field,
        Prioritized,
        RateLimit,
        ReplayBuffer,
        RolloutBuffer,
        Uniform,
        hindsight,
        load,
    )

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "Batch",
    "Best",
    "CapacityError",
    "CutWarning",
    "DataWarning",
    "Episode",
    "EpisodeStore",
    "F",
    "Field",
    "FieldError",
    "FilterError",
    "FilterWarning",
    "FormatError",
    "Group",
    "IdError",
    "MissingExtra",
    "Newest",
    "NotEnoughData",
    "Prioritized",
    "RateLimit",
    "RateLimitTimeout",
    "ReadOnlyError",
    "ReliveError",
    "ReplayBuffer",
    "Report",
    "Reservoir",
    "RolloutBuffer",
    "StorageError",
    "Uniform",
    "collate",
    "hindsight",
    "load",
    "read",
    "read_with_report",
    "write",
]

# Imported on first use, so that `import relive` loads neither Numba nor SQLAlchemy.
_LAZY = {
    "steps": "Batch Field Prioritized RateLimit ReplayBuffer RolloutBuffer Uniform hindsight load",
    "episodes": "Best Episode EpisodeStore F Group Newest Reservoir collate",
    "formats": "Report read read_with_report write",
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names.split():
            value = globals()[name] = getattr(_import_module(f"relive.{module}"), name)
            return value
    if name in ("evaluation", "integrations", "viewer"):
        return _import_module(f"relive.{name}")
    raise AttributeError(f"module 'relive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
