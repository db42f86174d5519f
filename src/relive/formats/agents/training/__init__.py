"""Training sets for TRL."""
