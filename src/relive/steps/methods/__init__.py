"""The methods of `ReplayBuffer`, by subject. Each checks its arguments and delegates."""
