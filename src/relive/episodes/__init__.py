"""Agent episodes (text, tool calls, tokens), kept in SQLite or PostgreSQL."""

from relive.episodes.episode import FIELDS as FIELDS
from relive.episodes.episode import Episode, Group
from relive.episodes.filters.expressions import F
from relive.episodes.rules import Best, Newest, Reservoir
from relive.episodes.store import EpisodeStore
from relive.episodes.tokens import collate

__all__ = ["Best", "Episode", "EpisodeStore", "F", "Group", "Newest", "Reservoir", "collate"]

# Pickles then name these, and not the private modules behind them.
for _class in (Best, Episode, EpisodeStore, Group, Newest, Reservoir):
    _class.__module__ = "relive"
