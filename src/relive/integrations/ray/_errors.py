"""What a `ShardedBuffer` raises and warns of, besides what a `ReplayBuffer` does."""

from relive.errors import ReliveError


class ShardError(ReliveError, ConnectionError):
    """A call needs a shard that did not answer within the timeout, or that is gone for good."""


class ShardWarning(UserWarning):
    """A shard is down, has restarted, or cannot take its snapshots."""
