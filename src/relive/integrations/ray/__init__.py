"""One replay buffer across a Ray cluster. docs/ray.md is the manual.

`_handle` runs beside the user's code, and `_shard` in the actors. They share the other modules.
"""

from relive._extras import require

require("ray", "ray")

from relive.integrations.ray._buffer import ShardedBuffer
from relive.integrations.ray._errors import ShardError, ShardWarning

__all__ = ["ShardError", "ShardWarning", "ShardedBuffer"]

for _public in (ShardError, ShardWarning, ShardedBuffer):
    _public.__module__ = __name__  # So that tracebacks and pickles name no private module.
