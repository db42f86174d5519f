"""What the viewer shows of a `ReplayBuffer`."""
