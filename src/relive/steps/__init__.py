"""Buffers of fixed-shape steps."""

from relive.steps.batch import Batch
from relive.steps.buffer import ReplayBuffer, load
from relive.steps.goals import hindsight
from relive.steps.jpeg_frames import jpeg_bytes as jpeg_bytes
from relive.steps.persistence.folder_locks import reserved as reserved
from relive.steps.persistence.folders import own_files as own_files
from relive.steps.persistence.folders import retiring as retiring
from relive.steps.rate import RateLimit
from relive.steps.rollout.buffer import RolloutBuffer
from relive.steps.samplers import Prioritized, Uniform
from relive.steps.values.fields import Field

__all__ = [
    "Batch",
    "Field",
    "Prioritized",
    "RateLimit",
    "ReplayBuffer",
    "RolloutBuffer",
    "Uniform",
    "hindsight",
    "load",
]

# Pickles, such as Stable-Baselines3's, then name these and not the private modules behind them.
for _name in __all__:
    globals()[_name].__module__ = "relive"
