"""The on-policy buffer. It shares fields and batches with `ReplayBuffer`, but has no ring."""
