"""Random choices of episodes and groups, at a cost that does not grow with the store."""
